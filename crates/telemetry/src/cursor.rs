//! What the store keeps of the export: how far each journal has been taken, and what has gone wrong.

use jiff::Timestamp;
use proxenos_proto::merkle::Hash;
use proxenos_proto::{Because, Error, Reason, Result};
use proxenos_store::query::one;
use proxenos_store::{Durability, JournalEnd, Store};
use serde::{Deserialize, Serialize};

use crate::client::{Destination, LONGEST_PAUSE};
use crate::turn::Turn;

#[derive(Default, Serialize, Deserialize)]
pub struct Health {
    pub fault: Option<Fault>,
    pub rejected: u64,
    pub rejection: Option<Error>,
}

/// Why the last batch was not taken.
#[derive(Serialize, Deserialize)]
pub struct Fault {
    /// The [`Destination::fingerprint`] of where it went.
    pub destination: Hash,
    pub error: Error,
    /// Until then, only the operator has anything sent there.
    pub paused_until: Timestamp,
}

impl Health {
    pub fn of(store: &Store) -> Result<Health> {
        let text =
            store.read(|sql| one(sql, "SELECT health FROM collector", [], |row| row.get::<_, String>(0)))?;
        // It only informs, so one that cannot be read must not stop the export.
        Ok(text.and_then(|text| serde_json::from_str(&text).ok()).unwrap_or_default())
    }

    pub fn fault_of(&self, destination: &Destination) -> Option<&Fault> {
        self.fault.as_ref().filter(|fault| fault.destination == destination.fingerprint())
    }
}

impl Fault {
    /// A pause that seems longer than any can be is from before the clock was set back.
    pub fn is_paused(&self, now: Timestamp) -> bool {
        now < self.paused_until && now.duration_until(self.paused_until) <= LONGEST_PAUSE
    }
}

/// The `seq` of the last record of `journal` that needs no sending.
pub fn of(store: &Store, journal: &JournalEnd) -> Result<u64> {
    let select = "SELECT seq FROM exported WHERE identity = ? AND epoch = ?";
    let found =
        store.read(|sql| one(sql, select, (journal.name.as_str(), journal.epoch), |row| row.get(0)))?;
    Ok(found.unwrap_or(0))
}

/// If a power cut undoes this, some records are only sent twice.
pub async fn save(store: &Store, _: &Turn, moves: Vec<(JournalEnd, u64)>, health: &Health) -> Result<()> {
    let health =
        serde_json::to_string(health).because(Reason::StoreUnavailable, "writing the export's state")?;
    let saved = store.write(Durability::Committed, move |tx| {
        for (journal, seq) in moves {
            tx.execute(
                "REPLACE INTO exported VALUES (?, ?, ?)",
                (journal.name.as_str(), journal.epoch, seq),
            )?;
        }
        tx.execute("REPLACE INTO collector (rowid, health) VALUES (1, ?)", [health]).map(drop)
    });
    saved.await
}
