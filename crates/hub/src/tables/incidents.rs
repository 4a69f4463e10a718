//! Forks and version mismatches, kept for the operator's view. Nothing is decided from them.

use jiff::Timestamp;
use proxenos_proto::history::{History, SignedEvent};
use proxenos_proto::identity::AgentId;
use proxenos_proto::{Result, words};

use super::agents::{self, Standing};
use super::federation::peers;
use super::histories;
use crate::db::Tx;
use crate::limits::MAX_INCIDENTS;

words! {
    /// Each has a bound of its own, so that a flood of one pushes out none of another.
    pub enum Kind {
        /// Two key histories that one seed has signed.
        History = "history",
        /// Two homes with one key.
        Journal = "journal",
        /// Something in a format that this hub does not know yet.
        Version = "version",
    }
}

pub struct Incident {
    pub subject: Option<AgentId>,
    pub times: u64,
    pub latest: Timestamp,
    pub detail: String,
}

pub fn note(tx: &mut Tx, kind: Kind, subject: Option<AgentId>, detail: &str) -> Result<()> {
    let now = tx.now()?;
    let subject: &[u8] = subject.as_ref().map_or(&[], |id| id.as_bytes());
    tx.execute(
        "INSERT INTO incidents (kind, subject, times, latest, detail) VALUES ($1, $2, 1, $3, $4)
         ON CONFLICT (kind, subject) DO UPDATE SET times = incidents.times + 1, latest = $3, detail = $4",
        &[&kind, &subject, &now, &detail.as_bytes()],
    )?;
    tx.execute(
        "DELETE FROM incidents WHERE kind = $1
         AND latest <= (SELECT latest FROM incidents WHERE kind = $1 ORDER BY latest DESC LIMIT 1 OFFSET $2)",
        &[&kind, &MAX_INCIDENTS],
    )
}

/// Notes `shown` if it parts from the history that is known. One that is only older is no fork.
pub fn note_if_forked(tx: &mut Tx, shown: &History) -> Result<()> {
    let id = shown.id();
    if matches!(agents::signer(tx, id)?, Some((Standing::Pending, _))) {
        return Ok(());
    }
    let known: Vec<SignedEvent> = match peers::history(tx, id)? {
        Some(pinned) => pinned,
        None => histories::find(tx, id)?.unwrap_or_default(),
    };
    match known.iter().zip(shown.events()).position(|(known, shown)| known != shown) {
        Some(event) => note(tx, Kind::History, Some(id), &format!("the two differ from event {event} on")),
        None => Ok(()),
    }
}

/// The latest first.
pub fn latest(tx: &mut Tx, kind: Kind, most: usize) -> Result<Vec<Incident>> {
    let rows: Vec<(Vec<u8>, _, _, _)> = tx.all(
        "SELECT subject, times, latest, detail FROM incidents WHERE kind = $1 ORDER BY latest DESC LIMIT $2",
        &[&kind, &most],
    )?;
    let incident = |(subject, times, latest, detail): (Vec<u8>, _, _, _)| Incident {
        subject: subject.try_into().ok().map(AgentId::from_bytes),
        times,
        latest,
        detail,
    };
    Ok(rows.into_iter().map(incident).collect())
}
