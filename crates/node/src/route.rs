//! Finding the hub and the key through which a peer is first reached.

use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
use proxenos_proto::Result;
use proxenos_proto::identity::AgentId;
use proxenos_proto::wire::SealingKey;
use tokio::time::Instant;

use crate::directory::{is_passing, most_telling};
use crate::link::Link;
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
        self.links().iter().filter(|link| link.error().is_some()).for_each(|link| link.nudge());
        self.caught_up().await;
        // A hub that will not hand us mail would take the task, and keep the answer from us.
        let bars: Option<Vec<_>> =
            self.links().iter().map(|link| link.error().filter(|error| !is_passing(error.reason))).collect();
        if let Some(bar) = bars.and_then(|mut bars| bars.pop()) {
            return Err(bar);
        }
        match tokio::time::timeout(LOOK_UP_TIME, self.route(peer, FRESH_ROUTE)).await {
            Ok(Ok(route)) => Ok(Some(route.hub)),
            Ok(Err(error)) if !is_passing(error.reason) => Err(error),
            _ => Ok(None),
        }
    }

    /// Asks each hub in turn for the peer's key.
    pub(crate) async fn route(self: &Arc<Self>, peer: AgentId, max_age: Duration) -> Result<Route> {
        let (mut faults, last) = (Vec::new(), locked(&self.routes).get(&peer).map(|route| route.hub));
        for link in self.links_from(last) {
            match self.route_at(&link, peer, max_age).await {
                Ok(route) => return Ok(route),
                Err(error) => faults.push(error),
            }
        }
        Err(if faults.is_empty() { self.agent.no_hub() } else { most_telling(faults) })
    }

    pub(crate) async fn route_at(
        self: &Arc<Self>,
        link: &Link,
        peer: AgentId,
        max_age: Duration,
    ) -> Result<Route> {
        let hub = link.client.id();
        let is_usable = |route: &&Route| route.hub == hub && route.found.elapsed() < max_age;
        if let Some(route) = locked(&self.routes).get(&peer).filter(is_usable) {
            return Ok(route.clone());
        }
        let contact = Box::pin(self.meet(&link.client, peer)).await?;
        let route = Route { hub, key: contact.key(Timestamp::now())?.clone(), found: Instant::now() };
        let mut routes = locked(&self.routes);
        routes.retain(|_, route| route.found.elapsed() < KEPT_ROUTE);
        routes.insert(peer, route.clone());
        Ok(route)
    }
}
