//! Old tasks are erased beyond recovery, and never early.

use std::collections::HashSet;
use std::fs;
use std::path::Path;

use jiff::{SignedDuration, Timestamp};
use proxenos_proto::bytes::{Id, Secret};
use proxenos_proto::identity::AgentId;
use proxenos_proto::wire::{Day, Envelope, LIFETIME, OpeningKey, Role};
use proxenos_store::Store;
use proxenos_store::query::all;
use serde_json::{Value, json};

use crate::backup::unlocked;
use crate::harness::a2a::{Door, at_once, saying};
use crate::harness::clock::{shift, shiftable_world};
use crate::harness::meddler::Meddler;
use crate::harness::network::{Hub, Party, refusal};
use crate::harness::{assert_has, assert_lacks, comes_true};

/// Every encrypted row that a home has been seen to hold: more than any disk could give back.
#[derive(Default)]
struct Rows {
    secrets: Vec<(Id, Vec<u8>)>,
    entries: Vec<(u32, Vec<u8>)>,
}

impl Rows {
    fn copy(&mut self, party: &Party) {
        let copied = Store::open(&party.home()).unwrap().read(|sql| {
            let secret =
                |row: &proxenos_store::rusqlite::Row| Ok((proxenos_store::parsed(row, 0)?, row.get(1)?));
            self.secrets.extend(all(sql, "SELECT id, secret FROM tasks", [], secret)?);
            let select = "SELECT place & 0xfffff, sealed FROM entries";
            self.entries.extend(all(sql, select, [], |row| <(u32, Vec<u8>)>::try_from(row))?);
            Ok(())
        });
        copied.unwrap();
    }

    /// What a thief of the home's keys reads in these rows, and in the recorded `mail`.
    fn recover(&self, party: &Party, mail: &[Vec<u8>]) -> [String; 2] {
        // Any 32 bytes of any key file may be a key.
        let files = contents(&party.home().join("keys"));
        let windows: HashSet<[u8; 32]> =
            files.iter().flat_map(|file| file.windows(32)).map(|key| key.try_into().unwrap()).collect();
        let mut keys: Vec<_> = windows.into_iter().map(Secret::from).collect();
        let mut stored = Vec::new();
        for (task, wrapped) in &self.secrets {
            let Some(plain) = keys.iter().find_map(|key| key.decrypt("stored-secret", &task.0, wrapped))
            else {
                continue;
            };
            let secret = Secret::from(*plain.first_chunk::<32>().unwrap());
            stored.extend(&plain[32..]);
            for ((seq, sealed), by) in
                self.entries.iter().flat_map(|row| [(row, Role::Requester), (row, Role::Provider)])
            {
                let context = [by.as_str().as_bytes(), &seq.to_be_bytes()].concat();
                stored.extend(secret.decrypt("stored-entry", &context, sealed).unwrap_or_default());
            }
            keys.push(secret.derive("task-key", &[]));
        }
        let keys: Vec<_> = keys.into_iter().map(OpeningKey).map(|key| (key.id(), key)).collect();
        let mut heard = String::new();
        for envelope in mail.iter().map(|bytes| Envelope::parse(bytes).unwrap()) {
            if let Some((_, key)) = keys.iter().find(|(id, _)| *id == envelope.header.key) {
                let letter = envelope.open(&key.expand(), envelope.header.expires - LIFETIME).unwrap().letter;
                heard.extend(letter.entries.iter().map(|entry| entry.text()));
            }
        }
        [String::from_utf8(stored).unwrap(), heard]
    }
}

/// All files below `directory`.
fn contents(directory: &Path) -> Vec<Vec<u8>> {
    let entries = fs::read_dir(directory).into_iter().flatten().map(|entry| entry.unwrap().path());
    entries.flat_map(|path| fs::read(&path).map_or_else(|_| contents(&path), |file| vec![file])).collect()
}

fn prune(party: &Party, flags: &str) -> Value {
    party.proxenos(&format!("task prune --json {flags}")).json()
}

/// Has `bob`'s operator answer a task that `alice` sends with `words`, and returns its id.
fn complete(alice: &Party, bob: &Party, words: &str, answer: &str) -> String {
    let task = alice.post(bob, words);
    finish(alice, bob, &task, answer);
    task
}

fn finish(alice: &Party, bob: &Party, task: &str, answer: &str) {
    bob.sees(task, "role", "provider");
    bob.proxenos(&format!("task reply {task} {answer} --state completed")).ok();
    alice.wait(task, 0);
    assert!(comes_true(|| bob.show(task)["delivery"] != "pending"));
}

/// Alice may write to Bob, and both keep content for a day.
fn pair<'a>(mut member: impl FnMut(&'static str) -> Party<'a>) -> [Party<'a>; 2] {
    let [mut alice, mut bob] = ["alice", "bob"].map(&mut member);
    bob.peers("allow", &alice);
    for party in [&mut alice, &mut bob] {
        party.proxenos("config set retention 1d").ok();
        assert_eq!(prune(party, "")["paused"], json!(null));
        party.serve("delegation: {no_response_after: 100h}");
    }
    [alice, bob]
}

#[test]
fn after_expiry_no_key_in_the_home_opens_a_task_or_its_recorded_mail() {
    let Some(world) = &shiftable_world() else { return };
    let hub = Hub::open(world);
    let meddler = Meddler::before(&hub);
    let [mut alice, mut bob] = pair(|name| Party::at(world, name, &meddler.url));
    world.write("attached", "attached-words");
    let first = "old-question --context old-topic --key once --file attached";
    let old = &complete(&alice, &bob, first, "old-answer");
    let open = &alice.post(&bob, "open-question");
    bob.sees(open, "role", "provider");
    let expires: Timestamp = alice.show(old)["expires"].as_str().unwrap().parse().unwrap();
    assert!((23..50).contains(&Timestamp::now().duration_until(expires).as_hours()), "{expires}");
    assert_eq!(alice.show(open)["expires"], json!(null));

    let mut rows = [Rows::default(), Rows::default()];
    for ((party, heard), rows) in
        [(&mut alice, "old-answer"), (&mut bob, "old-question")].into_iter().zip(&mut rows)
    {
        party.down();
        assert_eq!(prune(party, "--trust-clock")["tasks"], 0);
        rows.copy(party);
        let [stored, mail] = rows.recover(party, &meddler.recorded());
        ["old-question", "old-answer", "old-topic"].iter().for_each(|words| assert_has(&stored, words));
        assert_has(&mail, heard);
    }
    assert_eq!(contents(&bob.home().join("files")).len(), 1);

    // The hub shares the clock, so its word for this jump is not enough.
    shift(world, 3);
    alice.up();
    bob.up();
    let young = &complete(&alice, &bob, "young-question", "young-answer");
    for (party, rows) in [&mut alice, &mut bob].into_iter().zip(&mut rows) {
        party.down();
        rows.copy(party);
        let id = party.id.parse::<AgentId>().unwrap().base32();
        world.write(&format!("../{}/work/{id}/left-by-a-crash/in/file", party.name), "attached");
        assert_eq!(prune(party, "")["paused"]["cause"], "jumped");
        assert_eq!(party.show(old)["request"], "old-question");
        let pruned = prune(party, "--trust-clock");
        assert_eq!([&pruned["tasks"], &pruned["keys"]], [1, 1]);

        rows.copy(party);
        let [stored, mail] = rows.recover(party, &meddler.recorded());
        ["open-question", "young-question", "young-answer"]
            .iter()
            .for_each(|words| assert_has(&stored, words));
        assert_has(&mail, "young-");
        let clear = String::from_utf8_lossy(&contents(&party.home()).concat()).into_owned();
        for words in ["old-question", "old-answer", "old-topic", "attached"] {
            [&stored, &mail].iter().for_each(|text| assert_lacks(text, words));
            assert!(!clear.contains(words), "{words} is in the home of {}", party.name);
        }
        assert!(contents(&party.home().join("files")).is_empty());
        assert_has(&party.proxenos(&format!("task show {old}")).fails(1, "content_expired"), "completed");
        assert_eq!(party.show(young)["result"], "young-answer");
        assert_eq!(party.recorded("tasks_expired"), [json!({ "count": 1 })]);
        assert_eq!(party.recorded("task_keys_erased"), [json!({ "count": 1 })]);
    }

    alice.up();
    bob.up();
    finish(&alice, &bob, open, "late-answer");
    assert_eq!(refusal(alice.send(&bob, first)), "content_expired");
    let mail = meddler.recorded();
    meddler.deliver(&bob, &mail.iter().map(Vec::as_slice).collect::<Vec<_>>());
    assert_eq!(bob.recorded("task_received").len(), 3);

    // In the end the stubs go too.
    alice.down();
    bob.down();
    for days in [10, 50] {
        shift(world, days);
        prune(&bob, "--trust-clock");
    }
    assert_eq!(refusal(bob.proxenos(&format!("task show {old} --json"))), "task_not_found");
    let left = "SELECT 1 FROM tasks UNION SELECT 1 FROM entries UNION SELECT 1 FROM task_papers
        UNION SELECT 1 FROM expired_tasks UNION SELECT 1 FROM retired_keys";
    assert!(Store::open(&bob.home()).unwrap().read(|sql| all(sql, left, [], |_| Ok(()))).unwrap().is_empty());
    assert_eq!(rows[1].recover(&bob, &meddler.recorded()), ["", ""]);
}

#[test]
fn pruning_covers_every_identity_of_the_home_even_one_that_has_left() {
    let Some(world) = &shiftable_world() else { return };
    let hub = Hub::open(world);
    let (home, mut bob) = (hub.member("default"), hub.member("bob"));
    bob.serve(crate::tasks_node::ECHO);
    home.proxenos(&format!("--as two join {}", hub.url)).ok();
    let tasks = ["default", "two"].map(|name| {
        let task = home.send(&bob, &format!("words --as {name}")).json();
        assert!(comes_true(|| home.proxenos(&format!("--as {name} status --json")).json()["outbox"] == 0));
        home.proxenos(&format!("--as {name} down")).ok();
        format!("--as {name} task show {}", task["id"].as_str().unwrap())
    });
    unlocked(home.proxenos("--as two identity export two.id")).ok();
    let journal = home.proxenos("--as two audit export").ok();

    shift(world, 40);
    assert_eq!(prune(&home, "--trust-clock")["tasks"], 2);
    assert_eq!(home.proxenos("--as two audit export").ok(), journal);
    unlocked(home.proxenos("--as two restore --in-place")).ok();
    for show in tasks {
        home.proxenos(&show).fails(1, "content_expired");
    }
}

#[test]
fn neither_a_clock_that_jumps_nor_a_hub_that_lies_erases_anything() {
    let Some(world) = &shiftable_world() else { return };
    let hub = Hub::open(world);
    let meddler = Meddler::before(&hub);
    let [mut alice, mut bob] = pair(|name| Party::at(world, name, &meddler.url));
    let task = &complete(&alice, &bob, "question", "answer");
    alice.down();
    bob.down();
    let keys = contents(&bob.home().join("keys"));
    let pause = |clock: &str| {
        let pruned = bob.proxenos("task prune --json").env("FAKETIME", clock).json();
        assert_eq!((&pruned["tasks"], &bob.show(task)["result"]), (&json!(0), &json!("answer")));
        assert!(contents(&bob.home().join("keys")) == keys);
        pruned["paused"]["cause"].clone()
    };
    assert_eq!(pause("+40d"), "jumped");
    assert_has(&bob.proxenos("status").env("FAKETIME", "+40d").ok(), "clock has jumped");
    assert_eq!(pause("+0d"), json!(null));

    meddler.rewrite(|call, body| {
        if call == "GET /v1/hub" {
            let mut about: Value = serde_json::from_slice(body).unwrap();
            about["time"] = json!(Timestamp::now() + SignedDuration::from_hours(40 * 24));
            *body = about.to_string().into();
        }
    });
    assert_eq!(pause("+0d"), "disputed");
    assert_has(&bob.proxenos("status").ok(), &format!("the clock of {}", meddler.url));
    assert_eq!(pause("+40d"), "jumped");
}

#[test]
fn a_running_node_changes_its_keys_and_erases_tasks_as_days_go_by() {
    let Some(world) = &shiftable_world() else { return };
    let (hub, other) = (Hub::open(world), Hub::another(world));
    let [alice, bob] = pair(|name| {
        let party = hub.member(name);
        party.proxenos(&format!("join {}", other.url)).ok();
        party
    });
    let door = Door::open(&alice, &bob);
    let task = door.send(&at_once(saying("question", json!({}))))["id"].as_str().unwrap().to_owned();
    finish(&alice, &bob, &task, "answer");
    let vault = || proxenos_store::Vault::new(&bob.home(), bob.id.parse().unwrap());
    let has_key = |day| vault().get(proxenos_store::Purpose::Mail, day).unwrap().is_some();
    let today = Day::of(Timestamp::now());
    assert!(has_key(today));

    // Past every key that was published. A change of settings saves waiting for the nodes' next round.
    shift(world, 20);
    for party in [&alice, &bob] {
        party.proxenos("config set retention 2d").ok();
        assert!(comes_true(|| party.recorded("task_keys_erased").len() == 1), "{}", party.name);
    }
    assert!(!has_key(today));
    assert_has(&door.rpc("GetTask", &json!({ "id": task })).text(), "its content has expired");
    assert!(comes_true(|| {
        let status = bob.proxenos("status --json").json();
        status["hubs"].as_array().unwrap().iter().all(|hub| hub["published"] == true)
    }));
    let later = complete(&alice, &bob, "again", "still-here");
    assert_eq!(alice.show(&later)["result"], "still-here");
}
