//! Following a peer's directory, and letting it follow this one.

use std::time::Duration;

use bytes::Bytes;
use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;
use jiff::Timestamp;
use proxenos_net::HubClient;
use proxenos_proto::history::{History, SignedEvent};
use proxenos_proto::hub::{MAX_WAIT_SECONDS, Review};
use proxenos_proto::identity::AgentId;
use proxenos_proto::key::DidKey;
use proxenos_proto::signed::Signed;
use proxenos_proto::{Reason, Result};
use serde::{Deserialize, Serialize};
use tokio::time::{sleep, timeout};

use super::{Errand, Exchange, Service};
use crate::db::{Durability, Tx};
use crate::limits::SEEK_TIMEOUT;
use crate::tables::federation::feed::{self, Change, Changes, News};
use crate::tables::federation::foreigners::{self, Verified};
use crate::tables::federation::peers::{self, Peer};
use crate::tables::{histories, reviews, to_json};

#[derive(Serialize, Deserialize)]
pub struct After {
    after: u64,
    wait_seconds: u32,
}

#[derive(Serialize, Deserialize)]
pub struct Who {
    agent: AgentId,
}

impl Service {
    pub(super) async fn tell_changes(
        &self,
        exchange: &Exchange,
        peer: AgentId,
        asked: After,
    ) -> Result<Bytes> {
        let After { after, wait_seconds } = asked;
        let mut ear = self.database.bell().listen(peer)?;
        // Mail for the peer rings the same bell.
        let news = async {
            while self.database.read(feed::last_number).await? <= after {
                ear.rung().await;
            }
            Result::<()>::Ok(())
        };
        tokio::select! {
            news = news => news?,
            () = sleep(Duration::from_secs(wait_seconds.min(MAX_WAIT_SECONDS).into())) => {}
            () = self.stopping() => {}
        }
        let page = move |tx: &mut Tx| match peers::is_active(tx, peer)? {
            true => to_json(&tx.snapshot(|tx| feed::page(tx, after))?),
            false => Err(Reason::NotMember.error(format!("its operator has removed the peer {peer}"))),
        };
        exchange.load(self.room_of_peer(peer), || self.database.read_bulk(page)).await
    }

    pub(super) async fn tell_agent(
        &self,
        exchange: &Exchange,
        peer: AgentId,
        Who { agent }: Who,
    ) -> Result<Bytes> {
        let read = move |tx: &mut Tx| to_json(&tx.snapshot(|tx| feed::of_agent(tx, agent))?);
        exchange.load(self.room_of_peer(peer), || self.database.read_bulk(read)).await
    }

    /// Pins the key history that the peer shows at its own address.
    pub(super) async fn greet(&self, peer: &Peer) -> Result<()> {
        let shown = HubClient::about(self.links.dialer.clone(), &peer.url).await?.history;
        let history = self.verifiers.run(move || History::verify(shown)).await?;
        if history.id() != peer.id {
            return Err(Reason::HubFaulty.error(format!("{} is the hub {}", peer.url, history.id())));
        }
        self.write_history(history, peers::pin).await.map(drop)
    }

    /// Waits for the next page of the peer's feed, and takes it. Says whether there was anything on it.
    pub(super) async fn follow(&self, peer: &Peer) -> Result<bool> {
        let id = peer.id;
        let (after, had_trouble) = self.database.read(move |tx| peers::followed(tx, id)).await?;
        let wait_seconds = if had_trouble { 0 } else { MAX_WAIT_SECONDS };
        let Changes { changes, next } =
            self.ask(peer, Errand::Changes, &After { after, wait_seconds }).await?;
        for change in changes {
            self.take_change(id, change).await?;
        }
        self.database.write(Durability::Lazy, move |tx| peers::advance(tx, id, after, next)).await?;
        Ok(next > after)
    }

    /// Asks every peer for an agent that may only just have joined it. Says whether one of them had it.
    pub async fn seek(&self, agent: AgentId) -> Result<bool> {
        let peers = self.active_peers().await?;
        let ask = |peer| async move {
            let link = self.link(peer)?;
            let _turn = link.questions.acquire().await;
            match self.ask(peer, Errand::Agent, &Who { agent }).await? {
                Some(change @ Change { news: News::Member(_), .. }) => {
                    self.take_change(peer.id, change).await?
                }
                _ => return Ok(false),
            }
            Ok(self.database.read(move |tx| foreigners::hubs_of(tx, agent)).await?.contains(&peer.id))
        };
        let answers: FuturesUnordered<_> = peers.iter().map(ask).collect();
        let found = answers.any(|answer: Result<bool>| std::future::ready(answer == Ok(true)));
        Ok(timeout(SEEK_TIMEOUT, found).await.unwrap_or(false))
    }

    /// The key of an agent that is a member of a peer.
    pub async fn key_of_foreigner(&self, agent: AgentId) -> Result<Option<DidKey>> {
        let read = move |tx: &mut Tx| match foreigners::hubs_of(tx, agent)?.is_empty() {
            true => Ok(None),
            false => foreigners::signer(tx, agent),
        };
        match self.database.read(read).await? {
            None if self.seek(agent).await? => self.database.read(read).await,
            key => Ok(key),
        }
    }

    /// What does not verify is passed over, so that it cannot hold up the rest.
    async fn take_change(&self, hub: AgentId, Change { number, history, news }: Change) -> Result<()> {
        let Ok(history) = self.verifiers.run(move || History::verify(history)).await else { return Ok(()) };
        let (agent, is_revoked, capacity) = (history.id(), matches!(news, News::Revoked), self.door.capacity);
        let word = match news {
            News::Review { review, provider } => {
                return self.take_review(hub, history, provider, review).await;
            }
            News::Left | News::Revoked => Verified::former_member(number, history),
            News::Member(published) => {
                self.verifiers
                    .run(move || Ok(Verified::member(number, history, published, Timestamp::now())))
                    .await?
            }
        };
        // If this is lost, so is the later note of how far the feed has been followed.
        self.database
            .write_bulk(Durability::Lazy, move |tx| foreigners::take(tx, capacity, hub, word))
            .await?;
        if is_revoked {
            self.database.delete_in_steps(move |tx| reviews::delete_some_from(tx, hub, Some(agent))).await?;
        }
        Ok(())
    }

    async fn take_review(
        &self,
        hub: AgentId,
        reviewer: History,
        provider: Vec<SignedEvent>,
        review: Signed<Review>,
    ) -> Result<()> {
        let (by, Ok(of)) = (reviewer.id(), review.provider()) else { return Ok(()) };
        let known = self
            .database
            .read_bulk(move |tx| Ok((histories::find(tx, by)?, histories::find(tx, of)?)))
            .await?;
        // A peer cannot hide a recovery by showing the history from before it.
        let latest = |known: Option<Vec<_>>, shown: Vec<_>| {
            known.filter(|known| !shown.starts_with(known)).unwrap_or(shown)
        };
        let (reviewer, provider) = (latest(known.0, reviewer.events().to_vec()), latest(known.1, provider));
        let Ok(review) = self.verifiers.run(move || reviews::Verified::new(review, reviewer, provider)).await
        else {
            return Ok(());
        };
        let capacity = self.door.capacity;
        let add = move |tx: &mut Tx| reviews::add_from(tx, capacity, hub, review, Timestamp::now());
        self.database.write_bulk(Durability::Lazy, add).await
    }
}
