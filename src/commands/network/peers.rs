//! `peers`.

use proxenos_node::{Peer, Standing};
use proxenos_proto::Result;

use super::launch;
use crate::cli::tasks::Peers;
use crate::context::Context;
use crate::output;

pub fn peers(context: &Context, action: Peers) -> Result<()> {
    let agent = context.agent()?;
    let peer = match action {
        Peers::List => return list(context, &agent.peers()?),
        Peers::Add { id, name } => agent.name_peer(id, name)?,
        Peers::Allow { peer } => agent.set_standing(agent.resolve(&peer)?, Standing::Allowed)?,
        Peers::Deny { peer } => agent.set_standing(agent.resolve(&peer)?, Standing::Denied)?,
        Peers::Remove { peer } => agent.remove_peer(agent.resolve(&peer)?)?,
    };
    launch::refresh(&agent)?;
    list(context, &[peer])
}

fn list(context: &Context, peers: &[Peer]) -> Result<()> {
    if context.json {
        return peers.iter().try_for_each(output::json);
    }
    let row = |peer: &Peer| {
        let name = peer.name.as_ref().map_or_else(|| "-".into(), ToString::to_string);
        [name, peer.standing.to_string(), peer.id.to_string()]
    };
    let heading = ["NAME", "STANDING", "ID"].map(Into::into);
    output::table([heading].into_iter().chain(peers.iter().map(row))).iter().try_for_each(output::line)
}
