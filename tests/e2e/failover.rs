//! Two agents on two hubs, of which one dies, hangs, or only pretends to work.

use std::fs;

use proxenos_proto::wire::CHUNK;
use rustix::process::Signal;

use crate::harness::meddler::Meddler;
use crate::harness::network::{Gate, Hub, Party, facts, filler};
use crate::harness::{World, assert_has, comes_true};
use crate::tasks_files::COPY;

pub const DONE: &str = "completed OK verified";

/// A party that serves `work` behind the gate, and `copy`.
pub fn serve(party: &mut Party, gate: &Gate) {
    party.serve(&format!("skills: [{}, {{{COPY}}}]", gate.skill("id: work, public: true")));
}

/// Sends a file of three chunks to be copied, without waiting.
pub fn post_file(world: &World, from: &Party, to: &Party) -> String {
    world.write("large", filler(2 * CHUNK + 7));
    from.post(to, "--skill copy --file large")
}

#[track_caller]
pub fn assert_copied(world: &World, requester: &Party, task: &str) {
    assert_eq!(facts(&requester.proxenos(&format!("task wait {task} --out {task} --json")).json()), DONE);
    assert!(fs::read(world.path(task).join("large")).unwrap() == filler(2 * CHUNK + 7));
}

/// Alice and Bob, who have last heard each other through `first`, where each has a URL, and are at `second` too.
fn pair<'a>(world: &'a World, gate: &Gate, first: [&str; 2], second: &Hub) -> [Party<'a>; 2] {
    let mut parties = [Party::at(world, "alice", first[0]), Party::at(world, "bob", first[1])];
    parties.iter_mut().for_each(|party| serve(party, gate));
    parties[0].send(&parties[1], "hello --skill copy").ok();
    for party in &parties {
        party.proxenos(&format!("join {}", second.url)).ok();
        party.proxenos("status").ok();
    }
    parties
}

#[test]
fn tasks_go_on_when_their_hub_is_killed() {
    tasks_go_on_after(Signal::KILL);
}

#[test]
fn tasks_go_on_when_their_hub_hangs() {
    tasks_go_on_after(Signal::STOP);
}

fn tasks_go_on_after(death: Signal) {
    let world = &World::new();
    let (first, second, gate) = (Hub::open(world), Hub::another(world), Gate::shut(world));
    let [alice, bob] = pair(world, &gate, [&first.url; 2], &second);
    let (there, back) = (alice.post(&bob, "there --skill work"), bob.post(&alice, "back --skill work"));
    let doomed = alice.post(&bob, "doomed --skill work");
    gate.reached_by(3);
    first.signal(death);

    let (file, new) = (post_file(world, &alice, &bob), bob.post(&alice, "new --skill work"));
    alice.proxenos(&format!("task cancel {doomed}")).ok();
    assert_eq!(facts(&alice.wait(&doomed, 1)), "canceled UNVERIFIED verified task_canceled");
    gate.open();
    assert_eq!(
        [alice.wait(&there, 0), bob.wait(&back, 0), bob.wait(&new, 0)].map(|task| facts(&task)),
        [DONE; 3]
    );
    assert_copied(world, &alice, &file);

    // The mail that it took before it died comes late, and changes nothing.
    first.signal(Signal::CONT);
    if death == Signal::STOP {
        let is_back = |party: &Party| party.proxenos("status").ok().matches(", connected").count() == 2;
        assert!(comes_true(|| is_back(&alice) && is_back(&bob)));
    }
    assert_eq!(gate.begun(), ["back", "doomed", "new", "there"]);
}

#[test]
fn commands_tell_of_a_hub_that_hangs_and_use_the_other() {
    let world = &World::new();
    let (first, second, gate) = (Hub::open(world), Hub::another(world), Gate::shut(world));
    let [mut alice, bob] = pair(world, &gate, [&first.url; 2], &second);
    first.signal(Signal::STOP);
    let assert_truthful = |status: serde_json::Value| {
        for hub in status["hubs"].as_array().unwrap() {
            let is_alive = hub["url"] == format!("{}/", second.url);
            assert_eq!((&hub["connected"], hub["error"].is_null()), (&is_alive.into(), is_alive), "{hub}");
        }
    };
    assert_truthful(alice.proxenos("status --json").json());
    let found = alice.proxenos("find bob --json").exits(0);
    assert_eq!(found.json()["id"], bob.id);
    assert_has(&found.stderr, &format!("the hub {}/: no answer in 2 seconds", first.url));
    assert_eq!(alice.proxenos(&format!("card {} --json", bob.id)).json()["name"], "bob");
    alice.down();
    assert_truthful(alice.proxenos("up --detach --json").json());
    second.signal(Signal::STOP);
    alice.proxenos("find bob").fails(1, "hub_unreachable");
}

#[test]
fn tasks_go_on_when_only_one_party_has_lost_the_hub() {
    for loser in 0..2 {
        let world = &World::new();
        let (first, second, gate) = (Hub::open(world), Hub::another(world), Gate::shut(world));
        let wires = [Meddler::before(&first), Meddler::before(&first)];
        let [alice, bob] = pair(world, &gate, [&wires[0].url, &wires[1].url], &second);
        let running = alice.post(&bob, "running --skill work");
        gate.reached_by(1);
        wires[loser].cut(|_| true);
        wires[loser].rewrite(|_, answer| answer.clear());
        let file = post_file(world, &alice, &bob);
        assert_copied(world, &alice, &file);
        gate.open();
        assert_eq!(facts(&alice.wait(&running, 0)), DONE);
        assert_eq!(gate.begun(), ["running"]);
    }
}

#[test]
fn a_hub_that_takes_mail_and_never_delivers_it_stops_nobody() {
    // It loses the requester's mail, and then the provider's.
    for victim in 0..2 {
        let world = &World::new();
        let (first, second, gate) = (Hub::open(world), Hub::another(world), Gate::shut(world));
        let wires = [Meddler::before(&first), Meddler::before(&first)];
        let parties @ [alice, bob] = &pair(world, &gate, [&wires[0].url, &wires[1].url], &second);
        gate.open();
        wires[victim].withhold(true);
        assert_eq!(facts(&alice.send(bob, "job --skill work").json()), DONE);
        wires[victim].take(&parties[1 - victim]);
        assert_eq!(gate.begun(), ["job"]);
    }
}

#[test]
fn files_that_were_left_at_a_hub_that_died_are_sent_again() {
    // It dies with the request's files, and then with the result's.
    for recipient in [1, 0] {
        let world = &World::new();
        let (first, second, gate) = (Hub::open(world), Hub::another(world), Gate::shut(world));
        let wires = [Meddler::before(&first), Meddler::before(&first)];
        let [alice, bob] = pair(world, &gate, [&wires[0].url, &wires[1].url], &second);
        wires[recipient].cut(|call| call.starts_with("GET /v1/files/") && call.ends_with("/1"));
        let task = post_file(world, &alice, &bob);
        assert!(comes_true(|| wires[recipient]
            .count(|call| call.starts_with("GET") && call.ends_with("/0"))
            > 0));
        first.signal(Signal::KILL);
        assert_copied(world, &alice, &task);
        assert_eq!(bob.proxenos("ps --json").json_lines().len(), 2);
        assert!(comes_true(|| world.host("find ../bob/files -type f").ok().is_empty()));
    }
}

#[test]
fn a_hub_that_spoils_every_chunk_loses_no_file() {
    let world = &World::new();
    let (first, second, gate) = (Hub::open(world), Hub::another(world), Gate::shut(world));
    let meddler = Meddler::before(&first);
    let [alice, bob] = pair(world, &gate, [&meddler.url; 2], &second);
    let is_chunk = |call: &str| call.starts_with("GET /v1/files/") && call.ends_with("/0");
    meddler.rewrite(move |call, body| {
        body.iter_mut().take(usize::from(is_chunk(call))).for_each(|byte| *byte ^= 1)
    });
    assert_copied(world, &alice, &post_file(world, &alice, &bob));
    assert!(meddler.count(is_chunk) > 0);
}
