//! What bounds a sender, a mailbox and the whole hub.

use jiff::Timestamp;
use proxenos_hub::{QuotaChange, Settings};
use proxenos_proto::bytes::Id;
use proxenos_proto::wire::CHUNK;
use proxenos_proto::{Reason, Result};
use tokio::task::JoinSet;

use crate::agent::{SMALL, envelope};
use crate::rig::{Rig, Served, signed};

on_both!(
    nobody_can_fill_anothers_share,
    a_share_is_bounded_in_bytes_too,
    the_defaults_hold_a_long_absence,
    files_and_strangers_leave_storage_for_known_peers,
);

/// How often `attempt` succeeds before it is refused, and why it is.
async fn until_refused(attempt: impl AsyncFn(u32) -> Result<()>) -> (u32, Reason) {
    for count in 0..1000 {
        if let Err(error) = attempt(count).await {
            return (count, error.reason);
        }
    }
    panic!("it is never refused");
}

async fn nobody_can_fill_anothers_share(rig: &Rig) {
    let hub = rig.serve().await;
    let [bob, senders @ ..] = hub.members::<10>().await;
    rig.operator()
        .await
        .quota(bob.id, QuotaChange { envelopes: Some(64), ..Default::default() })
        .await
        .unwrap();
    for (is_known, shares) in [(false, [2, 2, 2, 2, 2, 2, 2, 2, 0]), (true, [16, 16, 16, 16, 0, 0, 0, 0, 0])]
    {
        for (sender, share) in senders.iter().zip(shares) {
            let pass = is_known.then(|| bob.pass_for(sender));
            let send = async |mark| sender.send(&bob, mark, pass.as_ref()).await;
            assert_eq!(until_refused(send).await, (share, Reason::MailboxFull));
        }
    }
    senders[0].send(&bob, 0, None).await.expect("a repeat needs no room");
    assert_eq!(bob.drain().await.len(), 80);
    senders[8].send(&bob, 0, None).await.unwrap();
}

async fn a_share_is_bounded_in_bytes_too(rig: &Rig) {
    let hub = rig.serve().await;
    let [alice, bob] = hub.members().await;
    rig.operator()
        .await
        .quota(bob.id, QuotaChange { mail_bytes: Some(1 << 20), ..Default::default() })
        .await
        .unwrap();
    let send = async |mark| alice.hub.send(envelope(bob.id, mark, 8 << 10), None).await;
    assert_eq!(until_refused(send).await, (4, Reason::MailboxFull));
    let full =
        hub.raw(signed(&alice, "POST", "/v1/mail", envelope(bob.id, 4, SMALL), Timestamp::now())).await;
    assert!(full.status() == 429 && full.headers().contains_key("retry-after"));
    rig.operator().await.quota(bob.id, QuotaChange { reset: true, ..Default::default() }).await.unwrap();
    send(4).await.unwrap();
}

async fn the_defaults_hold_a_long_absence(rig: &Rig) {
    let hub = rig.serve().await;
    let [alice, bob] = hub.members().await;
    let mut senders = JoinSet::new();
    for first in (0..11_000).step_by(250) {
        let (alice, bob, pass) = (alice.clone(), bob.clone(), (first >= 1000).then(|| bob.pass_for(&alice)));
        senders.spawn(async move {
            for mark in first..first + 250 {
                alice.send(&bob, mark, pass.as_ref()).await.unwrap();
            }
        });
    }
    senders.join_all().await;
    let mut marks = bob.drain().await;
    assert!(marks[10_000..].iter().all(|&mark| mark < 1000));
    marks.sort_unstable();
    assert_eq!(marks, Vec::from_iter(0..11_000));
}

async fn files_and_strangers_leave_storage_for_known_peers(rig: &Rig) {
    let hub = Served::start(Settings { max_storage_mb: 8, ..rig.settings() }).await.unwrap();
    let ([alice, bob], file) = (hub.members().await, Id([1; 16]));
    let size = CHUNK - 4096;
    let put = async |index| alice.hub.put_chunk(file, index, vec![0; size].into()).await;
    assert_eq!(until_refused(put).await, (5, Reason::StorageFull));
    for (pass, fitting) in [(None, 2), (Some(bob.pass_for(&alice)), 1)] {
        let send = async |mark| alice.hub.send(envelope(bob.id, mark, size), pass.as_ref()).await;
        assert_eq!(until_refused(send).await, (fitting, Reason::StorageFull));
    }
    bob.hub.delete_file(file).await.unwrap();
    put(0).await.unwrap();
}
