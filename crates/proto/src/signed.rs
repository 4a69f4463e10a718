//! Signed JSON objects. A signature covers exact bytes, under a label that names the kind of object.

use std::marker::PhantomData;

use ed25519_dalek::Signer;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::bytes::Base64;
use crate::key::{DidKey, SigningKey};
use crate::{Because, Reason, Result, version};

/// A kind of object that can be signed.
pub trait Signable: Serialize + DeserializeOwned {
    /// Its name, in its label and in errors. No two kinds share one.
    const KIND: &str;
    /// Whether the same object is shown again and again.
    const IS_REPEATED: bool = false;
}

/// An object as it is kept and sent. Nothing about it is known until it is opened.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(bound = "")]
pub struct Signed<T> {
    pub(crate) body: String,
    pub(crate) sig: Base64<64>,
    #[serde(skip)]
    kind: PhantomData<T>,
}

impl<T: Signable> Signed<T> {
    /// Signs `object`.
    pub fn new(object: &T, key: &SigningKey) -> Self {
        let body = serde_json::to_string(object).expect("a signable object has only strings as keys");
        Signed::from_parts(Base64(key.sign(&labelled::<T>(&body)).to_bytes()), body)
    }

    /// The object, if `key` signed it.
    pub fn open(&self, key: DidKey) -> Result<T> {
        self.check(key).and_then(|()| self.claimed())
    }

    /// The exact text that is signed.
    pub fn text(&self) -> &str {
        &self.body
    }

    /// The object, from a store of our own, into which it went only after it was checked.
    pub fn unchecked(&self) -> Result<T> {
        self.claimed()
    }

    pub(crate) fn from_parts(sig: Base64<64>, body: String) -> Self {
        Signed { body, sig, kind: PhantomData }
    }

    /// What the object says, for one that names its own signer.
    pub(crate) fn claimed(&self) -> Result<T> {
        serde_json::from_str(&self.body).or_else(|cause| {
            version::refuse_newer(self.body.as_bytes(), &format!("the {}", T::KIND))?;
            Err(cause).because(Reason::MessageMalformed, format_args!("the {} cannot be read", T::KIND))
        })
    }

    pub(crate) fn check(&self, key: DidKey) -> Result<()> {
        let (message, signature) = (&labelled::<T>(&self.body), &self.sig.0);
        let holds = if T::IS_REPEATED {
            key.verifies_often(message, signature)
        } else {
            key.verifies(message, signature)
        };
        if holds {
            return Ok(());
        }
        Err(Reason::SignatureInvalid.error(format!("the {} is not signed by {key}", T::KIND)))
    }
}

fn labelled<T: Signable>(body: &str) -> Vec<u8> {
    ["proxenos/", T::KIND, "/v1\n", body].concat().into_bytes()
}
