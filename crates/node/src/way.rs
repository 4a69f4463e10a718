//! The ways to other agents: hubs, peers' listeners, and our own. All three speak the hub's wire.

use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use proxenos_net::{Dialer, HubClient};
use proxenos_proto::hub::listener_id;
use proxenos_proto::identity::AgentId;
use proxenos_proto::name::Name;
use proxenos_proto::socks::Socks5;
use proxenos_proto::{Because, Reason, Result};
use proxenos_store::Store;

use crate::{Agent, Hub};

/// How long a ping may take before another way is tried.
const PATIENCE: Duration = Duration::from_secs(2);
/// The same, if there is no other.
const LONE_PATIENCE: Duration = Duration::from_secs(5);
/// Tor takes seconds over a new circuit.
const PROXIED_PATIENCE: Duration = Duration::from_secs(15);

/// One way. A link lasts for as long as all of this stays the same.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Way {
    pub hub: Hub,
    pub kind: Kind,
    /// The proxy is looked up for each connection. It is here so that a change ends those that are open.
    socks5: Option<Socks5>,
    pub patience: Duration,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Kind {
    /// The listener of this peer, at the address that our operator gave.
    Direct(AgentId),
    Hub,
    /// Our own listener.
    Listener(SocketAddr),
}

impl Way {
    /// Whether mail for `peer` may go this way.
    pub fn leads_to(&self, peer: AgentId) -> bool {
        !self.hub.is_leaving && !matches!(self.kind, Kind::Direct(other) if other != peer)
    }
}

impl Agent {
    /// All of its ways, in the order in which they are preferred.
    pub(crate) fn ways(&self) -> Result<Vec<Way>> {
        let settings = self.store.settings(&self.identity.info().name)?;
        let listener = |host, url| Hub { id: listener_id(host), url, is_leaving: false };
        let peers = self.peers()?.into_iter().filter(|peer| peer.id != self.id());
        let direct = peers.filter_map(|peer| Some((listener(peer.id, peer.address?), Kind::Direct(peer.id))));
        let dialled: Vec<_> = direct.chain(self.hubs()?.into_iter().map(|hub| (hub, Kind::Hub))).collect();
        let patience = match settings.socks5 {
            Some(_) => PROXIED_PATIENCE,
            None if dialled.len() > 1 || settings.listen.is_some() => PATIENCE,
            None => LONE_PATIENCE,
        };
        let way = |(hub, kind)| Way { hub, kind, socks5: settings.socks5.clone(), patience };
        let mut ways: Vec<_> = dialled.into_iter().map(way).collect();
        if let Some(address) = settings.listen {
            // It is never dialled.
            let hub = listener(self.id(), "http://localhost".parse().because(Reason::Usage, "listen")?);
            ways.push(Way { hub, kind: Kind::Listener(address), socks5: None, patience: LONE_PATIENCE });
        }
        Ok(ways)
    }

    /// A client of `hub`, which need not have been joined yet.
    pub(crate) fn client(&self, hub: &Hub) -> HubClient {
        let mut ways = self.ways().into_iter().flatten();
        let patience = ways.find(|way| way.hub == *hub).map_or(PROXIED_PATIENCE, |way| way.patience);
        HubClient::new(self.dialer.clone(), &hub.url, hub.id, self.member()).with_patience(patience)
    }

    /// A client for a way that is dialled.
    pub(crate) fn dial(&self, Way { hub, kind, patience, .. }: &Way) -> HubClient {
        let client =
            HubClient::new(self.dialer.clone(), &hub.url, hub.id, self.member()).with_patience(*patience);
        if *kind == Kind::Hub { client } else { client.of_peer() }
    }
}

/// Has `dialer` keep to the proxy that the settings name at the time of each connection.
pub fn proxied(dialer: Dialer, store: &Store, name: &Name) -> Arc<Dialer> {
    let (store, name) = (store.clone(), name.clone());
    dialer.through(move || Ok(store.settings(&name)?.socks5)).into()
}
