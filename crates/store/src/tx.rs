//! What a job can do inside the writer's transaction.

use std::collections::hash_map::Entry;
use std::path::Path;
use std::sync::Arc;

use jiff::Timestamp;
use proxenos_proto::identity::AgentId;
use proxenos_proto::journal::Event;
use proxenos_proto::name::RunId;
use proxenos_proto::{Reason, Result};
use rusqlite::{Connection, Params};

use crate::database::sql_error;
use crate::journal::{Tip, Tips};
use crate::pending::Work;
use crate::{Identity, Signer};

/// A job's view of the store. Its records and its other changes commit together.
pub struct Tx<'a> {
    sql: &'a Connection,
    home: &'a Path,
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
        let tip = self.tip(identity)?;
        let (seq, journal) = (tip.append(sql, now, run, event)?, tip.signer.info.journal);
        if let Some(run) = run {
            self.extend_ended_run(run, journal.place(seq))?;
        }
        Ok(seq)
    }

    /// Which of the identity's journals records go to.
    pub fn epoch(&mut self, identity: &Identity) -> Result<u32> {
        Ok(self.tip(identity)?.epoch)
    }

    /// The key that signs for the identity as of this transaction, with its history.
    pub fn signer(&mut self, identity: &Identity) -> Result<Arc<Signer>> {
        Ok(self.tip(identity)?.signer.clone())
    }

    /// The time that this job's records carry.
    pub fn now(&self) -> Timestamp {
        self.now
    }

    /// The connection, for a crate's own tables. A job must not commit or roll back.
    pub fn sql(&self) -> &Connection {
        self.sql
    }

    pub(crate) fn home(&self) -> &Path {
        self.home
    }

    pub(crate) fn new(sql: &'a Connection, home: &'a Path, known: &'a Tips) -> Self {
        Tx { sql, home, now: Timestamp::now(), known, grown: Tips::default() }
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
        let id = identity.info().id;
        Ok(match self.grown.entry(id) {
            Entry::Occupied(entry) => entry.into_mut(),
            Entry::Vacant(entry) => {
                entry.insert(Tip::load(self.sql, self.home, identity, self.known.get(&id))?)
            }
        })
    }

    /// Makes the identity's journal one that starts in this transaction.
    pub(crate) fn begin_journal(&mut self, signer: &Arc<Signer>, epoch: u32) {
        self.grown.insert(signer.info.id, Tip::empty(signer, epoch));
    }

    /// Signs what this transaction has added to the journal of `id`, before another takes its place.
    pub(crate) fn end_journal(&mut self, id: AgentId) -> Result<()> {
        self.grown.remove(&id).map_or(Ok(()), |mut tip| tip.sign(self.sql))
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
