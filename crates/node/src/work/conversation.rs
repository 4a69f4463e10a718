//! What one peer has asked and been told before by one skill, under the same context id.

use proxenos_proto::Result;
use proxenos_proto::bytes::Id;
use proxenos_proto::merkle::Hash;
use proxenos_proto::wire::{Effect, State};
use serde::Serialize;

use super::Turn;
use crate::tables::tasks::Head;
use crate::{Agent, Dossier};

const MAX_TASKS: u32 = 50;
const MAX_BYTES: usize = 256 << 10;

/// The latest tasks that were worked on to an end, the oldest first.
pub struct Conversation(pub Vec<Earlier>);

/// One of them, without its files.
#[derive(Serialize)]
pub struct Earlier {
    task: Id,
    pub state: State,
    pub request: String,
    pub result: Option<String>,
}

impl Conversation {
    pub fn before(turn: &Turn) -> Result<Conversation> {
        let tasks = turn.node.agent.conversation(&turn.live.head, MAX_TASKS)?;
        let mut room = MAX_BYTES;
        let fits =
            |earlier: &Earlier| room.checked_sub(earlier.line().len()).map(|left| room = left).is_some();
        let mut latest: Vec<_> = tasks.iter().rev().filter_map(Earlier::of).take_while(fits).collect();
        latest.reverse();
        Ok(Conversation(latest))
    }

    /// As JSON Lines.
    pub fn lines(&self) -> String {
        self.0.iter().map(Earlier::line).collect()
    }
}

impl Earlier {
    /// A task that was refused, or that still waits for approval, must not reach a skill this way.
    fn of(task: &Dossier) -> Option<Earlier> {
        let view = task.view();
        view.effect.filter(|effect| *effect != Effect::Unavailable)?;
        Some(Earlier { task: view.id, state: view.state, request: view.request?, result: view.result })
    }

    fn line(&self) -> String {
        serde_json::to_string(self).unwrap_or_default() + "\n"
    }
}

/// What a backend is told for a name that the peer chose. No peer can choose one that gives another's.
pub fn derived(purpose: &str, agent: &Agent, head: &Head, name: &str) -> String {
    let text = format!("proxenos/v1/{purpose}\n{}\n{}\n{name}", agent.id(), head.peer);
    Hash::of(&[text.as_bytes()]).to_string()[..32].into()
}

/// A backend's name for the task's conversation. Two skills that share a server do not share one.
pub fn id(agent: &Agent, head: &Head) -> String {
    let skill = head.skill.as_deref().unwrap_or_default();
    derived("conversation", agent, head, &format!("{skill} {}", head.context))
}
