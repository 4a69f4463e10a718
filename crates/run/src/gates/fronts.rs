//! Where a program finds the gates: an address for each, and the variables that lead there.

use std::net::{Ipv4Addr, SocketAddr};

use proxenos_policy::{McpServer, Model, Policy};
use proxenos_sandbox::Alias;

use super::{delegation, ssh};

/// Below the kernel's range for outgoing connections, and above the ports that servers favour.
const FIRST_PORT: u16 = 28_400;

/// What is served at one address inside.
pub(super) enum Front<'a> {
    Ssh,
    Peers,
    Model(&'a Model),
    Server(&'a McpServer),
    Node,
}

impl Front<'_> {
    /// Those that `policy` needs, in the order of their addresses.
    pub fn all(policy: &Policy) -> impl Iterator<Item = Front<'_>> {
        (policy.sandbox.ssh_agent.then_some(Front::Ssh).into_iter())
            .chain((!policy.a2a.peers.is_empty()).then_some(Front::Peers))
            .chain(policy.models.iter().map(Front::Model))
            .chain(policy.mcp_servers.iter().map(Front::Server))
            .chain((!policy.hires().is_empty()).then_some(Front::Node))
    }

    fn variables(&self, address: SocketAddr) -> Vec<(String, String)> {
        match self {
            Front::Ssh => vec![(ssh::VARIABLE.into(), ssh::SOCKET.into())],
            Front::Peers => vec![("CONSTLE_A2A_URL".into(), format!("http://{address}"))],
            Front::Model(model) => {
                let variables = proxenos_model::variables(model.provider, address);
                variables.into_iter().map(|(name, value)| (name.into(), value)).collect()
            }
            Front::Server(server) => {
                let url = format!("http://{address}{}", proxenos_tool::PATH);
                ["PROXENOS", "CONSTLE"]
                    .map(|prefix| (server_variable(prefix, &server.id), url.clone()))
                    .into()
            }
            Front::Node => delegation::variables(address).into(),
        }
    }
}

/// An address for each front. Some clients take plain HTTP only at 127.0.0.1.
pub(crate) fn addresses(policy: &Policy, captured: &[SocketAddr]) -> Vec<SocketAddr> {
    let is_taken = |port: &u16| {
        captured.iter().any(|address| address.port() == *port)
            || policy.sandbox.network.publish.iter().any(|ports| ports.inside == *port)
    };
    let free = (FIRST_PORT..=u16::MAX).filter(|port| !is_taken(port));
    free.take(Front::all(policy).count()).map(|port| (Ipv4Addr::LOCALHOST, port).into()).collect()
}

/// The variables that lead clients to the gates at `addresses`.
pub(crate) fn variables(policy: &Policy, addresses: &[SocketAddr]) -> Vec<(String, String)> {
    Front::all(policy).zip(addresses).flat_map(|(front, address)| front.variables(*address)).collect()
}

/// The Unix socket that leads to the ssh-agent's gate, if there is one.
pub(crate) fn alias(policy: &Policy, addresses: &[SocketAddr]) -> Option<Alias> {
    let (_, &address) = Front::all(policy).zip(addresses).find(|(front, _)| matches!(front, Front::Ssh))?;
    Some(Alias { path: ssh::SOCKET.into(), address })
}

/// The variable that holds the URL of the server `id`.
pub(crate) fn server_variable(prefix: &str, id: &str) -> String {
    format!("{prefix}_MCP_{}_URL", id.to_ascii_uppercase().replace('-', "_"))
}
