//! Tasks, and the events that a stream tells of them.

use jiff::Timestamp;
use proxenos_proto::Result;
use proxenos_proto::wire::{Body, Kind, State};
use serde::{Deserialize, Serialize};

use crate::metadata::{self, Metadata};
use crate::protojson::{self, is_default, or_default};
use crate::{Artifact, Message, Stage};

/// A task, as it stands.
#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Task {
    /// The server's name for it.
    pub id: String,
    /// Its conversation.
    #[serde(default, alias = "context_id", deserialize_with = "or_default")]
    pub context_id: String,
    /// Where it is.
    pub status: Status,
    /// Its result so far.
    #[serde(default, deserialize_with = "or_default", skip_serializing_if = "Vec::is_empty")]
    pub artifacts: Vec<Artifact>,
    /// What was said, oldest first.
    #[serde(default, deserialize_with = "or_default", skip_serializing_if = "Vec::is_empty")]
    pub history: Vec<Message>,
    /// Whatever the server attached.
    #[serde(default, deserialize_with = "metadata::object", skip_serializing_if = "Option::is_none")]
    pub metadata: Metadata,
}

/// Where a task is.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Status {
    /// Its state.
    #[serde(with = "protojson::state")]
    pub state: State,
    /// What the server says of that.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub message: Option<Message>,
    /// Since when.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub timestamp: Option<Timestamp>,
}

/// An item of a stream, and the body of a push notification. `SendMessage` answers with one of the first two.
#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Event {
    /// All of a task.
    Task(Task),
    /// An answer that needs no task.
    Message(Message),
    /// A new status.
    #[serde(alias = "status_update")]
    StatusUpdate(StatusUpdate),
    /// More of the result.
    #[serde(alias = "artifact_update")]
    ArtifactUpdate(ArtifactUpdate),
}

/// A task has a new status.
#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct StatusUpdate {
    /// The task.
    #[serde(alias = "task_id")]
    pub task_id: String,
    /// Its conversation.
    #[serde(default, alias = "context_id", deserialize_with = "or_default")]
    pub context_id: String,
    /// The status.
    pub status: Status,
    /// Whatever the server attached.
    #[serde(default, deserialize_with = "metadata::object", skip_serializing_if = "Option::is_none")]
    pub metadata: Metadata,
}

/// A task has more of its result.
#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct ArtifactUpdate {
    /// The task.
    #[serde(alias = "task_id")]
    pub task_id: String,
    /// Its conversation.
    #[serde(default, alias = "context_id", deserialize_with = "or_default")]
    pub context_id: String,
    /// It replaces an earlier one with its id.
    pub artifact: Artifact,
    /// It adds to that one instead.
    #[serde(default, deserialize_with = "or_default", skip_serializing_if = "is_default")]
    pub append: bool,
    /// Nothing more will be added to it.
    #[serde(default, alias = "last_chunk", deserialize_with = "or_default")]
    #[serde(skip_serializing_if = "is_default")]
    pub last_chunk: bool,
    /// Whatever the server attached.
    #[serde(default, deserialize_with = "metadata::object", skip_serializing_if = "Option::is_none")]
    pub metadata: Metadata,
}

impl Event {
    /// The provider's entry that says the same. Its effect and reason are for the caller to add.
    ///
    /// A task gives its status with all of its artifacts. A bare message completes the task.
    pub fn into_body(self, stage: &mut impl Stage) -> Result<Body> {
        let (said, artifacts, body) = match self {
            Event::Task(Task { status, artifacts, metadata, .. }) => {
                (status.message, artifacts, Body { metadata, ..Body::status(status.state, None, None) })
            }
            Event::Message(message) => {
                (Some(message), Vec::new(), Body::status(State::Completed, None, None))
            }
            Event::StatusUpdate(StatusUpdate { status, metadata, .. }) => {
                (status.message, Vec::new(), Body { metadata, ..Body::status(status.state, None, None) })
            }
            Event::ArtifactUpdate(ArtifactUpdate { artifact, append, last_chunk, metadata, .. }) => {
                let body = Body { kind: Kind::Artifact, append, last_chunk, metadata, ..Body::default() };
                (None, vec![artifact], body)
            }
        };
        Ok(Body {
            message: said.map(|message| message.into_wire(stage)).transpose()?,
            artifacts: artifacts.into_iter().map(|each| each.into_wire(stage)).collect::<Result<_>>()?,
            ..body
        })
    }
}
