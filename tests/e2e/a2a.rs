//! The A2A interface, byte by byte: what crosses, what a repeated call does, and both versions.

use std::io::Read;
use std::net::{Shutdown, TcpStream};

use proxenos_node::control::{Client, Place};
use proxenos_proto::wire::Role;
use serde_json::{Value, json};

use crate::harness::a2a::{Door, arrived, at_once, envelope, for_skill, pair, saying, stated};
use crate::harness::network::Hub;
use crate::harness::{Server, World, assert_has, assert_lacks, comes_true};

/// Hangs up, and returns once the node has noticed.
fn lose(mut connection: TcpStream) {
    connection.shutdown(Shutdown::Write).unwrap();
    assert_eq!(connection.read(&mut [0]).unwrap(), 0);
}

fn texts(messages: &Value) -> Vec<&str> {
    messages.as_array().unwrap().iter().map(|message| message["parts"][0]["text"].as_str().unwrap()).collect()
}

#[test]
fn one_endpoint_serves_both_versions_by_their_shape() {
    let world = World::new();
    let hub = Hub::open(&world);
    let (alice, bob) = pair(&hub);
    let door = Door::open(&alice, &bob);
    let task = door.send(&for_skill("echo", "new"));
    assert_eq!((stated(&task).as_str(), texts(&task["artifacts"])), ("completed OK verified", vec!["new"]));
    assert_eq!(task["metadata"]["proxenos.delivery"], "delivered");

    let old = |id: &str| {
        let message = json!({ "kind": "message", "messageId": id, "role": "user", "parts": [{ "kind": "text", "text": "old" }] });
        json!({ "message": message, "metadata": { "proxenos.skill": "echo" } })
    };
    let task = door.call("message/send", &old("1"));
    assert_eq!((&task["kind"], &task["status"]["state"]), (&json!("task"), &json!("completed")));
    assert_eq!(task["artifacts"][0]["parts"], json!([{ "kind": "text", "text": "old" }]));
    let mut events: Vec<_> =
        door.rpc("message/stream", &old("2")).map(|mut event| event["result"].take()).collect();
    assert_eq!(events.pop().unwrap()["final"], true);
    assert!(events[0]["kind"] == "task" && events.iter().all(|event| event["final"] != true));

    let get = envelope("GetTask", &json!({ "id": task["id"] }));
    assert_eq!(door.http("POST", "/", &["A2A-Version: 1.0.1"], &get).json()["result"]["id"], task["id"]);
    for version in ["A2A-Version: 0.3", "A2A-Version: 2.0"] {
        assert_eq!(door.http("POST", "", &[version], &get).refusal(), "200 -32009 request_malformed");
    }
    let refusal = door.http("GET", "/tasks?A2A-Version=9.9", &[], "").refusal();
    assert_eq!(refusal, "400 VERSION_NOT_SUPPORTED request_malformed");
    let card = |headers| door.http("GET", "/.well-known/agent-card.json", headers, "").json();
    assert_eq!((&card(&[])["url"], card(&["A2A-Version: 1.0"]).get("url")), (&json!(door.url), None));
}

#[test]
fn data_keeps_its_exact_text_and_a_link_is_not_fetched() {
    let (world, linked) = (World::new(), Server::hello());
    let hub = Hub::open(&world);
    let (alice, bob) = pair(&hub);
    let (data, link) =
        ("{\"z\":\n1.50, \"a\":12345678901234567890123}", format!("http://127.0.0.1:{}/", linked.port));
    let request = format!(
        r#"{{"message":{{"messageId":"m","role":"ROLE_USER","parts":[{{"data":{data}}},{{"url":"{link}"}}]}},
            "metadata":{{"proxenos.skill":"echo"}}}}"#
    );
    let door = Door::open(&alice, &bob);
    let answer = door.http("POST", "/message:send", &["Content-Type: application/a2a+json"], &request).text();
    assert_has(&answer, &format!(r#"{{"data":{data}}}"#));
    let task = &serde_json::from_str::<Value>(&answer).unwrap()["task"];
    assert_eq!(texts(&task["artifacts"]), [format!("{data}\n{link}")]);
    assert_eq!(door.http("POST", "/message:stream", &[], &request).next().unwrap()["task"], *task);
    assert_eq!(linked.connections(), 0);
}

#[test]
fn extensions_that_a_header_asks_for_travel_with_the_message() {
    let world = World::new();
    let hub = Hub::open(&world);
    let (alice, bob) = pair(&hub);
    let request = at_once(saying("x", json!({ "extensions": ["urn:b"] }))).to_string();
    let headers = ["A2A-Extensions: urn:a, urn:b", "X-A2A-Extensions: urn:c,"];
    let answer = Door::open(&alice, &bob).http("POST", "/message:send", &headers, &request).json();
    assert_eq!(answer["task"]["history"][0]["extensions"], json!(["urn:b", "urn:a", "urn:c"]));
}

#[test]
fn a_failure_and_a_refusal_are_tasks_that_say_why() {
    let world = World::new();
    let hub = Hub::open(&world);
    let (alice, bob) = pair(&hub);
    let door = Door::open(&alice, &bob);
    assert_eq!(stated(&door.send(&for_skill("broken", "x"))), "failed FAILED verified skill_failed");
    let refused = door.send(&for_skill("missing", "x"));
    assert_eq!(stated(&refused), "rejected UNAVAILABLE none skill_not_found");
    assert_has(refused["status"]["message"]["parts"][0]["text"].as_str().unwrap(), "no such skill");
}

#[test]
fn a_repeated_call_makes_one_task() {
    let world = World::new();
    let hub = Hub::open(&world);
    let (mut alice, bob) = pair(&hub);
    let (door, mut request) = (Door::open(&alice, &bob), for_skill("echo", "once"));
    let first = door.send(&request);
    alice.kill();
    alice.up();
    assert_eq!(door.send(&request)["id"], first["id"]);
    request["message"]["parts"][0]["text"] = "other".into();
    assert_eq!(door.rpc("SendMessage", &request).refusal(), "200 -32602 key_reused");

    let connection = door.begin("POST", "/message:send", &[], &saying("slow", json!({})).to_string());
    let id = arrived(&bob, "slow");
    lose(connection);
    let retry = at_once(saying("slow", json!({})));
    assert_eq!(door.send(&retry)["id"], id);
    assert_eq!(door.send(&retry)["id"], id);
    assert_ne!(door.send(&at_once(saying("slow", json!({}))))["id"], id, "that one had its answer");
    assert_eq!(alice.recorded("task_sent").len(), 3);
}

#[test]
fn a_repeated_follow_up_is_said_once() {
    let world = World::new();
    let hub = Hub::open(&world);
    let (alice, bob) = pair(&hub);
    let door = Door::open(&alice, &bob);
    door.send(&at_once(saying("first", json!({}))));
    let id = arrived(&bob, "first");
    let (more, get) =
        (|text| saying(text, json!({ "taskId": id })), || door.call("GetTask", &json!({ "id": id })));

    let second = at_once(more("second"));
    door.send(&second);
    door.send(&second);
    let connection = door.begin("POST", "/message:send", &[], &more("third").to_string());
    assert!(comes_true(|| texts(&get()["history"]).contains(&"third")));
    lose(connection);
    let retry = at_once(more("third"));
    door.send(&retry);
    door.send(&retry);
    assert_eq!(texts(&get()["history"]), ["first", "second", "third"]);

    bob.proxenos(&format!("task reply {id} done --state completed")).ok();
    alice.wait(&id, 0);
    assert_eq!(door.send(&second)["status"]["state"], "TASK_STATE_COMPLETED");
    assert_eq!(door.rpc("SendMessage", &more("late")).refusal(), "200 -32004 task_ended");
}

#[test]
fn a_context_alone_starts_a_new_task() {
    let world = World::new();
    let hub = Hub::open(&world);
    let (alice, bob) = pair(&hub);
    let door = Door::open(&alice, &bob);
    let first = door.send(&at_once(saying("first", json!({ "contextId": "a talk" }))));
    bob.proxenos(&format!("task reply {} why", arrived(&bob, "first"))).ok();
    alice.wait(first["id"].as_str().unwrap(), 3);
    let second = door.send(&at_once(saying("second", json!({ "contextId": "a talk" }))));
    assert!(second["id"] != first["id"] && second["contextId"] == "a talk");
    let astray = saying("x", json!({ "taskId": first["id"], "contextId": "another" }));
    assert_eq!(door.rpc("SendMessage", &astray).refusal(), "200 -32602 request_malformed");
    let asking = door.http("GET", "/tasks?contextId=a+talk&status=TASK_STATE_INPUT_REQUIRED", &[], "").json();
    assert_eq!((&asking["totalSize"], &asking["tasks"][0]["id"]), (&json!(1), &first["id"]));
}

#[test]
fn a_stream_shows_a_file_only_whole_and_one_that_is_too_large_is_named() {
    let world = World::new();
    let hub = Hub::open(&world);
    let (alice, bob) = pair(&hub);
    let door = Door::open(&alice, &bob);
    let events = door.http("POST", "/message:stream", &[], &saying("files", json!({})).to_string());
    world.write("chunks", vec![0; 3 << 20]);
    world.write("huge", vec![0; (64 << 20) + 1]);
    let id = arrived(&bob, "files");
    bob.proxenos(&format!("task reply {id} --file chunks --file huge --state completed")).ok();

    let mut events: Vec<_> = events.collect();
    assert_eq!(stated(&events.pop().unwrap()["statusUpdate"]), "completed OK verified");
    let parts = &events.pop().unwrap()["artifactUpdate"]["artifact"]["parts"];
    assert!(parts[0]["raw"] == "A".repeat(4 << 20));
    let omitted = &parts[1]["metadata"]["proxenos.omitted"];
    assert_eq!((&parts[1]["filename"], &omitted["reason"]), (&json!("huge"), &json!("files_too_large")));
    assert_lacks(&json!(events).to_string(), "COMPLETED");
}

#[test]
fn a_quiet_stream_is_kept_alive() {
    let world = World::new();
    let hub = Hub::open(&world);
    let (alice, mut bob) = pair(&hub);
    bob.down();
    let mut stream = Door::open(&alice, &bob).rpc("SendStreamingMessage", &saying("anyone?", json!({})));
    assert_eq!(stream.next().unwrap()["result"]["task"]["status"]["state"], "TASK_STATE_SUBMITTED");
    assert_eq!(stream.line().as_deref(), Some(":"));
}

#[test]
fn a_peer_cannot_state_our_facts_or_break_a_stream() {
    let world = World::new();
    let hub = Hub::open(&world);
    let (alice, bob) = pair(&hub);
    let door = Door::open(&alice, &bob);
    let events = door.http("POST", "/message:stream", &[], &saying("x", json!({})).to_string());
    let id = arrived(&bob, "x");
    let forged = r#"{"proxenos.effect":"OK", "\u0070roxenos.paid_usd":"forged", "theirs":1}"#;
    let part = format!(r#"{{"data":[1,{}2],"metadata":{forged}}}"#, "\r");
    let body = format!(
        r#"{{"kind":"status","state":"failed","metadata":{forged},"message":{{"parts":[{part}],"metadata":{forged}}},
            "artifacts":[{{"artifactId":"a","parts":[{part},{{"metadata":7}}],"metadata":{forged}}}]}}"#
    );
    let place = Place::new(&world.root.join("bob"), bob.id.parse().unwrap());
    let mut node = Client::connect(&place).unwrap().unwrap();
    node.say(id.parse().unwrap(), Role::Provider, serde_json::from_str(&body).unwrap()).unwrap();

    let (mut events, task): (Vec<_>, _) = (events.collect(), door.call("GetTask", &json!({ "id": id })));
    let parts = json!([{ "data": [1, 2], "metadata": { "theirs": 1 } }, { "text": "" }]);
    assert_eq!(task["artifacts"][0]["parts"], parts);
    assert_lacks(&json!([events, task]).to_string(), "forged");
    for shown in [&events.pop().unwrap()["statusUpdate"], &task] {
        assert_eq!(
            (stated(shown).as_str(), &shown["metadata"]["theirs"]),
            ("failed FAILED verified", &json!(1))
        );
    }
}
