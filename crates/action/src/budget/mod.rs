//! Hold, then settle: a call's worst case is set aside before it starts, so no cap can be overshot.

mod estimate;
mod hold;
mod ledger;
mod outlay;
mod statement;

use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::time::Duration;

pub use estimate::{Cost, Estimate};
pub use hold::Settlement;
pub(crate) use hold::{Hold, settle_all};
use ledger::Room;
pub(crate) use ledger::{Account, Kind};
pub use outlay::{Outlay, RunOutlay};
use proxenos_proto::bytes::Id;
use proxenos_proto::identity::AgentId;
use proxenos_proto::journal::Event;
use proxenos_proto::money::Usd;
use proxenos_proto::name::RunId;
use proxenos_proto::{Error, Reason, Result};
use proxenos_store::{Durability, Gap, Tx};
use serde::Serialize;
pub use statement::{Line, Statement};
use tokio::sync::{Mutex, Notify};
use tokio::time::timeout;

use crate::Action;
use crate::session::Session;

/// How long a call waits for other calls' holds.
const PATIENCE: Duration = Duration::from_secs(300);
/// Other processes do not say when they settle.
const RETRY: Duration = Duration::from_millis(20);
/// After this many tries, the holds in the way may be a dead process's.
const TRIES_BETWEEN_SWEEPS: u32 = 25;

/// What an action may cost, and what to book it under.
pub struct Price {
    pub(crate) kind: Kind,
    pub(crate) subject: String,
    pub(crate) worst: Worst,
}

pub(crate) enum Worst {
    Bounded(Estimate),
    /// Holding everything makes such calls go one at a time, so only the last can overshoot.
    AllThatIsLeft,
    /// Why there is no bound.
    Unknown(Error),
}

impl Price {
    fn is_free(&self) -> bool {
        matches!(self.worst, Worst::Bounded(estimate) if estimate.at(estimate.tokens) == Usd::ZERO)
    }
}

/// One run's share of the waiting.
#[derive(Default)]
pub(crate) struct Budget {
    /// Held by the call that has waited longest. Tokio's mutex is fair.
    turn: Mutex<()>,
    settled: Notify,
    has_alerted: AtomicBool,
    has_lost_a_hold: AtomicBool,
}

#[derive(Serialize)]
struct Held<'a, A> {
    #[serde(flatten)]
    action: &'a A,
    hold_usd: Usd,
    /// The limit that the hold is for. Under a cap, a gate sets it on a request that has none.
    #[serde(skip_serializing_if = "Option::is_none")]
    output_limit: Option<u64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    output_limit_lowered_to: Option<u64>,
}

/// Holds `price` and records `action`, in one synced transaction.
pub(crate) async fn hold<A: Action>(session: &Arc<Session>, action: Arc<A>, price: Price) -> Result<Hold> {
    let is_free = price.is_free();
    let call = Arc::new((action, price));
    let attempt = || {
        let call = call.clone();
        session.write(Durability::Synced, move |tx, session| try_hold(tx, session, &*call.0, &call.1))
    };
    let is_busy =
        |outcome: &Result<Hold>| outcome.as_ref().is_err_and(|error| error.reason == Reason::BudgetBusy);
    // A newcomer does not pass those who wait, or small calls could starve a large one.
    if is_free || session.budget.turn.try_lock().is_ok() {
        let outcome = attempt().await;
        if !is_busy(&outcome) {
            return outcome.map(Hold::dispatched);
        }
    }
    let in_turn = async {
        let _turn = session.budget.turn.lock().await;
        let mut tries = 0;
        loop {
            let outcome = attempt().await;
            if !is_busy(&outcome) {
                return outcome;
            }
            tries += 1;
            if tries % TRIES_BETWEEN_SWEEPS == 0 {
                // If it fails, so does the next attempt, and that says why.
                let _ = crate::record_abandoned_runs(&session.store);
            }
            let _ = timeout(RETRY, session.budget.settled.notified()).await;
        }
    };
    timeout(PATIENCE, in_turn).await.or(Err(Reason::BudgetBusy))?.map(Hold::dispatched)
}

fn try_hold(tx: &mut Tx, session: &Arc<Session>, action: &impl Action, price: &Price) -> Result<Hold> {
    session.check_running()?;
    if !price.is_free() {
        check_confirmed(tx, &session.account())?;
    }
    let (amount, output_limit) = fit(&price.worst, ledger::room(tx, &session.account())?)?;
    let asked = if let Worst::Bounded(estimate) = price.worst {
        Some(estimate.tokens).filter(|&tokens| tokens > 0)
    } else {
        None
    };
    let held = Held {
        action,
        hold_usd: amount,
        output_limit: output_limit.or(asked),
        output_limit_lowered_to: output_limit,
    };
    let call = session.append(tx, &held)?;
    ledger::hold(tx, &session.account(), call, price.kind, &price.subject, amount)?;
    Ok(Hold::new(session.clone(), call, action.attempt(), amount, output_limit))
}

/// Holds the price of `task`, or fails with nothing changed.
pub(crate) fn hold_for_task(tx: &Tx, account: &Account, task: Id, peer: AgentId, price: Usd) -> Result<()> {
    check_confirmed(tx, account)?;
    fit(&Worst::Bounded(Estimate::flat(price)), ledger::room(tx, account)?)?;
    ledger::hold(tx, account, call_of(task), Kind::Payment, &peer.to_string(), price)
}

/// Books the hold of `task` at what was `paid`, or else in full.
pub(crate) fn settle_for_task(tx: &Tx, run: Option<RunId>, task: Id, paid: Option<Usd>) -> Result<()> {
    ledger::settle(tx, run, call_of(task), paid).map(drop)
}

/// After a restore, what was spent since the backup is not known.
fn check_confirmed(tx: &Tx, account: &Account) -> Result<()> {
    let gap = Gap::of(tx.sql(), &account.identity.info().name)?;
    if gap.is_some_and(|gap| !gap.is_confirmed) { Err(Reason::RestoreUnconfirmed.into()) } else { Ok(()) }
}

/// A hold's number for a task. It is random, as the task's id is, and above every record's `seq`.
fn call_of(task: Id) -> u64 {
    (u128::from_be_bytes(task.0) >> 66) as u64 | 1 << 62
}

/// The amount to hold, and the output limit if it has to be lowered. With no cap there is no `room`.
fn fit(worst: &Worst, room: Option<Room>) -> Result<(Usd, Option<u64>)> {
    let Some(Room { cap, left, free }) = room else {
        return Ok((
            if let Worst::Bounded(estimate) = worst { estimate.at(estimate.tokens) } else { Usd::ZERO },
            None,
        ));
    };
    let exhausted =
        |need: &str| Reason::BudgetExhausted.error(format!("${left} is left under the cap per {cap}{need}"));
    let (amount, lowered) = match worst {
        Worst::Unknown(why) => return Err(why.clone()),
        Worst::AllThatIsLeft if left == Usd::ZERO => return Err(exhausted("")),
        Worst::AllThatIsLeft => (left, None),
        Worst::Bounded(estimate) => {
            let least = || estimate.at(estimate.min_tokens.min(estimate.tokens));
            let limit = estimate
                .limit_within(left)
                .ok_or_else(|| exhausted(&format!(", and the call may cost ${}", least())))?;
            (estimate.at(limit), (limit < estimate.tokens).then_some(limit))
        }
    };
    if amount > free { Err(Reason::BudgetBusy.into()) } else { Ok((amount, lowered)) }
}

impl<A: Action> Event for Held<'_, A> {
    fn name(&self) -> &'static str {
        self.action.name()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// A call of $0.10 plus 1,000 tokens at a tenth of a cent each.
    fn fit_in(left: &str, free: &str) -> Result<(String, Option<u64>), Reason> {
        let usd = |text: &str| text.parse().unwrap();
        let estimate = Estimate {
            fixed: Cost::flat(usd("0.10")),
            per_token: Cost::flat(usd("0.001")),
            tokens: 1000,
            min_tokens: 100,
        };
        let room = Room { cap: "run", left: usd(left), free: usd(free) };
        fit(&Worst::Bounded(estimate), Some(room))
            .map(|(amount, limit)| (amount.to_string(), limit))
            .map_err(|error| error.reason)
    }

    #[test]
    fn other_holds_make_a_call_wait_and_never_shorten_it() {
        assert_eq!(fit_in("1.10", "1.10"), Ok(("1.10".into(), None)));
        assert_eq!(fit_in("1.10", "1.09"), Err(Reason::BudgetBusy));
    }

    #[test]
    fn a_call_that_does_not_fit_by_itself_is_shortened_down_to_a_floor() {
        assert_eq!(fit_in("0.20", "0.20"), Ok(("0.20".into(), Some(100))));
        assert_eq!(fit_in("0.199", "0.199"), Err(Reason::BudgetExhausted));
    }
}
