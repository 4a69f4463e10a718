//! The time that an identity does not remember, because its state came back from a copy.

use jiff::Timestamp;
use proxenos_proto::Result;
use proxenos_proto::journal::Event;
use proxenos_proto::name::Name;
use rusqlite::Connection;
use serde::Serialize;

use crate::query::one;
use crate::{Identity, Tx};

/// An identity's latest gap. It may have acted and spent at any time before this ended.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize)]
pub struct Gap {
    /// When the copy took over.
    pub ended: Timestamp,
    /// Whether the operator has let it spend again.
    pub is_confirmed: bool,
}

#[derive(Serialize)]
struct RestoreConfirmed {
    restored: Timestamp,
}

impl Gap {
    /// The gap of the identity `name`, if it has ever had one.
    pub fn of(sql: &Connection, name: &Name) -> Result<Option<Gap>> {
        one(sql, "SELECT ended, is_confirmed FROM gaps WHERE identity = ?", [name.as_str()], |row| {
            let ended = Timestamp::from_microsecond(row.get(0)?).unwrap_or(Timestamp::MAX);
            Ok(Gap { ended, is_confirmed: row.get(1)? })
        })
    }
}

impl Tx<'_> {
    /// Notes that a gap of the identity ends now.
    pub fn end_gap(&mut self, identity: &Identity) -> Result<()> {
        let upsert = "INSERT INTO gaps VALUES (?1, ?2, FALSE)
            ON CONFLICT DO UPDATE SET ended = max(ended, ?2), is_confirmed = FALSE";
        self.execute(upsert, (identity.info().name.as_str(), self.now().as_microsecond())).map(drop)
    }

    /// Lets the identity spend again. Returns whether it was waiting for that.
    pub fn confirm_gap(&mut self, identity: &Identity) -> Result<bool> {
        let name = &identity.info().name;
        let Some(gap) = Gap::of(self.sql(), name)?.filter(|gap| !gap.is_confirmed) else { return Ok(false) };
        self.execute("UPDATE gaps SET is_confirmed = TRUE WHERE identity = ?", [name.as_str()])?;
        self.append(identity, None, &RestoreConfirmed { restored: gap.ended }).map(|_| true)
    }
}

impl Event for RestoreConfirmed {
    fn name(&self) -> &'static str {
        "restore_confirmed"
    }
}
