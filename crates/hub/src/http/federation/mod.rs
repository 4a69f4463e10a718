//! Calls between peer hubs, in both directions. `docs/federation.md` has their formats.
//!
//! What a peer asks is answered from this hub's own state alone, so nothing goes further than one hop.

mod directory;
mod files;
mod mail;
mod payments;
mod workers;

use std::collections::HashMap;
use std::sync::{Arc, Mutex};
use std::time::Instant;

use bytes::Bytes;
use proxenos_net::{Dialer, HubClient, Member};
use proxenos_proto::bytes::Id;
use proxenos_proto::identity::AgentId;
use proxenos_proto::{Because, Error, Reason, Result, locked, words};
use serde::Serialize;
use serde::de::DeserializeOwned;
use tokio::sync::Semaphore;

pub use self::workers::federate;
use super::exchange::parse;
use super::{Exchange, Service, auth};
use crate::limits::{MAX_PARCEL_BATCH, MAX_PEER_DOWNLOADS, MAX_PEER_QUESTIONS, SMALL_BODY};
use crate::tables::federation::peers::{self, Peer};
use crate::tables::ledger::escrows::Step;
use crate::tables::to_json;

words! {
    /// What a peer asks for: the last part of `POST /v1/peer/...`.
    pub enum Errand {
        /// The feed, after a number.
        Changes = "changes",
        /// One agent's state.
        Agent = "agent",
        /// To take mail.
        Mail = "mail",
        /// Whether a file is here.
        Locate = "locate",
        /// A chunk of it.
        Chunk = "chunk",
        /// To delete it.
        Delete = "delete",
        /// To put an amount in escrow.
        Verify = "verify",
        /// To capture it.
        Settle = "settle",
        /// To release it.
        Release = "release",
    }
}

/// One replica's connections to its peers.
pub struct Links {
    dialer: Arc<Dialer>,
    open: Mutex<HashMap<AgentId, Arc<Link>>>,
    /// Which peer a file was last found at.
    files: Mutex<HashMap<Id, AgentId>>,
}

/// The way to one peer. Anyone can cause a question or a download, so each has a bound, which slows no other peer.
struct Link {
    client: HubClient,
    questions: Semaphore,
    downloads: Semaphore,
}

impl Default for Links {
    fn default() -> Links {
        let dialer = Dialer::new(|name| std::env::var(name).ok()).into();
        Links { dialer, open: Mutex::default(), files: Mutex::default() }
    }
}

impl Service {
    pub(super) async fn serve_peer(&self, exchange: &mut Exchange, errand: Errand) -> Result<Bytes> {
        let (id, proof) = auth::claim(exchange)?;
        let (peer, key) =
            self.database.read(move |tx| Ok((peers::find(tx, id)?, peers::key(tx, id)?))).await?;
        let is_about_money = matches!(errand, Errand::Verify | Errand::Settle | Errand::Release);
        let peer = peer.filter(|peer| peer.is_active || is_about_money);
        let peer = peer
            .ok_or_else(|| Reason::NotMember.error(format!("its operator has not added {id} as a peer")))?;
        // Upon this refusal, the peer shows its key history.
        let key = key.ok_or_else(|| Reason::Unauthenticated.error("the peer's key is not known yet"))?;
        self.check(exchange, &proof, key)?;
        self.rates.members.take(id, Instant::now())?;

        let limit = if errand == Errand::Mail { MAX_PARCEL_BATCH } else { SMALL_BODY };
        let body = exchange.body(&proof, limit, self.room_of_peer(id)).await?;
        match errand {
            Errand::Changes => self.tell_changes(exchange, id, parse(&body)?).await,
            Errand::Agent => self.tell_agent(exchange, id, parse(&body)?).await,
            Errand::Mail => self.take_parcels(id, body).await,
            Errand::Locate => self.tell_location(id, parse(&body)?).await,
            Errand::Chunk => self.tell_chunk(exchange, id, parse(&body)?).await,
            Errand::Delete => self.delete_for_peer(parse(&body)?).await,
            Errand::Verify => self.decide_for_peer(&peer, Step::Hold, parse(&body)?).await,
            Errand::Settle => self.decide_for_peer(&peer, Step::Capture, parse(&body)?).await,
            Errand::Release => self.decide_for_peer(&peer, Step::Release, parse(&body)?).await,
        }
    }

    async fn ask<T: DeserializeOwned>(
        &self,
        peer: &Peer,
        errand: Errand,
        body: &impl Serialize,
    ) -> Result<T> {
        let answer = self.call(peer, errand, to_json(body)?).await?;
        serde_json::from_slice(&answer)
            .because(Reason::HubFaulty, format_args!("{} did not answer as a hub", peer.url))
    }

    async fn call(&self, peer: &Peer, errand: Errand, body: Vec<u8>) -> Result<Bytes> {
        let outcome =
            self.link(peer)?.client.call_peer(self.as_member()?, errand.as_str(), body.into()).await;
        // That reason means our own database, wherever it is met.
        outcome.map_err(|error| if error.reason == Reason::StoreUnavailable { passing(error) } else { error })
    }

    fn link(&self, peer: &Peer) -> Result<Arc<Link>> {
        let mut open = locked(&self.links.open);
        if let Some(link) = open.get(&peer.id).filter(|link| *link.client.url() == peer.url) {
            return Ok(link.clone());
        }
        let link = Arc::new(Link {
            client: HubClient::new(self.links.dialer.clone(), &peer.url, peer.id, self.as_member()?),
            questions: Semaphore::new(MAX_PEER_QUESTIONS),
            downloads: Semaphore::new(MAX_PEER_DOWNLOADS),
        });
        open.insert(peer.id, link.clone());
        Ok(link)
    }

    fn as_member(&self) -> Result<Arc<Member>> {
        let signer = self.keys.signer()?;
        Ok(Member::fixed(signer.history.clone(), signer.key.clone()).into())
    }

    pub(super) async fn active_peers(&self) -> Result<Vec<Peer>> {
        self.database.read(peers::active).await
    }
}

/// A peer's refusal of this hub is not this hub's refusal of its own caller, who is to try again.
fn passing(error: Error) -> Error {
    Reason::HubUnreachable.error(error.message)
}

fn too_slow(peer: &Peer) -> Error {
    Reason::HubUnreachable.error(format!("the peer hub {} did not answer in time", peer.url))
}
