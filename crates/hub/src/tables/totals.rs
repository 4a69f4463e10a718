//! What the whole hub holds, and who may add to it when it is nearly full.

use proxenos_proto::{Reason, Result};
use serde::Serialize;

use crate::db::Tx;

/// The query for the bytes that count against a [`Capacity`].
pub const STORED: &str =
    "SELECT mail_bytes + file_bytes + directory_bytes + ledger_bytes FROM hub WHERE id = 1";

/// What a hub holds.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize)]
pub struct Totals {
    /// Its members.
    pub members: u64,
    /// The envelopes that wait.
    pub envelopes: u64,
    /// Their size.
    pub mail_bytes: u64,
    /// The size of all files, as they are charged.
    pub file_bytes: u64,
    /// The size of all key histories, profiles, keys, reviews and endorsements.
    pub directory_bytes: u64,
}

/// The bound on a hub's storage, in bytes.
#[derive(Debug, Clone, Copy)]
pub struct Capacity(pub u64);

/// How many eighths of the capacity something may fill, so that what matters more always finds room.
#[derive(Debug, Clone, Copy)]
pub enum Priority {
    Files = 5,
    Directory = 6,
    StrangerMail = 7,
    KnownMail = 8,
}

pub fn read(tx: &mut Tx) -> Result<Totals> {
    let (members, envelopes, mail_bytes, file_bytes, directory_bytes) = tx.one(
        "SELECT members, envelopes, mail_bytes, file_bytes, directory_bytes FROM hub WHERE id = 1",
        &[],
    )?;
    Ok(Totals { members, envelopes, mail_bytes, file_bytes, directory_bytes })
}

/// Adds `bytes`, which may be negative, to the size of the directory.
pub fn count_directory(tx: &mut Tx, bytes: i64) -> Result<()> {
    tx.execute("UPDATE hub SET directory_bytes = directory_bytes + $1 WHERE id = 1", &[&bytes])
}

/// The same for mail, whether it waits in a mailbox or for a peer hub.
pub fn count_mail(tx: &mut Tx, envelopes: i64, bytes: i64) -> Result<()> {
    let sql = "UPDATE hub SET envelopes = envelopes + $1, mail_bytes = mail_bytes + $2 WHERE id = 1";
    tx.execute(sql, &[&envelopes, &bytes])
}

impl Capacity {
    /// Whether `more` bytes fit.
    pub fn has_room(self, tx: &mut Tx, priority: Priority, more: u64) -> Result<bool> {
        Ok(self.check_beside(tx.one(STORED, &[])?, priority, more).is_ok())
    }

    /// Refuses `more` bytes that do not fit.
    pub fn check(self, tx: &mut Tx, priority: Priority, more: u64) -> Result<()> {
        self.check_beside(tx.one(STORED, &[])?, priority, more)
    }

    /// The same, for a caller that has read [`STORED`].
    pub fn check_beside(self, stored: u64, priority: Priority, more: u64) -> Result<()> {
        if more > 0 && stored + more > self.0 / 8 * priority as u64 {
            return Err(Reason::StorageFull.error("the hub's storage is full"));
        }
        Ok(())
    }
}
