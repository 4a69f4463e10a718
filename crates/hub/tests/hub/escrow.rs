//! The facilitator: money is held once, and goes one way.

use bytes::Bytes;
use hyper::Request;
use jiff::{SignedDuration, Timestamp};
use proxenos_hub::Settings;
use proxenos_proto::Reason;
use proxenos_proto::history::Kind;
use proxenos_proto::identity::AgentId;
use proxenos_proto::payment::Escrow::{Captured, Held, Released};
use proxenos_proto::payment::{Authorization, Payment};
use serde_json::{Value, json};
use tokio::task::JoinSet;

use crate::agent::{Agent, refusal};
use crate::money::{HOUR, state};
use crate::reputation::rekeyed;
use crate::rig::{Rig, Served, signed};

on_both!(
    every_step_can_be_repeated_and_pays_once,
    a_refusal_holds_against_a_late_duplicate,
    an_authorization_is_of_no_use_to_others,
    faulty_amounts_get_a_reason_and_move_nothing,
    parallel_spending_never_overdraws,
    a_capture_that_races_expiry_has_one_winner,
    an_expired_escrow_is_released_on_sight,
    an_escrow_outlasts_its_payers_key_and_its_payees_membership,
    what_a_free_id_can_store_is_bounded,
    a_full_hub_decides_nothing_new_and_finishes_what_it_holds,
);

async fn every_step_can_be_repeated_and_pays_once(rig: &Rig) {
    let hub = rig.serve().await;
    let [alice, bob] = hub.members().await;
    rig.grant(&alice, "1").await;
    assert!(alice.hub.supported().await.unwrap().reaches(bob.hub.id()));
    let (paid, given_back) = (alice.offer(&bob, 1, "0.25"), alice.offer(&bob, 2, "0.50"));
    for payment in [&paid, &given_back, &paid] {
        assert_eq!(state(bob.hub.verify(payment).await), (Held, None));
    }
    assert_eq!(state(alice.hub.outcome(&paid).await), (Held, None), "a payer cannot take it back");
    assert_eq!(alice.has().await, ["0.25", "0.75"]);
    assert_eq!(rig.sound_ledger().await.escrows.len(), 2);
    let captured = bob.hub.settle(&paid).await.unwrap();
    let released = bob.hub.release(&given_back).await.unwrap();
    assert_eq!([&captured, &released].map(|it| it.open().unwrap().0.state), [Captured, Released]);

    // To the hub, a reply that was lost and one that arrived are the same.
    hub.stop().await;
    let hub = rig.serve().await;
    let [alice, bob] = hub.members().await;
    for (payment, first) in [(&paid, captured), (&given_back, released)] {
        let (payee, payer) = (&bob.hub, &alice.hub);
        let again = tokio::join!(
            payee.settle(payment),
            payee.release(payment),
            payee.verify(payment),
            payer.outcome(payment)
        );
        assert_eq!(<[_; 4]>::from(again).map(Result::unwrap), [(); 4].map(|()| first.clone()));
    }
    assert_eq!([alice.has().await, bob.has().await], [["0.75", "0.00"], ["0.25", "0.00"]]);

    let own = bob.offer(&bob, 1, "0.25");
    bob.hub.verify(&own).await.unwrap();
    assert_eq!(state(bob.hub.settle(&own).await), (Captured, None));
    assert_eq!(bob.has().await, ["0.25", "0.00"]);
    assert!(rig.sound_ledger().await.escrows.is_empty());
}

async fn a_refusal_holds_against_a_late_duplicate(rig: &Rig) {
    let hub = rig.serve().await;
    let ([alice, bob], carol) = (hub.members().await, Agent::at(&hub.url, 9).await);
    let until = |task, wait| {
        alice.sign(Authorization { expires: Timestamp::now() + wait, ..alice.terms(&bob, task, "1") })
    };
    let refused = [
        (alice.offer(&bob, 1, "1"), Reason::InsufficientFunds),
        (alice.offer(&carol, 2, "1"), Reason::PeerUnknown),
        (until(3, HOUR * 25), Reason::InvalidPayload),
        (until(4, -HOUR), Reason::PaymentExpired),
    ];
    for (payment, reason) in &refused {
        assert_eq!(state(bob.hub.verify(payment).await), (Released, Some(*reason)));
    }
    rig.grant(&alice, "10").await;
    carol.join("carol").await.unwrap();
    for (payment, reason) in &refused {
        assert_eq!(state(bob.hub.verify(payment).await), (Released, Some(*reason)));
    }

    let never_held = [5, 6, 7].map(|task| alice.offer(&bob, task, "1"));
    assert_eq!(state(bob.hub.settle(&never_held[0]).await), (Released, None));
    assert_eq!(state(bob.hub.release(&never_held[1]).await), (Released, None));
    assert_eq!(state(alice.hub.outcome(&never_held[2]).await), (Released, None));
    for payment in &never_held {
        assert_eq!(state(bob.hub.verify(payment).await), (Released, None));
    }
    assert_eq!(alice.has().await, ["10.00", "0.00"]);
}

async fn an_authorization_is_of_no_use_to_others(rig: &Rig) {
    let (hub, other_rig) = (rig.serve().await, Rig::new(None));
    let [alice, bob, carol] = hub.members().await;
    let other_hub = other_rig.serve().await;
    let [alice_there, bob_there] = other_hub.members().await;
    rig.grant(&alice, "5").await;
    other_rig.grant(&alice_there, "5").await;
    let payment = alice.offer(&bob, 1, "1");
    let terms = payment.terms;

    // Alice's signature, under terms that are not hers.
    let altered = |terms: Authorization| {
        let mut json = json!(carol.sign(terms));
        json["payload"]["authorization"]["sig"] = json!(payment)["payload"]["authorization"]["sig"].take();
        serde_json::from_value::<Payment>(json).unwrap()
    };
    let for_carol = altered(Authorization { payee: carol.id, ..terms });
    let another_task = altered(Authorization { task: alice.terms(&bob, 2, "1").task, ..terms });
    let moved =
        altered(Authorization { payer_hub: bob_there.hub.id(), payee_hub: bob_there.hub.id(), ..terms });
    assert_eq!(refusal(bob.hub.verify(&another_task).await), Reason::SignatureInvalid);
    assert_eq!(refusal(carol.hub.verify(&for_carol).await), Reason::SignatureInvalid);
    assert_eq!(refusal(carol.hub.release(&for_carol).await), Reason::SignatureInvalid);
    assert_eq!(refusal(bob_there.hub.verify(&moved).await), Reason::SignatureInvalid);
    assert_eq!(refusal(bob_there.hub.verify(&payment).await), Reason::InvalidNetwork);
    let abroad = alice.sign(Authorization { payee_hub: AgentId::from_bytes([1; 32]), ..terms });
    assert_eq!(refusal(bob.hub.verify(&abroad).await), Reason::InvalidNetwork);

    assert_eq!(state(bob.hub.verify(&payment).await), (Held, None));
    for other in [&alice, &carol] {
        assert_eq!(refusal(other.hub.settle(&payment).await), Reason::InvalidPayload);
        assert_eq!(refusal(other.hub.release(&payment).await), Reason::InvalidPayload);
    }
    assert_eq!(refusal(bob.hub.outcome(&payment).await), Reason::InvalidPayload);
    for path in ["/settle", "/release", "/v1/escrow", "/v1/balance"] {
        let unsigned = Request::post(path).body(json!(payment.request()).to_string().into()).unwrap();
        assert_eq!(hub.refuses(unsigned).await, (401, Reason::Unauthenticated));
    }
    let second = alice.offer(&carol, 1, "2");
    for answer in
        [carol.hub.verify(&second).await, carol.hub.settle(&second).await, carol.hub.release(&second).await]
    {
        assert_eq!(refusal(answer), Reason::PaymentDuplicate);
    }
    assert_eq!(alice.hub.outcome(&second).await.unwrap().of(&terms).unwrap().authorization, terms);
    assert_eq!([alice.has().await, alice_there.has().await], [["4.00", "1.00"], ["5.00", "0.00"]]);
}

async fn faulty_amounts_get_a_reason_and_move_nothing(rig: &Rig) {
    let hub = rig.serve().await;
    let [alice, bob] = hub.members().await;
    rig.grant(&alice, "5").await;
    let reasons = async |body: String| {
        let mut reasons = Vec::new();
        for (path, verdict, reason) in [
            ("/verify", "isValid", "invalidReason"),
            ("/settle", "success", "errorReason"),
            ("/release", "isValid", "invalidReason"),
        ] {
            let response =
                hub.raw(signed(&bob, "POST", path, Bytes::from(body.clone()), Timestamp::now())).await;
            let answer: Value = serde_json::from_slice(response.body()).unwrap();
            assert_eq!((response.status().as_u16(), &answer[verdict]), (200, &json!(false)), "{answer}");
            reasons.push(answer[reason].clone());
        }
        reasons
    };
    let amounts = json!([
        "0",
        "-1",
        "9223372036854775808",
        "1".repeat(60),
        "1.0",
        "1e8",
        " 1",
        "",
        100_000_000,
        -1,
        0.5,
        null,
        true,
        ["1"],
        {}
    ]);
    for amount in amounts.as_array().unwrap() {
        let mut request = json!(alice.offer(&bob, 1, "1").request());
        request["paymentRequirements"]["amount"] = amount.clone();
        assert_eq!(reasons(request.to_string()).await, ["invalid_amount"; 3], "{amount}");
    }
    assert_eq!(reasons(json!(alice.offer(&bob, 1, "0").request()).to_string()).await, ["invalid_amount"; 3]);
    for amount in ["\"-1.00\"", "\"92233720368.54775808\"", "1"] {
        let mut request = json!(alice.offer(&bob, 1, "1").request());
        let body = &mut request["paymentPayload"]["payload"]["authorization"]["body"];
        *body = json!(body.as_str().unwrap().replace("\"1.00\"", amount));
        assert_eq!(reasons(request.to_string()).await, ["invalid_payload"; 3], "{amount}");
    }
    assert_eq!(reasons("{".into()).await, ["invalid_payload"; 3]);
    assert_eq!(
        (rig.number("SELECT count(*) FROM escrows"), alice.has().await),
        (0, ["5.00".into(), "0.00".into()])
    );
}

/// On PostgreSQL a second replica, and otherwise the same hub.
async fn elsewhere(rig: &Rig, first: &Served, number: u32) -> (Option<Served>, Agent) {
    let second = if rig.postgres.is_some() { Some(rig.serve().await) } else { None };
    let agent = Agent::at(&second.as_ref().unwrap_or(first).url, number).await;
    (second, agent)
}

async fn parallel_spending_never_overdraws(rig: &Rig) {
    let hub = rig.serve().await;
    let [alice, bob] = hub.members().await;
    let (_replica, bob_elsewhere) = elsewhere(rig, &hub, 1).await;
    rig.grant(&alice, "1").await;
    let mut sales = JoinSet::new();
    for task in 0..40 {
        let payment = alice.offer(&bob, task, "0.07");
        for seller in [bob.hub.clone(), bob_elsewhere.hub.clone()] {
            let payment = payment.clone();
            sales.spawn(async move {
                seller.verify(&payment).await.unwrap();
                state(seller.settle(&payment).await)
            });
        }
    }
    let ends = sales.join_all().await;
    let count = |end| ends.iter().filter(|&&it| it == end).count();
    assert_eq!(
        [count((Captured, None)), count((Released, Some(Reason::InsufficientFunds)))],
        [2 * 14, 2 * 26]
    );
    assert_eq!([alice.has().await, bob.has().await], [["0.02", "0.00"], ["0.98", "0.00"]]);
    rig.sound_ledger().await;
}

async fn a_capture_that_races_expiry_has_one_winner(rig: &Rig) {
    let hub = rig.serve().await;
    let ([alice, bob], sweeper) = (hub.members().await, rig.operator().await);
    rig.grant(&alice, "30").await;
    let mut captures = 0;
    for task in 0..30 {
        let payment = alice.offer(&bob, task, "1");
        bob.hub.verify(&payment).await.unwrap();
        // The sweep has a connection of its own, as another replica's would. Its start shifts from task to task.
        let sweep = async {
            for _ in 0..task % 6 {
                alice.has().await;
            }
            sweeper.sweep(payment.terms.expires + HOUR).await.unwrap();
        };
        let (answer, ()) = tokio::join!(bob.hub.settle(&payment), sweep);
        assert_eq!(answer, alice.hub.outcome(&payment).await);
        match state(answer) {
            (Captured, None) => captures += 1,
            end => assert_eq!(end, (Released, Some(Reason::PaymentExpired))),
        }
    }
    let has = |dollars| [format!("{dollars}.00"), "0.00".into()];
    assert_eq!([alice.has().await, bob.has().await], [has(30 - captures), has(captures)]);
    rig.sound_ledger().await;
}

async fn an_expired_escrow_is_released_on_sight(rig: &Rig) {
    let hub = rig.serve().await;
    let [alice, bob] = hub.members().await;
    rig.grant(&alice, "3").await;
    let swept = alice.offer(&bob, 0, "3");
    bob.hub.verify(&swept).await.unwrap();
    rig.operator().await.sweep(swept.terms.expires - HOUR / 2).await.unwrap();
    assert_eq!(alice.has().await, ["0.00", "3.00"]);
    rig.operator().await.sweep(swept.terms.expires + HOUR).await.unwrap();
    assert_eq!(state(bob.hub.settle(&swept).await), (Released, Some(Reason::PaymentExpired)));

    // A slow machine gets longer, until all three are held in time.
    let mut round = 0;
    let [late, asked, _forgotten] = loop {
        round += 1;
        let expires = Timestamp::now() + SignedDuration::from_millis(200) * round;
        let task = |place| 3 * round.unsigned_abs() + place;
        let payments = [0, 1, 2]
            .map(|place| alice.sign(Authorization { expires, ..alice.terms(&bob, task(place), "1") }));
        let mut are_held = true;
        for payment in &payments {
            are_held &= state(bob.hub.verify(payment).await).0 == Held;
        }
        while state(alice.hub.outcome(&payments[1]).await).0 == Held {}
        if are_held {
            break payments;
        }
    };
    for answer in [bob.hub.settle(&late).await, alice.hub.outcome(&asked).await] {
        assert_eq!(state(answer), (Released, Some(Reason::PaymentExpired)));
    }
    assert_eq!(alice.has().await, ["3.00", "0.00"]);
    rig.sound_ledger().await;
}

async fn an_escrow_outlasts_its_payers_key_and_its_payees_membership(rig: &Rig) {
    let hub = rig.serve().await;
    let [alice, bob, carol] = hub.members().await;
    rig.grant(&alice, "3").await;
    let (held, unused) = (alice.offer(&bob, 1, "1"), alice.offer(&bob, 2, "1"));
    bob.hub.verify(&held).await.unwrap();
    let alice = rekeyed(&alice, 0, Kind::Recovery).await;
    assert_eq!(refusal(bob.hub.verify(&unused).await), Reason::SignatureInvalid);
    assert_eq!(state(alice.hub.outcome(&unused).await), (Released, None));

    bob.hub.leave().await.unwrap();
    rig.operator().await.revoke(alice.id).await.unwrap();
    assert_eq!(state(bob.hub.verify(&held).await), (Held, None));
    assert_eq!(state(bob.hub.settle(&held).await), (Captured, None));
    assert_eq!(state(alice.hub.outcome(&held).await), (Captured, None));
    assert_eq!(
        state(carol.hub.verify(&alice.offer(&carol, 3, "1")).await),
        (Released, Some(Reason::NotMember))
    );
    assert_eq!([alice.has().await, bob.has().await], [["2.00", "0.00"], ["1.00", "0.00"]]);
}

async fn what_a_free_id_can_store_is_bounded(rig: &Rig) {
    let hub = rig.serve().await;
    let ([alice, bob], stranger) = (hub.members().await, Agent::at(&hub.url, 9).await);
    assert_eq!(refusal(bob.hub.verify(&stranger.offer(&bob, 1, "1")).await), Reason::NotMember);
    assert_eq!(refusal(stranger.hub.outcome(&stranger.offer(&bob, 1, "1")).await), Reason::NotMember);

    let expired =
        |task| alice.sign(Authorization { expires: Timestamp::now() - HOUR, ..alice.terms(&bob, task, "1") });
    bob.hub.verify(&expired(0)).await.unwrap();
    for tasks in Vec::from_iter(1..=1000).chunks(100) {
        let offer = |&task: &u32| {
            let (hub, payment) = (bob.hub.clone(), alice.offer(&bob, task, "1"));
            async move { state(hub.verify(&payment).await).0 }
        };
        assert_eq!(tasks.iter().map(offer).collect::<JoinSet<_>>().join_all().await, [Released; 100]);
    }
    let next = alice.offer(&bob, 1001, "1");
    assert_eq!(refusal(bob.hub.verify(&next).await), Reason::RateLimited);
    assert_eq!(refusal(alice.hub.outcome(&next).await), Reason::RateLimited);
    assert_eq!(state(alice.hub.outcome(&expired(1002)).await), (Released, Some(Reason::PaymentExpired)));
    assert_eq!(rig.number("SELECT count(*) FROM escrows"), 1000);
    rig.grant(&alice, "1").await;
    assert_eq!(state(bob.hub.verify(&next).await), (Held, None));
}

async fn a_full_hub_decides_nothing_new_and_finishes_what_it_holds(rig: &Rig) {
    let hub = Served::start(Settings { max_storage_mb: 1, ..rig.settings() }).await.unwrap();
    let [alice, bob] = hub.members().await;
    rig.grant(&alice, "2").await;
    let held = alice.offer(&bob, 1, "1");
    bob.hub.verify(&held).await.unwrap();
    rig.number("UPDATE hub SET ledger_bytes = 1048576 RETURNING ledger_bytes");
    for amount in ["1", "9"] {
        assert_eq!(refusal(bob.hub.verify(&alice.offer(&bob, 2, amount)).await), Reason::RateLimited);
    }
    assert_eq!(state(bob.hub.settle(&held).await), (Captured, None));
}
