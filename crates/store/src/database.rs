//! The SQLite file: its connections, and its write-ahead log (WAL).
//!
//! Nothing here may open the database or its `-shm` file, because closing any descriptor of a file drops
//! all of the process's POSIX locks on it. SQLite takes none on the WAL.

use std::collections::VecDeque;
use std::fs::File;
use std::path::{Path, PathBuf};
use std::str::FromStr;
use std::sync::{Mutex, OnceLock};
use std::time::Duration;

use proxenos_proto::{Because, Error, Reason, Result};
use rusqlite::config::DbConfig;
use rusqlite::types::Type;
use rusqlite::{Connection, Row, TransactionBehavior};

use crate::lock::{PATIENCE, WriteLock};
use crate::{locked, schema};

pub const FILE: &str = "store.db";
const WAL_FILE: &str = "store.db-wal";
/// The first process to open the database replays the WAL, so a longer one is emptied at close.
const SHORT_WAL_PAGES: i64 = 100;

/// What a store's readers, writer and syncer share.
pub struct Database {
    pub home: PathBuf,
    /// Taken for one read or one batch, so a second is opened only when two overlap. The writer keeps to the
    /// front and readers to the back, since a connection drops its page cache whenever another has written.
    idle: Mutex<VecDeque<Connection>>,
    wal: File,
    /// After a failed sync the kernel may have dropped the data, and a later sync would not say so.
    poison: OnceLock<Error>,
}

impl Database {
    pub fn open(home: PathBuf) -> Result<Database> {
        let attempt = format!("opening {}", home.join(FILE).display());
        let mut sql = connect(&home).because(Reason::StoreUnavailable, &attempt)?;
        schema::migrate(&mut sql, &home)?;
        let wal = File::open(home.join(WAL_FILE)).because(Reason::StoreUnavailable, &attempt)?;
        Ok(Database { home, idle: Mutex::new([sql].into()), wal, poison: OnceLock::new() })
    }

    pub fn with_connection<T>(&self, job: impl FnOnce(&mut Connection) -> Result<T>) -> Result<T> {
        self.lend(VecDeque::pop_back, VecDeque::push_back, job)
    }

    pub fn with_writers_connection<T>(&self, job: impl FnOnce(&mut Connection) -> Result<T>) -> Result<T> {
        self.lend(VecDeque::pop_front, VecDeque::push_front, job)
    }

    fn lend<T>(
        &self,
        take: fn(&mut VecDeque<Connection>) -> Option<Connection>,
        put_back: fn(&mut VecDeque<Connection>, Connection),
        job: impl FnOnce(&mut Connection) -> Result<T>,
    ) -> Result<T> {
        let idle = take(&mut locked(&self.idle));
        let mut sql = idle.map_or_else(|| connect(&self.home), Ok).map_err(sql_error)?;
        let outcome = job(&mut sql);
        // One that could not roll back still holds SQLite's locks.
        if sql.is_autocommit() {
            put_back(&mut locked(&self.idle), sql);
        }
        outcome
    }

    /// Makes every commit so far durable, whichever process made it.
    ///
    /// A commit is either still in the WAL, or SQLite has copied it to the database and synced that.
    pub fn sync(&self) -> Result<()> {
        if let Err(error) = self.wal.sync_data().because(Reason::StoreUnavailable, "syncing the store") {
            self.poison.get_or_init(|| error);
        }
        self.check_health()
    }

    pub fn check_health(&self) -> Result<()> {
        self.poison.get().cloned().map_or(Ok(()), Err)
    }

    /// Empties a long WAL, unless another process is using it.
    pub fn shorten_wal(&self) -> Result<()> {
        self.with_connection(|sql| {
            if checkpoint(sql, "NOOP").map_err(sql_error)?.0 <= SHORT_WAL_PAGES {
                return Ok(());
            }
            let _lock = WriteLock::acquire(&self.home, Duration::ZERO)?;
            rewind_wal(sql).map_err(sql_error)
        })
    }
}

/// Turns SQLite's error into ours.
pub fn sql_error(cause: rusqlite::Error) -> Error {
    Reason::StoreUnavailable.error(format!("using the store: {cause}"))
}

/// Reads a text column as a checked type.
pub fn parsed<T>(row: &Row, column: usize) -> rusqlite::Result<T>
where
    T: FromStr<Err: std::error::Error + Send + Sync + 'static>,
{
    let invalid = |cause| rusqlite::Error::FromSqlConversionFailure(column, Type::Text, Box::new(cause));
    row.get_ref(column)?.as_str()?.parse().map_err(invalid)
}

/// The same for a column that may be `NULL`.
pub fn parsed_or_null<T>(row: &Row, column: usize) -> rusqlite::Result<Option<T>>
where
    T: FromStr<Err: std::error::Error + Send + Sync + 'static>,
{
    row.get_ref(column)?.as_str_or_null()?.map(|_| parsed(row, column)).transpose()
}

fn connect(home: &Path) -> rusqlite::Result<Connection> {
    let sql = Connection::open(home.join(FILE))?;
    sql.busy_timeout(PATIENCE)?;
    sql.set_prepared_statement_cache_capacity(64);
    // Otherwise each exit would copy the WAL into the database, with two more syncs.
    sql.set_db_config(DbConfig::SQLITE_DBCONFIG_NO_CKPT_ON_CLOSE, true)?;
    // NORMAL leaves a commit's sync to us, so that it happens outside the write lock.
    sql.execute_batch("PRAGMA synchronous = NORMAL; PRAGMA temp_store = MEMORY")?;
    // What is deleted must not stay in the file's free space.
    sql.pragma_update(None, "secure_delete", true)?;
    Ok(sql)
}

/// Runs `job` with SQLite syncing each commit itself, which it does before any reader can see that.
pub fn syncing_first<T>(sql: &mut Connection, job: impl FnOnce(&mut Connection) -> Result<T>) -> Result<T> {
    sql.pragma_update(None, "synchronous", "FULL").map_err(sql_error)?;
    let outcome = job(sql);
    // Only speed depends on this.
    let _ = sql.pragma_update(None, "synchronous", "NORMAL");
    outcome
}

/// Writers wait while this waits for readers, so it soon gives up.
pub fn truncate_wal(sql: &Connection) -> rusqlite::Result<()> {
    sql.busy_timeout(Duration::from_secs(1))?;
    let truncated = checkpoint(sql, "TRUNCATE").map(drop);
    sql.busy_timeout(PATIENCE).and(truncated)
}

/// Returns the pages in the WAL, and how many of them the database has too.
fn checkpoint(sql: &Connection, mode: &str) -> rusqlite::Result<(i64, i64)> {
    sql.query_row(&format!("PRAGMA wal_checkpoint({mode})"), [], |row| Ok((row.get(1)?, row.get(2)?)))
}

/// The first write after a full checkpoint starts the WAL again from its beginning. That beats truncating
/// it: a sync of blocks that are overwritten in place needs no commit of the file system's own journal.
fn rewind_wal(sql: &mut Connection) -> rusqlite::Result<()> {
    let (pages, copied) = checkpoint(sql, "PASSIVE")?;
    if copied < pages {
        return Ok(());
    }
    sql.pragma_update(None, "journal_size_limit", 1 << 20)?;
    let transaction = sql.transaction_with_behavior(TransactionBehavior::Immediate)?;
    schema::stamp(&transaction, schema::version(&transaction)?)?;
    transaction.commit()
}

#[cfg(test)]
mod tests {
    use std::os::fd::OwnedFd;
    use std::sync::Arc;

    use super::*;
    use crate::{Durability, Shared, Store};

    #[test]
    fn a_failed_sync_stops_all_later_writes() {
        let home = tempfile::tempdir().unwrap();
        let mut database = Database::open(home.path().into()).unwrap();
        // A pipe cannot be synced.
        database.wal = OwnedFd::from(std::io::pipe().unwrap().0).into();
        let store = Store(Arc::new(Shared { database: Arc::new(database), writer: Mutex::new(None) }));
        let error = store.write(Durability::Synced, |_| Ok(())).wait().unwrap_err();
        assert_eq!(error.reason, Reason::StoreUnavailable);
        assert_eq!(store.write(Durability::Committed, |_| Ok(())).wait(), Err(error.clone()));
        assert_eq!(store.close(), Err(error));
    }
}
