//! A2A 0.3 over JSON-RPC, as a translation: its parameters become 1.0's, and 1.0's results become its.

mod content;
mod request;
mod task;

use proxenos_proto::words;

pub use self::request::{PushConfig, PushConfigRef, SendRequest};
pub use self::task::Event;
use crate::rpc::Method;

/// The version that is translated.
pub const VERSION: &str = "0.3";

/// The operation that 0.3 calls `name`.
pub fn method(name: &str) -> Option<Method> {
    Some(match name {
        "message/send" => Method::Send,
        "message/stream" => Method::Stream,
        "tasks/get" => Method::Get,
        "tasks/cancel" => Method::Cancel,
        "tasks/resubscribe" => Method::Subscribe,
        "tasks/pushNotificationConfig/set" => Method::CreatePush,
        "tasks/pushNotificationConfig/get" => Method::GetPush,
        "tasks/pushNotificationConfig/list" => Method::ListPush,
        "tasks/pushNotificationConfig/delete" => Method::DeletePush,
        "agent/getAuthenticatedExtendedCard" => Method::ExtendedCard,
        _ => return None,
    })
}

words! {
    /// What an object says that it is. Its other members say so too, so this is written and never read.
    enum Kind {
        Text = "text",
        File = "file",
        Data = "data",
        Message = "message",
        Task = "task",
        StatusUpdate = "status-update",
        ArtifactUpdate = "artifact-update",
    }
}
