//! Stores what an opened letter brings, in one transaction with the decision on it.

use jiff::SignedDuration;
use proxenos_approval::Question;
use proxenos_policy::{Policy, Skill};
use proxenos_proto::bytes::Id;
use proxenos_proto::history::{History, MAX_EVENT_BYTES};
use proxenos_proto::identity::AgentId;
use proxenos_proto::wire::{Entry, LIFETIME, Letter, Opened, ReplyTo, Role};
use proxenos_proto::{Because, Reason, Result};
use proxenos_store::Tx;
use serde_json::json;

use crate::events::Record;
use crate::machine::{self, Event, FirstLetter, Load, Provider, Side, Standing, Task, Verdict};
use crate::meter::Cost;
use crate::tables::refusals::{self, Asked};
use crate::tables::tasks::{self, Head, Snapshot};
use crate::tables::{expiry, papers};
use crate::{Node, commit, gap, locked, peers, pins, proofs};

const APPROVAL_TIME: SignedDuration = SignedDuration::from_hours(72);
/// A request that is dated further ahead of our clock is not refused until then.
const AHEAD: SignedDuration = SignedDuration::from_secs(5);
const MAX_PASS: usize = 1024;

/// What became of a letter.
pub enum Taken {
    Task(Snapshot),
    /// Its sender cannot get the files of our entries after this one.
    Lacking(Snapshot, u32),
    Refused(Refusal),
    /// The requester wants the proof of this task's receipt.
    ProofWanted(Snapshot),
    Nothing,
}

/// What to tell the sender of a request that will never run.
pub struct Refusal {
    pub to: AgentId,
    pub task: Id,
    /// The number of the status that says so.
    pub seq: u32,
    pub seen: u32,
    pub reason: Reason,
    pub reply: ReplyTo,
}

pub fn take(tx: &mut Tx, node: &Node, hub: AgentId, opened: Opened) -> Result<Taken> {
    let (agent, Opened { sender, mut letter, .. }) = (&node.agent, opened);
    if let Some(reply) = &mut letter.reply {
        reply
            .pass
            .take_if(|grant| grant.pass.text().len() > MAX_PASS || grant.pass.open(sender.key()).is_err());
    }
    let task = match tasks::by_id(tx.sql(), agent, letter.task, letter.role.other())? {
        Some(task) if task.head.peer == sender.id() => task,
        _ if letter.role == Role::Provider => return Err(Reason::TaskNotFound.into()),
        other => match arrive(tx, node, &sender, &letter, other.is_some())? {
            Taken::Task(task) => task,
            not_taken => return Ok(not_taken),
        },
    };
    pins::admit(tx, agent, &sender, &letter)?;
    let is_fresh = task.task.exchange.is_fresh(&letter);
    note_way_back(tx, node, &task.head, is_fresh.then_some(hub), letter.reply.take())?;
    if letter.prove && task.head.role == Role::Provider && task.task.facts.state.is_final() {
        return Ok(Taken::ProofWanted(task));
    }
    proofs::keep(tx, agent, &task.head, &letter)?;
    if task.task.is_forgotten() {
        return gap::answer(tx, agent, &task, &letter);
    }
    if task.task.facts.state.is_final()
        && peers::get(tx.sql(), agent, sender.id())?.standing == Standing::Denied
    {
        letter.entries.clear();
    }
    let (is_lacking, seen) = (is_fresh && letter.lacks, letter.seen);
    let task = if task.head.is_stranger {
        hear_stranger(tx, node, task, &sender, letter)?
    } else {
        commit::step(tx, agent, task, Event::Heard(letter.into()))?
    };
    Ok(if is_lacking { Taken::Lacking(task, seen) } else { Taken::Task(task) })
}

/// Answers go by the `way` of the peer's latest letter, so the peer chooses among ours, and can add none.
fn note_way_back(
    tx: &Tx,
    node: &Node,
    head: &Head,
    way: Option<AgentId>,
    reply: Option<ReplyTo>,
) -> Result<()> {
    let mut papers = papers::read(tx.sql(), head)?;
    let before = (papers.hub, papers.peer_key.is_some());
    if let Some(ReplyTo { key, pass }) = reply {
        pass.map(|grant| peers::keep_pass(tx, &node.agent, head.peer, &grant)).transpose()?;
        papers.peer_key.get_or_insert(key);
    }
    if let Some(way) = way {
        papers.hub = Some(way);
        node.note_heard(head.peer, way);
    }
    if before == (papers.hub, papers.peer_key.is_some()) { Ok(()) } else { papers::write(tx, head, &papers) }
}

/// Counts what a stranger's letter leaves on disk. With no room for more, a follow-up ends its task.
fn hear_stranger(
    tx: &mut Tx,
    node: &Node,
    task: Snapshot,
    sender: &History,
    letter: Letter,
) -> Result<Snapshot> {
    let read = task.task.exchange.read;
    let costs: Vec<_> = letter.entries.iter().filter(|entry| entry.seq > read).map(Cost::of).collect();
    let load = locked(&node.meter).load(tx.now(), Load::default());
    let is_too_much =
        read > 0 && !costs.is_empty() && !load.has_room(costs.iter().map(|cost| cost.total()).sum());
    let event = if is_too_much { Event::Abort(Reason::StorageFull) } else { Event::Heard(letter.into()) };
    let task = commit::step(tx, &node.agent, task, event)?;
    let pinned =
        (read == 0).then(|| Cost { rows: (sender.events().len() * MAX_EVENT_BYTES) as u64, files: 0 });
    for cost in costs.into_iter().take((task.task.exchange.read - read) as usize).chain(pinned) {
        // Its files count once they are being fetched, since anyone can declare a size.
        locked(&node.meter).count_stored(task.head.number, Cost { files: 0, ..cost });
    }
    Ok(task)
}

/// Decides on a task that we have not heard of. If it is taken, its row is made, with nothing in its logs.
fn arrive(tx: &mut Tx, node: &Node, sender: &History, letter: &Letter, is_id_taken: bool) -> Result<Taken> {
    let (agent, peer, now) = (&node.agent, sender.id(), tx.now());
    pins::check(tx.sql(), agent, sender)?;
    let (first, reply) = (FirstLetter::of(letter), letter.reply.as_ref());
    let (FirstLetter::Request(entry) | FirstLetter::Cancel(entry), Some(reply)) = (first, reply) else {
        return Ok(Taken::Nothing);
    };
    if entry.time.duration_until(now) > LIFETIME {
        return Err(Reason::TaskExpired.into());
    }
    let standing = peers::get(tx.sql(), agent, peer)?.standing;
    let asked = Asked { peer, standing, task: letter.task, time: entry.time };
    let seen = letter.entries.last().map_or(0, |last| last.seq);
    let refused = |reason| {
        Taken::Refused(Refusal { to: peer, task: letter.task, seq: 1, seen, reason, reply: reply.clone() })
    };
    let is_forgotten =
        gap::may_hide(tx, agent, entry)? || expiry::was_taken(tx.sql(), agent, letter.task, peer)?;
    if let Some(reason) = refusals::find(tx, agent, asked)? {
        // Our horizon would promise that it never ran.
        return Ok(refused(if is_forgotten && reason == Reason::ProviderBusy {
            Reason::TaskForgotten
        } else {
            reason
        }));
    }

    let service = node.service();
    let skill = service.policy.skill_for(entry.body.skill.as_deref());
    let (mut caller, load) = tasks::count_open(tx.sql(), agent, peer, skill.map(|skill| skill.id.as_str()))?;
    let (mut meter, rate_key) = (locked(&node.meter), (peer, skill.map(|skill| skill.id.clone())));
    let load = meter.load(now, load);
    (caller.standing, caller.recent) = (standing, meter.recent(&rate_key));
    let verdict = match first {
        _ if is_forgotten => Err(Reason::TaskForgotten),
        FirstLetter::Request(_) if is_id_taken => Err(Reason::MessageMalformed),
        FirstLetter::Request(request) => machine::admit(&service.policy, request, caller, load),
        _ => Err(Reason::TaskCanceled),
    };
    match verdict {
        Ok(verdict) => {
            let is_stranger = standing != Standing::Allowed;
            if is_stranger || skill.is_some_and(|skill| skill.quota.per_caller_per_minute.is_some()) {
                meter.count(now, rate_key, is_stranger);
            }
            accept(tx, node, &service.policy, skill, asked, entry, verdict).map(Taken::Task)
        }
        // Its refusal could move the horizon into the future. Nothing was promised, and it will be repeated.
        Err(_) if now.duration_until(entry.time) > AHEAD => Ok(Taken::Nothing),
        Err(reason) => {
            refusals::insert(tx, agent, asked, reason)?;
            if meter.may_record(now) {
                agent.record(tx, &Record::TaskRefused { task: letter.task, peer, reason })?;
            }
            Ok(refused(reason))
        }
    }
}

fn accept(
    tx: &mut Tx,
    node: &Node,
    policy: &Policy,
    skill: Option<&Skill>,
    Asked { peer, standing, task, .. }: Asked,
    request: &Entry,
    verdict: Verdict,
) -> Result<Snapshot> {
    let (agent, sale) = (&node.agent, skill.and_then(|skill| node.sale(skill, task, peer)));
    let (now, skill) = (tx.now(), skill.map(|skill| skill.id.as_str()));
    agent.record(tx, &Record::TaskReceived { task, peer, skill })?;
    let mut head = Head::new(task, Role::Provider, peer, request.body.context.clone(), now)?;
    (head.skill, head.is_stranger) = (skill.map(Into::into), standing != Standing::Allowed);
    let held_until = verdict.is_held.then(|| now + APPROVAL_TIME);
    if let Some(expires) = held_until.filter(|_| standing != Standing::Denied) {
        // The queue is not encrypted, so it gets the request's hash in place of its words.
        let arguments = json!({ "task": task, "peer": peer, "request": request.hash() });
        let arguments =
            serde_json::value::to_raw_value(&arguments).because(Reason::MessageMalformed, "the request")?;
        let (server, subject) = (&peer.to_string(), skill.unwrap_or_default());
        let question = Question { kind: "task", server, subject, arguments: Some(&arguments) };
        let standing = proxenos_approval::Standing { question, approver: policy.approver(), expires };
        head.approval = Some(proxenos_approval::post(tx, &agent.identity, standing)?);
    }
    let side = Side::Provider(Provider::new(verdict.handler, held_until).selling(sale));
    tasks::insert(tx, agent, head, Task::new(side, verdict.max_file_bytes, now), None)
}
