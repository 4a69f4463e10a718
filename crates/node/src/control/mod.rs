//! How the operator's commands reach a node: one request and its answers, as lines of JSON on a Unix socket.
//!
//! The socket is in the home, which no sandbox sees, and the node checks the user at the other end.

mod client;
mod seat;
mod server;

use std::ffi::OsString;

use proxenos_proto::Error;
use proxenos_proto::bytes::Id;
use proxenos_proto::identity::AgentId;
use proxenos_proto::merkle::Hash;
use proxenos_proto::wire::{Body, Role};
use serde::{Deserialize, Serialize};

pub use self::client::Client;
pub use self::seat::{Listener, Place, Seat};
pub use self::server::Server;
use crate::{Request, Setup, Status, Update};

/// The size of the largest line: a message or an Agentfile, escaped.
const MAX_LINE: u64 = 32 << 20;

/// A command may be of a later version than the node, so each has named fields, which can be added to.
#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
enum Command {
    Status {
        once_published: bool,
    },
    /// The variables are for skills. They are kept in memory only.
    Configure {
        setup: Option<Setup>,
        variables: Vec<(OsString, OsString)>,
    },
    Refresh {},
    /// Asks the task's provider for the proof of its receipt.
    Prove {
        task: Id,
    },
    /// Settles a fork, for the history with the fingerprint `chosen`.
    Pin {
        peer: AgentId,
        chosen: Hash,
    },
    Down {
        only_on_demand: bool,
    },
    Send(Box<Request>),
    Say {
        task: Id,
        role: Role,
        body: Box<Body>,
    },
    Wait {
        task: Id,
        role: Role,
        until_end: bool,
    },
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
enum Answer {
    /// More answers follow this one.
    Update(Update),
    Done,
    Task(Id),
    Status(Status),
    Failed(Error),
}
