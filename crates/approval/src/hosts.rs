//! Questions about hosts, whose approval can last: for the run, or into later runs.

use jiff::Timestamp;
use proxenos_proto::host::Host;
use proxenos_proto::journal::Event;
use proxenos_proto::name::Name;
use proxenos_proto::{Result, words};
use proxenos_store::{Durability, Store, Tx, parsed, query};
use serde::Serialize;

use crate::Approval;

/// The `kind` of a question about a host. Its `subject` is the host, and its `server` the run's directory.
pub const KIND: &str = "host";

words! {
    /// How far the approval of a host reaches.
    pub enum Scope {
        /// The connections that wait for it.
        Once = "once",
        /// The rest of the run.
        Run = "run",
        /// Every run of the same identity that asks from the same directory.
        Always = "always",
    }
}

/// A host that was approved with [`Scope::Always`].
#[derive(Debug, Clone, Serialize)]
pub struct Remembered {
    /// The name or address.
    pub host: Host,
    /// Where the runs start that it holds for.
    pub directory: String,
    /// Whose runs those are.
    pub identity: Name,
    /// When it was approved.
    pub since: Timestamp,
}

#[derive(Serialize)]
struct Forgotten {
    host: Host,
    directory: String,
}

/// All remembered hosts, of all identities that are in this home.
pub fn remembered(store: &Store) -> Result<Vec<Remembered>> {
    let select = "SELECT host, directory, identity, since FROM remembered_hosts ORDER BY 2, 1, 3";
    let mut all = store.read(|sql| {
        query::all(sql, select, [], |row| {
            let (host, directory) = (parsed(row, 0)?, row.get(1)?);
            Ok(Remembered { host, directory, identity: parsed(row, 2)?, since: parsed(row, 3)? })
        })
    })?;
    all.retain(|entry| store.identity_info(&entry.identity).is_ok_and(|info| !store.has_moved(&info)));
    Ok(all)
}

/// Whether runs of `identity` from `directory` may reach `host` without a question.
pub fn is_remembered(store: &Store, identity: &Name, directory: &str, host: &Host) -> Result<bool> {
    let select = "SELECT 1 FROM remembered_hosts WHERE identity = ? AND directory = ? AND host = ?";
    let key = (identity.as_str(), directory, host.to_string());
    Ok(store.read(|sql| query::one(sql, select, key, |_| Ok(())))?.is_some())
}

/// Has the host asked about again, also by the runs that are under way, and records that.
pub fn forget(store: &Store, Remembered { host, directory, identity, .. }: Remembered) -> Result<()> {
    let signer = store.identity(&identity)?;
    let forgotten = store.write(Durability::Synced, move |tx| {
        let delete = "DELETE FROM remembered_hosts WHERE identity = ? AND directory = ? AND host = ?";
        if tx.execute(delete, (identity.as_str(), &directory, host.to_string()))? > 0 {
            tx.append(&signer, None, &Forgotten { host, directory })?;
        }
        Ok(())
    });
    forgotten.wait()
}

/// Belongs in the transaction that closes `approval`.
pub(crate) fn remember(tx: &Tx, approval: &Approval) -> Result<()> {
    let row = (approval.identity.as_str(), &approval.server, &approval.subject, tx.now().to_string());
    tx.execute("INSERT OR IGNORE INTO remembered_hosts VALUES (?, ?, ?, ?)", row).map(drop)
}

impl Event for Forgotten {
    fn name(&self) -> &'static str {
        "host_forgotten"
    }
}
