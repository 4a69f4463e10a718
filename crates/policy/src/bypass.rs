//! The places and secrets that a program may use only through a model or tool gate.

use proxenos_proto::host::Target;

use crate::address::canonical;
use crate::gates::{McpServer, Transport};
use crate::policy::{Dialect, Policy};

/// Where the providers that a gate can meter take calls.
const PROVIDERS: [&str; 6] = [
    "api.openai.com:443",
    "eu.api.openai.com:443",
    "us.api.openai.com:443",
    "api.anthropic.com:443",
    "generativelanguage.googleapis.com:443",
    "aiplatform.googleapis.com:443",
];

impl Policy {
    /// The targets at which a direct connection would get around a cap, a list or an approval.
    pub fn gated_targets(&self) -> Vec<Target> {
        // A Constle file is warned instead, since its agents call providers directly.
        let is_capped = self.spending.is_capped() && self.dialect == Dialect::Proxenos;
        let providers = PROVIDERS.iter().filter(|_| is_capped).filter_map(|target| target.parse().ok());
        let models = self.models.iter().filter(|model| self.spending.is_capped() || !model.allow.is_empty());
        let servers =
            self.mcp_servers.iter().filter(|server| self.restricts(server)).filter_map(
                |server| match &server.transport {
                    // Without the token, which stays outside, a direct connection is of no use.
                    Transport::Http { url, secret_ref: None } => Some(url.target.clone()),
                    _ => None,
                },
            );
        providers
            .chain(models.map(|model| model.url.target.clone()))
            .chain(servers)
            .chain(self.gated_for_parent.clone())
            .collect()
    }

    /// Whether a connection that dials `dialled` arrives at one of the gated targets.
    pub fn is_gated(&self, dialled: &Target) -> bool {
        let is_same =
            |gated: &Target| gated.port == dialled.port && canonical(&gated.host) == canonical(&dialled.host);
        self.gated_targets()
            .iter()
            .any(|gated| is_same(gated) || is_same(&self.sandbox.network.dialled_for(gated)))
    }

    /// The host's variables that hold the gates' keys and tokens.
    pub fn gate_secrets(&self) -> impl Iterator<Item = &String> {
        self.models.iter().map(|model| &model.secret_ref).chain(self.server_tokens())
    }

    /// Those of them that are for MCP servers.
    pub fn server_tokens(&self) -> impl Iterator<Item = &String> {
        self.mcp_servers.iter().filter_map(|server| match &server.transport {
            Transport::Http { secret_ref, .. } => secret_ref.as_ref(),
            Transport::Stdio { .. } => None,
        })
    }

    fn restricts(&self, server: &McpServer) -> bool {
        !server.tools.is_empty() || server.pricing.is_some() || self.human_gates.is_some()
    }
}
