//! Replacing the identity's key, by plan or in an emergency, and telling its hubs.

use std::sync::Arc;
use std::time::Duration;

use futures_util::future::join_all;
use proxenos_net::{Dialer, HubClient, Member, within};
use proxenos_proto::bytes::Secret;
use proxenos_proto::history::{Anchor, History, Kind, SignedEvent};
use proxenos_proto::identity::Seed;
use proxenos_proto::name::Name;
use proxenos_proto::url::Url;
use proxenos_proto::version::V1;
use proxenos_proto::wire::Day;
use proxenos_proto::{Error, Reason, Result};
use proxenos_store::{Arrival, Durability, Purpose, Store, Successor, Tx};
use serde::{Deserialize, Serialize};

use crate::events::Record;
use crate::machine::Event;
use crate::tables::{hubs, tasks};
use crate::way;
use crate::witness::witnessed_heads;
use crate::{Agent, Hub, commit, random};

/// How long a hub may take over its part.
const PATIENCE: Duration = Duration::from_secs(10);
/// Any process that can read a new key may show it to a hub, which would keep what a power cut takes back.
const KEY_CHANGE: Durability = Durability::SyncedFirst;

/// What a recovery file holds: with a hub's help, enough to take the identity up on an empty machine.
#[derive(Serialize, Deserialize)]
pub struct Kit {
    v: V1,
    /// What the identity was called.
    pub name: Name,
    owner: Option<String>,
    /// The one that gives all keys from now on comes last. There are two only while one is being shed.
    seeds: Vec<Secret>,
    history: Vec<SignedEvent>,
    hubs: Vec<Hub>,
}

/// A recovery that is ready to be made.
pub struct Recovery {
    /// What some of the hubs did in place of answering.
    pub faults: Vec<Error>,
    arrival: Arrival,
    successor: Successor,
    hubs: Vec<Hub>,
    /// Whether this home lacks the identity, or has only a copy from before a change of key.
    has_gap: bool,
    /// Whether a witness holds records that this home lacks: its own, or a thief's.
    is_behind: bool,
}

impl Kit {
    /// The key history, as of when the kit was made.
    pub fn history(&self) -> Result<History> {
        History::verify(self.history.clone())
    }

    /// The same identity as `agent` has it now, with only the seed that is still of use.
    pub fn renewed(&self, agent: &Agent) -> Result<Kit> {
        agent.kit(self.seeds.last().cloned().into_iter().collect())
    }

    /// Adds a fresh seed, for [`Agent::rotate`] to move on to.
    pub fn with_fresh_seed(mut self) -> Result<Kit> {
        self.seeds.push(random()?.into());
        Ok(self)
    }

    /// Whether it still has a seed that a fresh one is to replace.
    pub fn is_shedding(&self) -> bool {
        self.seeds.len() > 1
    }

    fn successor(&self, history: &History) -> Result<Successor> {
        let seeds: Vec<_> = self.seeds.iter().map(|secret| Seed(secret.0.clone())).collect();
        let found = seeds.iter().find_map(|seed| Successor::of(history, seed, seeds.last()?));
        found.ok_or_else(|| {
            Reason::SeedUnavailable.error(format!("this seed cannot replace the key of {}", history.id()))
        })
    }
}

impl Agent {
    /// The kit for the seed in this home.
    pub fn kit_at_home(&self) -> Result<Kit> {
        let seed = self.store.seed(self.identity.info())?.ok_or_else(|| {
            let error =
                Reason::SeedUnavailable.error(format!("the seed of `{}` is not in this home", self.name()));
            error.hint("Give its recovery file with --recovery FILE.")
        })?;
        self.kit(vec![Secret(seed.0)])
    }

    /// The kit with the seeds of `other`, which must be able to replace the identity's key.
    pub fn kit_from(&self, other: &Kit) -> Result<Kit> {
        other.successor(&self.history()?)?;
        self.kit(other.seeds.clone())
    }

    /// Replaces the key by plan. To shed a seed takes two steps, since the first key still comes from it.
    pub fn rotate(&self, kit: Arc<Kit>) -> Result<()> {
        let agent = self.clone();
        let rotated = self.store.write(KEY_CHANGE, move |tx| {
            (0..kit.seeds.len().min(2)).try_for_each(|_| {
                let successor = kit.successor(&tx.signer(&agent.identity)?.history)?;
                tx.rotate_key(&agent.identity, successor).map(drop)
            })
        });
        rotated.wait()?;
        self.store.erase_old_keys(&self.identity)
    }

    /// Tells every hub of the new key, and publishes under it. Returns why some could not be told. Those hear of it
    /// with the next call that reaches them.
    pub async fn announce(&self) -> Result<Vec<Error>> {
        let hubs = self.hubs()?;
        let told = join_all(hubs.iter().map(|hub| within(PATIENCE, &hub.url, self.announce_at(hub)))).await;
        Ok(told.into_iter().filter_map(Result::err).collect())
    }

    async fn announce_at(&self, hub: &Hub) -> Result<()> {
        let (client, history) = (self.client(hub), self.history()?);
        match client.extend_history(&history).await {
            Err(error) if error.reason != Reason::PeerUnknown => return Err(error),
            _ if hub.is_leaving => return Ok(()),
            _ => {}
        }
        // A thief may have left in our name.
        client.join(&self.application()?).await?;
        client.publish(&self.publication(self.card()?)?).await
    }

    fn kit(&self, seeds: Vec<Secret>) -> Result<Kit> {
        let (info, history) = (self.identity.info(), self.history()?.events().to_vec());
        let hubs = self.present_hubs()?;
        Ok(Kit { v: V1, name: info.name.clone(), owner: info.owner.clone(), seeds, history, hubs })
    }

    /// Makes useless whatever else a thief of the home has: day keys, tokens, and the keys of open tasks.
    fn disown(&self, tx: &mut Tx, has_gap: bool) -> Result<usize> {
        for purpose in [Purpose::Mail, Purpose::Local] {
            self.vault.erase_before(purpose, Day(u32::MAX))?;
        }
        if has_gap {
            return self.forget_the_gap(tx);
        }
        let mut open = tasks::active(tx.sql(), self)?;
        open.retain(|snapshot| !snapshot.task.facts.state.is_final());
        let count = open.len();
        for task in open {
            let told_to_stop = commit::step(tx, self, task, Event::Abort(Reason::IdentityRecovered))?;
            commit::step(tx, self, told_to_stop, Event::Interrupted)?;
        }
        Ok(count)
    }
}

impl Recovery {
    /// Finds the latest key history of the identity that is to be `name` here. It changes nothing.
    ///
    /// To go on from an older one would be a fork. So a home that does not have the identity needs the word of one
    /// of the kit's hubs or of `more_hubs`, unless it `may_guess`.
    pub async fn prepare(
        store: &Store,
        dialer: Dialer,
        kit: &Kit,
        name: Name,
        more_hubs: &[Url],
        may_guess: bool,
    ) -> Result<Recovery> {
        let kept = kit.history()?;
        let is_here = store.identities()?.iter().any(|info| info.id == kept.id());
        let here = is_here.then(|| store.history(&name)).transpose()?;
        let mut history = here.clone().filter(|here| !kept.extends(here)).unwrap_or(kept);

        let dialer = way::proxied(dialer, store, &name);
        let mut to_join = if is_here { Vec::new() } else { kit.hubs.clone() };
        for url in more_hubs {
            let id = within(PATIENCE, url, HubClient::about(dialer.clone(), url)).await?.id;
            to_join.retain(|hub| hub.id != id);
            to_join.push(Hub { id, url: url.clone(), is_leaving: false });
        }
        let mut to_ask = to_join.clone();
        for hub in hubs::of(store, &name)? {
            to_ask.extend(Some(hub).filter(|hub| to_join.iter().all(|other| other.id != hub.id)));
        }
        let member = Arc::new(Member::fixed(history.clone(), kit.successor(&history)?.key));
        let client = |hub: &Hub| HubClient::new(dialer.clone(), &hub.url, hub.id, member.clone());
        let clients: Vec<_> = to_ask.iter().map(client).collect();
        let ask = async |hub: &HubClient| within(PATIENCE, hub.url(), hub.history(member.id)).await;
        let (mut faults, mut is_witnessed) = (Vec::new(), false);
        for (hub, held) in to_ask.iter().zip(join_all(clients.iter().map(ask)).await) {
            match held {
                Ok(held) if held.forks_from(&history) => {
                    faults.push(
                        Reason::HistoryForked.error(format!("the hub {} holds another key history", hub.url)),
                    );
                }
                Ok(held) => {
                    is_witnessed = true;
                    if held.extends(&history) {
                        history = held;
                    }
                }
                Err(error) => faults.push(error),
            }
        }
        if !(is_here || is_witnessed || may_guess) {
            let cause =
                faults.into_iter().next().unwrap_or_else(|| Reason::NoHub.error("the file names no hub"));
            return Err(cause
                .hint("A hub must give the latest key history: name one with --hub URL, or see --offline."));
        }
        let (successor, has_gap) = (kit.successor(&history)?, here.as_ref() != Some(&history));
        let witnessed = witnessed_heads(&clients, &history).await;
        let has = |head: &Anchor| {
            let journal = store.in_epoch(&store.identity_info(&name).ok()?, head.epoch).ok()?;
            store.root_at(&journal, head.size).ok()?.filter(|root| *root == head.root)
        };
        let latest = witnessed.iter().map(|head| head.epoch).max();
        let is_behind = witnessed.iter().any(|head| Some(head.epoch) == latest && has(head).is_none());
        let arrival = Arrival { name, owner: kit.owner.clone(), history, witnessed };
        Ok(Recovery { faults, arrival, successor, hubs: to_join, has_gap, is_behind })
    }

    /// Replaces the key, in a new epoch. The identity's node must not be running. Returns the agent, and how many of
    /// its tasks this ended.
    pub fn commit(self, store: &Store, dialer: Dialer, kind: Kind) -> Result<(Agent, usize)> {
        let (Recovery { arrival, successor, hubs: to_join, has_gap, is_behind, .. }, home) =
            (self, store.clone());
        let recovered = store.write(KEY_CHANGE, move |tx| {
            let agent = Agent::new(home, tx.recover_identity(arrival, kind, successor)?, dialer);
            for hub in &to_join {
                hubs::save(tx, &agent, hub)?;
                agent.record(tx, &Record::HubJoined { hub: hub.id, url: &hub.url })?;
            }
            // Tasks whose keys a thief has must end, and so are not left to the gap, where some go on.
            let ended = agent.disown(tx, has_gap || (is_behind && kind != Kind::Recovery))?;
            if is_behind && !has_gap && kind == Kind::Recovery {
                agent.forget_the_gap(tx)?;
            }
            Ok((agent, ended))
        });
        let (agent, ended) = recovered.wait()?;
        store.erase_old_keys(&agent.identity).map(|()| (agent, ended))
    }
}
