//! What a task's two sides say about its payment: metadata under the keys of A2A's x402 extension.

use serde::{Deserialize, Serialize};
use serde_json::value::to_raw_value;

use super::x402::{Payload, Required, Settled};
use crate::wire::{Body, Kind};
use crate::{Because, Reason, Result, words};

words! {
    /// How far a payment has come.
    pub enum Status {
        /// The provider names its price.
        Required = "payment-required",
        /// The requester has signed.
        Submitted = "payment-submitted",
        /// The requester will not pay.
        Rejected = "payment-rejected",
        /// The money is in escrow.
        Verified = "payment-verified",
        /// The provider has it.
        Completed = "payment-completed",
        /// It was not paid.
        Failed = "payment-failed",
    }
}

/// One word on a payment.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Note {
    /// What it says.
    #[serde(rename = "x402.payment.status")]
    pub status: Status,
    /// With [`Status::Required`].
    #[serde(rename = "x402.payment.required", skip_serializing_if = "Option::is_none")]
    pub required: Option<Required>,
    /// With [`Status::Submitted`].
    #[serde(rename = "x402.payment.payload", skip_serializing_if = "Option::is_none")]
    pub payload: Option<Payload>,
    /// With the last word.
    #[serde(rename = "x402.payment.receipts", default, skip_serializing_if = "Vec::is_empty")]
    pub receipts: Vec<Settled>,
    /// With [`Status::Failed`].
    #[serde(rename = "x402.payment.error", skip_serializing_if = "Option::is_none")]
    pub error: Option<String>,
}

impl Note {
    /// A note that says only `status`.
    pub fn new(status: Status) -> Note {
        Note { status, required: None, payload: None, receipts: Vec::new(), error: None }
    }

    /// Reads the note of a `payment` entry.
    pub fn of(body: &Body) -> Result<Note> {
        let text = body.metadata.as_ref().map_or("", |metadata| metadata.get());
        serde_json::from_str(text).because(Reason::InvalidPayload, "the payment's metadata")
    }

    /// The entry that carries it.
    pub fn body(&self) -> Body {
        let metadata = to_raw_value(self).expect("a note has only strings as keys");
        Body { kind: Kind::Payment, metadata: Some(metadata), ..Body::default() }
    }
}
