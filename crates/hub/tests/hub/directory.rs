//! Publishing, looking up and searching.

use jiff::Timestamp;
use proxenos_proto::Reason;
use proxenos_proto::hub::{Card, CardSkill, KEY_DAYS, MAX_PAGE, MAX_PROFILE, Profile, Publication};
use proxenos_proto::identity::AgentId;
use proxenos_proto::signed::Signed;
use proxenos_proto::version::V1;
use proxenos_proto::wire::{Day, DayKey, LIFETIME, OpeningKey, SKEW};

use crate::agent::{Agent, refusal};
use crate::rig::Rig;

on_both!(
    the_latest_publication_is_served_as_it_was_signed,
    a_faulty_publication_changes_nothing,
    a_search_takes_every_word_as_plain_text,
    pages_are_bounded_and_miss_nobody,
);

pub fn profile(agent: &Agent, name: &str, description: Option<&str>) -> Profile {
    let skill = |text: &str| CardSkill {
        id: "word-count".into(),
        description: text.into(),
        price_usd: Default::default(),
    };
    let (now, card) = (Timestamp::now(), description.map(|text| Card { skills: vec![skill(text)] }));
    Profile { v: V1, agent: agent.id, issued: now, expires: now + LIFETIME, name: name.into(), card }
}

pub fn publication(agent: &Agent, profile: &Profile, keys: &[DayKey]) -> Publication {
    let keys = keys.iter().map(|key| Signed::new(key, &agent.key)).collect();
    Publication { history: agent.history.events().to_vec(), profile: Signed::new(profile, &agent.key), keys }
}

pub fn day_keys(agent: AgentId, count: u32) -> Vec<DayKey> {
    let (today, key) = (Day::of(Timestamp::now()), OpeningKey([1; 32].into()).public());
    (0..count).map(|later| DayKey { v: V1, agent, day: Day(today.0 + later), key: key.clone() }).collect()
}

async fn the_latest_publication_is_served_as_it_was_signed(rig: &Rig) {
    let hub = rig.serve().await;
    let [alice, bob] = hub.members().await;
    assert_eq!(refusal(bob.hub.look_up(alice.id).await), Reason::PeerUnknown);
    let (keys, new) = (day_keys(alice.id, KEY_DAYS + 2), profile(&alice, "new\0", Some("counts\0")));
    let old = Profile { issued: new.issued - SKEW, ..profile(&alice, "old", None) };
    for (published, keys, served) in [(&old, &[][..], &old), (&new, &keys, &new), (&old, &[], &new)] {
        alice.hub.publish(&publication(&alice, published, keys)).await.unwrap();
        let contact = bob.hub.look_up(alice.id).await.unwrap().verify().unwrap();
        assert_eq!((&contact.profile, contact.key(Timestamp::now()).is_ok()), (served, served == &new));
    }
}

async fn a_faulty_publication_changes_nothing(rig: &Rig) {
    let hub = rig.serve().await;
    let [alice, bob] = hub.members().await;
    let (good, keys) = (profile(&alice, "alice", None), day_keys(alice.id, 1));
    let own = |profile: Profile| publication(&alice, &profile, &[]);
    let forged = publication(&bob, &good, &keys);
    for (faulty, reason) in [
        (publication(&bob, &profile(&bob, "bob", None), &[]), Reason::SignerMismatch),
        (own(profile(&bob, "bob", None)), Reason::SignerMismatch),
        (publication(&alice, &good, &day_keys(bob.id, 1)), Reason::SignerMismatch),
        (Publication { profile: forged.profile, ..own(good.clone()) }, Reason::SignatureInvalid),
        (Publication { keys: forged.keys, ..own(good.clone()) }, Reason::SignatureInvalid),
        (Publication { history: Vec::new(), ..own(good.clone()) }, Reason::HistoryInvalid),
        (publication(&alice, &good, &[keys[0].clone(), keys[0].clone()]), Reason::MessageMalformed),
        (publication(&alice, &good, &day_keys(alice.id, KEY_DAYS + 3)), Reason::RequestTooLarge),
        (own(profile(&alice, &"n".repeat(257), None)), Reason::RequestTooLarge),
        (own(profile(&alice, "alice", Some(&"d".repeat(MAX_PROFILE)))), Reason::RequestTooLarge),
        (own(Profile { issued: good.issued + SKEW * 2, ..good.clone() }), Reason::ClockSkew),
    ] {
        assert_eq!(refusal(alice.hub.publish(&faulty).await), reason);
    }
    assert_eq!(rig.number("SELECT count(*) FROM listings"), 0);
}

async fn a_search_takes_every_word_as_plain_text(rig: &Rig) {
    let hub = rig.serve().await;
    let [alice, bob, carol, dave] = hub.members().await;
    for (agent, profile) in [
        (&alice, profile(&alice, "Élodie", Some("Translates Straße names, 100% ΟΔΟΣ"))),
        (&bob, profile(&bob, "Bob", Some("translates C++"))),
        (&carol, profile(&carol, "Carol translates", None)),
        (&dave, Profile { expires: Timestamp::now(), ..profile(&dave, "Dave", Some("translates")) }),
    ] {
        agent.hub.publish(&publication(agent, &profile, &[])).await.unwrap();
    }
    let find = async |query: &str, include_uncarded| {
        let page = alice.hub.search(query, include_uncarded, None).await.unwrap();
        let mut names =
            Vec::from_iter(page.agents.into_iter().map(|listing| listing.verify().unwrap().profile.name));
        names.sort();
        names.join(", ")
    };
    assert_eq!(find("TRANSLATES", true).await, "Bob, Carol translates, Élodie");
    for (query, names) in [
        ("", "Bob, Élodie"),
        ("word-count  translates", "Bob, Élodie"),
        ("éLODIE STRASSE οδος", "Élodie"),
        ("%", "Élodie"),
        ("c++", "Bob"),
        (&bob.id.to_string(), "Bob"),
        ("translates nothing", ""),
        ("b_b", ""),
        ("' OR 1=1 -- \0 \\", ""),
    ] {
        assert_eq!(find(query, false).await, names, "{query}");
    }
    assert_eq!(refusal(alice.hub.search(&"a ".repeat(33), false, None).await), Reason::RequestTooLarge);
}

async fn pages_are_bounded_and_miss_nobody(rig: &Rig) {
    let hub = rig.serve().await;
    let members = hub.members::<80>().await;
    for (number, agent) in members.iter().enumerate() {
        let description = if number < 12 { "large ".repeat(60_000) } else { "small".into() };
        agent
            .hub
            .publish(&publication(agent, &profile(agent, "agent", Some(&description)), &[]))
            .await
            .unwrap();
    }
    for (query, expected) in [("small", [MAX_PAGE, 68 - MAX_PAGE]), ("large", [11, 1])] {
        let first = members[0].hub.search(query, false, None).await.unwrap();
        let second = members[0].hub.search(query, false, first.next).await.unwrap();
        assert_eq!(([first.agents.len(), second.agents.len()], second.next), (expected, None));
        assert!(
            second
                .agents
                .iter()
                .all(|listing| first.agents.iter().all(|seen| seen.history != listing.history))
        );
    }
}
