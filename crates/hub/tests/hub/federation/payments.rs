//! Escrow across hubs. The payer is at the far hub, and the payee at the near one.

use bytes::Bytes;
use futures_util::future::join_all;
use hyper::Request;
use jiff::{SignedDuration, Timestamp};
use proxenos_hub::{Clearing, Direction};
use proxenos_proto::Reason;
use proxenos_proto::payment::Escrow::{Captured, Held, Released};
use proxenos_proto::payment::x402::Verified;
use proxenos_proto::payment::{Authorization, Outcome, Settlement};
use proxenos_proto::version::V1;

use super::{Puppet, Site, until};
use crate::agent::{Agent, refusal};
use crate::money::{HOUR, state, usd};
use crate::rig::Rig;

on_both!(
    a_payment_is_made_once_within_the_limit_and_cleared,
    a_capture_that_races_expiry_has_one_winner,
    what_is_left_open_is_reconciled,
    a_lying_or_unlisted_hub_gets_no_credit,
    removing_a_peer_strands_no_escrow,
    only_a_payee_takes_up_credit_and_only_a_held_amount_refuses_others,
);

/// A payer with 30 dollars, and a payee.
async fn market(near: &Site<'_>, far: &Site<'_>) -> (Agent, Agent) {
    let (alice, bob) = (far.member(0).await, near.member(1).await);
    far.rig.grant(&alice, "30").await;
    (alice, bob)
}

/// What the peer owes, and has open, by a ledger that is sound.
async fn books(site: &Site<'_>) -> String {
    let debt = site.rig.sound_ledger().await.peers.first().map(|peer| peer.debt).unwrap_or_default();
    format!("{} {}", debt.owes_usd, debt.open_usd)
}

async fn a_payment_is_made_once_within_the_limit_and_cleared(rig: &Rig) {
    let other = rig.another();
    let [near, far] = Site::pair(rig, &other, "3").await;
    let (alice, bob) = market(&near, &far).await;
    assert!(alice.hub.supported().await.unwrap().reaches(near.id));
    let payments = [1, 2, 3, 4, 5, 6].map(|task| alice.offer(&bob, task, "1"));
    let decided = async |payment| loop {
        match bob.hub.verify(payment).await {
            Err(error) if error.reason == Reason::RateLimited => {}
            answer => return answer,
        }
    };
    let answers = join_all(payments.iter().map(decided)).await;
    let (held, refused): (Vec<_>, Vec<_>) =
        payments.iter().zip(answers).partition(|(_, answer)| answer.is_ok());
    let refused: Vec<_> = refused.into_iter().map(|(_, answer)| refusal(answer)).collect();
    assert_eq!((refused, books(&near).await), (vec![Reason::CreditLimitReached; 3], "0.00 3.00".into()));

    let [paid, also_paid, given_back] = [0, 1, 2].map(|place| held[place].0);
    for answer in join_all([paid, paid, paid, also_paid].map(|payment| bob.hub.settle(payment))).await {
        assert_eq!(state(answer), (Captured, None));
    }
    assert_eq!(state(bob.hub.release(given_back).await), (Released, None));
    assert_eq!(state(bob.hub.settle(given_back).await), (Released, None));
    assert_eq!(bob.hub.release(paid).await, alice.hub.outcome(paid).await);
    assert_eq!([alice.has().await, bob.has().await], [["28.00", "0.00"], ["2.00", "0.00"]]);
    assert_eq!([books(&near).await, books(&far).await], ["2.00 0.00", "-2.00 0.00"]);
    let large = alice.offer(&bob, 7, "3");
    assert_eq!(refusal(bob.hub.verify(&large).await), Reason::CreditLimitReached);

    for (site, hub, direction) in [(&near, far.id, Direction::Received), (&far, near.id, Direction::Paid)] {
        let clearing = Clearing { hub, key: "may".parse().unwrap(), direction, amount_usd: usd("2") };
        for repeated in [false, true] {
            assert_eq!(site.operator.clear(clearing.clone()).await.unwrap().repeated, repeated);
        }
        let other = Clearing { amount_usd: usd("1"), ..clearing.clone() };
        assert_eq!(refusal(site.operator.clear(other).await), Reason::AlreadyExists);
        assert_eq!(
            (books(site).await, site.rig.sound_ledger().await.clearings),
            ("0.00 0.00".into(), vec![clearing])
        );
    }
    assert_eq!(state(bob.hub.verify(&large).await), (Held, None));
}

async fn a_capture_that_races_expiry_has_one_winner(rig: &Rig) {
    let other = Rig::new(None);
    let [near, far] = Site::pair(rig, &other, "30").await;
    let ((alice, bob), mut captures) = (market(&near, &far).await, 0);
    for task in 0..20 {
        let payment = alice.offer(&bob, task, "1");
        bob.hub.verify(&payment).await.unwrap();
        // The sweep's start shifts from task to task.
        let sweep = async {
            for _ in 0..task % 10 {
                alice.has().await;
            }
            far.operator.sweep(payment.terms.expires + HOUR).await.unwrap();
        };
        let (answer, ()) = tokio::join!(bob.hub.settle(&payment), sweep);
        assert_eq!(answer, alice.hub.outcome(&payment).await);
        match state(answer) {
            (Captured, None) => captures += 1,
            end => assert_eq!(end, (Released, Some(Reason::PaymentExpired))),
        }
    }
    assert_eq!(near.peer().await.unpaid_usd, usd(&(20 - captures).to_string()));
    let has = |dollars| [format!("{dollars}.00"), "0.00".into()];
    assert_eq!([alice.has().await, bob.has().await], [has(30 - captures), has(captures)]);
    assert_eq!(
        [books(&near).await, books(&far).await],
        [captures, -captures].map(|owes| format!("{owes}.00 0.00"))
    );
}

async fn what_is_left_open_is_reconciled(rig: &Rig) {
    let other = Rig::new(None);
    let [mut near, far] = Site::pair(rig, &other, "5").await;
    let (alice, bob) = market(&near, &far).await;
    let lost = alice.offer(&bob, 1, "1");
    bob.hub.verify(&lost).await.unwrap();
    far.rewrite(|_, answer| answer.clear());
    assert_eq!(refusal(bob.hub.settle(&lost).await), Reason::HubUnreachable);
    assert_eq!([books(&near).await, books(&far).await], ["0.00 1.00", "-1.00 0.00"]);
    near.stop().await;
    far.rewrite(|_, _| {});
    near.start().await;
    until("the capture is booked", async || books(&near).await == "1.00 0.00").await;
    let bob = near.member(1).await;
    assert_eq!((state(bob.hub.settle(&lost).await), bob.has().await[0].as_str()), ((Captured, None), "1.00"));

    // The provider is never heard of again. A slow machine gets longer to hold the amount in time.
    for round in 2.. {
        let expires = Timestamp::now() + SignedDuration::from_secs(1) * round;
        let forgotten = alice.sign(Authorization { expires, ..alice.terms(&bob, round.unsigned_abs(), "4") });
        if state(bob.hub.verify(&forgotten).await).0 == Held {
            break;
        }
    }
    until("the limit is free again", async || books(&near).await == "1.00 0.00").await;
    assert_eq!(alice.has().await, ["29.00", "0.00"]);
}

async fn a_lying_or_unlisted_hub_gets_no_credit(rig: &Rig) {
    let (other, third) = (Rig::new(None), Rig::new(None));
    let ([near, far], elsewhere) = (Site::pair(rig, &other, "5").await, Site::open(&third).await);
    let ((alice, bob), bob_elsewhere) = (market(&near, &far).await, elsewhere.member(1).await);
    let payment = alice.offer(&bob, 1, "1");
    elsewhere.add(&far, "5").await;
    for hub in [&bob_elsewhere.hub, &alice.hub] {
        assert_eq!(refusal(hub.verify(&payment).await), Reason::InvalidNetwork);
    }
    for (payer, payee) in [(&alice, &bob_elsewhere), (&bob_elsewhere, &bob)] {
        assert_eq!(refusal(payee.hub.verify(&payer.offer(payee, 2, "1")).await), Reason::InvalidNetwork);
    }
    let forged = bob.sign(alice.terms(&bob, 1, "5"));
    assert_eq!(refusal(bob.hub.verify(&forged).await), Reason::SignatureInvalid);
    assert_eq!([books(&near).await, books(&elsewhere).await], ["0.00 0.00"; 2]);

    let (earlier, puppet) = (alice.offer(&bob, 3, "1"), Puppet::peer_of(&far).await);
    for payment in [&earlier, &payment] {
        assert_eq!(state(bob.hub.verify(payment).await), (Held, None));
    }
    let by_third = puppet.call("settle", serde_json::to_vec(&payment.request()).unwrap()).await.unwrap();
    assert_eq!(by_third["invalidReason"], "invalid_network");

    let real = bob.hub.settle(&earlier).await.unwrap();
    let outcome = Outcome {
        v: V1,
        authorization: payment.terms,
        state: Captured,
        time: Timestamp::now(),
        reason: None,
    };
    let (of_far, own) = (real.open().unwrap().1, &puppet.0);
    for lie in [
        real,
        Settlement::new(&outcome, &of_far, &own.key),
        Settlement::new(&outcome, &own.history, &own.key),
    ] {
        let lie = Bytes::from(serde_json::to_vec(&Verified::new(Ok((outcome, lie)))).unwrap());
        far.rewrite(move |_, answer| *answer = lie.clone());
        assert_eq!(refusal(bob.hub.verify(&payment).await), Reason::HubUnreachable);
        assert_eq!(books(&near).await, "1.00 1.00");
    }
    assert_eq!([alice.has().await, bob.has().await], [["28.00", "1.00"], ["1.00", "0.00"]]);
}

async fn removing_a_peer_strands_no_escrow(rig: &Rig) {
    let other = Rig::new(None);
    let [near, far] = Site::pair(rig, &other, "5").await;
    let (alice, bob) = market(&near, &far).await;
    let [paid, given_back, late, later] = [1, 2, 3, 4].map(|task| alice.offer(&bob, task, "1"));
    tokio::try_join!(bob.hub.verify(&paid), bob.hub.verify(&given_back)).unwrap();
    far.operator.remove_peer(near.id).await.unwrap();
    assert_eq!(state(bob.hub.verify(&late).await), (Released, None));
    near.operator.remove_peer(far.id).await.unwrap();
    assert_eq!(refusal(bob.hub.verify(&later).await), Reason::InvalidNetwork);
    assert!(!alice.hub.supported().await.unwrap().reaches(near.id));

    assert_eq!(state(bob.hub.settle(&paid).await), (Captured, None));
    assert_eq!(state(bob.hub.release(&given_back).await), (Released, None));
    assert_eq!([alice.has().await, bob.has().await], [["29.00", "0.00"], ["1.00", "0.00"]]);
    assert_eq!([books(&near).await, books(&far).await], ["1.00 0.00", "-1.00 0.00"]);
}

async fn only_a_payee_takes_up_credit_and_only_a_held_amount_refuses_others(rig: &Rig) {
    let other = Rig::new(None);
    let [near, far] = Site::pair(rig, &other, "5").await;
    let ((alice, bob), carol) = (market(&near, &far).await, near.member(2).await);
    let (forged, real) = (carol.sign(alice.terms(&carol, 1, "5")), alice.offer(&bob, 2, "5"));
    far.cut("/v1/peer/verify");
    let anonymous =
        Request::post("/verify").body(serde_json::to_vec(&real.request()).unwrap().into()).unwrap();
    assert_eq!(near.hub.as_ref().unwrap().refuses(anonymous).await, (401, Reason::Unauthenticated));
    assert_eq!(refusal(carol.hub.verify(&real).await), Reason::InvalidPayload);
    assert_eq!(books(&near).await, "0.00 0.00");

    assert_eq!(refusal(carol.hub.verify(&forged).await), Reason::HubUnreachable);
    assert_eq!(refusal(bob.hub.verify(&real).await), Reason::RateLimited);
    far.cut("");
    until("the forgery is dropped", async || bob.hub.verify(&real).await.is_ok()).await;

    // The peer lets the escrow expire instead of paying.
    far.cut("/v1/peer/settle");
    assert_eq!(refusal(bob.hub.settle(&real).await), Reason::HubUnreachable);
    far.operator.sweep(real.terms.expires + HOUR).await.unwrap();
    until("the operator can see it", async || near.peer().await.unpaid_usd == usd("5")).await;
    assert_eq!(books(&near).await, "0.00 0.00");
}
