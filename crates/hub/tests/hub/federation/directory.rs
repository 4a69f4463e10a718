//! Cards, withdrawals, key histories and reviews.

use std::sync::atomic::{AtomicUsize, Ordering};

use jiff::Timestamp;
use proxenos_proto::Reason;
use proxenos_proto::history::Kind;
use proxenos_proto::hub::{Profile, Tally};
use proxenos_proto::wire::SKEW;
use serde_json::{Value, json};

use super::{Puppet, Site, until};
use crate::agent::{Agent, refusal};
use crate::directory::{profile, publication};
use crate::reputation::{draft, post, rekeyed, served};
use crate::rig::Rig;

on_both!(
    cards_and_withdrawals_travel_one_hop,
    a_new_member_is_found_without_the_feed,
    a_recovery_reaches_the_other_hub,
    a_peer_can_neither_forge_nor_go_back_nor_speak_for_a_member,
    reviews_travel_and_go_with_their_reviewer_or_peer,
    only_a_named_hub_with_its_current_key_is_heard,
);

async fn cards_and_withdrawals_travel_one_hop(rig: &Rig) {
    let (other, third) = (rig.another(), Rig::new(None));
    let ([near, far], beyond) = (Site::pair(rig, &other, "0").await, Site::open(&third).await);
    tokio::join!(far.add(&beyond, "0"), beyond.add(&far, "0"));
    let (alice, bob, carol) = (near.member(0).await, far.member(1).await, beyond.member(2).await);
    until("the middle hub has both cards", async || bob.finds("words").await.len() == 2).await;
    let dave = far.member(3).await;
    until("the cards of the peer's own members arrive", async || alice.finds("words").await.len() >= 2).await;
    assert_eq!(
        (alice.finds("words").await.len(), refusal(alice.hub.look_up(carol.id).await)),
        (2, Reason::PeerUnknown)
    );
    assert_eq!(refusal(alice.send(&carol, 1, Some(&carol.pass_for(&alice))).await), Reason::PeerUnknown);

    bob.offer_card(None).await;
    until("the card is taken back", async || alice.finds("").await == [dave.id]).await;
    assert_eq!(alice.hub.look_up(bob.id).await.unwrap().verify().unwrap().profile.card, None);
    bob.hub.leave().await.unwrap();
    far.operator.revoke(dave.id).await.unwrap();
    for gone in [&bob, &dave] {
        until("the agent is gone", async || alice.hub.look_up(gone.id).await.is_err()).await;
        assert_eq!(refusal(alice.send(gone, 1, None).await), Reason::PeerUnknown);
    }
    far.member(1).await;
    until("it is back", async || alice.finds("").await == [bob.id]).await;

    near.operator.remove_peer(far.id).await.unwrap();
    assert_eq!((alice.finds("").await, rig.number("SELECT directory_bytes FROM peers")), (vec![], 0));
    near.add(&far, "0").await;
    until("the feed is taken anew", async || alice.finds("").await == [bob.id]).await;
}

async fn a_new_member_is_found_without_the_feed(rig: &Rig) {
    let other = rig.another();
    let [near, far] = Site::pair(rig, &other, "0").await;
    far.cut("/v1/peer/changes");
    until("the feed is cut", async || near.peer().await.trouble.is_some_and(|it| it.contains("502"))).await;
    let (alice, bob) = (near.member(0).await, far.member(1).await);
    // A busy machine may take longer over a question than a look-up waits.
    until("it is looked up", async || alice.hub.look_up(bob.id).await.is_ok()).await;
    let contact = alice.hub.look_up(bob.id).await.unwrap().verify().unwrap();
    assert!(contact.key(Timestamp::now()).is_ok());
}

async fn a_recovery_reaches_the_other_hub(rig: &Rig) {
    let other = rig.another();
    let [near, far] = Site::pair(rig, &other, "0").await;
    let (alice, bob, carol, _) =
        (near.member(0).await, far.member(1).await, far.member(2).await, near.member(2).await);
    until("the peer's members are known", async || near.peer().await.agents == 2).await;
    let before = alice.collect(&[], 0).await.unwrap().key_changes;
    for (number, stolen) in [(1, &bob), (2, &carol)] {
        let recovered = rekeyed(stolen, number, Kind::Recovery).await;
        until("the history arrives", async || {
            alice.hub.history(stolen.id).await.unwrap() == recovered.history
        })
        .await;
        assert_eq!(refusal(alice.hub.look_up(stolen.id).await), Reason::PeerUnknown);
    }
    assert!(alice.collect(&[], 0).await.unwrap().key_changes >= before + 2);
    assert_eq!(refusal(alice.send(&bob, 1, Some(&bob.pass_for(&alice))).await), Reason::PassInvalid);
    assert_eq!(refusal(Agent::at(alice.hub.url(), 1).await.join("thief").await), Reason::KeyReplaced);
}

async fn a_peer_can_neither_forge_nor_go_back_nor_speak_for_a_member(rig: &Rig) {
    let other = Rig::new(None);
    let [near, far] = Site::pair(rig, &other, "0").await;
    let (alice, bob, carol) = (near.member(0).await, far.member(1).await, near.member(2).await);
    let [dave, erin, banned] =
        [Agent::at(&far.url, 3).await, Agent::at(&far.url, 4).await, Agent::at(&far.url, 5).await];
    near.operator.revoke(banned.id).await.unwrap();
    until("the honest card arrives", async || alice.hub.look_up(bob.id).await.is_ok()).await;

    let member = |agent: &Agent, signer: &Agent, shift: i32, text| {
        let fresh = profile(agent, "agent", Some(text));
        let signed =
            publication(signer, &Profile { issued: fresh.issued + SKEW / 2 * shift, ..fresh }, &[]).profile;
        json!({ "number": 1_u64 << 60, "history": agent.history, "news": { "member": { "profile": signed, "keys": [] } } })
    };
    let changes = [
        member(&bob, &bob, -2, "false"),
        member(&carol, &carol, 1, "false"),
        json!({ "number": 1, "history": alice.history, "news": "revoked" }),
        json!({ "number": 1, "history": bob.history, "news": "left" }),
        json!({ "number": 1, "history": [], "news": "left" }),
        member(&dave, &erin, 0, "false"),
        member(&banned, &banned, 0, "false"),
        member(&erin, &erin, 0, "last"),
    ];
    let told = AtomicUsize::new(0);
    far.rewrite(move |path, answer| {
        if path == "/v1/peer/changes" && told.fetch_add(1, Ordering::Relaxed) < 3 {
            *answer = json!({ "changes": changes, "next": 1 }).to_string().into();
        }
    });
    far.member(6).await;
    until("the page has been taken", async || alice.finds("last").await == [erin.id]).await;
    assert_eq!(alice.finds("false").await, []);
    let honest = alice.finds("counts").await;
    assert!(
        honest.contains(&bob.id) && honest.contains(&carol.id) && carol.finds("").await.contains(&alice.id)
    );
    alice.send(&carol, 1, None).await.unwrap();
    assert_eq!(
        (carol.drain().await, refusal(alice.send(&banned, 1, None).await)),
        (vec![1], Reason::PeerUnknown)
    );
}

async fn reviews_travel_and_go_with_their_reviewer_or_peer(rig: &Rig) {
    let other = rig.another();
    let [near, far] = Site::pair(rig, &other, "0").await;
    let (alice, bob, carol, dave) =
        (near.member(0).await, far.member(1).await, far.member(2).await, near.member(3).await);
    until("the provider is known", async || alice.hub.look_up(bob.id).await.is_ok()).await;
    for (reviewer, task, rating) in [(&alice, 1, 1), (&alice, 2, 5), (&carol, 3, 2), (&dave, 4, 4)] {
        post(reviewer, &draft(reviewer, &bob, task, rating)).await.unwrap();
    }
    // A reviewer's own change then comes after its review.
    alice.offer_card(None).await;
    let all = Tally { reviewers: 3, count: 4, sum: 11 };
    until("both hubs count all", async || {
        served(&bob).await.0 == all && alice.hub.look_up(bob.id).await.unwrap().tally == Some(all)
    })
    .await;
    assert_eq!((served(&bob).await.1.len(), alice.hub.reviews(bob.id).await.unwrap().latest.len()), (3, 3));

    near.operator.revoke(alice.id).await.unwrap();
    until("a revoked one's go", async || served(&bob).await.0 == Tally { reviewers: 2, count: 2, sum: 6 })
        .await;
    far.operator.remove_peer(near.id).await.unwrap();
    assert_eq!(served(&bob).await.0, Tally { reviewers: 1, count: 1, sum: 2 });
    assert_eq!(other.number("SELECT directory_bytes FROM peers"), 0);
}

async fn only_a_named_hub_with_its_current_key_is_heard(rig: &Rig) {
    let other = Rig::new(None);
    let (near, far) = (Site::open(rig).await, Site::open(&other).await);
    let ask =
        async |puppet: &Puppet| puppet.call("agent", json!({ "agent": far.id }).to_string().into()).await;
    assert_eq!(
        refusal(near.operator.add_peer(near.id, far.url.clone(), Default::default()).await),
        Reason::Usage
    );
    assert_eq!(refusal(near.operator.remove_peer(far.id).await), Reason::PeerUnknown);

    near.add(&far, "0").await;
    let is_refused = async || near.peer().await.trouble.is_some_and(|it| it.contains("has not added"));
    until("peering is mutual", is_refused).await;
    far.add(&near, "0").await;
    let (alice, bob) = (near.member(0).await, far.member(1).await);
    until("the peer answers", async || near.peer().await.trouble.is_none()).await;

    let rotated = far.operator.rotate(other.settings().key_file, Kind::Recovery).await.unwrap();
    let sql = format!("SELECT count(*) FROM peers WHERE signer = '{}'", rotated.key());
    until("the new key is pinned", async || {
        alice.offer_card(None).await;
        rig.number(&sql) == 1
    })
    .await;
    until("the recipient is known", async || bob.send(&alice, 1, None).await.is_ok()).await;
    until("mail goes on", async || alice.drain().await == [1]).await;

    assert_eq!(refusal(ask(&Puppet::at(&near).await).await), Reason::NotMember);
    let old = Puppet::peer_of(&near).await;
    assert_eq!(ask(&old).await, Ok(Value::Null));
    let new = Puppet(rekeyed(&old.0, 99, Kind::Recovery).await);
    assert_eq!((ask(&new).await, refusal(ask(&old).await)), (Ok(Value::Null), Reason::KeyReplaced));
    near.operator.remove_peer(new.0.id).await.unwrap();
    assert_eq!(refusal(ask(&new).await), Reason::NotMember);
}
