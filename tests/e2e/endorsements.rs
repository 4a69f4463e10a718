//! Lists of endorsements: a label from a publisher that the user picked, which grants nothing.

use jiff::{SignedDuration, Timestamp};
use proxenos_proto::hub::{Endorsed, Endorsements, ServedList};
use proxenos_proto::signed::Signed;
use proxenos_proto::version::V1;
use proxenos_store::Store;
use serde_json::{Value, json};

use crate::backup::unlocked;
use crate::delegation::Mcp;
use crate::harness::meddler::Meddler;
use crate::harness::network::{Hub, Party, ending, refusal};
use crate::harness::{World, assert_has};

const HOUR: SignedDuration = SignedDuration::from_hours(1);

fn pick(reader: &Party, publisher: &Party) {
    reader.proxenos(&format!("config set endorsements {}", publisher.id)).ok();
}

/// The labels that `reader` sees on the card of `agent`.
fn labels(reader: &Party, agent: &Party) -> Value {
    let card = reader.proxenos(&format!("card {} --json", agent.id)).json();
    card["endorsements"].as_array().unwrap().iter().map(|label| label["label"].clone()).collect()
}

/// A list in the name of `publisher` that `signer` signed `age` ago, and that is good for two hours.
fn list(publisher: &Party, signer: &Party, agent: &Party, label: &str, age: SignedDuration) -> ServedList {
    let [publisher, signer] = [publisher, signer].map(|party| {
        Store::open(&party.home()).unwrap().identity(&party.name.parse().unwrap()).unwrap().signer().clone()
    });
    let agents = vec![Endorsed { id: agent.id.parse().unwrap(), label: label.into() }];
    let (issued, key) = (Timestamp::now() - age, signer.history.key());
    let list =
        Endorsements { v: V1, publisher: publisher.info.id, key, issued, expires: issued + HOUR * 2, agents };
    ServedList { history: publisher.history.events().to_vec(), list: Some(Signed::new(&list, &signer.key)) }
}

fn serve(meddler: &Meddler, list: &ServedList) {
    let answer = serde_json::to_vec(list).unwrap();
    meddler.rewrite(move |call, body| {
        if call.ends_with("/endorsements") {
            body.clone_from(&answer);
        }
    });
}

#[test]
fn a_picked_publishers_label_is_shown_and_grants_nothing() {
    let world = &World::new();
    let mut hub = Hub::open(world);
    let (alice, mut bob, guild) = (hub.member("alice"), hub.member("bob"), hub.member("guild"));
    bob.serve("inbound: {policy: closed}\nskills: [{id: echo, run: [cat]}]");
    guild.proxenos(&format!("endorse add {} audited\x1b", alice.id)).ok();
    assert_eq!(labels(&bob, &alice), json!([]));

    pick(&bob, &guild);
    for peer in [&alice, &guild] {
        bob.proxenos(&format!("peers add {} --name {}", peer.id, peer.name)).ok();
    }
    let shown = r#"guild as "audited\u001b""#;
    for command in ["find --include-uncarded", "card alice", "peers list"] {
        assert_has(&bob.proxenos(command).ok(), shown);
    }
    let label = &Mcp::of(&bob).call("find", json!({ "peer": "alice" }))["agents"][0]["endorsements"][0];
    assert_eq!((&label["publisher"], &label["untrusted"]), (&json!(guild.id), &json!(["label"])));
    assert_eq!(ending(alice.send(&bob, "x --skill echo"), 1), "rejected UNAVAILABLE none not_accepting");

    hub.kill();
    assert_has(&bob.proxenos("peers list").ok(), shown);
    hub.start();
    bob.proxenos("config unset endorsements").ok();
    assert_eq!(labels(&bob, &alice), json!([]));
    pick(&bob, &guild);
    guild.proxenos(&format!("endorse remove {}", alice.id)).ok();
    assert_eq!(labels(&bob, &alice), json!([]));
}

#[test]
fn a_publisher_edits_its_list_as_a_file_and_renews_it() {
    let world = &World::new();
    let mut hub = Hub::open(world);
    let (alice, bob, guild) = (hub.member("alice"), hub.member("bob"), hub.member("guild"));
    pick(&alice, &guild);
    guild.proxenos(&format!("endorse add {} member --days 7", alice.id)).ok();
    world.write("list", format!("{}\n\n{} in good standing\n", guild.proxenos("endorse list").ok(), bob.id));
    let set = guild.proxenos("endorse set list --json").json();
    let [issued, expires] =
        ["issued", "expires"].map(|key| set[key].as_str().unwrap().parse::<Timestamp>().unwrap());
    assert_eq!(expires.duration_since(issued), HOUR * 24 * 7);
    assert_eq!(
        [labels(&alice, &alice), labels(&alice, &bob)],
        [json!(["member"]), json!(["in good standing"])]
    );

    for faulty in [alice.id.clone(), "nobody label".into(), format!("{0} one\n{0} two", bob.id)] {
        world.write("list", faulty);
        assert_eq!(refusal(guild.proxenos("endorse set list --json")), "endorsements_invalid");
    }
    assert_eq!(refusal(guild.proxenos(&format!("endorse remove {} --json", guild.id))), "peer_unknown");
    assert_eq!(guild.recorded("endorsements_signed").len(), 2);

    // A restored home does not know that Bob was taken off.
    unlocked(guild.proxenos("backup copy")).ok();
    guild.proxenos(&format!("endorse remove {}", bob.id)).ok();
    unlocked(guild.proxenos("restore copy --replace")).ok();
    hub.kill();
    assert_eq!(refusal(guild.proxenos("endorse renew --json")), "hub_unreachable");
    hub.start();
    guild.proxenos("endorse renew").ok();
    assert_eq!([labels(&alice, &alice), labels(&alice, &bob)], [json!(["member"]), json!([])]);
}

#[test]
fn after_a_recovery_a_list_of_the_old_key_is_not_signed_again_unseen() {
    let world = &World::new();
    let hub = Hub::open(world);
    let (alice, guild) = (hub.member("alice"), hub.member("guild"));
    pick(&alice, &guild);
    unlocked(guild.proxenos("identity protect kit")).ok();
    guild.proxenos(&format!("endorse add {} doubtful", alice.id)).ok();
    unlocked(guild.proxenos("identity recover kit")).ok();
    for words in ["renew".into(), format!("add {} new", guild.id), format!("remove {}", alice.id)] {
        assert_has(&guild.proxenos(&format!("endorse {words}")).fails(1, "endorsements_invalid"), "stolen");
    }
    assert_eq!(labels(&alice, &alice), json!([]));
    world.write("list", guild.proxenos("endorse list").ok().replace("doubtful", "checked"));
    guild.proxenos("endorse set list").ok();
    guild.proxenos("endorse renew").ok();
    assert_eq!(labels(&alice, &alice), json!(["checked"]));
}

#[test]
fn a_forged_expired_or_rolled_back_list_gives_no_label() {
    let world = &World::new();
    let hub = Hub::open(world);
    let meddler = Meddler::before(&hub);
    let (alice, bob, guild) =
        (Party::at(world, "alice", &meddler.url), hub.member("bob"), hub.member("guild"));
    pick(&alice, &guild);
    let by_guild = |agent, label, age| list(&guild, &guild, agent, label, age);
    let good = by_guild(&bob, "good", HOUR);
    let changed = serde_json::from_str(&json!(good).to_string().replace("good", "best")).unwrap();
    for (served, shown) in [
        (&list(&guild, &bob, &bob, "forged", HOUR), json!([])),
        (&list(&bob, &bob, &bob, "unpicked", HOUR), json!([])),
        (&changed, json!([])),
        (&by_guild(&bob, "early", -HOUR), json!([])),
        (&by_guild(&bob, "expired", HOUR * 3), json!([])),
        (&good, json!(["good"])),
        (&by_guild(&alice, "bob is off", HOUR / 2), json!([])),
        (&good, json!([])),
    ] {
        serve(&meddler, served);
        assert_eq!(labels(&alice, &bob), shown, "{:?}", served.list);
    }
}
