//! Runs queries on either database. They are written once; a [`Connection`] holds all that differs.

mod location;
mod pool;
mod postgres;
mod schema;
mod sqlite;
mod tx;
mod value;
mod writer;

use std::convert::Infallible;
use std::pin::Pin;
use std::sync::Arc;

use jiff::Timestamp;
use proxenos_proto::identity::AgentId;
use proxenos_proto::{Error, Reason, Result};
use tokio::sync::{Semaphore, oneshot};

pub use self::location::Location;
use self::location::Place;
use self::pool::{Link, Pool};
pub use self::tx::Tx;
pub use self::value::{Bind, Column, Json, Param, Value};
use self::writer::Write;
use crate::bell::Bell;

const QUICK_READERS: usize = 3;
const BULK_READERS: usize = 2;

/// One process's way to the database: a writer that batches, and readers that never wait for it.
pub struct Database {
    writer: Pool<Write>,
    quick: Pool<Read>,
    bulk: Pool<Read>,
    /// Lets bulk writes into the writer's queue one by one, so that mail is never behind more than one.
    bulk_turn: Arc<Semaphore>,
    site: Arc<Site>,
}

/// Whether a commit must be on disk before it is reported.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Durability {
    Synced,
    /// For deletions, which are simply done again after a power cut.
    Lazy,
}

/// What the connections of one process share.
struct Site {
    place: Place,
    bell: Arc<Bell>,
    /// Tells this process's announcements from those of others.
    name: u64,
    is_serving: bool,
}

/// A connection, which one thread owns.
trait Connection {
    /// Runs one statement, whose parameters are `$1`, `$2` and so on.
    fn query(&mut self, sql: &str, params: &[&dyn Bind]) -> Result<Vec<Vec<Value>>>;
    /// Runs one whose rows nobody needs, at the latest before the next statement or the commit.
    fn execute(&mut self, sql: &str, params: &[&dyn Bind]) -> Result<()> {
        self.query(sql, params).map(drop)
    }
    /// Runs statements that have no parameters.
    fn script(&mut self, sql: &str) -> Result<()>;
    /// Starts a transaction, and waits until no other process writes.
    fn begin(&mut self, durability: Durability) -> Result<()>;
    /// Commits, and tells other processes whose mailboxes have changed.
    fn commit(&mut self, changed: &[AgentId]) -> Result<()>;
    /// Starts a transaction that only reads, and sees one state throughout.
    fn begin_snapshot(&mut self) -> Result<()> {
        self.script("BEGIN")
    }
    /// The time, to the microsecond.
    fn now(&mut self) -> Result<Timestamp> {
        Timestamp::from_microsecond(Timestamp::now().as_microsecond()).map_err(fault)
    }
    /// Does the housekeeping that no answer should wait for.
    fn tidy(&mut self) {}
}

type Read = Box<dyn FnOnce(&mut Link) + Send>;
pub type Listener = Pin<Box<dyn Future<Output = Infallible> + Send>>;

impl Database {
    /// Opens the database for an operator. Unless `may_create`, it must hold a hub already.
    pub async fn open(location: &Location, may_create: bool) -> Result<Database> {
        Database::start(location, may_create, false).await
    }

    /// Opens it to serve from. While the listener is polled, other processes' changes ring the bell.
    pub async fn serve(location: &Location) -> Result<(Database, Listener)> {
        let database = Database::start(location, true, true).await?;
        let site = database.site.clone();
        let listener: Listener = match &site.place {
            Place::Sqlite(path) => Box::pin(sqlite::listen(path, site.bell.clone())?),
            Place::Postgres(address) => {
                Box::pin(postgres::listen(address.as_ref().clone(), site.name, site.bell.clone()))
            }
        };
        Ok((database, listener))
    }

    pub fn bell(&self) -> &Bell {
        &self.site.bell
    }

    /// Reads a few rows by an index.
    pub async fn read<T: Send + 'static>(
        &self,
        job: impl Fn(&mut Tx) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        read_on(&self.quick, job).await
    }

    /// Reads what may be large or slow, without holding up [`Database::read`].
    pub async fn read_bulk<T: Send + 'static>(
        &self,
        job: impl Fn(&mut Tx) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        read_on(&self.bulk, job).await
    }

    /// Runs `job` in a transaction that it shares with others. It must refuse before it changes anything.
    pub async fn write<T: Send + 'static>(
        &self,
        durability: Durability,
        job: impl FnOnce(&mut Tx) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let (write, outcome) = Write::new(durability, job);
        self.writer.submit(write);
        outcome.await.map_err(|_| stopped())?
    }

    /// As [`Database::write`], for a job that mail should not queue behind.
    pub async fn write_bulk<T: Send + 'static>(
        &self,
        durability: Durability,
        job: impl FnOnce(&mut Tx) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let turn = self.bulk_turn.clone().acquire_owned().await.map_err(|_| stopped())?;
        // The turn travels with the job, which stays in the queue even if its client hangs up.
        let job = move |tx: &mut Tx| job(tx).map(|outcome| (outcome, turn));
        self.write(durability, job).await.map(|(outcome, _turn)| outcome)
    }

    /// Takes one small `step` of a deletion after another, for as long as it finds something to delete.
    pub async fn delete_in_steps(
        &self,
        step: impl Fn(&mut Tx) -> Result<bool> + Copy + Send + 'static,
    ) -> Result<()> {
        while self.write_bulk(Durability::Lazy, step).await? {}
        Ok(())
    }

    async fn start(location: &Location, may_create: bool, is_serving: bool) -> Result<Database> {
        if let Place::Sqlite(path) = &location.0 {
            match may_create {
                true => sqlite::create(path)?,
                false if matches!(path.try_exists(), Ok(false)) => return Err(location.has_no_hub()),
                false => {}
            }
        }
        let name = getrandom::u64().map_err(fault)?;
        let site = Arc::new(Site { place: location.0.clone(), bell: Arc::default(), name, is_serving });
        let readers = |count| {
            Pool::start(&site, count, 1, |link, jobs: Vec<Read>| jobs.into_iter().for_each(|job| job(link)))
        };
        let database = Database {
            writer: Pool::start(&site, 1, writer::MAX_BATCH, writer::commit_batch)?,
            quick: readers(QUICK_READERS)?,
            bulk: readers(BULK_READERS)?,
            bulk_turn: Semaphore::new(1).into(),
            site,
        };
        let location = location.clone();
        database.write(Durability::Synced, move |tx| schema::migrate(tx, &location, may_create)).await?;
        Ok(database)
    }
}

impl Site {
    fn connect(&self) -> Result<Box<dyn Connection>> {
        Ok(match &self.place {
            Place::Sqlite(path) => Box::new(sqlite::Sqlite::open(path, self.is_serving)?),
            Place::Postgres(address) => Box::new(postgres::Postgres::connect(address, self.name)?),
        })
    }
}

async fn read_on<T: Send + 'static>(
    pool: &Pool<Read>,
    job: impl Fn(&mut Tx) -> Result<T> + Send + 'static,
) -> Result<T> {
    let (reply, outcome) = oneshot::channel();
    pool.submit(Box::new(move |link| {
        if !reply.is_closed() {
            let _ = reply.send(link.retrying(|connection| job(&mut Tx::new(connection))));
        }
    }));
    outcome.await.map_err(|_| stopped())?
}

/// Trouble with the database, as opposed to a refusal.
fn fault(cause: impl std::fmt::Display) -> Error {
    Reason::StoreUnavailable
        .error(format!("the hub's database: {cause}"))
        .hint("Check that the database can be reached and written, and has free space.")
}

fn is_fault(error: &Error) -> bool {
    error.reason == Reason::StoreUnavailable
}

fn stopped() -> Error {
    fault("its thread has stopped")
}
