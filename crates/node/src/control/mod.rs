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

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
enum Command {
    /// Waits until the card is published, if the flag is set.
    Status(bool),
    /// The variables are for skills. They are kept in memory only.
    Configure(Option<Setup>, Vec<(OsString, OsString)>),
    Refresh,
    /// Asks this task's provider for the proof of its receipt.
    Prove(Id),
    /// Settles a fork of this peer, for the history with this fingerprint.
    Pin(AgentId, Hash),
    /// With the flag set, only a node that was started on demand ends.
    Down(bool),
    Send(Box<Request>),
    Say(Id, Role, Box<Body>),
    /// Waits past the requester's turn, if the flag is set.
    Wait(Id, Role, bool),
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
