//! Each official client, talking to one SDK agent directly and through two nodes and a hub, sees the same.

use serde_json::{Value, json};

use crate::a2a_sdks::{Client, Sdk};
use crate::backends_a2a::start_agent;
use crate::harness::a2a::{Door, at_once, saying};
use crate::harness::network::Hub;
use crate::harness::{World, comes_true};

/// The one that both clients ask for in a header.
const EXTENSION: &str = "urn:test:one";

#[test]
fn the_python_sdk_sees_the_same_both_ways() {
    compare(Sdk::Python);
}

#[test]
fn the_javascript_sdk_sees_the_same_both_ways() {
    compare(Sdk::JavaScript);
}

fn compare(sdk: Sdk) {
    let world = World::new();
    let Some((_agent, url)) = start_agent("") else { return };
    let hub = Hub::open(&world);
    let (alice, mut bob) = (hub.member("alice"), hub.member("bob"));
    bob.serve(&format!("skills: [{{id: agent, public: true, a2a: '{url}', allow_tcp: true}}]"));
    let door = Door::open(&alice, &bob);
    let Some(mut direct) = sdk.connect(&world, &url, "none", ("JSONRPC", "1.0")) else { return };
    let expected = converse(&mut direct);
    for binding in ["JSONRPC", "HTTP+JSON"] {
        let mut client = sdk.connect(&world, &door.url, &door.token, (binding, "1.0")).unwrap();
        for ((step, seen), (_, expected)) in converse(&mut client).iter().zip(&expected) {
            assert_eq!(seen.to_string(), expected.to_string(), "{step}, over {binding}");
        }
    }
}

/// What the client is shown at each step.
fn converse(client: &mut Client) -> Vec<(&'static str, Value)> {
    let mut seen = Vec::new();
    for word in ["echo", "parts", "stream", "fail", "reject", "ask"] {
        seen.push((word, client.send(&rich(word))));
    }
    let asking = seen.last().unwrap().1["id"].clone();
    seen.push((
        "answer",
        client.send(&saying("Ada", json!({ "taskId": asking, "extensions": [EXTENSION] }))),
    ));
    seen.push(("get", client.call("GetTask", &json!({ "id": asking }))));
    seen.push((
        "what the agent got",
        client.send(&rich("inspect"))["artifacts"][0]["parts"][0]["data"].take(),
    ));

    for word in ["parts", "stream", "ask"] {
        assert!(client.call("SendStreamingMessage", &rich(word))["task"].is_object());
        // A provider's node says by itself that work has begun.
        let is_bare = |event: &Value| {
            let status = &event["statusUpdate"]["status"];
            status["state"] == "TASK_STATE_WORKING" && status.get("message").is_none()
        };
        seen.push(("events", client.rest().into_iter().filter(|event| !is_bare(event)).collect()));
    }

    let id = json!({ "id": client.send(&at_once(rich("hang")))["id"] });
    assert!(comes_true(|| client.call("GetTask", &id)["status"]["message"].is_object()));
    client.call("CancelTask", &id);
    assert!(comes_true(|| client.call("GetTask", &id)["status"]["state"] == "TASK_STATE_CANCELED"));
    seen.push(("cancel", client.call("GetTask", &id)["history"].take()));
    seen.iter_mut().for_each(|(_, value)| anonymise(value));
    seen
}

/// A request with a part of every kind, and metadata at every level.
fn rich(word: &str) -> Value {
    let parts = json!([
        { "text": word, "mediaType": "text/markdown", "metadata": { "of": "part" } },
        { "data": { "n": [1.5, null, "é\n"] } },
        { "data": "bare" },
        { "url": "https://files.test/b.pdf", "filename": "b.pdf", "mediaType": "application/pdf" },
        { "raw": "AP8A/w==", "filename": "../c.bin", "mediaType": "image/png", "metadata": { "of": "file" } },
    ]);
    let more =
        json!({ "parts": parts, "metadata": { "of": { "the": ["message"] } }, "extensions": [EXTENSION] });
    let mut request = saying(word, more);
    request["metadata"] = json!({ "of": "request" });
    request
}

/// Removes the names and times that differ for any two tasks, and our facts.
fn anonymise(value: &mut Value) {
    match value {
        Value::Array(items) => items.iter_mut().for_each(anonymise),
        Value::Object(members) => {
            members.values_mut().for_each(anonymise);
            members.retain(|key, value| match key.as_str() {
                "id" | "taskId" | "contextId" | "messageId" | "timestamp" => false,
                "metadata" => *value != json!({}),
                key => !key.starts_with("proxenos."),
            });
        }
        _ => {}
    }
}
