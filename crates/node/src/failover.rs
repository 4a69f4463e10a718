//! Which way a task's mail goes, and what happens when that way is lost.
//!
//! A task keeps to the way by which its peer was last heard. A letter that cannot go that way takes the next,
//! and so does a repeat that follows silence, since a hub may take mail and never deliver it.

use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use proxenos_proto::identity::AgentId;
use proxenos_proto::wire::Role;
use tokio::time::sleep;

use crate::driver::Live;
use crate::link::Link;
use crate::machine::Event;
use crate::tables::papers;
use crate::way::Kind;
use crate::{Node, locked};

/// How often a way is pinged while an answer is awaited, and could come another way.
const HEARTBEAT: Duration = Duration::from_secs(2);
const PEERS_REMEMBERED: usize = 4096;

/// Whether a letter first tries the task's own way, or the one after it.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Turn {
    Same,
    Next,
}

impl Node {
    /// The links that may lead to `peer`, in the order in which a task whose way is `own` tries them.
    pub(crate) fn ways_to(&self, peer: AgentId, own: Option<AgentId>, turn: Turn) -> Vec<Arc<Link>> {
        let mut links = self.all_links();
        links.retain(|link| link.way.leads_to(peer) && link.exists());
        match links.iter().position(|link| Some(link.client.id()) == own) {
            Some(place) => links.rotate_left(place + usize::from(turn == Turn::Next)),
            None => {
                let heard = locked(&self.heard_at).get(&peer).copied();
                links.sort_by_key(|link| {
                    (!matches!(link.way.kind, Kind::Direct(_)), Some(link.client.id()) != heard)
                });
            }
        }
        links
    }

    /// Whether there is more than one way that may lead to `peer`.
    pub(crate) fn has_detour(&self, peer: AgentId) -> bool {
        self.ways_to(peer, None, Turn::Same).len() > 1
    }

    /// Whether mail from `peer` could reach us now.
    pub(crate) fn can_hear(&self, peer: AgentId) -> bool {
        self.links.borrow().iter().any(|link| link.way.leads_to(peer) && link.is_listening())
    }

    /// Has new tasks for `peer` start on a way that is known to work.
    pub(crate) fn note_heard(&self, peer: AgentId, way: AgentId) {
        let mut heard_at = locked(&self.heard_at);
        if heard_at.len() >= PEERS_REMEMBERED {
            heard_at.clear();
        }
        heard_at.insert(peer, way);
    }

    /// Asks anew for each answer that may lie at `lost`. The next probe could be minutes away.
    pub(crate) fn reroute(self: &Arc<Self>, lost: &Link) {
        for live in self.awaiting_answers() {
            let papers = self.agent.store.read(|sql| papers::read(sql, &live.head));
            let others = self.ways_to(live.head.peer, None, Turn::Same);
            if papers.is_ok_and(|papers| papers.hub == Some(lost.client.id()))
                && others.iter().any(|other| other.client.id() != lost.client.id())
            {
                let node = self.clone();
                tokio::spawn(async move { node.apply(&live, Event::WayLost).await });
            }
        }
    }

    /// A hub that hangs looks like one that has no mail for us, until it is asked something.
    pub(crate) async fn keep_checking(&self, link: &Link) -> Infallible {
        loop {
            sleep(HEARTBEAT).await;
            let is_at_stake = |live: &Arc<Live>| link.way.leads_to(live.head.peer);
            if link.is_listening()
                && self.all_links().len() > 1
                && self.awaiting_answers().iter().any(is_at_stake)
            {
                link.client.check().await;
            }
        }
    }

    fn awaiting_answers(&self) -> Vec<Arc<Live>> {
        let is_waiting =
            |live: &&Arc<Live>| live.head.role == Role::Requester && !live.task().facts.state.is_final();
        locked(&self.live).values().filter(is_waiting).cloned().collect()
    }
}
