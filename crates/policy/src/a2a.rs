//! Constle's declared peers: the agents that a run may call, and that may call it.

use std::fmt;
use std::str::FromStr;

use proxenos_proto::host::{Host, Target, parse_port};
use proxenos_proto::key::DidKey;
use proxenos_proto::text::Invalid;
use proxenos_proto::url::Url;

/// The `a2a` section. The default has no peers.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct A2a {
    /// Where the host takes the peers' calls, if it does.
    pub listen: Option<Listen>,
    /// Each has a name and a key of its own.
    pub peers: Vec<Peer>,
}

/// An agent that is known by its key.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Peer {
    /// What the agent and the journal call it.
    pub name: String,
    /// The key that signs all it says.
    pub did: DidKey,
    /// Where it listens. The agent is never told.
    pub endpoint: Url,
}

/// A port of the host. Written `HOST:PORT`, or `:PORT` for every address.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Listen {
    /// The one address, or a name for it.
    pub host: Option<Host>,
    /// The TCP port, never 0.
    pub port: u16,
}

impl A2a {
    /// The peer that the agent calls `name`.
    pub fn named(&self, name: &str) -> Option<&Peer> {
        self.peers.iter().find(|peer| peer.name == name)
    }
}

impl FromStr for Listen {
    type Err = Invalid;

    fn from_str(text: &str) -> Result<Self, Invalid> {
        match text.strip_prefix(':') {
            Some(port) => Ok(Listen { host: None, port: parse_port(port)? }),
            None => text.parse().map(|Target { host, port }| Listen { host: Some(host), port }),
        }
    }
}

impl fmt::Display for Listen {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.host.iter().try_for_each(|host| host.fmt(f))?;
        write!(f, ":{}", self.port)
    }
}
