//! What a payer signs, and what its hub signs in answer.

use jiff::Timestamp;
use serde::{Deserialize, Deserializer, Serialize};

use crate::bytes::Id;
use crate::history::{History, SignedEvent};
use crate::identity::AgentId;
use crate::key::SigningKey;
use crate::money::Usd;
use crate::signed::{Signable, Signed};
use crate::version::V1;
use crate::wire::Code;
use crate::{Reason, Result, words};

/// A payer's leave to take one amount, for one task. It names all parties, and is of no use to others.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct Authorization {
    /// The format.
    pub v: V1,
    /// The task. A hub has one escrow for each payer and task.
    pub task: Id,
    /// Who pays, and signs.
    pub payer: AgentId,
    /// The hub that has the payer's credit, and decides.
    pub payer_hub: AgentId,
    /// Who is paid.
    pub payee: AgentId,
    /// The hub at which it is paid.
    pub payee_hub: AgentId,
    /// How much.
    pub amount_usd: Usd,
    /// From this time on, by the clock of the payer's hub, it can only be released.
    pub expires: Timestamp,
}

words! {
    /// Where the money is. It leaves `held` once, and for good.
    pub enum Escrow {
        /// It is set aside.
        Held = "held",
        /// The payee has it.
        Captured = "captured",
        /// The payer has it back, or it was never set aside and now never will be.
        Released = "released",
    }
}

/// The word of the payer's hub on one escrow.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct Outcome {
    /// The format.
    pub v: V1,
    /// What the payer signed.
    pub authorization: Authorization,
    /// Where the money is.
    pub state: Escrow,
    /// Since when.
    pub time: Timestamp,
    /// Why it was released, if the hub decided that: `insufficient_funds` or `payment_expired`, for example.
    #[serde(default, skip_serializing_if = "Option::is_none", deserialize_with = "known")]
    pub reason: Option<Reason>,
}

/// An outcome with the key history of the hub that signed it, so that anyone can check it offline.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Settlement {
    outcome: Signed<Outcome>,
    history: Vec<SignedEvent>,
}

impl Signable for Authorization {
    const KIND: &str = "payment-authorization";
}

impl Signable for Outcome {
    const KIND: &str = "payment-outcome";
}

impl Outcome {
    /// What the payee has received.
    pub fn paid(&self) -> Usd {
        if self.state == Escrow::Captured { self.authorization.amount_usd } else { Usd::ZERO }
    }
}

impl Settlement {
    /// Signs `outcome` with the newest key of the hub's `history`.
    pub fn new(outcome: &Outcome, history: &History, key: &SigningKey) -> Settlement {
        Settlement { outcome: Signed::new(outcome, key), history: history.events().to_vec() }
    }

    /// The outcome, if the hub that it names as the payer's signed it, and that hub's key history.
    pub fn open(&self) -> Result<(Outcome, History)> {
        let history = History::verify(self.history.clone())?;
        let outcome = self.outcome.open(history.key())?;
        if outcome.authorization.payer_hub != history.id() {
            let message = format!("{} signed for an escrow that another hub holds", history.id());
            return Err(Reason::SignerMismatch.error(message));
        }
        Ok((outcome, history))
    }

    /// The outcome, if it is the word of the right hub on the escrow of `asked`'s payer and task.
    ///
    /// The rest may differ from `asked`: a payer that was restored from a backup may have signed twice.
    pub fn of(&self, asked: &Authorization) -> Result<Outcome> {
        let escrow = |terms: &Authorization| (terms.payer_hub, terms.payer, terms.task);
        let (outcome, _) = self.open()?;
        if escrow(&outcome.authorization) != escrow(asked) {
            return Err(Reason::HubFaulty.error("the hub answered for another payment"));
        }
        Ok(outcome)
    }
}

/// A reason from a later version must not make the outcome unreadable.
fn known<'de, D: Deserializer<'de>>(from: D) -> Result<Option<Reason>, D::Error> {
    Ok(Option::<Code>::deserialize(from)?.and_then(|code| code.known()))
}
