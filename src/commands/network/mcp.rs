//! `mcp`, and the way to the node that it shares with a run that hires.

use std::sync::{Arc, Mutex};

use proxenos_node::Agent;
use proxenos_policy::Policy;
use proxenos_proto::{Because, Reason, Result, locked};
use proxenos_run::NodeSocket;
use proxenos_store::Identity;
use tokio::runtime::Handle;

use super::launch;
use crate::context::Context;
use crate::output;
use crate::runtime::block_on;

pub fn mcp(context: &Context) -> Result<()> {
    // The home is opened at the first call, so that the client hears what is wrong with it.
    let state = Mutex::new((context.clone(), None));
    let node = NodeSocket::new(move |_| {
        let (context, chosen) = &mut *locked(&state);
        let agent = chosen.take().map_or_else(|| context.agent(), Ok)?;
        connect(chosen.insert(agent))
    });
    block_on(async {
        proxenos_api::bridge(node).await;
        Ok(())
    })
}

/// The way from a run of `policy` to its node. Nothing is stored or started until the run's first request.
pub fn node_of_run(context: &Context, identity: Identity, policy: Arc<Policy>) -> Result<NodeSocket> {
    let (agent, is_granted) = (context.agent_of(identity)?, Mutex::new(false));
    let unknown =
        policy.hires().iter().filter(|peer| *peer != "*").filter_map(|peer| agent.resolve(peer).err());
    unknown.for_each(|error| output::warn(&format!("`delegation.to`: {error}")));
    Ok(NodeSocket::new(move |run| {
        let mut is_granted = locked(&is_granted);
        if let Some(run) = run.filter(|_| !*is_granted) {
            Handle::current().block_on(agent.grant(run, &policy))?;
            *is_granted = true;
        }
        connect(&agent)
    }))
}

/// Its callers hold a lock, so that requests which come at once start one node.
fn connect(agent: &Agent) -> Result<std::os::unix::net::UnixStream> {
    let place = launch::place(agent);
    place.connect_as_agent().or_else(|_| {
        launch::started(agent)?;
        place.connect_as_agent().because(Reason::NodeUnavailable, "cannot reach the node")
    })
}
