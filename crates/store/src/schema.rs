//! Numbered migrations. The database's `user_version` counts those that it has had.

use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use proxenos_proto::{Because, Reason, Result};
use rusqlite::{Connection, TransactionBehavior};

use crate::database::{FILE, sql_error};
use crate::home;
use crate::lock::{PATIENCE, WriteLock};

const MIGRATIONS: &[&str] = &[
    include_str!("../migrations/0001_journal.sql"),
    include_str!("../migrations/0002_budget.sql"),
    include_str!("../migrations/0003_approvals.sql"),
    include_str!("../migrations/0004_tasks.sql"),
    include_str!("../migrations/0005_peer_calls.sql"),
    include_str!("../migrations/0006_a2a.sql"),
    include_str!("../migrations/0007_settings.sql"),
    include_str!("../migrations/0008_gaps.sql"),
    include_str!("../migrations/0009_witnesses.sql"),
    include_str!("../migrations/0010_telemetry.sql"),
];

/// Brings the database up to date. One that already is costs one read and no lock.
pub fn migrate(sql: &mut Connection, home: &Path) -> Result<()> {
    if outstanding(sql)?.is_empty() {
        return Ok(());
    }
    let _lock = WriteLock::acquire(home, PATIENCE)?;
    let migrations = outstanding(sql)?;
    if migrations.is_empty() {
        return Ok(());
    }
    // SQLite gives its other files the database's mode.
    fs::set_permissions(home.join(FILE), Permissions::from_mode(0o600))
        .and_then(|()| home::sync_directory(home))
        .because(Reason::StoreUnavailable, "making the database")?;
    apply(sql, migrations).map_err(sql_error)
}

/// Writes the version, which is also the smallest write that there is.
pub fn stamp(sql: &Connection, version: usize) -> rusqlite::Result<()> {
    sql.pragma_update(None, "user_version", version)
}

/// The number of migrations that the database has had.
pub fn version(sql: &Connection) -> rusqlite::Result<usize> {
    sql.prepare_cached("PRAGMA user_version")?.query_row([], |row| row.get(0))
}

/// The migrations that the database still needs. Fails if it has had one that we do not know.
pub fn outstanding(sql: &Connection) -> Result<&'static [&'static str]> {
    let (found, known) = (version(sql).map_err(sql_error)?, MIGRATIONS.len());
    MIGRATIONS.get(found..).ok_or_else(|| {
        Reason::FormatTooNew.error(format!("the store is in format {found}, and only {known} is known"))
    })
}

fn apply(sql: &mut Connection, migrations: &[&str]) -> rusqlite::Result<()> {
    sql.pragma_update(None, "journal_mode", "WAL")?;
    let transaction = sql.transaction_with_behavior(TransactionBehavior::Immediate)?;
    migrations.iter().try_for_each(|migration| transaction.execute_batch(migration))?;
    stamp(&transaction, MIGRATIONS.len())?;
    transaction.commit()
}
