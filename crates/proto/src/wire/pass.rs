//! Passes: a recipient's word to its hubs that mail from one key has a quota of its own.

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::Day;
use crate::bytes::Secret;
use crate::identity::AgentId;
use crate::key::{DidKey, SigningKey};
use crate::signed::{Signable, Signed};
use crate::version::V1;

/// A pseudonym lasts for the period in which it was issued, and for one more.
const PERIOD_DAYS: u32 = 14;

/// What a hub is shown. It does not name the sender.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Pass {
    /// The format.
    pub v: V1,
    /// Whose mailbox it is for. That agent signs it.
    pub issuer: AgentId,
    /// The key that must sign each request that shows it.
    pub holder: DidKey,
    /// Whether its mail goes ahead of strangers'.
    pub known: bool,
    /// When it stops being good.
    pub expires: Timestamp,
}

/// A pass with its holder's private key. The issuer makes both, so even a first answer can use one.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Grant {
    /// The pass.
    pub pass: Signed<Pass>,
    /// The holder's Ed25519 key.
    pub secret: Secret,
}

impl Signable for Pass {
    const KIND: &str = "pass";
    const IS_REPEATED: bool = true;
}

impl Grant {
    /// The pass for `peer`. It is the same throughout a period, so asking again brings no new quota.
    pub fn issue(key: &SigningKey, issuer: AgentId, peer: AgentId, known: bool, now: Timestamp) -> Grant {
        let period = Day::of(now).0 / PERIOD_DAYS;
        let context = [&peer.as_bytes()[..], &period.to_be_bytes()].concat();
        let secret = Secret::from(key.to_bytes()).derive("pass-holder", &context);
        let holder = SigningKey::from_bytes(&secret.0).verifying_key().into();
        let expires = Day((period + 2) * PERIOD_DAYS - 1).end();
        Grant { pass: Signed::new(&Pass { v: V1, issuer, holder, known, expires }, key), secret }
    }

    /// The key that signs requests which show the pass.
    pub fn holder(&self) -> SigningKey {
        SigningKey::from_bytes(&self.secret.0)
    }
}
