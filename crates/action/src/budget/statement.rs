//! Where a home's money went this month.

use std::collections::BTreeMap;

use jiff::Timestamp;
use proxenos_proto::Result;
use proxenos_proto::money::Usd;
use proxenos_store::rusqlite::{self, Connection};
use proxenos_store::{Store, sql_error};
use serde::Serialize;

use super::ledger::{Days, Kind, amount, sum};

/// The spending of all identities. The lists cover the UTC month, the dearest first.
#[derive(Debug, Serialize)]
pub struct Statement {
    /// Settled in this UTC day.
    pub day_usd: Usd,
    /// Settled in this UTC month.
    pub month_usd: Usd,
    /// Held for calls and payments that are under way.
    pub held_usd: Usd,
    /// By run.
    pub runs: Vec<Line>,
    /// By `provider/model`.
    pub models: Vec<Line>,
    /// By `server/tool`.
    pub tools: Vec<Line>,
    /// By the id of the agent that was hired.
    pub agents: Vec<Line>,
}

/// What one run, model, tool or agent cost.
#[derive(Debug, Clone, Default, Serialize)]
pub struct Line {
    /// Which one.
    pub name: String,
    /// The number of calls.
    pub calls: u64,
    /// Their cost.
    pub cost_usd: Usd,
}

impl Statement {
    /// Reads it from one snapshot.
    pub fn read(store: &Store) -> Result<Statement> {
        let now = Timestamp::now();
        store.read(|sql| {
            let spent = |Days(first, last)| {
                sum(sql, "SELECT amount FROM spend_by_day WHERE day BETWEEN ? AND ?", [first, last])
            };
            let by = |name, kind: Option<Kind>| lines(sql, name, kind, Days::month(now)).map_err(sql_error);
            Ok(Statement {
                day_usd: spent(Days::day(now))?,
                month_usd: spent(Days::month(now))?,
                held_usd: sum(sql, "SELECT amount FROM holds", [])?,
                runs: by("run", None)?,
                models: by("subject", Some(Kind::Model))?,
                tools: by("subject", Some(Kind::Tool))?,
                agents: by("subject", Some(Kind::Payment))?,
            })
        })
    }
}

fn lines(
    sql: &Connection,
    column: &'static str,
    kind: Option<Kind>,
    Days(first, last): Days,
) -> rusqlite::Result<Vec<Line>> {
    let mut query = sql.prepare(&format!(
        "SELECT {column}, calls, amount FROM spend
        WHERE day BETWEEN ? AND ? AND kind = coalesce(?, kind) AND {column} != ''"
    ))?;
    let mut rows = query.query((first, last, kind.map(Kind::as_str)))?;
    let mut totals = BTreeMap::<String, (u64, Usd)>::new();
    while let Some(row) = rows.next()? {
        let (calls, usd) = totals.entry(row.get(0)?).or_default();
        (*calls, *usd) = (*calls + row.get::<_, u64>(1)?, usd.saturating_add(amount(row, 2)?));
    }
    let mut lines: Vec<_> =
        totals.into_iter().map(|(name, (calls, cost_usd))| Line { name, calls, cost_usd }).collect();
    lines.sort_by_key(|line| std::cmp::Reverse(line.cost_usd));
    Ok(lines)
}
