//! The one process that moves an identity's tasks on.

use std::collections::{HashMap, HashSet};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use futures_util::future::join_all;
use proxenos_policy::InboundPolicy;
use proxenos_proto::bytes::Id;
use proxenos_proto::identity::AgentId;
use proxenos_proto::key::DidKey;
use proxenos_proto::url::Url;
use proxenos_proto::wire::{Day, ExpandedKey, Grant};
use proxenos_proto::{Error, Result};
use proxenos_run::skill::{Spare, Workspace};
use serde::{Deserialize, Serialize};
use tokio::sync::watch;
use tokio::time::timeout;

use crate::driver::Live;
use crate::link::Link;
use crate::machine::{Event, Phase, Task};
use crate::meter::Meter;
use crate::route::Route;
use crate::tables::tasks;
use crate::vetting::Vetted;
use crate::way::Kind;
use crate::witness::Vigil;
use crate::{Agent, ListenerStatus, Service, check_devices, commit, locked, service};

/// How long a node that is closing waits for its work to stop, and for its last letters to leave.
const CLOSING_TIME: Duration = Duration::from_secs(3);
const STUCK_SHOWN: usize = 10;

/// A running node. Its tasks live on the runtime that started it.
pub struct Node {
    /// Whose node it is.
    pub agent: Agent,
    /// Tells its operator of trouble. Nothing of a task's content goes here.
    pub log: fn(&str),
    pub(crate) service: watch::Sender<Arc<Service>>,
    /// It also signals each change of a link's state.
    pub(crate) links: watch::Sender<Vec<Arc<Link>>>,
    /// The tasks that are not at rest, by number.
    pub(crate) live: Mutex<HashMap<i64, Arc<Live>>>,
    pub(crate) routes: Mutex<HashMap<AgentId, Route>>,
    /// The look-ups that are under way, by way and peer. Each closes its channel as it ends.
    pub(crate) look_ups: Mutex<HashMap<(AgentId, AgentId), watch::Receiver<()>>>,
    /// The day's key that the latest first letter was sealed to.
    pub(crate) day_key: Mutex<Option<Arc<ExpandedKey>>>,
    /// The way by which each peer was last heard.
    pub(crate) heard_at: Mutex<HashMap<AgentId, AgentId>>,
    /// How many callers wait for each task, by number.
    pub(crate) callers: Mutex<HashMap<i64, u32>>,
    /// For the next task of a `run` skill, once there has been one.
    pub(crate) spare: Mutex<Option<Spare>>,
    /// The passes that we have issued lately: to whom, whether as a known peer, and on which day.
    pub(crate) passes: Mutex<HashMap<(AgentId, bool, Day), Grant>>,
    pub(crate) vetted: Mutex<Vetted>,
    pub(crate) vigil: Vigil,
    /// Our key, as of the last refresh.
    key: Mutex<DidKey>,
    pub(crate) meter: Mutex<Meter>,
    /// The tasks whose files are being sent again, by number.
    pub(crate) restocking: Mutex<HashSet<i64>>,
    /// Signals that the operator has changed something in the store.
    pub(crate) refreshed: watch::Sender<()>,
    pub(crate) is_closing: watch::Sender<bool>,
}

/// How a node is doing.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Status {
    /// Its process.
    pub pid: u32,
    /// What becomes of a stranger's task.
    pub inbound: InboundPolicy,
    /// The skills that it serves.
    pub skills: Vec<String>,
    /// Why it cannot run one of them, such as a credential that it was started without.
    pub fault: Option<Error>,
    /// Its hubs.
    pub hubs: Vec<HubStatus>,
    /// The peers that it has an address for, each under its own id.
    pub direct: Vec<HubStatus>,
    /// Its own listener.
    pub listen: Option<ListenerStatus>,
    /// The tasks that have not ended.
    pub open_tasks: usize,
    /// The tasks with something that no hub has taken yet.
    pub outbox: usize,
    /// Some of the tasks that cannot move on, with the cause.
    pub stuck: Vec<Stuck>,
}

/// A task that cannot move on.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Stuck {
    /// Its id.
    pub task: Id,
    /// Why not.
    pub error: Error,
}

/// How a node stands with one hub.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct HubStatus {
    /// The hub's id.
    pub id: AgentId,
    /// Where it is.
    pub url: Url,
    /// Whether mail comes from it.
    pub connected: bool,
    /// Whether it has our latest card and keys.
    pub published: bool,
    /// Why not.
    pub error: Option<Error>,
}

impl Node {
    /// Takes up all that the identity's last node left. The caller must hold the [`crate::control::Seat`].
    pub(crate) async fn start(agent: Agent, service: Service, log: fn(&str)) -> Result<Arc<Node>> {
        Workspace::sweep(agent.store.home(), &agent.id().base32());
        agent.files.sweep();
        let setup = service.setup.clone();
        let recovered = agent.write(move |tx, agent| {
            service::save(tx, agent, setup.as_ref())?;
            let active = tasks::active(tx.sql(), agent)?.into_iter();
            active.map(|task| commit::step(tx, agent, task, Event::Interrupted)).collect::<Result<Vec<_>>>()
        });
        let recovered = recovered.await?;
        let node = Arc::new(Node {
            vetted: Mutex::default(),
            vigil: Vigil::default(),
            key: Mutex::new(agent.identity.info().did_key),
            agent,
            log,
            service: watch::Sender::new(service.into()),
            links: watch::Sender::default(),
            live: Mutex::default(),
            routes: Mutex::default(),
            look_ups: Mutex::default(),
            day_key: Mutex::default(),
            heard_at: Mutex::default(),
            callers: Mutex::default(),
            spare: Mutex::default(),
            passes: Mutex::default(),
            meter: Mutex::default(),
            restocking: Mutex::default(),
            refreshed: watch::Sender::default(),
            is_closing: watch::Sender::default(),
        });
        node.refresh()?;
        tokio::spawn(node.clone().ask_witnesses());
        recovered.into_iter().for_each(|task| drop(node.show(task)));
        tokio::spawn(node.clone().keep_house());
        tokio::spawn(node.clone().keep_releasing());
        Ok(node)
    }

    /// Serves another Agentfile. Tasks that have begun go on under the old one.
    pub async fn configure(&self, mut service: Service) -> Result<()> {
        let setup = service.setup.clone();
        self.agent.write(move |tx, agent| service::save(tx, agent, setup.as_ref())).await?;
        service.succeed(&self.service());
        self.service.send_replace(service.into());
        self.all_links().iter().for_each(|link| link.nudge());
        Ok(())
    }

    /// Looks again at what commands change in the store: the key, hubs, peers and approvals.
    pub fn refresh(self: &Arc<Self>) -> Result<()> {
        self.follow_key()?;
        self.refreshed.send_replace(());
        self.relink()
    }

    /// Signals each [`Node::refresh`].
    pub fn refreshes(&self) -> watch::Receiver<()> {
        self.refreshed.subscribe()
    }

    /// How it is doing.
    pub fn status(&self) -> Status {
        let service = self.service();
        let count = |counts: fn(&Task) -> bool| {
            locked(&self.live).values().filter(|live| counts(&live.task())).count()
        };
        let obstacle = |live: &Arc<Live>| Some(Stuck { task: live.head.id, error: live.obstacle()? });
        let stuck = locked(&self.live).values().filter_map(obstacle).take(STUCK_SHOWN).collect();
        let (all, is_direct) =
            (self.all_links(), |link: &&Arc<Link>| matches!(link.way.kind, Kind::Direct(_)));
        Status {
            stuck,
            pid: std::process::id(),
            inbound: service.policy.inbound,
            skills: service.policy.skills.iter().map(|skill| skill.id.clone()).collect(),
            fault: service.check().and_then(|_| check_devices(&self.agent.store, &service.policy)).err(),
            hubs: self.links().iter().map(|link| link.status(&service)).collect(),
            direct: all.iter().filter(is_direct).map(|link| link.status(&service)).collect(),
            listen: all.iter().find_map(|link| link.listener_status(&service)),
            open_tasks: count(|task| !task.facts.state.is_final()),
            outbox: count(Task::is_unsent),
        }
    }

    /// Takes no more mail, stops the work that runs, and briefly tries to tell those who wait for it.
    pub(crate) async fn close(self: &Arc<Self>) {
        self.is_closing.send_replace(true);
        let live: Vec<_> = locked(&self.live).values().cloned().collect();
        let can_send = self.all_links().iter().any(|link| link.is_listening());
        let is_done = |task: &Task| {
            task.provider().is_none_or(|provider| provider.phase != Phase::Running)
                && (!can_send || task.exchange.letter().is_none())
        };
        let _ = timeout(CLOSING_TIME, join_all(live.iter().map(|live| live.until(is_done)))).await;
        self.count_refusals().await;
        self.witness_last().await;
    }

    /// After a rotation, replaces what the old key had signed: passes, the card, and unanswered requests.
    fn follow_key(self: &Arc<Self>) -> Result<()> {
        let stored = self.agent.store.identity_info(&self.agent.identity.info().name)?.did_key;
        if *locked(&self.key) == stored {
            return Ok(());
        }
        self.agent.store.reload(&self.agent.identity)?;
        *locked(&self.key) = stored;
        locked(&self.passes).clear();
        self.all_links().iter().for_each(|link| link.publish_again());
        for live in locked(&self.live).values() {
            let (node, live) = (self.clone(), live.clone());
            tokio::spawn(async move { node.apply(&live, Event::Rekeyed).await });
        }
        Ok(())
    }

    pub(crate) fn service(&self) -> Arc<Service> {
        self.service.borrow().clone()
    }

    pub(crate) async fn closing(&self) {
        let _ = self.is_closing.subscribe().wait_for(|is_closing| *is_closing).await;
    }
}
