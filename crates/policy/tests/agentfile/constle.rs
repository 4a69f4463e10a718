//! Constle's files: its defaults, its rules, and no more access than it gave.

use std::fs;
use std::io::{self, Write};

use proxenos_policy::{Dialect, OnTimeout, Pattern};
use proxenos_proto::Reason;

use crate::{KEY, assert_problem, internal, theirs, valid, workspace};

#[test]
fn published_agentfiles_are_valid() {
    let Ok(entries) = fs::read_dir(workspace().join("../shared/data/constle/agentfiles")) else {
        // `eprintln!` would be captured, and the test would seem to have run.
        return writeln!(io::stderr(), "skipped: Constle's own Agentfiles are not here").unwrap();
    };
    let policies: Vec<_> = entries.map(|entry| valid(fs::read(entry.unwrap().path()).unwrap())).collect();
    assert!(!policies.is_empty());
    assert!(
        policies.iter().all(|policy| policy.dialect == Dialect::Constle && policy.sandbox.image.is_some())
    );
}

#[test]
fn zero_and_empty_mean_the_default() {
    let policy = valid(theirs(
        "sandbox: { memory_mb: 0, isolation: '', command: [~] }\nspending: { max_per_run_usd: '' }",
    ));
    assert_eq!(policy, valid(theirs("")));
    assert_eq!((policy.sandbox.memory_mb, policy.sandbox.filesystem.workdir), (Some(512), false));
}

#[test]
fn egress_never_widens() {
    for (egress, listed, other, warning) in [
        ("open", Ok(false), Reason::HostNotAllowed, "as in Constle"),
        ("whatever", Ok(false), Reason::HostNotAllowed, "taken as restricted"),
        ("none", Err(Reason::EgressNone), Reason::EgressNone, "is enforced"),
    ] {
        let policy = valid(theirs(&format!(
            "sandbox: {{ network: {{ egress: {egress}, allowed_hosts: [10.0.0.7, 'https://A.test/'] }} }}"
        )));
        assert_eq!((internal(&policy, "10.0.0.7:80"), internal(&policy, "a.test:443")), (listed, listed));
        assert_eq!(internal(&policy, "b.test:443"), Err(other));
        assert!(policy.warnings.iter().any(|each| each.contains(warning)), "{:?}", policy.warnings);
    }
}

#[test]
fn gates_are_off_until_enabled_and_match_exactly() {
    let gates = |more| {
        let body =
            format!("human_gates: {{ require_approval_for: ['a*'], approver_pubkey: '{KEY}', {more} }}");
        valid(theirs(&body)).human_gates
    };
    assert_eq!(gates(""), None);
    let gates = gates("enabled: yes").unwrap();
    assert_eq!((&gates.rules[0].tool, gates.on_timeout), (&Pattern::Exact("a*".into()), OnTimeout::Abort));
}

#[test]
fn differences_are_warnings() {
    for (body, warning) in [
        ("sandbox: { disk_mb: 10 }", "disk_mb"),
        ("sandbox: { memory_mb: -1 }", "negative"),
        ("spending: { max_per_month_usd: 1 }", "max_per_month_usd"),
        (
            "spending: { max_per_run_usd: 1 }\nsandbox: { network: { allowed_hosts: [a.test] } }",
            "does not count",
        ),
        ("compliance: { geo_restrictions: { allowed_regions: [eu] } }", "descriptive"),
        ("compliance: { audit_log_level: none }", "no effect"),
    ] {
        let warnings = valid(theirs(body)).warnings;
        assert!(warnings.iter().any(|each| each.contains(warning)), "{warnings:?}");
    }
    assert!(valid(theirs("sandbox: { image: a }\ncredentials: [{ name: PROXENOS_X }]")).warnings.is_empty());
}

#[test]
fn its_rules_hold() {
    assert_problem("apiVersion: constle.dev/v1alpha1\nidentity: { name: a }", 1, "`kind` is missing");
    assert_problem("apiVersion: constle.dev/v1alpha1\nkind: AgentManifest\nidentity: {}", 3, "identity.name");
    let server = "mcp: { servers: [{ id: a, url: 'https://MCP.a.test./x' }] }";
    let peer = format!("a2a: {{ peers: [{{ name: p, did: '{KEY}', endpoint: 'http://p.test' }}] }}");
    for (body, cause) in [
        ("sandbox: { filesystem: { write: [/] } }", "Constle has no such key"),
        ("sandbox: { network: { allowed_hosts: ['a.test:22'] } }", "port"),
        ("sandbox: { network: { allowed_hosts: ['*.a.test'] } }", "leading dot"),
        (&format!("sandbox: {{ network: {{ allowed_hosts: [.a.test] }} }}\n{server}"), "directly"),
        (
            &format!("sandbox: {{ network: {{ allowed_hosts: [.host.docker.internal] }} }}\n{server}"),
            "gates are",
        ),
        ("spending: { max_per_day_usd: 1 }", "needs `identity.did`"),
        ("human_gates: { enabled: false, require_approval_for: [a] }", "approver_pubkey"),
        ("human_gates: { on_timeout: deny }", "abort"),
        ("credentials: [{ name: constle_x }]", "reserved"),
        (&peer, "needs `identity.did`"),
    ] {
        assert_problem(theirs(body), 4, cause);
    }
    let with_did = |body: &str| theirs(body).replace("name: a ", &format!("name: a, did: '{KEY}'"));
    assert_problem(with_did(&peer), 4, "own DID");
    assert_problem(with_did("a2a: { listen: ':1' }"), 4, "at least one peer");
}

#[test]
fn an_empty_list_of_tools_allows_all_as_under_constle() {
    let policy = valid(theirs("mcp: { servers: [{ id: a, url: 'http://a.test', tools: [] }] }"));
    assert_eq!(policy.mcp_servers[0].tools, []);
}
