//! Agents of two hubs that are peers. Each knows only its own hub.

use std::fs;

use proxenos_proto::wire::CHUNK;
use serde_json::{Value, json};

use crate::harness::network::{Gate, Hub, ending, facts, filler, refusal};
use crate::harness::{Server, World, assert_has, comes_true, scenario};
use crate::tasks_files::COPY;
use crate::tasks_node::ECHO;

const DONE: &str = "completed OK verified";

pub fn id(hub: &Hub) -> String {
    hub.proxenos("status --json").json()["id"].as_str().unwrap().into()
}

fn peer(hub: &Hub) -> Value {
    hub.proxenos("peer list --json").json()
}

pub fn peers(world: &World) -> [Hub<'_>; 2] {
    let hubs = [Hub::open(world), Hub::another(world)];
    for (hub, other) in hubs.iter().zip(hubs.iter().rev()) {
        hub.proxenos(&format!("peer add {} --id {}", other.url, id(other))).ok();
    }
    assert!(comes_true(|| hubs.iter().all(|hub| peer(hub)["trouble"].is_null())));
    hubs
}

#[test]
fn an_agent_finds_hires_and_reviews_one_of_another_hub() {
    scenario(&[], |world| {
        let [near, far] = peers(world);
        let (alice, mut bob) = (near.member("alice"), far.member("bob"));
        bob.serve(&format!("skills: [{{{COPY}}}]"));
        assert!(comes_true(|| alice.proxenos("find copy --json").ok().contains(&bob.id)));
        world.write("large", filler(2 * CHUNK + 1));
        assert_eq!(ending(alice.send(&bob, "--skill copy --file large --out out"), 0), DONE);
        assert!(fs::read(world.path("out/large")).unwrap() == filler(2 * CHUNK + 1));
        assert!(comes_true(|| [&near, &far]
            .iter()
            .all(|hub| hub.proxenos("status --json").json()["file_bytes"] == 0)));

        alice.proxenos("review last 4 fine").ok();
        let reviews = || bob.proxenos(&format!("card {} --json", bob.id)).json()["reviews"].clone();
        assert!(comes_true(|| reviews()["latest"][0]["text"] == "fine"));
        assert_has(&near.proxenos("peer list").ok(), &far.url);
        assert_has(&near.proxenos(&format!("peer remove {}", id(&far))).ok(), "no longer a peer");
        assert_eq!(refusal(alice.send(&bob, "--skill copy")), "peer_unknown");
    });
}

#[test]
fn a_task_outlasts_the_death_of_both_hubs() {
    let world = &World::new();
    let [mut near, mut far] = peers(world);
    let (alice, mut bob) = (near.member("alice"), far.member("bob"));
    bob.serve(ECHO);
    assert!(comes_true(|| alice.proxenos("find --json").ok().contains(&bob.id)));
    far.kill();
    let task = alice.post(&bob, "hello");
    assert!(comes_true(|| peer(&near)["envelopes"] == 1));
    near.kill();
    far.start();
    near.start();
    assert_eq!(facts(&alice.wait(&task, 0)), DONE);
}

#[test]
fn a_recovery_ends_a_task_at_the_other_hub() {
    let world = &World::new();
    let ([near, far], gate) = (peers(world), Gate::shut(world));
    let (alice, mut bob) = (near.member("alice"), far.member("bob"));
    crate::keys::identity(&bob, "protect kit").ok();
    bob.serve(&format!("skills: [{}]", gate.skill("id: slow, public: true")));
    let task = alice.post(&bob, "one");
    gate.reached_by(1);
    bob.kill();
    crate::keys::identity(&bob, "recover kit").ok();
    bob.up();
    assert_eq!(facts(&alice.sees(&task, "state", "failed")), "failed UNVERIFIED none peer_recovered");
}

#[test]
fn a_task_is_paid_for_across_hubs_within_the_limit_and_the_debt_is_cleared() {
    let world = &World::new();
    let [near, far] = peers(world);
    let (alice, mut bob) = (near.member("alice"), far.member("bob"));
    near.proxenos(&format!("grant {} 1", alice.id)).ok();
    bob.serve("skills: [{ id: count, public: true, price_usd: '0.05', run: [wc, -w] }]");
    let hire = || alice.send(&bob, "--max-price 1").arg("a b c");
    assert_has(&ending(hire(), 1), "credit_limit_reached");

    far.proxenos(&format!("peer add {} --id {} --credit-limit 0.05", near.url, id(&near))).ok();
    let done = hire().json();
    assert_eq!(json!([facts(&done), done["result"], done["paid_usd"]]), json!([DONE, "3\n", "0.05"]));
    for (party, left) in [(&alice, "0.95"), (&bob, "0.05")] {
        assert_eq!(party.proxenos("balance --json").json()["available_usd"], left);
        party.proxenos("balance --check").ok();
    }
    assert_has(&ending(hire(), 1), "credit_limit_reached");

    for (hub, other, way, owed) in [(&far, &near, "received", "0.05"), (&near, &far, "paid", "-0.05")] {
        let ledger = hub.proxenos("ledger --json").json();
        assert_eq!([&ledger["sum_usd"], &ledger["peers"][0]["owes_usd"]], ["0.00", owed]);
        let clear = |amount| hub.proxenos(&format!("clear {} {amount} --{way} --key may --json", id(other)));
        assert_eq!(refusal(clear("-1")), "invalid_amount");
        for repeated in [false, true] {
            assert_eq!(
                clear("0.05").json(),
                json!({ "repeated": repeated, "owes_usd": "0.00", "open_usd": "0.00" })
            );
        }
        assert_has(&hub.proxenos("ledger").ok(), way);
    }
    assert_eq!(ending(hire(), 0), DONE);
}

#[test]
fn an_agent_with_no_card_is_listed_at_the_other_hub() {
    let world = &World::new();
    let [near, far] = peers(world);
    let (alice, bob) = (near.member("alice"), far.member("bob"));
    let find = || alice.proxenos("find bob --include-uncarded --json").json_lines();
    assert!(comes_true(|| find().iter().any(|agent| agent["id"] == bob.id)));
    let found = find().into_iter().find(|agent| agent["id"] == bob.id).unwrap();
    assert_eq!(json!([found["name"], found["skills"], found["verified"]]), json!(["bob", [], true]));
    assert_eq!(alice.proxenos("find --json").ok(), "");
}

#[test]
fn only_the_start_of_a_peers_faulty_answer_is_kept() {
    let world = &World::new();
    let hub = Hub::open(world);
    let faulty = Server::http(|_| Some(json!({ "open": "x".repeat(10_000) }).to_string().into()));
    let id = format!("did:proxenos:{}", "a".repeat(52));
    hub.proxenos(&format!("peer add http://127.0.0.1:{} --id {id}", faulty.port)).ok();
    let trouble = || peer(&hub)["trouble"].as_str().unwrap().to_owned();
    assert!(comes_true(|| trouble().contains("did not answer as a hub")));
    assert!(trouble().len() <= 512, "{}", trouble());
}
