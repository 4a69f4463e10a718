//! Paid tasks: who may say yes, what the caps allow, and where the money is at each end.

use serde_json::{Value, json};

use crate::harness::meddler::Meddler;
use crate::harness::network::{Gate, Hub, Party, ending, facts, refusal};
use crate::harness::{World, assert_has, comes_true, scenario};

pub const SKILLS: &str = "skills:
  - { id: count, public: true, price_usd: '0.05', run: [wc, -w] }
  - { id: fail, public: true, price_usd: '0.05', run: ['false'] }
  - { id: private, price_usd: '0.05', run: [wc, -w] }";
pub const AUTO: &str = "delegation: { auto_pay_up_to_usd: '0.05' }";

/// A payer with a dollar, and a provider of [`SKILLS`].
pub fn market<'a>(hub: &Hub<'a>) -> (Party<'a>, Party<'a>) {
    let (alice, mut bob) = (hub.member("alice"), hub.member("bob"));
    hub.proxenos(&format!("grant {} 1", alice.id)).ok();
    bob.serve(SKILLS);
    (alice, bob)
}

/// What is available and in escrow at the hub, and what is spent and held in the budget.
pub fn money(party: &Party) -> String {
    let (balance, spend) = (party.proxenos("balance --json").json(), party.proxenos("spend --json").json());
    let amounts = [&balance["available_usd"], &balance["held_usd"], &spend["day_usd"], &spend["held_usd"]];
    amounts.map(|amount| amount.as_str().unwrap()).join(" ")
}

#[track_caller]
pub fn comes_to(party: &Party, wanted: &str) {
    assert!(comes_true(|| money(party) == wanted), "{} has {}, not {wanted}", party.name, money(party));
}

pub fn id(task: &Value) -> &str {
    task["id"].as_str().unwrap()
}

#[test]
fn work_is_paid_for_only_if_it_completes_and_the_receipt_proves_it() {
    scenario(&[], |world| {
        let hub = Hub::open(world);
        let (alice, bob) = market(&hub);
        let failed = alice.send(&bob, "--skill fail --max-price 1").exits(1).json();
        assert_eq!(
            (facts(&failed).as_str(), &failed["paid_usd"]),
            ("failed FAILED verified skill_failed", &json!("0.00"))
        );
        assert_eq!(money(&alice), "1.00 0.00 0.00 0.00");

        let done = alice.send(&bob, "--skill count --max-price 1").arg("a b c").json();
        assert_eq!((facts(&done).as_str(), &done["result"]), ("completed OK verified", &json!("3\n")));
        assert_eq!([&done["paid_usd"], &bob.show(id(&done))["paid_usd"]], ["0.05", "0.05"]);
        assert_eq!([money(&alice), money(&bob)], ["0.95 0.00 0.05 0.00", "0.05 0.00 0.00 0.00"]);
        assert_eq!(alice.proxenos("spend --json").json()["agents"][0]["name"], bob.id);

        for party in [&alice, &bob] {
            let states: Vec<_> =
                party.recorded("payment_settled").iter().map(|it| it["state"].clone()).collect();
            assert_eq!(states, ["released", "captured"]);
            world.write("receipt.json", party.proxenos(&format!("receipt export {}", id(&done))).ok());
            assert_eq!(party.proxenos("receipt verify receipt.json --json").json()["paid_usd"], "0.05");
            party.proxenos("balance --check").ok();
        }
        let mut export: Value = serde_json::from_str(&world.read("receipt.json")).unwrap();
        let other: Value =
            serde_json::from_str(&alice.proxenos(&format!("receipt export {}", id(&failed))).ok()).unwrap();
        export["settlement"] = other["settlement"].clone();
        world.write("receipt.json", export.to_string());
        assert_eq!(refusal(alice.proxenos("receipt verify receipt.json --json")), "receipt_invalid");
    });
}

#[test]
fn a_retry_with_a_key_cannot_name_another_limit() {
    let world = World::new();
    let hub = Hub::open(&world);
    let (alice, bob) = market(&hub);
    let send = |flag| alice.send(&bob, &format!("--skill count --key job {flag} words"));
    let task = send("--max-price 0.04").exits(3).json();
    for flag in ["--max-price 1", "--max-price 0.01"] {
        let refused = send(flag).exits(1).stdout;
        ["key_reused", "a price limit of $0.04", id(&task)]
            .iter()
            .for_each(|part| assert_has(&refused, part));
    }
    for flag in ["--max-price 0.04", ""] {
        assert_eq!(id(&send(flag).exits(3).json()), id(&task));
    }
    assert_eq!(money(&alice), "1.00 0.00 0.00 0.00");
}

#[test]
fn by_default_a_price_waits_for_a_person_who_pays_refuses_or_cancels() {
    let world = World::new();
    let hub = Hub::open(&world);
    let (alice, bob) = market(&hub);
    let [paid, approved, denied, canceled] = ["", "", "", "--max-price 0.04"].map(|flag| {
        let task = alice.send(&bob, &format!("--skill count {flag} words")).exits(3).json();
        assert_eq!(
            (facts(&task).as_str(), &task["price_usd"]),
            ("input-required none payment_required", &json!("0.05"))
        );
        task
    });
    let waiting = alice.proxenos("approvals --json").json_lines();
    assert_eq!(
        (waiting.len(), &waiting[0]["kind"], &waiting[0]["task"]["request"]),
        (4, &json!("payment"), &json!("words"))
    );
    assert_eq!((money(&alice).as_str(), bob.recorded("run_started").len()), ("1.00 0.00 0.00 0.00", 0));
    assert_eq!(refusal(alice.proxenos(&format!("task reply {} more --json", id(&paid)))), "payment_required");
    alice.proxenos("pay last").fails(2, "usage");

    for _ in 0..2 {
        assert_eq!(ending(alice.proxenos(&format!("pay {} --json", id(&paid))), 0), "completed OK verified");
    }
    alice.proxenos("approve").arg(approved["approval"].as_str().unwrap()).ok();
    assert_eq!(alice.wait(id(&approved), 0)["paid_usd"], "0.05");
    alice.proxenos("deny").arg(denied["approval"].as_str().unwrap()).ok();
    assert_eq!(alice.wait(id(&denied), 1)["reason"], "payment_refused");
    alice.proxenos(&format!("task cancel {}", id(&canceled))).ok();
    for task in [denied, canceled] {
        assert_eq!(
            facts(&bob.sees(id(&task), "state", "canceled")),
            "canceled UNAVAILABLE verified task_canceled"
        );
    }
    assert_eq!(alice.proxenos("approvals --json").ok(), "");
    assert_eq!(money(&alice), "0.90 0.00 0.10 0.00");
}

#[test]
fn the_policy_pays_unseen_up_to_its_limit_and_the_signed_cards_price() {
    let world = World::new();
    let hub = Hub::open(&world);
    let (mut alice, mut bob) = market(&hub);
    bob.peers("allow", &alice);
    alice.serve(AUTO);
    assert_eq!(alice.send(&bob, "--skill count a").json()["paid_usd"], "0.05");
    assert!(alice.recorded("task_state").iter().all(|record| record["state"] != "input-required"));

    let why = |words: &str, bob: &Party| {
        let task = alice.send(bob, words).exits(3).json();
        let approval = alice.proxenos("approvals --json").arg(task["approval"].as_str().unwrap()).json();
        approval["arguments"]["why"].as_str().unwrap().to_owned()
    };
    assert_has(&why("--skill private a", &bob), "signed card");
    assert_has(&why("--skill count --max-price 0 a", &bob), "that the sender named");
    bob.serve(&SKILLS.replace("0.05", "0.05000001"));
    assert_has(&why("--skill count a", &bob), "auto_pay_up_to_usd");
    assert_eq!(money(&alice), "0.95 0.00 0.05 0.00");
}

#[test]
fn with_an_approver_only_its_signature_pays() {
    let world = World::new();
    let hub = Hub::open(&world);
    let (mut alice, bob) = market(&hub);
    let key = alice.proxenos("approver keygen --json").json()["did_key"].take();
    alice.serve(&format!("human_gates: {{ approver_pubkey: {key}, require_approval_for: [x] }}"));
    let task = alice.send(&bob, "--skill count --max-price 1 a").exits(3).json();
    assert_eq!(refusal(alice.proxenos(&format!("pay {} --json", id(&task)))), "signature_required");
    alice.proxenos("approve --key default").arg(task["approval"].as_str().unwrap()).ok();
    assert_eq!(alice.wait(id(&task), 0)["paid_usd"], "0.05");
}

#[test]
fn parallel_tasks_keep_within_the_cap_and_the_credit() {
    for (caps, grant, reason) in [
        ("spending: { max_per_day_usd: '0.17' }", "1", "budget_exhausted"),
        ("", "0.17", "insufficient_funds"),
    ] {
        let world = World::new();
        let hub = Hub::open(&world);
        let (mut carol, (_, bob)) = (hub.member("carol"), market(&hub));
        hub.proxenos(&format!("grant {} {grant}", carol.id)).ok();
        carol.serve(&format!("{AUTO}\n{caps}"));
        let tasks = [(); 12].map(|()| carol.send(&bob, "--skill count --no-wait a").start());
        let tasks = tasks.map(|sending| sending.exits(0).json());
        let has_ended = |task: &Value| carol.show(id(task))["effect"].is_string();
        assert!(comes_true(|| tasks.iter().all(has_ended)));
        let ends = tasks.map(|task| carol.show(id(&task)));
        let count = |key, value: &str| ends.iter().filter(|task| task[key] == value).count();
        assert_eq!(
            (count("paid_usd", "0.05"), count("reason", reason), count("state", "rejected")),
            (3, 9, 9)
        );
        comes_to(&bob, "0.15 0.00 0.00 0.00");
        assert_eq!(bob.recorded("run_started").len(), 3);
    }
}

#[test]
fn a_cancel_a_denial_by_either_side_and_a_crash_each_release_the_escrow() {
    let world = World::new();
    let (hub, gate) = (Hub::open(&world), Gate::shut(&world));
    let (alice, mut bob) = market(&hub);
    bob.serve(&format!("skills: [{}]", gate.skill("id: slow, public: true, price_usd: '0.25'")));
    for (round, way) in ["cancel", "payer denies", "provider denies", "crash"].into_iter().enumerate() {
        let task = alice.post(&bob, "--max-price 1 work");
        gate.reached_by(round + 1);
        assert_eq!(money(&alice), "0.75 0.25 0.00 0.25", "{way}");
        match way {
            "cancel" => drop(alice.proxenos(&format!("task cancel {task}")).ok()),
            "payer denies" => alice.peers("deny", &bob),
            "provider denies" => bob.peers("deny", &alice),
            _ => {
                bob.kill();
                bob.up();
            }
        }
        assert_eq!(alice.wait(&task, 1)["paid_usd"], "0.00", "{way}");
        comes_to(&alice, "1.00 0.00 0.00 0.00");
        alice.peers("remove", &bob);
        bob.peers("remove", &alice);
    }
    assert_eq!(money(&bob), "0.00 0.00 0.00 0.00");
}

#[test]
fn a_payer_that_gives_up_on_a_silent_provider_cancels_and_pays_nothing() {
    let world = World::new();
    let (hub, gate) = (Hub::open(&world), Gate::shut(&world));
    let (mut alice, mut bob) = market(&hub);
    alice.serve("delegation: { no_response_after: 2s }");
    bob.serve(&format!(
        "skills: [{}]",
        gate.skill("id: slow, public: true, idempotent: true, price_usd: '0.25'")
    ));
    let task = alice.post(&bob, "--max-price 1 work");
    gate.reached_by(1);
    alice.sees(&task, "delivery", "delivered");
    bob.kill();
    assert_eq!(facts(&alice.wait(&task, 1)), "failed UNVERIFIED none no_response");
    assert_eq!(money(&alice), "0.75 0.25 0.00 0.25");
    assert_eq!(refusal(alice.proxenos(&format!("task cancel {task} --json"))), "task_ended");

    // Unless it heard of that, it would do the work again and be paid for it.
    bob.up();
    assert_eq!(facts(&bob.sees(&task, "receipt", "verified")), "canceled UNVERIFIED verified task_canceled");
    comes_to(&alice, "1.00 0.00 0.00 0.00");
    assert_eq!(money(&bob), "0.00 0.00 0.00 0.00");
}

#[test]
fn the_result_waits_for_the_capture_and_a_lost_reply_pays_once() {
    let world = World::new();
    let hub = Hub::open(&world);
    let meddler = Meddler::before(&hub);
    let (alice, mut bob) = (hub.member("alice"), Party::at(&world, "bob", &meddler.url));
    hub.proxenos(&format!("grant {} 1", alice.id)).ok();
    bob.serve(SKILLS);
    let is_capture = |line: &str| line.starts_with("POST /settle");
    meddler.rewrite(move |call, reply| reply.retain(|_| !is_capture(call)));
    let task = alice.post(&bob, "--skill count --max-price 1 a");
    assert!(comes_true(|| meddler.count(is_capture) >= 2));
    assert_eq!(
        (&bob.show(&task)["state"], &alice.show(&task)["result"]),
        (&json!("completed"), &Value::Null)
    );

    bob.kill();
    meddler.rewrite(|_, _| {});
    bob.up();
    assert_eq!(facts(&alice.wait(&task, 0)), "completed OK verified");
    assert_eq!([money(&alice), money(&bob)], ["0.95 0.00 0.05 0.00", "0.05 0.00 0.00 0.00"]);
}

#[test]
fn an_escrow_at_a_hub_that_both_sides_have_left_is_still_settled() {
    let world = World::new();
    let (hub, other, gate) = (Hub::open(&world), Hub::another(&world), Gate::shut(&world));
    let (alice, mut bob) = market(&hub);
    bob.serve(&format!("skills: [{}]", gate.skill("id: slow, public: true, price_usd: '0.25'")));
    assert_has(&alice.proxenos("find slow").ok(), "slow ($0.25)");
    let task = alice.post(&bob, "--max-price 1 work");
    gate.reached_by(1);
    for party in [&alice, &bob] {
        party.proxenos(&format!("join {}", other.url)).ok();
        party.proxenos(&format!("leave {}", hub.url)).ok();
    }
    gate.open();
    assert_eq!(alice.wait(&task, 0)["paid_usd"], "0.25");
    comes_to(&alice, "0.00 0.00 0.25 0.00");
}

#[test]
fn a_result_is_not_paid_for_until_a_hub_has_its_files() {
    let world = World::new();
    let hub = Hub::open(&world);
    let meddler = Meddler::before(&hub);
    let (alice, mut bob) = (hub.member("alice"), Party::at(&world, "bob", &meddler.url));
    hub.proxenos(&format!("grant {} 1", alice.id)).ok();
    bob.serve(
        "skills: [{ id: file, public: true, price_usd: '0.05', run: [sh, -c, 'echo x > $PROXENOS_OUT/x'] }]",
    );
    meddler.cut(|call| call.starts_with("PUT /v1/files"));
    let task = alice.post(&bob, "--max-price 1 a");
    bob.sees(&task, "state", "completed");
    assert!(comes_true(|| bob.proxenos("status --json").json()["stuck"][0]["task"] == task));
    assert_eq!(bob.proxenos("status --json").json()["stuck"][0]["error"]["reason"], "hub_unreachable");
    assert_eq!(money(&alice), "0.95 0.05 0.00 0.05");
    meddler.cut(|_| false);
    assert_eq!(alice.wait(&task, 0)["paid_usd"], "0.05");
}

#[test]
fn amounts_that_are_no_price_are_refused_before_anything_is_sent() {
    let world = World::new();
    let hub = Hub::open(&world);
    let (alice, bob) = market(&hub);
    for amount in ["-1", "1e3", "0.000000001", "99999999999999999999", "NaN"] {
        assert_has(&alice.send(&bob, &format!("a --max-price {amount}")).exits(2).stdout, "usage");
    }
    assert_eq!(alice.proxenos("task list --json").ok(), "");
}

#[test]
fn find_gives_prices_and_a_task_has_every_published_key() {
    let world = World::new();
    let hub = Hub::open(&world);
    let (alice, bob) = market(&hub);
    let found = alice.proxenos("find count --json").json();
    assert_eq!(json!([found["verified"], found["skills"][0]["price_usd"]]), json!([true, "0.05"]));

    let sent = alice.send(&bob, "--skill count --max-price 1 a").json();
    let keys = "id peer state effect receipt delivery reason result paid_usd role context_id message files";
    let others = ["task show last", "task wait last", "task list"];
    for task in others.map(|words| alice.proxenos(words).arg("--json").json()).into_iter().chain([sent]) {
        assert_eq!(task["peer"], bob.id);
        assert_eq!(keys.split(' ').find(|key| task.get(*key).is_none()), None);
    }
}
