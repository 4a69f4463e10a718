//! What reviews and endorsements share: asking and telling every hub, and whose history to believe.

use futures_util::future::join_all;
use proxenos_net::HubClient;
use proxenos_proto::history::History;
use proxenos_proto::identity::AgentId;
use proxenos_proto::url::Url;
use proxenos_proto::{Error, Result};
use proxenos_store::rusqlite::Connection;

use crate::faults::most_telling;
use crate::{Agent, pins};

/// Where a statement went. At least one hub has it.
#[derive(Debug)]
pub struct Posted {
    /// The hubs that have it.
    pub hubs: Vec<Url>,
    /// Why others do not.
    pub faults: Vec<Error>,
}

impl Posted {
    pub(crate) async fn to(
        clients: &[HubClient],
        mut faults: Vec<Error>,
        post: impl AsyncFn(&HubClient) -> Result<()>,
    ) -> Result<Posted> {
        let mut hubs = Vec::new();
        for (client, outcome) in clients.iter().zip(join_all(clients.iter().map(|client| post(client))).await)
        {
            match outcome {
                Ok(()) => hubs.push(client.url().clone()),
                Err(error) => faults.push(error),
            }
        }
        if hubs.is_empty() { Err(most_telling(faults)) } else { Ok(Posted { hubs, faults }) }
    }
}

/// The history of `id` that is kept here: our own, or a pinned one.
pub fn known_history(sql: &Connection, agent: &Agent, id: AgentId) -> Result<Option<History>> {
    if id == agent.id() {
        return Ok(Some(agent.identity.signer().history.clone()));
    }
    pins::history(sql, agent, id)
}

/// The longer of `shown` and the history that is kept here, so that a hub cannot hide a known theft.
pub fn latest_history(sql: &Connection, agent: &Agent, shown: History) -> Result<History> {
    match known_history(sql, agent, shown.id())? {
        Some(known) if known.extends(&shown) => Ok(known),
        Some(known) if !shown.extends(&known) => Err(pins::superseded(&shown, &known)),
        _ => Ok(shown),
    }
}
