//! Writing, checking and confirming Agentfiles, and what bad input gets.

use crate::harness::{Server, World, assert_has, assert_lacks, constle_data, scenario};

/// Checks that `run` refuses with `reason`, and neither starts nor records anything. Returns its message.
#[track_caller]
fn assert_refused(world: &World, flags: &str, reason: &str) -> String {
    let error = world.inside(&format!("--json {flags}"), "touch ran").exits(125).json();
    assert_eq!(error["error"]["reason"], reason, "{error}");
    assert!(!world.exists("ran") && world.runs().is_empty());
    world.inside(flags, "touch ran").exits(125).stderr
}

#[test]
fn init_names_its_file_in_a_directory_whose_name_is_not_utf_8() {
    scenario(&[], |world| {
        let made =
            world.host(r#"odd=$(printf 'a\377'); mkdir "$odd"; cd "$odd"; proxenos init --json"#).json();
        assert_has(made["file"].as_str().unwrap(), "/a\u{fffd}/agent.yaml");
    });
}

#[test]
fn init_writes_a_file_that_validates_and_runs_and_never_overwrites() {
    scenario(&[], |world| {
        world.proxenos("init").ok();
        let report = world.proxenos("validate --json").json();
        assert_eq!([&report["valid"], &report["runnable"]], [true, true]);
        assert!(report["warnings"].is_array());
        assert_eq!(world.inside("", "echo ran").ok(), "ran");
        world.write("agent.yaml", "mine");
        world.proxenos("init").fails(1, "already_exists");
        assert_eq!(world.read("agent.yaml"), "mine");
    });
}

#[test]
fn a_file_that_was_found_is_used_only_while_its_content_is_confirmed() {
    let world = World::new();
    let file = "apiVersion: proxenos/v1\nsandbox: { command: [echo, from-file] }\n";
    world.write("agent.yaml", file);
    world.proxenos("validate").ok();
    assert_refused(&world, "", "agentfile_unconfirmed");
    assert_eq!(world.proxenos("run agent.yaml").ok(), "from-file");
    world.proxenos("validate --trust").ok();
    assert_eq!(world.proxenos("run").ok(), "from-file");

    world.inside("--no-file", "echo 'credentials: [{ name: TOKEN }]' >>agent.yaml").ok();
    world.proxenos("run").fails(125, "agentfile_unconfirmed");
}

#[test]
fn the_schema_is_the_published_one() {
    let published: serde_json::Value =
        serde_json::from_str(include_str!("../../docs/agentfile.schema.json")).unwrap();
    assert_eq!(World::new().proxenos("schema").json(), published);
}

#[test]
fn constles_own_files_validate_unchanged() {
    let Some(data) = constle_data() else { return };
    let world = World::new();
    for name in ["basic-agent", "clean", "fail", "reference", "test-agent"] {
        let report =
            world.proxenos("validate --json").arg(data.join(format!("agentfiles/{name}.yaml"))).json();
        assert_eq!(report["valid"], true, "{name}");
    }
}

#[test]
fn a_constle_file_runs_without_the_working_directory() {
    scenario(&[], |world| {
        world.write(
            "old.yaml",
            "apiVersion: constle.dev/v1alpha1\nkind: AgentManifest\nidentity: { name: old }\n",
        );
        assert_eq!(world.inside("old.yaml", "ls -A").ok(), "");
        assert_eq!(world.recorded("run_started", &["memory_mb"]), ["512"]);
        assert_eq!(world.inside("old.yaml --read .", "ls -A").ok(), "old.yaml");
    });
}

#[test]
fn a_field_that_nothing_enforces_is_refused_by_name() {
    let world = World::new();
    let field = "compliance.geo_restrictions";
    world.policy("compliance: { geo_restrictions: { denied_regions: [x] } }");
    assert_has(&assert_refused(&world, "policy.yaml", "not_enforceable"), field);
    assert_has(&world.proxenos("validate policy.yaml").exits(0).stderr, field);
    world.policy("sandbox: { isolation: kernel }");
    assert_refused(&world, "policy.yaml", "isolation_too_weak");
}

#[test]
fn validate_describes_skills_and_names_what_keeps_them_from_being_served() {
    let world = World::new();
    let report = |body: &str| {
        world.policy(body);
        world.proxenos("validate policy.yaml --json").json()
    };
    world.write("count.sh", "wc -w");
    let skill = "skills: [{ id: count, run: [sh, count.sh], public: true, quota: { max_in_flight: 3 } }]";
    let alone = report(skill);
    assert_eq!([&alone["runnable"], &alone["servable"]], [true, true]);
    assert_lacks(&alone["warnings"].to_string(), "count");
    let described = alone["enforced"].to_string();
    ["closed: ", "for anyone", "3 at once", "512 MiB, 600 s"]
        .iter()
        .for_each(|part| assert_has(&described, part));

    let with_agent = report(&format!("sandbox: {{ command: [sh] }}\n{skill}"));
    assert_has(&with_agent["warnings"].to_string(), "count.sh, which the skill `count` runs");
    assert_eq!(world.inside("policy.yaml", "echo ran").ok(), "ran");
    assert_has(&report("skills: [{ id: a, run: [absent] }]")["warnings"].to_string(), "no program `absent`");

    for (fields, cause) in [
        ("run: [wc], credentials: [{ name: ABSENT }]", "the skill `a`: the variable ABSENT"),
        ("run: [wc], sandbox: { filesystem: { read: [absent] } }", "path_refused"),
        ("service: 'unix:///run/a.sock', secret_ref: ABSENT", "the skill `a`: the variable ABSENT"),
        (
            "model: m, models: [{ provider: openai, url: 'http://127.0.0.1:9' }], spending: { max_per_run_usd: 1 }",
            "price_unknown",
        ),
        #[cfg(feature = "devices")]
        ("device: { modbus: '127.0.0.1:502', register: 40001, values: [70000] }", "the value 70000"),
        #[cfg(not(feature = "devices"))]
        ("device: { modbus: '127.0.0.1:502', register: 40001 }", "built without devices"),
    ] {
        let report = report(&format!("skills: [{{ id: a, {fields} }}]"));
        assert_eq!([&report["runnable"], &report["servable"]], [true, false]);
        assert_has(&report["warnings"].to_string(), cause);
    }
}

#[test]
fn line_ends_a_byte_order_mark_case_and_a_pasted_url_change_nothing() {
    scenario(&["curl"], |world| {
        let server = Server::hello();
        let clean = "apiVersion: proxenos/v1\nsandbox:\n  network:\n    allowed_hosts:\n      - api.test\n";
        let report = |file: &str| {
            world.write("policy.yaml", file);
            let flags = format!("policy.yaml {}", server.route("api.test:80"));
            assert_eq!(world.inside(&flags, "curl -fsS http://Api.Test").ok(), "hello");
            world.proxenos("validate policy.yaml --json").json()
        };
        let expected = report(clean);
        let spellings = [
            ("\n", "\r\n"),
            ("apiV", "\u{feff}apiV"),
            ("api.test", "API.Test"),
            ("api.test", "https://api.test/"),
        ];
        for (from, to) in spellings {
            assert_eq!(report(&clean.replace(from, to)), expected, "{to:?}");
        }
    });
}

#[test]
fn an_error_shows_its_line_and_a_hint() {
    let world = World::new();
    world.policy("sandbox:\n  memroy_mb: 64");
    let error = assert_refused(&world, "policy.yaml", "agentfile_invalid");
    ["policy.yaml:3", "memroy_mb: 64", "memory_mb"].iter().for_each(|part| assert_has(&error, part));
    let report = world.proxenos("validate policy.yaml --json").exits(1).json();
    assert_eq!(report["valid"], false);
    assert_eq!(report["error"]["reason"], "agentfile_invalid");
}

#[test]
fn broken_or_explosive_yaml_starts_nothing() {
    let world = World::new();
    let doubling = |n: usize| format!("  a{n}: &a{n} [*a{0}, *a{0}]\n", n - 1);
    let bomb = format!("metadata:\n  a0: &a0 [x]\n{}", (1..30).map(doubling).collect::<String>());
    for body in [
        "sandbox: [unclosed",
        "\0",
        &bomb,
        &format!("metadata: {}", "[".repeat(100_000)),
        &"#".repeat(2 << 20),
    ] {
        world.policy(body);
        let error = assert_refused(&world, "policy.yaml", "agentfile_invalid");
        assert_has(&error, "policy.yaml");
        assert!(error.len() < 2000, "{error}");
    }
}

#[test]
fn a_missing_file_path_or_variable_is_named_and_starts_nothing() {
    let world = World::new();
    assert_has(&assert_refused(&world, "absent.yaml", "file_unreadable"), "absent.yaml");
    assert_has(&assert_refused(&world, "--read absent", "path_refused"), "absent");
    assert_has(&assert_refused(&world, "--env ABSENT", "credential_missing"), "ABSENT");
    assert_lacks(&world.inside("--env TOKEN=s3cret", "true").fails(2, "usage"), "s3cret");
}

#[test]
fn a_missing_program_is_named_and_nothing_is_recorded() {
    scenario(&[], |world| {
        world.write("plain", "not executable");
        for program in ["no-such-program", "./absent", "./plain"] {
            assert_has(&world.proxenos("run --").arg(program).fails(125, "program_not_found"), program);
        }
        world.proxenos("run").fails(125, "command_missing");
        assert!(world.runs().is_empty());
    });
}

#[test]
fn terminal_escapes_in_outside_text_are_never_printed() {
    let world = World::new();
    world.host("cp /bin/true './\x1b[2Jwipe'").ok();
    world.proxenos("run -- ./\x1b[2Jwipe").ok();
    world.policy(r#"sandbox: { command: ["\e[2Jwipe\x9b"] }"#);
    world.write("bad.yaml", "apiVersion: proxenos/v1\n\"\\e[2Jwipe\": \x1b[2J\n");
    let commands = [
        ("ps", 0),
        ("audit", 0),
        ("validate policy.yaml", 0),
        ("validate bad.yaml", 1),
        ("run policy.yaml", 125),
        ("stop \x1b[2Jwipe", 1),
    ];
    for (words, code) in commands {
        let run = world.proxenos(words).exits(code);
        let printed = run.stdout + &run.stderr;
        assert_has(&printed, "wipe");
        assert!(!printed.contains(['\x1b', '\u{9b}']), "{words}: {printed:?}");
    }
}
