//! Byte strings of a fixed length, as JSON writes them, and the keys that come from a secret.

use std::fmt;
use std::str::FromStr;

use chacha20poly1305::aead::Aead;
use chacha20poly1305::{KeyInit, XChaCha20Poly1305};
use data_encoding::{BASE64, HEXLOWER};
use hkdf::Hkdf;
use serde::{Deserialize, Deserializer, Serialize, Serializer};
use sha2::Sha256;
use zeroize::Zeroizing;

use crate::serde_as_string;
use crate::text::Invalid;

const NONCE: usize = 24;

/// Sixteen bytes that name something, written as lower-case hex.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Id(pub [u8; 16]);

serde_as_string!(Id);

/// `N` bytes, written as padded base64.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Base64<const N: usize>(pub [u8; N]);

/// Thirty-two random bytes, from which keys and names are derived. They are wiped when dropped.
#[derive(Clone, Default, PartialEq, Eq)]
pub struct Secret(pub Zeroizing<[u8; 32]>);

impl Secret {
    /// Another secret, for the one `purpose`.
    #[must_use]
    pub fn derive(&self, purpose: &str, context: &[u8]) -> Secret {
        let mut derived = Secret::default();
        Hkdf::<Sha256>::new(None, &*self.0)
            .expand_multi_info(&[b"proxenos/", purpose.as_bytes(), b"/v1\n", context], &mut *derived.0)
            .expect("one block is within HKDF's limit");
        derived
    }

    /// Encrypts something that is stored, under the key for `purpose` and `context`. `nonce` must be random.
    pub fn encrypt(&self, purpose: &str, context: &[u8], nonce: [u8; NONCE], plain: &[u8]) -> Vec<u8> {
        let sealed = self.cipher(purpose, context).encrypt(&nonce.into(), plain);
        [&nonce[..], &sealed.expect("what fits in memory is within the cipher's limit")].concat()
    }

    /// What was encrypted, unless it has been changed.
    pub fn decrypt(&self, purpose: &str, context: &[u8], sealed: &[u8]) -> Option<Vec<u8>> {
        let (nonce, sealed) = sealed.split_first_chunk::<NONCE>()?;
        self.cipher(purpose, context).decrypt(nonce.into(), sealed).ok()
    }

    fn cipher(&self, purpose: &str, context: &[u8]) -> XChaCha20Poly1305 {
        XChaCha20Poly1305::new((&*self.derive(purpose, context).0).into())
    }

    /// A name that may be shown, and that only a holder of the secret can work out.
    pub fn name(&self, purpose: &str, context: &[u8]) -> Id {
        let derived = self.derive(purpose, context);
        Id(std::array::from_fn(|index| derived.0[index]))
    }
}

impl From<[u8; 32]> for Secret {
    fn from(bytes: [u8; 32]) -> Self {
        Secret(bytes.into())
    }
}

impl fmt::Debug for Secret {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Secret(..)")
    }
}

impl Serialize for Secret {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        Base64(*self.0).serialize(serializer)
    }
}

impl<'de> Deserialize<'de> for Secret {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        Base64::deserialize(deserializer).map(|bytes| bytes.0.into())
    }
}

impl<const N: usize> Serialize for Base64<N> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_str(&BASE64.encode(&self.0))
    }
}

impl<'de, const N: usize> Deserialize<'de> for Base64<N> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let text = String::deserialize(deserializer)?;
        let bytes = BASE64.decode(text.as_bytes()).ok().and_then(|bytes| bytes.try_into().ok());
        bytes
            .map(Base64)
            .ok_or_else(|| serde::de::Error::custom(format_args!("expected {N} bytes in base64")))
    }
}

impl FromStr for Id {
    type Err = Invalid;

    fn from_str(text: &str) -> Result<Self, Invalid> {
        let bytes = HEXLOWER.decode(text.as_bytes()).ok().and_then(|bytes| bytes.try_into().ok());
        bytes.map(Id).ok_or_else(|| Invalid("an id is 32 lower-case hex digits".into()))
    }
}

impl fmt::Display for Id {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        HEXLOWER.encode_write(&self.0, f)
    }
}

impl fmt::Debug for Id {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}
