//! What a job can do inside the writer's transaction.

use std::collections::hash_map::Entry;

use jiff::Timestamp;
use proxenos_proto::journal::Event;
use proxenos_proto::name::RunId;
use proxenos_proto::{Reason, Result};
use rusqlite::{Connection, Params};

use crate::database::sql_error;
use crate::identity::Identity;
use crate::journal::{Tip, Tips};
use crate::pending::Work;

/// A job's view of the store. Its records and its other changes commit together.
pub struct Tx<'a> {
    sql: &'a Connection,
    now: Timestamp,
    /// The journals as this process last committed them.
    known: &'a Tips,
    /// The journals that this transaction has added to.
    grown: Tips,
}

impl<'a> Tx<'a> {
    /// Adds a record to the identity's journal, and returns its `seq`.
    pub fn append(&mut self, identity: &Identity, run: Option<RunId>, event: &impl Event) -> Result<u64> {
        let (sql, now) = (self.sql, self.now);
        let seq = self.tip(identity)?.append(sql, now, run, event)?;
        if let Some(run) = run {
            self.extend_ended_run(run, identity.info().journal.place(seq))?;
        }
        Ok(seq)
    }

    /// Which of the identity's journals records go to.
    pub fn epoch(&mut self, identity: &Identity) -> Result<u32> {
        Ok(self.tip(identity)?.epoch)
    }

    /// The time that this job's records carry.
    pub fn now(&self) -> Timestamp {
        self.now
    }

    /// The connection, for a crate's own tables. A job must not commit or roll back.
    pub fn sql(&self) -> &Connection {
        self.sql
    }

    pub(crate) fn new(sql: &'a Connection, known: &'a Tips) -> Self {
        Tx { sql, now: Timestamp::now(), known, grown: Tips::default() }
    }

    /// Runs a statement, and returns the number of rows that it changed.
    pub fn execute(&self, statement: &str, params: impl Params) -> Result<usize> {
        self.sql
            .prepare_cached(statement)
            .and_then(|mut statement| statement.execute(params))
            .map_err(sql_error)
    }

    /// The end of the identity's journal, as this transaction has it.
    pub(crate) fn tip(&mut self, identity: &Identity) -> Result<&mut Tip> {
        self.check_open()?;
        let journal = identity.info().journal;
        Ok(match self.grown.entry(journal) {
            Entry::Occupied(entry) => entry.into_mut(),
            Entry::Vacant(entry) => entry.insert(Tip::load(self.sql, identity, self.known.get(&journal))?),
        })
    }

    /// Makes the identity's journal one that starts in this transaction.
    pub(crate) fn begin_journal(&mut self, identity: &Identity, epoch: u32) {
        self.grown.insert(identity.info().journal, Tip::empty(identity, epoch));
    }

    /// Runs a job, and undoes it alone if it fails. The outer error fails the whole batch.
    pub(crate) fn run_alone(&mut self, work: Work) -> Result<Result<()>> {
        let before = self.grown.clone();
        self.now = Timestamp::now();
        self.execute("SAVEPOINT job", [])?;
        let outcome = work(self);
        if let Err(lost) = self.check_open() {
            return Err(outcome.err().filter(|cause| cause.reason == lost.reason).unwrap_or(lost));
        }
        if outcome.is_err() {
            self.execute("ROLLBACK TO job", [])?;
            self.grown = before;
        }
        self.execute("RELEASE job", [])?;
        Ok(outcome)
    }

    /// Stores a new checkpoint for each journal that grew.
    pub(crate) fn sign(mut self) -> Result<Tips> {
        self.grown.values_mut().try_for_each(|tip| tip.sign(self.sql))?;
        Ok(self.grown)
    }

    /// On a full disk or an I/O error, SQLite may roll the whole transaction back by itself.
    fn check_open(&self) -> Result<()> {
        if self.sql.is_autocommit() {
            return Err(Reason::StoreUnavailable.error("the store's transaction was rolled back"));
        }
        Ok(())
    }
}
