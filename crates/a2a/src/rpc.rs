//! The JSON-RPC binding's envelopes.

use proxenos_proto::words;
use serde::{Deserialize, Serialize};
use serde_json::Value;

words! {
    /// An operation.
    pub enum Method {
        /// Starts a task, or adds to one.
        Send = "SendMessage",
        /// The same, answered with a stream.
        Stream = "SendStreamingMessage",
        /// Reads a task.
        Get = "GetTask",
        /// Reads a page of tasks.
        List = "ListTasks",
        /// Calls a task off.
        Cancel = "CancelTask",
        /// Streams a task that is under way.
        Subscribe = "SubscribeToTask",
        /// Has a task's events posted to a URL.
        CreatePush = "CreateTaskPushNotificationConfig",
        /// Reads one such config.
        GetPush = "GetTaskPushNotificationConfig",
        /// Reads all of a task's.
        ListPush = "ListTaskPushNotificationConfigs",
        /// Removes one.
        DeletePush = "DeleteTaskPushNotificationConfig",
        /// Reads the card that is for authenticated clients.
        ExtendedCard = "GetExtendedAgentCard",
    }
}

words! {
    /// The version of JSON-RPC.
    pub enum Version {
        /// The only one.
        V2 = "2.0",
    }
}

/// A call.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Request<P> {
    /// Always 2.0.
    pub jsonrpc: Version,
    /// Comes back in each response.
    #[serde(default)]
    pub id: Value,
    /// The operation.
    pub method: String,
    /// Its parameters.
    pub params: Option<P>,
}

/// An answer, or one item of a stream. It has a result or an error.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Response<T> {
    /// Always 2.0.
    pub jsonrpc: Version,
    /// The request's.
    #[serde(default)]
    pub id: Value,
    /// What came of it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub result: Option<T>,
    /// Why nothing did.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub error: Option<Fault>,
}

/// An error. [`ErrorKind::from_code`](crate::ErrorKind::from_code) names its code.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Fault {
    /// Its kind.
    pub code: i64,
    /// What happened.
    #[serde(default)]
    pub message: String,
    /// Its details.
    #[serde(default)]
    pub data: Value,
}

impl<P> Request<P> {
    /// A call that has its HTTP request to itself, so that any id will do.
    pub fn new(method: Method, params: P) -> Self {
        Request { jsonrpc: Version::V2, id: 1.into(), method: method.to_string(), params: Some(params) }
    }
}

impl<T> Response<T> {
    /// The answer to the request with this `id`.
    pub fn new(id: Value, outcome: Result<T, Fault>) -> Self {
        let (result, error) = match outcome {
            Ok(result) => (Some(result), None),
            Err(fault) => (None, Some(fault)),
        };
        Response { jsonrpc: Version::V2, id, result, error }
    }
}
