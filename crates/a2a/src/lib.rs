//! A2A 1.0 as JSON, for both clients and servers, and its mapping to the entries of a task. No I/O.
//!
//! The mapping loses nothing. A `raw` part becomes a file and comes back as `raw`, through closures that
//! the caller gives. Data and metadata keep their exact text.

mod card;
mod error;
pub mod legacy;
mod message;
pub mod metadata;
mod protojson;
mod request;
pub mod rpc;
pub mod signature;
mod task;
#[cfg(test)]
mod tests;

pub use card::{AgentCard, Capabilities, Interface, Skill};
pub use error::{Error, ErrorKind};
pub use message::{Artifact, Message, Part, Read, Role, Stage};
pub use request::{
    Authentication, Configuration, ListTasks, PushConfig, PushConfigRef, PushConfigs, SendRequest, TaskPage,
    TaskRef,
};
pub use task::{ArtifactUpdate, Event, Status, StatusUpdate, Task};

/// The version that these types are of.
pub const VERSION: &str = "1.0";
/// The header that names a request's version.
pub const VERSION_HEADER: &str = "a2a-version";
/// Where an agent's card is, below its base URL.
pub const CARD_PATH: &str = "/.well-known/agent-card.json";
