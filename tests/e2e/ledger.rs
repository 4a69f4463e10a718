//! Credit at a hub: the operator's commands, `balance`, `redeem`, and another's x402 client.

use std::sync::{Mutex, mpsc};

use jiff::{SignedDuration, Timestamp};
use proxenos_proto::bytes::Id;
use proxenos_proto::payment::x402::{Settled, Verified};
use proxenos_proto::payment::{Attested, Authorization, Escrow, Payment, Quote, Statement};
use proxenos_proto::signed::Signed;
use proxenos_proto::version::V1;
use proxenos_store::rusqlite::Connection;
use rustix::process::Signal;
use serde_json::{Value, json};

use crate::harness::agent::Agent;
use crate::harness::meddler::Meddler;
use crate::harness::network::{Hub, Party, refusal};
use crate::harness::{World, assert_has, require};

fn available(party: &Party) -> Value {
    party.proxenos("balance --json").json()["available_usd"].take()
}

/// Runs `sql` behind the hub's back.
pub fn edit(world: &World, sql: &str) {
    Connection::open(world.root.join("hub/hub/hub.db")).unwrap().execute_batch(sql).unwrap();
}

#[test]
fn the_operator_grants_debits_and_checks() {
    let world = World::new();
    let hub = Hub::open(&world);
    let alice = hub.member("alice");
    let adjust = |verb, words: &str| hub.proxenos(&format!("{verb} {} {words} --json", alice.id));
    assert_eq!([0, 1].map(|_| adjust("grant", "5 --key a").json()["repeated"].take()), [false, true]);
    assert_eq!(refusal(adjust("grant", "6 --key a")), "already_exists");
    for amount in ["0", "-1", "92233720368.54775808", "1e3", "0.000000001", "five"] {
        for command in
            [adjust("grant", amount), adjust("debit", amount), alice.proxenos("redeem --json").arg(amount)]
        {
            assert_eq!(refusal(command), "invalid_amount", "{amount}");
        }
    }
    assert_eq!(refusal(adjust("debit", "5.01")), "insufficient_funds");
    assert_eq!(adjust("debit", "1.25").json()["available_usd"], "3.75");
    assert_eq!(alice.proxenos("balance --check --json").json()["hubs"][0]["operator_debits_usd"], "1.25");

    assert_has(&alice.proxenos("balance --statement").ok(), "debit  1.25  3.75");
    let mut page = alice.proxenos("balance --statement --after 1 --json").json();
    let signed: Attested<Statement> = serde_json::from_value(page["attested"].take()).unwrap();
    let statement = signed.open(page["hub"].as_str().unwrap().parse().unwrap()).unwrap();
    assert_eq!((statement.lines.len(), json!(statement)), (1, page["statement"].take()));

    let totals = json!({ "issued": "-3.75", "available": "3.75", "held": "0.00", "redeemed": "0.00", "peer": "0.00", "cleared": "0.00" });
    assert_eq!(hub.proxenos("ledger --json").json()["totals_usd"], totals);
    edit(&world, "UPDATE accounts SET balance = balance + 100000000 WHERE kind = 'available'");
    let ledger = hub.proxenos("ledger --json").exits(1).json();
    assert_eq!([&ledger["sum_usd"], &ledger["error"]["reason"]], ["1.00", "ledger_unbalanced"]);
    assert_has(&hub.proxenos("ledger").exits(1).stdout, "has 4.75, but 3.75 by its postings");
}

#[test]
fn balances_add_up_over_hubs_outlive_leaving_and_name_a_dead_hub() {
    let (world, elsewhere) = (World::new(), World::new());
    let (first, mut second) = (Hub::open(&world), Hub::open(&elsewhere));
    let alice = first.member("alice");
    alice.proxenos("join").arg(&second.url).ok();
    for hub in [&first, &second] {
        hub.proxenos(&format!("grant {} 90000000000", alice.id)).ok();
    }
    assert_eq!(available(&alice), "180000000000.00");
    alice.proxenos("redeem 1").fails(2, "usage");

    second.kill();
    let partial = alice.proxenos("balance --json").exits(1).json();
    let dead = partial["hubs"].as_array().unwrap().iter().find(|hub| hub["available_usd"].is_null()).unwrap();
    assert_eq!([&partial["available_usd"], &dead["error"]["reason"]], ["90000000000.00", "hub_unreachable"]);
    assert_has(dead["url"].as_str().unwrap(), &second.url);
    assert_eq!(refusal(alice.proxenos("balance --check --json")), "hub_unreachable");

    alice.proxenos("leave").arg(&first.url).ok();
    first.proxenos("revoke").arg(&alice.id).ok();
    alice.proxenos("redeem 89999999999 --hub").arg(&first.url).ok();
    assert_eq!(alice.proxenos("balance --json --hub").arg(&first.url).json()["available_usd"], "1.00");
}

#[test]
fn a_redemption_happens_once_if_its_reply_is_lost_or_its_command_killed() {
    let world = World::new();
    let hub = Hub::open(&world);
    let meddler = Meddler::before(&hub);
    let alice = Party::at(&world, "alice", &meddler.url);
    hub.proxenos(&format!("grant {} 10", alice.id)).ok();

    meddler.rewrite(|_, answer| answer.clear());
    alice.proxenos("redeem 1").exits(1);
    meddler.rewrite(|_, _| {});
    assert_eq!(available(&alice), "9.00");
    alice.proxenos("balance --check").ok();
    let receipt = alice.proxenos("redeem 1 --json").json()["receipt"].take();

    let ((decided, has_decided), (go_on, may_go_on)) = (mpsc::channel(), mpsc::channel::<()>());
    let may_go_on = Mutex::new(may_go_on);
    meddler.rewrite(move |_, _| {
        let _ = (decided.send(()), may_go_on.lock().unwrap().recv());
    });
    let command = alice.proxenos("redeem 2").start();
    has_decided.recv().unwrap();
    command.signal(Signal::KILL);
    command.ends(-Signal::KILL.as_raw());
    drop(go_on);
    alice.proxenos("redeem 2").ok();
    assert_eq!(available(&alice), "7.00");

    for words in ["redeem 2", "redeem 3 --key rent", "redeem 3 --key rent"] {
        alice.proxenos(words).ok();
    }
    assert_eq!(refusal(alice.proxenos("redeem 1 --key rent --json")), "already_exists");
    assert_eq!(refusal(alice.proxenos("redeem 2.01 --json")), "insufficient_funds");
    assert_eq!(available(&alice), "2.00");
    let accepted = alice.recorded("redemption_decided").into_iter().filter(|it| it["accepted"] == true);
    assert_eq!(
        accepted.map(|mut it| it["amount_usd"].take()).collect::<Vec<_>>(),
        ["1.00", "2.00", "2.00", "3.00"]
    );
    let ledger = hub.proxenos("ledger --json").json();
    assert_eq!(
        (&ledger["totals_usd"]["redeemed"], &ledger["redemptions"][0]["receipt"]),
        (&json!("8.00"), &receipt)
    );
    alice.proxenos("balance --check").ok();
}

#[tokio::test]
async fn the_x402_package_reads_our_objects_and_verifies_at_a_hub() {
    let environment = std::env::var("PROXENOS_TEST_PYTHON_ENV").unwrap_or_default();
    if !require(!environment.is_empty(), "PROXENOS_TEST_PYTHON_ENV, with requirements-payments.txt installed")
    {
        return;
    }
    let world = World::new();
    let hub = Hub::open(&world);
    let url = hub.url.parse().unwrap();
    let (alice, bob) = (Agent::joined(&url, 0).await, Agent::joined(&url, 1).await);
    hub.proxenos(&format!("grant {} 0.12", alice.id)).ok();
    let (id, price, lifetime) = (alice.hub.id(), "0.05".parse().unwrap(), SignedDuration::from_hours(1));
    let [paid, released, funded, unfunded] = [1, 2, 3, 4].map(|task| {
        let terms = Authorization {
            v: V1,
            task: Id([task; 16]),
            payer: alice.id,
            payer_hub: id,
            payee: bob.id,
            payee_hub: id,
            amount_usd: price,
            expires: Timestamp::now() + lifetime,
        };
        Payment::new(Signed::new(&terms, &alice.key), lifetime).unwrap()
    });
    bob.hub.verify(&paid).await.unwrap();
    let settled = [bob.hub.settle(&paid).await.unwrap(), bob.hub.settle(&released).await.unwrap()]
        .map(|settlement| Settled::new(id, Ok((settlement.open().unwrap().0, settlement))));
    let required = Quote { payee: bob.id, price, lifetime, hubs: vec![id] }.required();
    let ours = json!({ "required": required, "payloads": [&funded, &unfunded], "settled": settled });
    world.write("ours.json", ours.to_string());

    let python = world.command(&format!("{environment}/bin/python"));
    let theirs = python.arg(world.root.join("bin/x402_client.py")).arg(&hub.url).arg("ours.json").json();
    for key in ["required", "payloads", "settled"] {
        assert_eq!(theirs[key], ours[key]);
    }
    assert_eq!(theirs["supported"], json!(alice.hub.supported().await.unwrap()));
    let [valid, invalid] = [0, 1].map(|place| &theirs["verified"][place]);
    assert_eq!([&valid["isValid"], &invalid["isValid"]], [true, false]);
    assert_eq!(
        [&invalid["invalidReason"], &theirs["negative"]["invalidReason"]],
        ["insufficient_funds", "invalid_amount"]
    );
    let settlement = serde_json::from_value::<Verified>(valid.clone()).unwrap().settlement().unwrap();
    assert_eq!(settlement.of(&funded.terms).unwrap().state, Escrow::Held);
    let balance = alice.hub.balance().await.unwrap();
    assert_eq!(json!(balance), json!({ "available_usd": "0.02", "held_usd": "0.05" }));
}
