//! What an identity knows of other agents: the operator's word on each, its key history, and its pass.

use proxenos_proto::identity::AgentId;
use proxenos_proto::name::Name;
use proxenos_proto::url::Url;
use proxenos_proto::wire::Grant;
use proxenos_proto::{Reason, Result};
use proxenos_store::rusqlite::{self, Connection, Row, ToSql};
use proxenos_store::{Tx, parsed};
use serde::Serialize;

use crate::Agent;
use crate::events::Record;
use crate::machine::Standing;
use crate::tables::{all, from_json, one, to_json};

/// An agent that the operator has named, allowed or denied.
#[derive(Debug, Clone, PartialEq, Eq, Serialize)]
pub struct Peer {
    /// Its id.
    pub id: AgentId,
    /// What the operator calls it.
    pub name: Option<Name>,
    /// What it may do.
    pub standing: Standing,
    /// Where it listens. Only the operator says so, never the peer.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub address: Option<Url>,
    /// Whether it has shown two key histories, and the operator has yet to choose.
    pub forked: bool,
}

impl Agent {
    /// The peers that have a name, a standing or a fork.
    pub fn peers(&self) -> Result<Vec<Peer>> {
        let select = "SELECT peer, name, standing, is_forked, address FROM peers
            WHERE identity = ? AND (name NOT NULL OR standing != 'stranger' OR is_forked) ORDER BY name, peer";
        self.store.read(|sql| all(sql, select, [self.name()], read))
    }

    /// The operator's word on `id`.
    pub fn peer(&self, id: AgentId) -> Result<Peer> {
        self.store.read(|sql| get(sql, self, id))
    }

    /// The id that `peer` stands for: itself, or else that of the peer with this local name.
    pub fn resolve(&self, peer: &str) -> Result<AgentId> {
        if peer.starts_with("did:") {
            return peer.parse().map_err(|invalid| Reason::Usage.error(format!("{invalid}")));
        }
        let select = "SELECT peer FROM peers WHERE identity = ? AND name = ?";
        let found = self.store.read(|sql| one(sql, select, [self.name(), peer], |row| parsed(row, 0)))?;
        found
            .ok_or_else(|| Reason::PeerUnknown.error(format!("`{}` has no peer named `{peer}`", self.name())))
    }

    /// Gives a peer a local name, and an address or none. That grants it nothing.
    pub fn name_peer(&self, id: AgentId, name: Name, address: Option<Url>) -> Result<Peer> {
        if name.as_str().starts_with("did:") || name.as_str() == "*" {
            return Err(Reason::Usage.error(format!("`{name}` cannot be a peer's name")));
        }
        self.change_peer(id, move |tx, agent| {
            set(tx, agent, id, "address", &address.as_ref().map(Url::to_string))?;
            let select = "SELECT peer FROM peers WHERE identity = ? AND name = ? AND peer != ?";
            let holder = one(tx.sql(), select, [agent.name(), name.as_str(), &id.to_string()], |row| {
                row.get::<_, String>(0)
            })?;
            match holder {
                Some(holder) => Err(Reason::AlreadyExists.error(format!("`{name}` is the name of {holder}"))),
                None => set(tx, agent, id, "name", &name.as_str()),
            }
        })
    }

    /// Allows or denies a peer.
    pub fn set_standing(&self, id: AgentId, standing: Standing) -> Result<Peer> {
        self.change_peer(id, move |tx, agent| {
            let inherit = "UPDATE peers SET horizon = max(horizon, coalesce((SELECT horizon FROM nodes WHERE identity = ?1), 0))
                WHERE identity = ?1 AND peer = ?2";
            set(tx, agent, id, "standing", &standing.as_str())?;
            tx.execute(inherit, (agent.name(), id.to_string())).map(drop)
        })
    }

    /// Makes a peer a nameless stranger again. Its key history stays pinned.
    pub fn remove_peer(&self, id: AgentId) -> Result<Peer> {
        self.change_peer(id, move |tx, agent| {
            set(tx, agent, id, "name", &None::<&str>)?;
            set(tx, agent, id, "address", &None::<&str>)?;
            set(tx, agent, id, "standing", &Standing::Stranger.as_str())
        })
    }

    fn change_peer(
        &self,
        id: AgentId,
        change: impl FnOnce(&Tx, &Agent) -> Result<()> + Send + 'static,
    ) -> Result<Peer> {
        let changed = self.write(move |tx, agent| {
            change(tx, agent)?;
            let peer = get(tx.sql(), agent, id)?;
            agent.record(
                tx,
                &Record::PeerChanged {
                    peer: id,
                    name: peer.name.as_ref(),
                    standing: peer.standing,
                    address: peer.address.as_ref(),
                },
            )?;
            Ok(peer)
        });
        changed.wait()
    }
}

/// The operator's word on `id`. An agent trusts itself.
pub fn get(sql: &Connection, agent: &Agent, id: AgentId) -> Result<Peer> {
    let select = "SELECT peer, name, standing, is_forked, address FROM peers WHERE identity = ? AND peer = ?";
    let peer = one(sql, select, (agent.name(), id.to_string()), read)?;
    let peer =
        peer.unwrap_or(Peer { id, name: None, standing: Standing::Stranger, address: None, forked: false });
    Ok(if id == agent.id() { Peer { standing: Standing::Allowed, ..peer } } else { peer })
}

/// The pass that `id` gave us.
pub fn pass(sql: &Connection, agent: &Agent, id: AgentId) -> Result<Option<Grant>> {
    column(sql, agent, id, "pass")?.map(from_json).transpose()
}

pub fn keep_pass(tx: &Tx, agent: &Agent, id: AgentId, grant: &Grant) -> Result<()> {
    set(tx, agent, id, "pass", &to_json(grant)?)
}

pub fn column(sql: &Connection, agent: &Agent, id: AgentId, column: &'static str) -> Result<Option<String>> {
    let select = format!("SELECT {column} FROM peers WHERE identity = ? AND peer = ?");
    Ok(one(sql, &select, (agent.name(), id.to_string()), |row| row.get(0))?.flatten())
}

pub fn set(tx: &Tx, agent: &Agent, id: AgentId, column: &'static str, value: &dyn ToSql) -> Result<()> {
    let upsert = format!(
        "INSERT INTO peers (identity, peer, {column}) VALUES (?1, ?2, ?3)
         ON CONFLICT DO UPDATE SET {column} = ?3 WHERE {column} IS NOT ?3"
    );
    tx.execute(&upsert, (agent.name(), id.to_string(), value)).map(drop)
}

fn read(row: &Row) -> rusqlite::Result<Peer> {
    let name = row.get_ref(1)?.as_str_or_null()?.map(|_| parsed(row, 1)).transpose()?;
    let address = row.get_ref(4)?.as_str_or_null()?.map(|_| parsed(row, 4)).transpose()?;
    Ok(Peer { id: parsed(row, 0)?, name, standing: parsed(row, 2)?, address, forked: row.get(3)? })
}
