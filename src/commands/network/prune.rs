//! `task prune`.

use proxenos_node::{Doubt, Pruned};
use proxenos_proto::Result;
use proxenos_proto::name::Name;
use proxenos_store::IdentityInfo;
use proxenos_store::settings::Retention;

use super::launch;
use crate::context::Context;
use crate::output;
use crate::runtime::block_on;

/// Prunes the identity that was named, or else all, since retention holds for the home.
pub fn prune(context: &Context, trust_clock: bool) -> Result<()> {
    let store = context.store()?;
    let identities = match context.chosen() {
        Some(name) => vec![store.identity_info(name)?],
        None => store.identities()?,
    };
    // Each gets its turn, even if another fails.
    let outcomes: Vec<_> = identities.iter().map(|info| prune_one(context, info, trust_clock)).collect();
    let mut total = Pruned::default();
    for outcome in outcomes {
        let Pruned { tasks, keys, paused } = outcome?;
        total =
            Pruned { tasks: total.tasks + tasks, keys: total.keys + keys, paused: total.paused.or(paused) };
    }
    if context.json {
        return output::json(&total);
    }
    let erased = format!("tasks: {}, keys: {}", total.tasks, total.keys);
    let kept = store.settings(&Name::default())?.retention;
    output::facts([("erased", erased), ("retention", retention(kept, total.paused))])
}

/// The setting, and what holds it up.
pub fn retention(kept: Retention, doubt: Option<Doubt>) -> String {
    let advice =
        "Only time that is seen to pass counts. If the clock is right: proxenos task prune --trust-clock";
    let pause = doubt.map(|doubt| format!(", {doubt}. {advice}")).unwrap_or_default();
    format!("{kept}{pause}")
}

fn prune_one(context: &Context, info: &IdentityInfo, trust_clock: bool) -> Result<Pruned> {
    let store = context.store()?;
    let identity =
        if store.has_moved(info) { store.moved_identity(info) } else { store.identity(&info.name) };
    let agent = context.agent_of(identity?)?;
    if let Some(seat) = launch::seat(&agent)? {
        agent.sweep(&seat);
    }
    block_on(agent.prune(trust_clock))
}
