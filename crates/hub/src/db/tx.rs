//! What a job runs its queries on.

use jiff::Timestamp;
use proxenos_proto::Result;
use proxenos_proto::identity::AgentId;

use super::value::Row;
use super::{Bind, Connection, fault};

/// For the writer, a part of a transaction. For a reader, each statement sees the latest commit.
pub struct Tx<'a> {
    pub(super) connection: &'a mut dyn Connection,
    pub(super) has_written: bool,
    pub(super) changed: Vec<AgentId>,
}

impl<'a> Tx<'a> {
    pub(super) fn new(connection: &'a mut dyn Connection) -> Tx<'a> {
        Tx { connection, has_written: false, changed: Vec::new() }
    }

    pub fn all<R: Row>(&mut self, sql: &str, params: &[&dyn Bind]) -> Result<Vec<R>> {
        self.has_written |= !sql.starts_with("SELECT");
        let read = |row| R::read(row).ok_or_else(|| fault(format_args!("a row is damaged, in `{sql}`")));
        self.connection.query(sql, params)?.into_iter().map(read).collect()
    }

    pub fn first<R: Row>(&mut self, sql: &str, params: &[&dyn Bind]) -> Result<Option<R>> {
        Ok(self.all(sql, params)?.into_iter().next())
    }

    pub fn one<R: Row>(&mut self, sql: &str, params: &[&dyn Bind]) -> Result<R> {
        self.first(sql, params)?.ok_or_else(|| fault(format_args!("a row is missing, in `{sql}`")))
    }

    /// It may be sent only with a later statement, which then reports its fault.
    pub fn execute(&mut self, sql: &str, params: &[&dyn Bind]) -> Result<()> {
        self.has_written = true;
        self.connection.execute(sql, params)
    }

    /// As [`Tx::all`], with `numbers` in the place of `...`.
    pub fn all_among<R: Row>(&mut self, sql: &str, params: &[&dyn Bind], numbers: &[u64]) -> Result<Vec<R>> {
        if numbers.is_empty() {
            return Ok(Vec::new());
        }
        // Padded with repeats, so that there are few statements to prepare.
        let padded = numbers.iter().cycle().take(numbers.len().next_power_of_two());
        let all: Vec<&dyn Bind> = params.iter().copied().chain(padded.map(|number| number as _)).collect();
        let list: Vec<_> = (params.len() + 1..=all.len()).map(|place| format!("${place}")).collect();
        self.all(&sql.replace("...", &list.join(", ")), &all)
    }

    /// The database's clock, on which all replicas agree.
    pub fn now(&mut self) -> Result<Timestamp> {
        self.connection.now()
    }

    /// For a reader: runs `job` on one state of the database, without holding up the writer.
    pub fn snapshot<T>(&mut self, job: impl FnOnce(&mut Tx) -> Result<T>) -> Result<T> {
        self.connection.begin_snapshot()?;
        let outcome = job(self);
        self.connection.script("ROLLBACK").and(outcome)
    }

    /// Once this is committed, wakes whoever waits for `agent`'s mail, in any process.
    pub fn wake(&mut self, agent: AgentId) {
        self.changed.push(agent);
    }
}
