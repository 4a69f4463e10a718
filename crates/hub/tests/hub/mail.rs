//! Sending and collecting.

use jiff::{SignedDuration, Timestamp};
use proxenos_proto::Reason;
use proxenos_proto::hub::{Collect, MAX_BATCH_MAIL, MAX_WAIT_SECONDS};
use proxenos_proto::signed::Signed;
use proxenos_proto::wire::{Grant, LIFETIME, MAX_ENVELOPE, Pass, SKEW};
use tokio::task::JoinSet;

use crate::agent::{Agent, Mail, SMALL, envelope, envelope_until, refusal};
use crate::rig::Rig;

on_both!(
    mail_stays_until_its_recipient_is_done_with_it,
    a_repeat_stores_nothing,
    known_peers_come_first_and_batches_are_bounded,
    no_wake_up_is_lost,
    a_pass_works_only_as_it_was_issued,
    mail_expires,
);

async fn mail_stays_until_its_recipient_is_done_with_it(rig: &Rig) {
    let hub = rig.serve().await;
    let [alice, bob] = hub.members().await;
    let sent = envelope(bob.id, 1, SMALL);
    alice.hub.send(sent.clone(), None).await.unwrap();
    let batch = bob.collect(&[], 0).await.unwrap();
    assert_eq!((&batch.mail[0].1[..], batch.more), (&sent[..], false));

    let first = Mail::of(&batch);
    assert_eq!(alice.collect(&first, 0).await.unwrap().mail, []);
    assert_eq!(bob.collect(&[Mail { number: u64::MAX, mark: 0 }], 0).await.unwrap(), batch);
    assert_eq!(bob.collect(&first, 0).await.unwrap().mail, []);

    // A late repeat of the acknowledgement finds its number unused.
    alice.send(&bob, 2, None).await.unwrap();
    assert_eq!(Mail::of(&bob.collect(&first, 0).await.unwrap())[0].mark, 2);
    assert_eq!(bob.drain().await, [2]);
    let totals = rig.totals().await;
    assert_eq!((totals.envelopes, totals.mail_bytes, rig.number("SELECT count(*) FROM waiting")), (0, 0, 0));

    let outsider = Agent::at(&hub.url, 9).await;
    assert_eq!(refusal(outsider.send(&bob, 3, None).await), Reason::NotMember);
    assert_eq!(refusal(outsider.collect(&[], 0).await), Reason::NotMember);
    assert_eq!(refusal(alice.send(&outsider, 3, None).await), Reason::PeerUnknown);
}

async fn a_repeat_stores_nothing(rig: &Rig) {
    let hub = rig.serve().await;
    let [alice, bob, carol] = hub.members().await;
    tokio::try_join!(alice.send(&bob, 1, None), alice.send(&bob, 1, None), carol.send(&bob, 1, None))
        .unwrap();
    assert_eq!(bob.drain().await, [1, 1]);
    alice.send(&bob, 1, None).await.unwrap();
    assert_eq!(bob.drain().await, [1]);
}

async fn known_peers_come_first_and_batches_are_bounded(rig: &Rig) {
    let hub = rig.serve().await;
    let [alice, bob] = hub.members().await;
    let pass = bob.pass_for(&alice);
    for mark in 2..=MAX_BATCH_MAIL as u32 {
        alice.send(&bob, mark, None).await.unwrap();
    }
    for (mark, more) in [(0, false), (1, true)] {
        alice.send(&bob, mark, Some(&pass)).await.unwrap();
        let batch = bob.collect(&[], 0).await.unwrap();
        assert_eq!((batch.mail.len(), batch.more), (MAX_BATCH_MAIL, more));
    }
    assert_eq!(bob.drain().await, Vec::from_iter(0..=MAX_BATCH_MAIL as u32));

    alice.hub.send(envelope(bob.id, 1, MAX_ENVELOPE), None).await.unwrap();
    alice.send(&bob, 2, None).await.unwrap();
    let batch = bob.collect(&[], 0).await.unwrap();
    assert_eq!((batch.mail.len(), batch.mail[0].1.len(), batch.more), (1, MAX_ENVELOPE, true));
    let too_many = Collect { done: vec![1; MAX_BATCH_MAIL + 1], wait_seconds: 0 };
    assert_eq!(refusal(bob.hub.collect(&too_many).await), Reason::RequestTooLarge);
}

/// A wait that misses its mail ends with an empty batch.
async fn no_wake_up_is_lost(rig: &Rig) {
    let hub = rig.serve().await;
    let [alice, recipients @ ..] = hub.members::<5>().await;
    let mut races = JoinSet::new();
    for (alice, recipient) in recipients.map(|recipient| (alice.clone(), recipient)) {
        races.spawn(async move {
            let mut done = Vec::new();
            for mark in 0..50 {
                let both = tokio::try_join!(
                    recipient.collect(&done, MAX_WAIT_SECONDS),
                    alice.send(&recipient, mark, None)
                );
                done = Mail::of(&both.unwrap().0);
                assert_eq!(Vec::from_iter(done.iter().map(|mail| mail.mark)), [mark]);
            }
        });
    }
    races.join_all().await;
}

async fn a_pass_works_only_as_it_was_issued(rig: &Rig) {
    let hub = rig.serve().await;
    let ([bob, carol], alice) = (hub.members().await, Agent::at(&hub.url, 9).await);
    let grant = bob.pass_for(&alice);
    let pass = grant.pass.open(bob.history.key()).unwrap();
    let reissued = |pass: Pass, by: &Agent| Grant { pass: Signed::new(&pass, &by.key), ..grant.clone() };
    for faulty in [
        reissued(pass.clone(), &carol),
        reissued(Pass { expires: Timestamp::now(), ..pass.clone() }, &bob),
        Grant { secret: [7; 32].into(), ..grant.clone() },
        carol.pass_for(&alice),
    ] {
        assert_eq!(refusal(alice.send(&bob, 1, Some(&faulty)).await), Reason::PassInvalid);
    }

    carol.send(&bob, 1, None).await.unwrap();
    alice.send(&bob, 2, Some(&reissued(Pass { known: false, ..pass }, &bob))).await.unwrap();
    alice.send(&bob, 3, Some(&grant)).await.unwrap();
    assert_eq!(bob.drain().await, [3, 1, 2]);
}

async fn mail_expires(rig: &Rig) {
    let hub = rig.serve().await;
    let ([alice, bob], now) = (hub.members().await, Timestamp::now());
    let send = |mark, expires| alice.hub.send(envelope_until(bob.id, mark, SMALL, expires), None);
    assert_eq!(refusal(send(1, now).await), Reason::TaskExpired);
    assert_eq!(refusal(send(1, now + LIFETIME + SKEW * 2).await), Reason::MessageMalformed);

    // One that has expired, and is not yet swept, is neither delivered nor in the way of its successor.
    send(1, now + SKEW).await.unwrap();
    rig.number("UPDATE mail SET expires = 1 RETURNING number");
    assert_eq!(bob.collect(&[], 0).await.unwrap().mail, []);
    send(1, now + LIFETIME).await.unwrap();

    for mark in 2..300 {
        send(mark, now + SKEW).await.unwrap();
    }
    rig.operator().await.sweep(now + SignedDuration::from_hours(1)).await.unwrap();
    let totals = rig.totals().await;
    assert_eq!((totals.envelopes, totals.mail_bytes), (1, SMALL as u64));
    assert_eq!(bob.drain().await, [1]);
}
