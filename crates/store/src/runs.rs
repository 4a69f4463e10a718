//! The table of runs, which changes only together with a journal record.

use std::ops::RangeInclusive;

use jiff::Timestamp;
use proxenos_proto::journal::Event;
use proxenos_proto::name::{Name, RunId};
use proxenos_proto::{Reason, Result, words};
use rusqlite::{Connection, Params, Row};
use serde::Serialize;

use crate::database::{parsed, parsed_or_null};
use crate::query::{all, one};
use crate::{Identity, Store, Tx};

const SELECT: &str =
    "SELECT run, identity, status, started, ended, exit_code, reason, program, parent FROM runs";

/// One run, past or present.
#[derive(Debug, Clone, PartialEq, Eq, Serialize)]
pub struct RunInfo {
    /// Its id.
    pub run: RunId,
    /// Whose journal has its records.
    pub identity: Name,
    /// Whether and how it ended.
    pub status: RunStatus,
    /// When its start was recorded.
    pub started: Timestamp,
    /// When its end was recorded.
    pub ended: Option<Timestamp>,
    /// The code that it ended with, where that is known.
    pub exit_code: Option<i32>,
    /// What ended it, if the program did not end by itself.
    pub reason: Option<Reason>,
    /// The program's name.
    pub program: String,
    /// The run that this one is a server for.
    pub parent: Option<RunId>,
}

words! {
    /// Whether and how a run ended.
    pub enum RunStatus {
        /// No end is recorded.
        Running = "running",
        /// The program ended by itself.
        Finished = "finished",
        /// It failed, or a limit ended it.
        Failed = "failed",
        /// The operator stopped it.
        Stopped = "stopped",
        /// Its supervisor died.
        Interrupted = "interrupted",
    }
}

impl Store {
    /// Up to `limit` runs of all identities, the newest first.
    pub fn runs(&self, active_only: bool, limit: usize) -> Result<Vec<RunInfo>> {
        let filter = if active_only { "WHERE status = 'running'" } else { "" };
        let limit = i64::try_from(limit).unwrap_or(i64::MAX);
        self.select_runs(&format!("{filter} ORDER BY number DESC LIMIT ?"), [limit])
    }

    /// Up to `limit` of the runs that began before `run`, the newest first.
    pub fn runs_before(&self, run: RunId, limit: usize) -> Result<Vec<RunInfo>> {
        let clauses = "WHERE number < (SELECT number FROM runs WHERE run = ?) ORDER BY number DESC LIMIT ?";
        self.select_runs(clauses, (run.to_string(), limit))
    }

    /// The one run whose id starts with `prefix_or_last`, or for `last` the newest that is no server.
    pub fn find_run(&self, prefix_or_last: &str) -> Result<RunInfo> {
        let mut found = match prefix_or_last {
            "" => Vec::new(),
            "last" => self.select_runs("WHERE parent IS NULL ORDER BY number DESC LIMIT 1", [])?,
            // `g` sorts after every hex digit.
            prefix => self.select_runs("WHERE run >= ?1 AND run < ?1 || 'g' LIMIT 2", [prefix])?,
        };
        let how_many = match found.pop() {
            Some(run) if found.is_empty() => return Ok(run),
            Some(_) => "more than one",
            None => "no",
        };
        Err(Reason::RunNotFound.error(format!("{how_many} run matches `{prefix_or_last}`")))
    }

    fn select_runs(&self, clauses: &str, params: impl Params) -> Result<Vec<RunInfo>> {
        self.read(|sql| all(sql, &format!("{SELECT} {clauses}"), params, info))
    }
}

impl Tx<'_> {
    /// Lists a run as running, with `event` as its first record.
    pub fn start_run(
        &mut self,
        identity: &Identity,
        run: RunId,
        parent: Option<RunId>,
        program: &str,
        event: &impl Event,
    ) -> Result<()> {
        let info = &self.signer(identity)?.info;
        let place = info.journal.place(self.append(identity, Some(run), event)?);
        self.execute(
            "INSERT INTO runs (run, identity, parent, program, status, started, first_place)
             VALUES (?, ?, ?, ?, 'running', ?, ?)",
            (
                run.to_string(),
                info.name.as_str(),
                parent.map(|run| run.to_string()),
                program,
                self.now().to_string(),
                place,
            ),
        )
        .map(drop)
    }

    /// Ends a run, and records `event`. If it has already ended, does neither and returns false.
    pub fn end_run(
        &mut self,
        identity: &Identity,
        run: RunId,
        status: RunStatus,
        exit_code: Option<i32>,
        reason: Option<Reason>,
        event: &impl Event,
    ) -> Result<bool> {
        let changed = self.execute(
            "UPDATE runs SET status = ?, ended = ?, exit_code = ?, reason = ?
             WHERE run = ? AND status = 'running'",
            (status.as_str(), self.now().to_string(), exit_code, reason.map(Reason::code), run.to_string()),
        )?;
        if changed == 0 {
            return Ok(false);
        }
        self.append(identity, Some(run), event).map(|_| true)
    }

    /// Keeps a run's last place true for its last record, and for any that come later still.
    pub(crate) fn extend_ended_run(&self, run: RunId, place: u64) -> Result<()> {
        self.execute(
            "UPDATE runs SET last_place = ? WHERE run = ? AND ended NOT NULL",
            (place, run.to_string()),
        )
        .map(drop)
    }
}

/// The places between which all of a run's records lie.
pub(crate) fn places(sql: &Connection, run: RunId) -> Result<Option<RangeInclusive<u64>>> {
    let span = |row: &Row| Ok(row.get(0)?..=row.get::<_, Option<u64>>(1)?.unwrap_or(u64::MAX));
    one(sql, "SELECT first_place, last_place FROM runs WHERE run = ?", [run.to_string()], span)
}

fn info(row: &Row) -> rusqlite::Result<RunInfo> {
    Ok(RunInfo {
        run: parsed(row, 0)?,
        identity: parsed(row, 1)?,
        status: parsed(row, 2)?,
        started: parsed(row, 3)?,
        ended: parsed_or_null(row, 4)?,
        exit_code: row.get(5)?,
        reason: row.get_ref(6)?.as_str_or_null()?.and_then(Reason::from_code),
        program: row.get(7)?,
        parent: parsed_or_null(row, 8)?,
    })
}
