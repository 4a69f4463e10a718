//! The `a2a` backend, against an agent on the official Python SDK.

use std::fs;

use proxenos_node::control::{Client, Place};
use serde_json::{Value, json};

use crate::backends::{CANCELED, COMPLETED, FAILED, UNANSWERED, UNAVAILABLE, result, trouble};
use crate::harness::network::{Hub, Party, facts};
use crate::harness::{Running, Server, World, assert_has, require, scenario};

/// `a2a_agent.py` with these flags, as whoever runs the tests, and its URL.
pub fn start_agent(flags: &str) -> Option<(Running, String)> {
    let environment = std::env::var("PROXENOS_TEST_PYTHON_ENV").ok();
    require(environment.is_some(), "PROXENOS_TEST_PYTHON_ENV, with requirements-a2a.txt installed");
    let script = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/e2e/scripts/a2a_agent.py");
    let world = World::new();
    let command = world.command(&format!("{}/bin/python", environment?)).dir("/").arg(script);
    let mut agent = flags.split_whitespace().fold(command, |command, flag| command.arg(flag)).start();
    let url = agent.expect(" ready");
    Some((agent, url))
}

/// Plays `test` with the agent behind bob's only skill, and two others who can ask for it.
fn with_agent(flags: &str, test: impl Fn(&World, &mut Running, [&Party; 3])) {
    scenario(&[], |world| {
        let Some((mut agent, url)) = start_agent(flags) else { return };
        let hub = Hub::open(world);
        let (alice, mut bob, carol) = (hub.member("alice"), hub.member("bob"), hub.member("carol"));
        bob.serve(&format!("skills: [{{id: agent, public: true, a2a: '{url}', allow_tcp: true}}]"));
        test(world, &mut agent, [&alice, &bob, &carol]);
    });
}

/// The bodies of the provider's entries, as its receipt covers them.
fn answered(requester: &Party, task: &Value) -> Vec<Value> {
    let export = requester.proxenos(&format!("receipt export {}", task["id"].as_str().unwrap())).json();
    let body = |entry: &Value| serde_json::from_str::<Value>(entry.as_str().unwrap()).unwrap()["body"].take();
    export["answered"].as_array().unwrap().iter().map(body).collect()
}

/// What holds whether the agent streams or is polled. `counted` is how its three chunks read.
fn converses(world: &World, agent: &mut Running, [alice, bob, carol]: [&Party; 3], counted: &str) {
    let outcome = |task: Value| (facts(&task), task["result"].as_str().unwrap().to_owned());
    let mut started = || {
        agent.expect("started ");
        agent.expect("\n")
    };
    assert_eq!(outcome(alice.send(bob, "reply").json()), (COMPLETED.into(), "no task needed".into()));
    assert_eq!(outcome(alice.send(bob, "stream").json()), (COMPLETED.into(), counted.into()));
    started();

    let bytes: Vec<_> = (0..=255).cycle().take(1_500_000).collect();
    world.write("in.bin", &bytes);
    let echoed = alice.send(bob, "echo --args [1.5] --file in.bin --out got").json();
    assert_eq!(outcome(echoed), (COMPLETED.into(), "echo\n[1.5]".into()));
    assert!(fs::read(world.path("got/in.bin")).unwrap() == bytes);
    started();

    let asking = alice.send(bob, "ask").exits(3).json();
    assert_eq!(
        (&asking["state"], &asking["message"]),
        (&json!("input-required"), &json!("what is your name?"))
    );
    let id = asking["id"].as_str().unwrap();
    alice.proxenos(&format!("task reply {id} Ada")).ok();
    assert_eq!(outcome(alice.wait(id, 0)), (COMPLETED.into(), "draft\nhello, Ada".into()));
    let artifacts =
        answered(alice, &asking).into_iter().filter_map(|body| body["artifacts"].as_array().cloned());
    assert_eq!(artifacts.flatten().count(), 2, "an artifact was sent twice");
    started();

    for (words, state) in [("hang", "working"), ("ask", "input-required")] {
        let task = alice.post(bob, words);
        agent.expect("started ");
        let theirs = agent.expect("\n");
        alice.sees(&task, "state", state);
        alice.proxenos(&format!("task cancel {task}")).ok();
        assert_eq!(facts(&alice.sees(&task, "state", "canceled")), CANCELED);
        agent.expect(&format!("canceled {theirs}"));
    }

    let context = |party: &Party, name: &str| {
        result(party.send(bob, &format!("inspect --context {name}")))["message"]["contextId"].take()
    };
    let first = context(alice, "plans");
    assert_eq!(context(alice, "plans"), first);
    assert_ne!(context(carol, "plans"), first);
    assert_ne!(context(carol, first.as_str().unwrap()), first);

    let failure = |word| outcome(alice.send(bob, word).exits(1).json());
    assert_eq!(failure("fail"), (FAILED.into(), "it cannot be done".into()));
    assert_eq!(failure("reject"), ("rejected UNAVAILABLE verified".into(), "not for me".into()));
    assert_eq!(failure("renege").0, "failed UNVERIFIED verified skill_failed");
    assert_has(&trouble(alice.send(bob, "crash"), bob, FAILED), "error -32603");
    trouble(alice.send(bob, "die"), bob, UNANSWERED);
    assert_has(&trouble(alice.send(bob, "echo"), bob, UNAVAILABLE), "cannot reach");
}

#[test]
fn an_agent_that_streams_works_asks_is_canceled_and_fails() {
    with_agent("", |world, agent, parties| converses(world, agent, parties, "onetwothree"));
}

#[test]
fn so_does_one_that_must_be_polled() {
    // A poll shows one artifact of three parts, and no sign that they came in chunks.
    with_agent("--no-streaming", |world, agent, parties| converses(world, agent, parties, "one\ntwo\nthree"));
}

#[test]
fn all_that_the_agent_says_arrives_and_its_card_leads_nowhere_else() {
    let elsewhere = Server::hello();
    with_agent(&format!("--claim http://127.0.0.1:{}", elsewhere.port), |world, _, [alice, bob, _]| {
        let mut said = answered(alice, &alice.send(bob, "parts --out got").json());
        let file = said[1]["artifacts"][0]["parts"][3]["file"].take();
        assert_eq!(
            (&file["size"], fs::read(world.path("got/b.bin")).unwrap()),
            (&json!(256), (0..=255).collect())
        );
        let artifact = json!({
            "artifactId": "every", "name": "Every kind",
            "metadata": {"of": "artifact"}, "extensions": ["https://extensions.test/v1"],
            "parts": [
                {"text": "words", "mediaType": "text/markdown", "metadata": {"of": "part"}},
                {"data": {"n": [1.5, null]}},
                {"url": "https://files.test/a.pdf", "filename": "a.pdf"},
                {"file": null, "filename": "b.bin", "mediaType": "image/png"},
            ],
        });
        assert_eq!(said[1]["artifacts"], json!([artifact]));
        assert_eq!(
            [&said[2]["metadata"]["of"], &said[2]["message"]["metadata"]["of"]],
            ["status", "message"]
        );

        let said = answered(alice, &alice.send(bob, "stream").json());
        assert_eq!(said[1]["message"]["parts"][0]["text"], "counting");
        let flags: Vec<_> =
            said[2..5].iter().map(|body| (body["append"] == true, body["last_chunk"] == true)).collect();
        assert_eq!(flags, [(false, false), (true, false), (true, true)]);
    });
    assert_eq!(elsewhere.connections(), 0);
}

#[test]
fn a_message_arrives_whole_but_can_name_only_its_own_peers_tasks() {
    with_agent("", |world, _, [alice, bob, carol]| {
        let ids = |party: &Party| {
            let task = party.send(bob, "inspect").json();
            let seen: Value = serde_json::from_str(task["result"].as_str().unwrap()).unwrap();
            (task["id"].clone(), seen["message"]["taskId"].clone())
        };
        let ((own, own_inside), (others, others_inside)) = (ids(alice), ids(carol));
        let message = json!({
            "messageId": "chosen",
            "parts": [{"text": "inspect", "metadata": {"of": "part"}}, {"url": "https://files.test/a", "mediaType": "a/b"}],
            "metadata": {"of": "message"},
            "extensions": ["https://extensions.test/v1"],
            "referenceTaskIds": [others, others_inside, own_inside, own],
        });
        // No flag of `send` can say all of that.
        let request = serde_json::from_str(&json!({"peer": bob.id, "message": message}).to_string()).unwrap();
        let node = Place::new(&world.root.join(alice.name), alice.id.parse().unwrap());
        let task =
            alice.wait(&Client::connect(&node).unwrap().unwrap().send(request).unwrap().to_string(), 0);

        let seen: Value = serde_json::from_str(task["result"].as_str().unwrap()).unwrap();
        for key in ["parts", "metadata", "extensions"] {
            assert_eq!(seen["message"][key], message[key]);
        }
        assert_eq!(seen["extensions"], message["extensions"]);
        assert_ne!(seen["message"]["messageId"], "chosen");
        assert_eq!(seen["message"]["referenceTaskIds"], json!([own_inside]));
        assert_eq!(answered(alice, &task).last().unwrap()["message"]["referenceTaskIds"], json!([own]));
    });
}
