//! The one path that every action takes: decide, ask a person, hold the money, record, and only then
//! hand out a [`Permit`].
//!
//! Code that acts takes a permit, and nothing else can make one. So an action that was refused, or
//! that the journal could not take, does not happen.

mod attempt;
mod budget;
mod calls;
mod consent;
mod given;
mod lifecycle;
mod network;
mod payments;
mod peers;
mod refusals;
mod session;
mod ssh;

use std::ops::Deref;
use std::sync::{Arc, Mutex};

pub use attempt::{Attempt, Protocol};
use budget::Hold;
pub use budget::{Cost, Estimate, Line, Outlay, Price, RunOutlay, Settlement, Statement};
pub use calls::{ModelCall, ToolCall};
use consent::Asker;
pub use consent::Consent;
pub use given::{Given, ModelApi, Paths, Variable};
pub use lifecycle::{Ending, STOP, Start, record_abandoned_runs, record_abandoned_runs_of};
pub use network::{Connect, HttpRequest, Inbound, Lookup};
pub use payments::{Payer, settle_payment};
pub use peers::{Direction, Leg, MessageId, PeerAttempt, PeerReceive, PeerSend};
use proxenos_approval::{Question, Queue, Rules};
use proxenos_policy::{OnTimeout, Policy};
use proxenos_proto::journal::Event;
use proxenos_proto::{Error, Reason, Result, locked};
use proxenos_store::{Durability, Tx};
use refusals::Refusals;
pub use refusals::Refused;
use session::Session;
pub use session::{Notice, Setting};
pub use ssh::{ListKeys, Sign};

/// Something that a run wants to do. As an [`Event`] it is the record that it was allowed.
pub trait Action: Event + Send + Sync + 'static {
    /// What its record must survive before it happens, if it has no price.
    const DURABILITY: Durability = Durability::Committed;

    /// What to call the action if it is refused.
    fn attempt(&self) -> Attempt;

    /// Whether `policy` allows it.
    fn decide(&self, policy: &Policy) -> Result<(), Reason>;

    /// What to ask a person first, if `rules` say so.
    fn question(&self, _: &Rules) -> Option<Question<'_>> {
        None
    }

    /// What it may cost. A call has a price even if that is zero, and its record is synced before it
    /// happens. A connection has none, and its record is committed first and synced soon after.
    fn price(&self, _: &Policy) -> Option<Price> {
        None
    }

    /// Takes what it uses up, if it has no price, in the transaction of its record. An error refuses it.
    fn claim(&self, _: &Tx) -> Result<()> {
        Ok(())
    }
}

/// Proof that an action was allowed, that its cost is held, and that it is in the journal.
///
/// Dropping the permit of a call without settling it costs the whole hold.
#[must_use]
pub struct Permit<A> {
    action: Arc<A>,
    hold: Option<Hold>,
}

/// One run's way to act.
pub struct Actions {
    session: Arc<Session>,
    approvals: Option<(Rules, Arc<Queue>)>,
    hosts: Option<Asker>,
    refusals: Mutex<Refusals>,
}

impl Actions {
    /// The policy that decides.
    pub fn policy(&self) -> &Policy {
        &self.session.policy
    }

    /// The questions that wait for a person, if the policy asks any.
    pub fn questions(&self) -> Option<&Queue> {
        self.approvals.as_ref().map(|(_, queue)| &**queue)
    }

    /// Takes `action` down the path. Dropping the future withdraws it, at no cost.
    pub async fn admit<A: Action>(&self, action: A) -> Result<Permit<A>> {
        let action = Arc::new(action);
        match self.try_admit(action.clone()).await {
            Ok(hold) => Ok(Permit { action, hold }),
            Err(cause) => Err(self.refuse(action.attempt(), cause).await),
        }
    }

    /// Records that `attempt` was refused, or that it failed after it was allowed.
    pub async fn refuse(&self, attempt: Attempt, cause: impl Into<Error>) -> Error {
        let cause = cause.into();
        let record = locked(&self.refusals).count(attempt, &cause);
        if let Some(record) = record {
            // A refusal stands even if the journal cannot take it. It is then counted at the run's end.
            if self.session.record(Durability::Committed, Arc::new(record)).await.is_err() {
                locked(&self.refusals).unrecorded += 1;
            }
        }
        cause
    }

    /// Has the run ended. From now on every action is refused.
    pub fn abort(&self, cause: Error) {
        self.session.abort(cause);
    }

    /// Why the run was aborted, if it was.
    pub fn aborted(&self) -> Option<Error> {
        self.session.check_running().err()
    }

    /// Warns the operator.
    pub fn notify(&self, text: String) {
        self.session.notify(Notice::Warning(text));
    }

    async fn try_admit<A: Action>(&self, action: Arc<A>) -> Result<Option<Hold>> {
        self.session.check_running()?;
        action.decide(self.policy())?;
        if let Some((rules, queue)) = &self.approvals
            && let Some(question) = action.question(rules)
        {
            queue.ask(question).await.inspect_err(|error| self.abort_if_unanswered(error))?;
        }
        match action.price(self.policy()) {
            Some(price) => budget::hold(&self.session, action, price).await.map(Some),
            None => {
                let recorded = self.session.write(A::DURABILITY, move |tx, session| {
                    action.claim(tx)?;
                    session.append(tx, &*action)
                });
                recorded.await.map(|_| None)
            }
        }
    }

    fn abort_if_unanswered(&self, error: &Error) {
        let on_timeout = self.policy().human_gates.as_ref().map(|gates| gates.on_timeout);
        if error.reason == Reason::ApprovalTimeout && on_timeout == Some(OnTimeout::Abort) {
            self.abort(error.clone());
        }
    }
}

impl<A> Permit<A> {
    /// The output limit that the budget buys, if that is below the one asked for. The call must keep to it.
    pub fn output_limit(&self) -> Option<u64> {
        self.hold.as_ref()?.output_limit
    }

    /// Turns the hold into the real cost, and records the call's end.
    pub fn settle(self, settlement: Settlement) {
        if let Some(hold) = self.hold {
            hold.settle(settlement);
        }
    }
}

impl<A> Deref for Permit<A> {
    type Target = A;

    fn deref(&self) -> &A {
        &self.action
    }
}
