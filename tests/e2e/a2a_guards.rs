//! Who gets through the A2A interface's port, and what becomes of a bad request.

use std::net::{TcpListener, TcpStream};

use serde_json::json;

use crate::harness::a2a::{Door, Webhook, at_once, envelope, for_skill, pair, saying, stated};
use crate::harness::network::Hub;
use crate::harness::{World, assert_has, comes_true, free_port, scenario};

#[test]
fn each_guard_answers_in_the_binding_of_the_request() {
    let world = World::new();
    let hub = Hub::open(&world);
    let (alice, bob) = pair(&hub);
    let (door, request) = (Door::open(&alice, &bob), for_skill("echo", "x"));
    let others = format!("Authorization: Bearer {}", Door::open(&alice, &alice).token);
    let cut = format!("Authorization: Bearer {}", &door.token[..door.token.len() - 1]);
    let rebound = format!("Host: {}", door.host.replace("127.0.0.1", "page.test"));
    for (header, status, code, name, reason) in [
        ("Authorization: ", 401, -32600, "INVALID_REQUEST", "unauthenticated"),
        (&cut, 401, -32600, "INVALID_REQUEST", "unauthenticated"),
        (&others, 401, -32600, "INVALID_REQUEST", "unauthenticated"),
        (&rebound, 421, -32600, "INVALID_REQUEST", "unauthenticated"),
        ("Origin: null", 403, -32600, "INVALID_REQUEST", "unauthenticated"),
        ("Content-Type: text/plain", 415, -32005, "CONTENT_TYPE_NOT_SUPPORTED", "request_malformed"),
        ("Content-Length: 100663297", 413, -32600, "INVALID_REQUEST", "request_too_large"),
    ] {
        let rpc = door.http("POST", "", &[header], &envelope("SendMessage", &request));
        assert_eq!(rpc.refusal(), format!("{status} {code} {reason}"), "{header}");
        let rest = door.http("POST", "/message:send", &[header], &request.to_string());
        assert_eq!(rest.refusal(), format!("{status} {name} {reason}"), "{header}");
    }
    let card = door.http("GET", "/.well-known/agent-card.json", &["Authorization: "], "");
    assert_has(&card.head, "www-authenticate: Bearer");
    assert!(alice.recorded("task_sent").is_empty());
}

#[test]
fn a_bad_call_gets_the_protocols_error() {
    let world = World::new();
    let hub = Hub::open(&world);
    let (alice, bob) = pair(&hub);
    let door = Door::open(&alice, &bob);
    for (body, code) in
        [("{", -32700), ("[]", -32600), (r#"{"jsonrpc":"1.0","id":1,"method":"GetTask"}"#, -32600)]
    {
        assert_eq!(door.http("POST", "", &[], body).refusal(), format!("200 {code} request_malformed"));
    }
    assert_eq!(door.rpc("sendmessage", &json!({})).refusal(), "200 -32601 path_not_allowed");
    assert_eq!(door.http("PUT", "/tasks", &[], "").refusal(), "404 METHOD_NOT_FOUND path_not_allowed");
    for (more, refusal) in [
        (json!({ "messageId": "" }), "200 -32602 request_malformed"),
        (json!({ "role": "ROLE_AGENT" }), "200 -32602 request_malformed"),
        (json!({ "parts": [] }), "200 -32602 request_malformed"),
        (json!({ "parts": [{ "raw": "!" }] }), "200 -32602 request_malformed"),
        (json!({ "parts": [{ "raw": "AA==" }, {}] }), "200 -32602 message_malformed"),
        (json!({ "metadata": [] }), "200 -32602 request_malformed"),
        (json!({ "metadata": { "proxenos.skill": 1 } }), "200 -32602 request_malformed"),
        (json!({ "taskId": "mine" }), "200 -32001 task_not_found"),
        (json!({ "parts": [{ "text": "x".repeat(4 << 20) }] }), "413 -32600 message_too_large"),
    ] {
        assert_eq!(door.rpc("SendMessage", &saying("x", more)).refusal(), refusal);
    }
    for query in ["pageSize=0", "pageSize=101", "pageToken=x", "status=DONE", "historyLength=-1"] {
        let refusal = door.http("GET", &format!("/tasks?{query}"), &[], "").refusal();
        assert_eq!(refusal, "400 INVALID_PARAMS request_malformed", "{query}");
    }
    assert!(alice.recorded("task_sent").is_empty());
    assert_eq!(world.host("find ../alice/files -type f").ok(), "");
}

#[test]
fn a_token_shows_only_tasks_that_were_sent_to_its_peer() {
    let world = World::new();
    let hub = Hub::open(&world);
    let (alice, bob) = pair(&hub);
    let task = json!({ "id": Door::open(&alice, &bob).send(&at_once(saying("x", json!({}))))["id"] });
    bob.sees(task["id"].as_str().unwrap(), "role", "provider");
    for door in [Door::open(&alice, &alice), Door::open(&bob, &alice)] {
        for method in ["GetTask", "CancelTask", "SubscribeToTask"] {
            assert_eq!(door.rpc(method, &task).refusal(), "200 -32001 task_not_found");
        }
        assert_eq!(door.call("ListTasks", &json!({}))["totalSize"], 0);
    }
}

#[test]
fn a_token_is_no_more_than_the_policy_allows() {
    let world = World::new();
    let hub = Hub::open(&world);
    let (mut alice, bob) = pair(&hub);
    alice.serve(&format!("delegation: {{ to: ['{}'] }}", alice.id));
    let refusal = Door::open(&alice, &bob).rpc("SendMessage", &for_skill("echo", "x")).refusal();
    assert_eq!(refusal, "403 -32600 peer_not_allowed");
    assert_eq!(alice.recorded("delegation_blocked")[0]["peer"], bob.id);
}

#[test]
fn revoking_ends_a_stream_and_the_last_token_closes_the_port() {
    let world = World::new();
    let hub = Hub::open(&world);
    let (alice, bob) = pair(&hub);
    let (door, other) = (Door::open(&alice, &bob), Door::open(&alice, &alice));
    assert_eq!(Door::open(&alice, &bob).token, door.token);
    world.host(&format!("! grep -r {} ../alice", door.token)).ok();
    let mut stream = door.rpc("SendStreamingMessage", &saying("x", json!({})));
    assert!(stream.next().is_some());

    assert_eq!(alice.proxenos(&format!("a2a revoke {} --json", bob.id)).json()["revoked"], true);
    assert_eq!(door.http("GET", "/tasks", &[], "").status, 401);
    assert!(stream.all(|event| event["result"]["statusUpdate"].is_object()));
    assert_eq!(other.http("GET", "/tasks", &[], "").status, 200);
    alice.proxenos(&format!("a2a revoke {}", alice.id)).ok();
    assert!(comes_true(|| TcpStream::connect(&door.host).is_err()));

    let again = Door::open(&alice, &bob);
    assert!(again.url == door.url && again.token != door.token);
    assert_eq!((alice.recorded("a2a_token_issued").len(), alice.recorded("a2a_token_revoked").len()), (3, 2));
}

#[test]
fn a_port_that_is_taken_is_reported_and_kept_until_the_operator_moves_it() {
    let world = World::new();
    let hub = Hub::open(&world);
    let (mut alice, bob) = pair(&hub);
    let door = Door::open(&alice, &bob);
    alice.down();
    let squatter = TcpListener::bind(&door.host).unwrap();
    alice.up();
    assert_has(&alice.proxenos(&format!("a2a url {}", bob.id)).fails(1, "port_unavailable"), &door.host);
    drop(squatter);
    assert!(comes_true(|| TcpStream::connect(&door.host).is_ok()));
    assert_eq!(door.http("GET", "/tasks", &[], "").status, 200);

    let port = free_port();
    alice.proxenos(&format!("a2a url {} --port {port}", bob.id)).ok();
    let moved = Door::open(&alice, &bob);
    assert_eq!((moved.http("GET", "/tasks", &[], "").status, moved.host), (200, format!("127.0.0.1:{port}")));
    assert_has(&alice.kill(), &format!("cannot listen on {}", door.host));
}

#[test]
fn a_sandbox_needs_no_token_and_has_no_webhooks_and_no_tasks_but_its_own() {
    scenario(&["curl"], |world| {
        let hub = Hub::open(world);
        let (alice, bob) = pair(&hub);
        alice.proxenos(&format!("peers add {} --name bob", bob.id)).ok();
        let (webhook, mut pushed) = (Webhook::new(), for_skill("echo", "pushed"));
        pushed["configuration"]["taskPushNotificationConfig"]["url"] = webhook.url.into();
        world.write("pushed.json", pushed.to_string());
        world.write("plain.json", for_skill("echo", "inside").to_string());
        let outside = Door::open(&alice, &bob).send(&for_skill("echo", "outside"))["id"].take();
        world.policy("delegation: { to: [bob] }");
        let script = format!(
            r#"ask() {{ path=$1; shift; curl -sS "$PROXENOS_A2A_URL/$path" "$@"; echo; }}
            ask bob/message:stream --json @plain.json | grep data: | tail -n 1 | cut -c 7-
            ask bob/message:send --json @pushed.json
            ask {}/message:send --json @plain.json
            ask bob/tasks/{outside}
            ask bob/tasks
            ask bob/.well-known/agent-card.json"#,
            alice.id
        );
        let seen = alice.proxenos("run policy.yaml -- sh -c").arg(script).json_lines();
        assert_eq!(stated(&seen[0]["statusUpdate"]), "completed OK verified");
        let refusals: Vec<_> =
            seen[1..4].iter().map(|answer| &answer["error"]["details"][0]["reason"]).collect();
        assert_eq!(refusals, ["PUSH_NOTIFICATION_NOT_SUPPORTED", "INVALID_REQUEST", "TASK_NOT_FOUND"]);
        assert_eq!((&seen[4]["totalSize"], &seen[5]["name"]), (&json!(1), &json!("bob")));
        assert!(
            seen[5].get("securitySchemes").is_none() && seen[5]["capabilities"]["pushNotifications"] != true
        );
        assert_eq!((alice.recorded("task_sent").len(), webhook.server.connections()), (2, 0));
    });
}

#[test]
fn a_part_has_a_media_type_that_the_card_takes() {
    let world = World::new();
    let hub = Hub::open(&world);
    let (alice, bob) = pair(&hub);
    let door = Door::open(&alice, &bob);
    assert_eq!(
        door.http("GET", "", &[], "").json()["defaultInputModes"],
        json!(["text/plain", "application/json", "*/*"])
    );

    let file = |kind: &str| at_once(saying("x", json!({ "parts": [{ "raw": "AA==", "mediaType": kind }] })));
    for kind in ["png", "image/", "a/b/c", "text/plain\r\nX: y"] {
        assert_eq!(
            door.rpc("SendMessage", &file(kind)).refusal(),
            "200 -32005 request_malformed",
            "{kind:?}"
        );
    }
    assert!(alice.recorded("task_sent").is_empty());
    for kind in ["image/png", "text/plain; charset=utf-8"] {
        door.send(&file(kind));
    }
}
