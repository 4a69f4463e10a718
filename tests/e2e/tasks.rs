//! Tasks through a hub, when nothing goes wrong with the network.

use serde_json::json;

use crate::harness::network::{Hub, facts};
use crate::harness::{assert_has, scenario};

#[test]
fn the_demo_shows_a_task_a_refusal_a_receipt_and_a_forgery() {
    scenario(&["getent"], |world| {
        let shown = world.proxenos("demo").ok();
        for part in
            ["5 words", "network_blocked leak.example.com", "verified: signed by", "[receipt_invalid]"]
        {
            assert_has(&shown, part);
        }
        assert!(!world.exists("../state"));
    });
}

#[test]
fn a_stranger_finds_a_public_skill_and_gets_a_result_with_a_receipt() {
    scenario(&[], |world| {
        let hub = Hub::open(world);
        let (alice, mut bob) = (hub.member("alice"), hub.member("bob"));
        bob.serve("skills: [{id: count, description: Counts words, public: true, run: [wc, -w]}]");
        let found = alice.proxenos("find counts --json").json();
        assert_eq!((&found["id"], &found["skills"][0]["id"]), (&json!(bob.id), &json!("count")));

        let task = alice.send(&bob, "").arg("one two three").json();
        assert_eq!((facts(&task).as_str(), &task["result"]), ("completed OK verified", &json!("3\n")));
        assert_eq!((&task["delivery"], &task["role"]), (&json!("delivered"), &json!("requester")));
        let theirs = bob.sees(task["id"].as_str().unwrap(), "state", "completed");
        assert_eq!(bob.proxenos("ps --json").json()["run"], theirs["run"]);
        assert_eq!(alice.recorded("task_state").last().unwrap()["receipt"], "verified");
    });
}
