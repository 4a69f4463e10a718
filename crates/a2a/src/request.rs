//! The parameters of each operation, and the answers that are lists.

use jiff::Timestamp;
use proxenos_proto::wire::State;
use serde::{Deserialize, Serialize};

use crate::metadata::{self, Metadata};
use crate::protojson::{self, is_default, non_empty, or_default, scalar};
use crate::{Message, Task};

/// Of `SendMessage` and `SendStreamingMessage`.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct SendRequest {
    /// What is said.
    pub message: Message,
    /// How to answer.
    #[serde(default, deserialize_with = "or_default", skip_serializing_if = "is_default")]
    pub configuration: Configuration,
    /// Whatever the client attached.
    #[serde(default, deserialize_with = "metadata::object", skip_serializing_if = "Option::is_none")]
    pub metadata: Metadata,
}

/// How a client wants its message answered.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct Configuration {
    /// Where to post the task's events.
    #[serde(alias = "task_push_notification_config", skip_serializing_if = "Option::is_none")]
    pub task_push_notification_config: Option<PushConfig>,
    /// The most messages to show, counted from the latest.
    #[serde(alias = "history_length", deserialize_with = "scalar", skip_serializing_if = "Option::is_none")]
    pub history_length: Option<usize>,
    /// Do not wait until the task ends or asks.
    #[serde(
        alias = "return_immediately",
        deserialize_with = "or_default",
        skip_serializing_if = "is_default"
    )]
    pub return_immediately: bool,
}

/// Of `GetTask`, `CancelTask` and `SubscribeToTask`.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct TaskRef {
    /// The task.
    pub id: String,
    /// The most messages to show, counted from the latest.
    #[serde(alias = "history_length", deserialize_with = "scalar", skip_serializing_if = "Option::is_none")]
    pub history_length: Option<usize>,
    /// Whatever the client attached to a cancel.
    #[serde(deserialize_with = "metadata::object", skip_serializing_if = "Option::is_none")]
    pub metadata: Metadata,
}

/// Of `ListTasks`.
#[derive(Debug, Clone, Default, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct ListTasks {
    /// Only this conversation's.
    #[serde(alias = "context_id", deserialize_with = "non_empty")]
    pub context_id: Option<String>,
    /// Only those in this state.
    #[serde(deserialize_with = "protojson::state::optional")]
    pub status: Option<State>,
    /// Only those whose status is no older than this.
    #[serde(alias = "status_timestamp_after")]
    pub status_timestamp_after: Option<Timestamp>,
    /// The most to give.
    #[serde(alias = "page_size", deserialize_with = "scalar")]
    pub page_size: Option<u32>,
    /// From the page before.
    #[serde(alias = "page_token", deserialize_with = "non_empty")]
    pub page_token: Option<String>,
    /// The most messages to show of each.
    #[serde(alias = "history_length", deserialize_with = "scalar")]
    pub history_length: Option<usize>,
    /// Whether to show their results.
    #[serde(alias = "include_artifacts", deserialize_with = "scalar")]
    pub include_artifacts: Option<bool>,
}

/// The answer to `ListTasks`.
#[derive(Debug, Clone, Default, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct TaskPage {
    /// The latest to change comes first.
    pub tasks: Vec<Task>,
    /// Empty on the last page.
    pub next_page_token: String,
    /// The most that a page holds.
    pub page_size: u32,
    /// How many match, on all pages.
    pub total_size: u64,
}

/// Where a task's events are posted.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct PushConfig {
    /// Its name within the task.
    #[serde(deserialize_with = "or_default")]
    pub id: String,
    /// The task.
    #[serde(alias = "task_id", deserialize_with = "or_default")]
    pub task_id: String,
    /// The client's webhook.
    pub url: String,
    /// Sent back in `X-A2A-Notification-Token`.
    #[serde(deserialize_with = "non_empty", skip_serializing_if = "Option::is_none")]
    pub token: Option<String>,
    /// Sent in `Authorization`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub authentication: Option<Authentication>,
}

/// The value of an `Authorization` header.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Authentication {
    /// Such as `Bearer`.
    pub scheme: String,
    /// What follows it.
    #[serde(deserialize_with = "non_empty", skip_serializing_if = "Option::is_none")]
    pub credentials: Option<String>,
}

/// Of the operations that get, list and delete push notification configs.
#[derive(Debug, Clone, Default, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct PushConfigRef {
    /// The task.
    #[serde(alias = "task_id")]
    pub task_id: String,
    /// The config.
    pub id: String,
}

/// The answer to `ListTaskPushNotificationConfigs`.
#[derive(Debug, Clone, Default, Serialize)]
pub struct PushConfigs {
    /// All of a task's.
    pub configs: Vec<PushConfig>,
}
