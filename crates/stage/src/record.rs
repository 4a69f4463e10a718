//! The journal's records of staged changes. They hold counts and names, and no content.

use proxenos_proto::Result;
use proxenos_proto::journal::Event;
use proxenos_proto::name::RunId;
use proxenos_store::{Durability, Store};
use serde::Serialize;

use crate::{GitChange, OnConflict};

/// A program must not be able to fill the journal by making branches.
const MAX_LISTED: usize = 100;

#[derive(Serialize)]
#[serde(untagged)]
pub(crate) enum Record {
    GitReturned { changes: usize, first: Vec<GitChange> },
    Staged { changes: usize },
    ApplyStarted { changes: usize, conflicts: usize, on_conflict: OnConflict },
    Applied { changes: usize },
    Discarded {},
}

impl Record {
    pub fn git_returned(changes: &[GitChange]) -> Record {
        Record::GitReturned {
            changes: changes.len(),
            first: changes.iter().take(MAX_LISTED).cloned().collect(),
        }
    }

    /// Adds it to the journal that has `run`, durably.
    pub fn write(self, store: &Store, run: RunId) -> Result<()> {
        let identity = store.identity(&store.find_run(&run.to_string())?.identity)?;
        store.write(Durability::Synced, move |tx| tx.append(&identity, Some(run), &self).map(drop)).wait()
    }
}

impl Event for Record {
    fn name(&self) -> &'static str {
        match self {
            Record::GitReturned { .. } => "git_returned",
            Record::Staged { .. } => "changes_staged",
            Record::ApplyStarted { .. } => "apply_started",
            Record::Applied { .. } => "changes_applied",
            Record::Discarded {} => "changes_discarded",
        }
    }
}
