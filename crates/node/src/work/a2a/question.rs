//! The requester's message as the agent gets it: whole, but with no name in it that the peer chose.

use proxenos_a2a::{Message, SendRequest, metadata};
use proxenos_net::off_thread;
use proxenos_proto::bytes::Id;
use proxenos_proto::wire::{FileRef, Role};
use proxenos_proto::{Reason, Result};

use crate::tables::papers::{self, Remote};
use crate::tables::tasks;
use crate::work::{Turn, conversation};

/// A2A carries files inside its JSON, so they pass through memory.
const MAX_FILE_BYTES: u64 = 16 << 20;
const MAX_REFERENCES: usize = 64;

pub struct Question {
    pub request: SendRequest,
    pub references: Vec<Reference>,
}

/// One task, by both of its names.
pub struct Reference {
    pub ours: Id,
    pub theirs: String,
}

impl Question {
    /// For the last entry of `turn`. The error's code is fit for the requester.
    pub async fn of(turn: &Turn<'_>, remote: &Remote) -> Result<Question> {
        let (agent, head) = (&turn.node.agent, &turn.live.head);
        let entry = turn.asked.last().cloned().ok_or(Reason::SkillUnavailable)?;
        if entry.body.file_bytes() > MAX_FILE_BYTES {
            let message =
                format!("an A2A agent takes at most {} MiB of files in a message", MAX_FILE_BYTES >> 20);
            return Err(Reason::FilesTooLarge.error(message));
        }
        let (seq, metadata) = (entry.seq, metadata::foreign(&entry.body.metadata));
        let (files, task) = (agent.files.clone(), head.clone());
        let mut message = off_thread(move || {
            let mut read = |file: &FileRef| {
                let mut bytes = Vec::new();
                files.blob(&task, file).copy_to(&mut bytes, |_| {}).map(|()| bytes)
            };
            let said = entry.body.message.as_ref().ok_or(Reason::MessageMalformed)?;
            Message::from_wire(said, proxenos_a2a::Role::User, &mut read)
        })
        .await?;

        let named = message.reference_task_ids.iter().take(MAX_REFERENCES).filter_map(|id| id.parse().ok());
        let references =
            named.filter_map(|id| reference(turn, id).transpose()).collect::<Result<Vec<_>>>()?;
        message.reference_task_ids = references.iter().map(|task| task.theirs.clone()).collect();
        // An agent may answer a message id that it has seen before with the task that it made then.
        message.message_id = conversation::derived("message", agent, head, &format!("{} {seq}", head.id));
        (message.task_id, message.context_id) = if remote.answered > 0 {
            (Some(remote.task.clone()), Some(remote.context.clone()).filter(|id| !id.is_empty()))
        } else {
            (None, Some(conversation::id(agent, head)))
        };
        Ok(Question { request: SendRequest { message, metadata, ..SendRequest::default() }, references })
    }
}

/// `None` unless `ours` is a task that this peer gave to this skill.
fn reference(turn: &Turn, ours: Id) -> Result<Option<Reference>> {
    let (agent, head) = (&turn.node.agent, &turn.live.head);
    agent.store.read(|sql| {
        let task = tasks::by_id(sql, agent, ours, Role::Provider)?;
        let Some(task) = task.filter(|task| task.head.peer == head.peer && task.head.skill == head.skill)
        else {
            return Ok(None);
        };
        let theirs = papers::read(sql, &task.head)?.remote.map(|remote| remote.task);
        Ok(theirs.filter(|id| !id.is_empty()).map(|theirs| Reference { ours, theirs }))
    })
}
