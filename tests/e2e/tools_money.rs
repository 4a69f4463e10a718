//! Priced tools: what each way of ending a call costs, and that a cap holds.

use crate::harness::{Cmd, Running, World, assert_has, assert_lacks, have, scenario};
use crate::tools::{agent, events, forwarded, puppet, serve};

const METERS: &str = "meters: [{ usage_path: result.units, usd_per_unit: '0.01' }]";

fn priced(world: &World, cap: &str) -> Running {
    let pricing = format!("pricing: {{ max_per_call_usd: '0.10', {METERS} }}");
    puppet(world, &pricing, &format!("spending: {{ max_per_run_usd: '{cap}' }}"))
}

/// A Constle file has no `max_per_call_usd`.
fn constle(world: &World) -> Running {
    let (server, url) = serve(world.command("mcp_puppet.py").arg("http"));
    let head = "apiVersion: constle.dev/v1alpha1\nkind: AgentManifest\nidentity: { name: old }";
    let servers =
        format!("mcp: {{ servers: [{{ id: s, url: '{url}', tools: [act], pricing: {{ {METERS} }} }}] }}");
    world.write("policy.yaml", format!("{head}\n{servers}\nspending: {{ max_per_run_usd: '0.25' }}\n"));
    server
}

fn constle_agent(world: &World, part: &str) -> Cmd {
    let bin = world.root.join("bin").display().to_string();
    world.proxenos(&format!("run policy.yaml --read . --read {bin} -- {bin}/mcp_agent.py {part}"))
}

#[track_caller]
fn assert_spent(world: &World, amount: &str) {
    let spend = world.proxenos("spend --json").json();
    assert_eq!([&spend["day_usd"], &spend["held_usd"]], [amount, "0.00"]);
}

#[test]
fn each_ending_has_its_price() {
    scenario(&["python3"], |world| {
        let _server = priced(world, "5");
        agent(world, "pay_in_every_way").ok();
        let costs = ["0.025", "0.00000001", "0.00", "0.00", "0.00", "0.10", "0.10", "0.10", "0.03"];
        assert_eq!(events(world, "tool_call_end", "cost_usd"), costs.map(|it| format!("tool_call_end {it}")));
        assert_spent(world, "0.35500001");
    });
}

#[test]
fn twenty_calls_at_once_stay_within_a_cap_that_buys_two() {
    scenario(&["python3"], |world| {
        let _server = priced(world, "0.25");
        agent(world, "rush").ok();
        assert_eq!(forwarded(world).len(), 2);
        assert_spent(world, "0.20");
    });
}

#[test]
fn a_call_is_read_to_its_end_after_the_agent_has_gone() {
    scenario(&["python3"], |world| {
        let _server = priced(world, "5");
        let run = agent(world, "hang_up").start().ready();
        world.write("go", "");
        run.exits(0);
        assert_spent(world, "0.04");
    });
}

#[test]
fn a_cancelled_call_stops_and_costs_its_hold() {
    scenario(&["python3"], |world| {
        let _server = priced(world, "5");
        agent(world, "cancel_paid_calls").ok();
        assert_has(&world.read("server.log"), "notifications/cancelled");
        assert_spent(world, "0.20");
    });
}

#[test]
fn an_error_in_answer_to_an_interruption_is_not_free() {
    scenario(&["python3"], |world| {
        let _server = priced(world, "5");
        agent(world, "cut_paid_calls_short").ok();
        assert_spent(world, "0.20");
    });
}

#[test]
fn a_tool_that_fails_without_usage_costs_its_hold_and_the_run_goes_on() {
    scenario(&["python3"], |world| {
        let _server = priced(world, "5");
        assert_has(&agent(world, "fail_without_usage").exits(0).stderr, "costs its worst case, $0.10");
        assert_spent(world, "0.11");
    });
}

#[test]
fn a_stdio_server_is_no_way_around_the_cap() {
    let world = World::new();
    for grant in [
        "credentials: [{ name: KEY, secret_ref: OPENAI_API_KEY }]",
        "sandbox: { network: { allowed_hosts: ['localhost:9'] } }",
    ] {
        let model = "models: [{ provider: openai, url: 'http://127.0.0.1:9/v1' }]";
        world.policy(&format!("{model}\nmcp: {{ servers: [{{ id: s, command: [cat], {grant} }}] }}"));
        let run = |flags: &str| world.inside(flags, "true").env("OPENAI_API_KEY", "sk-real-key");
        run("policy.yaml --budget 1").fails(125, "gate_bypass");
        run("policy.yaml").ok();
    }
}

#[test]
fn the_address_that_a_gate_dials_is_as_closed_as_the_name_that_it_stands_for() {
    let world = World::new();
    let server = "{ id: s, command: [cat], sandbox: { network: { allowed_hosts: ['localhost:9'] } } }";
    world.policy(&format!(
        "models: [{{ provider: openai, url: 'http://llm.test/v1' }}]\nmcp: {{ servers: [{server}] }}"
    ));
    let run = |port: u16| {
        world.inside(&format!("policy.yaml --budget 1 --connect-to llm.test:80:127.0.0.1:{port}"), "true")
    };
    run(9).fails(125, "gate_bypass");
    run(10).ok();
}

#[test]
fn usage_that_cannot_be_trusted_ends_the_run() {
    if !have(&["python3"]) {
        return;
    }
    for (plan, reason, spent) in [
        (r#"{"result":{"secret":1}}"#, "metering_failed", "0.10"),
        (r#"{"result":{"secret":1,"units":-1}}"#, "metering_failed", "0.10"),
        (
            r#"{"stream":"data:{\"id\":1,\"result\":{\"secret\":1,\"units\":9,\"units\":0}}\n\n"}"#,
            "metering_failed",
            "0.10",
        ),
        (r#"{"result":{"units":11}}"#, "cost_above_hold", "0.11"),
    ] {
        let world = World::new();
        let _server = priced(&world, "5");
        let outcome = agent(&world, "call_until_ended").arg(plan).exits(124);
        assert_has(&outcome.stderr, &format!("[{reason}]"));
        assert_lacks(&outcome.stdout, "secret");
        assert_eq!(forwarded(&world).len(), 1);
        assert_spent(&world, spent);
    }
}

#[test]
fn a_constle_file_is_metered_and_overshoots_by_at_most_one_call() {
    scenario(&["python3"], |world| {
        let _server = constle(world);
        constle_agent(world, "follow_constle").ok();
        assert_spent(world, "0.01");
        constle_agent(world, "call_until_ended").arg(r#"{"result":{"units":10}}"#).exits(124);
        assert_eq!(forwarded(world).len(), 1 + 3);
        assert_spent(world, "0.31");
    });
}

#[test]
fn without_a_worst_case_no_call_escapes_its_meter() {
    scenario(&["python3"], |world| {
        let _server = constle(world);
        let run = constle_agent(world, "hang_up and-cancel").start().ready();
        world.write("go", "");
        run.exits(0);
        assert_lacks(&world.read("server.log"), "notifications/cancelled");
        assert_spent(world, "0.04");
        constle_agent(world, "call_until_ended").arg(r#"{"status":307}"#).fails(124, "metering_failed");
    });
}

#[test]
fn a_call_that_a_proxy_gave_up_on_costs_its_hold() {
    scenario(&["python3", "curl"], |world| {
        let _server = priced(world, "5");
        let script = r#"for status in 408 499 500 502 503 504 520 524; do
            curl -so /dev/null $PROXENOS_MCP_S_URL --json '{"jsonrpc":"2.0","id":1,"method":"tools/call",
                "params":{"name":"act","arguments":{"status":'$status',"body":"late"}}}'
        done"#;
        world.inside("policy.yaml", script).ok();
        let costs = ["0.10", "0.10", "0.00", "0.10", "0.00", "0.10", "0.10", "0.10"];
        assert_eq!(world.recorded("tool_call_end", &["cost_usd"]), costs);
    });
}
