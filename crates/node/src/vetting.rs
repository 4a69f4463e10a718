//! Asks hubs whether the key that signed a letter is still its sender's.
//!
//! A thief's letter shows a history that was once the latest, and can come through any account or by no hub at
//! all. Each batch of mail says how often a key has changed at its hub, and an answer holds until that count
//! moves. So an ordinary task costs no round trip.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::join_all;
use futures_util::{StreamExt, stream};
use proxenos_proto::history::History;
use proxenos_proto::identity::AgentId;
use proxenos_proto::merkle::Hash;
use proxenos_proto::{Error, Reason, Result};
use tokio::time::{Instant, timeout, timeout_at};

use crate::link::Link;
use crate::{Node, locked, pins};

/// How long a hub's answer holds for mail that comes with no count to go by.
const FRESH: Duration = Duration::from_secs(2);
/// How long mail waits for the hubs that did not bring it.
const PATIENCE: Duration = Duration::from_secs(2);
/// How long such a hub is left alone after it has failed to answer.
const RESPITE: Duration = Duration::from_secs(30);
const ASKED_AT_ONCE: usize = 16;
const ANSWERS_KEPT: usize = 1 << 16;

/// What hubs have said.
#[derive(Default)]
pub struct Vetted {
    /// Each hub's count of key changes, as of its last batch.
    counts: HashMap<AgentId, u64>,
    /// By hub, and by the fingerprint of a history that it had nothing against.
    answers: HashMap<(AgentId, Hash), Answer>,
    failed: HashMap<AgentId, Instant>,
}

#[derive(Clone, Copy)]
struct Answer {
    count: Option<u64>,
    time: Instant,
    knows_sender: bool,
}

/// Why the letters of some senders must be dropped, by the fingerprint of the history that they show.
pub type Objections = HashMap<Hash, Error>;

impl Vetted {
    /// The hub's answer, unless a key has changed there since.
    fn answer(&self, hub: AgentId, shown: &History) -> Option<Answer> {
        let answer = self.answers.get(&(hub, shown.fingerprint())).copied();
        answer.filter(|answer| answer.count == self.counts.get(&hub).copied())
    }

    fn vouches(&self, hub: AgentId, shown: &History) -> bool {
        self.answer(hub, shown).is_some_and(|answer| answer.knows_sender)
    }

    fn is_resting(&self, hub: AgentId) -> bool {
        self.failed.get(&hub).is_some_and(|time| time.elapsed() < RESPITE)
    }

    /// Whether to ask `hub` about the sender of mail that `bearer` brought.
    fn is_due(&self, hub: AgentId, bearer: AgentId, shown: &History) -> bool {
        let is_resting = hub != bearer && self.is_resting(hub);
        let holds = |answer: Answer| self.vouches(bearer, shown) || answer.time.elapsed() < FRESH;
        !is_resting && !self.answer(hub, shown).is_some_and(holds)
    }

    fn keep(&mut self, hub: AgentId, shown: &History, answer: Answer) {
        if self.answers.len() >= ANSWERS_KEPT {
            self.answers.clear();
        }
        self.answers.insert((hub, shown.fingerprint()), answer);
    }
}

impl Node {
    /// Brings the pins of `senders` up to date, and judges those that have none. If the hub that brought the
    /// mail cannot be asked, this fails, and the mail stays there.
    pub(crate) async fn vet(
        self: &Arc<Self>,
        bearer: &Link,
        key_changes: u64,
        mut senders: Vec<History>,
    ) -> Result<Objections> {
        let (bearer, hubs) = (bearer.client.id(), self.links());
        let is_hub = hubs.iter().any(|hub| hub.client.id() == bearer);
        if is_hub && locked(&self.vetted).counts.insert(bearer, key_changes) != Some(key_changes) {
            // A peer that was recovered on another machine knows nothing of its tasks, and will never write.
            senders.extend(self.partners()?);
        }
        let mut seen = HashSet::new();
        senders.retain(|sender| seen.insert(sender.fingerprint()));

        let mut objections = Objections::new();
        for contradictions in join_all(hubs.iter().map(|hub| self.consult(hub, bearer, &senders))).await {
            for (shown, held) in contradictions? {
                if !self.update_pin(&held).await? {
                    objections.insert(shown.fingerprint(), pins::superseded(shown, &held));
                }
            }
        }
        // After the hubs' word, so that of two branches theirs is pinned.
        for sender in &senders {
            self.update_pin(sender).await?;
        }
        Ok(objections)
    }

    /// The histories of `peer` that the hubs other than `asked` hold now. No earlier answer will do before
    /// something is sealed, since a hub tells its count of key changes only with the next batch of mail.
    pub(crate) async fn second_opinions(&self, peer: AgentId, asked: AgentId) -> Vec<History> {
        let ask = |hub: Arc<Link>| async move {
            let id = hub.client.id();
            if id == asked || hub.error().is_some() || locked(&self.vetted).is_resting(id) {
                return None;
            }
            let answer = timeout(hub.way.patience, hub.client.history(peer)).await;
            if answer.is_err() {
                locked(&self.vetted).failed.insert(id, Instant::now());
            }
            answer.ok()?.ok()
        };
        join_all(self.links().into_iter().map(ask)).await.into_iter().flatten().collect()
    }

    /// Each of `senders` whose history does not extend the one that `hub` holds, with that one.
    async fn consult<'a>(
        &self,
        hub: &Link,
        bearer: AgentId,
        senders: &'a [History],
    ) -> Result<Vec<(&'a History, History)>> {
        let (id, deadline) = (hub.client.id(), Instant::now() + PATIENCE);
        if id != bearer && hub.error().is_some() {
            return Ok(Vec::new());
        }
        let count = locked(&self.vetted).counts.get(&id).copied();
        let ask = |shown: &'a History| async move {
            let asking = hub.client.history(shown.id());
            let held =
                if id == bearer { Some(asking.await) } else { timeout_at(deadline, asking).await.ok() };
            (shown, held.unwrap_or_else(|| Err(Reason::HubUnreachable.into())))
        };
        let due = senders.iter().filter(|shown| locked(&self.vetted).is_due(id, bearer, shown));
        let mut answers = stream::iter(due.map(ask).collect::<Vec<_>>()).buffer_unordered(ASKED_AT_ONCE);
        let mut contradictions = Vec::new();
        while let Some((shown, held)) = answers.next().await {
            let answer = Answer { count, time: Instant::now(), knows_sender: held.is_ok() };
            match held {
                Ok(held) if !shown.extends(&held) => contradictions.push((shown, held)),
                Err(error) if !matches!(error.reason, Reason::PeerUnknown | Reason::PeerKeyInvalid) => {
                    if id == bearer {
                        return Err(error);
                    }
                    locked(&self.vetted).failed.insert(id, Instant::now());
                    break;
                }
                _ => locked(&self.vetted).keep(id, shown, answer),
            }
        }
        Ok(contradictions)
    }

    /// Says whether there is a pin. A stranger gets none until a task of its is taken, since pins take room.
    async fn update_pin(self: &Arc<Self>, shown: &History) -> Result<bool> {
        let pinned = self.agent.store.read(|sql| pins::beside(sql, &self.agent, shown))?;
        if pinned.as_ref().is_some_and(|pinned| pinned != shown) {
            self.learn(shown).await?;
        }
        Ok(pinned.is_some())
    }

    /// The pinned histories of those with whom we have open tasks.
    fn partners(&self) -> Result<Vec<History>> {
        let peers: HashSet<_> = locked(&self.live).values().map(|live| live.head.peer).collect();
        self.agent.store.read(|sql| {
            peers.into_iter().filter_map(|peer| pins::history(sql, &self.agent, peer).transpose()).collect()
        })
    }
}
