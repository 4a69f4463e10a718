//! What a facilitator answers. The hub's signed word goes in an extension.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::{Extra, SCHEME, VERSION, network};
use crate::identity::AgentId;
use crate::key::DidKey;
use crate::merkle::Hash;
use crate::payment::{Authorization, Escrow, Outcome, Settlement};
use crate::wire::Code;
use crate::{Error, Reason, Result};

/// `VerifyResponse`.
#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Verified {
    is_valid: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    invalid_reason: Option<Code>,
    #[serde(skip_serializing_if = "Option::is_none")]
    invalid_message: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    payer: Option<AgentId>,
    #[serde(skip_serializing_if = "Option::is_none")]
    extensions: Option<Extensions>,
}

/// `SettleResponse`.
#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Settled {
    success: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    error_reason: Option<Code>,
    #[serde(skip_serializing_if = "Option::is_none")]
    error_message: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    payer: Option<AgentId>,
    transaction: String,
    network: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    amount: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    extensions: Option<Extensions>,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
struct Extensions {
    proxenos: Settlement,
}

/// `SupportedResponse`.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Supported {
    kinds: Vec<SupportedKind>,
    extensions: Vec<String>,
    signers: BTreeMap<String, Vec<DidKey>>,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
struct SupportedKind {
    x402_version: u32,
    scheme: String,
    network: String,
    extra: Extra,
}

impl Verified {
    /// The answer for an escrow that has `outcome`, or for a payment that was refused.
    pub fn new(judged: Result<(Outcome, Settlement)>) -> Verified {
        let Answer { outcome, fault, extensions } = Answer::new(judged, |state| state != Escrow::Released);
        let (invalid_reason, invalid_message) = fault.unzip();
        let payer = outcome.map(|outcome| outcome.authorization.payer);
        Verified { is_valid: invalid_reason.is_none(), invalid_reason, invalid_message, payer, extensions }
    }

    /// The hub's signed word, or else its reason and its own words.
    pub fn settlement(self) -> Result<Settlement, (Option<Code>, Option<String>)> {
        self.extensions.map(|ours| ours.proxenos).ok_or((self.invalid_reason, self.invalid_message))
    }
}

impl Settled {
    /// The answer of `hub` for an escrow that has `outcome`, or for a payment that was refused.
    pub fn new(hub: AgentId, judged: Result<(Outcome, Settlement)>) -> Settled {
        let Answer { outcome, fault, extensions } = Answer::new(judged, |state| state == Escrow::Captured);
        let (error_reason, error_message) = fault.unzip();
        let paid = outcome.map(|outcome| outcome.authorization).filter(|_| error_reason.is_none());
        Settled {
            success: paid.is_some(),
            error_reason,
            error_message,
            payer: outcome.map(|outcome| outcome.authorization.payer),
            transaction: paid.map(|terms| transaction(&terms).to_string()).unwrap_or_default(),
            network: network(hub),
            amount: paid.map(|terms| terms.amount_usd.units().to_string()),
            extensions,
        }
    }

    /// The hub's signed word, or else its reason and its own words.
    pub fn settlement(self) -> Result<Settlement, (Option<Code>, Option<String>)> {
        self.extensions.map(|ours| ours.proxenos).ok_or((self.error_reason, self.error_message))
    }
}

impl Supported {
    /// What `hub`, which signs with `key`, settles: on its own network, and with its `peers`.
    pub fn new(hub: AgentId, key: DidKey, peers: impl IntoIterator<Item = AgentId>) -> Supported {
        let kind = |hub| SupportedKind {
            x402_version: VERSION,
            scheme: SCHEME.into(),
            network: network(hub),
            extra: Extra { hub: Some(hub) },
        };
        let kinds = [hub].into_iter().chain(peers).map(kind).collect();
        Supported { kinds, extensions: vec!["proxenos".into()], signers: [(network(hub), vec![key])].into() }
    }

    /// Whether a payee at `hub` can be paid from here.
    pub fn reaches(&self, hub: AgentId) -> bool {
        self.kinds.iter().any(|kind| kind.scheme == SCHEME && kind.extra.hub == Some(hub))
    }
}

/// What both of a facilitator's answers are made of.
struct Answer {
    outcome: Option<Outcome>,
    fault: Option<(Code, String)>,
    extensions: Option<Extensions>,
}

impl Answer {
    fn new(judged: Result<(Outcome, Settlement)>, is_good: fn(Escrow) -> bool) -> Answer {
        let (error, (outcome, settlement)) = match judged {
            Ok(both) => {
                let reason = both.0.reason.unwrap_or(Reason::PaymentReleased);
                ((!is_good(both.0.state)).then(|| reason.into()), Some(both).unzip())
            }
            Err(error) => (Some(error), (None, None)),
        };
        let fault = error.map(|error: Error| (error.reason.into(), error.message));
        Answer { outcome, fault, extensions: settlement.map(|proxenos| Extensions { proxenos }) }
    }
}

/// The same at both hubs.
fn transaction(terms: &Authorization) -> Hash {
    Hash::of(&[terms.payer_hub.as_bytes(), terms.payer.as_bytes(), &terms.task.0])
}
