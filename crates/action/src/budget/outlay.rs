//! What one identity or one run has spent. Unlike a statement, this reads few rows however many runs there are.

use jiff::{SignedDuration, Timestamp};
use proxenos_proto::Result;
use proxenos_proto::money::Usd;
use proxenos_proto::name::{Name, RunId};
use proxenos_store::{Store, query};

use super::ledger::{Days, Kind, amount, held_by, spent_in, sum};

/// One identity's spending, as its caps count it.
#[derive(Debug)]
pub struct Outlay {
    /// A moment of each of the latest UTC days, and what was settled on it. Today comes last.
    pub days: Vec<(Timestamp, Usd)>,
    /// Settled today.
    pub day: Usd,
    /// Settled in this UTC month.
    pub month: Usd,
    /// Held for calls and payments that are under way.
    pub held: Usd,
}

/// One run's spending.
#[derive(Debug, Default)]
pub struct RunOutlay {
    /// Settled.
    pub spent: Usd,
    /// Held for what is under way.
    pub held: Usd,
    /// How many model calls have ended.
    pub model_calls: u64,
    /// How many tool calls have ended.
    pub tool_calls: u64,
}

impl Outlay {
    /// Reads it from one snapshot, with the `days` days up to `now`.
    pub fn read(store: &Store, identity: &Name, now: Timestamp, days: u16) -> Result<Outlay> {
        store.read(|sql| {
            let spent = |days| spent_in(sql, identity, days);
            let moments = (0..days).rev().map(|back| now - SignedDuration::from_hours(24 * i64::from(back)));
            Ok(Outlay {
                days: moments.map(|day| Ok((day, spent(Days::day(day))?))).collect::<Result<_>>()?,
                day: spent(Days::day(now))?,
                month: spent(Days::month(now))?,
                held: held_by(sql, identity)?,
            })
        })
    }
}

impl RunOutlay {
    /// Reads it from one snapshot.
    pub fn read(store: &Store, run: RunId) -> Result<RunOutlay> {
        let run = run.to_string();
        store.read(|sql| {
            let held = sum(sql, "SELECT amount FROM holds WHERE run = ?", [&run])?;
            let mut outlay = RunOutlay { held, ..RunOutlay::default() };
            query::all(sql, "SELECT kind, calls, amount FROM spend WHERE run = ?", [&run], |row| {
                let (kind, calls): (_, u64) = (row.get_ref(0)?.as_str()?, row.get(1)?);
                outlay.spent = outlay.spent.saturating_add(amount(row, 2)?);
                outlay.model_calls += if kind == Kind::Model.as_str() { calls } else { 0 };
                outlay.tool_calls += if kind == Kind::Tool.as_str() { calls } else { 0 };
                Ok(())
            })?;
            Ok(outlay)
        })
    }
}
