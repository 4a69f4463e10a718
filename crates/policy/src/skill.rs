//! What an agent offers to others, and whom it may hire.

use std::fmt;
use std::path::PathBuf;
use std::str::FromStr;
use std::sync::Arc;
use std::time::Duration;

use http::uri::PathAndQuery;
use proxenos_proto::money::Usd;
use proxenos_proto::text::Invalid;
use proxenos_proto::words;

use crate::device::Device;
use crate::{Policy, Url};

/// How long a peer may stay silent, unless the file says otherwise.
pub(crate) const NO_RESPONSE_AFTER: Duration = Duration::from_secs(15 * 60);
/// The default size of a task's files in MiB, and the largest.
pub(crate) const MAX_FILE_MB: u64 = 4096;

/// Something that others may ask of an agent.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Skill {
    /// Lower-case letters, digits, `_` and `-`. Unique.
    pub id: String,
    /// What it does, for callers. May be empty.
    pub description: String,
    /// Whether it takes the tasks that name no skill. At most one does.
    pub is_default: bool,
    /// Whether strangers may use it.
    pub is_public: bool,
    /// Whether interrupted work may be run again.
    pub is_idempotent: bool,
    /// The price of a task, unless it is free.
    pub price: Option<Usd>,
    /// Limits on its callers.
    pub quota: Quota,
    /// What does the work.
    pub backend: Backend,
}

/// Limits on a skill's callers. None of them is zero.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Quota {
    /// Tasks from one caller in a minute. Without it, only strangers are limited.
    pub per_caller_per_minute: Option<u32>,
    /// Tasks at once.
    pub max_in_flight: u32,
    /// The size of all files of one task, in each direction.
    pub max_file_bytes: u64,
}

/// What does a skill's work.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Backend {
    /// A program in a fresh sandbox, under a policy that inherits nothing from the agent's.
    Run(Arc<Policy>),
    /// A local service that is posted the arguments.
    Service(Endpoint),
    /// A local A2A agent that is handed the task.
    A2a(Endpoint),
    /// A model that answers the task.
    Model(Chat),
    /// One value of a device.
    Device(Device),
}

/// A model behind a skill.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Chat {
    /// Its name.
    pub model: String,
    /// Its instructions.
    pub prompt: Option<String>,
    /// The most that one answer may have.
    pub max_output_tokens: u32,
    /// The policy of its calls: the one API that has the model, the caps, and the time limit.
    pub policy: Arc<Policy>,
}

/// A local server behind a skill.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Endpoint {
    /// Where it listens.
    pub address: Address,
    /// The host's variable that holds a bearer token.
    pub secret_ref: Option<String>,
    /// The user that it must run as, by name or number.
    pub expected_user: Option<String>,
    /// The group that may share its socket. Only for a Unix socket.
    pub socket_group: Option<String>,
    /// How long it may take over one turn of a task.
    pub time_limit: Duration,
}

/// Where a local server listens.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Address {
    /// Written `unix:///run/x.sock`, or `unix:///run/x.sock:/path`.
    Unix {
        /// The socket's absolute path.
        socket: PathBuf,
        /// The path of requests, from `/`.
        path: String,
    },
    /// An http or https URL.
    Tcp(Url),
}

words! {
    /// What becomes of a stranger's task, unless it is for a public skill.
    #[derive(Default)]
    pub enum InboundPolicy {
        /// It is refused.
        #[default]
        Closed = "closed",
        /// It waits for a person.
        Approve = "approve",
        /// It is taken.
        Open = "open",
    }
}

/// Whom an agent may hire.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Delegation {
    /// Local names, ids, or `*`. With no list a run hires nobody, and a caller outside any sandbox anyone.
    pub to: Option<Vec<String>>,
    /// The price of a task above which a person decides.
    pub auto_pay_up_to: Usd,
    /// How long a peer may stay silent. `None` is for ever.
    pub no_response_after: Option<Duration>,
}

impl Policy {
    /// The skill that takes a task: the one it names, else the default one, else the only one.
    pub fn skill_for(&self, named: Option<&str>) -> Option<&Skill> {
        match (named, &self.skills[..]) {
            (Some(id), skills) => skills.iter().find(|skill| skill.id == id),
            (None, [only]) => Some(only),
            (None, skills) => skills.iter().find(|skill| skill.is_default),
        }
    }

    /// Whom a run of it may hire: local names, ids, or `*`.
    pub fn hires(&self) -> &[String] {
        self.delegation.as_ref().and_then(|delegation| delegation.to.as_deref()).unwrap_or_default()
    }

    /// How long a peer may stay silent. `None` is for ever.
    pub fn no_response_after(&self) -> Option<Duration> {
        self.delegation.as_ref().map_or(Some(NO_RESPONSE_AFTER), |delegation| delegation.no_response_after)
    }
}

impl Skill {
    /// How long one turn of its work may take.
    pub fn time_limit(&self) -> Option<Duration> {
        match &self.backend {
            Backend::Run(policy) | Backend::Model(Chat { policy, .. }) => policy.time_limit,
            Backend::Service(endpoint) | Backend::A2a(endpoint) => Some(endpoint.time_limit),
            Backend::Device(device) => Some(device.time_limit),
        }
    }

    /// The policy of its runs, if it is a program.
    pub fn policy(&self) -> Option<&Arc<Policy>> {
        match &self.backend {
            Backend::Run(policy) => Some(policy),
            _ => None,
        }
    }
}

impl Default for Quota {
    fn default() -> Self {
        Quota { per_caller_per_minute: None, max_in_flight: 16, max_file_bytes: MAX_FILE_MB << 20 }
    }
}

impl FromStr for Address {
    type Err = Invalid;

    fn from_str(text: &str) -> Result<Self, Invalid> {
        let Some(rest) = text.strip_prefix("unix://") else { return text.parse().map(Address::Tcp) };
        let (socket, path) = rest.find(":/").map_or((rest, "/"), |at| (&rest[..at], &rest[at + 1..]));
        if !socket.starts_with('/') || socket.ends_with('/') {
            return Err(Invalid(format!("`{socket}` is not the absolute path of a socket")));
        }
        // The path is not quoted, since it may hold a token.
        match path.parse::<PathAndQuery>() {
            Ok(path) => Ok(Address::Unix { socket: socket.into(), path: path.to_string() }),
            Err(cause) => Err(Invalid(format!("what follows the socket is not a request's path: {cause}"))),
        }
    }
}

/// Without the path of requests, which may hold a token.
impl fmt::Display for Address {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Address::Unix { socket, .. } => socket.display().fmt(f),
            Address::Tcp(url) => url.target.fmt(f),
        }
    }
}
