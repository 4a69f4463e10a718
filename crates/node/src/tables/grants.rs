//! What each run may ask of the node, as its supervisor stored it.

use proxenos_proto::name::RunId;
use proxenos_proto::{Reason, Result};
use proxenos_store::Tx;
use proxenos_store::rusqlite::Connection;

use super::{from_json, one, to_json};
use crate::{Agent, Purse};

pub struct Grant {
    /// Whom it may hire, as the policy writes it.
    pub to: Vec<String>,
    pub purse: Purse,
}

/// Stores the grant of `run`, which may send `room` bytes, and drops those of the runs that have ended.
pub fn save(tx: &Tx, agent: &Agent, run: RunId, grant: &Grant, room: u64) -> Result<()> {
    tx.execute("DELETE FROM grants WHERE run NOT IN (SELECT run FROM runs WHERE status = 'running')", [])?;
    let row = (run.to_string(), agent.name(), to_json(&grant.to)?, room, to_json(&grant.purse)?);
    tx.execute("INSERT OR REPLACE INTO grants VALUES (?, ?, ?, ?, ?)", row).map(drop)
}

pub fn of(sql: &Connection, agent: &Agent, run: RunId) -> Result<Option<Grant>> {
    let select = "SELECT peers, purse FROM grants WHERE run = ? AND identity = ?";
    let row = one(sql, select, (run.to_string(), agent.name()), |row| <(String, String)>::try_from(row))?;
    row.map(|(to, purse)| Ok(Grant { to: from_json(to)?, purse: from_json(purse)? })).transpose()
}

/// What a run sends is stored in the home, so it counts against the run's disk.
pub fn charge(tx: &Tx, run: RunId, bytes: u64) -> Result<()> {
    let update = "UPDATE grants SET room = room - ? WHERE run = ? RETURNING room";
    if one(tx.sql(), update, (bytes, run.to_string()), |row| row.get(0))?.is_some_and(i64::is_negative) {
        let error = Reason::StorageFull.error("the run has sent as much as its disk holds");
        return Err(error.hint("Raise `sandbox.disk_mb`."));
    }
    Ok(())
}
