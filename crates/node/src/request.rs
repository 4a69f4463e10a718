//! Starting a task, and adding to one.

use std::fmt::Display;
use std::sync::Arc;
use std::time::Duration;

use jiff::SignedDuration;
use proxenos_proto::bytes::{Id, Secret};
use proxenos_proto::identity::AgentId;
use proxenos_proto::merkle::Hash;
use proxenos_proto::money::Usd;
use proxenos_proto::name::RunId;
use proxenos_proto::wire::{Body, MAX_FILE, Message, Role};
use proxenos_proto::{Reason, Result};
use proxenos_store::rusqlite::Connection;
use proxenos_store::{Durability, Tx};
use serde::{Deserialize, Serialize};

use crate::events::Record;
use crate::machine::{Event, Requester, Side, Standing, Task};
use crate::tables::papers::{self, Papers};
use crate::tables::tasks::{self, Head, Snapshot};
use crate::tables::{entries, expiry, to_json};
use crate::{Agent, Node, Purse, commit, locked, peers, random};

/// How long after its end a task still answers the retry of a caller that never heard of it.
const REJOIN_TIME: SignedDuration = SignedDuration::from_mins(10);
const MAX_OPEN_OF_RUN: u32 = 256;

/// A task to send.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Request {
    /// Who should do it.
    pub peer: AgentId,
    /// With which skill.
    pub skill: Option<String>,
    /// The conversation that it continues.
    pub context: Option<String>,
    /// What is asked. Its files must have been staged.
    pub message: Message,
    /// The same key gives the same task, however often it is sent.
    pub key: Option<String>,
    /// The most to pay unasked. From the operator it is also an approval.
    pub max_price: Option<Usd>,
}

/// Who sends a task.
#[derive(Debug, Clone, Copy, Default)]
pub struct Origin {
    pub run: Option<RunId>,
    pub may_rejoin: bool,
    pub purse: Purse,
}

/// A task whose caller waits for an answer. If this is dropped before [`Sent::answered`], the caller is
/// taken to have lost its connection, and its retry joins this task.
pub struct Sent {
    /// The task.
    pub id: Id,
    number: i64,
    may_be_rejoined: bool,
    node: Arc<Node>,
}

struct Draft {
    origin: Origin,
    peer: AgentId,
    body: Body,
    key: Option<Hash>,
}

impl Node {
    /// Stores a task, which is then sent however long that takes. After an error, nothing was sent.
    pub async fn send(self: &Arc<Self>, request: Request) -> Result<Id> {
        let purse = Purse::of(&self.service().policy).approved(request.max_price);
        Ok(self.send_from(Origin { purse, ..Origin::default() }, request).await?.id)
    }

    pub(crate) async fn send_from(self: &Arc<Self>, origin: Origin, request: Request) -> Result<Sent> {
        let Request { peer, skill, context, message, key, .. } = request;
        self.send_body(origin, peer, Body { skill, context, ..Body::message(message) }, key).await
    }

    pub(crate) async fn send_body(
        self: &Arc<Self>,
        origin: Origin,
        peer: AgentId,
        body: Body,
        key: Option<String>,
    ) -> Result<Sent> {
        let files: Vec<_> = body.files().cloned().collect();
        let scope = origin.run.map(|run| run.to_string()).unwrap_or_default();
        let key = key.map(|key| Hash::of(&[scope.as_bytes(), b"\n", key.as_bytes()]));
        let stored = self.store_request(Draft { origin, peer, body, key }).await;
        self.agent.files.unstage(&files);
        let (task, sent) = stored?;
        self.show(task);
        Ok(sent)
    }

    /// Adds an entry of ours to the task that `id` names: a message, a status or a cancel.
    pub async fn say(self: &Arc<Self>, id: Id, role: Role, body: Body) -> Result<()> {
        let files: Vec<_> = body.files().cloned().collect();
        let said = async { self.apply(&*self.attend(id, role)?, Event::Said(body)).await }.await;
        self.agent.files.unstage(&files);
        said
    }

    /// Adds a message to a task that we sent, unless it is there already: with the same id, or as the last
    /// word of a caller that went away unanswered.
    pub(crate) async fn follow_up(self: &Arc<Self>, head: Arc<Head>, body: Body) -> Result<Sent> {
        let (node, files): (_, Vec<_>) = (self.clone(), body.files().cloned().collect());
        let stored = self.agent.write(move |tx, agent| {
            let digest = digest(agent, head.id, &body)?;
            let mut task = tasks::reload(tx.sql(), head)?;
            let id = body.message.as_ref().and_then(|message| message.message_id.as_ref());
            let key = id.map(|id| Hash::of(&[&digest.0, id.as_bytes()]));
            let has_joined =
                key.map(|key| tasks::by_request_key(tx.sql(), agent, key)).transpose()?.flatten().is_some();
            let is_known = has_joined || has_said(tx, &task, &body)?;
            if !is_known && node.orphan(tx, digest)?.is_some() {
                key.map(|key| tasks::add_request_key(tx, agent, &task.head, key)).transpose()?;
            } else if !is_known {
                task = commit::step(tx, agent, task, Event::Said(body))?;
                tasks::set_unanswered(tx, task.head.number, Some(digest))?;
            }
            let sent = Sent::new(node, &task.head, true);
            Ok((task, sent))
        });
        let stored = stored.await;
        self.agent.files.unstage(&files);
        let (task, sent) = stored?;
        self.show(task);
        Ok(sent)
    }

    async fn store_request(self: &Arc<Self>, mut draft: Draft) -> Result<(Snapshot, Sent)> {
        let (agent, node) = (&self.agent, self.clone());
        self.check_original().await?;
        if draft.body.file_bytes() > MAX_FILE {
            return Err(
                Reason::FilesTooLarge.error(format!("a task's files have at most {} GiB", MAX_FILE >> 30))
            );
        }
        let hub = match agent.store.read(|sql| draft.keyed(sql, agent))? {
            Some(_) => None,
            None => self.first_hub(draft.peer).await?,
        };
        draft.body.key = hub.and_then(|_| Some(locked(&self.routes).get(&draft.peer)?.key.id));
        let (patience, digest) = (self.service().policy.no_response_after(), draft.digest(agent)?);
        let stored = agent.write(move |tx, agent| {
            let task = match draft.keyed(tx.sql(), agent)? {
                Some(earlier) => check_same(tx, &earlier.head, &draft).map(|()| earlier)?,
                None => match digest.map(|digest| node.orphan(tx, digest)).transpose()?.flatten() {
                    Some(orphan) => {
                        draft
                            .key
                            .map(|key| tasks::add_request_key(tx, agent, &orphan.head, key))
                            .transpose()?;
                        orphan
                    }
                    None => create(tx, agent, draft, digest, hub, patience)?,
                },
            };
            let sent = Sent::new(node, &task.head, digest.is_some());
            Ok((task, sent))
        });
        stored.await
    }

    /// The task with this digest whose caller went away unanswered, unless it ended long ago.
    fn orphan(&self, tx: &Tx, digest: Id) -> Result<Option<Snapshot>> {
        let is_orphan = |Snapshot { head, task }: &Snapshot| {
            let is_recent =
                !task.facts.state.is_final() || task.updated.duration_until(tx.now()) < REJOIN_TIME;
            is_recent && !locked(&self.callers).contains_key(&head.number)
        };
        Ok(tasks::unanswered(tx.sql(), &self.agent, digest)?.into_iter().find(is_orphan))
    }
}

impl Sent {
    fn new(node: Arc<Node>, head: &Head, may_be_rejoined: bool) -> Sent {
        *locked(&node.callers).entry(head.number).or_default() += 1;
        Sent { id: head.id, number: head.number, may_be_rejoined, node }
    }

    /// Says that the caller now knows the task's id, so that the same request again is a new task.
    pub fn answered(self) {
        if self.may_be_rejoined {
            let store = self.node.agent.store.clone();
            // The caller stays attached until this is written, which is before any later request is.
            drop(store.write(Durability::Committed, move |tx| {
                let sent = self;
                tasks::set_unanswered(tx, sent.number, None)
            }));
        }
    }
}

impl Drop for Sent {
    fn drop(&mut self) {
        let mut callers = locked(&self.node.callers);
        if let Some(count) = callers.remove(&self.number).filter(|&count| count > 1) {
            callers.insert(self.number, count - 1);
        }
    }
}

impl Draft {
    /// The task that its key belongs to.
    fn keyed(&self, sql: &Connection, agent: &Agent) -> Result<Option<Snapshot>> {
        let Some(key) = self.key else { return Ok(None) };
        expiry::by_request_key(sql, agent, key)?.map_or_else(|| tasks::by_request_key(sql, agent, key), Err)
    }

    fn digest(&self, agent: &Agent) -> Result<Option<Id>> {
        let scope = format_args!("{:?} {}", self.origin.run, self.peer);
        self.origin.may_rejoin.then(|| digest(agent, scope, &self.body)).transpose()
    }
}

fn create(
    tx: &mut Tx,
    agent: &Agent,
    Draft { origin: Origin { run, purse, .. }, peer, mut body, key }: Draft,
    digest: Option<Id>,
    hub: Option<AgentId>,
    patience: Option<Duration>,
) -> Result<Snapshot> {
    if peers::get(tx.sql(), agent, peer)?.standing == Standing::Denied {
        return Err(Reason::PeerDenied.error(format!("{peer} is denied")));
    }
    let (id, now) = (Id(random()?), tx.now());
    tx.append(&agent.identity, run, &Record::TaskSent { task: id, peer, skill: body.skill.as_deref() })?;
    let mut head = Head::new(id, Role::Requester, peer, body.context.clone(), now)?;
    (head.skill, head.run) = (body.skill.clone(), run);
    if let Some(run) = run {
        if tasks::count_of_run(tx.sql(), agent, run)? >= MAX_OPEN_OF_RUN {
            let error = Reason::GateFull.error(format!("a run has at most {MAX_OPEN_OF_RUN} open tasks"));
            return Err(error.hint("Wait for some, or cancel them."));
        }
        body.context = body.context.map(|context| context_of_run(tx, agent, run, context)).transpose()?;
    }
    let task = Task::new(Side::Requester(Requester::new(patience, hub.is_some(), now)), MAX_FILE, now);
    let task = tasks::insert(tx, agent, head, task, key)?;
    if digest.is_some() {
        tasks::set_unanswered(tx, task.head.number, digest)?;
    }
    papers::write(tx, &task.head, &Papers { hub, purse: Some(purse), ..Papers::default() })?;
    commit::step(tx, agent, task, Event::Said(body))
}

/// What the peer is told that a run's conversation is called, so that the run cannot name anyone else's.
fn context_of_run(tx: &Tx, agent: &Agent, run: RunId, context: String) -> Result<String> {
    let first =
        context.parse().ok().map(|id| tasks::by_id(tx.sql(), agent, id, Role::Requester)).transpose()?;
    if first.flatten().is_some_and(|first| first.head.run == Some(run)) {
        return Ok(context);
    }
    Ok(Hash::of(&[format!("{run} {context}").as_bytes()]).to_string())
}

fn check_same(tx: &Tx, earlier: &Head, draft: &Draft) -> Result<()> {
    let request = entries::read(tx.sql(), earlier, Role::Requester, 1..=1).next().transpose()?;
    let as_given = |Body { context, .. }: &Body| context.as_ref().map(|_| earlier.context.clone());
    let asked = request.map(|entry| meaning(&Body { context: as_given(&entry.body), ..entry.body.clone() }));
    if earlier.peer != draft.peer || asked.transpose()? != Some(meaning(&draft.body)?) {
        return Err(Reason::KeyReused
            .error(format!("that key belongs to task {}, which asks something else", earlier.id)));
    }
    check_same_limit(tx, earlier, draft.origin.purse)
}

/// A task's purse is fixed, so a retry that names another limit must not seem to have set it.
fn check_same_limit(tx: &Tx, earlier: &Head, purse: Purse) -> Result<()> {
    let first = papers::read(tx.sql(), earlier)?.purse.and_then(|purse| purse.ceiling);
    if purse.ceiling.is_none() || purse.ceiling == first {
        return Ok(());
    }
    let limit = first.map_or_else(|| "no price limit".into(), |limit| format!("a price limit of ${limit}"));
    Err(Reason::KeyReused
        .error(format!("that key belongs to task {}, which was sent with {limit}", earlier.id))
        .hint("A task keeps its limit. Pay or cancel that task, or use another key."))
}

/// Whether our log has a message with the id of `body`'s. It is an error if that says something else.
fn has_said(tx: &Tx, Snapshot { head, task }: &Snapshot, body: &Body) -> Result<bool> {
    let id = |body: &Body| body.message.as_ref().and_then(|message| message.message_id.clone());
    let Some(wanted) = id(body) else { return Ok(false) };
    for entry in entries::read(tx.sql(), head, Role::Requester, 1..=task.exchange.written).rev() {
        let entry = entry?;
        if id(&entry.body).as_ref() != Some(&wanted) {
            continue;
        }
        if meaning(&entry.body)? != meaning(body)? {
            return Err(
                Reason::KeyReused.error("the task has a message with that id, which says something else")
            );
        }
        return Ok(true);
    }
    Ok(false)
}

/// What a retry within `scope` would be known by. It is keyed, since it is stored in the clear.
fn digest(agent: &Agent, scope: impl Display, body: &Body) -> Result<Id> {
    let request = Hash::of(&[format!("{scope} ").as_bytes(), meaning(body)?.as_bytes()]);
    Ok(agent.local_secret()?.name("request-digest", &request.0))
}

/// What a request asks, without what differs each time that it is sent.
fn meaning(body: &Body) -> Result<String> {
    let mut body = Body { key: None, ..body.clone() };
    if let Some(message) = &mut body.message {
        message.message_id = None;
        message
            .parts
            .iter_mut()
            .filter_map(|part| part.file.as_mut())
            .for_each(|file| file.secret = Secret::default());
    }
    to_json(&body)
}
