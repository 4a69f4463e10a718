//! Skills, the inbound policy and delegation.

use std::path::{Path, PathBuf};
use std::time::Duration;

use proxenos_policy::{Address, Backend, InboundPolicy, Policy, Quota};

use crate::{KEY, assert_problem, ours, valid, value};

#[test]
fn a_run_skill_inherits_nothing_but_the_agents_closed_doors() {
    let agent = valid(ours(
        "sandbox: { command: [a], home: h, memory_mb: 9, network: { allowed_hosts: [a.test] } }\n\
         credentials: [{ name: A }]\nmodels: [{ provider: openai }]\nspending: { max_per_run_usd: 1 }\n\
         limits: { max_duration_seconds: 5 }\nskills: [{ id: count, run: [wc, -w] }]",
    ));
    let skill = &agent.skills[0];
    assert!(!skill.is_public && !skill.is_idempotent && !skill.is_default && skill.price.is_none());
    assert_eq!(
        skill.quota,
        Quota { per_caller_per_minute: None, max_in_flight: 16, max_file_bytes: 4 << 30 }
    );

    let own = skill.policy().unwrap();
    let mut expected = Policy::default().sandbox;
    (expected.command, expected.memory_mb) = (vec!["wc".into(), "-w".into()], Some(512));
    expected.filesystem.workdir = false;
    assert_eq!((&own.sandbox, own.time_limit), (&expected, Some(Duration::from_secs(600))));
    assert!(own.credentials.is_empty() && own.models.is_empty() && !own.spending.is_capped());
    assert!(own.is_gated(&value("api.openai.com:443")));
    assert!(agent.unenforced().is_empty());
}

#[test]
fn a_run_skill_has_what_it_declares() {
    let agent = valid(ours(
        "skills: [{ id: a, run: [x], sandbox: { memory_mb: 64 }, credentials: [{ name: A }],\n\
         \x20 models: [{ provider: gemini }], spending: { max_per_run_usd: 2 }, limits: { max_duration_seconds: 3 },\n\
         \x20 quota: { per_caller_per_minute: 5, max_in_flight: 2, max_file_mb: 1 } }]",
    ));
    let (quota, own) = (agent.skills[0].quota, agent.skills[0].policy().unwrap());
    assert_eq!(quota, Quota { per_caller_per_minute: Some(5), max_in_flight: 2, max_file_bytes: 1 << 20 });
    assert_eq!((own.sandbox.memory_mb, own.time_limit), (Some(64), Some(Duration::from_secs(3))));
    assert_eq!((own.credentials.len(), own.models.len(), own.spending.per_run), (1, 1, Some(value("2"))));
    assert!(agent.credentials.is_empty() && agent.models.is_empty());
}

#[test]
fn a_gates_secret_in_a_skill_is_warned_of() {
    let body = "models: [{ provider: openai }]\nskills: [{ id: a, run: [x], credentials: [{ name: OPENAI_API_KEY }] }]";
    assert_eq!(
        valid(ours(body)).warnings,
        ["the skill `a`: it is given OPENAI_API_KEY, which is a gate's secret"]
    );
}

#[test]
fn each_run_knows_what_the_others_can_write() {
    let skills =
        "skills: [{ id: a, run: [x] }, { id: b, run: [x], sandbox: { filesystem: { write: [data] } } }]";
    let written = |policy: &Policy| policy.writable_paths(Path::new("/project")).collect::<Vec<_>>();
    let both = ["/project", "/project/data"].map(PathBuf::from);
    let agent = valid(ours(&format!("sandbox: {{ command: [a] }}\n{skills}")));
    assert_eq!(written(&agent), both);
    assert_eq!(written(agent.skills[0].policy().unwrap()), both);
    assert_eq!(written(valid(ours(skills)).skills[0].policy().unwrap()), both[1..]);
}

#[test]
fn a_model_skill_gets_the_one_api_that_names_its_model_and_the_lower_caps() {
    let agent = valid(ours(
        "models: [{ provider: openai }, { provider: gemini, allow: ['g-*'] }]\n\
         spending: { max_per_run_usd: 1, max_per_day_usd: 5 }\n\
         skills: [{ id: a, model: g-1, spending: { max_per_run_usd: 2, max_per_day_usd: 3 } }]",
    ));
    let Backend::Model(chat) = &agent.skills[0].backend else { panic!("not a model") };
    assert_eq!(chat.policy.models, agent.models[1..]);
    let caps = chat.policy.spending;
    assert_eq!((caps.per_run, caps.per_day, caps.per_month), (Some(value("1")), Some(value("3")), None));
}

#[test]
fn an_uncapped_public_model_and_a_socket_in_a_sandboxs_reach_are_warned_of() {
    let agent = valid(ours(
        "sandbox: { command: [a] }\nmodels: [{ provider: openai }]\n\
         skills: [{ id: a, model: m, public: true }, { id: b, service: 'unix:///project/b.sock' }]",
    ));
    let [model, socket] = &agent.warnings[..] else { panic!("{:?}", agent.warnings) };
    assert!(model.contains("no cap for the day") && socket.contains("a sandbox can write"));
}

#[test]
fn a_task_goes_to_the_named_skill_the_default_or_the_only_one() {
    let chosen = |skills: &str, named| {
        valid(ours(&format!("skills: [{skills}]"))).skill_for(named).map(|skill| skill.id.clone())
    };
    let two = "{ id: a, run: [x] }, { id: b, run: [x] }";
    assert_eq!(chosen("{ id: a, run: [x] }", None).unwrap(), "a");
    assert_eq!(chosen("{ id: a, run: [x] }", Some("b")), None);
    assert_eq!(chosen(two, Some("b")).unwrap(), "b");
    assert_eq!(chosen(two, None), None);
    assert_eq!(chosen(&two.replace("b,", "b, default: true,"), None).unwrap(), "b");
}

#[test]
fn work_with_a_price_ends_before_the_longest_escrow_does() {
    let file = |price, seconds| {
        ours(&format!(
            "skills: [{{ id: a, run: [x], price_usd: {price}, limits: {{ max_duration_seconds: {seconds} }} }}]"
        ))
    };
    assert_eq!([valid(file(1, 82_800)), valid(file(0, 82_801))].map(|policy| policy.skills.len()), [1, 1]);
    assert_problem(file(1, 82_801), 2, "at most 23 hours");
}

#[test]
fn every_backend_can_be_in_one_file() {
    let policy = valid(ours(
        "delegation: { auto_pay_up_to_usd: 1 }\nmodels: [{ provider: openai }]\nskills:\n\
         - { id: a, service: 'unix:///run/a.sock:/v1/ask', expected_user: ada }\n\
         - { id: b, a2a: 'http://127.0.0.1:9', allow_tcp: true }\n\
         - { id: c, model: small, prompt: Answer, price_usd: 0 }\n\
         - { id: d, device: { modbus: '127.0.0.1:502', register: 40001 } }\n\
         - { id: e, run: [x], price_usd: 0.01, sandbox: { image: alpine, network: { rules: [{ host: a.test }] } } }",
    ));
    assert!(policy.unenforced().is_empty());
    let Backend::Service(service) = &policy.skills[0].backend else { panic!("not a service") };
    assert_eq!(service.address, Address::Unix { socket: "/run/a.sock".into(), path: "/v1/ask".into() });
    assert_eq!(value::<Address>("unix:///a"), Address::Unix { socket: "/a".into(), path: "/".into() });
}

#[test]
fn a_run_hires_only_whom_its_file_names_and_a_missing_list_is_not_an_empty_one() {
    assert_eq!(valid(ours("delegation: { to: [a, '*'] }")).hires(), ["a", "*"]);
    for (body, to) in [
        ("delegation: { no_response_after: 2h }", None),
        ("delegation: { to: [] }", Some(vec![])),
        ("delegation:\n  to:\n    # - translator", Some(vec![])),
    ] {
        let policy = valid(ours(body));
        assert!(policy.hires().is_empty());
        assert_eq!(policy.delegation.unwrap().to, to, "{body}");
    }
}

#[test]
fn inbound_and_delegation_get_their_defaults() {
    let silence = |body| valid(ours(body)).no_response_after().map(|period| period.as_secs());
    assert_eq!(silence(""), Some(900));
    assert_eq!(silence("delegation: { to: [a, '*'] }"), Some(900));
    assert_eq!(silence("delegation: { no_response_after: 2h }"), Some(7200));
    assert_eq!(silence("delegation: { no_response_after: 0 }"), None);
    assert_eq!(valid(ours("")).inbound, InboundPolicy::Closed);
    assert_eq!(valid(ours("inbound: { policy: approve }")).inbound, InboundPolicy::Approve);
}

#[test]
fn the_approver_holds_with_no_rules_and_with_tool_approvals_off() {
    for more in ["", ", enabled: false"] {
        let policy = valid(ours(&format!("human_gates: {{ approver_pubkey: '{KEY}'{more} }}")));
        assert_eq!(policy.approver(), Some(value(KEY)));
    }
}

#[test]
fn mistakes_are_named() {
    let long = format!("{{ id: a, run: [x], description: {} }}", "x".repeat(1025));
    let many: Vec<_> = (0..257).map(|n| format!("{{ id: s{n}, run: [x] }}")).collect();
    for (skills, cause) in [
        ("{ id: a }", "exactly one backend"),
        ("{ id: a, run: [x], model: m }", "exactly one backend"),
        ("{ id: a, run: [] }", "names no program"),
        ("{ id: a, run: [x], prompt: p }", "takes no `prompt`"),
        ("{ id: a, run: [x], secret_ref: T }", "takes no `secret_ref`"),
        ("{ id: a, model: m, models: [{ provider: openai }], sandbox: {} }", "takes no `sandbox`"),
        ("{ id: a, model: m }", "no entry of `models`"),
        ("{ id: a, model: m, models: [{ provider: openai, allow: [n] }] }", "no entry of `models`"),
        ("{ id: a, model: m, models: [{ provider: openai }, { provider: gemini }] }", "more than one entry"),
        ("{ id: a, service: 'http://a.test', allow_tcp: true, expected_user: ada }", "only on loopback"),
        ("{ id: a, run: [x], sandbox: { command: [y] } }", "already has `run`"),
        ("{ id: a, run: [x] }, { id: a, run: [y] }", "twice"),
        ("{ id: a, run: [x], default: true }, { id: b, run: [y], default: true }", "already the default"),
        ("{ id: a, service: 'http://127.0.0.1:1' }", "allow_tcp"),
        ("{ id: a, a2a: 'http://127.0.0.1:1', allow_tcp: true, socket_group: g }", "only a Unix socket"),
        ("{ id: a, service: 'unix://a.sock' }", "absolute"),
        ("{ id: a, run: [x], quota: { max_in_flight: 0 } }", "out of range"),
        ("{ id: a, run: [x], quota: { per_caller_per_minute: -1 } }", "out of range"),
        ("{ id: a, run: [x], quota: { max_file_mb: 4097 } }", "from 1 to 4096"),
        (&long, "1024 bytes"),
        (&many.join(", "), "more than 256"),
    ] {
        assert_problem(ours(&format!("skills: [{skills}]")), 2, cause);
    }
    assert_problem(ours("delegation: { to: ['a/b'] }"), 2, "local name");
    assert_problem(ours("delegation: { to: ['did:proxenos:abc'] }"), 2, "base32");
    for unmatchable in [KEY.into(), format!("did:proxenos:{}", "b".repeat(52))] {
        assert_problem(ours(&format!("delegation: {{ to: ['{unmatchable}'] }}")), 2, "is not an id");
    }
}
