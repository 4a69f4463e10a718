//! Turns what the agent says into entries of our task.

use std::time::Duration;

use proxenos_a2a::{Artifact, ArtifactUpdate, Event, StatusUpdate, Task};
use proxenos_net::off_thread;
use proxenos_proto::merkle::Hash;
use proxenos_proto::wire::{Body, Effect, Kind, State};
use proxenos_proto::{Because, Error, Reason, Result};
use serde::Serialize;
use tokio::sync::Notify;
use tokio::time::sleep;

use super::client::{Client, Events};
use super::question::Reference;
use crate::machine;
use crate::tables::papers::Remote;
use crate::work::Turn;

const FIRST_POLL: Duration = Duration::from_millis(5);
const SLOWEST_POLL: Duration = Duration::from_secs(1);
const POLL_RETRIES: u32 = 4;
/// What a requester takes in one task, less room for the status that ends it.
const MAX_LOG_BYTES: u64 = 56 << 20;
/// What a requester counts for an entry besides its content, at most.
const ENTRY_BYTES: u64 = 1024;

pub struct Relay<'a> {
    turn: &'a Turn<'a>,
    remote: &'a mut Remote,
    references: Vec<Reference>,
    /// Hears that the agent's task has a name.
    named: &'a Notify,
    /// Whether the agent has shown any work in this turn.
    has_worked: bool,
}

impl<'a> Relay<'a> {
    pub fn new(
        turn: &'a Turn<'a>,
        remote: &'a mut Remote,
        references: Vec<Reference>,
        named: &'a Notify,
    ) -> Self {
        if remote.is_open {
            named.notify_one();
        }
        Relay { turn, remote, references, named, has_worked: false }
    }

    /// Passes `events` on, and returns the status that ends the turn. If they end first, it polls for that.
    pub async fn follow(&mut self, client: &Client<'_>, mut events: Events<'_>) -> Result<Body> {
        let mut may_be_stale = self.remote.answered > 0 && events.is_stream();
        while let Some(event) = events.next().await {
            match event.map_err(|error| self.as_known(error))? {
                // A stream may open with the task as it stood before our message.
                Event::Task(task) if may_be_stale && task.status.state.is_interrupted() => {
                    task.artifacts.iter().for_each(|artifact| _ = self.is_news(artifact));
                }
                event => {
                    if let Some(last) = self.pass(event).await? {
                        return Ok(last);
                    }
                }
            }
            may_be_stale = false;
        }
        if !self.remote.is_open {
            return Err(Reason::SkillUnanswered.error("the agent's answer ended before it named a task"));
        }
        self.poll(client).await
    }

    async fn poll(&mut self, client: &Client<'_>) -> Result<Body> {
        let (mut pause, mut seen) = (FIRST_POLL, None);
        loop {
            sleep(pause).await;
            pause = SLOWEST_POLL.min(pause * 2);
            let mut task = self.look(client).await?;
            if !ends_turn(task.status.state) {
                // One that grows would be sent again each time.
                self.has_worked |= !std::mem::take(&mut task.artifacts).is_empty();
            }
            let status = Some(digest(&(&task.status, &task.metadata)));
            if std::mem::replace(&mut seen, status) != status
                && let Some(last) = self.pass(Event::Task(task)).await?
            {
                return Ok(last);
            }
        }
    }

    /// Reading changes nothing, so it can be tried again.
    async fn look(&self, client: &Client<'_>) -> Result<Task> {
        for _ in 0..POLL_RETRIES {
            match client.get(&self.remote.task).await {
                Ok(task) => return Ok(task),
                Err(_) => sleep(SLOWEST_POLL).await,
            }
        }
        client.get(&self.remote.task).await.because(Reason::SkillUnanswered, "lost sight of the agent's task")
    }

    /// Returns the entry instead, if it ends the turn.
    async fn pass(&mut self, mut event: Event) -> Result<Option<Body>> {
        self.note(&mut event);
        let mut body = self.stage(event).await?;
        if let Some(message) = &mut body.message {
            message.reference_task_ids =
                message.reference_task_ids.iter().filter_map(|id| self.our_name(id)).collect();
        }
        self.has_worked |= body.state == Some(State::Working) || !body.artifacts.is_empty();
        if let Some(state) = body.state.filter(|state| ends_turn(*state)) {
            return Ok(Some(self.conclude(state, body)));
        }
        if body.kind == Kind::Status {
            // Our task has been `working` since the turn began.
            body.state = Some(State::Working);
            if body.message.is_none() && body.metadata.is_none() && body.artifacts.is_empty() {
                return Ok(None);
            }
        }
        self.turn.node.apply(self.turn.live, machine::Event::Worked(body)).await.map(|()| None)
    }

    /// Keeps track of the agent's task, and takes out of a whole one the artifacts that were passed on before.
    fn note(&mut self, event: &mut Event) {
        let (id, context, has_ended) = match event {
            Event::Message(_) => return,
            Event::Task(Task { id, context_id, status, artifacts, .. }) => {
                artifacts.retain(|artifact| self.is_news(artifact));
                (id, context_id, status.state.is_final())
            }
            Event::StatusUpdate(StatusUpdate { task_id, context_id, status, .. }) => {
                (task_id, context_id, status.state.is_final())
            }
            Event::ArtifactUpdate(ArtifactUpdate { task_id, context_id, artifact, append, .. }) => {
                self.remote
                    .artifacts
                    .insert(artifact.artifact_id.clone(), (!*append).then(|| digest(artifact)));
                (task_id, context_id, false)
            }
        };
        (self.remote.task, self.remote.context, self.remote.is_open) =
            (id.clone(), context.clone(), !has_ended);
        self.named.notify_one();
    }

    fn is_news(&mut self, artifact: &Artifact) -> bool {
        let now = Some(digest(artifact));
        self.remote.artifacts.insert(artifact.artifact_id.clone(), now) != Some(now)
    }

    /// Stores the event's files, and counts all of it against the task's limits.
    async fn stage(&mut self, event: Event) -> Result<Body> {
        let files = self.turn.node.agent.files.clone();
        let body =
            off_thread(move || event.into_body(&mut |bytes: &[u8]| files.stage(bytes, |_| {}))).await?;
        self.remote.file_bytes += body.file_bytes();
        self.remote.log_bytes += ENTRY_BYTES + serde_json::to_vec(&body).map_or(0, |text| text.len() as u64);
        let excess = if self.remote.file_bytes > self.turn.skill.quota.max_file_bytes {
            Reason::FilesTooLarge.error("the agent's files are over the skill's quota")
        } else if self.remote.log_bytes > MAX_LOG_BYTES {
            Reason::MessageTooLarge.error("the agent has said more than one task can hold")
        } else {
            return Ok(body);
        };
        self.turn.node.agent.files.unstage(body.files());
        Err(excess)
    }

    /// A task that this peer has not named may be another's, and is left out.
    fn our_name(&self, theirs: &str) -> Option<String> {
        let named = self.references.iter().find(|task| task.theirs == theirs).map(|task| task.ours);
        named.or((theirs == self.remote.task).then_some(self.turn.live.head.id)).map(|id| id.to_string())
    }

    fn conclude(&mut self, state: State, body: Body) -> Body {
        let (state, effect, reason) = match state {
            State::Completed => (state, Some(Effect::Ok), None),
            State::Failed => (state, Some(Effect::Failed), Some(Reason::SkillFailed)),
            State::Canceled => (state, Some(Effect::Unverified), Some(Reason::TaskCanceled)),
            // A2A lets an agent reject a task that it has worked on. To us the word means that nothing happened.
            State::Rejected if self.has_worked => {
                (State::Failed, Some(Effect::Unverified), Some(Reason::SkillFailed))
            }
            State::Rejected => (state, Some(Effect::Unavailable), None),
            _ => {
                self.remote.answered = self.turn.asked.last().map_or(0, |entry| entry.seq);
                (state, None, None)
            }
        };
        Body { state: Some(state), effect, reason: reason.map(Into::into), ..body }
    }

    /// An error says what came of the work only if the agent has no task that could go on.
    fn as_known(&self, error: Error) -> Error {
        match error.reason {
            Reason::InputUnsupported | Reason::SkillFailed if self.remote.is_open => {
                Reason::SkillUnanswered.error(error.message)
            }
            _ => error,
        }
    }
}

fn ends_turn(state: State) -> bool {
    state.is_final() || state.is_interrupted()
}

fn digest(value: &impl Serialize) -> Hash {
    Hash::of(&[&serde_json::to_vec(value).unwrap_or_default()])
}
