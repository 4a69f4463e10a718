//! The node's own listener, at which peers reach it with no hub between.

use std::convert::Infallible;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use proxenos_hub::{Host, Post};
use proxenos_proto::Error;
use serde::{Deserialize, Serialize};
use tokio::io::DuplexStream;
use tokio::sync::mpsc::UnboundedReceiver;

use crate::backoff::Backoff;
use crate::link::Link;
use crate::machine::Standing;
use crate::{Node, peers};

/// The longest wait before an address that was taken is tried again.
const REBIND: Duration = Duration::from_secs(4);

/// How a node's listener is doing.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct ListenerStatus {
    /// Where it listens, or where it should.
    pub address: SocketAddr,
    /// Whether peers can reach the node there.
    pub listening: bool,
    /// Why not.
    pub error: Option<Error>,
}

impl Node {
    /// Serves the listener of `link`, whose client is at the other end of the `own` connections.
    pub(crate) async fn keep_listening(
        self: &Arc<Self>,
        link: &Arc<Link>,
        address: SocketAddr,
        mut own: UnboundedReceiver<DuplexStream>,
    ) -> Infallible {
        let directory = self.agent.store.home().join("listeners").join(self.agent.id().base32());
        let mut backoff = Backoff::up_to(REBIND);
        let post = loop {
            match Post::bind(address, &directory, self.as_host(), |_| {}).await {
                Ok(post) => break post,
                Err(error) => self.fail(link, error),
            }
            link.pause(&mut backoff).await;
        };
        self.bound(link, post.address());
        // A visitor who came sooner would be told that we are not here.
        let open = self.until_links(|| link.status(&self.service()).published);
        tokio::select! {
            never = post.serve(&mut own, open) => never,
            never = self.keep_up(link) => never,
        }
    }

    fn as_host(&self) -> Host {
        let agent = self.agent.clone();
        let allows = move |id| {
            let peer = agent.store.read(|sql| peers::get(sql, &agent, id));
            peer.is_ok_and(|peer| peer.standing == Standing::Allowed)
        };
        Host { id: self.agent.id(), allows: Box::new(allows) }
    }
}
