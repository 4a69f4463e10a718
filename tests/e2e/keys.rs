//! An identity outlives its key: protection, planned rotation, theft and recovery.

use rustix::process::Signal;
use serde_json::{Value, json};

use crate::harness::a2a::{Door, saying};
use crate::harness::meddler::Meddler;
use crate::harness::network::{Gate, Hub, Party, ending, facts, refusal};
use crate::harness::{Cmd, World, assert_has, comes_true, have};
use crate::tasks_node::ECHO;

const DONE: &str = "completed OK verified";

pub fn identity(party: &Party, words: &str) -> Cmd {
    party
        .proxenos(&format!("identity {words} --json"))
        .env("PROXENOS_PASSPHRASE", "five words are quite enough")
}

/// A copy of all of `owner`'s home, taken while its node is down.
fn copy<'a>(world: &World, owner: &Party<'a>, name: &'static str) -> Party<'a> {
    world.host(&format!("cp -a ../{} ../{name}", owner.name)).ok();
    owner.elsewhere(name)
}

fn has_dropped(party: &Party, reason: &str) -> bool {
    comes_true(|| party.recorded("mail_dropped").iter().any(|record| record["reason"] == reason))
}

/// The status of the receipt's key, or the reason for which the receipt is refused.
fn verdict(world: &World, export: &str, flags: &str) -> Value {
    world.write("receipt.json", export);
    let script = format!("proxenos receipt verify receipt.json --json {flags} || :");
    let answer = world.host(&script).json();
    if answer["ok"] == true { answer["key_status"].clone() } else { answer["error"]["reason"].clone() }
}

#[test]
fn once_protected_neither_the_home_nor_its_old_seed_can_rotate() {
    let world = &World::new();
    let hub = Hub::open(world);
    let bob = hub.member("bob");
    let before = identity(&bob, "show").json();
    world.host("cp ../bob/keys/*.seed old.seed; touch taken").ok();
    assert_has(&identity(&bob, "protect ../bob/keys/kit").exits(2).stdout, "inside the home");
    assert_eq!(refusal(identity(&bob, "protect taken")), "already_exists");
    assert_eq!(
        refusal(identity(&bob, "protect kit").env("PROXENOS_PASSPHRASE", "short")),
        "passphrase_unusable"
    );
    assert_eq!((&before["protected"], identity(&bob, "show").json()), (&json!(false), before.clone()));

    let after = identity(&bob, "protect kit").json();
    assert_eq!((&after["protected"], &after["id"]), (&json!(true), &before["id"]));
    assert_eq!(world.host("ls ../bob/keys | cut -d. -f2-").ok(), "2.key\ndays");
    let thief = copy(world, &bob, "thief");
    assert_eq!(refusal(identity(&thief, "rotate")), "seed_unavailable");
    world.host("cp old.seed ../thief/keys/$(ls ../thief/keys | head -n 1 | cut -d. -f1).seed").ok();
    assert_eq!(refusal(identity(&thief, "rotate")), "seed_unavailable");
    let guess =
        identity(&thief, "rotate --recovery kit").env("PROXENOS_PASSPHRASE", "a guess at the passphrase");
    assert_eq!(refusal(guess), "passphrase_wrong");

    assert_ne!(identity(&bob, "rotate --recovery kit").json()["did_key"], after["did_key"]);
    identity(&bob, "protect newer --recovery kit").ok();
    assert_eq!(refusal(identity(&bob, "recover kit")), "seed_unavailable");
    assert_eq!(bob.recorded("key_rotated").len(), 5);
}

#[test]
fn a_protect_that_is_killed_leaves_a_usable_identity_and_can_be_run_again() {
    if !have(&["strace"]) {
        return;
    }
    let world = &World::new();
    let hub = Hub::open(world);
    // Each is named for its moment: the call at which it dies, and the key file that the call is about.
    for (name, call, file) in [
        ("before-the-file", "renameat2", None),
        ("in-the-rotation", "/^rename(at)?$", Some("new")),
        ("with-the-old-seed", "/^unlink", Some("0.key")),
        ("with-half-of-it", "/^unlink", Some("seed")),
    ] {
        let bob = hub.member(name);
        let stem = bob.home().join("keys").join(bob.id.rsplit(':').next().unwrap());
        let only = file.map(|file| format!("-P {}.{file}", stem.display())).unwrap_or_default();
        let killer = format!("strace -f -o /dev/null {only} -e inject={call}:signal=KILL");
        let protect = || identity(&bob, &format!("protect {name}.kit"));
        protect().under(&killer).exits(-Signal::KILL.as_raw());
        assert_eq!(identity(&bob, "show").json()["protected"], false, "{name}");
        for words in ["run -- true", "audit witness", "audit verify"] {
            bob.proxenos(words).ok();
        }

        assert_eq!(protect().json()["protected"], true, "{name}");
        let secrets = world.host(&format!("ls {}.* | grep -v days", stem.display())).ok();
        assert!(secrets.ends_with(".key") && secrets.lines().count() == 1, "{name}: {secrets}");
        identity(&bob, &format!("rotate --recovery {name}.kit")).ok();
        bob.proxenos("audit witness").ok();
    }
}

#[test]
fn a_passphrase_on_standard_input_opens_one_file_and_locks_the_next() {
    let world = &World::new();
    let piped = |words: &str| {
        world.host(&format!("echo words from a pipe | proxenos identity {words} --json --passphrase-file -"))
    };
    world.proxenos("identity show").ok();
    piped("protect old").ok();
    assert_eq!(refusal(piped("protect old")), "already_exists");
    piped("protect new --recovery old").ok();
    world.proxenos("identity rotate --recovery new").env("PROXENOS_PASSPHRASE", "words from a pipe").ok();
}

#[test]
fn a_planned_rotation_by_both_sides_in_mid_task_loses_nothing() {
    let world = &World::new();
    let (hub, gate) = (Hub::open(world), Gate::shut(world));
    let (alice, mut bob) = (hub.member("alice"), hub.member("bob"));
    bob.serve(&format!("skills: [{}]", gate.skill("id: slow, public: true")));
    let (door, task) = (Door::open(&alice, &bob), alice.post(&bob, "one --key once"));
    gate.reached_by(1);
    let nodes = || [&alice, &bob].map(|party| party.proxenos("status --json").json()["pid"].take());
    let pids = nodes();
    for party in [&alice, &bob] {
        assert_eq!(identity(party, "rotate").exits(0).stderr, "");
    }
    gate.open();
    assert_eq!(facts(&alice.wait(&task, 0)), DONE);
    assert_eq!(alice.post(&bob, "one --key once"), task);
    assert_has(&door.send(&saying("two", json!({}))).to_string(), "did two");
    assert_eq!((gate.begun(), nodes()), (vec!["one".to_owned(), "two".into()], pids));
    for party in [&alice, &bob] {
        assert_eq!(party.recorded("peer_key_changed")[0]["recovered"], false);
    }
}

#[test]
fn letters_that_wait_at_a_hub_during_a_rotation_are_not_lost() {
    let world = &World::new();
    let (mut hub, gate) = (Hub::open(world), Gate::shut(world));
    let (mut alice, mut bob) = (hub.member("alice"), hub.member("bob"));
    bob.serve(&format!("skills: [{}]", gate.skill("id: slow, public: true")));
    bob.down();
    let task = alice.post(&bob, "one");
    alice.sees(&task, "delivery", "queued_at_hub");
    hub.kill();
    assert_has(&identity(&alice, "rotate").exits(0).stderr, "hub_unreachable");
    hub.start();
    bob.up();
    gate.reached_by(1);

    alice.down();
    gate.open();
    bob.sees(&task, "state", "completed");
    assert!(comes_true(|| bob.proxenos("status --json").json()["outbox"] == 0));
    bob.down();
    identity(&bob, "rotate").ok();
    assert_eq!(facts(&alice.wait(&task, 0)), DONE);
    assert_eq!(gate.begun(), ["one"]);
}

#[test]
fn after_a_recovery_the_stolen_key_is_refused_however_its_letters_come() {
    let world = &World::new();
    let hub = Hub::open(world);
    let meddler = Meddler::before(&hub);
    let (mut alice, mut carol) = (hub.member("alice"), hub.member("carol"));
    let mut bob = Party::at(world, "bob", &meddler.url);
    identity(&bob, "protect kit").ok();
    alice.serve(ECHO);
    carol.serve(ECHO);
    assert_eq!(ending(bob.send(&alice, "honest"), 0), DONE);
    let token = Door::open(&bob, &alice).token;
    bob.down();

    // Alice has bob's history pinned, and carol has never heard of him.
    let mut thief = copy(world, &bob, "thief");
    meddler.withhold(true);
    let letters = [&alice, &carol].map(|victim| {
        thief.post(victim, "forged");
        meddler.take(victim)
    });
    thief.down();
    meddler.withhold(false);
    identity(&bob, "recover kit").ok();
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
    runtime.block_on(async {
        let other = crate::harness::agent::Agent::joined(&hub.url.parse().unwrap(), 1).await;
        for letter in letters {
            other.hub.send(letter.into(), None).await.unwrap();
        }
    });
    for (victim, tasks) in [(&alice, 1), (&carol, 0)] {
        assert!(has_dropped(victim, "key_replaced"));
        assert_eq!(victim.recorded("task_received").len(), tasks);
    }
    assert_eq!(refusal(thief.send(&alice, "again")), "key_replaced");
    thief.down();

    assert_eq!(ending(bob.send(&alice, "back"), 0), DONE);
    assert_eq!(bob.recorded("a2a_token_revoked").len(), 1);
    let mut door = Door::open(&bob, &alice);
    door.token = token;
    assert_eq!(door.rpc("ListTasks", &json!({})).status, 401);
}

#[test]
fn a_recovery_ends_open_tasks_on_both_sides_and_replaces_the_day_keys() {
    let world = &World::new();
    let (hub, gate) = (Hub::open(world), Gate::shut(world));
    let (alice, mut bob) = (hub.member("alice"), hub.member("bob"));
    identity(&bob, "protect kit").ok();
    bob.serve(&format!("skills: [{}]", gate.skill("id: slow, public: true")));
    let task = alice.post(&bob, "one");
    gate.reached_by(1);
    bob.kill();
    let stolen = std::fs::read(world.host("ls $PWD/../bob/keys/*.days").ok()).unwrap();
    identity(&bob, "recover kit").ok();
    assert_eq!(facts(&bob.show(&task)), "failed UNVERIFIED verified identity_recovered");
    let kept = std::fs::read(world.host("ls $PWD/../bob/keys/*.days").ok()).unwrap();
    let mail_keys: Vec<_> = stolen.chunks(64).filter(|slot| slot[0] == 1).collect();
    assert!(!mail_keys.is_empty() && kept.chunks(64).all(|slot| !mail_keys.contains(&slot)));

    bob.up();
    assert_eq!(facts(&alice.sees(&task, "state", "failed")), "failed UNVERIFIED none peer_recovered");
    gate.open();
    assert_eq!(ending(alice.send(&bob, "two"), 0), DONE);
    assert_eq!(gate.begun(), ["one", "two"]);
}

#[test]
fn the_recovery_file_and_a_hub_are_enough_on_an_empty_machine() {
    let world = &World::new();
    let mut hub = Hub::open(world);
    let (alice, mut bob) = (hub.member("alice"), hub.member("bob"));
    identity(&bob, "protect kit").ok();
    world.host("cp kit stale").ok();
    identity(&bob, "rotate --recovery kit").ok();
    bob.serve(ECHO);
    alice.send(&bob, "old").ok();
    let old = alice.proxenos("receipt export last").ok();
    bob.down();

    let mut heir = bob.elsewhere("heir");
    hub.kill();
    assert_eq!(refusal(identity(&heir, "recover stale")), "hub_unreachable");
    assert_eq!(heir.proxenos("identity list --json").ok(), "");
    hub.start();
    let recovered = identity(&heir, "recover stale --lost").json();
    assert_eq!(
        json!([recovered["id"], recovered["name"], recovered["protected"]]),
        json!([bob.id, "bob", true])
    );
    heir.serve(ECHO);
    assert_eq!(ending(alice.send(&heir, "new"), 0), DONE);
    world.write("journal", heir.proxenos("audit export").ok());
    assert_eq!(verdict(world, &old, "--history journal"), "replaced");
}

#[test]
fn backdated_receipts_are_refused_and_honest_old_ones_verify() {
    let world = &World::new();
    let hub = Hub::open(world);
    let meddler = Meddler::before(&hub);
    let (alice, mut bob) = (hub.member("alice"), Party::at(world, "bob", &meddler.url));
    identity(&bob, "protect kit").ok();
    let mut thief = copy(world, &bob, "thief");
    // A careful thief shows the witness nothing.
    meddler.cut(|call| call == "POST /v1/heads");
    thief.serve(ECHO);
    // It has the time and the place in the journal that an honest one could have.
    let forged = alice.send(&thief, "forged").json()["id"].take();
    let forged = alice.proxenos("receipt export").arg(forged.as_str().unwrap()).ok();
    thief.down();
    meddler.cut(|_| false);
    bob.serve(ECHO);
    for words in ["honest", "truthful"] {
        assert_eq!(ending(alice.send(&bob, words), 0), DONE);
    }
    let early = alice.proxenos("receipt export last").ok();
    let look_up = format!("card {} --json", bob.id);
    let card = || world.write("card", alice.proxenos(&look_up).ok());

    identity(&bob, "rotate --recovery kit").ok();
    card();
    assert_eq!(verdict(world, &early, "--history card"), "replaced");
    identity(&bob, "recover kit").ok();
    bob.up();
    card();
    world.write("first", bob.proxenos("audit export --epoch 1").ok());
    world.write("second", bob.proxenos("audit export").ok());
    assert_eq!(verdict(world, &early, "--history card"), "receipt_unproven");
    assert_eq!(verdict(world, &early, "--history first --history second"), "replaced_later");
    let proven = alice.proxenos("receipt export last").ok();
    assert_eq!(bob.proxenos("receipt export last").ok(), proven);
    assert_eq!(verdict(world, &proven, "--history card"), "replaced_later");
    assert_eq!(facts(&alice.show("last")), DONE);

    assert_eq!(verdict(world, &forged, "--history first --history second"), "receipt_unproven");
    let mut borrowed: Value = serde_json::from_str(&forged).unwrap();
    borrowed["proof"] = serde_json::from_str::<Value>(&proven).unwrap()["proof"].take();
    assert_eq!(verdict(world, &borrowed.to_string(), "--history card"), "receipt_unproven");
}

#[test]
fn a_proof_reaches_back_across_epochs() {
    let world = &World::new();
    let hub = Hub::open(world);
    let (alice, mut bob) = (hub.member("alice"), hub.member("bob"));
    identity(&bob, "protect kit").ok();
    bob.serve(ECHO);
    alice.send(&bob, "honest").ok();
    identity(&bob, "recover kit").ok();
    bob.up();
    let export = alice.proxenos("receipt export last").json();
    assert_eq!(export["proof"].as_array().map(Vec::len), Some(2));
    assert_eq!(verdict(world, &export.to_string(), ""), "replaced_later");
}

#[test]
fn a_fork_is_shown_until_the_operator_chooses() {
    let (world, other_world) = (&World::new(), &World::new());
    let (hub, other_hub) = (Hub::open(world), Hub::open(other_world));
    let (mut alice, bob) = (hub.member("alice"), Party::new(world, "bob"));
    alice.proxenos(&format!("join {}", other_hub.url)).ok();
    alice.serve(ECHO);
    let thief = copy(world, &bob, "thief");
    let [false_history, true_history] = [(&thief, &other_hub), (&bob, &hub)].map(|(party, hub)| {
        let history = identity(party, "rotate").json()["history"].take();
        party.proxenos(&format!("join {}", hub.url)).ok();
        if party.name == "thief" {
            assert_eq!(ending(thief.send(&alice, "first"), 0), DONE);
        }
        history
    });
    let task = bob.post(&alice, "second");
    assert!(has_dropped(&alice, "history_forked"));
    let fork = json!({ "peer": bob.id, "pinned": false_history, "rival": true_history });
    assert_eq!(alice.proxenos("status --json").json()["forks"], json!([fork]));
    assert_eq!(alice.recorded("history_forked"), [fork]);
    assert_has(&alice.proxenos("peers list").ok(), "FORKED");
    let doctor = alice.proxenos("doctor").env("DOCKER_HOST", "tcp://elsewhere").ok();
    assert_has(&doctor, &format!("warn  peers       {} has two key histories", bob.id));

    let pin = |fingerprint: &str| alice.proxenos(&format!("peers pin {} {fingerprint} --json", bob.id));
    assert_eq!(refusal(pin(&"0".repeat(64))), "history_forked");
    pin(true_history.as_str().unwrap()).ok();
    assert_eq!(facts(&bob.wait(&task, 0)), DONE);
    assert_eq!(alice.proxenos("status --json").json()["forks"], json!([]));
}

#[test]
fn an_ordinary_task_asks_no_hub_for_a_history() {
    let world = &World::new();
    let hub = Hub::open(world);
    let meddler = Meddler::before(&hub);
    let [alice, mut bob] = ["alice", "bob"].map(|name| Party::at(world, name, &meddler.url));
    bob.serve(ECHO);
    for words in ["one", "two", "three"] {
        assert_eq!(ending(alice.send(&bob, words), 0), DONE);
        assert_eq!(meddler.count(|call| call.contains("/v1/histories")), 2);
    }
}
