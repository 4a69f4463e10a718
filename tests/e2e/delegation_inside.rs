//! Hiring from inside a sandbox that has no allowed host.

use serde_json::json;

use crate::delegation::{Mcp, pair, serve_hirer};
use crate::harness::network::{Hub, Party};
use crate::harness::{World, assert_has, assert_lacks, have, scenario};
use crate::tools_clients::{MODES, Runtime};

const HIRES_BOB: &str = "delegation: { to: [bob] }";

/// A client in a new run of `policy.yaml`, which adds these headers to each request.
pub fn inside(party: &Party, headers: &str) -> Mcp {
    Mcp::start(party.proxenos(&format!("run policy.yaml -- python3 ../bin/mcp_relay.py {headers}")))
}

#[test]
fn the_official_client_drives_a_whole_delegation_under_both_revisions() {
    let Some(python) = Runtime::python() else { return };
    for (mode, revision) in MODES {
        let world = World::new();
        let hub = Hub::open(&world);
        let (alice, bob) = pair(&hub);
        world.policy(HIRES_BOB);
        let hirer = python.as_agent(&world, &format!("{} ../bin/mcp_hirer.py {mode}", python.program));
        assert_eq!(serve_hirer(&bob, hirer.env("PROXENOS_HOME", world.root.join("alice"))), revision);
        let started = &alice.recorded("run_started")[0];
        assert_eq!((&started["delegation_to"], &started["allowed_hosts"]), (&json!(["bob"]), &json!([])));
    }
}

#[test]
fn a_run_hires_only_whom_it_names_and_sees_only_what_is_its_own() {
    scenario(&["python3"], |world| {
        let hub = Hub::open(world);
        let ((alice, bob), mut carol) = (pair(&hub), hub.member("carol"));
        carol.serve("skills: [{ id: copy, description: Copies, public: true, run: [cat] }]");
        alice.proxenos(&format!("peers add {} --name carol", carol.id)).ok();
        let call = |peer: &str| json!({ "peer": peer, "skill": "copy", "text": "a", "key": "same" });

        world.policy("delegation: { to: ['*'] }");
        let mut other = inside(&alice, "");
        let others = other.call("send", call("carol"))["id"].take();
        let other_run = alice.proxenos("ps --json").json()["run"].as_str().unwrap().to_owned();
        let operators = json!(alice.post(&bob, "--skill copy a"));

        world.policy(HIRES_BOB);
        for headers in [format!("Proxenos-Run:{other_run}"), "Connection:proxenos-run".into()] {
            let mut mcp = inside(&alice, &headers);
            for peer in ["carol", &carol.id, "nobody"] {
                assert_eq!(mcp.refusal("send", call(peer)), "peer_not_allowed");
                assert_eq!(mcp.refusal("find", json!({ "peer": peer })), "peer_not_allowed");
            }
            let found = mcp.call("find", json!({ "query": "copies" })).to_string();
            assert!(found.contains(&bob.id) && !found.contains(&carol.id), "{found}");
            for id in [&others, &operators] {
                for tool in ["wait", "reply", "pay", "cancel", "read_file"] {
                    assert_eq!(mcp.refusal(tool, json!({ "id": id })), "task_not_found");
                }
            }
            let own = mcp.call("send", call("bob"))["id"].take();
            assert_eq!(mcp.newest_of(1), own);

            let run = alice.proxenos("ps --json").json_lines().remove(0)["run"].take();
            let journal = mcp.call("audit", json!({ "after": 0 }));
            let records = journal["records"].as_array().unwrap();
            assert!(records.iter().all(|record| record["run"] == run), "{journal}");
            assert_eq!(records.iter().filter(|record| record["event"] == "delegation_blocked").count(), 2);
            mcp.process.exits(0);
        }
        other.process.exits(0);
    });
}

#[test]
fn a_hang_up_or_a_cancellation_reaches_the_node_and_the_retry_joins_the_task() {
    scenario(&["python3", "curl"], |world| {
        let hub = Hub::open(world);
        let (alice, bob) = pair(&hub);
        let mut provider = Mcp::of(&bob);
        let call = |text, seconds| json!({ "peer": "bob", "text": text, "timeout_seconds": seconds });
        let params = json!({ "name": "send", "arguments": call("killed", 300) });
        let request = json!({ "jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": params });
        world.write("call.json", request.to_string());
        world.policy(HIRES_BOB);
        let script = "curl -s -H Content-Type:application/json -d @call.json $PROXENOS_MCP_URL &
            read line; kill $!; wait; echo ready; exec python3 ../bin/mcp_relay.py";
        let mut mcp = Mcp::start(alice.proxenos("run policy.yaml -- sh -c").arg(script));

        let task = provider.newest_of(1);
        mcp.process.send("go\n");
        mcp.process.expect("ready\n");
        assert_eq!(mcp.call("send", call("killed", 0))["id"], task);

        let id = mcp.begin("send", call("cancelled", 300));
        let task = provider.newest_of(2);
        mcp.cancel(id);
        assert_eq!(mcp.answer(id)["error"]["data"]["reason"], "call_canceled");
        assert_eq!(mcp.call("send", call("cancelled", 0))["id"], task);
        mcp.process.exits(0);
    });
}

#[test]
fn the_node_starts_at_the_first_request_and_only_two_routes_lead_to_it() {
    scenario(&["curl"], |world| {
        let alice = Party::new(world, "alice");
        let run = |script: &str| alice.proxenos("run policy.yaml -- sh -ec").arg(script).ok();
        for hires_nobody in ["", "delegation: { to: [] }", "delegation: { no_response_after: 1h }"] {
            world.policy(hires_nobody);
            assert_lacks(&run("env"), "_URL");
        }
        world.policy(HIRES_BOB);
        let strays = r#"base=${PROXENOS_MCP_URL%/mcp}; test $PROXENOS_A2A_URL = $base/a2a
            status() { curl -s -o /dev/null -w '%{http_code} ' --path-as-is "$@"; }
            for path in / /control /mcp/.. /mcpx /a2ax/bob; do status $base$path; done
            status -H Origin:http://page.test $PROXENOS_MCP_URL; status -H Host:page.test $base/a2a/bob"#;
        assert_eq!(run(strays), "404 404 404 404 404 403 403");
        assert!(!world.exists("../alice/nodes"));

        let requests = r#"post() { curl -s -w ' %{http_code}\n' "$@" $PROXENOS_MCP_URL; }
            ping='{"jsonrpc":"2.0","id":1,"method":"ping"}' json=Content-Type:application/json
            post -H $json -d $ping; post; post -d $ping; post -H $json -d "[$ping]"
            post -H $json -H Mcp-Method:tools/list -d $ping; post -H $json -H MCP-Protocol-Version:1 -d $ping"#;
        let answers = run(requests);
        let statuses: Vec<_> = answers.lines().map(|line| &line[line.len() - 3..]).collect();
        assert_eq!(statuses, ["200", "405", "415", "400", "400", "400"], "{answers}");
        assert_eq!(alice.proxenos("down --json").json()["was_running"], true);
    });
}

#[test]
fn validate_says_that_approval_rules_do_not_hold_tasks() {
    let world = World::new();
    world.policy(&format!("{HIRES_BOB}\nhuman_gates: {{ require_approval_for: [send] }}"));
    let report = world.proxenos("validate policy.yaml --json").json();
    assert_eq!(report["runnable"], true);
    assert_has(&report["warnings"].to_string(), "does not hold tasks");
}

#[test]
fn a_run_reaches_neither_its_own_node_nor_anothers_conversation_nor_past_its_disk() {
    scenario(&["python3"], |world| {
        let hub = Hub::open(world);
        let (alice, mut bob) = (hub.member("alice"), hub.member("bob"));
        bob.serve("skills: [{ id: recall, public: true, run: [sh, -c, 'cat $PROXENOS_CONVERSATION'] }]");
        alice.send(&bob, "--context trip the-operators-secret").ok();
        world.policy("delegation: { to: ['*'] }\nsandbox: { disk_mb: 1 }");
        let mut mcp = inside(&alice, "");
        assert_eq!(mcp.refusal("send", json!({ "peer": alice.id, "text": "a" })), "peer_not_allowed");

        let call =
            |text: &str| json!({ "peer": bob.id, "text": text, "context_id": "trip", "key": &text[..5] });
        let first = mcp.call("send", call("first"));
        assert_eq!(first["context_id"], "trip");
        assert_eq!(mcp.call("send", call("first"))["id"], first["id"]);
        let recalled = mcp.call("send", call("second"))["result"].to_string();
        assert!(recalled.contains("first") && !recalled.contains("secret"), "{recalled}");

        assert_eq!(mcp.refusal("send", call(&"large".repeat(300_000))), "storage_full");
        mcp.process.exits(0);
    });
}

#[test]
fn a_run_has_a_bounded_number_of_open_tasks() {
    if !have(&["python3"]) {
        return;
    }
    let world = World::new();
    let hub = Hub::open(&world);
    let (alice, offline) = (hub.member("alice"), hub.member("bob"));
    world.policy("delegation: { to: ['*'] }");
    let (mut mcp, call) =
        (inside(&alice, ""), json!({ "peer": offline.id, "text": "a", "timeout_seconds": 0 }));
    for _ in 0..256 {
        mcp.call("send", call.clone());
    }
    assert_eq!(mcp.refusal("send", call), "gate_full");
    alice.post(&offline, "the-operator-is-not-bound");
    mcp.process.exits(0);
}
