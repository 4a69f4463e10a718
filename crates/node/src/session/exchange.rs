//! Messages from a caller that repeats a call whose answer it has lost.

use proxenos_proto::Result;
use proxenos_proto::identity::AgentId;
use proxenos_proto::money::Usd;
use proxenos_proto::wire::Body;

use super::{Followed, Session, detached};
use crate::Sent;

impl Session {
    /// Sends `body` as a new task, unless `key` or a lost connection shows it to be a repeat.
    pub async fn ask(&self, peer: AgentId, body: Body, key: String, max_price: Option<Usd>) -> Result<Sent> {
        self.check(peer, body.parts()).await?;
        let (node, origin) = (self.node.clone(), self.origin(true, max_price));
        detached(async move { node.send_body(origin, peer, body, Some(key)).await }).await
    }

    /// Adds a message to a task that it sent, unless its id or a lost connection shows it to be a repeat.
    pub async fn follow_up(&self, task: &Followed, body: Body) -> Result<Sent> {
        self.check(task.peer(), body.parts()).await?;
        let (node, head) = (self.node.clone(), task.live.head.clone());
        detached(async move { node.follow_up(head, body).await }).await
    }
}
