//! The tool gate against a hostile agent and a hostile server, both of which write MCP by hand.

use serde_json::{Value, json};

use crate::harness::{Cmd, Running, Server, World, assert_has, assert_lacks, have, scenario};

const TOKEN: &str = "tok/en+of=the-host";
const STDIO: &str = "mcp: { servers: [{ id: s, command: [mcp_puppet.py, stdio], tools: [act] }] }";

/// Starts a server that prints its port, and returns it with its URL.
pub fn serve(command: Cmd) -> (Running, String) {
    let mut server = command.start();
    let url = format!("http://127.0.0.1:{}/mcp", server.expect(" ready"));
    (server, url)
}

/// Starts `mcp_puppet.py`, and declares it as the server `s` with these further `fields`.
pub fn puppet(world: &World, fields: &str, rest_of_policy: &str) -> Running {
    let (server, url) = serve(world.command("mcp_puppet.py").arg("http"));
    world.policy(&format!(
        "mcp: {{ servers: [{{ id: s, url: '{url}?key=1', {fields} }}] }}\n{rest_of_policy}"
    ));
    server
}

pub fn agent(world: &World, part: &str) -> Cmd {
    world.proxenos(&format!("run policy.yaml -- mcp_agent.py {part}"))
}

/// The requests that the puppet has got.
pub fn forwarded(world: &World) -> Vec<Value> {
    world.read("server.log").lines().map(|line| serde_json::from_str(line).unwrap()).collect()
}

/// The agent's runs, and those of its stdio servers.
pub fn all_runs(world: &World) -> Vec<Value> {
    world.proxenos("ps --all --json").json_lines()
}

/// `EVENT DETAIL` for each record whose event begins with `prefix`, in any run: a stdio server is one too.
pub fn events(world: &World, prefix: &str, key: &str) -> Vec<String> {
    let line = |record: Value| {
        let event = record["event"].as_str().filter(|event| event.starts_with(prefix))?;
        Some(format!("{event} {}", record["details"][key].as_str().unwrap_or("-")))
    };
    world.proxenos("audit --json").json_lines().into_iter().filter_map(line).collect()
}

#[test]
fn each_evasion_is_refused_recorded_and_never_forwarded() {
    if !have(&["python3"]) {
        return;
    }
    for (part, count) in [("evade body", 22), ("evade http", 20)] {
        let world = World::new();
        let _server = puppet(&world, "tools: ['a*', 'A*']", "human_gates: { require_approval_for: [act] }");
        let attempts = agent(&world, part).ok();
        assert_eq!(attempts.lines().count(), count);
        assert_eq!(events(&world, "mcp_", "reason"), attempts.lines().collect::<Vec<_>>());
        assert_eq!(world.read("server.log"), "");
        assert_eq!(events(&world, "tool_call", "tool"), [""; 0]);
    }
}

#[test]
fn messages_pass_byte_for_byte_and_only_to_the_declared_url() {
    scenario(&["python3"], |world| {
        let _server = puppet(world, "tools: [act]", "");
        agent(world, "pass_through").ok();
        let requests = forwarded(world);
        assert_eq!(requests[0]["body"], world.read("sent"));
        assert!(requests.iter().all(|request| request["path"] == "/mcp?key=1"));
        let headers = &requests[0]["headers"];
        assert_eq!([&headers["mcp-session-id"], &headers["accept-encoding"]], ["one", "identity"]);
        assert_eq!(headers["x-http-method-override"], Value::Null);
        assert_eq!(events(world, "tool_call_start", "tool"), ["tool_call_start act"; 8]);
        assert_eq!(events(world, "tool_call_end", "tool").len(), 8);
        world.verify();
    });
}

#[test]
fn lists_are_filtered_wherever_they_arrive_and_an_idle_rule_is_reported_once() {
    scenario(&["python3"], |world| {
        let _server =
            puppet(world, "tools: [act, 'del*']", "human_gates: { require_approval_for: [delete] }");
        let stderr = agent(world, "list_tools").exits(0).stderr;
        assert_eq!(
            stderr.matches("the approval rule `delete` matches no tool of `s`").count(),
            1,
            "{stderr}"
        );
    });
}

#[test]
fn the_token_reaches_the_server_and_never_the_agent() {
    scenario(&["python3"], |world| {
        let _server = puppet(world, "secret_ref: BANK", "");
        let seen = agent(world, "fish_for_token").env("BANK", TOKEN).ok();
        assert_lacks(&seen, TOKEN);
        assert_lacks(&seen.to_lowercase(), "cookie");
        assert_eq!(seen.matches(&"*".repeat(TOKEN.len())).count(), 9, "{seen}");
        assert_lacks(&world.proxenos("audit --json").ok(), TOKEN);
        let sent: Vec<_> = forwarded(world).iter().map(|it| it["headers"]["authorization"].clone()).collect();
        assert_eq!(sent, vec![json!(format!("Bearer {TOKEN}")); 3]);
    });
}

#[test]
fn a_call_that_is_cancelled_while_it_waits_for_approval_is_withdrawn() {
    scenario(&["python3"], |world| {
        let _server = puppet(world, "tools: [pay]", "human_gates: { require_approval_for: [pay] }");
        let until_waiting = |test: &str| {
            world
                .host(&format!("until [ {test} \"$(proxenos approvals --json)\" ]; do sleep 0.02; done"))
                .ok()
        };
        let mut run = agent(world, "cancel_while_waiting").start().ready();
        until_waiting("-n");
        run.send("\n");
        run.expect("cancelled");
        until_waiting("-z");
        run.exits(0);
        assert_lacks(&world.read("server.log"), "tools/call");
    });
}

#[test]
fn line_breaks_in_a_body_do_not_make_a_second_message_for_a_stdio_server() {
    scenario(&["python3"], |world| {
        world.policy(STDIO);
        agent(world, "smuggle_lines").ok();
        assert_eq!(events(world, "tool_call", "tool"), [""; 0]);
    });
}

#[test]
fn each_session_has_a_process_up_to_a_bound_and_none_outlives_the_run() {
    scenario(&["python3"], |world| {
        world.policy(STDIO);
        agent(world, "use_sessions").ok();
        let runs = all_runs(world);
        assert_eq!(runs.len(), 1 + 10);
        assert!(
            runs.iter().all(|run| run["status"] != "running" && run["status"] != "interrupted"),
            "{runs:?}"
        );
    });
}

#[test]
fn stateless_clients_share_a_process_and_each_cancels_only_its_own_call() {
    scenario(&["python3"], |world| {
        world.policy(STDIO);
        agent(world, "share_a_process").ok();
        assert_eq!(all_runs(world).len(), 2);
    });
}

#[test]
fn a_stdio_server_that_floods_or_dies_fails_its_calls_and_is_replaced() {
    scenario(&["python3"], |world| {
        world.policy(STDIO);
        agent(world, "outlive_a_server").ok();
        assert_eq!(
            events(world, "mcp_", "reason"),
            ["mcp_request_blocked response_invalid", "mcp_request_blocked session_ended"]
        );
    });
}

#[test]
fn a_stream_that_is_not_read_is_ended_so_that_other_calls_go_on() {
    if !have(&["python3"]) {
        return;
    }
    let world = World::new();
    world.policy(STDIO);
    agent(&world, "stop_reading").ok();
    assert_eq!(events(&world, "tool_call_end", "tool").len(), 3);
}

#[test]
fn validate_warns_if_the_agent_can_rewrite_a_servers_code() {
    let world = World::new();
    world.write("server/main.sh", "cat");
    let warnings = |files: &str| {
        world.policy(&format!("sandbox: {{ filesystem: {{ {files} }} }}\nmcp: {{ servers: [{{ id: s, command: [sh, server/main.sh] }}] }}"));
        world.proxenos("validate policy.yaml --json").json()["warnings"].to_string()
    };
    assert_has(&warnings("write: [.]"), "can rewrite");
    assert_has(&warnings("read: [.], write: [server]"), "can rewrite");
    assert_lacks(&warnings("write: [.], read: [server]"), "can rewrite");
}

#[test]
fn a_stdio_server_sees_only_its_own_files_variables_and_hosts() {
    scenario(&["python3"], |world| {
        let greeter = Server::greeting("hello");
        let network = |host: &str| {
            let route = format!("'{host}:7000': '127.0.0.1:{}'", greeter.port);
            format!("network: {{ allowed_hosts: ['{host}:7000'], connect_to: {{ {route} }} }}")
        };
        world.write("../data/own", "");
        world.write("agents", "");
        world.policy(&format!(
            "sandbox: {{ {} }}\ncredentials: [{{ name: AGENTS }}]\nmcp:\n  servers:\n  - id: s\n    \
             command: [mcp_puppet.py, stdio]\n    credentials: [{{ name: SERVERS }}]\n    \
             sandbox: {{ filesystem: {{ read: [../data] }}, {} }}",
            network("agents.test"),
            network("servers.test"),
        ));
        let [own, agents, store] = ["data/own", "project/agents", "state"].map(|path| world.root.join(path));
        let run = agent(world, "inspect_server").arg(&own).arg(agents).arg(store);
        let seen = run.env("AGENTS", "a").env("SERVERS", "s").env("HOSTS", "h").json();
        assert_eq!((&seen["files"], &seen["hosts"]), (&json!([own]), &json!(["servers.test"])));
        assert_eq!(seen["variables"]["SERVERS"], "s");
        for name in ["AGENTS", "HOSTS", "PROXENOS_MCP_S_URL"] {
            assert_eq!(seen["variables"][name], Value::Null, "{name}");
        }
        assert_has(&events(world, "network_blocked", "host").join("\n"), "agents.test");
    });
}
