//! Finding the hub and the key through which a peer is first reached.

use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
use proxenos_proto::identity::AgentId;
use proxenos_proto::wire::SealingKey;
use proxenos_proto::{Reason, Result};
use tokio::sync::watch;
use tokio::time::Instant;

use crate::failover::Turn;
use crate::faults::{is_passing, most_telling};
use crate::link::Link;
use crate::way::Kind;
use crate::{Node, locked};

/// How long a look-up serves new tasks, which should fail at once if the peer has left.
const FRESH_ROUTE: Duration = Duration::from_millis(100);
/// How long it serves letters.
pub const KEPT_ROUTE: Duration = Duration::from_secs(2);
/// Past this, the task is stored with no route, and waits for the hub.
const LOOK_UP_TIME: Duration = Duration::from_secs(3);

/// How a first letter reaches a peer.
#[derive(Debug, Clone)]
pub struct Route {
    pub hub: AgentId,
    pub key: SealingKey,
    found: Instant,
}

impl Node {
    /// The hub that has the peer's key, or `None` if that cannot be found out just now.
    pub(crate) async fn first_hub(self: &Arc<Self>, peer: AgentId) -> Result<Option<AgentId>> {
        let ways = self.ways_to(peer, None, Turn::Same);
        ways.iter().filter(|link| link.error().is_some()).for_each(|link| link.nudge());
        self.until_first_settles(&ways).await;
        match tokio::time::timeout(LOOK_UP_TIME, self.route(peer, FRESH_ROUTE)).await {
            Ok(Ok(route)) => Ok(Some(route.hub)),
            Ok(Err(error)) if !is_passing(error.reason) => Err(error),
            _ => Ok(None),
        }
    }

    /// Asks each way in turn for the peer's key.
    pub(crate) async fn route(self: &Arc<Self>, peer: AgentId, max_age: Duration) -> Result<Route> {
        let (mut faults, ways) = (Vec::new(), self.ways_to(peer, None, Turn::Same));
        let is_alone = ways.iter().all(|link| matches!(link.way.kind, Kind::Listener(_)));
        for link in ways {
            // A hub that will not hand us mail would take the task, and keep the answer from us. One that is
            // down is worth a try only if there is no other.
            let bar = link.error().filter(|error| !is_passing(error.reason) || self.has_detour(peer));
            if let Some(bar) = bar {
                faults.push(bar);
                continue;
            }
            match self.route_at(&link, peer, max_age).await {
                Ok(route) => return Ok(route),
                Err(error) => faults.push(error),
            }
        }
        match most_telling(faults) {
            error if is_alone && matches!(error.reason, Reason::PeerUnknown | Reason::NoHub) => {
                Err(self.agent.no_hub())
            }
            error => Err(error),
        }
    }

    pub(crate) async fn route_at(
        self: &Arc<Self>,
        link: &Link,
        peer: AgentId,
        max_age: Duration,
    ) -> Result<Route> {
        let hub = link.client.id();
        let is_usable = |route: &&Route| route.hub == hub && route.found.elapsed() < max_age;
        let known = || locked(&self.routes).get(&peer).filter(is_usable).cloned();
        if let Some(route) = known() {
            return Ok(route);
        }
        let _ours = self.join_look_up(hub, peer).await;
        if let Some(route) = known() {
            return Ok(route);
        }
        let contact = Box::pin(self.meet(&link.client, peer)).await?;
        let route = Route { hub, key: contact.key(Timestamp::now())?.clone(), found: Instant::now() };
        let mut routes = locked(&self.routes);
        routes.retain(|_, route| route.found.elapsed() < KEPT_ROUTE);
        routes.insert(peer, route.clone());
        Ok(route)
    }

    /// Waits for the same look-up, if one is under way. If not, others wait until the result is dropped.
    async fn join_look_up(&self, hub: AgentId, peer: AgentId) -> watch::Sender<()> {
        let ours = watch::Sender::new(());
        let mut first = {
            let mut all = locked(&self.look_ups);
            all.retain(|_, look_up| look_up.has_changed().is_ok());
            all.entry((hub, peer)).or_insert_with(|| ours.subscribe()).clone()
        };
        if ours.is_closed() {
            let _ = first.changed().await;
        }
        ours
    }
}
