//! An open hold, and the ways it ends: settled, withdrawn, or lost at its full amount.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Instant;

use proxenos_proto::journal::Event;
use proxenos_proto::money::Usd;
use proxenos_proto::name::RunId;
use proxenos_proto::{Reason, Result};
use proxenos_store::{Durability, Identity, Tx};
use serde::Serialize;

use super::ledger::{self, Kind};
use crate::session::Session;
use crate::{Attempt, Notice};

/// How a call ended.
#[derive(Debug, Clone, Default, Serialize)]
pub struct Settlement {
    /// What it cost. If that is not known, it costs its hold.
    #[serde(skip)]
    pub cost: Option<Usd>,
    /// The server's status, if it answered over HTTP.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub http_status: Option<u16>,
    /// The quantities that the cost comes from.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub usage: BTreeMap<&'static str, u64>,
}

pub(crate) struct Hold {
    pub output_limit: Option<u64>,
    session: Arc<Session>,
    call: u64,
    attempt: Attempt,
    amount: Usd,
    began: Instant,
    /// What is booked when this is dropped.
    settlement: Settlement,
}

#[derive(Serialize)]
struct CallEnded {
    #[serde(skip)]
    kind: Kind,
    /// The `seq` of the call's start.
    call: u64,
    #[serde(flatten)]
    attempt: Option<Attempt>,
    cost_usd: Usd,
    /// If false, the cost is the hold.
    metered: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    duration_ms: Option<u64>,
    #[serde(flatten)]
    settlement: Settlement,
}

#[derive(Serialize)]
struct Alert {
    severity: &'static str,
    threshold_pct: u8,
    day_total_usd: Usd,
    max_per_day_usd: Usd,
}

impl Hold {
    /// Until it is dispatched nobody can have acted on it, so dropping it costs nothing.
    pub(super) fn new(
        session: Arc<Session>,
        call: u64,
        attempt: Attempt,
        amount: Usd,
        output_limit: Option<u64>,
    ) -> Hold {
        let settlement = Settlement { cost: Some(Usd::ZERO), ..Settlement::default() };
        Hold { output_limit, session, call, attempt, amount, began: Instant::now(), settlement }
    }

    pub(super) fn dispatched(mut self) -> Hold {
        self.settlement.cost = None;
        self
    }

    pub fn settle(mut self, settlement: Settlement) {
        if let Some(cost) =
            settlement.cost.filter(|&cost| cost > self.amount && self.session.policy.spending.is_capped())
        {
            let message = format!("{} cost ${cost}, and only ${} was held for it", self.attempt, self.amount);
            self.session.abort(Reason::CostAboveHold.error(message));
        }
        self.settlement = settlement;
    }
}

impl Drop for Hold {
    fn drop(&mut self) {
        let (call, attempt, settlement) =
            (self.call, self.attempt.clone(), std::mem::take(&mut self.settlement));
        let duration_ms = self.began.elapsed().as_millis().try_into().ok();
        let is_lost = settlement.cost.is_none() && self.amount > Usd::ZERO;
        if is_lost && !self.session.budget.has_lost_a_hold.swap(true, Ordering::Relaxed) {
            let text = format!(
                "a call to {attempt} did not report its usage, so it costs its worst case, ${}",
                self.amount
            );
            self.session.notify(Notice::Warning(text));
        }
        // Not waited for: a settlement that is lost costs the hold, which is the safe side.
        drop(self.session.write(Durability::Committed, move |tx, session| {
            let Some((kind, cost_usd)) = ledger::settle(tx, Some(session.run), call, settlement.cost)? else {
                return Ok(());
            };
            let metered = settlement.cost.is_some();
            session.append(
                tx,
                &CallEnded { kind, call, attempt: Some(attempt), cost_usd, metered, duration_ms, settlement },
            )?;
            alert_if_due(tx, session)
        }));
        // Writes keep their order, so the woken call finds this one settled.
        self.session.budget.settled.notify_one();
    }
}

/// Books each hold that `run` still has at its full amount.
pub(crate) fn settle_all(tx: &mut Tx, identity: &Identity, run: RunId) -> Result<()> {
    for call in ledger::open_calls(tx, run)? {
        if let Some((kind, cost_usd)) = ledger::settle(tx, Some(run), call, None)? {
            let settlement = Settlement::default();
            tx.append(
                identity,
                Some(run),
                &CallEnded {
                    kind,
                    call,
                    attempt: None,
                    cost_usd,
                    metered: false,
                    duration_ms: None,
                    settlement,
                },
            )?;
        }
    }
    Ok(())
}

fn alert_if_due(tx: &mut Tx, session: &Session) -> Result<()> {
    let spending = session.policy.spending;
    let Some((threshold_pct, cap)) = spending.warn_at_pct_of_daily.zip(spending.per_day) else {
        return Ok(());
    };
    let spent = ledger::spent_today(tx, &session.account())?;
    let is_due = u128::from(spent.units()) * 100 >= u128::from(cap.units()) * u128::from(threshold_pct);
    if is_due && !session.budget.has_alerted.swap(true, Ordering::Relaxed) {
        session.notify(Notice::Warning(format!("${spent} of the daily cap of ${cap} is spent")));
        session.append(
            tx,
            &Alert { severity: "warning", threshold_pct, day_total_usd: spent, max_per_day_usd: cap },
        )?;
    }
    Ok(())
}

impl Event for CallEnded {
    fn name(&self) -> &'static str {
        match self.kind {
            Kind::Model => "model_call_end",
            Kind::Tool | Kind::Payment => "tool_call_end",
        }
    }
}

impl Event for Alert {
    fn name(&self) -> &'static str {
        "spending_limit_reached"
    }
}
