//! The hub as a witness of key histories: it keeps the longest of everyone who has ever been a member.

use jiff::Timestamp;
use proxenos_proto::history::{History, SignedEvent};
use proxenos_proto::identity::AgentId;
use proxenos_proto::{Reason, Result};

use super::agents::{self, Agent, Standing};
use super::directory;
use super::federation::{foreigners, peers};
use super::totals::{Capacity, Priority};
use crate::db::{Json, Tx};
use crate::limits::MAX_PENDING_HISTORY;

pub fn get(tx: &mut Tx, id: AgentId) -> Result<Vec<SignedEvent>> {
    find(tx, id)?.ok_or_else(|| agents::peer_unknown(id))
}

/// The hub's own, or else the longest that a peer hub has shown.
pub fn find(tx: &mut Tx, id: AgentId) -> Result<Option<Vec<SignedEvent>>> {
    match tx.first("SELECT history FROM agents WHERE id = $1 AND history IS NOT NULL", &[&id])? {
        Some(Json(events)) => Ok(Some(events)),
        None => foreigners::history(tx, id),
    }
}

/// Takes a history that is shown to the hub, which is a peer hub's or an agent's.
pub fn show(tx: &mut Tx, capacity: Capacity, history: &History) -> Result<()> {
    if peers::pin(tx, history)? { Ok(()) } else { extend(tx, capacity, history) }
}

/// Takes a longer history, from anyone: only the holder of the seed can have made it.
pub fn extend(tx: &mut Tx, capacity: Capacity, history: &History) -> Result<()> {
    let id = history.id();
    let stored = get(tx, id)?;
    if stored == history.events() {
        return Ok(());
    }
    if stored.starts_with(history.events()) {
        return Err(Reason::KeyReplaced.error(format!("{id} has replaced this key")));
    }
    let mut agent = Agent::find(tx, id)?.ok_or_else(|| agents::peer_unknown(id))?;
    agent.extend(tx, history)?;
    if agent.standing == Standing::Pending && agent.history_size() > MAX_PENDING_HISTORY {
        return Err(Reason::AdmissionPending.error(format!("its operator has not admitted {id}")));
    }
    // A stolen key must be replaceable, even when the directory is full.
    capacity.check(tx, Priority::KnownMail, agent.growth())?;
    // A thief may have dated its last request ahead, to make the owner's next one look like a replay.
    agent.signed = Timestamp::UNIX_EPOCH;
    directory::withdraw(tx, id)?;
    tx.wake(id);
    agent.save(tx)
}

/// How often a history has grown.
pub fn changes(tx: &mut Tx) -> Result<u64> {
    tx.one("SELECT key_changes FROM hub WHERE id = 1", &[])
}

pub fn count_change(tx: &mut Tx) -> Result<()> {
    tx.execute("UPDATE hub SET key_changes = key_changes + 1 WHERE id = 1", &[])
}
