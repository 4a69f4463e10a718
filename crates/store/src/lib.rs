//! A home's state: one SQLite database that any number of processes share, its keys and its journals.

mod audit;
mod database;
mod excerpt;
mod feed;
mod gap;
mod home;
mod identity;
mod journal;
mod keys;
mod liveness;
mod lock;
mod moving;
mod new_file;
mod pending;
pub mod query;
mod runs;
mod schema;
pub mod settings;
mod signer;
mod succession;
mod syncer;
mod trust;
mod tx;
mod vault;
mod witness;
mod writer;

use std::path::Path;
use std::sync::{Arc, Mutex};

use proxenos_proto::{Because, Reason, Result, locked};
pub use rusqlite;
use rusqlite::Connection;

use crate::database::Database;
pub use crate::database::{parsed, parsed_or_null, sql_error};
pub use crate::excerpt::{Excerpt, Stretch};
pub use crate::feed::JournalEnd;
pub use crate::gap::Gap;
pub use crate::home::{make_private, sync_directory};
pub use crate::identity::IdentityInfo;
pub use crate::journal::SEQ_BITS;
pub use crate::liveness::Liveness;
pub use crate::new_file::NewFile;
pub use crate::pending::Pending;
pub use crate::runs::{RunInfo, RunStatus};
pub use crate::signer::{Identity, Signer};
pub use crate::succession::{Arrival, Successor};
pub use crate::tx::Tx;
pub use crate::vault::{Purpose, Vault};
pub use crate::witness::SyncedHead;
use crate::writer::{Job, Writer};

/// An open home. Clones share one writer.
#[derive(Clone)]
pub struct Store(Arc<Shared>);

/// What a write must survive before its caller hears of it.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Durability {
    /// The end of this process. Its sync to disk starts within 100 ms.
    Committed,
    /// A power cut.
    Synced,
    /// The same, and nobody can read it any sooner. All other writers wait for the disk meanwhile.
    SyncedFirst,
}

struct Shared {
    database: Arc<Database>,
    /// Started by the first write, so that a process that only reads has no threads.
    writer: Mutex<Option<Writer>>,
}

impl Store {
    /// Opens the home, making it and its database if need be.
    pub fn open(home: &Path) -> Result<Store> {
        let database = Arc::new(Database::open(home::prepare(home)?)?);
        Ok(Store(Arc::new(Shared { database, writer: Mutex::new(None) })))
    }

    /// Whether `home` has a database yet.
    pub fn exists(home: &Path) -> bool {
        home.join(database::FILE).exists()
    }

    /// The home's absolute path.
    pub fn home(&self) -> &Path {
        &self.0.database.home
    }

    /// Queues `job`, whose changes are committed together, or not at all if it fails.
    ///
    /// Jobs run in order, holding the home's write lock: a job must be brief, and never wait for another.
    pub fn write<T: Send + 'static>(
        &self,
        durability: Durability,
        job: impl FnOnce(&mut Tx) -> Result<T> + Send + 'static,
    ) -> Pending<T> {
        let (pending, work, reply) = pending::split(job);
        let mut writer = locked(&self.0.writer);
        match writer.take().map_or_else(|| Writer::start(&self.0.database), Ok) {
            Ok(started) => writer.insert(started).queue(Job { durability, work, reply }),
            Err(error) => reply.send(Err(error)),
        }
        pending
    }

    /// Gets ready to write to the identity's journal, in the background. The first write reports any fault.
    pub fn warm_up(&self, identity: &Identity) {
        let identity = identity.clone();
        drop(self.write(Durability::Committed, move |tx| tx.tip(&identity).map(drop)));
    }

    /// Runs `job` on one snapshot. It neither waits for writers nor holds them up.
    pub fn read<T>(&self, job: impl FnOnce(&Connection) -> Result<T>) -> Result<T> {
        self.0.database.with_connection(|sql| job(&*sql.transaction().map_err(sql_error)?))
    }

    /// Makes every commit so far survive a power cut, whichever process made it.
    pub fn sync(&self) -> Result<()> {
        self.0.database.sync()
    }

    /// Drops the old pages that the write-ahead log keeps, unless a slow reader needs them.
    pub fn empty_wal(&self) -> Result<()> {
        self.0.database.with_connection(|sql| database::truncate_wal(sql).map_err(sql_error))
    }

    /// Finishes and syncs all queued writes. Dropping the last clone does so too, but cannot report.
    pub fn close(self) -> Result<()> {
        let writer = locked(&self.0.writer).take();
        drop(writer);
        self.0.database.check_health()
    }
}

/// `N` bytes from the system's source of randomness.
pub fn random<const N: usize>() -> Result<[u8; N]> {
    let mut bytes = [0; N];
    fill_random(&mut bytes).map(|()| bytes)
}

/// Fills `bytes` from the system's source of randomness.
pub fn fill_random(bytes: &mut [u8]) -> Result<()> {
    getrandom::fill(bytes).because(Reason::StoreUnavailable, "getting random bytes")
}
