//! Hubs as witnesses of journals: rollbacks, forks and copies of a home are caught, and only those.

use proxenos_proto::checkpoint::Checkpoint;
use proxenos_proto::hub::ServedHeads;
use proxenos_proto::key::SigningKey;
use serde_json::Value;

use crate::harness::meddler::Meddler;
use crate::harness::network::{Gate, Hub, Party, refusal};
use crate::harness::{World, assert_has, comes_true};

const ECHO: &str = "inbound: {policy: open}\nskills: [{id: echo, description: Echoes, run: [cat]}]";

/// Adds a record, with no node.
fn grow(party: &Party, days: u32) {
    party.proxenos(&format!("config set retention {days}d")).ok();
}

fn copy<'a>(world: &'a World, of: &Party, name: &'static str) -> Party<'a> {
    let mut copy = Party::new(world, name);
    world.host(&format!("rm -r ../{name}; cp -a ../{} ../{name}", of.name)).ok();
    copy.id.clone_from(&of.id);
    copy
}

fn export(world: &World, party: &Party, file: &str) {
    world.write(file, party.proxenos("audit export").ok());
}

fn verify(party: &Party, words: &str) -> Value {
    party.proxenos(&format!("audit verify --json {words}")).json()
}

fn is_all_witnessed(party: &Party) -> bool {
    let proof = verify(party, "");
    proof["witnessed"] == proof["records"]
}

#[test]
fn a_journal_is_witnessed_on_joining_as_it_grows_and_as_the_node_closes() {
    let world = World::new();
    let hub = Hub::open(&world);
    let mut alice = hub.member("alice");
    assert!(is_all_witnessed(&alice));
    grow(&alice, 40);
    assert!(!is_all_witnessed(&alice));
    alice.up();
    assert!(comes_true(|| is_all_witnessed(&alice)));
    grow(&alice, 41);
    assert!(comes_true(|| is_all_witnessed(&alice)));
    grow(&alice, 42);
    alice.down();
    assert!(is_all_witnessed(&alice));

    let before = verify(&alice, "")["records"].clone();
    assert_eq!(alice.proxenos("audit witness --json").json()["witnessed"], before);
    assert_eq!(verify(&alice, "")["records"], before);
    Party::new(&world, "loner").proxenos("audit witness").fails(1, "no_hub");
}

#[test]
fn a_rollback_a_fork_and_an_old_export_are_each_told_as_what_they_are() {
    let world = World::new();
    let hub = Hub::open(&world);
    let alice = hub.member("alice");
    let old = copy(&world, &alice, "old");
    export(&world, &alice, "early");
    (40..42).for_each(|days| grow(&alice, days));
    alice.proxenos("audit witness").ok();
    let stranger = |file: &str| world.proxenos(&format!("audit verify {file} --witness {}", hub.url));

    old.proxenos("audit verify").fails(1, "journal_rolled_back");
    assert_has(&alice.proxenos("audit verify early").fails(1, "export_outdated"), "true but older");
    assert_has(&stranger("early").fails(1, "export_outdated"), "valid, but not the latest");
    assert_eq!(verify(&alice, "early --offline")["witnessed"], 2);

    grow(&old, 50);
    export(&world, &old, "short");
    alice.proxenos("audit verify short").fails(1, "journal_forked");
    (51..53).for_each(|days| grow(&old, days));
    export(&world, &old, "long");
    old.proxenos("audit verify").fails(1, "journal_forked");
    stranger("long").fails(1, "journal_forked");
    old.proxenos("audit witness").fails(1, "identity_cloned");

    // Leaving is no way to be forgotten.
    alice.proxenos(&format!("leave {}", hub.url)).ok();
    export(&world, &alice, "latest");
    assert_has(&stranger("latest").ok(), "Two homes have signed for epoch 1");
    stranger("early").fails(1, "export_outdated");
    assert!(!world.root.join("state").exists());
}

#[test]
fn a_cosignature_counts_only_from_a_trusted_witness_and_a_dead_one_is_said() {
    let world = World::new();
    let (mut first, second) = (Hub::open(&world), Hub::another(&world));
    let alice = first.member("alice");
    let second_id = alice.proxenos(&format!("join {} --json", second.url)).json()["hub"].clone();
    first.kill();
    grow(&alice, 40);
    export(&world, &alice, "journal");

    let said = alice.proxenos("audit verify").ok();
    assert_has(&said, &format!("Witness {}/ gave no answer", first.url));
    assert_has(&said, &format!("Witness {}/ answered: it cosigned up to record 3", second.url));
    assert_has(&world.proxenos("audit verify journal").ok(), "proves nothing");
    let witnessed = |words: &str| {
        world.proxenos(&format!("audit verify journal --json {words}")).json()["witnessed"].clone()
    };
    assert_eq!(witnessed(""), 0);
    assert_eq!(witnessed(&format!("--offline --trust-witness {}", second_id.as_str().unwrap())), 3);
    assert_eq!(witnessed(&format!("--witness {} --witness {}", first.url, second.url)), 3);

    let text = world.read("journal");
    let (records, last) = text.rsplit_once('\n').unwrap();
    let mut last: Value = last.parse().unwrap();
    last["witnessed"][0]["proof"][0] = "0".repeat(64).into();
    world.write("journal", format!("{records}\n{last}"));
    world.proxenos("audit verify journal").fails(1, "signature_invalid");
}

#[test]
fn a_copy_of_a_home_stands_still_and_the_original_is_told() {
    let world = World::new();
    let (mut hub, gate) = (Hub::open(&world), Gate::shut(&world));
    gate.open();
    let (mut alice, bob) = (hub.member("alice"), hub.member("bob"));
    alice.serve(&format!(
        "inbound: {{policy: open}}\nskills: [{}]",
        gate.skill("id: work, description: Works")
    ));
    alice.down();
    let clone = copy(&world, &alice, "clone");
    grow(&alice, 40);
    alice.proxenos("audit witness").ok();
    let task = bob.post(&alice, "once");
    bob.sees(&task, "delivery", "queued_at_hub");

    assert_has(&clone.proxenos("up -d").fails(1, "identity_cloned"), "restore --in-place");
    assert_has(&clone.proxenos("status").ok(), "this home is a copy or was rolled back");
    assert_eq!(refusal(clone.send(&bob, "hello")), "identity_cloned");
    alice.up();
    bob.wait(&task, 0);
    assert_eq!(gate.begun(), ["once"]);
    assert!(clone.proxenos("task list --json").json_lines().is_empty());
    assert_eq!(alice.proxenos("status --json").json()["clone"]["stops"], false);

    // It stays so without the witness.
    clone.proxenos("down").ok();
    hub.kill();
    clone.proxenos("up -d").fails(1, "identity_cloned");
    assert_eq!(refusal(clone.send(&bob, "hello")), "identity_cloned");
}

#[test]
fn a_new_epoch_is_the_way_out_and_stops_the_other_home() {
    let world = World::new();
    let hub = Hub::open(&world);
    let (alice, bob) = (hub.member("alice"), hub.member("bob"));
    let mut restored = copy(&world, &alice, "restored");
    grow(&alice, 40);
    alice.proxenos("audit witness").ok();
    export(&world, &alice, "kept");
    restored.proxenos("audit witness").fails(1, "identity_cloned");

    restored.proxenos("restore --in-place").ok();
    restored.serve(ECHO);
    assert_eq!(bob.send(&restored, "hello").json()["state"], "completed");
    assert_eq!(restored.recorded("epoch_started")[0]["witnessed"][0]["size"], 3);
    assert_has(&restored.proxenos("audit verify").ok(), "had 2 records of epoch 1, where a witness held 3");
    assert_eq!(verify(&restored, "")["lost"], 1);
    export(&world, &restored, "later");
    for journal in ["", "later --offline"] {
        restored.proxenos(&format!("audit verify {journal} --head kept")).fails(1, "head_mismatch");
    }
    assert_has(&restored.proxenos("audit verify --epoch 1").ok(), "This home lost some");

    assert!(comes_true(|| is_all_witnessed(&restored)));
    alice.proxenos("audit verify").fails(1, "journal_rolled_back");
    assert_has(&alice.proxenos("up").fails(1, "identity_cloned"), "epoch 2 of its journal");
}

#[test]
fn a_new_epoch_hides_no_loss_and_keeps_to_a_head_that_it_has() {
    let world = World::new();
    let mut hub = Hub::open(&world);
    let alice = hub.member("alice");
    export(&world, &alice, "kept");
    grow(&alice, 40);
    let short = copy(&world, &alice, "short");
    (41..43).for_each(|days| grow(&alice, days));
    alice.proxenos("audit witness").ok();
    hub.kill();
    short.proxenos("restore --in-place").ok();
    hub.start();
    short.proxenos("audit witness").ok();

    export(&world, &short, "quiet");
    world.proxenos(&format!("audit verify quiet --witness {}", hub.url)).fails(1, "journal_rolled_back");
    short.proxenos("audit verify").fails(1, "journal_rolled_back");
    short.proxenos("restore --in-place").ok();
    assert_eq!(verify(&short, "--head kept")["lost"], 2);
}

#[test]
fn a_copy_cannot_take_over_by_changing_the_key_nor_sign_on_with_the_old_one() {
    let world = World::new();
    let hub = Hub::open(&world);
    let alice = hub.member("alice");
    let old = copy(&world, &alice, "old");
    grow(&alice, 40);
    alice.proxenos("audit witness").ok();
    assert_has(&old.proxenos("identity rotate").fails(1, "identity_cloned"), "identity recover");

    alice.proxenos("identity rotate").ok();
    old.proxenos("restore --in-place").ok();
    export(&world, &old, "after");
    world.proxenos(&format!("audit verify after --witness {}", hub.url)).fails(1, "key_replaced");
    alice.proxenos("audit verify after --offline").fails(1, "key_replaced");
}

#[test]
fn a_recovery_in_a_copy_that_is_behind_spends_nothing_until_it_is_confirmed() {
    let world = World::new();
    let hub = Hub::open(&world);
    let alice = hub.member("alice");
    let stale = copy(&world, &alice, "stale");
    grow(&alice, 40);
    alice.proxenos("audit witness").ok();
    stale.proxenos("identity recover --lost").ok();
    stale.proxenos("restore --confirm").ok();
    assert_eq!(stale.recorded("restore_confirmed").len(), 1);
}

#[test]
fn a_hub_cannot_stop_a_node_with_heads_of_its_own_making() {
    let world = World::new();
    let hub = Hub::open(&world);
    let meddler = Meddler::before(&hub);
    let (mut alice, bob) = (Party::at(&world, "alice", &meddler.url), hub.member("bob"));
    meddler.rewrite(|call, body| {
        if call.starts_with("GET /v1/heads/") {
            let mut served: ServedHeads = serde_json::from_slice(body).unwrap();
            let later = Checkpoint { epoch: 2, ..Checkpoint::read(&served.heads[0]).unwrap() };
            served.heads.push(later.sign(&SigningKey::from_bytes(&[7; 32])));
            *body = serde_json::to_vec(&served).unwrap();
        }
    });
    alice.serve(ECHO);
    assert_eq!(bob.send(&alice, "hello").json()["state"], "completed");
    assert!(alice.proxenos("status --json").json()["clone"].is_null());
    assert_eq!(verify(&alice, "")["witnesses"][0]["error"]["reason"], "hub_faulty");
}

#[test]
fn each_of_two_witnesses_cosigns_and_either_alone_exposes_a_rollback() {
    let world = World::new();
    let mut hubs = [Hub::open(&world), Hub::another(&world)];
    let alice = hubs[0].member("alice");
    alice.proxenos(&format!("join {}", hubs[1].url)).ok();
    let old = copy(&world, &alice, "old");
    grow(&alice, 40);

    let answers = alice.proxenos("audit witness --json").json_lines();
    let records = &verify(&alice, "")["records"];
    assert_eq!(Vec::from_iter(answers.iter().map(|answer| &answer["witnessed"])), [records; 2]);
    for hub in &mut hubs {
        hub.kill();
        old.proxenos("audit verify").fails(1, "journal_rolled_back");
        hub.start();
    }
}
