//! `task prune`.

use proxenos_node::{Agent, Doubt};
use proxenos_proto::Result;

use super::launch;
use crate::context::Context;
use crate::output;
use crate::runtime::block_on;

pub fn prune(context: &Context, agent: &Agent, trust_clock: bool) -> Result<()> {
    if let Some(seat) = launch::seat(agent)? {
        agent.sweep(&seat);
    }
    let pruned = block_on(agent.prune(trust_clock))?;
    if context.json {
        return output::json(&pruned);
    }
    let erased = format!("tasks: {}, keys: {}", pruned.tasks, pruned.keys);
    output::facts([("erased", erased), ("retention", retention(agent, pruned.paused)?)])
}

/// The setting, and what holds it up.
pub fn retention(agent: &Agent, doubt: Option<Doubt>) -> Result<String> {
    let advice =
        "Only time that is seen to pass counts. If the clock is right: proxenos task prune --trust-clock";
    let pause = doubt.map(|doubt| format!(", {doubt}. {advice}")).unwrap_or_default();
    Ok(format!("{}{pause}", agent.retention()?))
}
