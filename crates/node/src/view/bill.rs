//! A task's payment as its requester knows it: from its own policy and its own hub, never from the provider.

use proxenos_proto::Reason;
use proxenos_proto::money::Usd;
use proxenos_proto::payment::x402::Settled;
use proxenos_proto::payment::{Escrow, Note, Status};
use proxenos_proto::wire::Code;

use super::Dossier;

/// Who can have a price paid that waits.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Decider {
    /// The sender, since its own limit is all that the price is known to be above.
    Sender,
    /// Only a person.
    Person,
}

impl Dossier {
    /// Whom its price waits for, if it does.
    pub fn decider(&self) -> Option<Decider> {
        let (quote, _) = self.snapshot.task.unpaid()?;
        let is_up_to_sender = self.papers.purse.is_some_and(|purse| purse.is_up_to_sender(quote.price));
        Some(if is_up_to_sender { Decider::Sender } else { Decider::Person })
    }

    /// The price that waits, or what was paid for a task that has ended. In between there is nothing to say.
    pub fn payment(&self) -> Option<Note> {
        let task = &self.snapshot.task;
        if let Some((quote, _)) = task.unpaid() {
            return Some(Note { required: Some(quote.required()), ..Note::new(Status::Required) });
        }
        let (_, booked) = task.bill().filter(|_| self.outline().state.is_final())?;
        let failed = |reason: Option<Reason>| {
            let reason = reason.or_else(|| task.facts.reason.as_ref().and_then(Code::known));
            Note { error: Some(error_code(reason).into()), ..Note::new(Status::Failed) }
        };
        let signed = self.papers.settlement.clone().and_then(|signed| Some((signed.open().ok()?.0, signed)));
        let Some((outcome, settlement)) = signed else {
            let is_unknown = task.errand().is_some() || booked > Usd::ZERO;
            return Some(if is_unknown { Note::new(Status::Submitted) } else { failed(None) });
        };
        let note = match outcome.state {
            Escrow::Captured => Note::new(Status::Completed),
            Escrow::Held | Escrow::Released => failed(outcome.reason),
        };
        let receipt = Settled::new(outcome.authorization.payee_hub, Ok((outcome, settlement)));
        Some(Note { receipts: vec![receipt], ..note })
    }
}

/// The nearest of the codes that A2A's x402 extension has.
fn error_code(reason: Option<Reason>) -> &'static str {
    use Reason::*;
    match reason {
        Some(InsufficientFunds | BudgetExhausted | CreditLimitReached) => "INSUFFICIENT_FUNDS",
        Some(SignatureInvalid) => "INVALID_SIGNATURE",
        Some(PaymentExpired | ApprovalTimeout) => "EXPIRED_PAYMENT",
        Some(PaymentDuplicate) => "DUPLICATE_NONCE",
        Some(InvalidNetwork | PaymentUnavailable) => "NETWORK_MISMATCH",
        Some(InvalidAmount) => "INVALID_AMOUNT",
        _ => "SETTLEMENT_FAILED",
    }
}
