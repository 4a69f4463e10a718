//! Tasks across a restore or a move: none runs twice, and nobody is promised what cannot be known.

use serde_json::{Value, json};

use crate::backup::unlocked;
use crate::harness::meddler::Meddler;
use crate::harness::network::{Gate, Hub, Party, ending, facts, filler};
use crate::harness::{World, assert_has};
use crate::payments::{SKILLS, id, market, money};
use crate::tasks_files::COPY;

const DONE: &str = "completed OK verified";
const FORGOTTEN: &str = "failed UNVERIFIED none task_forgotten";

fn back_up(party: &Party) {
    unlocked(party.proxenos(&format!("backup {}.backup", party.name))).ok();
}

/// Loses the party's disk, and restores its backup.
fn restore(party: &Party) -> Value {
    std::fs::remove_dir_all(party.home()).unwrap();
    unlocked(party.proxenos(&format!("restore {}.backup --json", party.name))).json()["resumed"][0].take()
}

#[test]
fn a_restored_provider_starts_no_task_that_was_open_in_its_backup() {
    let world = &World::new();
    let (hub, gate) = (Hub::open(world), Gate::shut(world));
    let (mut alice, carol, mut bob) = (hub.member("alice"), hub.member("carol"), hub.member("bob"));
    bob.peers("allow", &alice);
    let skill = gate.skill("id: work, idempotent: true, quota: {max_in_flight: 1}");
    bob.serve(&format!("inbound: {{policy: approve}}\nskills: [{skill}]"));
    alice.up();
    let running = &alice.post(&bob, "running");
    gate.reached_by(1);
    let (queued, held) = (&alice.post(&bob, "queued"), &carol.post(&bob, "held"));
    alice.sees(queued, "delivery", "delivered");
    bob.sees(held, "reason", "approval_pending");
    back_up(&bob);
    unlocked(bob.proxenos("restore bob.backup --replace")).fails(1, "home_in_use");
    bob.kill();

    assert_eq!(restore(&bob)["tasks_ended"], 3);
    assert_eq!(bob.proxenos("approvals --json").ok(), "");
    gate.open();
    bob.up();
    for (party, task) in [(&alice, running), (&alice, queued), (&carol, held)] {
        assert_eq!([facts(&party.wait(task, 1)), facts(&bob.show(task))], [FORGOTTEN; 2]);
    }
    assert_eq!(ending(alice.send(&bob, "new"), 0), DONE);
    assert_eq!(gate.begun(), ["new", "running"]);
    assert_eq!(bob.recorded("receipt_issued").len(), 1);
}

#[test]
fn a_request_that_ran_after_the_backup_does_not_run_when_it_is_repeated_or_replayed() {
    for is_snapshot in [false, true] {
        let world = &World::new();
        let (hub, gate) = (Hub::open(world), Gate::shut(world));
        let meddler = Meddler::before(&hub);
        let [mut alice, mut bob] = ["alice", "bob"].map(|name| Party::at(world, name, &meddler.url));
        bob.serve(&format!("skills: [{}]", gate.skill("id: work, public: true")));
        bob.down();
        if is_snapshot {
            drop(world.host("cp -a ../bob snapshot").ok())
        } else {
            back_up(&bob)
        }
        bob.up();
        alice.up();
        gate.open();
        meddler.withhold(true);
        let task = &alice.post(&bob, "once");
        let request = meddler.take(&bob);
        meddler.deliver(&bob, &[&request]);
        bob.sees(task, "state", "completed");
        bob.kill();
        alice.kill();
        meddler.withhold(false);

        if is_snapshot {
            world.host("rm -r ../bob; mv snapshot ../bob").ok();
            bob.proxenos("restore --in-place").ok();
        } else {
            restore(&bob);
        }
        bob.up();
        meddler.deliver(&bob, &[&request]);
        assert_eq!(facts(&alice.wait(task, 1)), FORGOTTEN);
        assert_eq!(ending(alice.send(&bob, "new"), 0), DONE);
        assert_eq!(gate.begun(), ["new", "once"]);
    }
}

#[test]
fn a_restored_requester_gets_its_answers_and_writes_nothing_more() {
    let world = &World::new();
    let (mut hub, gate) = (Hub::open(world), Gate::shut(world));
    let (mut alice, mut bob, mut carol) = (hub.member("alice"), hub.member("bob"), hub.member("carol"));
    bob.serve(&format!("skills: [{}]", gate.skill("id: work, public: true")));
    carol.serve("inbound: {policy: open}");
    alice.up();
    let [job, talk, idle] =
        &[(&bob, "job"), (&carol, "talk"), (&carol, "idle")].map(|(to, it)| alice.post(to, it));
    [job, talk, idle].iter().for_each(|task| drop(alice.sees(task, "delivery", "delivered")));
    hub.kill();
    let unsent = &alice.post(&bob, "unsent");
    back_up(&alice);

    // The state that is about to be lost sends, hears and says more.
    hub.start();
    gate.open();
    assert_eq!([job, unsent].map(|task| facts(&alice.wait(task, 0))), [DONE; 2]);
    carol.proxenos(&format!("task reply {talk} which --state input-required")).ok();
    alice.sees(talk, "state", "input-required");
    alice.proxenos(&format!("task reply {talk} this")).ok();
    carol.sees(talk, "state", "working");
    alice.sees(talk, "delivery", "delivered");
    alice.kill();

    assert_eq!(restore(&alice)["tasks_ended"], 1);
    assert_eq!(facts(&alice.show(unsent)), FORGOTTEN);
    assert_eq!(alice.wait(job, 0)["result"], "did job\n");
    alice.proxenos(&format!("task reply {talk} that")).fails(1, "task_forgotten");
    carol.proxenos(&format!("task reply {talk} done --state completed")).ok();
    assert_eq!(facts(&alice.sees(talk, "state", "completed")), "completed OK none");
    let canceled = alice.proxenos(&format!("task cancel {idle} --json")).json();
    assert_eq!(facts(&canceled), "canceled UNVERIFIED none task_canceled");
    assert!(alice.recorded("task_entry").iter().all(|entry| entry["by"] == "provider"));
    assert_eq!(gate.begun(), ["job", "unsent"]);
}

#[test]
fn a_restored_requester_pays_no_price_that_it_may_have_paid_since() {
    let world = &World::new();
    let hub = Hub::open(world);
    let ((mut alice, bob), mut away) = (market(&hub), hub.member("carol"));
    away.serve(SKILLS);
    away.down();
    alice.up();
    let quoted = alice.send(&bob, "--skill count a").exits(3).json();
    let (quoted, unquoted) = (id(&quoted), &alice.post(&away, "--skill count --max-price 1 b"));
    alice.sees(unquoted, "delivery", "queued_at_hub");
    back_up(&alice);

    // The state that is about to be lost pays for one. The price of the other comes only after the restore.
    assert_eq!(ending(alice.proxenos(&format!("pay {quoted} --json")), 0), DONE);
    alice.kill();
    assert_eq!(restore(&alice)["tasks_ended"], 1);
    alice.proxenos("restore --confirm").ok();
    away.up();
    assert_eq!([quoted, unquoted].map(|task| facts(&alice.wait(task, 1))), [FORGOTTEN; 2]);
    alice.proxenos(&format!("pay {quoted}")).fails(1, "task_forgotten");
    assert_has(&alice.proxenos(&format!("pay {unquoted}")).fails(2, "usage"), "no payment");
    assert_eq!(alice.proxenos("approvals --json").ok(), "");
    assert_eq!([money(&alice), money(&bob)], ["0.95 0.00 0.00 0.00", "0.05 0.00 0.00 0.00"]);
    assert_eq!(away.recorded("run_started").len(), 0);
}

#[test]
fn a_home_that_an_identity_has_left_verifies_as_far_as_it_goes() {
    let world = &World::new();
    let hub = Hub::open(world);
    let alice = hub.member("alice");
    let moved = alice.elsewhere("moved");
    alice.proxenos("down").ok();
    unlocked(alice.proxenos("identity export alice.id")).ok();
    unlocked(moved.proxenos("identity import alice.id")).ok();
    moved.proxenos("audit witness").ok();

    let proof = alice.proxenos("audit verify --json").json();
    assert_has(&proof["remarks"].to_string(), "records of epoch 2");
    assert_eq!(moved.proxenos("audit verify --json --epoch 1").json()["records"], proof["records"]);
    assert_eq!(moved.proxenos("audit verify --json").json()["lost"], 0);
    // A party ends its node by a command that needs its key.
    std::fs::remove_dir_all(alice.home()).unwrap();
}

#[test]
fn a_home_that_is_restored_while_its_hub_is_down_is_witnessed_later() {
    let world = &World::new();
    let mut hub = Hub::open(world);
    let alice = hub.member("alice");
    back_up(&alice);
    alice.proxenos("run -- true").ok();
    alice.proxenos("audit witness").ok();
    let mut restore_unheard = || {
        hub.kill();
        let resumed = restore(&alice);
        assert_eq!(
            (&resumed["epoch"], &resumed["warnings"][0]["reason"]),
            (&json!(2), &json!("hub_unreachable"))
        );
        hub.start();
    };
    restore_unheard();
    alice.proxenos("audit witness").ok();

    // The same backup again cannot know that this epoch is taken.
    restore_unheard();
    assert_has(&alice.proxenos("audit witness").fails(1, "identity_cloned"), "restore --in-place");
    alice.proxenos("restore --in-place").ok();
    alice.proxenos("audit witness").ok();
    assert_eq!(restore(&alice)["epoch"], 4);
    assert_eq!(alice.recorded("epoch_started")[0]["witnessed"][0]["epoch"], 3);
}

#[test]
fn a_backup_from_before_a_change_of_key_says_how_to_go_on() {
    let world = &World::new();
    let hub = Hub::open(world);
    let (alice, mut bob) = (hub.member("alice"), hub.member("bob"));
    bob.serve(&format!("skills: [{{{COPY}}}]"));
    back_up(&bob);
    bob.down();
    bob.proxenos("identity rotate").ok();
    assert_has(restore(&bob)["warnings"][0]["hint"].as_str().unwrap(), "identity recover");
    for forking in ["identity rotate", "identity protect seed"] {
        unlocked(bob.proxenos(forking)).fails(1, "key_unusable");
    }
    bob.proxenos("identity recover --lost").ok();
    bob.up();
    assert_eq!(ending(alice.send(&bob, "hello"), 0), DONE);
}

#[test]
fn an_identity_moves_in_with_others_and_back_with_all_that_it_can_prove() {
    let world = &World::new();
    let hub = Hub::open(world);
    let (alice, mut bob, carol) = (hub.member("alice"), hub.member("bob"), hub.member("carol"));
    bob.peers("allow", &alice);
    bob.serve(&format!("skills: [{{{COPY}}}]"));
    world.write("file", filler(1000));
    let old = alice.send(&bob, "--file file").json()["id"].as_str().unwrap().to_owned();
    let carols = carol.send(&bob, "hello").json()["id"].as_str().unwrap().to_owned();
    bob.proxenos("identity create stays").ok();
    let export = |party: &Party, words: &str| unlocked(party.proxenos(&format!("identity export {words}")));
    let import = |party: &Party, words: &str| unlocked(party.proxenos(&format!("identity import {words}")));
    let kept = |party: &Party, name: &str| {
        ["receipt export last", "peers list --json", "audit export --epoch 1"]
            .map(|words| party.proxenos(&format!("{words} --as {name}")).ok())
    };
    export(&bob, "bob.id --as bob").fails(1, "home_in_use");
    bob.proxenos("down --as bob").ok();
    let before = kept(&bob, "bob");
    export(&bob, "bob.id --as bob").ok();
    bob.proxenos("up --as bob").fails(1, "identity_moved");
    bob.proxenos("run --as bob -- true").fails(125, "identity_moved");

    // Carol's node serves throughout.
    assert_has(&unlocked(carol.proxenos("restore bob.id")).fails(2, "usage"), "identity import");
    import(&carol, "bob.id --as carol").fails(1, "already_exists");
    import(&carol, "bob.id --as robert").ok();
    import(&carol, "bob.id").fails(1, "already_exists");
    assert_eq!(carol.proxenos("identity list --json").json_lines().len(), 2);
    let after = kept(&carol, "robert");
    assert_eq!(after[..2], before[..2]);
    assert_has(&after[2], before[2].rsplit_once('\n').unwrap().0);
    carol.proxenos("up --detach --as robert").ok();
    assert_eq!(ending(alice.send(&bob, "again"), 0), DONE);
    assert_eq!(carol.proxenos("ps --json").json_lines().len(), 3);
    assert_eq!(facts(&carol.proxenos(&format!("task show {carols} --json --as carol")).json()), DONE);
    for name in ["carol", "robert"] {
        carol.proxenos(&format!("audit verify --as {name}")).ok();
        carol.proxenos(&format!("down --as {name}")).ok();
    }

    export(&carol, "back.id --as robert").ok();
    assert_has(&import(&carol, "bob.id").fails(1, "already_exists"), "records that the file lacks");
    assert_eq!(import(&bob, "back.id --json").json()["resumed"][0]["epoch"], 3);
    bob.proxenos("audit verify --as bob --epoch 2").ok();
    assert_eq!(bob.proxenos("ps --json").json_lines().len(), 3);

    // Its files move too, and an export that is not wanted after all can be taken back.
    alice.proxenos("down").ok();
    export(&alice, "alice.id").ok();
    import(&bob, "alice.id").ok();
    bob.proxenos(&format!("task wait {old} --out out --as alice")).ok();
    assert!(std::fs::read(world.path("out/file")).unwrap() == filler(1000));
    bob.proxenos("down --as alice").ok();
    alice.proxenos("restore --in-place --as alice").ok();
    alice.proxenos("run -- true").ok();

    // A backup does not bring back an identity that had left.
    back_up(&carol);
    assert_eq!(restore(&carol)["name"], "carol");
    carol.proxenos("up --as robert").fails(1, "identity_moved");
    // A party ends its node by a command that names no identity.
    world.host("rm -r ../bob ../carol").ok();
}

#[test]
fn an_answer_that_was_sealed_during_a_move_opens_in_the_new_home() {
    let world = &World::new();
    let (hub, gate) = (Hub::open(world), Gate::shut(world));
    let (mut alice, mut bob) = (hub.member("alice"), hub.member("bob"));
    bob.serve(&format!("skills: [{}]", gate.skill("id: work, public: true")));
    let task = &alice.post(&bob, "job");
    alice.sees(task, "state", "working");
    alice.down();
    unlocked(alice.proxenos("identity export alice.id")).ok();
    // A party ends its node by a command that needs its key.
    std::fs::remove_dir_all(alice.home()).unwrap();
    gate.open();
    bob.sees(task, "state", "completed");

    let moved = alice.elsewhere("moved");
    unlocked(moved.proxenos("identity import alice.id")).ok();
    assert_eq!(moved.wait(task, 0)["result"], "did job\n");
}

#[test]
fn a_request_that_was_sealed_during_a_move_is_answered_and_not_run() {
    let world = &World::new();
    let (hub, gate) = (Hub::open(world), Gate::shut(world));
    let (alice, mut bob) = (hub.member("alice"), hub.member("bob"));
    bob.serve(&format!("skills: [{}]", gate.skill("id: work, public: true")));
    bob.down();
    gate.open();
    unlocked(bob.proxenos("identity export bob.id")).ok();
    std::fs::remove_dir_all(bob.home()).unwrap();
    let task = &alice.post(&bob, "job");
    alice.sees(task, "delivery", "queued_at_hub");

    let mut moved = bob.elsewhere("moved");
    unlocked(moved.proxenos("identity import bob.id")).ok();
    moved.up();
    assert_eq!(facts(&alice.wait(task, 1)), FORGOTTEN);
    assert_eq!(gate.begun(), [""; 0]);
}
