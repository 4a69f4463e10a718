//! Names for what a program tried, short enough to record whatever it sent.

use std::fmt;

use proxenos_policy::Provider;
use proxenos_proto::host::Target;
use proxenos_proto::text::clip;
use serde::Serialize;

use crate::PeerAttempt;

/// No longer name of a model or tool is allowed, and no longer name or path is recorded in full.
pub(crate) const MAX_NAME_BYTES: usize = 256;

/// What a program tried.
#[derive(Debug, Clone, PartialEq, Eq, Serialize)]
#[serde(untagged)]
pub enum Attempt {
    /// To reach a host.
    Network {
        /// The name or address. From a DNS question it can be any text.
        host: String,
        /// The port, unless the attempt ended at the look-up.
        #[serde(skip_serializing_if = "Option::is_none")]
        port: Option<u16>,
        /// How it tried.
        protocol: Protocol,
    },
    /// To send a request to an inspected host.
    Request {
        /// The name or address.
        host: String,
        /// The port.
        port: u16,
        /// The method.
        method: String,
        /// The methods that it asks the server to assume instead.
        #[serde(skip_serializing_if = "Vec::is_empty")]
        overrides: Vec<String>,
        /// The path, without its query.
        path: String,
    },
    /// To call a model API.
    Model {
        /// The API's dialect.
        provider: Provider,
        /// The model, if the request got as far as naming one.
        #[serde(skip_serializing_if = "Option::is_none")]
        model: Option<String>,
    },
    /// To call an MCP server.
    Tool {
        /// The server's id.
        server: String,
        /// The tool, if the request was a well-formed call.
        #[serde(skip_serializing_if = "Option::is_none")]
        tool: Option<String>,
    },
    /// To use the user's ssh-agent.
    SshAgent {
        /// The number of the message, in the agent's protocol.
        request: u8,
    },
    /// To call a declared peer, or to be called.
    Peer(Box<PeerAttempt>),
}

/// How a program tried to reach a host.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Protocol {
    /// It looked the name up.
    Dns,
    /// It connected.
    Tcp,
    /// It sent a datagram.
    Udp,
}

impl Attempt {
    /// Reaching `target` by `protocol`.
    pub fn network(target: &Target, protocol: Protocol) -> Attempt {
        Attempt::Network { host: target.host.to_string(), port: Some(target.port), protocol }
    }

    /// Whether it ended at a look-up. One look-up is several questions, so those are not worth counting.
    pub fn is_lookup(&self) -> bool {
        matches!(self, Attempt::Network { protocol: Protocol::Dns, .. })
    }

    pub(crate) fn clipped(mut self) -> Attempt {
        if let Attempt::Model { model: Some(name), .. } | Attempt::Tool { tool: Some(name), .. } = &mut self {
            *name = clip(name, MAX_NAME_BYTES).into();
        }
        self
    }
}

impl fmt::Display for Attempt {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Attempt::Network { host, port: None, .. } => f.write_str(host),
            Attempt::Network { host, port: Some(port), protocol: Protocol::Udp } => {
                write!(f, "{host}:{port}/udp")
            }
            Attempt::Network { host, port: Some(port), .. } => write!(f, "{host}:{port}"),
            Attempt::Request { host, port, method, overrides, path } => {
                let port = if *port == 443 { String::new() } else { format!(":{port}") };
                write!(f, "{method} {host}{port}{path}")?;
                overrides.iter().try_for_each(|other| write!(f, " as {other}"))
            }
            Attempt::Model { provider, model: None } => provider.fmt(f),
            Attempt::Model { provider, model: Some(model) } => write!(f, "{provider}/{model}"),
            Attempt::Tool { server, tool: None } => f.write_str(server),
            Attempt::Tool { server, tool: Some(tool) } => write!(f, "{server}/{tool}"),
            Attempt::SshAgent { request } => write!(f, "ssh-agent (request {request})"),
            Attempt::Peer(attempt) => attempt.fmt(f),
        }
    }
}
