//! `run --preset`, with the real coding agents. A script on loopback plays their model and their tool server.

use std::path::PathBuf;

use serde_json::json;

use crate::harness::{Cmd, Running, World, assert_has, assert_lacks, comes_true, have, require, scenario};

/// Where the agents' packages keep their programs, below `node_modules`.
const PROGRAMS: [&str; 3] = [
    "@anthropic-ai/claude-code-linux-x64",
    "@openai/codex-linux-x64/vendor/x86_64-unknown-linux-musl/bin",
    "opencode-linux-x64/bin",
];

/// A world with the agents on its `PATH`.
struct Desk {
    world: World,
    path: String,
    port: String,
    _model: Running,
}

impl Desk {
    fn new() -> Option<Desk> {
        let modules = PathBuf::from(std::env::var_os("PROXENOS_TEST_NODE_MODULES").unwrap_or_default());
        let directories = PROGRAMS.map(|directory| modules.join(directory));
        let are_installed = directories.iter().all(|directory| directory.is_dir());
        if !have(&["python3", "openssl"]) || !require(are_installed, "the coding agents") {
            return None;
        }
        let world = World::new();
        let mut model = world.command("coding_model.py").start();
        let port = model.expect(";");
        world.policy(&format!("mcp: {{ servers: [{{ id: bank, url: 'http://127.0.0.1:{port}/mcp' }}] }}"));
        let path =
            directories.map(|directory| format!("{}:", directory.display())).concat() + &world.search_path();
        Some(Desk { world, path, port, _model: model })
    }

    /// With a model gate a preset allows no host, so whatever else the agent tries is refused.
    fn run(&self, preset: &str, provider: &str, words: &str) -> Cmd {
        let url = format!("http://127.0.0.1:{}", self.port);
        (self.world.proxenos(&format!("run --preset {preset} --model {provider} {words}")))
            .env("PATH", &self.path)
            .env("OPENAI_BASE_URL", format!("{url}/v1"))
            .env("ANTHROPIC_BASE_URL", url)
    }

    /// Has the agent run a command and call a tool, with `content` as the user's own settings at `file`.
    #[track_caller]
    fn works(&self, (preset, provider): (&str, &str), (file, content): (&str, &str), command: &str) {
        let (world, file) = (&self.world, format!("../state/homes/{preset}/{file}"));
        world.proxenos("ps").ok();
        world.write(&file, content);
        assert_has(&self.run(preset, provider, &format!("policy.yaml -- {command}")).ok(), "all done");
        assert_eq!(world.read("shell.txt"), "ran\n");
        assert_eq!(world.recorded("tool_call_start", &["server", "tool"]), ["bank ping"]);
        assert_eq!(world.allowed(), [""; 0]);
        assert_has(&world.read(&file), content);
        assert_lacks(&world.read(&file), "bank");
    }
}

#[test]
fn claude_code_works_through_the_gates_though_its_user_wants_a_sandbox() {
    let Some(desk) = Desk::new() else { return };
    let settings =
        r#"{"sandbox":{"enabled":true,"failIfUnavailable":true},"env":{"ENABLE_TOOL_SEARCH":"false"}}"#;
    let command = "claude -p hello --dangerously-skip-permissions";
    desk.works(("claude", "anthropic"), (".claude/settings.json", settings), command);

    desk.run("claude", "anthropic", "-- claude mcp add --scope user own -- true").ok();
    let servers = |file| desk.run("claude", "anthropic", &format!("{file} -- claude mcp list")).ok();
    let (with, without) = (servers("policy.yaml"), servers(""));
    assert!(with.contains("own:") && with.contains("bank:"), "{with}");
    assert!(without.contains("own:") && !without.contains("bank:"), "{without}");
}

#[test]
fn codex_works_through_the_gates_though_its_user_wants_a_sandbox() {
    let Some(desk) = Desk::new() else { return };
    let settings = "model = \"small\"\nsandbox_mode = \"read-only\"\n";
    desk.works(
        ("codex", "openai"),
        (".codex/config.toml", settings),
        "codex exec --skip-git-repo-check hello",
    );
    assert_eq!(desk.world.recorded("model_call_start", &["model"])[0], "small");
    assert_lacks(&desk.run("codex", "openai", "-- codex mcp list").ok(), "bank");
}

#[test]
fn opencode_works_through_the_gates() {
    let Some(desk) = Desk::new() else { return };
    let settings = r#"{"$schema":"https://opencode.ai/config.json","model":"anthropic/claude-haiku-4-5"}"#;
    desk.works(("opencode", "anthropic"), (".config/opencode/opencode.json", settings), "opencode run hello");
    assert!(desk.world.recorded("model_call_start", &["model"]).contains(&"claude-haiku-4-5".into()));
}

#[test]
fn on_a_terminal_the_very_first_start_reaches_the_gate() {
    let Some(desk) = Desk::new().filter(|_| have(&["setsid"])) else { return };
    let world = &desk.world;
    world.inside("", "true").ok();
    let trusted =
        json!({ "projects": { world.project.to_str().unwrap(): { "hasTrustDialogAccepted": true } } });
    world.write("../state/homes/claude/.claude.json", trusted.to_string());
    for (agent, provider) in [("claude", "anthropic"), ("codex", "openai")] {
        let run = desk.run(agent, provider, &format!("-- {agent} hello")).env("TERM", "xterm-256color");
        let _running = run.start_on_terminal();
        let has_called = || world.proxenos("audit").ok().contains(&format!("provider={provider}"));
        assert!(comes_true(has_called), "{agent} called no model");
    }
}

#[test]
fn without_a_gate_claude_code_reaches_its_own_host() {
    let Some(Desk { world, path, .. }) = Desk::new() else { return };
    let name = "-subj /CN=test -addext subjectAltName=DNS:api.anthropic.com";
    let key = "-newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -keyout ../key.pem";
    world.host(&format!("openssl req -x509 {name} {key} -out cert.pem")).ok();
    let mut model = world.command("coding_model.py").arg("cert.pem").arg("../key.pem").start();
    let port = model.expect(";");
    let routes = ["api.anthropic.com", "claude.ai", "platform.claude.com"]
        .map(|host| format!("--connect-to {host}:443:127.0.0.1:{port}"))
        .join(" ");
    let script = "NODE_EXTRA_CA_CERTS=cert.pem CLAUDE_CODE_OAUTH_TOKEN=none claude -p hello";
    assert_has(
        &world.inside(&format!("--preset claude {routes}"), script).env("PATH", path).ok(),
        "all done",
    );
    assert!(world.allowed().contains(&"api.anthropic.com 443".into()));
    assert_eq!(world.blocked(), [""; 0]);
}

#[test]
fn a_preset_fills_in_only_what_is_left_open() {
    scenario(&[], |world| {
        let given = |flags: &str| {
            let warnings = world.inside(&format!("--preset codex {flags}"), "true").exits(0).stderr;
            (world.recorded("run_started", &["home", "allowed_hosts"]).concat(), warnings)
        };
        let hosts = r#"["api.openai.com:443","auth.openai.com:443","chatgpt.com:443"]"#;
        assert_eq!(given("").0, format!("codex {hosts}"));
        assert_eq!(given("--home work").0, format!("work {hosts}"));
        world.policy("sandbox: { network: { egress: none } }");
        for flags in ["--budget 1", "policy.yaml"] {
            let (given, warnings) = given(flags);
            assert_eq!(given, "codex []");
            assert_has(&warnings, "it needs `--model`");
        }
        world.inside("--preset codex", "! echo 2>/dev/null >> /etc/codex/managed_config.toml").ok();

        world.write("codex", "#!/bin/sh\necho started");
        world.host("chmod +x codex").ok();
        assert_eq!(world.host("PATH=$PWD:$PATH proxenos run --preset codex").ok(), "started");
    });
}
