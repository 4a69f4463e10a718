//! The requester's side of a payment. It signs at most once, and only its own hub's word ends what it holds.

use proxenos_proto::Reason;
use proxenos_proto::money::Usd;
use proxenos_proto::payment::{Escrow, Note, Payment, Quote, Status};
use proxenos_proto::wire::Body;
use serde::{Deserialize, Serialize};

use super::{Errand, Step, Store, Word};

/// How far the payment for a task has come.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Purchase {
    /// The policy has yet to decide. Until it has, the task is not shown as waiting.
    Quoted(Quote),
    /// A person has been asked, in this approval.
    Asked(Quote, String),
    /// They have approved it.
    Approved(Quote),
    /// It is signed, and held against the budget.
    Authorized {
        /// What was signed.
        payment: Payment,
        /// Whether the hub has been asked for the outcome since the task ended, and had none.
        is_overdue: bool,
    },
    /// It is over.
    Closed {
        /// What was asked.
        price: Usd,
        /// What was paid.
        paid: Usd,
    },
}

impl Purchase {
    /// Reads the provider's `payment` entry. `None` if it is no quote.
    pub(super) fn quoted(body: &Body) -> Result<Option<Purchase>, Reason> {
        let note = Note::of(body).map_err(|error| error.reason)?;
        let required = note.required.filter(|_| note.status == Status::Required);
        let quote = required.map(|required| required.quote()).transpose().map_err(|error| error.reason)?;
        Ok(quote.map(Purchase::Quoted))
    }

    /// The quote, while nothing has been signed.
    pub(super) fn quote(&self) -> Option<&Quote> {
        match self {
            Purchase::Quoted(quote) | Purchase::Asked(quote, _) | Purchase::Approved(quote) => Some(quote),
            Purchase::Authorized { .. } | Purchase::Closed { .. } => None,
        }
    }

    pub(super) fn price(&self) -> Usd {
        match self {
            Purchase::Quoted(quote) | Purchase::Asked(quote, _) | Purchase::Approved(quote) => quote.price,
            Purchase::Authorized { payment, .. } => payment.terms.amount_usd,
            Purchase::Closed { price, .. } => *price,
        }
    }

    pub(super) fn paid(&self) -> Usd {
        if let Purchase::Closed { paid, .. } = self { *paid } else { Usd::ZERO }
    }

    pub(super) fn errand(&self) -> Option<Errand> {
        Some(match self.clone() {
            Purchase::Quoted(quote) => Errand::Decide(quote),
            Purchase::Asked(_, approval) => Errand::Await(approval),
            Purchase::Approved(quote) => Errand::Pay(quote),
            Purchase::Authorized { payment, .. } => Errand::Inquire(payment),
            Purchase::Closed { .. } => return None,
        })
    }

    /// Gives up a quote, once the task has ended.
    pub(super) fn lapse(&mut self) {
        if self.quote().is_some() {
            *self = Purchase::Closed { price: self.price(), paid: Usd::ZERO };
        }
    }

    /// Takes the hub's word.
    pub(super) fn learn(&mut self, step: &mut Step, word: Word) {
        let Purchase::Authorized { payment, is_overdue } = self else { return };
        let (signed, paid) = match word {
            Word::Signed(signed) if signed.0.state != Escrow::Held => {
                let paid = signed.0.paid();
                (Some(signed), paid)
            }
            // As with any hold whose end is never reported, the safe side is that it was spent.
            Word::Never(_) => (None, payment.terms.amount_usd),
            Word::Signed(_) | Word::NotYet => return *is_overdue = step.facts.state.is_final(),
        };
        step.effects.push(Store::Settle(payment.terms.into(), signed));
        *self = Purchase::Closed { price: self.price(), paid };
    }
}
