//! The names of an identity, and the seed that its keys come from.

use std::fmt;
use std::str::FromStr;

use data_encoding::BASE32_NOPAD;
use hkdf::Hkdf;
use sha2::Sha256;
use zeroize::Zeroizing;

use crate::key::{DidKey, SigningKey};
use crate::merkle::Hash;
use crate::serde_as_string;
use crate::text::Invalid;

const PREFIX: &str = "did:proxenos:";
const KEY_LABEL: &[u8] = b"proxenos/identity-key/v1\n";

/// An identity's lasting name: the hash of the first event of its key history.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub struct AgentId(pub(crate) Hash);

/// Either way of naming an identity.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub enum Did {
    /// By its id.
    Agent(AgentId),
    /// By one of its keys.
    Key(DidKey),
}

serde_as_string!(AgentId, Did);

/// The recovery seed. Whoever holds it can replace the identity's key.
pub struct Seed(pub Zeroizing<[u8; 32]>);

impl AgentId {
    /// The id with these bytes.
    pub const fn from_bytes(bytes: [u8; 32]) -> AgentId {
        AgentId(Hash(bytes))
    }

    /// The id's 32 bytes.
    pub const fn as_bytes(&self) -> &[u8; 32] {
        &self.0.0
    }

    /// The id without `did:proxenos:`.
    pub fn base32(&self) -> String {
        BASE32_NOPAD.encode(&self.0.0).to_ascii_lowercase()
    }
}

impl Seed {
    /// The key for event `index` of the history.
    pub fn key(&self, index: u32) -> SigningKey {
        let mut secret = Zeroizing::new([0; 32]);
        Hkdf::<Sha256>::new(None, &*self.0)
            .expand_multi_info(&[KEY_LABEL, &index.to_be_bytes()], &mut *secret)
            .expect("one block is within HKDF's limit");
        SigningKey::from_bytes(&secret)
    }
}

impl FromStr for AgentId {
    type Err = Invalid;

    fn from_str(text: &str) -> Result<Self, Invalid> {
        let decode = || {
            let digits = text.strip_prefix(PREFIX).filter(|digits| !digits.contains(char::is_uppercase))?;
            BASE32_NOPAD.decode(digits.to_ascii_uppercase().as_bytes()).ok()?.try_into().ok()
        };
        decode()
            .map(|bytes| AgentId(Hash(bytes)))
            .ok_or_else(|| Invalid(format!("`{text}` is not an id ({PREFIX} and 52 base32 digits)")))
    }
}

impl FromStr for Did {
    type Err = Invalid;

    fn from_str(text: &str) -> Result<Self, Invalid> {
        if text.starts_with("did:key:") { text.parse().map(Did::Key) } else { text.parse().map(Did::Agent) }
    }
}

impl fmt::Display for AgentId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{PREFIX}{}", self.base32())
    }
}

impl fmt::Display for Did {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Did::Agent(id) => id.fmt(f),
            Did::Key(key) => key.fmt(f),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_id_has_one_spelling() {
        let text = format!("{PREFIX}{}", "a".repeat(52));
        assert_eq!(text.parse(), Ok(Did::Agent(AgentId(Hash::ZERO))));
        assert_eq!(AgentId(Hash::ZERO).to_string(), text);
        for digits in ["A".repeat(52), "a".repeat(51) + "b", "a".repeat(56), String::new()] {
            assert!(format!("{PREFIX}{digits}").parse::<AgentId>().is_err(), "{digits}");
        }
    }

    /// Seeds outlive versions. The value comes from Python's `hmac`.
    #[test]
    fn key_derivation_never_changes() {
        let key = Seed(Zeroizing::new([7; 32])).key(1);
        assert_eq!(
            Hash(key.to_bytes()).to_string(),
            "a5f5992f48350e76c9b10c874f200704cf88ff11857a9a6806e97f2e36788d4b"
        );
    }
}
