//! Signed decisions on gated calls, in Constle's format, and the one check of them.

mod arguments;
mod evidence;

use data_encoding::BASE64;
use ed25519_dalek::Signer;
use jiff::Timestamp;
use serde::{Deserialize, Deserializer, Serialize};

pub use self::arguments::Json;
pub use self::evidence::{Audit, Request, Tally, check_constle_record};
use crate::key::{DidKey, SigningKey};
use crate::merkle::Hash;

/// The most bytes in a decision's JSON.
pub const MAX_DECISION: usize = 64 << 10;
/// The most bytes of each of its fields that a record keeps.
const MAX_FIELD: usize = 256;
const APPROVED: &str = "approved";
const DENIED: &str = "denied";

/// An approver's answer, as it came. Only [`Decision::verdict`] says what it is worth.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Decision {
    /// The question that it answers.
    #[serde(deserialize_with = "text_or_null")]
    pub request_id: String,
    /// `approved`. Anything else denies.
    #[serde(deserialize_with = "text_or_null")]
    pub decision: String,
    /// The call that it is about.
    #[serde(deserialize_with = "text_or_null")]
    pub subject_digest: String,
    /// Ed25519 over the three fields above, in base64.
    #[serde(deserialize_with = "text_or_null")]
    pub signature: String,
    /// When, by the approver's clock. It is not signed.
    #[serde(deserialize_with = "text_or_null", skip_serializing_if = "String::is_empty")]
    pub decided_at: String,
    /// In a record: whether a field that the check reads was cut short.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    truncated: bool,
}

/// What a decision amounts to. All but the first refuse the call.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Verdict {
    /// The approver allowed this very call.
    Approved,
    /// The approver refused it.
    Denied,
    /// The approver did not sign this.
    SignatureInvalid,
    /// The approver signed it for another question.
    OtherRequest,
    /// The approver signed it for other arguments.
    OtherSubject,
}

/// The digest that an approver signs. `arguments` is in the form of [`Json::canonical`].
pub fn subject_digest(name: &str, arguments: &str) -> String {
    format!("sha256:{}", hash_subject(&[], name, arguments))
}

/// A digest that lets nobody test a guess at the arguments without `salt`.
pub fn salted_digest(salt: &[u8; 16], name: &str, arguments: &str) -> String {
    format!("salted-sha256:{}", hash_subject(salt, name, arguments))
}

impl Decision {
    /// Reads an answer. As in Constle, `{}` and `null` are answers, which nobody signed.
    pub fn parse(bytes: &[u8]) -> Option<Decision> {
        // Serde would take a list for the fields in their order.
        let is_list = bytes.trim_ascii_start().starts_with(b"[");
        let decision = serde_json::from_slice::<Option<Decision>>(bytes).ok().filter(|_| !is_list)?;
        Some(Decision { truncated: false, ..decision.unwrap_or_default() })
    }

    /// Signs an approval or a denial.
    pub fn sign(key: &SigningKey, request_id: &str, digest: &str, approve: bool, now: Timestamp) -> Decision {
        let mut decision = Decision {
            request_id: request_id.into(),
            decision: if approve { APPROVED } else { DENIED }.into(),
            subject_digest: digest.into(),
            decided_at: format!("{now:.0}"),
            ..Decision::default()
        };
        decision.signature = BASE64.encode(&key.sign(decision.signed().as_bytes()).to_bytes());
        decision
    }

    /// Judges it as the answer to one question. The order of the checks is Constle's.
    pub fn verdict(&self, approver: DidKey, request_id: &str, digest: &str) -> Verdict {
        let signature = BASE64.decode(self.signature.as_bytes()).unwrap_or_default();
        if !approver.verifies(self.signed().as_bytes(), &signature) {
            Verdict::SignatureInvalid
        } else if self.request_id != request_id {
            Verdict::OtherRequest
        } else if self.subject_digest != digest {
            Verdict::OtherSubject
        } else if self.decision == APPROVED {
            Verdict::Approved
        } else {
            Verdict::Denied
        }
    }

    /// What a record keeps of it.
    #[must_use]
    pub fn clipped(mut self) -> Decision {
        let clip = |text: &mut String| text.truncate(text.floor_char_boundary(MAX_FIELD));
        for field in [&mut self.request_id, &mut self.decision, &mut self.subject_digest, &mut self.signature]
        {
            self.truncated |= field.len() > MAX_FIELD;
            clip(field);
        }
        clip(&mut self.decided_at);
        self
    }

    fn signed(&self) -> String {
        format!("{}.{}.{}", self.request_id, self.decision, self.subject_digest)
    }
}

impl Verdict {
    const ALL: [Verdict; 5] =
        [Self::Approved, Self::Denied, Self::SignatureInvalid, Self::OtherRequest, Self::OtherSubject];

    /// The event that records it.
    pub const fn event(self) -> &'static str {
        match self {
            Self::Approved => "gate_approved",
            Self::Denied => "gate_denied",
            Self::SignatureInvalid => "gate_signature_invalid",
            Self::OtherRequest => "gate_request_id_mismatch",
            Self::OtherSubject => "gate_digest_mismatch",
        }
    }

    /// The verdict that `event` records, if it records one.
    pub fn of_event(event: &str) -> Option<Verdict> {
        Self::ALL.into_iter().find(|verdict| verdict.event() == event)
    }

    /// What happened, as a clause.
    pub const fn describe(self) -> &'static str {
        match self {
            Self::Approved => "a person approved it",
            Self::Denied => "a person denied it",
            Self::SignatureInvalid => "the decision is not signed by the approver",
            Self::OtherRequest => "the decision is for another request",
            Self::OtherSubject => "the decision is for other arguments",
        }
    }
}

fn hash_subject(salt: &[u8], name: &str, arguments: &str) -> Hash {
    let name = arguments::quote(name);
    Hash::of(&[salt, br#"{"arguments":"#, arguments.as_bytes(), br#","name":"#, name.as_bytes(), b"}"])
}

fn text_or_null<'de, D: Deserializer<'de>>(deserializer: D) -> Result<String, D::Error> {
    Option::deserialize(deserializer).map(Option::unwrap_or_default)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_digest_is_over_constles_form_of_the_call() {
        let expected = Hash::of(&[br#"{"arguments":{"a":1},"name":"pay<"}"#]);
        assert_eq!(subject_digest("pay<", r#"{"a":1}"#), format!("sha256:{expected}"));
        assert_ne!(salted_digest(&[1; 16], "pay", "{}"), salted_digest(&[2; 16], "pay", "{}"));
    }

    #[test]
    fn only_an_object_or_null_is_an_answer() {
        for empty in ["{}", "null", r#"{"signature":null,"truncated":true}"#] {
            assert_eq!(Decision::parse(empty.as_bytes()), Some(Decision::default()), "{empty}");
        }
        for other in ["", "[]", "pending", "3", r#"{"decision":1}"#] {
            assert_eq!(Decision::parse(other.as_bytes()), None, "{other}");
        }
    }
}
