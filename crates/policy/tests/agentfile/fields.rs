//! Defaults, ranges and the rules between fields, in our own dialect.

use std::path::PathBuf;

use proxenos_policy::{Isolation, OnTimeout, Pattern, Policy, TEMPLATE, Transport};

use crate::{KEY, assert_problem, ours, valid, value};

#[test]
fn a_bare_file_is_the_same_as_none() {
    assert_eq!(valid(ours("")), Policy::default());
}

#[test]
fn the_template_can_run_as_it_is() {
    let policy = valid(TEMPLATE);
    assert!(policy.unenforced().is_empty() && policy.warnings.is_empty());
    assert_eq!(policy.identity, Default::default());
}

#[test]
fn paths_become_absolute() {
    let files = valid(ours("sandbox: { filesystem: { read: [., ./a/./b/, ../c, '~', ~//d, /e] } }"));
    let read: Vec<_> = files.sandbox.filesystem.read.iter().map(|path| path.to_str().unwrap()).collect();
    assert_eq!(read, ["/project", "/project/a/b", "/project/../c", "/home/ada", "/home/ada/d", "/e"]);
    assert!(files.sandbox.filesystem.workdir);
}

#[test]
fn any_write_key_ends_the_default_share() {
    for write in ["[]", "", "[out]"] {
        assert!(
            !valid(ours(&format!("sandbox:\n  filesystem:\n    write: {write}"))).sandbox.filesystem.workdir
        );
    }
}

#[test]
fn capabilities_set_the_weakest_isolation() {
    let isolation = |body| valid(ours(body)).sandbox.isolation;
    assert_eq!(isolation("capabilities: [read_file, send_email]"), Isolation::Network);
    assert_eq!(isolation("capabilities: [read_file]\nsandbox: { isolation: kernel }"), Isolation::Kernel);
    let weak = "capabilities: [delete_records, read_file, spawn_subagent]\nsandbox: { isolation: network }";
    assert_problem(ours(weak), 3, "too weak for delete_records, spawn_subagent");
}

#[test]
fn both_kinds_of_did_are_accepted() {
    for did in [KEY.into(), format!("did:proxenos:{}", "a".repeat(52))] {
        assert_eq!(valid(ours(&format!("identity: {{ did: '{did}' }}"))).identity.did, Some(value(&did)));
    }
}

#[test]
fn bad_values_name_their_cause() {
    for (body, cause) in [
        ("identity: { did: 'did:proxenos:abc' }", "52"),
        ("identity: { name: ../x }", "not a name"),
        ("sandbox: { memory_mb: 8796093022208 }", "out of range"),
        ("sandbox: { memory_mb: 99999999999999999999 }", "too large"),
        ("sandbox: { memory_mb: 010 }", "octal"),
        ("sandbox: { disk_mb: -1 }", "out of range"),
        ("sandbox: { max_processes: 4294967297 }", "out of range"),
        ("sandbox: { image: --privileged }", "not the name of an image"),
        ("sandbox: { command: [''] }", "empty"),
        ("sandbox: { filesystem: { deny: ['*.pem'] } }", "pattern"),
        ("sandbox: { filesystem: { deny: [$HOME/.ssh] } }", "shell"),
        ("sandbox: { filesystem: { read: [~bob/x] } }", "shell"),
        ("sandbox: { network: { egress: restriced } }", "Did you mean `restricted`?"),
        ("sandbox: { network: { egress: none, allow_internal: [a.test] } }", "allows no host"),
        ("sandbox: { network: { publish: [80, '80:81'] } }", "twice"),
        ("sandbox: { network: { connect_to: { 'localhost:1': 'a:1', '127.0.0.1:1': 'b:1' } } }", "twice"),
        ("limits: { max_duration_seconds: 9223372037 }", "out of range"),
        ("credentials: [{ name: proxenos_home }]", "reserved"),
        ("credentials: [{ name: Https_Proxy }]", "reserved"),
        ("credentials: [{ name: a }, { name: A }]", "twice"),
        ("credentials: [{ secret_ref: A }]", "`name` is missing"),
        ("spending: { max_per_run_usd: 0.0 }", "zero"),
        ("spending: { max_per_run_usd: '' }", "not an amount"),
        ("spending: { max_per_run_usd: 1e3 }", "not an amount"),
        ("spending: { alerts: { warn_at_pct_of_daily: 50 } }", "no daily cap"),
        ("models: [{ provider: openai }, { provider: openai }]", "twice"),
        ("models: [{ provider: openai, url: 'https://me:pw@a.test' }]", "password"),
        ("models: [{ provider: openai, allow: [] }]", "`allow` is empty"),
        ("mcp: { servers: [{ id: a, command: [x], tools: [] }] }", "`tools` is empty"),
        ("mcp: { servers: [{ id: a, command: [x], tools: null }] }", "`tools` is empty"),
        ("mcp: { servers: [{ id: a }] }", "exactly one"),
        ("mcp: { servers: [{ id: a-b, command: [x] }, { id: a_b, command: [x] }] }", "twice"),
        ("mcp: { servers: [{ id: a, command: [x], secret_ref: T }] }", "bearer"),
        ("mcp: { servers: [{ id: a, url: 'http://a', sandbox: {} }] }", "has a `url`"),
        ("mcp: { servers: [{ id: a, url: 'http://a', pricing: {} }] }", "no `meters`"),
        ("human_gates: { require_approval_for: [{ tool: a, server: b }] }", "no server `b`"),
        ("human_gates: { require_approval_for: [' '] }", "blank"),
        ("human_gates: { approver_pubkey: abc }", "did:key"),
        ("delegation: { no_response_after: 15 }", "unit"),
        ("skills: [{ id: a, sandbox: { memory: 1 } }]", "unknown key `memory` in `skills.sandbox`"),
    ] {
        assert_problem(ours(body), 2, cause);
    }
}

#[test]
fn what_is_declared_but_not_built_is_named() {
    let regions = "compliance: { geo_restrictions: { denied_regions: [x] } }";
    assert_eq!(valid(ours(regions)).unenforced(), ["compliance.geo_restrictions"]);
    let empty = "models: []\nmcp: { servers: [] }\nspending: {}\na2a: {}\ndelegation: { to: [] }\ninbound: {}\n\
                 skills: []\nhuman_gates: { enabled: off, require_approval_for: [a] }";
    assert!(valid(ours(empty)).unenforced().is_empty());
}

#[test]
fn gates_get_their_defaults() {
    let policy = valid(ours(
        "models: [{ provider: anthropic, prices: { m: { input: 1, output: 2 } } }]\n\
         mcp: { servers: [{ id: f, command: [x], tools: [rm], sandbox: { filesystem: { read: [d] } } }] }\n\
         human_gates: { require_approval_for: ['r*', { tool: mv, server: f, when: args.n > 1 }] }",
    ));
    let model = &policy.models[0];
    assert_eq!(
        (&model.url.target, &*model.secret_ref),
        (&value("api.anthropic.com:443"), "ANTHROPIC_API_KEY")
    );
    assert_eq!(model.prices["m"].cache_read, value("1"));

    let Transport::Stdio { sandbox, .. } = &policy.mcp_servers[0].transport else { panic!("not stdio") };
    assert_eq!(sandbox.filesystem.read, [PathBuf::from("/project/d")]);
    assert!(sandbox.command == ["x"] && !sandbox.filesystem.workdir);

    let gates = policy.human_gates.unwrap();
    assert_eq!((gates.timeout.as_secs(), gates.on_timeout), (300, OnTimeout::Deny));
    assert_eq!(gates.rules[1].when.as_deref(), Some("args.n > 1"));
    assert_eq!(policy.warnings, ["the approval rule `mv` matches no tool of a declared server"]);
}

#[test]
fn a_star_stands_for_any_text() {
    let matches = |glob: &str, name| Pattern::Glob(glob.into()).matches(name);
    assert!(matches("*", "") && matches("a*", "a") && matches("a*b*c", "a-b-b-c") && matches("a", "a"));
    assert!(!matches("a*a", "a") && !matches("a*b*b", "ab") && !matches("*a", "ab") && !matches("a", "ab"));
}

#[test]
fn fixed_words_may_be_in_any_case() {
    let written =
        "models: [{ provider: OpenAI }]\nsandbox: { isolation: Network, network: { egress: NONE } }";
    assert_eq!(valid(ours(written)), valid(ours(&written.to_lowercase())));
}
