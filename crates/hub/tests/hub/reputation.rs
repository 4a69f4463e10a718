//! Reviews and lists of endorsements.

use std::sync::Arc;

use jiff::{SignedDuration, Timestamp};
use proxenos_net::{Dialer, HubClient, Member};
use proxenos_proto::Reason;
use proxenos_proto::bytes::Id;
use proxenos_proto::history::{Anchor, History, Kind};
use proxenos_proto::hub::{Endorsed, Endorsements, LATEST_REVIEWS, MAX_REVIEW, Review, Reviewed, Tally};
use proxenos_proto::merkle::Hash;
use proxenos_proto::signed::Signed;
use proxenos_proto::version::V1;
use proxenos_proto::wire::{Effect, Receipt, State, Transcript};
use serde_json::json;

use crate::agent::{Agent, refusal};
use crate::directory::{profile, publication};
use crate::rig::Rig;

on_both!(
    each_reviewer_counts_once_and_each_task_has_one_review,
    a_faulty_review_changes_nothing,
    reviews_outlast_leaving_and_keys_but_a_stolen_key_makes_none,
    what_a_member_stores_and_what_is_served_are_bounded,
    a_later_list_replaces_an_earlier_one,
    a_faulty_list_changes_nothing,
);

const DAY: SignedDuration = SignedDuration::from_hours(24);

fn receipt(requester: &Agent, provider: &Agent, task: u8) -> Receipt {
    let said = Transcript { count: 1, root: Hash::ZERO };
    let fields = json!({
        "v": 1, "task": Id([task; 16]), "requester": requester.id, "provider": provider.id,
        "key": provider.history.key(), "time": Timestamp::now(), "state": State::Completed, "effect": Effect::Ok,
        "asked": said, "answered": said, "journal": { "epoch": 1, "seq": 1 },
    });
    serde_json::from_str(&fields.to_string()).unwrap()
}

pub fn draft(reviewer: &Agent, provider: &Agent, task: u8, rating: u8) -> Review {
    let receipt = Signed::new(&receipt(reviewer, provider, task), &provider.key);
    Review { v: V1, key: reviewer.history.key(), time: Timestamp::now(), rating, text: "a\0".into(), receipt }
}

pub async fn post(reviewer: &Agent, review: &Review) -> Result<(), Reason> {
    reviewer.hub.review(&Signed::new(review, &reviewer.key)).await.map_err(|error| error.reason)
}

/// The tally, and the reviews verified with nothing but the hub's one answer.
pub async fn served(provider: &Agent) -> (Tally, Vec<Reviewed>) {
    let answer = provider.hub.reviews(provider.id).await.unwrap();
    let history = History::verify(answer.history).unwrap();
    let latest = answer.latest.into_iter();
    let latest =
        latest.map(|one| one.review.verify(&History::verify(one.history).unwrap(), &history).unwrap());
    (answer.tally, latest.collect())
}

/// The member `number` under its next key, of which the hub is told.
pub async fn rekeyed(agent: &Agent, number: u32, kind: Kind) -> Agent {
    let (seed, index) = (Agent::seed(number), agent.history.events().len() as u32);
    let (key, next) = (seed.key(index), seed.key(index + 1).verifying_key().into());
    let head = Anchor { epoch: 1, size: index.into(), root: Hash::ZERO };
    let history = agent.history.continued(kind, &key, next, head, Timestamp::now()).unwrap();
    let member = Arc::new(Member::fixed(history.clone(), key.clone()));
    let hub = HubClient::new(Dialer::new(|_| None).into(), agent.hub.url(), agent.hub.id(), member);
    let agent = Agent { id: agent.id, history, key, hub };
    agent.join("agent").await.unwrap();
    agent
}

async fn each_reviewer_counts_once_and_each_task_has_one_review(rig: &Rig) {
    let hub = rig.serve().await;
    let [alice, bob, carol] = hub.members().await;
    bob.hub.publish(&publication(&bob, &profile(&bob, "bob", Some("counts")), &[])).await.unwrap();
    let (empty, late) = (rig.totals().await, draft(&alice, &bob, 3, 1));
    let first = draft(&alice, &bob, 1, 5);
    for review in [&first, &first, &draft(&alice, &bob, 2, 4), &late, &first] {
        assert_eq!(post(&alice, review).await, Ok(()));
    }
    assert_eq!(post(&carol, &draft(&carol, &bob, 1, 1)).await, Ok(()));
    // A second receipt for the task makes no room for a second review.
    for second in [draft(&alice, &bob, 1, 1), Review { text: "b".into(), ..first }] {
        assert_eq!(post(&alice, &second).await, Err(Reason::AlreadyReviewed));
    }
    let (tally, latest) = served(&bob).await;
    assert_eq!((tally, tally.mean()), (Tally { reviewers: 2, count: 4, sum: 5 }, Some(2.5)));
    let latest: Vec<_> = latest.iter().map(|review| (review.reviewer, review.rating)).collect();
    assert_eq!(latest, [(carol.id, 1), (alice.id, 4)]);
    assert_eq!(alice.hub.search("", false, None).await.unwrap().agents[0].tally, Some(tally));

    rig.operator().await.revoke(alice.id).await.unwrap();
    assert_eq!(served(&bob).await.0, Tally { reviewers: 1, count: 1, sum: 1 });
    rig.operator().await.revoke(carol.id).await.unwrap();
    assert_eq!(served(&bob).await, Default::default());
    assert_eq!(rig.totals().await.directory_bytes, empty.directory_bytes);
}

async fn a_faulty_review_changes_nothing(rig: &Rig) {
    let hub = rig.serve().await;
    let [alice, bob, carol] = hub.members().await;
    let stranger = Agent::at(&hub.url, 9).await;
    let (good, now, before) = (draft(&alice, &bob, 1, 3), Timestamp::now(), rig.totals().await);
    let with = |receipt, by: &Agent| Review { receipt: Signed::new(&receipt, &by.key), ..good.clone() };
    let honest = || receipt(&alice, &bob, 1);
    let old = with(Receipt { time: now - DAY * 31, ..honest() }, &bob);
    let mut padded = json!(good.receipt);
    padded["body"] = format!("{}{}", good.receipt.text(), " ".repeat(MAX_REVIEW)).into();
    let padded = Review { receipt: serde_json::from_value(padded).unwrap(), ..good.clone() };
    for (by, review, reason) in [
        (&alice, Review { rating: 0, ..good.clone() }, Reason::ReviewInvalid),
        (&alice, Review { rating: 6, ..good.clone() }, Reason::ReviewInvalid),
        (&alice, Review { text: "é".repeat(501), ..good.clone() }, Reason::ReviewInvalid),
        (&alice, Review { time: now + DAY, ..good.clone() }, Reason::ClockSkew),
        (&alice, Review { time: now - DAY * 30, ..old.clone() }, Reason::ReviewInvalid),
        (&alice, old, Reason::ReviewInvalid),
        (&alice, padded, Reason::ReviewInvalid),
        (&alice, with(honest(), &alice), Reason::SignatureInvalid),
        (&alice, with(Receipt { key: alice.history.key(), ..honest() }, &alice), Reason::SignerMismatch),
        (&alice, draft(&alice, &alice, 1, 5), Reason::ReviewInvalid),
        (&alice, draft(&alice, &stranger, 1, 5), Reason::PeerUnknown),
        (&carol, good.clone(), Reason::SignatureInvalid),
        (&carol, Review { key: carol.history.key(), ..good.clone() }, Reason::SignerMismatch),
        (&stranger, draft(&stranger, &bob, 1, 5), Reason::NotMember),
    ] {
        assert_eq!(post(by, &review).await, Err(reason), "{review:?}");
    }
    assert_eq!((rig.totals().await, served(&bob).await), (before, Default::default()));
    let just_in_time = with(Receipt { time: now - DAY * 29, ..honest() }, &bob);
    assert_eq!(post(&alice, &Review { text: "é".repeat(500), ..just_in_time }).await, Ok(()));
}

async fn reviews_outlast_leaving_and_keys_but_a_stolen_key_makes_none(rig: &Rig) {
    let hub = rig.serve().await;
    let [alice, bob] = hub.members().await;
    let [first, second, third, fourth] = [1, 2, 3, 4].map(|task| draft(&alice, &bob, task, 1));
    assert_eq!(post(&alice, &first).await, Ok(()));
    bob.hub.leave().await.unwrap();
    assert_eq!(post(&alice, &second).await, Ok(()));
    let bob = rekeyed(&bob, 1, Kind::Rotation).await;
    assert_eq!(post(&alice, &third).await, Ok(()));
    assert!(!served(&bob).await.1[0].key_stolen);

    let (thief, alice) = (alice.clone(), rekeyed(&alice, 0, Kind::Recovery).await);
    assert_eq!(post(&thief, &fourth).await, Err(Reason::KeyReplaced));
    assert_eq!(refusal(alice.hub.review(&Signed::new(&fourth, &thief.key)).await), Reason::ReviewInvalid);
    assert!(served(&bob).await.1[0].key_stolen);

    let bob = rekeyed(&bob, 1, Kind::Recovery).await;
    let key = alice.history.key();
    assert_eq!(post(&alice, &Review { key, ..fourth }).await, Err(Reason::ReviewInvalid));
    assert_eq!(post(&alice, &Review { key, ..first }).await, Ok(()));
    assert_eq!(post(&alice, &draft(&alice, &bob, 5, 2)).await, Ok(()));
    alice.hub.leave().await.unwrap();
    bob.hub.publish(&publication(&bob, &profile(&bob, "bob", None), &[])).await.unwrap();
    assert_eq!(bob.hub.look_up(bob.id).await.unwrap().tally, Some(Tally { reviewers: 1, count: 4, sum: 2 }));
}

async fn what_a_member_stores_and_what_is_served_are_bounded(rig: &Rig) {
    let hub = rig.serve().await;
    let [alice, bob, others @ ..] = hub.members::<{ LATEST_REVIEWS + 2 }>().await;
    for task in 0..100 {
        assert_eq!(post(&alice, &draft(&alice, &bob, task, 1)).await, Ok(()));
    }
    assert_eq!(post(&alice, &draft(&alice, &bob, 100, 1)).await, Err(Reason::ReviewInvalid));
    for other in &others {
        assert_eq!(post(other, &draft(other, &bob, 0, 5)).await, Ok(()));
    }
    let (tally, latest) = served(&bob).await;
    assert_eq!(tally, Tally { reviewers: 11, count: 110, sum: 51 });
    assert!(latest.iter().map(|review| review.reviewer).eq(others.iter().rev().map(|other| other.id)));
}

fn list(publisher: &Agent, label: &str, issued: Timestamp) -> Endorsements {
    let agents = vec![Endorsed { id: publisher.hub.id(), label: label.into() }];
    let (publisher, key) = (publisher.id, publisher.history.key());
    Endorsements { v: V1, publisher, key, issued, expires: issued + DAY, agents }
}

async fn publish(publisher: &Agent, list: &Endorsements) -> Result<(), Reason> {
    publisher.hub.endorse(&Signed::new(list, &publisher.key)).await.map_err(|error| error.reason)
}

async fn list_of(publisher: &Agent) -> Option<Endorsements> {
    let served = publisher.hub.endorsements(publisher.id).await.unwrap();
    Some(served.list?.verify(&History::verify(served.history).unwrap()).unwrap().list)
}

async fn a_later_list_replaces_an_earlier_one(rig: &Rig) {
    let hub = rig.serve().await;
    let ([alice], now) = (hub.members().await, Timestamp::now());
    let (old, new) = (list(&alice, "old", now - DAY / 2), list(&alice, "new\0", now));
    for (published, outcome, kept) in [
        (&old, Ok(()), &old),
        (&new, Ok(()), &new),
        (&new, Ok(()), &new),
        (&old, Err(Reason::EndorsementsInvalid), &new),
    ] {
        assert_eq!((publish(&alice, published).await, list_of(&alice).await.as_ref()), (outcome, Some(kept)));
    }
    let (thief, alice) = (alice.clone(), rekeyed(&alice, 0, Kind::Recovery).await);
    let stolen = Signed::new(&list(&thief, "thief", Timestamp::now()), &thief.key);
    assert_eq!(refusal(alice.hub.endorse(&stolen).await), Reason::EndorsementsInvalid);
    let (bytes, earlier) = (rig.totals().await.directory_bytes, list(&alice, "recovered", old.issued));
    assert_eq!((publish(&alice, &earlier).await, list_of(&alice).await), (Ok(()), Some(earlier)));
    alice.hub.leave().await.unwrap();
    assert_eq!(list_of(&alice).await, None);
    assert!(rig.totals().await.directory_bytes < bytes);
}

async fn a_faulty_list_changes_nothing(rig: &Rig) {
    let hub = rig.serve().await;
    let ([alice, bob], now) = (hub.members().await, Timestamp::now());
    let good = list(&alice, "good", now);
    let twice = [&good.agents[..], &good.agents].concat();
    let endorsed = |n: u32| Endorsed {
        id: proxenos_proto::identity::AgentId::from_bytes(Hash::of(&[&n.to_be_bytes()]).0),
        label: "x".repeat(64),
    };
    let many = |count| Endorsements { agents: (0..count).map(endorsed).collect(), ..good.clone() };
    for (faulty, reason) in [
        (list(&alice, "", now), Reason::EndorsementsInvalid),
        (list(&alice, &"x".repeat(65), now), Reason::EndorsementsInvalid),
        (list(&alice, "early", now + DAY), Reason::ClockSkew),
        (list(&bob, "forged", now), Reason::SignatureInvalid),
        (many(1001), Reason::EndorsementsInvalid),
        (Endorsements { publisher: bob.id, ..good.clone() }, Reason::SignerMismatch),
        (Endorsements { expires: now + DAY * 367, ..good.clone() }, Reason::EndorsementsInvalid),
        (Endorsements { agents: twice, ..good.clone() }, Reason::EndorsementsInvalid),
    ] {
        assert_eq!(publish(&alice, &faulty).await, Err(reason));
    }
    assert_eq!((list_of(&alice).await, list_of(&bob).await), (None, None));
    assert_eq!(publish(&alice, &many(1000)).await, Ok(()));
}
