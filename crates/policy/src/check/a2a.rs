//! The rules of the `a2a` section, which are the same in both dialects.

use super::Check;
use super::constle::ADD_DID;
use crate::file::shape::At;
use crate::{A2a, Peer, file};

impl Check<'_> {
    /// `own` is `identity.did`. Peers know the agent by its key, so the file must pin it.
    pub(super) fn a2a(&mut self, a2a: At<file::A2a>, own: Option<&At<String>>) -> A2a {
        let At { place, value: file::A2a { listen, peers } } = a2a;
        if own.is_none() && (listen.is_some() || !peers.is_empty()) {
            self.fail(place, "`a2a` needs `identity.did`", ADD_DID);
        }
        if let Some(listen) = listen.as_ref().filter(|_| peers.is_empty()) {
            self.fail(
                listen.place,
                "`a2a.listen` needs at least one peer",
                "List the callers in `a2a.peers`.",
            );
        }
        self.unique("peer", peers.iter().map(|peer| (peer.name.place, &peer.name.0)));
        self.unique("peer", peers.iter().map(|peer| (peer.did.place, peer.did.value)));
        for peer in peers.iter().filter(|peer| own.is_some_and(|own| own.value == peer.did.to_string())) {
            self.fail(peer.did.place, "this is the agent's own DID", "Give the peer's DID.");
        }
        let peers = peers.into_iter().map(|peer| Peer {
            name: peer.name.value.0,
            did: peer.did.value,
            endpoint: peer.endpoint.value,
        });
        A2a { listen: listen.map(|listen| listen.value), peers: peers.collect() }
    }
}
