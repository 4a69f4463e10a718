//! SQLite, in WAL mode. One process serves; an operator's process wakes it through a FIFO.

use std::convert::Infallible;
use std::fs::{self, DirBuilder, File, TryLockError};
use std::io::{self, Write};
use std::os::unix::fs::{DirBuilderExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use proxenos_proto::identity::AgentId;
use proxenos_proto::{Reason, Result};
use rusqlite::types::ValueRef;
use rusqlite::{OpenFlags, params_from_iter};
use rustix::fs::{CWD, Mode, OFlags};
use tokio::io::AsyncReadExt;
use tokio::net::unix::pipe;

use super::{Bind, Connection, Durability, Param, Value, fault};
use crate::bell::Bell;

/// The size at which the WAL is copied into the database, and started again.
const WAL_BYTES: u64 = 16 << 20;
/// A busy hub leaves only short gaps between its transactions, which SQLite's own back-off would miss.
const BUSY_PAUSE: Duration = Duration::from_micros(200);
const BUSY_TRIES: i32 = 50_000;
/// A checkpoint holds up the writer while it waits for readers, so it gives up soon.
const CHECKPOINT_TRIES: i32 = 250;

pub(super) struct Sqlite {
    connection: rusqlite::Connection,
    wal: PathBuf,
    /// Where to announce changes, unless this process is the one that serves.
    fifo: Option<PathBuf>,
    durability: Option<Durability>,
}

impl Sqlite {
    pub fn open(path: &Path, is_serving: bool) -> Result<Sqlite> {
        let open = || {
            let flags = OpenFlags::SQLITE_OPEN_READ_WRITE | OpenFlags::SQLITE_OPEN_NO_MUTEX;
            let mut connection = rusqlite::Connection::open_with_flags(path, flags)?;
            connection.busy_handler(Some(pause::<BUSY_TRIES>))?;
            connection.set_prepared_statement_cache_capacity(64);
            connection.execute_batch(&format!(
                "PRAGMA journal_mode = WAL; PRAGMA wal_autocheckpoint = 0; PRAGMA journal_size_limit = {WAL_BYTES};
                 PRAGMA secure_delete = OFF; PRAGMA temp_store = MEMORY; PRAGMA fullfsync = ON"
            ))?;
            Ok(connection)
        };
        let connection = open().map_err(|cause: rusqlite::Error| fault_at(path, cause))?;
        let fifo = (!is_serving).then(|| beside(path, "-wake"));
        Ok(Sqlite { connection, wal: beside(path, "-wal"), fifo, durability: None })
    }
}

impl Connection for Sqlite {
    fn query(&mut self, sql: &str, params: &[&dyn Bind]) -> Result<Vec<Vec<Value>>> {
        let run = || {
            let mut statement = self.connection.prepare_cached(&sql.replace('$', "?"))?;
            let columns = statement.column_count();
            let params = params_from_iter(params.iter().map(|param| input(param.bind())));
            let read =
                |row: &rusqlite::Row| (0..columns).map(|column| row.get_ref(column).map(output)).collect();
            statement.query_map(params, read)?.collect::<rusqlite::Result<_>>()
        };
        run().map_err(fault)
    }

    fn script(&mut self, sql: &str) -> Result<()> {
        self.connection.execute_batch(sql).map_err(fault)
    }

    fn begin(&mut self, durability: Durability) -> Result<()> {
        if self.durability.replace(durability) != Some(durability) {
            self.script(match durability {
                Durability::Synced => "PRAGMA synchronous = FULL",
                Durability::Lazy => "PRAGMA synchronous = NORMAL",
            })?;
        }
        self.query("BEGIN IMMEDIATE", &[]).map(drop)
    }

    fn commit(&mut self, changed: &[AgentId]) -> Result<()> {
        self.query("COMMIT", &[])?;
        if let Some(fifo) = self.fifo.as_ref().filter(|_| !changed.is_empty()) {
            // This fails if no hub is running, and then nobody waits.
            let flags = OFlags::WRONLY | OFlags::NONBLOCK | OFlags::CLOEXEC;
            if let Ok(mut fifo) = rustix::fs::open(fifo, flags, Mode::empty()).map(File::from) {
                let _ = changed.iter().try_for_each(|agent| fifo.write_all(agent.as_bytes()));
            }
        }
        Ok(())
    }

    /// SQLite's own checkpoints would delay a commit's answer, and never catch up with steady readers.
    fn tidy(&mut self) {
        if fs::metadata(&self.wal).is_ok_and(|wal| wal.len() > WAL_BYTES) {
            // What fails here is tried again after the next commit.
            let _ = self.connection.busy_handler(Some(pause::<CHECKPOINT_TRIES>));
            let _ = self.script("PRAGMA wal_checkpoint(RESTART)");
            let _ = self.connection.busy_handler(Some(pause::<BUSY_TRIES>));
        }
    }
}

/// Makes the file, and its directory, for this user alone. SQLite gives its other files the same mode.
pub(super) fn create(path: &Path) -> Result<()> {
    let create = || {
        let directory = path.parent().unwrap_or(path);
        DirBuilder::new().recursive(true).mode(0o700).create(directory)?;
        // An existing file is not opened: closing it would drop the locks that this process has on it.
        match File::options().write(true).create_new(true).mode(0o600).open(path) {
            Err(error) if error.kind() == io::ErrorKind::AlreadyExists => Ok(()),
            created => created.map(drop).and_then(|()| File::open(directory)?.sync_all()),
        }
    };
    create().map_err(|cause| fault_at(path, cause))
}

/// Becomes the one process that serves `path`, for as long as the future lives.
pub(super) fn listen(path: &Path, bell: Arc<Bell>) -> Result<impl Future<Output = Infallible> + use<>> {
    let name = beside(path, "-wake");
    // If this fails for any reason but that it exists, so does opening it.
    let _ = rustix::fs::mkfifoat(CWD, &name, Mode::RUSR | Mode::WUSR);
    // Open for writing too, so that it never reads as ended.
    let fifo = File::options().read(true).write(true).open(&name).map_err(|cause| fault_at(&name, cause))?;
    fifo.try_lock().map_err(|error| match error {
        TryLockError::Error(cause) => fault_at(&name, cause),
        TryLockError::WouldBlock => Reason::AlreadyExists
            .error(format!("another hub already serves {}", path.display()))
            .hint("Stop it first. Replicas of one hub need PostgreSQL."),
    })?;
    let mut fifo = pipe::Receiver::from_file(fifo).map_err(|cause| fault_at(&name, cause))?;
    Ok(async move {
        let mut agent = [0; 32];
        while fifo.read_exact(&mut agent).await.is_ok() {
            bell.ring(AgentId::from_bytes(agent));
        }
        std::future::pending().await
    })
}

/// The name that SQLite would give a companion of `path`, which is beside what a link leads to.
fn beside(path: &Path, suffix: &str) -> PathBuf {
    let mut name = path.canonicalize().unwrap_or_else(|_| path.into()).into_os_string();
    name.push(suffix);
    name.into()
}

fn pause<const TRIES: i32>(tries: i32) -> bool {
    std::thread::sleep(BUSY_PAUSE);
    tries < TRIES
}

fn fault_at(path: &Path, cause: impl std::fmt::Display) -> proxenos_proto::Error {
    fault(format_args!("{}: {cause}", path.display()))
}

fn input(param: Param<'_>) -> Option<ValueRef<'_>> {
    match param {
        Param::Int(number) => number.map(ValueRef::Integer),
        Param::Text(text) => text.map(ValueRef::from),
        Param::Bytes(bytes) => bytes.map(ValueRef::Blob),
    }
}

fn output(value: ValueRef<'_>) -> Value {
    match value {
        ValueRef::Integer(number) => Value::Int(number),
        ValueRef::Text(text) => Value::Text(String::from_utf8_lossy(text).into()),
        ValueRef::Blob(bytes) => Value::Bytes(bytes.into()),
        ValueRef::Null | ValueRef::Real(_) => Value::Null,
    }
}
