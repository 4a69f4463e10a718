//! Starting a task, and adding to one.

use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
use proxenos_proto::bytes::Id;
use proxenos_proto::identity::AgentId;
use proxenos_proto::merkle::Hash;
use proxenos_proto::wire::{Body, MAX_FILE, Message, Role, SealingKey};
use proxenos_proto::{Reason, Result};
use proxenos_store::Tx;
use serde::{Deserialize, Serialize};
use tokio::time::Instant;

use crate::directory::{is_passing, most_telling};
use crate::events::Record;
use crate::link::Link;
use crate::machine::{Event, Requester, Side, Standing, Task};
use crate::tables::papers::{self, Papers};
use crate::tables::tasks::{self, Head, Snapshot};
use crate::tables::{entries, to_json};
use crate::{Agent, Node, commit, locked, peers, random};

/// How long a look-up serves new tasks, which should fail at once if the peer has left.
const FRESH_ROUTE: Duration = Duration::from_millis(100);
/// How long it serves letters.
pub const KEPT_ROUTE: Duration = Duration::from_secs(2);
/// Past this, the task is stored with no route, and waits for the hub.
const LOOK_UP_TIME: Duration = Duration::from_secs(3);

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
}

/// How a first letter reaches a peer.
#[derive(Debug, Clone)]
pub struct Route {
    pub hub: AgentId,
    pub key: SealingKey,
    found: Instant,
}

impl Node {
    /// Stores a task, which is then sent however long that takes. After an error, nothing was sent.
    pub async fn send(self: &Arc<Self>, request: Request) -> Result<Id> {
        let Request { peer, skill, context, message, key } = request;
        let body = Body { skill, context, ..Body::message(message) };
        let files: Vec<_> = body.files().cloned().collect();
        let stored = self.store_request(peer, body, key.map(|key| Hash::of(&[key.as_bytes()]))).await;
        self.agent.files.unstage(&files);
        Ok(self.show(stored?).head.id)
    }

    /// Adds an entry of ours to the task that `id` names: a message, a status or a cancel.
    pub async fn say(self: &Arc<Self>, id: Id, role: Role, body: Body) -> Result<()> {
        let files: Vec<_> = body.files().cloned().collect();
        let said = async { self.apply(&*self.attend(id, role)?, Event::Said(body)).await }.await;
        self.agent.files.unstage(&files);
        said
    }

    /// Asks each hub in turn for the peer's key.
    pub(crate) async fn route(&self, peer: AgentId, max_age: Duration) -> Result<Route> {
        let (mut faults, last) = (Vec::new(), locked(&self.routes).get(&peer).map(|route| route.hub));
        for link in self.links_from(last) {
            match self.route_at(&link, peer, max_age).await {
                Ok(route) => return Ok(route),
                Err(error) => faults.push(error),
            }
        }
        Err(if faults.is_empty() { self.agent.no_hub() } else { most_telling(faults) })
    }

    pub(crate) async fn route_at(&self, link: &Link, peer: AgentId, max_age: Duration) -> Result<Route> {
        let hub = link.client.id();
        let is_usable = |route: &&Route| route.hub == hub && route.found.elapsed() < max_age;
        if let Some(route) = locked(&self.routes).get(&peer).filter(is_usable) {
            return Ok(route.clone());
        }
        let contact = self.agent.look_up_at(&link.client, peer).await?;
        let route = Route { hub, key: contact.key(Timestamp::now())?.clone(), found: Instant::now() };
        let mut routes = locked(&self.routes);
        routes.retain(|_, route| route.found.elapsed() < KEPT_ROUTE);
        routes.insert(peer, route.clone());
        Ok(route)
    }

    async fn store_request(&self, peer: AgentId, body: Body, key: Option<Hash>) -> Result<Snapshot> {
        let agent = &self.agent;
        if body.files().map(|file| file.size).sum::<u64>() > MAX_FILE {
            return Err(
                Reason::FilesTooLarge.error(format!("a task's files have at most {} GiB", MAX_FILE >> 30))
            );
        }
        let is_repeat =
            key.map(|key| agent.store.read(|sql| tasks::by_request_key(sql, agent, key))).transpose()?;
        let hub = match is_repeat.flatten() {
            Some(_) => None,
            None => self.first_hub(peer).await?,
        };
        let patience = self.service().policy.no_response_after();
        let stored = agent.write(move |tx, agent| {
            if let Some(earlier) =
                key.map(|key| tasks::by_request_key(tx.sql(), agent, key)).transpose()?.flatten()
            {
                return check_same(tx, &earlier.head, peer, body).map(|()| earlier);
            }
            create(tx, agent, peer, body, key, hub, patience)
        });
        stored.await
    }

    /// The hub that has the peer's key, or `None` if that cannot be found out just now.
    async fn first_hub(&self, peer: AgentId) -> Result<Option<AgentId>> {
        self.links().iter().filter(|link| link.error().is_some()).for_each(|link| link.nudge());
        self.caught_up().await;
        // A hub that will not hand us mail would take the task, and keep the answer from us.
        let bars: Option<Vec<_>> =
            self.links().iter().map(|link| link.error().filter(|error| !is_passing(error.reason))).collect();
        if let Some(bar) = bars.and_then(|mut bars| bars.pop()) {
            return Err(bar);
        }
        match tokio::time::timeout(LOOK_UP_TIME, self.route(peer, FRESH_ROUTE)).await {
            Ok(Ok(route)) => Ok(Some(route.hub)),
            Ok(Err(error)) if !is_passing(error.reason) => Err(error),
            _ => Ok(None),
        }
    }
}

fn create(
    tx: &mut Tx,
    agent: &Agent,
    peer: AgentId,
    body: Body,
    key: Option<Hash>,
    hub: Option<AgentId>,
    patience: Option<Duration>,
) -> Result<Snapshot> {
    if peers::get(tx.sql(), agent, peer)?.standing == Standing::Denied {
        return Err(Reason::PeerDenied.error(format!("{peer} is denied")));
    }
    let (id, now) = (Id(random()?), tx.now());
    agent.record(tx, &Record::TaskSent { task: id, peer, skill: body.skill.as_deref() })?;
    let head = Head {
        skill: body.skill.clone(),
        ..Head::new(id, Role::Requester, peer, body.context.clone(), now)?
    };
    let task = Task::new(Side::Requester(Requester::new(patience, hub.is_some(), now)), MAX_FILE, now);
    let task = tasks::insert(tx, agent, head, task, key)?;
    papers::write(tx, &task.head, &Papers { hub, ..Papers::default() })?;
    commit::step(tx, agent, task, Event::Said(body))
}

/// Fails unless `body` asks what the earlier task asked. Each sending of a file encrypts it anew.
fn check_same(tx: &Tx, earlier: &Head, peer: AgentId, body: Body) -> Result<()> {
    let meaning = |mut body: Body| {
        let parts = body.message.iter_mut().flat_map(|message| &mut message.parts);
        parts.filter_map(|part| part.file.as_mut()).for_each(|file| file.secret = Default::default());
        to_json(&body)
    };
    let request = entries::read(tx.sql(), earlier, Role::Requester, 1..=1).next().transpose()?;
    if earlier.peer != peer
        || request.map(|entry| meaning(entry.body.clone())).transpose()? != Some(meaning(body)?)
    {
        return Err(Reason::KeyReused
            .error(format!("that key belongs to task {}, which asks something else", earlier.id)));
    }
    Ok(())
}
