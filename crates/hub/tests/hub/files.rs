//! Chunks.

use bytes::Bytes;
use jiff::Timestamp;
use proxenos_hub::QuotaChange;
use proxenos_proto::Reason;
use proxenos_proto::bytes::Id;
use proxenos_proto::wire::{LIFETIME, MAX_CHUNKS, MAX_SEALED_CHUNK, SKEW};

use crate::agent::{Agent, refusal};
use crate::rig::Rig;

const FILE: Id = Id([1; 16]);

on_both!(a_file_is_its_first_uploaders_and_anyones_who_knows_its_name, tiny_chunks_count_and_expire);

fn chunk(filler: u8) -> Bytes {
    vec![filler; MAX_SEALED_CHUNK].into()
}

async fn a_file_is_its_first_uploaders_and_anyones_who_knows_its_name(rig: &Rig) {
    let hub = rig.serve().await;
    let ([alice, bob], outsider) = (hub.members().await, Agent::at(&hub.url, 9).await);
    assert!(outsider.hub.stored(FILE).await.unwrap().chunks.is_empty());
    for (index, filler) in [(MAX_CHUNKS - 1, 1), (0, 2), (0, 3)] {
        alice.hub.put_chunk(FILE, index, chunk(filler)).await.unwrap();
    }
    assert_eq!(refusal(bob.hub.put_chunk(FILE, 1, chunk(0)).await), Reason::AlreadyExists);
    assert_eq!(refusal(outsider.hub.put_chunk(Id([2; 16]), 0, chunk(0)).await), Reason::NotMember);
    assert_eq!(refusal(alice.hub.put_chunk(FILE, MAX_CHUNKS, chunk(0)).await), Reason::FilesTooLarge);
    let oversized = vec![0; MAX_SEALED_CHUNK + 1].into();
    assert_eq!(refusal(alice.hub.put_chunk(FILE, 1, oversized).await), Reason::RequestTooLarge);
    assert_eq!(rig.totals().await.file_bytes, 2 * MAX_SEALED_CHUNK as u64);

    assert_eq!(outsider.hub.stored(FILE).await.unwrap().chunks, [0, MAX_CHUNKS - 1]);
    assert!(outsider.hub.chunk(FILE, 0).await.unwrap() == chunk(2));
    assert_eq!(refusal(outsider.hub.chunk(FILE, 1).await), Reason::FileUnavailable);
    for _ in 0..2 {
        outsider.hub.delete_file(FILE).await.unwrap();
        assert_eq!(refusal(outsider.hub.chunk(FILE, 0).await), Reason::FileUnavailable);
        assert_eq!(rig.totals().await.file_bytes, 0);
    }
}

async fn tiny_chunks_count_and_expire(rig: &Rig) {
    let hub = rig.serve().await;
    let ([alice], operator) = (hub.members().await, rig.operator().await);
    operator.quota(alice.id, QuotaChange { file_bytes: Some(1 << 20), ..Default::default() }).await.unwrap();
    for index in 0..64 {
        alice.hub.put_chunk(FILE, index, "x".into()).await.unwrap();
    }
    assert_eq!(refusal(alice.hub.put_chunk(FILE, 64, "x".into()).await), Reason::StorageFull);

    operator.sweep(Timestamp::now() + LIFETIME - SKEW).await.unwrap();
    assert_eq!(alice.hub.stored(FILE).await.unwrap().chunks.len(), 64);
    operator.sweep(Timestamp::now() + LIFETIME).await.unwrap();
    assert_eq!((rig.totals().await.file_bytes, rig.number("SELECT count(*) FROM files")), (0, 0));
    alice.hub.put_chunk(FILE, 64, "x".into()).await.unwrap();
}

#[tokio::test]
async fn sqlite_bounds_its_wal_and_reuses_space() {
    let rig = Rig::new(None);
    let hub = rig.serve().await;
    let [alice] = hub.members().await;
    let mib = |name| std::fs::metadata(rig.path(name)).unwrap().len() >> 20;
    for round in 0..3 {
        for index in 0..30 {
            alice.hub.put_chunk(FILE, index, chunk(round)).await.unwrap();
            assert!(mib("hub/hub.db-wal") < 24);
        }
        alice.hub.delete_file(FILE).await.unwrap();
    }
    assert!(mib("hub/hub.db") < 33);
}
