//! The parameters that differ in 0.3.

use serde::{Deserialize, Serialize};

use super::content::Message;
use crate::metadata::{self, Metadata};
use crate::protojson::or_default;

/// Of `message/send` and `message/stream`.
#[derive(Debug, Deserialize)]
pub struct SendRequest {
    message: Message,
    #[serde(default, deserialize_with = "or_default")]
    configuration: Configuration,
    #[serde(default, deserialize_with = "metadata::object")]
    metadata: Metadata,
}

/// Where a task's events are posted.
#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct PushConfig {
    task_id: String,
    push_notification_config: Webhook,
}

/// Of the operations that get, list and delete such configs.
#[derive(Debug, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct PushConfigRef {
    id: String,
    push_notification_config_id: Option<String>,
}

#[derive(Debug, Default, Deserialize)]
#[serde(rename_all = "camelCase")]
struct Configuration {
    blocking: Option<bool>,
    history_length: Option<usize>,
    push_notification_config: Option<Webhook>,
}

#[derive(Debug, Serialize, Deserialize)]
struct Webhook {
    #[serde(default, deserialize_with = "or_default")]
    id: String,
    url: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    token: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    authentication: Option<Authentication>,
}

#[derive(Debug, Serialize, Deserialize)]
struct Authentication {
    schemes: Vec<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    credentials: Option<String>,
}

impl From<SendRequest> for crate::SendRequest {
    fn from(SendRequest { message, configuration: old, metadata }: SendRequest) -> Self {
        let configuration = crate::Configuration {
            task_push_notification_config: old.push_notification_config.map(Into::into),
            history_length: old.history_length,
            return_immediately: old.blocking == Some(false),
        };
        crate::SendRequest { message: message.into(), configuration, metadata }
    }
}

impl From<Webhook> for crate::PushConfig {
    fn from(Webhook { id, url, token, authentication }: Webhook) -> Self {
        let authentication = authentication.map(|Authentication { schemes, credentials }| {
            crate::Authentication { scheme: schemes.into_iter().next().unwrap_or_default(), credentials }
        });
        crate::PushConfig { id, task_id: String::new(), url, token, authentication }
    }
}

impl From<PushConfig> for crate::PushConfig {
    fn from(old: PushConfig) -> Self {
        crate::PushConfig { task_id: old.task_id, ..old.push_notification_config.into() }
    }
}

impl From<crate::PushConfig> for PushConfig {
    fn from(crate::PushConfig { id, task_id, url, token, authentication }: crate::PushConfig) -> Self {
        let authentication = authentication
            .map(|new| Authentication { schemes: vec![new.scheme], credentials: new.credentials });
        PushConfig { task_id, push_notification_config: Webhook { id, url, token, authentication } }
    }
}

impl From<PushConfigRef> for crate::PushConfigRef {
    fn from(old: PushConfigRef) -> Self {
        crate::PushConfigRef { task_id: old.id, id: old.push_notification_config_id.unwrap_or_default() }
    }
}
