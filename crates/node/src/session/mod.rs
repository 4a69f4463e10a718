//! What an agent may do through the node: hire within its policy, and look at its own tasks. Nothing here
//! grants anything.

mod followed;

use std::sync::Arc;

use jiff::Timestamp;
use proxenos_policy::Policy;
use proxenos_proto::bytes::Id;
use proxenos_proto::hub::Contact;
use proxenos_proto::identity::AgentId;
use proxenos_proto::money::Usd;
use proxenos_proto::name::RunId;
use proxenos_proto::wire::{Body, Part, Role, State};
use proxenos_proto::{Because, Error, Reason, Result};

pub use self::followed::Followed;
use crate::events::Record;
use crate::request::{Origin, Sent};
use crate::tables::grants::{self, Grant};
use crate::tables::{expiry, tasks};
use crate::{Agent, Dossier, Found, Node, Purse, Request, locked};

/// One caller's way to the node. Clones are cheap.
#[derive(Clone)]
pub struct Session {
    node: Arc<Node>,
    run: Option<RunId>,
    /// Whom it may hire, as the policy writes it. `None` is anyone.
    to: Option<Arc<[String]>>,
    may_hire_itself: bool,
    purse: Purse,
}

/// Which tasks to list. Each field that is set must match.
#[derive(Debug, Clone, Default)]
pub struct Filter {
    /// Our side.
    pub role: Option<Role>,
    /// The other side.
    pub peer: Option<AgentId>,
    /// The conversation.
    pub context: Option<String>,
    /// The state.
    pub state: Option<State>,
    /// Only those in which something was said at this time or later.
    pub updated_since: Option<Timestamp>,
    /// The `next` of the page before.
    pub cursor: Option<String>,
    /// The most on one page.
    pub limit: u32,
}

/// A page of tasks, the most recently updated first. Large ones come without their content.
pub struct Listed {
    /// The tasks.
    pub tasks: Vec<Dossier>,
    /// Where the next page starts, if there is one.
    pub next: Option<String>,
    /// How many match, on all pages.
    pub total: u64,
}

impl Agent {
    /// Stores whom `run` may hire, what it may pay and how much it may send, for the node to apply while it lasts.
    pub async fn grant(&self, run: RunId, policy: &Policy) -> Result<()> {
        let grant = Grant { to: policy.hires().to_vec(), purse: Purse::of(policy) };
        let room = policy.sandbox.disk_mb << 20;
        self.write(move |tx, agent| grants::save(tx, agent, run, &grant, room)).await
    }
}

impl Node {
    /// The session of a run, or with `None` that of a caller outside any sandbox.
    pub fn session(self: &Arc<Self>, run: Option<RunId>) -> Result<Session> {
        let (to, purse): (Option<Vec<String>>, _) = match run {
            None => {
                let policy = &self.service().policy;
                (policy.delegation.as_ref().and_then(|delegation| delegation.to.clone()), Purse::of(policy))
            }
            Some(run) => match self.agent.store.read(|sql| grants::of(sql, &self.agent, run))? {
                Some(Grant { to, purse }) if self.agent.store.is_supervised(run)? => (Some(to), purse),
                _ => return Err(Reason::RunNotActive.error(format!("run {run} is not one that may hire"))),
            },
        };
        // An agent trusts itself, so hiring it would open its private skills to the sandbox.
        let is_us = |peer: &String| self.agent.resolve(peer) == Ok(self.agent.id());
        let may_hire_itself = run.is_none() || to.iter().flatten().any(is_us);
        let to = to.filter(|to| !to.iter().any(|peer| peer == "*")).map(Into::into);
        Ok(Session { node: self.clone(), run, to, may_hire_itself, purse })
    }
}

impl Session {
    /// Whose node it is.
    pub fn agent(&self) -> &Agent {
        &self.node.agent
    }

    /// The run that calls, unless the caller is outside any sandbox.
    pub fn run(&self) -> Option<RunId> {
        self.run
    }

    /// The id of `peer`, an id or a local name, if the caller may hire it. Other names are not given away.
    pub fn resolve(&self, peer: &str) -> Result<AgentId> {
        let id = self.agent().resolve(peer);
        match self.hireable() {
            Some(allowed) => id.ok().filter(|id| allowed.contains(id)).ok_or_else(|| not_allowed(peer)),
            None if !self.may_hire_itself && id == Ok(self.agent().id()) => Err(not_allowed(peer)),
            None => id,
        }
    }

    /// The same for a peer that is about to be hired, so a refusal is recorded.
    pub async fn hire(&self, peer: &str) -> Result<AgentId> {
        match (self.resolve(peer), self.agent().resolve(peer)) {
            (Err(error), Ok(known)) => Err(self.refuse(known, error).await),
            (resolved, _) => resolved,
        }
    }

    /// The same for a peer whose tasks are only looked at. Outside a sandbox, that may be anyone.
    pub fn resolve_to_look(&self, peer: &str) -> Result<AgentId> {
        if self.run.is_some() { self.resolve(peer) } else { self.agent().resolve(peer) }
    }

    /// The agents that it may hire and that have each word of `query`.
    pub async fn find(&self, query: &str, limit: usize) -> Result<Found> {
        let Some(allowed) = self.hireable() else { return self.agent().find(query, false, limit).await };
        // Matched here, since a query that went to the hub would be a way out of the sandbox.
        let (mut found, query) = (Found::default(), query.to_lowercase());
        for peer in allowed {
            match self.agent().look_up(peer).await {
                Ok(contact) if !matches(&contact, &query) => {}
                Ok(_) if found.agents.len() == limit => found.is_cut = true,
                Ok(contact) => found.agents.push(contact),
                Err(error) => found.faults.push(error),
            }
        }
        Ok(found)
    }

    /// What `peer` has published.
    pub async fn card(&self, peer: AgentId) -> Result<Contact> {
        self.resolve(&peer.to_string())?;
        self.agent().look_up(peer).await
    }

    /// Sends a task. With `may_rejoin`, it is the earlier task with the same content instead, if that one's
    /// caller went away unanswered. Dropping the future does not stop the sending.
    pub async fn send(&self, request: Request, may_rejoin: bool) -> Result<Sent> {
        self.check(request.peer, &request.message.parts).await?;
        let (node, origin) = (self.node.clone(), self.origin(may_rejoin, request.max_price));
        detached(async move { node.send_from(origin, request).await }).await
    }

    /// Sends `body` as a new task, unless `key` or a lost connection shows it to be a repeat.
    pub async fn ask(&self, peer: AgentId, body: Body, key: String, max_price: Option<Usd>) -> Result<Sent> {
        self.check(peer, body.parts()).await?;
        let (node, origin) = (self.node.clone(), self.origin(true, max_price));
        detached(async move { node.send_body(origin, peer, body, Some(key)).await }).await
    }

    /// Adds a message to a task that it sent, unless its id or a lost connection shows it to be a repeat.
    pub async fn follow_up(&self, task: &Followed, body: Body) -> Result<Sent> {
        self.check(task.peer(), body.parts()).await?;
        let (node, head) = (self.node.clone(), task.live.head.clone());
        detached(async move { node.follow_up(head, body).await }).await
    }

    /// Pays the price of one of its tasks, if the policy would have but for the caller's own limit.
    pub async fn pay(&self, task: &Followed) -> Result<()> {
        self.check(task.peer(), []).await?;
        let (node, live) = (self.node.clone(), task.live.clone());
        detached(async move { node.pay_within_policy(&live).await }).await
    }

    /// Adds a message, a status or a cancel to one of its tasks. Dropping the future does not stop that.
    pub async fn say(&self, task: &Followed, body: Body) -> Result<()> {
        let (node, id, role) = (self.node.clone(), task.id(), task.role());
        if role == Role::Requester && !body.is_bare_cancel() {
            self.check(task.peer(), body.parts()).await?;
        }
        detached(async move { node.say(id, role, body).await }).await
    }

    /// Takes up one of its tasks, by the whole of its id.
    pub fn follow(&self, id: &str) -> Result<Followed> {
        let missing = || Reason::TaskNotFound.error("there is no such task");
        let (agent, id) = (self.agent(), id.parse::<Id>().map_err(|_| missing())?);
        let find = |role| agent.store.read(|sql| tasks::by_id(sql, agent, id, role)).transpose();
        let stored = find(Role::Requester).or_else(|| find(Role::Provider)).transpose()?;
        let Some(stored) = stored.filter(|task| self.run.is_none() || task.head.run == self.run) else {
            let expired = agent.store.read(|sql| expiry::for_session(sql, agent, id, self.run))?;
            return Err(expired.unwrap_or_else(missing));
        };
        if stored.head.role == Role::Provider
            && !agent.store.read(|sql| tasks::is_for_agents(sql, &stored.head))?
        {
            return Err(missing());
        }
        Ok(Followed { node: self.node.clone(), live: self.node.take_up(stored) })
    }

    /// A page of its tasks.
    pub fn list(&self, filter: &Filter) -> Result<Listed> {
        let agent = self.agent();
        agent.store.read(|sql| {
            let (page, next, total) = tasks::filtered(sql, agent, self.run, filter)?;
            let tasks =
                page.into_iter().map(|task| Dossier::brief(sql, agent, task)).collect::<Result<_>>()?;
            Ok(Listed { tasks, next, total })
        })
    }

    /// Fails unless the caller may send `parts` to `peer`. A refusal is recorded, and their files are dropped.
    async fn check(&self, peer: AgentId, parts: impl IntoIterator<Item = &Part>) -> Result<()> {
        let Err(error) = self.resolve(&peer.to_string()) else { return Ok(()) };
        self.agent().files.unstage(parts.into_iter().filter_map(|part| part.file.as_ref()));
        Err(self.refuse(peer, error).await)
    }

    fn origin(&self, may_rejoin: bool, max_price: Option<Usd>) -> Origin {
        Origin { run: self.run, may_rejoin, purse: self.purse.limited_to(max_price) }
    }

    fn hireable(&self) -> Option<Vec<AgentId>> {
        Some(self.to.as_ref()?.iter().filter_map(|peer| self.agent().resolve(peer).ok()).collect())
    }

    async fn refuse(&self, peer: AgentId, error: Error) -> Error {
        if locked(&self.node.meter).may_record(Timestamp::now()) {
            let (run, record) = (self.run, Record::DelegationBlocked { peer, reason: error.reason });
            // A refusal stands even if the journal cannot take it.
            let _ = self.agent().write(move |tx, agent| tx.append(&agent.identity, run, &record)).await;
        }
        error
    }
}

async fn detached<T: Send + 'static>(work: impl Future<Output = Result<T>> + Send + 'static) -> Result<T> {
    tokio::spawn(work).await.because(Reason::NodeUnavailable, "the node is ending")?
}

fn matches(contact: &Contact, query: &str) -> bool {
    let profile = &contact.profile;
    let skills =
        profile.card.iter().flat_map(|card| &card.skills).flat_map(|skill| [&skill.id, &skill.description]);
    let text = skills
        .fold(format!("{} {}", profile.agent, profile.name), |text, more| text + " " + more)
        .to_lowercase();
    query.split_whitespace().all(|word| text.contains(word))
}

fn not_allowed(peer: &str) -> Error {
    Reason::PeerNotAllowed.error(format!("the policy does not let this agent hire `{peer}`"))
}
