//! The hubs that an identity has joined, or wants to be rid of.

use proxenos_proto::Result;
use proxenos_proto::identity::AgentId;
use proxenos_proto::name::Name;
use proxenos_proto::url::Url;
use proxenos_store::{Store, Tx, parsed};
use serde::{Deserialize, Serialize};

use super::all;
use crate::Agent;

/// A hub of ours.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Hub {
    /// Its id, pinned when it was joined.
    pub id: AgentId,
    /// Where it is.
    pub url: Url,
    /// We have left, and the hub has yet to hear of it.
    pub is_leaving: bool,
}

impl Agent {
    /// Its hubs, by URL.
    pub fn hubs(&self) -> Result<Vec<Hub>> {
        of(&self.store, &self.identity.info().name)
    }

    /// The same, without those that it has left.
    pub fn present_hubs(&self) -> Result<Vec<Hub>> {
        Ok(self.hubs()?.into_iter().filter(|hub| !hub.is_leaving).collect())
    }
}

/// The hubs of the identity `name`, whose key need not be here.
pub fn of(store: &Store, name: &Name) -> Result<Vec<Hub>> {
    let select = "SELECT hub, url, is_leaving FROM hubs WHERE identity = ? ORDER BY url";
    store.read(|sql| {
        all(sql, select, [name.as_str()], |row| {
            Ok(Hub { id: parsed(row, 0)?, url: parsed(row, 1)?, is_leaving: row.get(2)? })
        })
    })
}

pub fn save(tx: &Tx, agent: &Agent, hub: &Hub) -> Result<()> {
    let row = (agent.name(), hub.id.to_string(), hub.url.to_string(), hub.is_leaving);
    tx.execute("INSERT OR REPLACE INTO hubs VALUES (?, ?, ?, ?)", row).map(drop)
}

/// Forgets a hub that has been left, unless it has been joined again.
pub fn forget(tx: &Tx, agent: &Agent, hub: AgentId) -> Result<()> {
    let delete = "DELETE FROM hubs WHERE identity = ? AND hub = ? AND is_leaving";
    tx.execute(delete, (agent.name(), hub.to_string())).map(drop)
}
