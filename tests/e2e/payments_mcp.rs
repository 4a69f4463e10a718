//! Paying through the MCP tools, and what binds an agent that pays from inside a sandbox.

use serde_json::{Value, json};

use crate::delegation::Mcp;
use crate::delegation_inside::inside;
use crate::harness::a2a::{envelope, saying};
use crate::harness::network::{Gate, Hub, Party, facts};
use crate::harness::{World, assert_has, have, scenario};
use crate::models::{KEY, PROGRAMS, Provider};
use crate::payments::{AUTO, comes_to, id, market, money};

const WAITS: &str = "input-required none payment_required";

/// A run's section that lets it hire anyone, and pay up to `limit`.
fn pays(limit: &str) -> String {
    format!("delegation: {{ to: ['*'], auto_pay_up_to_usd: '{limit}' }}")
}

fn count(bob: &Party, max_price: impl Into<Value>) -> Value {
    json!({ "peer": bob.id, "skill": "count", "text": "a b", "max_price_usd": max_price.into() })
}

fn next(task: &Value) -> &str {
    task["next"].as_str().unwrap()
}

#[test]
fn an_agent_lifts_its_own_limit_and_waits_for_a_person_above_the_policys() {
    let world = World::new();
    let hub = Hub::open(&world);
    let (mut alice, bob) = market(&hub);
    alice.serve(AUTO);
    let mut mcp = Mcp::of(&alice);
    for limit in [json!("-1"), json!(1e30), json!("0.000000001"), json!("much"), json!([])] {
        assert_eq!(mcp.refusal("send", count(&bob, limit)), "usage");
    }
    for limit in [Value::Null, json!(""), json!(0.05)] {
        let done = mcp.call("send", count(&bob, limit));
        assert_eq!(facts(&done), "completed OK verified");
        assert_eq!([&done["price_usd"], &done["paid_usd"]], ["0.05", "0.05"]);
    }

    let dear = mcp.call("send", count(&bob, "0.04"));
    assert_eq!((facts(&dear).as_str(), &dear["paid_usd"]), (WAITS, &json!("0.00")));
    assert_has(next(&dear), "Call `pay`");
    for _ in 0..2 {
        assert_eq!(mcp.call("pay", json!({ "id": dear["id"] }))["paid_usd"], "0.05");
    }
    assert_eq!(alice.proxenos("approvals --json").ok(), "");

    alice.serve("");
    let held = mcp.call("send", count(&bob, "9"));
    assert_has(next(&held), "A person must approve");
    assert_eq!(mcp.refusal("pay", json!({ "id": held["id"] })), "approval_pending");
    let waiting = mcp.begin("wait", json!({ "id": held["id"], "timeout_seconds": 300 }));
    alice.proxenos(&format!("pay {}", id(&held))).ok();
    assert_eq!(mcp.answer(waiting)["result"]["structuredContent"]["paid_usd"], "0.05");
    assert_eq!(money(&alice), "0.75 0.00 0.25 0.00");
}

#[test]
fn a_runs_payments_and_its_model_calls_share_one_cap() {
    if !have(PROGRAMS) {
        return;
    }
    let world = World::new();
    let (hub, provider) = (Hub::open(&world), Provider::start(&world, ""));
    let (alice, bob) = market(&hub);
    let run = |cap: &str, script: &str| {
        provider.cap(&format!("max_per_run_usd: '{cap}'"));
        world.write("policy.yaml", world.read("policy.yaml") + &pays("0.05"));
        let run = alice.proxenos("run policy.yaml -- sh -ec").arg(script);
        Mcp::start(
            ["OPENAI", "ANTHROPIC", "GEMINI"]
                .iter()
                .fold(run, |run, of| run.env(&format!("{of}_API_KEY"), KEY)),
        )
    };

    // The call costs about $0.002. Without it, the cap would buy two tasks.
    let mut mcp = run("0.101", "model_calls.py whole 1 1000; exec python3 ../bin/mcp_relay.py");
    assert_eq!(mcp.process.expect("\n"), r#"{"ok": 1}"#);
    assert_eq!(mcp.call("send", count(&bob, ""))["paid_usd"], "0.05");
    assert_eq!(facts(&mcp.call("send", count(&bob, ""))), "rejected UNAVAILABLE none budget_exhausted");
    mcp.process.exits(0);

    let mut mcp = run("0.05", "python3 ../bin/mcp_relay.py; model_calls.py whole 1 1000");
    assert_eq!(mcp.call("send", count(&bob, ""))["paid_usd"], "0.05");
    assert_has(&mcp.process.exits(0).stdout, r#"{"budget_exhausted": 1}"#);
    assert_eq!((provider.requests().len(), money(&bob).as_str()), (1, "0.10 0.00 0.00 0.00"));
}

#[test]
fn the_hold_outlasts_the_run_and_is_booked_to_it() {
    scenario(&["python3"], |world| {
        let (hub, gate) = (Hub::open(world), Gate::shut(world));
        let (alice, mut bob) = market(&hub);
        bob.serve(&format!("skills: [{}]", gate.skill("id: slow, public: true, price_usd: '0.25'")));
        world.policy(&pays("0.25"));
        let mut mcp = inside(&alice, "");
        let task = mcp.call("send", json!({ "peer": bob.id, "text": "work", "timeout_seconds": 0 }));
        gate.reached_by(1);
        let run = alice.proxenos("ps --json").json()["run"].take();
        mcp.process.exits(0);
        assert_eq!(money(&alice), "0.75 0.25 0.00 0.25");

        gate.open();
        assert_eq!(alice.wait(id(&task), 0)["paid_usd"], "0.25");
        comes_to(&alice, "0.75 0.00 0.25 0.00");
        let booked = &alice.proxenos("spend --json").json()["runs"][0];
        assert_eq!((&booked["name"], &booked["cost_usd"]), (&run, &json!("0.25")));
    });
}

#[test]
fn no_route_lets_an_agent_approve_its_own_payment() {
    scenario(PROGRAMS, |world| {
        let hub = Hub::open(world);
        let (mut alice, bob) = market(&hub);
        // What the node's own Agentfile allows is not the run's to spend.
        alice.serve(AUTO);
        world.policy(&pays("0.04"));
        let script = r#"python3 ../bin/mcp_relay.py; read peer task approval < names
            curl -s -H Content-Type:application/json -d @yes.json $PROXENOS_A2A_URL/$peer
            proxenos pay $task || echo not paid; proxenos approve $approval || echo not approved"#;
        let mut mcp = Mcp::start(alice.proxenos("run policy.yaml -- sh -ec").arg(script));
        let task = mcp.call("send", count(&bob, "9"));
        assert_has(next(&task), "A person must approve");
        assert_eq!(mcp.refusal("pay", json!({ "id": task["id"] })), "approval_pending");
        assert_eq!(mcp.refusal("reply", json!({ "id": task["id"], "text": "yes" })), "payment_required");
        assert_eq!(Mcp::of(&alice).refusal("pay", json!({ "id": task["id"] })), "approval_pending");

        let yes = json!({ "taskId": task["id"], "metadata": { "x402.payment.status": "payment-submitted" } });
        world.write("yes.json", envelope("SendMessage", &saying("yes", yes)));
        world.write("names", format!("{} {} {}\n", bob.id, id(&task), task["approval"].as_str().unwrap()));
        let said = mcp.process.exits(0).stdout;
        assert_has(&said, r#""proxenos.reason":"approval_pending""#);
        assert_has(&said, "not paid\nnot approved");
        assert_eq!(
            (facts(&alice.show(id(&task))).as_str(), money(&alice).as_str()),
            (WAITS, "1.00 0.00 0.00 0.00")
        );
        assert_eq!(alice.proxenos(&format!("pay {} --json", id(&task))).json()["paid_usd"], "0.05");
    });
}

#[test]
fn a_run_that_was_stopped_pays_nothing_more() {
    scenario(&["python3"], |world| {
        let hub = Hub::open(world);
        let (alice, mut bob) = market(&hub);
        bob.down();
        world.policy(&pays("0.05"));
        let mut mcp = inside(&alice, "");
        let task = mcp.call("send", json!({ "peer": bob.id, "skill": "count", "timeout_seconds": 0 }));
        alice.proxenos("stop last").ok();
        bob.up();
        let task = alice.wait(id(&task), 3);
        let approval = alice.proxenos("approvals --json").arg(task["approval"].as_str().unwrap()).json();
        assert_has(approval["arguments"]["why"].as_str().unwrap(), "has been stopped");
        assert_eq!(Mcp::of(&alice).refusal("pay", json!({ "id": task["id"] })), "approval_pending");
        assert_eq!(money(&alice), "1.00 0.00 0.00 0.00");
    });
}
