//! Tasks whose hub, provider or requester goes away.

use proxenos_proto::wire::CHUNK;
use serde_json::json;

use crate::harness::meddler::Meddler;
use crate::harness::network::{Gate, Hub, Party, facts, filler};
use crate::harness::{World, assert_has, comes_true};
use crate::tasks_files::COPY;

const DONE: &str = "completed OK verified";

#[test]
fn silence_counts_only_from_delivery_and_a_late_result_is_kept() {
    let world = &World::new();
    let (hub, gate) = (Hub::open(world), Gate::shut(world));
    let (mut alice, mut away, mut silent) = (hub.member("alice"), hub.member("bob"), hub.member("carol"));
    alice.serve("delegation: {to: ['*'], no_response_after: 1s}");
    let skills = format!("skills: [{}]", gate.skill("id: work, public: true, idempotent: true"));
    away.serve(&skills);
    silent.serve(&skills);
    away.down();
    let (early, late) = (&alice.post(&away, "early"), &alice.post(&silent, "late"));
    alice.sees(late, "delivery", "delivered");
    silent.kill();
    assert_eq!(facts(&alice.wait(late, 1)), "failed UNVERIFIED none no_response");
    assert_eq!(facts(&alice.sees(early, "delivery", "queued_at_hub")), "submitted none");

    gate.open();
    away.up();
    silent.up();
    assert_eq!(alice.sees(early, "receipt", "verified")["result"], "did early\n");
    let kept = alice.sees(late, "receipt", "verified");
    assert_eq!(
        (facts(&kept).as_str(), &kept["result"]),
        ("failed OK verified no_response", &json!("did late\n"))
    );
}

#[test]
fn a_hub_that_is_killed_loses_nothing() {
    let world = &World::new();
    let (mut hub, gate) = (Hub::open(world), Gate::shut(world));
    let (alice, mut bob, mut away) = (hub.member("alice"), hub.member("bob"), hub.member("carol"));
    let skills = format!("skills: [{}]", gate.skill("id: work, public: true"));
    bob.serve(&skills);
    away.serve(&skills);
    away.down();
    let (running, queued) = (alice.post(&bob, "running"), alice.post(&away, "queued"));
    gate.reached_by(1);
    alice.sees(&queued, "delivery", "queued_at_hub");
    hub.kill();
    gate.open();
    bob.sees(&running, "state", "completed");
    let (unsent, recalled) = (alice.post(&bob, "unsent"), alice.post(&bob, "recalled"));
    assert_eq!(alice.show(&unsent)["delivery"], "pending");
    assert_eq!(
        facts(&alice.proxenos("task cancel last --json").json()),
        "canceled UNAVAILABLE none task_canceled"
    );
    hub.start();
    away.up();
    for task in [running, queued, unsent] {
        assert_eq!(facts(&alice.wait(&task, 0)), DONE);
    }
    bob.proxenos(&format!("task show {recalled}")).fails(1, "task_not_found");
    assert_eq!(gate.begun(), ["queued", "running", "unsent"]);
}

#[test]
fn a_provider_that_is_killed_repeats_only_idempotent_work() {
    let world = &World::new();
    let (hub, gate) = (Hub::open(world), Gate::shut(world));
    let (alice, mut bob) = (hub.member("alice"), hub.member("bob"));
    bob.peers("allow", &alice);
    let skills =
        [gate.skill("id: once, quota: {max_in_flight: 1}"), gate.skill("id: again, idempotent: true")];
    bob.serve(&format!("skills: [{}]", skills.join(", ")));
    let (once, again) = (&alice.post(&bob, "once --skill once"), &alice.post(&bob, "again --skill again"));
    gate.reached_by(2);
    let queued = &alice.post(&bob, "queued --skill once");
    alice.sees(queued, "delivery", "delivered");
    bob.kill();
    gate.open();
    bob.up();
    assert_eq!(facts(&alice.wait(once, 1)), "failed UNVERIFIED verified task_interrupted");
    assert_eq!([again, queued].map(|task| facts(&alice.wait(task, 0))), [DONE; 2]);
    assert_eq!(gate.begun(), ["again", "again", "once", "queued"]);
    assert_eq!(bob.recorded("receipt_issued").len(), 3);
}

#[test]
fn a_requester_that_is_killed_is_told_which_task_goes_on() {
    let world = &World::new();
    let (hub, gate) = (Hub::open(world), Gate::shut(world));
    let (mut alice, mut bob) = (hub.member("alice"), hub.member("bob"));
    bob.serve(&format!("skills: [{}]", gate.skill("id: work, public: true")));
    alice.up();
    let send = alice.proxenos(&format!("send {} job", bob.id)).start();
    gate.reached_by(1);
    let task = &alice.show("last")["id"].as_str().unwrap().to_owned();
    alice.kill();
    assert_has(&send.fails(1, "node_unavailable"), &format!("proxenos task wait {task}"));
    gate.open();
    bob.sees(task, "state", "completed");
    bob.down();
    assert_eq!(facts(&alice.wait(task, 0)), DONE);
    assert_eq!(gate.begun(), ["job"]);
}

#[test]
fn a_file_goes_on_from_where_it_was_whoever_is_killed() {
    let world = &World::new();
    let mut hub = Hub::open(world);
    let meddler = Meddler::before(&hub);
    let [mut alice, mut bob] = ["alice", "bob"].map(|name| Party::at(world, name, &meddler.url));
    bob.serve(&format!("skills: [{{{COPY}}}]"));
    alice.up();
    let content = filler(CHUNK + 9);
    world.write("large", &content);
    let is_chunk =
        |call: &str, method, index| call.starts_with(method) && call.ends_with(&format!("/{index}"));
    let first_chunks = |method| meddler.count(|call| is_chunk(call, method, 0));
    // A transfer gets as far as its first chunk. Those that are cut are tried again, so it gets there.
    let stall = |method: &'static str, count| {
        meddler.cut(move |call| is_chunk(call, method, 1));
        move || assert!(comes_true(|| first_chunks(method) >= count))
    };

    let stalled = stall("PUT", 1);
    let task = &alice.post(&bob, "--file large");
    stalled();
    alice.kill();
    hub.kill();
    hub.start();
    let (stalled, uploads) = (stall("GET", 1), first_chunks("PUT"));
    alice.up();
    stalled();
    assert_eq!(first_chunks("PUT"), uploads);
    bob.kill();
    let stalled = stall("PUT", uploads + 1);
    bob.up();
    stalled();
    bob.kill();
    let stalled = stall("GET", first_chunks("GET") + 1);
    bob.up();
    stalled();
    assert_eq!(alice.show(task)["state"], "working");
    alice.kill();
    meddler.cut(|_| false);

    assert_eq!(facts(&alice.proxenos("task wait last --out out --json").json()), DONE);
    assert!(std::fs::read(world.path("out/large")).unwrap() == content);
    assert_eq!(bob.proxenos("ps --json").json_lines().len(), 1);
}

#[test]
fn work_that_is_repeated_has_its_files_again() {
    let world = &World::new();
    let (hub, gate) = (Hub::open(world), Gate::shut(world));
    let (alice, mut bob) = (hub.member("alice"), hub.member("bob"));
    let at = world.path("gate").display().to_string();
    let script = format!("echo run >> {at}/begun; flock -s {at}/lock cat $PROXENOS_IN/*");
    bob.serve(&format!(
        "skills: [{{id: a, public: true, idempotent: true, run: [sh, -c, '{script}'], sandbox: {{filesystem: {{write: [{at}]}}}}}}]"
    ));
    world.write("a.txt", "content");
    let task = &alice.post(&bob, "--file a.txt");
    gate.reached_by(1);
    assert!(comes_true(|| hub.proxenos("status --json").json()["file_bytes"] == 0));

    bob.kill();
    gate.open();
    bob.up();
    assert_eq!(alice.wait(task, 0)["result"], "content");
    assert_eq!(gate.begun(), ["run", "run"]);
}
