//! Who may use the interface over TCP: one token for each peer, and the port.

use proxenos_node::Agent;
use proxenos_proto::Result;
use proxenos_proto::bytes::Id;
use proxenos_proto::host::Target;
use proxenos_proto::identity::AgentId;
use proxenos_proto::journal::Event;
use proxenos_store::query::{all, one};
use proxenos_store::rusqlite::Connection;
use proxenos_store::{Durability, Pending, parsed, random};
use serde::Serialize;
use subtle::ConstantTimeEq;

/// What the interface writes in the journal.
#[derive(Serialize)]
#[serde(untagged)]
pub(super) enum Record {
    TokenIssued { peer: AgentId },
    TokenRevoked { peer: AgentId },
    WebhookSet { task: Id, target: Target },
}

/// The token that lets its holder hire `peer`. It is made if there is none.
pub fn issue(agent: &Agent, peer: AgentId) -> Result<String> {
    let (owner, salt) = (agent.clone(), random()?);
    let issued = agent.store.write(Durability::Synced, move |tx| {
        if let Some((_, token)) = tokens(tx.sql(), &owner)?.into_iter().find(|(each, _)| *each == peer) {
            return Ok(token);
        }
        tx.execute("INSERT INTO a2a_tokens VALUES (?, ?, ?)", (owner.name(), peer.to_string(), salt))?;
        tx.append(&owner.identity, None, &Record::TokenIssued { peer })?;
        token(&owner, peer, salt)
    });
    issued.wait()
}

/// Removes the token for `peer`, and the webhooks of its tasks. Returns whether there was one.
pub fn revoke(agent: &Agent, peer: AgentId) -> Result<bool> {
    let owner = agent.clone();
    let revoked = agent.store.write(Durability::Synced, move |tx| {
        let key = [owner.name(), &peer.to_string()];
        tx.execute("DELETE FROM a2a_webhooks WHERE identity = ? AND peer = ?", key)?;
        let had_token = tx.execute("DELETE FROM a2a_tokens WHERE identity = ? AND peer = ?", key)? > 0;
        if had_token {
            tx.append(&owner.identity, None, &Record::TokenRevoked { peer })?;
        }
        Ok(had_token)
    });
    revoked.wait()
}

/// Removes every token.
pub fn revoke_all(agent: &Agent) -> Result<()> {
    let select = "SELECT peer FROM a2a_tokens WHERE identity = ?1 UNION SELECT peer FROM a2a_webhooks WHERE identity = ?1";
    let peers = agent.store.read(|sql| all(sql, select, [agent.name()], |row| parsed(row, 0)))?;
    peers.into_iter().try_for_each(|peer| revoke(agent, peer).map(drop))
}

/// Stores the port to listen on from now on.
pub fn set_port(agent: &Agent, port: u16) -> Pending<()> {
    let name = agent.name().to_owned();
    agent.store.write(Durability::Synced, move |tx| {
        tx.execute("INSERT OR REPLACE INTO a2a_ports VALUES (?, ?)", (name, port)).map(drop)
    })
}

pub(super) fn port(agent: &Agent) -> Result<Option<u16>> {
    let select = "SELECT port FROM a2a_ports WHERE identity = ?";
    agent.store.read(|sql| one(sql, select, [agent.name()], |row| row.get(0)))
}

pub(super) fn has_tokens(agent: &Agent) -> Result<bool> {
    Ok(!agent.store.read(|sql| tokens(sql, agent))?.is_empty())
}

/// The peer that `shown` is the token for. The store is asked each time, so a revocation holds at once.
pub(super) fn peer_of(agent: &Agent, shown: &str) -> Result<Option<AgentId>> {
    let tokens = agent.store.read(|sql| tokens(sql, agent))?.into_iter();
    Ok(tokens.fold(
        None,
        |found, (peer, token)| {
            if token.as_bytes().ct_eq(shown.as_bytes()).into() { Some(peer) } else { found }
        },
    ))
}

fn tokens(sql: &Connection, agent: &Agent) -> Result<Vec<(AgentId, String)>> {
    let select = "SELECT peer, salt FROM a2a_tokens WHERE identity = ?";
    let salts = all(sql, select, [agent.name()], |row| Ok((parsed(row, 0)?, row.get(1)?)))?;
    salts.into_iter().map(|(peer, salt)| Ok((peer, token(agent, peer, salt)?))).collect()
}

/// It is derived, so that the store without the keys gives no credential away.
fn token(agent: &Agent, peer: AgentId, salt: [u8; 16]) -> Result<String> {
    let context = [&peer.as_bytes()[..], &salt].concat();
    Ok(format!("pxa_{}", agent.local_secret()?.name("a2a-token", &context)))
}

impl Event for Record {
    fn name(&self) -> &'static str {
        match self {
            Record::TokenIssued { .. } => "a2a_token_issued",
            Record::TokenRevoked { .. } => "a2a_token_revoked",
            Record::WebhookSet { .. } => "a2a_webhook_set",
        }
    }
}
