//! The places and secrets that a program may use only through a gate.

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
    /// The targets at which a direct connection would get around a cap, a list or an approval,
    /// and those that `connect_to` dials in their place.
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
        let named = providers
            .chain(models.map(|model| model.url.target.clone()))
            .chain(servers)
            .chain(self.a2a.peers.iter().map(|peer| peer.endpoint.target.clone()))
            .chain(self.gated_for_parent.clone());
        let with_alias = |target: Target| {
            let alias =
                Some(self.sandbox.network.dialled_for(&target)).filter(|alias| !is_same(alias, &target));
            [target].into_iter().chain(alias)
        };
        named.flat_map(with_alias).collect()
    }

    /// Whether a connection that dials `dialled` arrives at one of the gated targets.
    pub fn is_gated(&self, dialled: &Target) -> bool {
        self.gated_targets().iter().any(|gated| is_same(gated, dialled))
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

fn is_same(a: &Target, b: &Target) -> bool {
    a.port == b.port && canonical(&a.host) == canonical(&b.host)
}
