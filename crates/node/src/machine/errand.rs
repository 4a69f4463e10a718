//! What a task's payment calls for, and what comes of that.

use proxenos_proto::Reason;
use proxenos_proto::money::Usd;
use proxenos_proto::payment::{Outcome, Payment, Quote, Settlement};

use super::{Purchase, Side, Task};

/// What the node should do about a payment. Each can be repeated harmlessly.
#[derive(Debug, Clone, PartialEq)]
pub enum Errand {
    /// Have the policy judge the price.
    Decide(Quote),
    /// Wait for the answer to this approval.
    Await(String),
    /// Hold the budget, and sign.
    Pay(Quote),
    /// Ask our hub what became of it, once the task has ended or the escrow has expired.
    Inquire(Payment),
    /// Have our hub put it in escrow.
    Verify(Payment),
    /// Have it paid to us.
    Capture(Payment),
    /// Have it given back.
    Release(Payment),
}

/// What a hub has said of an escrow.
#[derive(Debug, Clone)]
pub enum Word {
    /// Its outcome, which has been checked.
    Signed(Box<(Outcome, Settlement)>),
    /// Nothing, so far.
    NotYet,
    /// No outcome will come, for this reason.
    Never(Reason),
}

impl Task {
    /// What its payment calls for now.
    pub fn errand(&self) -> Option<Errand> {
        match &self.side {
            Side::Requester(requester) => requester.purchase.as_ref()?.errand(),
            Side::Provider(provider) => provider.sale.as_ref()?.errand(&self.facts, &self.exchange),
        }
    }

    /// Its price, if one has been named, and how much of that was paid.
    pub fn bill(&self) -> Option<(Usd, Usd)> {
        match &self.side {
            Side::Requester(requester) => requester.purchase.as_ref().map(|it| (it.price(), it.paid())),
            Side::Provider(provider) => provider.sale.as_ref().map(|it| (it.price(), it.paid())),
        }
    }

    /// The price that waits for a person, and the approval that asks for it.
    pub fn unpaid(&self) -> Option<(&Quote, &str)> {
        match self.purchase()? {
            Purchase::Asked(quote, approval) => Some((quote, approval)),
            _ => None,
        }
    }

    /// Whether it has ended, and the hub is only now being asked what was paid.
    pub(super) fn awaits_outcome(&self) -> bool {
        self.facts.state.is_final()
            && matches!(self.purchase(), Some(Purchase::Authorized { is_overdue: false, .. }))
    }

    fn purchase(&self) -> Option<&Purchase> {
        if let Side::Requester(requester) = &self.side { requester.purchase.as_deref() } else { None }
    }
}
