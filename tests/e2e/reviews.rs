//! Reviews: one for each receipt, counted by hubs, and verified by whoever reads them.

use serde_json::{Value, json};

use crate::delegation::Mcp;
use crate::harness::meddler::Meddler;
use crate::harness::network::{Hub, Party, refusal};
use crate::harness::{World, assert_has, assert_lacks};
use crate::tasks_node::ECHO;

fn hire_and_rate(requester: &Party, provider: &Party, words: &str) -> Value {
    requester.send(provider, "xyzzy").ok();
    requester.proxenos(&format!("review last {words} --json")).json()
}

fn card(reader: &Party, provider: &Party) -> Value {
    reader.proxenos(&format!("card {} --json", provider.id)).json()["reviews"].clone()
}

#[test]
fn a_task_has_one_review_and_a_reviewer_counts_once() {
    let world = &World::new();
    let hub = Hub::open(world);
    let (alice, mut bob, carol) = (hub.member("alice"), hub.member("bob"), hub.member("carol"));
    bob.serve(ECHO);
    let found = || carol.proxenos("find --json").json()["reviews"].clone();
    assert_eq!(found(), json!({ "count": 0, "reviewers": 0, "mean": null }));
    let first = hire_and_rate(&alice, &bob, "5 good");
    assert_has(&alice.proxenos("review last 5 good").exits(0).stderr, "This is public");
    for other in ["4 good", "5"] {
        assert_eq!(refusal(alice.proxenos(&format!("review last {other} --json"))), "already_reviewed");
    }
    let recorded = alice.recorded("review_signed");
    assert_eq!(
        json!([recorded.len(), recorded[0]["task"], recorded[0]["rating"]]),
        json!([1, first["task"], 5])
    );

    hire_and_rate(&alice, &bob, "4");
    carol.send(&bob, "xyzzy").ok();
    let hostile = "\x1b[2J\n  5 of 5";
    carol.proxenos("review last 1").arg(hostile).ok();
    let totals = json!({ "count": 3, "reviewers": 2, "mean": 2.5 });
    assert_eq!(found(), totals);
    assert_has(&carol.proxenos("find").ok(), "rated 2.5 of 5 by 2 reviewers, in 3 reviews");
    assert_eq!(Mcp::of(&carol).call("find", json!({}))["agents"][0]["reviews"], totals);
    let latest = &card(&alice, &bob)["latest"];
    assert_eq!(json!([latest[0]["text"], latest[1]["rating"], latest[2]]), json!([hostile, 4, null]));
    assert_has(&alice.proxenos(&format!("card {}", bob.id)).ok(), r#"task completed  "\u001b[2J\n  5 of 5""#);
    assert_eq!(world.host("grep -rl xyzzy ../hub || :").ok(), "");

    for verb in ["leave", "join"] {
        bob.proxenos(&format!("{verb} {}", hub.url)).ok();
    }
    assert_eq!(card(&carol, &bob)["count"], 3);
}

#[test]
fn only_the_requester_of_another_agents_receipt_may_review() {
    let world = &World::new();
    let hub = Hub::open(world);
    let (alice, mut bob) = (hub.member("alice"), hub.member("bob"));
    bob.serve(ECHO);
    let refused = |party: &Party| party.proxenos("review last 5").fails(1, "review_invalid");
    alice.send(&bob, "x --skill none").exits(1);
    assert_has(&refused(&alice), "no verified receipt");
    alice.send(&bob, "x").ok();
    assert_has(&refused(&bob), "only the requester");
    alice.proxenos("review last 6").exits(2);
    alice.proxenos("review last 5").arg("x".repeat(501)).fails(1, "review_invalid");
    bob.send(&bob, "x").ok();
    assert_has(&refused(&bob), "cannot review itself");
    assert_eq!((alice.recorded("review_signed").len(), &card(&alice, &bob)["count"]), (0, &json!(0)));
}

#[test]
fn a_review_goes_to_each_hub_that_knows_its_provider_and_counts_once() {
    let (world, elsewhere, apart) = (&World::new(), &World::new(), &World::new());
    let (hub, mut second, third) = (Hub::open(world), Hub::open(elsewhere), Hub::open(apart));
    let (alice, mut bob, unrelated) = (hub.member("alice"), hub.member("bob"), Meddler::before(&third));
    for (party, url) in [(&alice, &second.url), (&bob, &second.url), (&alice, &unrelated.url)] {
        party.proxenos(&format!("join {url}")).ok();
    }
    bob.serve(ECHO);
    alice.send(&bob, "x").ok();
    second.kill();
    let partly = alice.proxenos("review last 4 --json").exits(0);
    assert_eq!(partly.json()["hubs"], json!([{ "url": format!("{}/", hub.url) }]));
    assert_has(&partly.stderr, "sends the review again");
    second.start();
    assert_eq!(alice.proxenos("review last 4 --json").json()["hubs"].as_array().unwrap().len(), 2);
    assert_eq!(unrelated.count(|call| call == "POST /v1/reviews"), 0);

    assert_eq!(
        alice.proxenos("find --json").json()["reviews"],
        json!({ "count": 1, "reviewers": 1, "mean": 4.0 })
    );
    let card = card(&alice, &bob);
    let counts = ["hubs", "latest"].map(|key| card[key].as_array().unwrap().len());
    assert_eq!((&card["count"], counts), (&json!(1), [2, 1]));
}

#[test]
fn a_review_that_a_hub_has_changed_or_moved_is_not_shown() {
    let world = &World::new();
    let hub = Hub::open(world);
    let meddler = Meddler::before(&hub);
    let (alice, mut bob, carol) =
        (hub.member("alice"), hub.member("bob"), Party::at(world, "carol", &meddler.url));
    bob.serve(ECHO);
    hire_and_rate(&alice, &bob, "1 awful");
    let (sender, bodies) = std::sync::mpsc::channel();
    meddler.rewrite(move |call, body| drop(call.ends_with("/reviews").then(|| sender.send(body.clone()))));
    assert_eq!(card(&carol, &bob)["latest"][0]["text"], "awful");
    let honest = String::from_utf8(bodies.recv().unwrap()).unwrap();

    for (about, served) in [(&bob, honest.replace("awful", "super")), (&alice, honest)] {
        meddler.rewrite(move |call, body| {
            if call.ends_with("/reviews") {
                *body = served.clone().into();
            }
        });
        let shown = carol.proxenos(&format!("card {}", about.id)).exits(0);
        assert_lacks(&shown.stdout, "of 5");
        assert_has(&shown.stderr, "served reviews that do not verify");
    }
}
