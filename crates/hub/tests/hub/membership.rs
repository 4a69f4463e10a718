//! Joining, leaving, and the operator's say.

use std::sync::Arc;

use data_encoding::BASE64;
use ed25519_dalek::Signer;
use jiff::{SignedDuration, Timestamp};
use proxenos_hub::{Operator, Settings, Standing};
use proxenos_net::{Dialer, HubClient, Member};
use proxenos_proto::Reason;
use proxenos_proto::bytes::Id;
use proxenos_proto::history::History;
use proxenos_proto::hub::{Join, MAX_WAIT_SECONDS};
use proxenos_proto::key::DidKey;
use proxenos_proto::merkle::Hash;
use serde_json::json;

use crate::agent::{Agent, refusal};
use crate::directory::{profile, publication};
use crate::rig::{Rig, Served, signed};

on_both!(
    a_closed_hub_waits_for_its_operator,
    those_who_wait_are_bounded,
    leaving_forgets_all_but_the_admission,
    a_replayed_leave_or_join_does_nothing,
    revoking_takes_effect_at_once,
    a_history_is_only_ever_extended,
    a_history_outlasts_a_membership_and_anyone_can_extend_it,
    a_client_tells_a_hub_that_missed_its_change_of_key,
    a_change_of_key_that_is_refused_changes_nothing,
);

async fn a_closed_hub_waits_for_its_operator(rig: &Rig) {
    let settings = Settings { open: false, ..rig.settings() };
    let operator = Operator::open_or_create(&settings.database).await.unwrap();
    let hub = Served::start(settings).await.unwrap();
    let (alice, bob) = (Agent::at(&hub.url, 0).await, Agent::at(&hub.url, 1).await);
    for _ in 0..2 {
        assert_eq!(refusal(alice.join("alice").await), Reason::AdmissionPending);
    }
    assert_eq!(refusal(alice.collect(&[], 0).await), Reason::NotMember);
    let pending = operator.agents(Standing::Pending).await.unwrap();
    assert_eq!(Vec::from_iter(pending.iter().map(|agent| (agent.id, &*agent.name))), [(alice.id, "alice")]);

    assert_eq!(operator.admit(alice.id).await.unwrap(), Standing::Member);
    assert_eq!(operator.admit(bob.id).await.unwrap(), Standing::Admitted);
    bob.join("bob").await.unwrap();
    bob.join("bob").await.unwrap();
    alice.send(&bob, 1, None).await.unwrap();
    let status = operator.status().await.unwrap();
    assert_eq!((status.id, status.pending, status.totals.members), (Some(alice.hub.id()), 0, 2));
}

async fn those_who_wait_are_bounded(rig: &Rig) {
    let hub = Served::start(Settings { max_members: 2, ..rig.settings() }).await.unwrap();
    let [alice, _] = hub.members().await;
    for number in 2..1004 {
        assert_eq!(refusal(Agent::at(&hub.url, number).await.join("late").await), Reason::AdmissionPending);
    }
    alice.join("still a member").await.unwrap();
    let pending = rig.operator().await.agents(Standing::Pending).await.unwrap();
    assert_eq!((pending.len(), pending[0].id), (1000, Agent::at(&hub.url, 4).await.id));
    hub.stop().await;

    let hub = Served::start(Settings { open: false, ..rig.settings() }).await.unwrap();
    let asker = Agent::at(&hub.url, 2).await;
    while refusal(asker.join("again").await) != Reason::RateLimited {}
    Agent::joined(&hub.url, 0).await;
}

async fn leaving_forgets_all_but_the_admission(rig: &Rig) {
    let hub = rig.serve().await;
    let ([alice, bob], file) = (hub.members().await, Id([1; 16]));
    let before = rig.totals().await;
    alice.hub.publish(&publication(&alice, &profile(&alice, "alice", None), &[])).await.unwrap();
    alice.hub.put_chunk(file, 0, "chunk".into()).await.unwrap();
    bob.send(&alice, 1, None).await.unwrap();
    for agent in [&alice, &alice, &Agent::at(&hub.url, 9).await] {
        agent.hub.leave().await.unwrap();
    }
    assert_eq!(refusal(alice.collect(&[], 0).await), Reason::NotMember);
    assert_eq!(refusal(bob.hub.look_up(alice.id).await), Reason::PeerUnknown);
    assert_eq!(refusal(bob.send(&alice, 2, Some(&alice.pass_for(&bob))).await), Reason::PeerUnknown);
    assert_eq!(refusal(bob.hub.chunk(file, 0).await), Reason::FileUnavailable);
    hub.stop().await;

    let hub = Served::start(Settings { open: false, ..rig.settings() }).await.unwrap();
    assert!(Agent::joined(&hub.url, 0).await.drain().await.is_empty());
    assert_eq!(rig.totals().await, before);
}

async fn a_replayed_leave_or_join_does_nothing(rig: &Rig) {
    let hub = rig.serve().await;
    let ([alice], earlier) = (hub.members().await, Timestamp::now() - SignedDuration::from_mins(1));
    alice.send(&alice, 1, None).await.unwrap();
    assert_eq!(hub.raw(signed(&alice, "POST", "/v1/leave", "", earlier)).await.status(), 204);
    assert_eq!(alice.drain().await, [1]);

    alice.hub.leave().await.unwrap();
    let join =
        serde_json::to_vec(&Join { history: alice.history.events().to_vec(), name: "alice".into() }).unwrap();
    assert_eq!(
        hub.refuses(signed(&alice, "POST", "/v1/join", join, earlier)).await,
        (403, Reason::NotMember)
    );
    assert_eq!(rig.totals().await.members, 0);
}

async fn revoking_takes_effect_at_once(rig: &Rig) {
    let hub = rig.serve().await;
    let ([alice, bob], operator) = (hub.members().await, rig.operator().await);
    alice.hub.put_chunk(Id([1; 16]), 0, "chunk".into()).await.unwrap();
    let revoke = async {
        // By the time of this answer, the request before it waits.
        bob.drain().await;
        operator.revoke(alice.id).await.unwrap();
    };
    assert_eq!(refusal(tokio::join!(alice.collect(&[], MAX_WAIT_SECONDS), revoke).0), Reason::NotMember);
    assert_eq!(refusal(alice.send(&bob, 1, None).await), Reason::NotMember);
    alice.hub.leave().await.unwrap();
    assert_eq!(refusal(alice.join("alice").await), Reason::AdmissionPending);
    let status = operator.status().await.unwrap();
    assert_eq!((status.pending, status.totals.members, status.totals.file_bytes), (0, 1, 0));

    operator.admit(alice.id).await.unwrap();
    alice.join("alice").await.unwrap();
}

async fn a_history_is_only_ever_extended(rig: &Rig) {
    let hub = rig.serve().await;
    let [alice, bob] = hub.members().await;
    alice.hub.publish(&publication(&alice, &profile(&alice, "alice", None), &[])).await.unwrap();
    let (renewed, forked) = (rotated(&alice, 1), rotated(&alice, 2));
    let impostor = Agent { hub: alice.hub.clone(), ..renewed.clone() };
    assert_eq!(refusal(impostor.join("alice").await), Reason::Unauthenticated);
    assert_eq!(
        refusal(Agent { hub: bob.hub.clone(), ..alice.clone() }.join("alice").await),
        Reason::Unauthenticated
    );

    renewed.join("alice").await.unwrap();
    assert_eq!(
        [refusal(forked.join("alice").await), refusal(alice.join("alice").await)],
        [Reason::HistoryForked; 2]
    );
    assert_eq!(refusal(alice.collect(&[], 0).await), Reason::KeyReplaced);
    assert_eq!(refusal(bob.send(&alice, 1, Some(&alice.pass_for(&bob))).await), Reason::PassInvalid);
    assert_eq!(refusal(bob.hub.look_up(alice.id).await), Reason::PeerUnknown);
    bob.send(&alice, 2, Some(&renewed.pass_for(&bob))).await.unwrap();
    assert_eq!(renewed.drain().await, [2]);
}

async fn a_history_outlasts_a_membership_and_anyone_can_extend_it(rig: &Rig) {
    let hub = rig.serve().await;
    let [alice, bob] = hub.members().await;
    let (renewed, stranger) = (rotated(&alice, 1), Agent::at(&hub.url, 9).await);
    alice.hub.leave().await.unwrap();
    assert_eq!(stranger.hub.history(alice.id).await.unwrap(), alice.history);
    for _ in 0..2 {
        stranger.hub.extend_history(&renewed.history).await.unwrap();
        assert_eq!(bob.collect(&[], 0).await.unwrap().key_changes, 1);
    }
    assert_eq!(bob.hub.history(alice.id).await.unwrap(), renewed.history);
    for (history, reason) in [
        (&alice.history, Reason::KeyReplaced),
        (&rotated(&alice, 2).history, Reason::HistoryForked),
        (&stranger.history, Reason::PeerUnknown),
    ] {
        assert_eq!(refusal(bob.hub.extend_history(history).await), reason);
    }
    assert_eq!(refusal(alice.join("thief").await), Reason::HistoryForked);
    renewed.join("alice").await.unwrap();
}

async fn a_client_tells_a_hub_that_missed_its_change_of_key(rig: &Rig) {
    let hub = rig.serve().await;
    let [alice] = hub.members().await;
    assert_eq!(rotated(&alice, 1).collect(&[], 0).await.unwrap().key_changes, 1);
    assert_eq!(refusal(alice.send(&alice, 1, None).await), Reason::KeyReplaced);
}

async fn a_change_of_key_that_is_refused_changes_nothing(rig: &Rig) {
    let hub = rig.serve().await;
    let [alice, bob] = hub.members().await;
    let (renewed, history) = (rotated(&alice, 1), || bob.hub.history(alice.id));
    rig.number("UPDATE hub SET file_bytes = 1000000000000 RETURNING id");
    assert_eq!(refusal(bob.hub.extend_history(&renewed.history).await), Reason::StorageFull);
    assert_eq!(refusal(renewed.join("alice").await), Reason::StorageFull);
    let listing = publication(&renewed, &profile(&renewed, "alice", None), &[]);
    assert_eq!(refusal(alice.hub.publish(&listing).await), Reason::StorageFull);

    rig.number("UPDATE hub SET file_bytes = 0 RETURNING id");
    rig.operator().await.revoke(alice.id).await.unwrap();
    assert_eq!(refusal(renewed.join("alice").await), Reason::AdmissionPending);
    assert_eq!(history().await.unwrap(), alice.history);
    assert_eq!(bob.collect(&[], 0).await.unwrap().key_changes, 0);
}

/// The first member, with its second key. Each `size` gives another branch of its history.
fn rotated(agent: &Agent, size: u64) -> Agent {
    let key = Agent::seed(0).key(1);
    let event = json!({
        "v": 1, "index": 1, "kind": "rotation", "time": Timestamp::now(), "key": DidKey::from(key.verifying_key()),
        "next": Hash::ZERO, "prev": Hash(*agent.id.as_bytes()), "head": { "epoch": 1, "size": size, "root": Hash::ZERO },
    });
    let signature = key.sign(format!("proxenos/key-event/v1\n{event}").as_bytes()).to_bytes();
    let events =
        json!([agent.history.events()[0], { "event": event.to_string(), "sig": BASE64.encode(&signature) }]);
    let history = History::verify(serde_json::from_value(events).unwrap()).unwrap();
    let member = Arc::new(Member::fixed(history.clone(), key.clone()));
    let hub = HubClient::new(Dialer::new(|_| None).into(), agent.hub.url(), agent.hub.id(), member);
    Agent { id: agent.id, history, key, hub }
}
