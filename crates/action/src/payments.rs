//! Paying another agent. It is held against the same caps as a call, but the hold belongs to the task: it
//! outlasts the run and the process, and ends on the hub's word.

use jiff::Timestamp;
use proxenos_policy::Spending;
use proxenos_proto::bytes::Id;
use proxenos_proto::identity::AgentId;
use proxenos_proto::journal::Event;
use proxenos_proto::money::Usd;
use proxenos_proto::name::RunId;
use proxenos_proto::payment::{Authorization, Outcome};
use proxenos_proto::signed::Signed;
use proxenos_proto::wire::Role;
use proxenos_proto::{Reason, Result};
use proxenos_store::{Identity, Tx};
use serde::Serialize;

use crate::budget::{self, Account};

/// Who pays, and within which caps.
pub struct Payer<'a> {
    /// Whose money it is.
    pub identity: &'a Identity,
    /// The run that sent the task. With none, the cap per run bounds the one payment.
    pub run: Option<RunId>,
    /// The caps.
    pub spending: Spending,
}

#[derive(Serialize)]
#[serde(untagged)]
enum Record {
    Authorized { task: Id, peer: AgentId, hub: AgentId, amount_usd: Usd, expires: Timestamp },
    Refused { task: Id, peer: AgentId, amount_usd: Usd, reason: Reason },
    Settled { task: Id, role: Role, peer: AgentId, hub: AgentId, state: &'static str, amount_usd: Usd },
}

impl Payer<'_> {
    /// Holds the amount, records that, and signs. The signature must not leave before `tx` is synced.
    pub fn authorize(&self, tx: &mut Tx, terms: Authorization) -> Result<Signed<Authorization>> {
        let Authorization { task, payee: peer, payer_hub: hub, amount_usd, expires, .. } = terms;
        let account = Account { identity: self.identity, run: self.run, spending: self.spending };
        budget::hold_for_task(tx, &account, task, peer, amount_usd)?;
        tx.append(self.identity, self.run, &Record::Authorized { task, peer, hub, amount_usd, expires })?;
        Ok(Signed::new(&terms, &tx.signer(self.identity)?.key))
    }

    /// Records that a price cannot be paid.
    pub fn refuse(
        &self,
        tx: &mut Tx,
        task: Id,
        peer: AgentId,
        amount_usd: Usd,
        reason: Reason,
    ) -> Result<()> {
        tx.append(self.identity, self.run, &Record::Refused { task, peer, amount_usd, reason }).map(drop)
    }
}

/// Records the end of the payment on `terms`. For the payer, its hold becomes what `outcome` says was paid,
/// or with no outcome all of it.
pub fn settle_payment(
    tx: &mut Tx,
    identity: &Identity,
    run: Option<RunId>,
    role: Role,
    terms: &Authorization,
    outcome: Option<&Outcome>,
) -> Result<()> {
    let (peer, hub) = match role {
        Role::Requester => (terms.payee, terms.payer_hub),
        Role::Provider => (terms.payer, terms.payee_hub),
    };
    if role == Role::Requester {
        budget::settle_for_task(tx, run, terms.task, outcome.map(Outcome::paid))?;
    }
    let (state, amount_usd) =
        outcome.map_or(("unknown", terms.amount_usd), |it| (it.state.as_str(), it.authorization.amount_usd));
    tx.append(identity, run, &Record::Settled { task: terms.task, role, peer, hub, state, amount_usd })
        .map(drop)
}

impl Event for Record {
    fn name(&self) -> &'static str {
        match self {
            Record::Authorized { .. } => "payment_authorized",
            Record::Refused { reason: Reason::BudgetExhausted, .. } => "spending_limit_reached",
            Record::Refused { .. } => "payment_blocked",
            Record::Settled { .. } => "payment_settled",
        }
    }
}
