//! The tables of holds and spending. Every change here shares its transaction with a record.

use jiff::Timestamp;
use proxenos_policy::Spending;
use proxenos_proto::money::Usd;
use proxenos_proto::name::{Name, RunId};
use proxenos_proto::{Result, words};
use proxenos_store::rusqlite::{self, Connection, Params, Row};
use proxenos_store::{Identity, Tx, parsed, query, sql_error};

words! {
    /// What money is spent on.
    pub(crate) enum Kind {
        Model = "model",
        Tool = "tool",
        Payment = "payment",
    }
}

/// Whose money it is, and its caps.
pub(crate) struct Account<'a> {
    pub identity: &'a Identity,
    pub run: Option<RunId>,
    pub spending: Spending,
}

/// What the caps leave.
pub(super) struct Room {
    /// The period of the cap that leaves least.
    pub cap: &'static str,
    /// Not yet spent.
    pub left: Usd,
    /// Neither spent nor held.
    pub free: Usd,
}

/// The first and last day of a period, as the tables write days.
pub(super) struct Days(pub String, pub String);

impl Days {
    pub fn day(now: Timestamp) -> Days {
        Days(day_of(now), day_of(now))
    }

    pub fn month(now: Timestamp) -> Days {
        Days(now.strftime("%Y-%m-01").to_string(), now.strftime("%Y-%m-31").to_string())
    }
}

/// `None` if there is no cap.
pub(super) fn room(tx: &Tx, account: &Account) -> Result<Option<Room>> {
    let (sql, spending) = (tx.sql(), account.spending);
    // Each cap's period, its amount, and what is spent and held against it.
    let mut caps = Vec::new();
    if let Some(cap) = spending.per_run {
        // With no run, no row matches.
        let run = account.run.map(|run| run.to_string());
        let spent = sum(sql, "SELECT amount FROM spend WHERE run = ?", [&run])?;
        caps.push(("run", cap, spent, sum(sql, "SELECT amount FROM holds WHERE run = ?", [&run])?));
    }
    if spending.per_day.or(spending.per_month).is_some() {
        let name = &account.identity.info().name;
        let held = held_by(sql, name)?;
        for (period, cap, days) in [
            ("day", spending.per_day, Days::day(tx.now())),
            ("month", spending.per_month, Days::month(tx.now())),
        ] {
            if let Some(cap) = cap {
                caps.push((period, cap, spent_in(sql, name, days)?, held));
            }
        }
    }
    let rooms = caps.into_iter().map(|(period, cap, spent, held)| {
        let left = cap.saturating_sub(spent);
        Room { cap: period, left, free: left.saturating_sub(held) }
    });
    Ok(rooms.reduce(|a, b| Room { free: a.free.min(b.free), ..if b.left < a.left { b } else { a } }))
}

pub(super) fn spent_today(tx: &Tx, account: &Account) -> Result<Usd> {
    spent_in(tx.sql(), &account.identity.info().name, Days::day(tx.now()))
}

pub(super) fn hold(
    tx: &Tx,
    account: &Account,
    call: u64,
    kind: Kind,
    subject: &str,
    amount: Usd,
) -> Result<()> {
    let (run, identity) = (run_column(account.run), account.identity.info().name.as_str());
    let row = (run, call, identity, day_of(tx.now()), kind.as_str(), subject, amount.units());
    tx.execute("INSERT INTO holds VALUES (?, ?, ?, ?, ?, ?, ?)", row).map(drop)
}

/// Books a hold at `cost`, or else at its own amount, and returns that. `None` if it is not open.
pub(super) fn settle(
    tx: &Tx,
    run: Option<RunId>,
    call: u64,
    cost: Option<Usd>,
) -> Result<Option<(Kind, Usd)>> {
    let run = run_column(run);
    let select = "SELECT identity, day, kind, subject, amount FROM holds WHERE run = ? AND call = ?";
    let read = |row: &Row| -> rusqlite::Result<(String, String, Kind, String, Usd)> {
        Ok((row.get(0)?, row.get(1)?, parsed(row, 2)?, row.get(3)?, amount(row, 4)?))
    };
    let Some((identity, day, kind, subject, held)) = query::one(tx.sql(), select, (&run, call), read)? else {
        return Ok(None);
    };
    let cost = cost.unwrap_or(held);
    tx.execute("DELETE FROM holds WHERE run = ? AND call = ?", (&run, call))?;
    // The sums stop at the largest integer, since a server can claim any usage.
    tx.execute(
        "INSERT INTO spend VALUES (?, ?, ?, ?, ?, 1) ON CONFLICT DO UPDATE
         SET amount = amount + min(excluded.amount, 0x7fffffffffffffff - amount), calls = calls + 1",
        (&run, &day, kind.as_str(), subject, cost.units()),
    )?;
    tx.execute(
        "INSERT INTO spend_by_day VALUES (?, ?, ?) ON CONFLICT DO UPDATE
         SET amount = amount + min(excluded.amount, 0x7fffffffffffffff - amount)",
        (identity, day, cost.units()),
    )?;
    Ok(Some((kind, cost)))
}

/// The run's calls that are under way. Its payments are not among them, since they outlast it.
pub(super) fn open_calls(tx: &Tx, run: RunId) -> Result<Vec<u64>> {
    let select = "SELECT call FROM holds WHERE run = ? AND kind != 'payment'";
    query::all(tx.sql(), select, [run.to_string()], |row| row.get(0))
}

/// Adds up the amounts that `select` yields. SQLite's own `sum` fails on overflow.
pub(super) fn sum(sql: &Connection, select: &str, params: impl Params) -> Result<Usd> {
    let add = |total: Usd, next: rusqlite::Result<Usd>| Ok(total.saturating_add(next?));
    let query = sql.prepare_cached(select);
    query
        .and_then(|mut query| query.query_map(params, |row| amount(row, 0))?.try_fold(Usd::ZERO, add))
        .map_err(sql_error)
}

pub(super) fn amount(row: &Row, column: usize) -> rusqlite::Result<Usd> {
    row.get::<_, u64>(column).map(|units| Usd::saturating(units.into()))
}

pub(super) fn spent_in(sql: &Connection, identity: &Name, Days(first, last): Days) -> Result<Usd> {
    let select = "SELECT amount FROM spend_by_day WHERE identity = ? AND day BETWEEN ? AND ?";
    sum(sql, select, (identity.as_str(), first, last))
}

pub(super) fn held_by(sql: &Connection, identity: &Name) -> Result<Usd> {
    sum(sql, "SELECT amount FROM holds WHERE identity = ?", [identity.as_str()])
}

fn run_column(run: Option<RunId>) -> String {
    run.map(|run| run.to_string()).unwrap_or_default()
}

fn day_of(now: Timestamp) -> String {
    now.strftime("%Y-%m-%d").to_string()
}
