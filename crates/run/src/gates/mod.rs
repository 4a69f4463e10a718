//! The gates of one run but egress: their addresses inside, their secrets outside, and their tasks.

mod checks;
mod delegation;
mod peers;
pub(crate) mod ssh;

use std::net::{Ipv4Addr, SocketAddr, TcpListener};
use std::sync::Arc;

pub(crate) use checks::{obstacles, warnings};
pub use delegation::{NodeSocket, RUN_HEADER};
use proxenos_action::Actions;
use proxenos_approval::Webhook;
use proxenos_gate::front;
use proxenos_model::ModelGate;
use proxenos_net::{Dialer, Upstream};
use proxenos_policy::{Model, Network, Policy, Transport, Url};
use proxenos_proto::name::RunId;
use proxenos_proto::{Because, Reason, Result};
use proxenos_tool::{Backend, ToolGate};
use tokio::task::JoinSet;

use crate::Caller;
use crate::servers::Servers;

/// Below the kernel's range for outgoing connections, and above the ports that servers favour.
const FIRST_PORT: u16 = 28_400;

/// The gates in service.
#[derive(Default)]
pub(crate) struct Gates {
    models: Vec<Arc<ModelGate>>,
    tools: Vec<Arc<ToolGate>>,
    peers: Option<Arc<proxenos_peer::PeerGate>>,
    fronts: JoinSet<()>,
}

/// An address for the ssh-agent, the peers, each model API, each server and the node. Some clients take plain HTTP only at
/// 127.0.0.1.
pub(crate) fn addresses(policy: &Policy, captured: &[SocketAddr]) -> Vec<SocketAddr> {
    let is_taken = |port: &u16| {
        captured.iter().any(|address| address.port() == *port)
            || policy.sandbox.network.publish.iter().any(|ports| ports.inside == *port)
    };
    let free = (FIRST_PORT..=u16::MAX).filter(|port| !is_taken(port));
    let node = usize::from(!policy.hires().is_empty());
    let ssh = usize::from(policy.sandbox.ssh_agent);
    free.take(ssh + peers::fronts(policy) + policy.models.len() + policy.mcp_servers.len() + node)
        .map(|port| (Ipv4Addr::LOCALHOST, port).into())
        .collect()
}

/// The variables that lead clients to the gates at `addresses`.
pub(crate) fn variables(policy: &Policy, addresses: &[SocketAddr]) -> Vec<(String, String)> {
    let mut addresses = addresses.iter().copied();
    let ssh = policy
        .sandbox
        .ssh_agent
        .then(|| addresses.next())
        .map(|_| (ssh::VARIABLE.into(), ssh::SOCKET.into()));
    let mut variables = Vec::from_iter(ssh.into_iter().chain(peers::variable(policy, &mut addresses)));
    for (model, address) in policy.models.iter().zip(&mut addresses) {
        variables.extend(
            proxenos_model::variables(model.provider, address)
                .into_iter()
                .map(|(name, value)| (name.into(), value)),
        );
    }
    for (server, address) in policy.mcp_servers.iter().zip(&mut addresses) {
        let url = format!("http://{address}{}", proxenos_tool::PATH);
        variables
            .extend(["PROXENOS", "CONSTLE"].map(|prefix| (server_variable(prefix, &server.id), url.clone())));
    }
    variables.extend(addresses.flat_map(delegation::variables));
    variables
}

/// The variable that holds the URL of the server `id`.
pub(crate) fn server_variable(prefix: &str, id: &str) -> String {
    format!("{prefix}_MCP_{}_URL", id.to_ascii_uppercase().replace('-', "_"))
}

impl Gates {
    /// Serves `listeners`, which the sandbox bound at [`addresses`].
    pub fn open(
        &mut self,
        actions: &Arc<Actions>,
        caller: &Caller,
        dialer: &Arc<Dialer>,
        servers: &Servers,
        (run, node): (RunId, Option<NodeSocket>),
        listeners: Vec<TcpListener>,
    ) -> Result<()> {
        const ATTEMPT: &str = "cannot start a gate";
        let (policy, mut listeners) = (actions.policy(), listeners.into_iter());
        let upstream = |url| upstream(url, &policy.sandbox.network, dialer);
        if let Some(listener) = policy.sandbox.ssh_agent.then(|| listeners.next()).flatten() {
            let gate = ssh::serve(listener, actions.clone(), caller.required(ssh::VARIABLE)?.into());
            self.fronts.spawn(gate.because(Reason::SandboxFailed, ATTEMPT)?);
        }
        self.open_peers(actions, dialer, &mut listeners)?;
        for (model, listener) in policy.models.iter().zip(&mut listeners) {
            let gate = Arc::new(ModelGate::new(
                actions.clone(),
                model,
                key_of(model, caller)?,
                upstream(&model.url),
            )?);
            self.models.push(gate.clone());
            self.fronts.spawn(
                front::serve(listener, move |request| gate.clone().handle(request))
                    .because(Reason::SandboxFailed, ATTEMPT)?,
            );
        }
        for (server, listener) in policy.mcp_servers.iter().zip(&mut listeners) {
            let backend = match &server.transport {
                Transport::Http { url, secret_ref } => Backend::Http {
                    upstream: upstream(url),
                    token: secret_ref.as_ref().map(|name| secret(name, caller)).transpose()?,
                },
                Transport::Stdio { .. } => Backend::Stdio(servers.launcher(server)),
            };
            let gate = Arc::new(ToolGate::new(actions.clone(), server, backend)?);
            self.tools.push(gate.clone());
            self.fronts.spawn(
                front::serve(listener, move |request| gate.clone().handle(request))
                    .because(Reason::SandboxFailed, ATTEMPT)?,
            );
        }
        if let Some(listener) = listeners.next() {
            let node =
                node.ok_or_else(|| Reason::NotEnforceable.error("this run has no node to hire through"))?;
            self.fronts.spawn(
                front::serve(listener, move |request| delegation::handle(node.clone(), run, request))
                    .because(Reason::SandboxFailed, ATTEMPT)?,
            );
        }
        Ok(())
    }

    pub fn is_empty(&self) -> bool {
        self.fronts.is_empty()
    }

    /// Takes no more requests, and waits for the paid calls that are under way.
    pub async fn finish(mut self) {
        self.fronts.shutdown().await;
        if let Some(gate) = &self.peers {
            gate.finish().await;
        }
        for gate in &self.tools {
            gate.finish().await;
        }
        for gate in &self.models {
            gate.finish().await;
        }
    }
}

/// The approval webhooks whose variables are set.
pub(crate) fn webhooks(policy: &Policy, caller: &Caller, dialer: &Arc<Dialer>) -> Result<Vec<Webhook>> {
    let names = policy.human_gates.iter().flat_map(|gates| &gates.webhook_refs);
    let webhook = |name: &String| {
        let url: Url = secret(name, caller)?
            .parse()
            .because(Reason::CredentialMissing, format_args!("the variable {name}"))?;
        Ok(Webhook { upstream: upstream(&url, &policy.sandbox.network, dialer), uri: url.uri })
    };
    names.filter(|name| caller.variable(name).is_some()).map(webhook).collect()
}

pub(crate) fn upstream(url: &Url, network: &Network, dialer: &Arc<Dialer>) -> Upstream {
    Upstream::new(dialer.clone(), url.is_tls(), url.target.clone(), network.dialled_for(&url.target))
}

/// A server of one's own may need no key, unless the policy names one.
pub(crate) fn key_of(model: &Model, caller: &Caller) -> Result<Option<String>> {
    let usual = Model::usual(model.provider);
    let is_optional = model.url.target != usual.url.target && model.secret_ref == usual.secret_ref;
    if is_optional && caller.variable(&model.secret_ref).is_none() {
        return Ok(None);
    }
    secret(&model.secret_ref, caller).map(Some)
}

/// A variable that is to be sent in a header. Space around it is a slip of copying.
pub(crate) fn secret(name: &str, caller: &Caller) -> Result<String> {
    let value = caller.required(name)?.to_str().map(str::trim);
    let is_token =
        |value: &&str| !value.is_empty() && value.bytes().all(|byte| (b' '..=b'~').contains(&byte));
    let unusable = || {
        Reason::CredentialMissing.error(format!("the variable {name} does not hold one line of ASCII text"))
    };
    value.filter(is_token).map(Into::into).ok_or_else(unusable)
}
