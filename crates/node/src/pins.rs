//! Each peer's key history, pinned when it is first seen. Only an extension replaces it, or the operator.

use std::sync::Arc;

use proxenos_net::HubClient;
use proxenos_proto::history::History;
use proxenos_proto::hub::Contact;
use proxenos_proto::identity::AgentId;
use proxenos_proto::merkle::Hash;
use proxenos_proto::wire::{Letter, Role, SKEW};
use proxenos_proto::{Error, Reason, Result};
use proxenos_store::rusqlite::Connection;
use proxenos_store::{Durability, Tx};
use serde::Serialize;

use crate::events::Record;
use crate::machine::Event;
use crate::tables::tasks::{self, Snapshot};
use crate::tables::{from_json, to_json};
use crate::{Agent, Node, commit, locked, peers};

/// A peer that has shown two key histories. Until the operator chooses, the pinned one holds.
#[derive(Debug, Clone, Serialize)]
pub struct Fork {
    /// Whose they are.
    pub peer: AgentId,
    /// The fingerprint of the one that came first.
    pub pinned: Hash,
    /// That of the other.
    pub rival: Hash,
}

impl Agent {
    /// The forks that the operator has yet to settle.
    pub fn forks(&self) -> Result<Vec<Fork>> {
        let fork = |peer| {
            let (pinned, rival) = self.store.read(|sql| branches(sql, self, peer))?;
            Ok(Fork { peer, pinned: pinned.fingerprint(), rival: rival.fingerprint() })
        };
        self.peers()?.into_iter().filter(|peer| peer.forked).map(|peer| fork(peer.id)).collect()
    }
}

impl Node {
    /// Looks `peer` up in order to write to it, and pins what is found. A thief's listener, or a hub that
    /// missed a recovery, shows a history that was once the latest, so the other hubs are asked too.
    pub(crate) async fn meet(self: &Arc<Self>, client: &HubClient, peer: AgentId) -> Result<Contact> {
        let (found, held) =
            tokio::join!(self.agent.look_up_at(client, peer), self.second_opinions(peer, client.id()));
        match &found {
            Ok(Contact { history: shown, .. }) => {
                // The hubs' word first, so that of two branches theirs is pinned.
                for held in held.iter().filter(|held| !shown.extends(held)) {
                    self.learn(held).await?;
                }
                self.learn(shown).await?;
                self.agent.store.read(|sql| check(sql, &self.agent, shown))?;
            }
            Err(error) if error.reason == Reason::HistoryForked => {
                self.learn(&client.history(peer).await?).await?
            }
            Err(_) => {}
        }
        found
    }

    /// Pins a history that has been verified, or compares it with the pinned one and acts on the difference.
    pub(crate) async fn learn(self: &Arc<Self>, shown: &History) -> Result<()> {
        let is_news = self.agent.store.read(|sql| {
            let Some(pinned) = beside(sql, &self.agent, shown)? else {
                return Ok(Some(Durability::Committed));
            };
            let is_known = pinned.extends(shown)
                || (pinned.forks_from(shown)
                    && rival(sql, &self.agent, shown.id())?.is_some_and(|rival| rival.extends(shown)));
            Ok((!is_known).then_some(Durability::Synced))
        })?;
        let Some(durability) = is_news else { return Ok(()) };
        let (peer, agent, shown) = (shown.id(), self.agent.clone(), shown.clone());
        let ended = self.agent.store.write(durability, move |tx| learn(tx, &agent, &shown)).await?;
        locked(&self.routes).remove(&peer);
        ended.into_iter().for_each(|task| drop(self.show(task)));
        // Our caller may be about to send a letter for one of them, and must see its end first.
        tokio::task::yield_now().await;
        Ok(())
    }

    /// Settles a fork, for the history with this fingerprint.
    pub async fn settle_fork(self: &Arc<Self>, peer: AgentId, chosen: Hash) -> Result<()> {
        let ended = self.agent.write(move |tx, agent| settle(tx, agent, peer, chosen)).await?;
        ended.into_iter().for_each(|task| drop(self.show(task)));
        Ok(())
    }
}

/// The pinned key history of `id`.
pub fn history(sql: &Connection, agent: &Agent, id: AgentId) -> Result<Option<History>> {
    stored(sql, agent, id, "history")
}

/// The pinned history of whoever has `shown`. It is usually that very one, which need not be verified again.
pub fn beside(sql: &Connection, agent: &Agent, shown: &History) -> Result<Option<History>> {
    let Some(json) = peers::column(sql, agent, shown.id(), "history")? else { return Ok(None) };
    if json == to_json(shown)? {
        Ok(Some(shown.clone()))
    } else {
        History::verify(from_json(json)?).map(Some)
    }
}

/// Fails unless `shown` is the pinned history or extends it.
pub fn check(sql: &Connection, agent: &Agent, shown: &History) -> Result<()> {
    match beside(sql, agent, shown)? {
        Some(pinned) if !shown.extends(&pinned) => Err(superseded(shown, &pinned)),
        _ => Ok(()),
    }
}

/// Checks the sender of a letter for a task that we have, and pins it if it is new.
pub fn admit(tx: &Tx, agent: &Agent, sender: &History, letter: &Letter) -> Result<()> {
    match beside(tx.sql(), agent, sender)? {
        None => peers::set(tx, agent, sender.id(), "history", &to_json(sender)?),
        Some(pinned) if sender.extends(&pinned) || is_late_answer(letter, sender, &pinned) => Ok(()),
        Some(pinned) => Err(superseded(sender, &pinned)),
    }
}

/// Why `shown`, which does not extend `known`, is refused.
pub fn superseded(shown: &History, known: &History) -> Error {
    let id = shown.id();
    if known.extends(shown) {
        return Reason::KeyReplaced.error(format!("this is signed by a key that {id} has replaced"));
    }
    Reason::HistoryForked.error(format!("{id} has shown two key histories"))
}

/// A provider repeats nothing unasked, and may be gone, so what it sent before a planned rotation still counts.
fn is_late_answer(letter: &Letter, sender: &History, pinned: &History) -> bool {
    let retirement = pinned.retirement(sender.key()).filter(|_| pinned.extends(sender));
    letter.role == Role::Provider
        && retirement.is_some_and(|end| !end.is_stolen && end.time.duration_until(letter.sent) <= SKEW)
}

/// Pins `shown`, or notes that it forks. Returns the tasks that this ends.
pub fn learn(tx: &mut Tx, agent: &Agent, shown: &History) -> Result<Vec<Snapshot>> {
    let peer = shown.id();
    match history(tx.sql(), agent, peer)? {
        None => peers::set(tx, agent, peer, "history", &to_json(shown)?)?,
        Some(pinned) if pinned.extends(shown) => {}
        Some(pinned) if shown.extends(&pinned) => {
            let recovered = shown.retirement(pinned.key()).is_some_and(|end| end.is_stolen);
            peers::set(tx, agent, peer, "history", &to_json(shown)?)?;
            agent.record(tx, &Record::PeerKeyChanged { peer, history: shown.fingerprint(), recovered })?;
            if recovered {
                return end_tasks(tx, agent, peer);
            }
        }
        Some(pinned) => note_fork(tx, agent, &pinned, shown)?,
    }
    Ok(Vec::new())
}

/// Keeps one rival, and follows it as it grows. A branch that the operator has turned down stays so.
fn note_fork(tx: &mut Tx, agent: &Agent, pinned: &History, shown: &History) -> Result<()> {
    let peer = shown.id();
    let (known, is_disputed) = (rival(tx.sql(), agent, peer)?, peers::get(tx.sql(), agent, peer)?.forked);
    match known {
        Some(known) if known.extends(shown) => Ok(()),
        Some(known) if shown.extends(&known) => peers::set(tx, agent, peer, "rival", &to_json(shown)?),
        Some(_) if is_disputed => Ok(()),
        _ => {
            peers::set(tx, agent, peer, "rival", &to_json(shown)?)?;
            peers::set(tx, agent, peer, "is_forked", &true)?;
            let (pinned, rival) = (pinned.fingerprint(), shown.fingerprint());
            agent.record(tx, &Record::HistoryForked { peer, pinned, rival }).map(drop)
        }
    }
}

fn settle(tx: &mut Tx, agent: &Agent, peer: AgentId, chosen: Hash) -> Result<Vec<Snapshot>> {
    let (pinned, rival) = branches(tx.sql(), agent, peer)?;
    if ![&pinned, &rival].iter().any(|branch| branch.fingerprint() == chosen) {
        let error =
            Reason::HistoryForked.error(format!("neither key history of {peer} has this fingerprint"));
        return Err(error.hint("Have its owner send you a task, and compare again."));
    }
    peers::set(tx, agent, peer, "is_forked", &false)?;
    agent.record(tx, &Record::ForkSettled { peer, pinned: chosen })?;
    if chosen == pinned.fingerprint() {
        return Ok(Vec::new());
    }
    peers::set(tx, agent, peer, "history", &to_json(&rival)?)?;
    peers::set(tx, agent, peer, "rival", &to_json(&pinned)?)?;
    end_tasks(tx, agent, peer)
}

/// Ends what a thief may have had a hand in. A request that has not left yet goes to the new key.
fn end_tasks(tx: &mut Tx, agent: &Agent, peer: AgentId) -> Result<Vec<Snapshot>> {
    let is_exposed = |Snapshot { head, task }: &Snapshot| {
        head.peer == peer && (head.role == Role::Provider || task.exchange.sendable > 0)
    };
    let exposed = tasks::active(tx.sql(), agent)?.into_iter().filter(is_exposed);
    exposed.map(|task| commit::step(tx, agent, task, Event::Abort(Reason::PeerRecovered))).collect()
}

fn branches(sql: &Connection, agent: &Agent, peer: AgentId) -> Result<(History, History)> {
    let both = history(sql, agent, peer)?.zip(rival(sql, agent, peer)?);
    both.ok_or_else(|| Reason::Usage.error(format!("{peer} has shown only one key history")))
}

fn rival(sql: &Connection, agent: &Agent, id: AgentId) -> Result<Option<History>> {
    stored(sql, agent, id, "rival")
}

fn stored(sql: &Connection, agent: &Agent, id: AgentId, column: &'static str) -> Result<Option<History>> {
    peers::column(sql, agent, id, column)?.map(|json| History::verify(from_json(json)?)).transpose()
}
