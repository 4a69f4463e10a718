//! Tasks through a hub that alters, repeats, misroutes and withholds, and lies about keys.

use std::sync::atomic::{AtomicBool, Ordering};

use jiff::{SignedDuration, Timestamp};
use proxenos_proto::hub::{Listing, Page};
use proxenos_proto::signed::Signed;
use proxenos_proto::wire::{Day, DayKey};
use proxenos_store::Store;

use crate::harness::meddler::Meddler;
use crate::harness::network::{Gate, Hub, Party, ending, facts, refusal};
use crate::harness::{World, assert_has, comes_true};
use crate::tasks_files::COPY;
use crate::tasks_node::ECHO;

#[test]
fn mail_that_is_altered_misrouted_repeated_or_withheld_does_no_harm() {
    let world = &World::new();
    let (hub, gate) = (Hub::open(world), Gate::shut(world));
    let meddler = Meddler::before(&hub);
    let [alice, mut bob, mut carol] =
        ["alice", "bob", "carol"].map(|name| Party::at(world, name, &meddler.url));
    let skills = format!("skills: [{}]", gate.skill("id: work, public: true"));
    bob.serve(&skills);
    carol.serve(&skills);
    gate.open();
    meddler.withhold(true);
    let task = &alice.post(&bob, "job");
    let request = meddler.take(&bob);

    // The recipient, the key, the id, the expiry, the encapsulation, and the sealed letter.
    let altered = [1, 33, 49, 72, 100, request.len() - 1].map(|place| {
        let mut bytes = request.clone();
        bytes[place] ^= 1;
        bytes
    });
    meddler.deliver(&bob, &altered.each_ref().map(Vec::as_slice));
    let carols = carol.id.parse::<proxenos_proto::identity::AgentId>().unwrap();
    meddler.deliver(&carol, &[&request, &[&request[..1], carols.as_bytes(), &request[33..]].concat()]);
    meddler.deliver(&alice, &[&request]);
    for (party, count) in [(&bob, altered.len()), (&carol, 2), (&alice, 1)] {
        assert!(comes_true(|| party.recorded("mail_dropped").len() == count), "{}", party.name);
        assert!(party.recorded("mail_dropped").iter().all(|record| record["reason"] == "envelope_altered"));
        assert!(party.recorded("task_received").is_empty());
    }
    assert_eq!(facts(&alice.sees(task, "delivery", "queued_at_hub")), "submitted none");

    meddler.deliver(&bob, &[&request, &request]);
    bob.sees(task, "state", "completed");
    bob.sees(task, "delivery", "queued_at_hub");
    meddler.deliver(&bob, &[&request]);
    // The answer is lost too, so the requester has to ask again.
    meddler.withhold(false);
    assert_eq!(facts(&alice.wait(task, 0)), "completed OK verified");
    bob.kill();
    bob.up();
    meddler.deliver(&bob, &[&request]);
    assert_eq!((gate.begun(), bob.recorded("task_received").len()), (vec!["job".into()], 1));
}

#[test]
fn neither_a_canceled_nor_a_refused_request_runs_when_it_comes_late() {
    let world = &World::new();
    let hub = Hub::open(world);
    let meddler = Meddler::before(&hub);
    let [mut alice, mut bob] = ["alice", "bob"].map(|name| Party::at(world, name, &meddler.url));
    bob.serve("skills: [{id: echo, run: [cat]}]");
    alice.up();
    meddler.withhold(true);
    let refused = &alice.post(&bob, "refused");
    let replayed = meddler.take(&bob);
    meddler.deliver(&bob, &[&replayed]);
    meddler.deliver(&alice, &[&meddler.take(&alice)]);
    assert_eq!(facts(&alice.wait(refused, 1)), "rejected UNAVAILABLE none not_accepting");
    bob.peers("allow", &alice);
    bob.kill();
    bob.serve(&format!("inbound: {{policy: open}}\n{ECHO}"));
    meddler.deliver(&bob, &[&replayed]);
    assert!(bob.recorded("task_received").is_empty());

    for is_overtaken in [true, false] {
        let task = &alice.post(&bob, "canceled");
        alice.sees(task, "delivery", "queued_at_hub");
        let request = meddler.take(&bob);
        let canceling = alice.proxenos(&format!("task cancel {task}")).start();
        assert!(comes_true(|| {
            let now = alice.show(task);
            now["cancel_requested"] == true && now["delivery"] == "queued_at_hub"
        }));
        let cancel = meddler.take(&bob);
        meddler.withhold(false);
        if is_overtaken {
            meddler.deliver(&bob, &[&cancel]);
            meddler.deliver(&bob, &[&request]);
        } else {
            meddler.deliver(&bob, &[&request, &cancel]);
        }
        canceling.exits(0);
        assert_eq!(facts(&alice.wait(task, 1)), "canceled UNAVAILABLE verified task_canceled");
        meddler.withhold(true);
    }
    assert_eq!(bob.proxenos("ps --json").ok(), "");
}

#[test]
fn an_altered_chunk_is_fetched_again_and_never_used() {
    let world = &World::new();
    let hub = Hub::open(world);
    let meddler = Meddler::before(&hub);
    let (alice, mut bob) = (Party::at(world, "alice", &meddler.url), hub.member("bob"));
    let mut carol = Party::at(world, "carol", &meddler.url);
    bob.serve(&format!("skills: [{{{COPY}}}]"));
    carol.serve(&format!("skills: [{{{COPY}}}]"));
    world.write("a.txt", "true");
    let is_chunk = |call: &str| call.starts_with("GET /v1/files/") && call.ends_with("/0");
    let is_first = AtomicBool::new(true);
    meddler.rewrite(move |call, body| {
        if is_chunk(call) && is_first.swap(false, Ordering::SeqCst) {
            body[0] ^= 1;
        }
    });
    alice.send(&bob, "--file a.txt --out once").ok();
    assert_eq!((world.read("once/a.txt").as_str(), meddler.count(is_chunk)), ("true", 2));

    meddler.rewrite(move |call, body| body.iter_mut().filter(|_| is_chunk(call)).for_each(|byte| *byte ^= 1));
    let unread = alice.send(&carol, "--file a.txt").start();
    let lost = ending(alice.send(&bob, "--file a.txt --out always"), 1);
    assert_eq!(lost, "completed OK verified file_unavailable");
    assert_eq!(world.host("ls always").ok(), "");
    assert_eq!(facts(&unread.exits(1).json()), "rejected UNAVAILABLE verified file_unavailable");
    assert_eq!(carol.proxenos("ps --json").ok(), "");
}

#[test]
fn nothing_is_sealed_to_an_old_or_a_false_key() {
    let world = &World::new();
    let hub = Hub::open(world);
    let meddler = Meddler::before(&hub);
    let (alice, mut bob, carol) =
        (Party::at(world, "alice", &meddler.url), hub.member("bob"), hub.member("carol"));
    bob.serve(ECHO);
    let [bobs, carols] = [&bob, &carol].map(|party| listing(&meddler, &alice, party));
    let [bobs_key, carols_key] = [&bob, &carol].map(|party| {
        Store::open(&party.home()).unwrap().identity(&party.name.parse().unwrap()).unwrap().key().clone()
    });
    let todays = bobs.key.as_ref().unwrap().open(bobs_key.verifying_key().into()).unwrap();
    let old = DayKey { day: Day::of(Timestamp::now() - SignedDuration::from_hours(48)), ..todays.clone() };
    for (served, reason) in [
        (Listing { key: Some(Signed::new(&old, &bobs_key)), ..bobs.clone() }, "peer_key_invalid"),
        (Listing { key: Some(Signed::new(&todays, &carols_key)), ..bobs.clone() }, "peer_key_invalid"),
        (Listing { key: carols.key.clone(), ..bobs.clone() }, "peer_key_invalid"),
        (Listing { key: None, ..bobs.clone() }, "peer_away"),
        (carols.clone(), "peer_key_invalid"),
    ] {
        answer_with(&meddler, "GET /v1/agents/", &served);
        assert_eq!(refusal(alice.send(&bob, "secret")), reason);
    }
    alice.proxenos(&format!("card {}", bob.id)).fails(1, "peer_key_invalid");
    assert_eq!(meddler.count(|call| call == "POST /v1/mail"), 0);

    let agents = vec![Listing { profile: bobs.profile.clone(), ..carols }, bobs];
    answer_with(&meddler, "GET /v1/agents?", &Page { agents, next: None });
    let found = alice.proxenos("find --json").exits(0);
    assert_eq!(found.json()["id"], bob.id);
    assert_has(&found.stderr, "do not verify");
    assert_eq!(alice.send(&bob, "secret").json()["result"], "secret");
}

/// What the real hub says about `party`.
fn listing(meddler: &Meddler, asker: &Party, party: &Party) -> Listing {
    let (sender, bodies) = std::sync::mpsc::channel();
    meddler.rewrite(move |_, body| drop(sender.send(body.clone())));
    asker.proxenos(&format!("card {}", party.id)).ok();
    serde_json::from_slice(&bodies.recv().unwrap()).unwrap()
}

fn answer_with(meddler: &Meddler, start: &'static str, answer: &impl serde::Serialize) {
    let answer = serde_json::to_vec(answer).unwrap();
    meddler.rewrite(move |call, body| {
        if call.starts_with(start) {
            body.clone_from(&answer);
        }
    });
}
