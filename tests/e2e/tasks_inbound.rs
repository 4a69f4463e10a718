//! Whose tasks a node takes, and how many.

use std::collections::BTreeMap;
use std::time::Instant;

use proxenos_node::Request;
use proxenos_node::control::{Client, Place};
use proxenos_proto::bytes::Id;
use proxenos_proto::wire::{Message, Part, Role};
use serde_json::json;

use crate::harness::clock::{shift, shiftable_world};
use crate::harness::network::{Gate, Hub, Party, ending, facts, refusal};
use crate::harness::{PATIENCE, World, assert_has, comes_true};

const DONE: &str = "completed OK verified";
const NOT_ACCEPTING: &str = "rejected UNAVAILABLE none not_accepting";

#[test]
fn a_closed_node_answers_a_denied_peer_as_it_does_a_stranger() {
    let world = &World::new();
    let hub = Hub::open(world);
    let (alice, mut bob) = (hub.member("alice"), hub.member("bob"));
    let skills = "skills: [{id: private, run: [cat]}, {id: public, public: true, run: [cat]}]";
    bob.serve(skills);
    let ask = |skill: &str, code| ending(alice.send(&bob, &format!("x --skill {skill}")), code);
    assert_eq!(
        alice.proxenos(&format!("card {} --json", bob.id)).json()["skills"].as_array().unwrap().len(),
        1
    );
    bob.proxenos(&format!("peers add {} --name al", alice.id)).ok();
    assert_eq!([ask("public", 0), ask("private", 1), ask("absent", 1)], [DONE, NOT_ACCEPTING, NOT_ACCEPTING]);
    bob.proxenos("peers allow al").ok();
    assert_eq!(ask("private", 0), DONE);
    bob.proxenos("peers deny al").ok();
    assert_eq!(
        bob.proxenos("peers list --json").json(),
        json!({"id": alice.id, "name": "al", "standing": "denied", "forked": false})
    );
    assert_eq!([ask("public", 1), ask("private", 1), ask("absent", 1)], [NOT_ACCEPTING; 3]);
    assert_eq!(refusal(bob.send(&alice, "x")), "peer_denied");

    bob.serve(&format!("inbound: {{policy: open}}\n{skills}"));
    assert_eq!(ending(alice.send(&bob, "--skill private"), 1), NOT_ACCEPTING);
    bob.proxenos("peers remove al").ok();
    assert_eq!(bob.proxenos("peers list --json").ok(), "");
    assert_eq!(ending(alice.send(&bob, "--skill private"), 0), DONE);
    assert_eq!((bob.recorded("task_refused").len(), bob.recorded("task_received").len()), (6, 3));
}

#[test]
fn denying_a_peer_ends_its_open_tasks_and_its_next_one_waits_unasked() {
    let world = &World::new();
    let (hub, gate) = (Hub::open(world), Gate::shut(world));
    let (alice, mut bob) = (hub.member("alice"), hub.member("bob"));
    let skills = [gate.skill("id: public, public: true"), gate.skill("id: private")].join(", ");
    bob.serve(&format!("inbound: {{policy: approve}}\nskills: [{skills}]"));
    alice.peers("allow", &bob);
    let (running, held) = (&alice.post(&bob, "running --skill public"), &alice.post(&bob, "--skill private"));
    let ours = &bob.post(&alice, "hello");
    gate.reached_by(1);
    let as_stranger = alice.sees(held, "reason", "approval_pending");
    alice.sees(ours, "message", "hello");

    bob.peers("deny", &alice);
    assert_eq!(facts(&alice.wait(running, 1)), "canceled UNVERIFIED verified task_canceled");
    assert_eq!(facts(&alice.wait(held, 1)), "canceled UNAVAILABLE verified task_canceled");
    assert_eq!(bob.wait(ours, 1)["reason"], "peer_denied");
    alice.sees(ours, "state", "canceled");
    let next = &alice.post(&bob, "--skill private");
    assert_eq!(facts(&alice.sees(next, "reason", "approval_pending")), facts(&as_stranger));
    assert_eq!((bob.proxenos("approvals --json").ok().as_str(), gate.begun().len()), ("", 1));
}

#[test]
fn a_held_task_keeps_its_files_across_a_restart_and_runs_only_what_was_approved() {
    let world = &World::new();
    let hub = Hub::open(world);
    let (alice, mut bob) = (hub.member("alice"), hub.member("bob"));
    let policy = "inbound: {policy: approve}\nskills: [{id: read, run: [sh, -c, 'cat - $PROXENOS_IN/*']}]";
    bob.serve(policy);
    world.write("a.txt", "content");
    let hold = |bob: &Party| {
        let task = alice.post(bob, "please --file a.txt");
        alice.sees(&task, "reason", "approval_pending");
        let waiting = bob.proxenos("approvals --json").json_lines();
        let approval = waiting.iter().find(|approval| approval["arguments"]["task"] == task).unwrap();
        assert_eq!((&approval["kind"], &approval["task"]["request"]), (&json!("task"), &json!("please")));
        (task, approval["id"].as_str().unwrap().to_owned())
    };
    let [approved, denied, withdrawn] = [(); 3].map(|()| hold(&bob));
    assert_has(&bob.proxenos("approvals").ok(), "file of 7 bytes: a.txt");
    world.write("b.txt", "smuggled");
    alice.proxenos(&format!("task reply {} smuggled --file b.txt", approved.0)).ok();
    alice.sees(&approved.0, "delivery", "delivered");
    bob.proxenos(&format!("task reply {} x", approved.0)).fails(1, "approval_pending");
    alice.proxenos(&format!("task cancel {}", withdrawn.0)).ok();
    assert_eq!(facts(&alice.wait(&withdrawn.0, 1)), "canceled UNAVAILABLE verified task_canceled");
    bob.proxenos(&format!("approve {}", withdrawn.1)).exits(1);
    bob.kill();
    bob.proxenos(&format!("deny {}", denied.1)).ok();
    bob.up();
    assert_eq!(facts(&alice.wait(&denied.0, 1)), "rejected UNAVAILABLE verified operator_refused");
    assert_eq!(bob.proxenos("ps --json").ok(), "");
    bob.proxenos(&format!("approve {}", approved.1)).ok();
    let done = alice.wait(&approved.0, 0);
    assert_eq!((facts(&done).as_str(), &done["result"]), (DONE, &json!("pleasecontent")));
    assert_eq!(done["unseen"], json!([2]));

    let key = bob.proxenos("approver keygen").ok();
    bob.proxenos("approver keygen other").ok();
    bob.serve(&format!("{policy}\nhuman_gates: {{approver_pubkey: '{key}'}}"));
    let (task, approval) = hold(&bob);
    for flags in ["", "--key other"] {
        bob.proxenos(&format!("approve {approval} {flags}")).fails(1, "signature_required");
    }
    bob.proxenos(&format!("approve {approval} --key default")).ok();
    assert_eq!(facts(&alice.wait(&task, 0)), DONE);
    assert_eq!(bob.proxenos("ps --json").json_lines().len(), 2);
}

#[test]
fn quotas_hold_for_each_caller_and_for_the_skill() {
    let world = &World::new();
    let (hub, gate) = (Hub::open(world), Gate::shut(world));
    let (alice, mut bob, carol) = (hub.member("alice"), hub.member("bob"), hub.member("carol"));
    let skill = gate.skill("id: work, public: true, quota: {per_caller_per_minute: 2, max_in_flight: 1}");
    bob.serve(&format!("skills: [{skill}]"));
    let first = &alice.post(&bob, "first");
    gate.reached_by(1);
    assert_eq!(ending(carol.send(&bob, "early"), 1), "rejected UNAVAILABLE none provider_busy");
    gate.open();
    alice.wait(first, 0);
    alice.send(&bob, "second").ok();
    assert_eq!(ending(alice.send(&bob, "third"), 1), "rejected UNAVAILABLE none quota_exceeded");
    carol.send(&bob, "other").ok();
    assert_eq!(gate.begun(), ["first", "other", "second"]);
}

#[test]
fn of_300_tasks_at_once_each_ends_or_is_refused_with_a_reason() {
    let world = &World::new();
    let (hub, gate) = (Hub::open(world), Gate::shut(world));
    let (mut stranger, mut friend, mut bob) = (hub.member("alice"), hub.member("carol"), hub.member("bob"));
    bob.peers("allow", &friend);
    bob.serve(&format!("skills: [{}]", gate.skill("id: work, public: true")));
    stranger.up();
    friend.up();
    let (strangers, busy) = (flood(&stranger, &bob), ("rejected UNAVAILABLE none provider_busy".into(), 284));
    gate.reached_by(16);
    let mut node = connect(&stranger);
    assert!(comes_true(|| node.status(false).unwrap().open_tasks == 16));
    let friends = flood(&friend, &bob);
    assert_eq!(gate.begun().len(), 16);
    gate.open();
    assert_eq!(tally(&friend, &friends), [(DONE.into(), 300)]);
    assert_eq!(tally(&stranger, &strangers), [(DONE.into(), 16), busy]);
    assert_eq!(gate.begun().len(), 316);
}

/// The node itself, since 300 commands would not be at once.
fn connect(party: &Party) -> Client {
    Client::connect(&Place::new(&party.home(), party.id.parse().unwrap())).unwrap().unwrap()
}

fn flood(from: &Party, to: &Party) -> Vec<Id> {
    let message = Message::of(vec![Part::text("job".to_owned())]);
    let request = Request {
        peer: to.id.parse().unwrap(),
        skill: None,
        context: None,
        message,
        key: None,
        max_price: None,
    };
    let start = |()| {
        let (mut node, request) = (connect(from), request.clone());
        std::thread::spawn(move || [(); 10].map(|()| node.send(request.clone()).unwrap()))
    };
    [(); 30].map(start).into_iter().flat_map(|sender| sender.join().unwrap()).collect()
}

/// How many of the tasks end with which facts.
fn tally(party: &Party, tasks: &[Id]) -> Vec<(String, u32)> {
    for &task in tasks {
        let deadline = Instant::now() + PATIENCE;
        connect(party).wait(task, Role::Requester, true, Some(deadline), drop).unwrap();
        assert!(Instant::now() < deadline, "task {task} hangs");
    }
    let mut counts = BTreeMap::new();
    for task in party.proxenos("task list --json").json_lines() {
        *counts.entry(facts(&task)).or_default() += 1;
    }
    counts.into_iter().collect()
}

#[test]
fn a_denied_peers_files_are_fetched_only_once_it_is_allowed() {
    let world = World::new();
    let hub = Hub::open(&world);
    let (alice, carol, mut bob) = (hub.member("alice"), hub.member("carol"), hub.member("bob"));
    bob.serve("inbound: { policy: approve }\nskills: [{ id: show, run: [sh, -c, 'cat $PROXENOS_IN/*'] }]");
    bob.proxenos(&format!("peers deny {}", alice.id)).ok();
    world.write("notes", "content");
    let stored = || world.host("find ../bob/files -type f | wc -l").ok();

    let task = alice.post(&bob, "--file notes");
    alice.sees(&task, "reason", "approval_pending");
    // A stranger's file, sent later, is fetched while its task waits, and goes when that is turned down.
    let strangers = carol.post(&bob, "--file notes");
    carol.sees(&strangers, "reason", "approval_pending");
    assert!(comes_true(|| stored() == "1"), "{}", stored());
    let question = bob.proxenos("approvals --json").json();
    bob.proxenos(&format!("deny {}", question["id"].as_str().unwrap())).ok();
    assert!(comes_true(|| stored() == "0"), "{}", stored());

    bob.proxenos(&format!("peers allow {}", alice.id)).ok();
    assert_eq!(alice.wait(&task, 0)["result"], "content");
}

#[test]
fn under_approve_a_denied_peers_task_expires_as_a_strangers_does() {
    let Some(world) = &shiftable_world() else { return };
    let hub = Hub::open(world);
    let (mut denied, mut stranger, mut bob) = (hub.member("alice"), hub.member("carol"), hub.member("bob"));
    bob.peers("deny", &denied);
    bob.serve("inbound: {policy: approve}\nskills: [{id: echo, run: [cat]}]");
    let tasks = [&mut denied, &mut stranger].map(|party| {
        party.serve("delegation: {no_response_after: 160h}");
        let task = party.post(&bob, "x");
        party.sees(&task, "reason", "approval_pending");
        party.down();
        task
    });

    bob.down();
    shift(world, 4);
    bob.up();
    for (party, task) in [&denied, &stranger].into_iter().zip(&tasks) {
        assert_eq!(facts(&party.wait(task, 1)), "rejected UNAVAILABLE verified approval_timeout");
    }
    assert_eq!(bob.proxenos("ps --json").ok(), "");
}
