//! The hub as a witness of journals.

use std::sync::Arc;

use jiff::Timestamp;
use proxenos_net::{Dialer, HubClient, Member};
use proxenos_proto::Reason;
use proxenos_proto::checkpoint::Checkpoint;
use proxenos_proto::history::{Anchor, Kind};
use proxenos_proto::hub::AddHead;
use proxenos_proto::merkle::{self, Frontier, Hash, consistency};

use crate::agent::Agent;
use crate::rig::Rig;

on_both!(
    a_head_is_cosigned_only_if_it_extends_the_last,
    of_heads_that_race_one_wins,
    a_conflict_is_kept_as_evidence,
    a_thief_cannot_stand_in_the_way_of_the_next_key,
);

/// The head of a journal of `size` records that all say `word`, with the proof from `old`.
fn head(agent: &Agent, epoch: u32, word: &str, old: u64, size: u64) -> AddHead {
    let (leaf, mut tree) = (Hash::leaf(word.as_bytes()), Frontier::default());
    let subtrees: Vec<_> = (0..size).map(|_| tree.push(leaf)).collect();
    let stored = |n: u64| Ok::<_, ()>((leaf, subtrees[n as usize - 1]));
    let checkpoint = Checkpoint { id: agent.id, epoch, size, root: merkle::span(0..size, stored).unwrap() };
    AddHead {
        old,
        proof: consistency::proof(old, size, stored).unwrap(),
        checkpoint: checkpoint.sign(&agent.key),
    }
}

/// The size that was cosigned.
async fn show(agent: &Agent, head: AddHead) -> Result<u64, Reason> {
    let cosigned = agent.hub.add_head(&head).await.map_err(|error| error.reason)?;
    let checked = cosigned.verify(&agent.history).unwrap();
    assert_eq!(checked.witness, agent.hub.id());
    Ok(checked.head.size)
}

/// The key, epoch and size of each head.
async fn held(agent: &Agent) -> Vec<(usize, u32, u64)> {
    let heads = agent.hub.testimony(&agent.history).await.unwrap().heads;
    heads.iter().map(|held| (held.key.index, held.head.epoch, held.head.size)).collect()
}

async fn a_head_is_cosigned_only_if_it_extends_the_last(rig: &Rig) {
    let served = rig.serve().await;
    let [alice, bob] = served.members().await;
    for (shown, outcome) in [
        (head(&alice, 1, "a", 0, 5), Ok(5)),
        (head(&alice, 1, "a", 5, 11), Ok(11)),
        (head(&alice, 1, "a", 11, 11), Ok(11)),
        (head(&alice, 1, "a", 5, 12), Err(Reason::WitnessAhead)),
        (head(&alice, 1, "a", 0, 5), Err(Reason::WitnessAhead)),
        (head(&alice, 1, "a", 11, 5), Err(Reason::RequestMalformed)),
        (head(&alice, 1, "b", 11, 12), Err(Reason::HeadMismatch)),
        (head(&bob, 1, "a", 11, 12), Err(Reason::SignatureInvalid)),
        (head(&alice, 3, "c", 0, 1), Ok(1)),
        (head(&alice, 1, "a", 11, 12), Err(Reason::WitnessAhead)),
        (head(&alice, 2, "b", 0, 1), Err(Reason::WitnessAhead)),
    ] {
        assert_eq!(show(&alice, shown).await, outcome);
    }
    alice.hub.leave().await.unwrap();
    assert_eq!(show(&alice, head(&alice, 3, "c", 1, 2)).await, Err(Reason::NotMember));
    served.stop().await;
    let again = rig.serve().await;
    assert_eq!(held(&Agent::at(&again.url, 0).await).await, [(0, 1, 11), (0, 3, 1)]);
}

async fn of_heads_that_race_one_wins(rig: &Rig) {
    let one = rig.serve().await;
    let replica = if rig.postgres.is_some() { Some(rig.serve().await) } else { None };
    let other = replica.as_ref().unwrap_or(&one);
    let (here, there) = (Agent::joined(&one.url, 0).await, Agent::at(&other.url, 0).await);
    let mut old = 0;
    for _ in 0..10 {
        let (short, long) = (head(&here, 1, "a", old, old + 1), head(&here, 1, "a", old, old + 2));
        old = match tokio::join!(show(&here, short), show(&there, long)) {
            (Ok(size), Err(Reason::WitnessAhead)) | (Err(Reason::WitnessAhead), Ok(size)) => size,
            both => panic!("{both:?}"),
        };
        assert_eq!(held(&here).await, [(0, 1, old)]);
    }
}

async fn a_conflict_is_kept_as_evidence(rig: &Rig) {
    let served = rig.serve().await;
    let [alice] = served.members().await;
    show(&alice, head(&alice, 1, "a", 0, 5)).await.unwrap();
    let behind = Checkpoint::read(&head(&alice, 1, "a", 0, 3).checkpoint).unwrap();
    let contest = AddHead { old: 0, proof: Vec::new(), checkpoint: behind.contest(1, &alice.key) };
    for rival in [head(&alice, 1, "b", 5, 5), contest] {
        assert_eq!(show(&alice, rival.clone()).await, Err(Reason::JournalForked));
        let (epoch, conflict) = alice.hub.testimony(&alice.history).await.unwrap().conflict.unwrap();
        assert_eq!((epoch, conflict.rival), (1, rival.checkpoint));
    }
    assert_eq!(show(&alice, head(&alice, 1, "a", 5, 6)).await, Ok(6));
}

async fn a_thief_cannot_stand_in_the_way_of_the_next_key(rig: &Rig) {
    let served = rig.serve().await;
    let [thief] = served.members().await;
    for epoch in 1..=256 {
        show(&thief, head(&thief, epoch, "a", 0, 9)).await.unwrap();
    }
    assert_eq!(show(&thief, head(&thief, 257, "a", 0, 9)).await, Err(Reason::StorageFull));

    let (key, next) = (Agent::seed(0).key(1), Agent::seed(0).key(2).verifying_key().into());
    let anchor = Anchor { epoch: 2, size: 1, root: Hash::ZERO };
    let history = thief.history.continued(Kind::Recovery, &key, next, anchor, Timestamp::now()).unwrap();
    let member = Arc::new(Member::fixed(history.clone(), key.clone()));
    let hub = HubClient::new(Dialer::new(|_| None).into(), &served.url, thief.hub.id(), member);
    let owner = Agent { id: thief.id, history, key, hub };
    assert_eq!(show(&owner, head(&owner, 2, "b", 0, 2)).await, Ok(2));
    assert_eq!(show(&thief, head(&thief, 256, "a", 9, 10)).await, Err(Reason::KeyReplaced));
    assert_eq!(held(&owner).await.last(), Some(&(1, 2, 2)));
}
