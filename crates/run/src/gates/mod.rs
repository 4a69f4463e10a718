//! The gates of one run but egress: their secrets outside, and their tasks.

mod checks;
mod delegation;
mod fronts;
pub(crate) mod ssh;

use std::net::TcpListener;
use std::sync::Arc;

pub(crate) use checks::{obstacles, warnings};
pub use delegation::{NodeSocket, RUN_HEADER};
use fronts::Front;
pub(crate) use fronts::{addresses, alias, server_variable, variables};
use hyper::body::Incoming;
use hyper::{Request, Response};
use proxenos_action::Actions;
use proxenos_approval::Webhook;
use proxenos_gate::front;
use proxenos_model::ModelGate;
use proxenos_net::{Body, Dialer, Upstream};
use proxenos_peer::PeerGate;
use proxenos_policy::{Model, Network, Policy, Transport, Url};
use proxenos_proto::name::RunId;
use proxenos_proto::{Because, Reason, Result};
use proxenos_tool::{Backend, ToolGate};
use tokio::task::JoinSet;

use crate::Caller;
use crate::servers::Servers;

const CANNOT_START: &str = "cannot start a gate";

/// The gates in service.
#[derive(Default)]
pub(crate) struct Gates {
    models: Vec<Arc<ModelGate>>,
    tools: Vec<Arc<ToolGate>>,
    peers: Option<Arc<PeerGate>>,
    fronts: JoinSet<()>,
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
        let policy = actions.policy();
        let upstream = |url: &Url| upstream(url, &policy.sandbox.network, dialer);
        for (front, listener) in Front::all(policy).zip(listeners) {
            match front {
                Front::Ssh => {
                    let gate = ssh::serve(listener, actions.clone(), caller.required(ssh::VARIABLE)?.into());
                    self.fronts.spawn(gate.because(Reason::SandboxFailed, CANNOT_START)?);
                }
                Front::Peers => {
                    let gate = self.peers.insert(PeerGate::open(actions.clone(), upstream)?).clone();
                    self.serve(listener, move |request| gate.clone().handle(request))?;
                }
                Front::Model(model) => {
                    let key = key_of(model, caller)?;
                    let gate = Arc::new(ModelGate::new(actions.clone(), model, key, upstream(&model.url))?);
                    self.models.push(gate.clone());
                    self.serve(listener, move |request| gate.clone().handle(request))?;
                }
                Front::Server(server) => {
                    let backend = match &server.transport {
                        Transport::Http { url, secret_ref } => Backend::Http {
                            upstream: upstream(url),
                            token: secret_ref.as_ref().map(|name| secret(name, caller)).transpose()?,
                        },
                        Transport::Stdio { .. } => Backend::Stdio(servers.launcher(server)),
                    };
                    let gate = Arc::new(ToolGate::new(actions.clone(), server, backend)?);
                    self.tools.push(gate.clone());
                    self.serve(listener, move |request| gate.clone().handle(request))?;
                }
                Front::Node => {
                    let missing = || Reason::NotEnforceable.error("this run has no node to hire through");
                    let node = node.clone().ok_or_else(missing)?;
                    self.serve(listener, move |request| delegation::handle(node.clone(), run, request))?;
                }
            }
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

    fn serve<F: Future<Output = Response<Body>> + Send + 'static>(
        &mut self,
        listener: TcpListener,
        handle: impl Fn(Request<Incoming>) -> F + Send + Sync + 'static,
    ) -> Result<()> {
        self.fronts.spawn(front::serve(listener, handle).because(Reason::SandboxFailed, CANNOT_START)?);
        Ok(())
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
