//! Going on from a copy of an identity's state. Whatever it did after the copy was made is unknown, so
//! nothing that it may have done is done again, and nothing is said that it may have said otherwise.

use std::time::Duration;

use futures_util::future::join_all;
use proxenos_net::within;
use proxenos_proto::identity::AgentId;
use proxenos_proto::journal::Cause;
use proxenos_proto::name::Name;
use proxenos_proto::wire::{Day, Entry, Kind, LIFETIME, Letter, ReplyTo, SKEW};
use proxenos_proto::{Error, Reason, Result};
use proxenos_store::{Gap, Purpose, Tx};
use serde::Serialize;

use crate::intake::{Refusal, Taken};
use crate::machine::Event;
use crate::tables::papers;
use crate::tables::tasks::{self, Snapshot};
use crate::{Agent, Hub, commit, peers};

const PATIENCE: Duration = Duration::from_secs(5);
const OUTDATED: &str =
    "Restore a later copy, or run `proxenos identity recover --lost`, with its recovery file if it has one.";
const UNHEARD: &str = "If it later objects to the new epoch, run `proxenos restore --in-place`.";

/// How an identity goes on after a gap.
#[derive(Debug, Serialize)]
pub struct Resumed {
    /// Its name in this home.
    pub name: Name,
    /// Its id.
    pub id: AgentId,
    /// Its new epoch.
    pub epoch: u32,
    /// How many open tasks could not go on.
    pub tasks_ended: usize,
    /// What its hubs could not tell, or told of a later key.
    pub warnings: Vec<Error>,
}

impl Agent {
    /// Begins a new epoch after all that its witnesses have seen, if they answer. Its node must not be running.
    pub async fn resume(&self, cause: Cause) -> Result<Resumed> {
        let (witnessed, hubs) = (self.witnessed_heads().await?, self.present_hubs()?);
        let checks = hubs.iter().map(|hub| self.check_key_at(hub));
        let warnings = join_all(checks).await.into_iter().filter_map(Result::err).collect();
        let resumed = self.write(move |tx, agent| {
            let epoch = tx.begin_epoch(&agent.identity, cause, &witnessed)?;
            let (name, tasks_ended) = (agent.identity.info().name.clone(), agent.forget_the_gap(tx)?);
            Ok(Resumed { name, id: agent.id(), epoch, tasks_ended, warnings })
        });
        resumed.await
    }

    /// Makes the identity's tasks and spending safe after a gap, in the transaction that began its new epoch.
    /// Its node must not be running. Returns how many tasks this ends.
    pub fn forget_the_gap(&self, tx: &mut Tx) -> Result<usize> {
        // No older envelope opens from now on, and whoever names a new key has written since.
        self.vault.erase_before(Purpose::Mail, Day(u32::MAX))?;
        tx.end_gap(&self.identity)?;
        let mut ended = 0;
        for task in tasks::active(tx.sql(), self)?.into_iter().filter(|it| !it.task.facts.state.is_final()) {
            ended += usize::from(commit::step(tx, self, task, Event::Restored)?.task.facts.state.is_final());
        }
        Ok(ended)
    }

    /// Fails if a hub has a later key history. To go on from ours would fork that for good.
    ///
    /// A home that has been restored may be behind, so there a hub that has not answered is a failure too.
    pub async fn check_key_is_current(&self) -> Result<()> {
        let (hubs, info) = (self.hubs()?, self.identity.info());
        let answers = join_all(hubs.iter().map(|hub| self.check_key_at(hub))).await;
        let is_unheard = !answers.is_empty() && answers.iter().all(Result::is_err);
        let is_in_doubt = is_unheard && self.store.read(|sql| Gap::of(sql, &info.name))?.is_some();
        let faults = answers.into_iter().filter_map(Result::err);
        match faults.max_by_key(|fault| fault.reason == Reason::KeyUnusable) {
            Some(fault) if fault.reason == Reason::KeyUnusable => Err(fault),
            Some(fault) if is_in_doubt => {
                Err(fault.hint("A hub must confirm that this copy has the latest key."))
            }
            _ => Ok(()),
        }
    }

    async fn check_key_at(&self, hub: &Hub) -> Result<()> {
        let held = within(PATIENCE, &hub.url, self.client(hub).history(self.id())).await;
        if self.identity.signer().history.extends(&held.map_err(|error| error.hint(UNHEARD))?) {
            return Ok(());
        }
        let replaced = format!("its key has been replaced since this copy was made, as {} shows", hub.url);
        Err(Reason::KeyUnusable.error(replaced).hint(OUTDATED))
    }
}

/// Whether the task that `first` asks for or cancels, and of which we have no trace, may have come in a gap.
pub fn may_hide(tx: &Tx, agent: &Agent, first: &Entry) -> Result<bool> {
    let Some(gap) = Gap::of(tx.sql(), &agent.identity.info().name)? else { return Ok(false) };
    // The lost state took requests that were dated this far ahead. A cancel can be much later than its request.
    let reach = if first.body.kind == Kind::Cancel { SKEW + LIFETIME } else { SKEW };
    if gap.ended.duration_until(first.time) > reach {
        return Ok(false);
    }
    Ok(first.body.key.map(|key| agent.vault.opening_key(key)).transpose()?.flatten().is_none())
}

/// Tells a requester that its task was open in the copy. How far our log had got is not known, so the status
/// follows whatever the requester has, and no receipt vouches for it.
pub fn answer(tx: &Tx, agent: &Agent, Snapshot { head, .. }: &Snapshot, letter: &Letter) -> Result<Taken> {
    let Some(key) = papers::read(tx.sql(), head)?.peer_key else { return Ok(Taken::Nothing) };
    Ok(Taken::Refused(Refusal {
        to: head.peer,
        task: head.id,
        seq: letter.seen.saturating_add(1),
        seen: letter.entries.last().map_or(0, |last| last.seq),
        reason: Reason::TaskForgotten,
        reply: ReplyTo { key, pass: peers::pass(tx.sql(), agent, head.peer)? },
    }))
}

#[cfg(test)]
mod tests {
    use jiff::{SignedDuration, Timestamp};
    use proxenos_proto::bytes::Id;
    use proxenos_proto::wire::{Body, Message, OpeningKey};

    use super::*;

    #[test]
    fn only_a_new_key_or_a_date_beyond_any_skew_shows_that_a_request_is_new() {
        let home = tempfile::tempdir().unwrap();
        let agent = Agent::of_home(home.path());
        let key = || Some(OpeningKey(agent.vault.ensure(Purpose::Mail, 1..=1).unwrap().remove(0)).id());
        let is_doubted = |kind, minutes, key| {
            let body = Body { kind, key, ..Body::message(Message::of(Vec::new())) };
            let time = Timestamp::now() + SignedDuration::from_mins(minutes);
            let entry = Entry::new(1, time, Id([0; 16]), body).unwrap();
            agent.write(move |tx, agent| may_hide(tx, agent, &entry)).wait().unwrap()
        };
        let old = key();
        assert!(!is_doubted(Kind::Message, -60, None));
        agent.write(|tx, agent| agent.forget_the_gap(tx)).wait().unwrap();
        let new = key();
        for minutes in [-60, 0, 4] {
            let doubts = [None, old, new].map(|key| is_doubted(Kind::Message, minutes, key));
            assert_eq!(doubts, [true, true, false]);
        }
        assert!(!is_doubted(Kind::Message, 6, None));
        assert!(is_doubted(Kind::Cancel, 60, None));
    }
}
