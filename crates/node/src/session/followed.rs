//! One of a session's tasks, and the ways to wait for it.

use std::sync::Arc;

use proxenos_proto::Result;
use proxenos_proto::bytes::Id;
use proxenos_proto::identity::AgentId;
use proxenos_proto::wire::{Role, State};

use crate::driver::Live;
use crate::tables::tasks::Snapshot;
use crate::{Dossier, Node};

/// A task that is being watched. It shows only what is on disk.
pub struct Followed {
    pub(super) node: Arc<Node>,
    pub(super) live: Arc<Live>,
}

impl Followed {
    /// The task's id.
    pub fn id(&self) -> Id {
        self.live.head.id
    }

    /// Our side.
    pub fn role(&self) -> Role {
        self.live.head.role
    }

    /// The other side.
    pub fn peer(&self) -> AgentId {
        self.live.head.peer
    }

    /// Where it is.
    pub fn state(&self) -> State {
        self.live.task().state()
    }

    /// The task as it is now.
    pub fn dossier(&self) -> Result<Dossier> {
        let (agent, task) =
            (&self.node.agent, Snapshot { head: self.live.head.clone(), task: self.live.task() });
        agent.store.read(|sql| Dossier::whole(sql, agent, task))
    }

    /// Returns once the task has ended or waits for us, with all of its files here.
    pub async fn settled(&self) {
        self.live.until(|task| task.is_settled()).await;
    }

    /// Returns once no price waits to be approved.
    pub async fn decided(&self) {
        self.live.until(|task| task.unpaid().is_none()).await;
    }

    /// Returns once it has ended, with all of its files here.
    pub async fn ended(&self) {
        self.live.until(|task| task.is_settled() && task.facts.state.is_final()).await;
    }

    /// Returns once the task has changed since `seen`, and brings that up to date. Only new entries are read.
    pub async fn advance(&self, seen: &mut Dossier) -> Result<()> {
        let task = self.live.until(|task| task.version > seen.version()).await;
        self.node.agent.store.read(|sql| seen.advance(sql, task))
    }
}
