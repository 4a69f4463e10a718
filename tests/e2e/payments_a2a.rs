//! Paying through A2A's x402 extension, and what a paid task looks like to a skill's backend.

use serde_json::{Value, json};

use crate::a2a_push::until;
use crate::backends::serve;
use crate::backends_a2a::start_agent;
use crate::harness::a2a::{Door, Webhook, at_once, for_skill, saying, stated};
use crate::harness::network::{Gate, Hub, facts};
use crate::harness::{World, assert_has, assert_lacks, comes_true, have};
use crate::models::{KEY, Provider};
use crate::payments::{AUTO, id, market, money};

const URIS: [&str; 2] = [
    "https://github.com/google-agentic-commerce/a2a-x402/blob/main/spec/v0.2",
    "https://github.com/google-a2a/a2a-x402/v0.1",
];
const WAITS: &str = "input-required none payment_required";

/// `x402.payment.KEY` in the status of a task or of an update.
fn x402<'a>(task: &'a Value, key: &str) -> &'a Value {
    &task["status"]["message"]["metadata"][format!("x402.payment.{key}")]
}

fn answer(task: &Value, status: &str) -> Value {
    saying("so be it", json!({ "taskId": task["id"], "metadata": { "x402.payment.status": status } }))
}

fn limited(max_price: &str) -> Value {
    saying("a b", json!({ "metadata": { "proxenos.skill": "count", "proxenos.max_price_usd": max_price } }))
}

#[track_caller]
fn assert_paid(task: &Value) {
    assert_eq!(
        (stated(task).as_str(), x402(task, "status")),
        ("completed OK verified", &json!("payment-completed"))
    );
    let receipt = &x402(task, "receipts")[0];
    assert_eq!((&receipt["success"], &receipt["amount"]), (&json!(true), &json!("5000000")));
    assert_eq!(task["metadata"]["proxenos.paid_usd"], "0.05");
}

#[test]
fn a_task_that_the_policy_pays_for_never_shows_that_it_waits() {
    let (world, webhook) = (World::new(), Webhook::new());
    let hub = Hub::open(&world);
    let (mut alice, bob) = market(&hub);
    alice.serve(AUTO);
    let door = Door::open(&alice, &bob);
    let mut seen = vec![door.send(&for_skill("count", "blocking"))];
    assert_paid(&seen[0]);
    assert_eq!(seen[0]["history"].as_array().unwrap().len(), 1);

    seen.extend(door.rpc("SendStreamingMessage", &for_skill("count", "streamed")));
    assert_paid(&seen.last().unwrap()["result"]["statusUpdate"]);

    let mut request = at_once(for_skill("count", "polled and pushed"));
    request["configuration"]["taskPushNotificationConfig"] = json!({ "url": webhook.url });
    let task = json!({ "id": door.send(&request)["id"] });
    assert!(comes_true(|| {
        seen.push(door.call("GetTask", &task));
        seen.last().unwrap()["status"]["state"] == "TASK_STATE_COMPLETED"
    }));
    assert_paid(seen.last().unwrap());
    seen.extend(until(&webhook, "TASK_STATE_COMPLETED"));
    assert_paid(&seen.last().unwrap()["statusUpdate"]);

    let message = json!({ "messageId": "old", "role": "user", "parts": [{ "kind": "text", "text": "a" }],
        "metadata": { "proxenos.skill": "count" } });
    seen.extend(door.rpc("message/stream", &json!({ "message": message })));
    assert_paid(&seen.last().unwrap()["result"]);
    seen.push(door.call("ListTasks", &json!({})));
    for word in ["INPUT_REQUIRED", "input-required", "payment_required", "payment-required", "payload"] {
        assert_lacks(&json!(seen).to_string(), word);
    }

    let failed = door.send(&for_skill("fail", "a"));
    assert_eq!([x402(&failed, "status"), x402(&failed, "error")], ["payment-failed", "SETTLEMENT_FAILED"]);
    assert_eq!(x402(&failed, "receipts")[0]["success"], false);
    assert_eq!(money(&alice), "0.80 0.00 0.20 0.00");
}

#[test]
fn a_client_accepts_or_declines_a_price_above_its_own_limit_and_never_signs() {
    let world = World::new();
    let hub = Hub::open(&world);
    let (mut alice, bob) = market(&hub);
    alice.serve(AUTO);
    let door = Door::open(&alice, &bob);
    let refusal = |params: &Value| door.rpc("SendMessage", params).refusal();
    assert_eq!(refusal(&limited("-1")), "200 -32602 request_malformed");
    let task = door.send(&limited("0.04"));
    assert_eq!((stated(&task).as_str(), x402(&task, "status")), (WAITS, &json!("payment-required")));
    let required = x402(&task, "required");
    assert_eq!(required["x402Version"], 2);
    assert_eq!([&required["accepts"][0]["amount"], &required["accepts"][0]["payTo"]], ["5000000", &bob.id]);

    let mut signed = answer(&task, "payment-submitted");
    signed["message"]["metadata"]["x402.payment.payload"] = json!({ "x402Version": 2 });
    assert_eq!(refusal(&signed), "200 -32602 invalid_payload");
    assert_eq!(refusal(&answer(&task, "payment-completed")), "200 -32602 request_malformed");
    assert_eq!(refusal(&answer(&json!({}), "payment-submitted")), "200 -32602 request_malformed");
    assert_eq!(refusal(&saying("more", json!({ "taskId": task["id"] }))), "200 -32004 payment_required");
    for _ in 0..2 {
        assert_paid(&door.send(&answer(&task, "payment-submitted")));
    }
    let told = bob.proxenos(&format!("receipt export {}", id(&task))).ok();
    assert_has(&told, "a b");
    ["max_price", "so be it"].iter().for_each(|secret| assert_lacks(&told, secret));

    let streamed = door.rpc("SendStreamingMessage", &limited("0")).last().unwrap();
    let update = &streamed["result"]["statusUpdate"];
    assert_eq!((stated(update).as_str(), x402(update, "status")), (WAITS, &json!("payment-required")));
    for _ in 0..2 {
        let declined = door.send(&answer(&json!({ "id": update["taskId"] }), "payment-rejected"));
        assert_eq!(declined["status"]["state"], "TASK_STATE_CANCELED");
        assert_eq!(
            [x402(&declined, "status"), x402(&declined, "receipts")],
            [&json!("payment-failed"), &json!([])]
        );
    }
    assert_eq!(money(&alice), "0.95 0.00 0.05 0.00");
}

#[test]
fn of_the_limits_in_a_message_and_in_its_request_the_lower_holds() {
    let world = World::new();
    let hub = Hub::open(&world);
    let (mut alice, bob) = market(&hub);
    alice.serve(AUTO);
    let door = Door::open(&alice, &bob);
    for (of_message, of_request) in [("9", "0.04"), ("0.04", "9")] {
        let mut request = limited(of_message);
        request["metadata"] = json!({ "proxenos.max_price_usd": of_request });
        assert_eq!(stated(&door.send(&request)), WAITS);
    }
    assert_eq!(money(&alice), "1.00 0.00 0.00 0.00");
}

#[test]
fn above_the_policys_limit_a_client_is_told_the_price_and_must_wait_for_a_person() {
    let (world, webhook) = (World::new(), Webhook::new());
    let hub = Hub::open(&world);
    let (alice, bob) = market(&hub);
    let door = Door::open(&alice, &bob);
    let mut request = limited("9");
    request["configuration"]["taskPushNotificationConfig"] = json!({ "url": webhook.url });
    let task = door.send(&request);
    assert_has(&task["status"]["message"]["parts"].to_string(), "a person must approve");
    assert_eq!(x402(&webhook.take().1["statusUpdate"], "required"), x402(&task, "required"));
    let refusal = door.rpc("SendMessage", &answer(&task, "payment-submitted")).refusal();
    assert_eq!(refusal, "403 -32600 approval_pending");

    let mut events = door.rpc("SubscribeToTask", &json!({ "id": task["id"] }));
    assert_eq!(stated(&events.next().unwrap()["result"]["task"]), WAITS);
    alice.proxenos(&format!("pay {}", id(&task))).ok();
    let rest: Vec<_> = events.collect();
    assert_lacks(&json!(rest).to_string(), "payment-required");
    assert_paid(&rest.last().unwrap()["result"]["statusUpdate"]);

    hub.proxenos(&format!("debit {} 0.95", alice.id)).ok();
    let task = door.send(&limited("9"));
    alice.proxenos(&format!("pay {}", id(&task))).exits(1);
    assert_eq!(x402(&door.call("GetTask", &json!({ "id": task["id"] })), "error"), "INSUFFICIENT_FUNDS");
}

#[test]
fn only_a_peer_with_prices_has_the_extension_and_either_name_activates_it() {
    let world = World::new();
    let hub = Hub::open(&world);
    let (alice, mut bob) = market(&hub);
    let door = Door::open(&alice, &bob);
    let extensions = || door.http("GET", "", &[], "").json()["capabilities"]["extensions"].take();
    assert_eq!([&extensions()[0]["uri"], &extensions()[1]["uri"]], URIS);
    for (name, uri) in
        ["a2a-extensions", "x-a2a-extensions"].into_iter().flat_map(|name| URIS.map(|uri| (name, uri)))
    {
        let reply = door.http("GET", "/tasks", &[&format!("{name}: urn:other, {uri}")], "");
        assert_has(&reply.head, &format!("\r\n{name}: {uri}\r\n"));
    }
    bob.serve("skills: [{ id: free, public: true, run: [cat] }]");
    assert_eq!(extensions(), Value::Null);
}

#[test]
fn an_a2a_backend_sees_nothing_of_the_payment_and_cannot_speak_for_it() {
    let world = World::new();
    let Some((_agent, url)) = start_agent("") else { return };
    let hub = Hub::open(&world);
    let (mut alice, mut bob) = market(&hub);
    alice.serve(AUTO);
    let skill = format!("public: true, a2a: '{url}', allow_tcp: true");
    bob.serve(&format!("skills: [{{ id: paid, price_usd: '0.05', {skill} }}, {{ id: free, {skill} }}]"));
    let door = Door::open(&alice, &bob);

    let mut request = for_skill("paid", "inspect");
    request["message"]["extensions"] = json!(URIS);
    request["metadata"] = json!({ "x402.payment.status": "payment-completed" });
    let seen = &door.send(&request)["artifacts"][0]["parts"][0]["data"];
    assert_eq!(seen["message"]["parts"], json!([{ "text": "inspect" }]));
    assert_lacks(&seen.to_string(), "x402");

    let asking = door.send(&for_skill("paid", "ask"));
    assert_eq!((stated(&asking).as_str(), x402(&asking, "status")), ("input-required none", &Value::Null));
    let done = door.send(&saying("Ada", json!({ "taskId": asking["id"] })));
    assert_paid(&done);
    assert_has(&done["artifacts"].to_string(), "hello, Ada");

    for skill in ["paid", "free"] {
        let events: Value = door.rpc("SendStreamingMessage", &for_skill(skill, "bill")).collect();
        let task = door.call("GetTask", &json!({ "id": events[0]["result"]["task"]["id"] }));
        for shown in [events.to_string(), task.to_string()] {
            assert_has(&shown, "pay me");
            assert_lacks(&shown.to_lowercase(), "x402");
        }
    }
}

#[test]
fn a_service_and_a_models_conversation_see_nothing_of_the_payment() {
    if !have(&["python3"]) {
        return;
    }
    let world = World::new();
    let (hub, provider) = (Hub::open(&world), Provider::start(&world, "max_per_day_usd: 1"));
    let (alice, bob) = (hub.member("alice"), hub.member("bob"));
    hub.proxenos(&format!("grant {} 1", alice.id)).ok();
    let mut service = world.command("service.py").start();
    let skills = format!(
        "skills:
  - {{ id: model, public: true, price_usd: '0.05', model: small, max_output_tokens: 100 }}
  - {{ id: service, public: true, price_usd: '0.05', service: '{}', allow_tcp: true }}",
        service.expect(" ready")
    );
    let models = world.read("policy.yaml").replace("apiVersion: proxenos/v1", "");
    let keys = ["OPENAI_API_KEY", "ANTHROPIC_API_KEY", "GEMINI_API_KEY"].map(|name| (name, KEY));
    serve(&world, &bob, &(models + &skills), &keys);
    let hire = |words: &str| {
        let task = alice.send(&bob, &format!("--max-price 1 --context talk {words}")).json();
        assert_eq!((facts(&task).as_str(), &task["paid_usd"]), ("completed OK verified", &json!("0.05")));
        task["result"].as_str().unwrap().to_owned()
    };
    let echo: Value = hire("--skill service words").parse().unwrap();
    assert_eq!(echo["body"], r#"{"text":"words"}"#);

    assert_eq!([hire("--skill model one"), hire("--skill model two")], ["hello", "hello"]);
    let request: Value = provider.requests()[1]["body"].as_str().unwrap().parse().unwrap();
    let said: Vec<_> = request["messages"].as_array().unwrap().iter().map(|it| &it["content"]).collect();
    assert_eq!(said, ["one", "hello", "two"]);
}

#[test]
fn a_payment_is_verified_while_it_is_in_escrow_and_not_yet_charged() {
    let world = World::new();
    let (hub, gate) = (Hub::open(&world), Gate::shut(&world));
    let (mut alice, mut bob) = market(&hub);
    alice.serve(AUTO);
    bob.serve(&format!("skills: [{}]", gate.skill("id: slow, public: true, price_usd: '0.05'")));
    let door = Door::open(&alice, &bob);
    let task = door.send(&at_once(for_skill("slow", "work")));
    let get = || door.call("GetTask", &json!({ "id": task["id"] }));

    alice.sees(id(&task), "state", "working");
    assert_has(&alice.proxenos("task show last").ok(), ": payment-verified");
    assert_eq!([money(&alice), money(&bob)], ["0.95 0.05 0.00 0.05", "0.00 0.00 0.00 0.00"]);
    gate.open();
    alice.wait(id(&task), 0);
    assert_paid(&get());
}
