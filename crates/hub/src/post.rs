//! A hub inside a node, at which visitors reach that one agent. It is nobody's relay, directory or witness.

use std::convert::Infallible;
use std::future::pending;
use std::net::SocketAddr;
use std::path::Path;
use std::sync::Arc;

use jiff::Timestamp;
use proxenos_proto::hub::listener_id;
use proxenos_proto::identity::AgentId;
use proxenos_proto::{Error, Result};
use tokio::io::DuplexStream;
use tokio::net::TcpListener;
use tokio::sync::mpsc::UnboundedReceiver;

use crate::db::{Database, Listener, Location};
use crate::http::{self, Service};
use crate::identity::{KeyFile, Keys};
use crate::limits::{SWEEP_PAUSE, VISITORS_DOOR, VISITORS_STAY};
use crate::tables::membership;
use crate::{server, sweep};

/// The agent whose listener it is.
pub struct Host {
    /// Its id.
    pub id: AgentId,
    /// Whether it has allowed this visitor, who then finds room that strangers cannot use up.
    pub allows: Box<dyn Fn(AgentId) -> bool + Send + Sync>,
}

/// A listener that has its address. Visitors queue up until it serves them.
pub struct Post {
    service: Arc<Service>,
    changes: Listener,
    socket: TcpListener,
    address: SocketAddr,
    host: AgentId,
}

impl Post {
    /// Takes the address, and opens or makes its state in `directory`. None of that is worth a backup.
    pub async fn bind(listen: SocketAddr, directory: &Path, host: Host, report: fn(&Error)) -> Result<Post> {
        let (socket, address) = server::bind(listen, "proxenos config set listen")?;
        let (database, changes) = Database::serve(&Location::in_home(directory)).await?;
        let keys = Keys::establish(&database, KeyFile::path_in(directory)).await?;
        let (id, mut service) = (host.id, Service::new(database, keys, VISITORS_DOOR, report));
        (service.id, service.host) = (listener_id(id), Some(host));
        Ok(Post { service: service.into(), changes, socket, address, host: id })
    }

    /// Where it listens.
    pub fn address(&self) -> SocketAddr {
        self.address
    }

    /// Serves the host on each of its `own` connections, and visitors from when `open` is ready.
    pub async fn serve(
        self,
        own: &mut UnboundedReceiver<DuplexStream>,
        open: impl Future<Output = ()>,
    ) -> Infallible {
        let Post { service, changes, socket, host, .. } = self;
        let visitors = async {
            open.await;
            http::serve(socket, None, &service, pending()).await;
            pending().await
        };
        tokio::select! {
            never = visitors => never,
            never = http::serve_host(own, &service) => never,
            never = changes => never,
            never = sweep::forever(&service.database, service.report) => never,
            never = forget_visitors(&service, host) => never,
        }
    }
}

/// A listener has no operator to make room. Whoever is still there joins again each day.
async fn forget_visitors(service: &Service, host: AgentId) -> Infallible {
    loop {
        let before = Timestamp::now() - VISITORS_STAY;
        let forgotten = service.database.delete_in_steps(move |tx| membership::forget_idle(tx, host, before));
        if let Err(error) = forgotten.await {
            (service.report)(&error);
        }
        tokio::time::sleep(SWEEP_PAUSE).await;
    }
}
