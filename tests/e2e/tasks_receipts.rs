//! What is left of a task: a receipt that anyone can check, and nothing that a disk's thief can read.

use serde_json::{Value, json};

use crate::harness::network::{Hub, facts};
use crate::harness::{World, assert_has, assert_lacks, comes_true};
use crate::tasks_node::ECHO;

const MARKER: &str = "xyzzy-marker";

#[test]
fn content_is_nowhere_in_the_clear() {
    let world = &World::new();
    let mut hub = Hub::open(world);
    let (alice, mut bob) = (hub.member("alice"), hub.member("bob"));
    let script = "tee /dev/stderr; cp $PROXENOS_IN/* $PROXENOS_OUT; test -z \"$(ls $PROXENOS_IN)\"";
    bob.serve(&format!("inbound: {{policy: approve}}\nskills: [{{id: copy, run: [sh, -c, '{script}']}}]"));
    world.write(MARKER, MARKER.repeat(100_000));
    let words = format!("{MARKER} --args [\"{MARKER}\"] --file {MARKER} --key {MARKER}");
    let task = &alice.post(&bob, &words);
    bob.sees(task, "reason", "approval_pending");
    let approval = bob.proxenos("approvals --json").json();
    bob.proxenos("approve").arg(approval["id"].as_str().unwrap()).ok();
    let failed = alice.proxenos("task wait last --out out --json").exits(1).json();
    assert_eq!(facts(&failed), "failed FAILED verified skill_failed");
    assert_has(failed["result"].as_str().unwrap(), MARKER);
    assert_has(bob.show(task)["trouble"].as_str().unwrap(), MARKER);
    bob.peers("allow", &alice);
    assert_eq!(alice.send(&bob, MARKER).json()["result"], MARKER);

    // `find` fails if a file goes while it looks.
    let holders = |paths: &str| {
        let files = format!("find {paths} -type f");
        world
            .host(&format!("{files} -name '*{MARKER}*' || :; {files} -exec grep -l {MARKER} {{}} + || :"))
            .ok()
    };
    assert_has(&holders("out"), MARKER);
    assert!(comes_true(|| holders("../bob/work").is_empty()));
    assert_lacks(&(hub.kill() + &bob.kill()), MARKER);
    assert_eq!(holders("../hub ../alice ../bob"), "");
}

#[test]
fn a_receipt_verifies_with_no_home_until_a_part_of_it_changes() {
    let world = &World::new();
    let hub = Hub::open(world);
    let (alice, mut bob) = (hub.member("alice"), hub.member("bob"));
    bob.serve(ECHO);
    let task = alice.send(&bob, "words").json();
    let export = alice.proxenos("receipt export last").json();
    assert_eq!(bob.proxenos("receipt export last").json(), export);
    let verify = |export: &Value, flags: &str| {
        world.write("receipt.json", format!("{export:#}"));
        world.proxenos(&format!("receipt verify receipt.json --json {flags}"))
    };
    let checked = verify(&export, "").exits(0);
    assert_has(&checked.stderr, "Revocation was not checked");
    let named = ["task", "requester", "provider"].map(|key| checked.json()[key].clone());
    assert_eq!(json!(named), json!([task["id"], alice.id, bob.id]));
    let bare = alice.proxenos("receipt export last --no-content").json();
    assert_lacks(&bare.to_string(), "words");
    assert_eq!(verify(&bare, "").json()["content_included"], false);

    let alices = alice.proxenos(&format!("card {} --json", alice.id)).json();
    let replaced = |pointer: &str, from: &str, to: &str| {
        let text = export.pointer(pointer).unwrap().to_string();
        assert_has(&text, from);
        serde_json::from_str::<Value>(&text.replace(from, to)).unwrap()
    };
    for (pointer, value) in [
        ("/asked", replaced("/asked", "words", "wards")),
        ("/answered", replaced("/answered", "words", "wards")),
        ("/receipt", replaced("/receipt", "completed", "failed")),
        ("/receipt", replaced("/receipt", &alice.id, &bob.id)),
        ("/asked", json!([])),
        ("/answered", json!([])),
        ("/requester", json!(bob.id)),
        ("/provider", json!(alice.id)),
        ("/history", alices["history"].clone()),
    ] {
        let mut forged = export.clone();
        *forged.pointer_mut(pointer).unwrap() = value;
        assert_eq!(verify(&forged, "").exits(1).json()["ok"], false, "{pointer}");
    }

    world.write("card.json", alice.proxenos(&format!("card {} --json", bob.id)).ok());
    world.write("journal.jsonl", bob.proxenos("audit export").ok());
    world.write("other.json", alices.to_string());
    for history in ["card.json", "journal.jsonl"] {
        assert_eq!(verify(&export, &format!("--history {history}")).json()["revocation_checked"], true);
    }
    assert_eq!(verify(&export, "--history other.json").exits(1).json()["error"]["reason"], "history_forked");
    assert!(!world.exists("../state"));
    assert_eq!(world.host("ls -A ../home").ok(), "");
}
