//! Writes, seals and sends letters. Each attempt seals anew, so none goes to a key that has expired.

use std::sync::Arc;

use bytes::Bytes;
use getrandom::SysRng;
use getrandom::rand_core::UnwrapErr;
use jiff::Timestamp;
use proxenos_proto::bytes::Id;
use proxenos_proto::identity::AgentId;
use proxenos_proto::version::V1;
use proxenos_proto::wire::{
    Body, Day, Effect, Entry, Envelope, Grant, LIFETIME, Letter, MAX_ENTRY, ReplyTo, Role, SealingKey, State,
};
use proxenos_proto::{Reason, Result};
use proxenos_store::Signer;
use proxenos_store::rusqlite::Connection;

use crate::failover::Turn;
use crate::faults::most_telling;
use crate::intake::Refusal;
use crate::machine::{Dispatch, Standing, Task};
use crate::route::KEPT_ROUTE;
use crate::tables::entries;
use crate::tables::papers::{self, Papers};
use crate::tables::tasks::Head;
use crate::{Node, locked, peers, random};

const PASSES_KEPT: usize = 256;

impl Node {
    /// Hands a letter to the first way that takes it, and returns what it carried.
    pub(crate) async fn post(
        self: &Arc<Self>,
        head: &Arc<Head>,
        task: &Task,
        mut dispatch: Dispatch,
        turn: Turn,
    ) -> Result<Dispatch> {
        let agent = &self.agent;
        let (papers, pass) =
            agent.store.read(|sql| Ok((papers::read(sql, head)?, peers::pass(sql, agent, head.peer)?)))?;
        let mut faults = Vec::new();
        for link in self.ways_to(head.peer, papers.hub, turn) {
            let attempt = async {
                link.error().map_or(Ok(()), Err)?;
                let key = match &papers.peer_key {
                    Some(key) => key.clone(),
                    None => self.route_at(&link, head.peer, KEPT_ROUTE).await?.key,
                };
                // Taken first, since it bounds how many letters are in memory.
                let _place = link.letters.acquire().await;
                let mut letter = agent.store.read(|sql| self.compose(sql, head, task, &mut dispatch))?;
                let is_last = letter.entries.last().is_some_and(|last| last.seq == task.exchange.written);
                letter.receipt = papers.receipt.clone().filter(|_| is_last && head.role == Role::Provider);
                letter.prove = dispatch.is_for_proof && head.role == Role::Requester;
                if head.role == Role::Provider && (is_last || dispatch.is_for_proof) {
                    letter.proof = papers.receipt.as_ref().and_then(|receipt| agent.prove(receipt));
                }
                let flags = u32::from(dispatch.ask)
                    | u32::from(dispatch.is_for_proof) << 1
                    | u32::from(dispatch.lacks) << 2;
                let content = [*dispatch.entries.start(), *dispatch.entries.end(), dispatch.seen, flags];
                let signer = agent.identity.signer();
                // With the key in its name, a letter does not give way to one that a replaced key signed.
                let content =
                    [content.map(u32::to_be_bytes).as_flattened(), signer.info.did_key.as_bytes()].concat();
                let envelope = seal(letter, signer, &key, head.secret.name("envelope-id", &content))?;
                link.send(envelope, pass.as_ref()).await
            };
            match attempt.await {
                Ok(()) => return self.move_way(head, papers.hub, link.client.id()).await.map(|()| dispatch),
                Err(error) => faults.push(error),
            }
        }
        Err(if faults.is_empty() { agent.no_hub() } else { most_telling(faults) })
    }

    /// Has the task go on by the way `to`, unless the peer has been heard elsewhere in the meantime.
    async fn move_way(&self, head: &Arc<Head>, from: Option<AgentId>, to: AgentId) -> Result<()> {
        if from == Some(to) {
            return Ok(());
        }
        let (head, change) = (head.clone(), move |papers: &mut Papers| {
            if papers.hub == from {
                papers.hub = Some(to);
            }
        });
        self.agent.write(move |tx, _| papers::amend(tx, &head, change)).await
    }

    pub(crate) fn seal_refusal(&self, refusal: &Refusal) -> Result<Bytes> {
        let (state, effect) = match refusal.reason {
            Reason::TaskCanceled => (State::Canceled, Effect::Unavailable),
            Reason::TaskForgotten => (State::Failed, Effect::Unverified),
            _ => (State::Rejected, Effect::Unavailable),
        };
        let status = Body::status(state, Some(effect), Some(refusal.reason));
        let mut letter = self.letter(refusal.to, refusal.task, Role::Provider, refusal.seen);
        letter.entries.push(Entry::new(refusal.seq, letter.sent, Id(random()?), status)?);
        // The same each time, so that replays of the request do not fill its sender's mailbox.
        let content = [&refusal.reply.key.id.0[..], &refusal.seq.to_be_bytes()].concat();
        let id = self.agent.local_secret()?.name("refusal-id", &content);
        seal(letter, self.agent.identity.signer(), &refusal.reply.key, id)
    }

    /// The letter for `dispatch`, which is cut down to the entries that fit.
    fn compose(&self, sql: &Connection, head: &Head, task: &Task, dispatch: &mut Dispatch) -> Result<Letter> {
        let Dispatch { seen, ask, lacks, .. } = *dispatch;
        let mut letter = Letter { ask, lacks, ..self.letter(head.peer, head.id, head.role, seen) };
        let mut bytes = 0;
        for entry in entries::read(sql, head, head.role, dispatch.entries.clone()) {
            let entry = entry?;
            bytes += entry.text().len();
            if bytes > MAX_ENTRY {
                dispatch.entries = *dispatch.entries.start()..=entry.seq - 1;
                break;
            }
            letter.entries.push(entry);
        }
        // The pass that the peer has is void if our key has changed since.
        if task.exchange.acked == 0 || self.agent.identity.signer().history.changed() > Some(head.created) {
            // Whoever we hire is known to us, since we wait for their answer.
            let is_known = head.role == Role::Requester
                || peers::get(sql, &self.agent, head.peer)?.standing == Standing::Allowed;
            let pass = self.pass_for(head.peer, is_known, letter.sent);
            letter.reply = Some(ReplyTo { key: head.key().public(), pass: Some(pass) });
        }
        Ok(letter)
    }

    fn pass_for(&self, peer: AgentId, is_known: bool, now: Timestamp) -> Grant {
        let mut passes = locked(&self.passes);
        if passes.len() >= PASSES_KEPT {
            passes.clear();
        }
        let issue = || Grant::issue(self.agent.identity.key(), self.agent.id(), peer, is_known, now);
        passes.entry((peer, is_known, Day::of(now))).or_insert_with(issue).clone()
    }

    fn letter(&self, to: AgentId, task: Id, role: Role, seen: u32) -> Letter {
        let (from, sent) = (Vec::new(), Timestamp::now());
        let (expires, entries) = (sent + LIFETIME, Vec::new());
        Letter {
            v: V1,
            from,
            to,
            task,
            role,
            sent,
            expires,
            seen,
            ask: false,
            lacks: false,
            reply: None,
            entries,
            receipt: None,
            prove: false,
            proof: None,
        }
    }
}

/// The sender is filled in here, so that its history ends in the key that signs.
fn seal(letter: Letter, signer: &Signer, key: &SealingKey, id: Id) -> Result<Bytes> {
    let letter = Letter { from: signer.history.events().to_vec(), ..letter };
    Envelope::seal(&letter, &signer.key, key, id, &mut UnwrapErr(SysRng)).map(Bytes::from)
}
