//! `peers`.

use proxenos_node::{Labels, Peer, Standing};
use proxenos_proto::Result;
use serde_json::json;

use super::{endorse, launch};
use crate::cli::tasks::Peers;
use crate::context::Context;
use crate::output;

pub fn peers(context: &Context, action: Peers) -> Result<()> {
    let agent = context.agent()?;
    let peer = match action {
        Peers::List => return list(context, &agent.peers()?, &endorse::labels(&agent)?),
        Peers::Pin { peer, fingerprint } => {
            let peer = agent.resolve(&peer)?;
            launch::started(&agent)?.pin(peer, fingerprint)?;
            if context.json {
                return output::json(&json!({ "id": peer, "history": fingerprint }));
            }
            return output::line(format_args!("pinned {fingerprint} for {peer}"));
        }
        Peers::Add { id, name, address } => agent.name_peer(id, name, address)?,
        Peers::Allow { peer } => agent.set_standing(agent.resolve(&peer)?, Standing::Allowed)?,
        Peers::Deny { peer } => agent.set_standing(agent.resolve(&peer)?, Standing::Denied)?,
        Peers::Remove { peer } => agent.remove_peer(agent.resolve(&peer)?)?,
    };
    launch::refresh(&agent)?;
    list(context, &[peer], &Labels::default())
}

fn list(context: &Context, peers: &[Peer], labels: &Labels) -> Result<()> {
    if context.json {
        return peers.iter().try_for_each(|peer| {
            let mut object = json!(peer);
            if let endorsements @ [_, ..] = labels.of(peer.id) {
                object["endorsements"] = json!(endorsements);
            }
            output::json(&object)
        });
    }
    let row = |peer: &Peer| {
        let name = peer.name.as_ref().map_or_else(|| "-".into(), ToString::to_string);
        let fork = if peer.forked { ", FORKED" } else { "" };
        let endorsed: Vec<_> = labels.of(peer.id).iter().map(endorse::words).collect();
        let address = peer.address.as_ref().map(ToString::to_string).unwrap_or_default();
        [name, format!("{}{fork}", peer.standing), peer.id.to_string(), address, endorsed.join(", ")]
    };
    let is_any_endorsed = peers.iter().any(|peer| !labels.of(peer.id).is_empty());
    let address = if peers.iter().any(|peer| peer.address.is_some()) { "ADDRESS" } else { "" };
    let heading = ["NAME", "STANDING", "ID", address, if is_any_endorsed { "ENDORSED BY" } else { "" }];
    output::listing(heading, peers.iter().map(row))
}
