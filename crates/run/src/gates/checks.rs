//! What keeps a policy's gates from holding, or makes them weaker than they look.

use proxenos_net::Redactor;
use proxenos_policy::{Dialect, HumanGates, InboundPolicy, McpServer, Policy};
use proxenos_proto::{Error, Reason};

use super::{key_of, secret};
use crate::Caller;

/// Each reason for which the gates could not keep their promises.
pub(crate) fn obstacles(policy: &Policy, caller: &Caller) -> Vec<Error> {
    let mut obstacles: Vec<_> =
        policy.models.iter().filter_map(|model| key_of(model, caller).err()).collect();
    obstacles.extend(policy.server_tokens().filter_map(|name| secret(name, caller).err()));
    for name in policy.gate_secrets() {
        if policy.credentials.iter().any(|credential| credential.secret_ref == *name) {
            let error = Reason::GateBypass
                .error(format!("{name} is a gate's secret, and is also passed in to the program"));
            obstacles.push(error.hint("Remove it from `credentials` or `--env`: the gate adds it."));
        }
    }
    for kept in policy.kept_outside() {
        let name = &kept.secret_ref;
        // That it is unset is said elsewhere.
        obstacles.extend(caller.variable(name).and_then(|_| secret(name, caller).err()));
        if policy.credentials.iter().any(|other| other.secret_ref == *name && other.hosts.is_empty()) {
            let error = Reason::GateBypass.error(format!(
                "{name} is kept outside for its `hosts`, and is also passed in to the program"
            ));
            obstacles.push(error.hint("Remove the credential that has no `hosts`, or that `--env`."));
        }
    }
    if policy.spending.is_capped() {
        obstacles.extend(secrets_given_to_servers(policy).map(|text| {
            Reason::GateBypass
                .error(format!("{text}, which could spend with it beyond the cap"))
                .hint("Give the server a key of its own.")
        }));
    }
    for target in policy.gated_targets() {
        if let Some(rule) = policy.sandbox.network.rules().find(|rule| rule.allows(&target)) {
            obstacles.push(
                Reason::GateBypass.error(format!(
                    "allowing {rule} lets the program reach {target} with no gate and no cap"
                )),
            );
        }
    }
    if policy.spending.is_capped() && policy.dialect == Dialect::Proxenos {
        obstacles.extend(unbounded_servers(policy).map(|id| {
            Reason::CostUnbounded
                .error(format!("the server `{id}` has a price, but no `max_per_call_usd`"))
                .hint("Give it one.")
        }));
    }
    obstacles
}

/// Where a gate is weaker than it looks.
pub(crate) fn warnings(policy: &Policy, caller: &Caller) -> Vec<String> {
    let webhooks = policy.human_gates.iter().flat_map(|gates| &gates.webhook_refs);
    let unset = webhooks.filter(|name| caller.variable(name).is_none());
    let mut warnings: Vec<_> =
        unset.map(|name| format!("{name} is unset, so that webhook hears of no approval")).collect();
    warnings.extend(secrets_given_to_servers(policy).filter(|_| !policy.spending.is_capped()));
    let is_short =
        |name: &&String| secret(name, caller).is_ok_and(|value| value.len() < Redactor::MIN_SECRET_BYTES);
    let short = policy.kept_outside().map(|credential| &credential.secret_ref).filter(is_short);
    warnings
        .extend(short.map(|name| format!("{name} is too short to be taken out of responses that echo it")));
    let is_for_tools =
        |gates: &HumanGates| !gates.rules.is_empty() || policy.inbound != InboundPolicy::Approve;
    if policy.human_gates.as_ref().is_some_and(is_for_tools) && policy.mcp_servers.is_empty() {
        warnings.push("`human_gates` covers MCP tool calls, and no server is declared".into());
    }
    if policy.human_gates.as_ref().is_some_and(|gates| !gates.rules.is_empty()) && !policy.hires().is_empty()
    {
        warnings.push("`human_gates` does not hold tasks: only `delegation.to` limits hiring".into());
    }
    if policy.spending.is_capped() && policy.dialect == Dialect::Constle {
        let unbounded = unbounded_servers(policy);
        warnings.extend(unbounded.map(|id| {
            format!("priced calls to `{id}` go one at a time, and the last may overshoot the cap")
        }));
    }
    warnings
}

/// A sentence for each secret of a gate that a stdio server gets too.
fn secrets_given_to_servers(policy: &Policy) -> impl Iterator<Item = String> {
    policy.mcp_servers.iter().flat_map(|server| {
        let credentials = policy.of_server(server).map(|own| own.credentials).unwrap_or_default().into_iter();
        let shared =
            credentials.filter(|credential| policy.gate_secrets().any(|name| *name == credential.secret_ref));
        shared.map(|credential| {
            format!(
                "{} is a gate's secret, and is also given to the server `{}`",
                credential.secret_ref, server.id
            )
        })
    })
}

/// The servers that have a price, but no worst case.
fn unbounded_servers(policy: &Policy) -> impl Iterator<Item = &str> {
    let is_unbounded =
        |server: &&McpServer| server.pricing.as_ref().is_some_and(|pricing| pricing.max_per_call.is_none());
    policy.mcp_servers.iter().filter(is_unbounded).map(|server| server.id.as_str())
}
