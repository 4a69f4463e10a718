//! Ed25519 public keys, written as `did:key`.

use std::fmt;
use std::str::FromStr;
use std::sync::Mutex;

pub use ed25519_dalek::SigningKey;
use ed25519_dalek::{Signature, VerifyingKey};

use crate::merkle::Hash;
use crate::text::Invalid;
use crate::{locked, serde_as_string};

const PREFIX: &str = "did:key:z";
/// The multicodec `ed25519-pub`, as a varint.
const CODEC: [u8; 2] = [0xed, 0x01];

/// An Ed25519 public key.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub struct DidKey([u8; 32]);

serde_as_string!(DidKey);

impl DidKey {
    /// The key's 32 bytes.
    pub const fn as_bytes(&self) -> &[u8; 32] {
        &self.0
    }

    /// Whether `signature` is this key's over `message`. Weak keys and malleable signatures fail.
    pub fn verifies(&self, message: &[u8], signature: &[u8]) -> bool {
        let check =
            || VerifyingKey::from_bytes(&self.0)?.verify_strict(message, &Signature::from_slice(signature)?);
        check().is_ok()
    }

    /// The same, for what comes with every letter, such as a key history. Recent successes are remembered.
    pub fn verifies_often(&self, message: &[u8], signature: &[u8; 64]) -> bool {
        static VERIFIED: Mutex<[Hash; 256]> = Mutex::new([Hash::ZERO; 256]);
        let digest = Hash::of(&[&self.0, signature, message]);
        let slot = usize::from(digest.0[0]);
        if locked(&VERIFIED)[slot] == digest {
            return true;
        }
        let holds = self.verifies(message, signature);
        if holds {
            locked(&VERIFIED)[slot] = digest;
        }
        holds
    }
}

impl From<VerifyingKey> for DidKey {
    fn from(key: VerifyingKey) -> Self {
        DidKey(key.to_bytes())
    }
}

impl FromStr for DidKey {
    type Err = Invalid;

    fn from_str(text: &str) -> Result<Self, Invalid> {
        let decode = || {
            let mut bytes = [0; 34];
            let length = bs58::decode(text.strip_prefix(PREFIX)?).onto(&mut bytes).ok()?;
            bytes[..length].strip_prefix(&CODEC)?.try_into().ok()
        };
        decode()
            .map(DidKey)
            .ok_or_else(|| Invalid(format!("`{text}` is not an Ed25519 did:key (did:key:z6Mk...)")))
    }
}

impl fmt::Display for DidKey {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{PREFIX}{}", bs58::encode([&CODEC[..], &self.0].concat()).into_string())
    }
}

#[cfg(test)]
mod tests {
    use ed25519_dalek::Signer;

    use crate::history::tests::{did_key, key};

    #[test]
    fn a_remembered_signature_vouches_for_nothing_else() {
        let signature = key(0).sign(b"pass").to_bytes();
        for _ in 0..2 {
            assert!(did_key(0).verifies_often(b"pass", &signature));
            assert!(!did_key(1).verifies_often(b"pass", &signature));
            assert!(!did_key(0).verifies_often(b"past", &signature));
            assert!(!did_key(0).verifies_often(b"pass", &[0; 64]));
        }
    }
}
