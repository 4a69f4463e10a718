//! Mail and files.

use std::cell::RefCell;

use bytes::Bytes;
use jiff::Timestamp;
use proxenos_hub::QuotaChange;
use proxenos_proto::Reason;
use proxenos_proto::bytes::Id;
use proxenos_proto::hub::{Batch, Call, Proof};
use proxenos_proto::identity::Did;
use proxenos_proto::wire::{LIFETIME, MAX_ENVELOPE, MAX_SEALED_CHUNK};
use serde_json::json;

use super::{Puppet, Site, until};
use crate::agent::{Agent, SMALL, envelope, refusal};
use crate::rig::Rig;

on_both!(
    a_peer_that_comes_back_gets_its_mail_in_its_lanes,
    a_full_mailbox_holds_up_no_other,
    the_queue_is_bounded_and_expires,
    the_known_lane_takes_the_signature_of_a_holder,
    files_are_fetched_and_deleted_where_they_are,
);

/// A member of each hub, and the first knows of the second.
async fn acquainted(near: &Site<'_>, far: &Site<'_>, number: u32) -> (Agent, Agent) {
    let (alice, bob) = (near.member(0).await, far.member(number).await);
    until("the recipient is known", async || alice.hub.look_up(bob.id).await.is_ok()).await;
    (alice, bob)
}

async fn a_peer_that_comes_back_gets_its_mail_in_its_lanes(rig: &Rig) {
    let other = rig.another();
    let [mut near, mut far] = Site::pair(rig, &other, "0").await;
    let (alice, bob) = acquainted(&near, &far, 1).await;
    far.stop().await;
    let pass = bob.pass_for(&alice);
    for (mark, pass) in [(1, None), (2, Some(&pass)), (2, Some(&pass)), (3, None)] {
        alice.send(&bob, mark, pass).await.unwrap();
    }
    alice.hub.send(envelope(bob.id, 4, MAX_ENVELOPE), Some(&pass)).await.unwrap();
    assert!(alice.hub.look_up(bob.id).await.is_ok());
    assert_eq!(near.peer().await.envelopes, 4);

    near.stop().await;
    tokio::join!(near.start(), far.start());
    // On PostgreSQL, a second replica shares the work.
    let _replica = if rig.postgres.is_some() { Some(rig.serve().await) } else { None };
    until("the queue is empty", async || near.peer().await.envelopes == 0).await;
    assert_eq!(far.member(1).await.drain().await, [2, 4, 1, 3]);
    assert_eq!((rig.totals().await.mail_bytes, rig.number("SELECT count(*) FROM parcel_sums")), (0, 0));
}

async fn a_full_mailbox_holds_up_no_other(rig: &Rig) {
    let other = Rig::new(None);
    let [near, far] = Site::pair(rig, &other, "0").await;
    let ((alice, bob), (_, carol)) = (acquainted(&near, &far, 1).await, acquainted(&near, &far, 2).await);
    // One stranger then has room for one envelope.
    far.operator.quota(bob.id, QuotaChange { envelopes: Some(32), ..QuotaChange::default() }).await.unwrap();
    for (to, mark) in [(&bob, 1), (&bob, 2), (&bob, 3), (&carol, 4)] {
        alice.send(to, mark, None).await.unwrap();
    }
    until("the last arrives", async || carol.drain().await == [4]).await;
    until("two wait", async || near.peer().await.envelopes == 2).await;
    let got = RefCell::new(Vec::new());
    until("all arrive", async || {
        let marks = bob.drain().await;
        got.borrow_mut().extend(marks);
        (1..=3).all(|mark| got.borrow().contains(&mark))
    })
    .await;
}

async fn the_queue_is_bounded_and_expires(rig: &Rig) {
    let other = Rig::new(None);
    let [near, far] = Site::pair(rig, &other, "0").await;
    let ((alice, bob), (_, carol)) = (acquainted(&near, &far, 1).await, acquainted(&near, &far, 2).await);
    far.cut("/v1/peer/mail");
    alice.send(&bob, 1, None).await.unwrap();
    // The recipient's share is the one whose key begins with `to`.
    rig.number("UPDATE parcel_sums SET envelopes = 6250 WHERE length(share) = 34 RETURNING envelopes");
    assert_eq!(refusal(alice.send(&bob, 2, None).await), Reason::MailboxFull);
    alice.send(&bob, 3, Some(&bob.pass_for(&alice))).await.unwrap();
    alice.send(&carol, 4, None).await.unwrap();
    near.operator.sweep(Timestamp::now() + LIFETIME).await.unwrap();
    assert_eq!((near.peer().await.envelopes, rig.totals().await.mail_bytes), (0, 0));

    alice.send(&carol, 5, None).await.unwrap();
    assert_eq!(near.operator.remove_peer(far.id).await.unwrap().envelopes, 0);
}

async fn the_known_lane_takes_the_signature_of_a_holder(rig: &Rig) {
    let near = Site::open(rig).await;
    let (puppet, alice, bob, carol) =
        (Puppet::peer_of(&near).await, near.member(0).await, near.member(1).await, near.member(2).await);
    near.operator.revoke(carol.id).await.unwrap();
    let (grant, for_another) = (bob.pass_for(&alice), alice.pass_for(&bob));
    let parcel = |mark, signed_mark, key, signer, pass| {
        let (call, [sent, signed]) = (
            Call { hub: puppet.0.id, method: "POST", path: "/v1/mail" },
            [mark, signed_mark].map(|mark| envelope(bob.id, mark, SMALL)),
        );
        let signed = if mark == signed_mark { &sent } else { &signed };
        let proof = Proof::new(key, signer, call, signed, Timestamp::now()).to_string();
        (mark.into(), [format!("{}\n", json!({ "proof": proof, "pass": pass })).as_bytes(), &sent].concat())
    };
    let (holder, other_holder) = (grant.holder(), for_another.holder());
    let as_holder = Did::Key(holder.verifying_key().into());
    let mail = vec![
        parcel(1, 1, &puppet.0.key, as_holder, Some(&grant.pass)),
        parcel(2, 9, &holder, as_holder, Some(&grant.pass)),
        parcel(3, 3, &other_holder, as_holder, Some(&for_another.pass)),
        parcel(4, 4, &puppet.0.key, Did::Agent(alice.id), None),
        parcel(5, 5, &carol.key, Did::Agent(carol.id), None),
        (6, b"no parcel".into()),
        parcel(7, 7, &holder, as_holder, Some(&grant.pass)),
    ];
    assert_eq!(
        puppet.call("mail", Batch { mail, ..Batch::default() }.encode()).await,
        Ok(json!({ "later": [] }))
    );
    assert_eq!(rig.number("SELECT count(*) FROM mail WHERE lane = 0"), 1);
    // The peer has taken neither the member's share nor its envelope's id.
    alice.send(&bob, 4, None).await.unwrap();
    assert_eq!(bob.drain().await, [7, 1, 2, 3, 4, 4]);
}

async fn files_are_fetched_and_deleted_where_they_are(rig: &Rig) {
    let other = Rig::new(None);
    let [near, far] = Site::pair(rig, &other, "0").await;
    let (alice, bob, chunk) =
        (near.member(0).await, far.member(1).await, Bytes::from(vec![7; MAX_SEALED_CHUNK]));
    for (file, owner, reader) in [(Id([1; 16]), &alice, &bob), (Id([2; 16]), &bob, &alice)] {
        assert_eq!(refusal(reader.hub.chunk(file, 0).await), Reason::FileUnavailable);
        owner.hub.put_chunk(file, 0, chunk.clone()).await.unwrap();
        assert_eq!(reader.hub.chunk(file, 0).await.unwrap(), chunk);
        assert_eq!(refusal(reader.hub.chunk(file, 1).await), Reason::FileUnavailable);
        reader.hub.delete_file(file).await.unwrap();
        assert_eq!(owner.hub.stored(file).await.unwrap().chunks, [0; 0]);
    }

    let file = Id([3; 16]);
    bob.hub.put_chunk(file, 0, chunk).await.unwrap();
    far.cut("/v1/peer/locate");
    assert_eq!(refusal(alice.hub.chunk(file, 0).await), Reason::HubUnreachable, "it may not be lost");
    far.cut("");
    far.rewrite(|path, answer| {
        if path == "/v1/peer/locate" {
            *answer = json!({ "proof": "0".repeat(64) }).to_string().into();
        }
    });
    assert_eq!(refusal(alice.hub.chunk(file, 0).await), Reason::FileUnavailable, "its name stays here");
}
