//! Tasks and their events in 0.3.

use jiff::Timestamp;
use proxenos_proto::wire::State;
use serde::Serialize;

use super::Kind;
use super::content::{Artifact, Message};
use crate::metadata::Metadata;

/// A task, a message or an update.
#[derive(Debug, Serialize)]
pub struct Event(Shape);

#[derive(Debug, Serialize)]
#[serde(untagged, rename_all_fields = "camelCase")]
enum Shape {
    Message(Message),
    Task {
        kind: Kind,
        id: String,
        context_id: String,
        status: Status,
        #[serde(skip_serializing_if = "Vec::is_empty")]
        artifacts: Vec<Artifact>,
        #[serde(skip_serializing_if = "Vec::is_empty")]
        history: Vec<Message>,
        #[serde(skip_serializing_if = "Option::is_none")]
        metadata: Metadata,
    },
    StatusUpdate {
        kind: Kind,
        task_id: String,
        context_id: String,
        status: Status,
        r#final: bool,
        #[serde(skip_serializing_if = "Option::is_none")]
        metadata: Metadata,
    },
    ArtifactUpdate {
        kind: Kind,
        task_id: String,
        context_id: String,
        artifact: Artifact,
        append: bool,
        last_chunk: bool,
        #[serde(skip_serializing_if = "Option::is_none")]
        metadata: Metadata,
    },
}

#[derive(Debug, Serialize)]
struct Status {
    state: State,
    #[serde(skip_serializing_if = "Option::is_none")]
    message: Option<Message>,
    #[serde(skip_serializing_if = "Option::is_none")]
    timestamp: Option<Timestamp>,
}

impl Event {
    /// `event` in 0.3's words, in which a status says whether it `is_last` in its stream.
    pub fn new(event: crate::Event, is_last: bool) -> Event {
        Event(match event {
            crate::Event::Message(message) => Shape::Message(message.into()),
            crate::Event::Task(task) => Shape::Task {
                kind: Kind::Task,
                id: task.id,
                context_id: task.context_id,
                status: task.status.into(),
                artifacts: task.artifacts.into_iter().map(Into::into).collect(),
                history: task.history.into_iter().map(Into::into).collect(),
                metadata: task.metadata,
            },
            crate::Event::StatusUpdate(update) => Shape::StatusUpdate {
                kind: Kind::StatusUpdate,
                task_id: update.task_id,
                context_id: update.context_id,
                status: update.status.into(),
                r#final: is_last,
                metadata: update.metadata,
            },
            crate::Event::ArtifactUpdate(update) => Shape::ArtifactUpdate {
                kind: Kind::ArtifactUpdate,
                task_id: update.task_id,
                context_id: update.context_id,
                artifact: update.artifact.into(),
                append: update.append,
                last_chunk: update.last_chunk,
                metadata: update.metadata,
            },
        })
    }
}

impl From<crate::Status> for Status {
    fn from(crate::Status { state, message, timestamp }: crate::Status) -> Self {
        Status { state, message: message.map(Into::into), timestamp }
    }
}
