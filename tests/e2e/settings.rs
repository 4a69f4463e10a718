//! `config`: a home's settings.

use serde_json::json;

use crate::harness::network::Party;
use crate::harness::{World, assert_has, assert_lacks};

#[test]
fn a_setting_is_checked_stored_recorded_and_restored() {
    let world = World::new();
    let defaults = json!({
        "listen": null, "socks5": null, "retention": "30d", "endorsements": [], "replay_database": null,
        "console": "on", "devices": "on", "otlp": null, "otlp_headers": null,
    });
    assert_eq!(world.proxenos("config get --json").json(), defaults);
    assert!(world.proxenos("identity list --json").json_lines().is_empty());

    let (alice, bob) = (Party::new(&world, "alice"), Party::new(&world, "bob"));
    let bad = [
        "retention 0d",
        "retention 30",
        "listen 7440",
        "socks5 example.com",
        "endorsements bob",
        "devices no",
    ];
    for words in bad {
        alice.proxenos(&format!("config set {words}")).fails(2, "usage");
    }
    assert_has(
        &alice.proxenos("config set retension 7d").exits(2).stderr,
        "similar value exists: 'retention'",
    );
    assert_eq!(alice.proxenos("config get --json").json(), defaults);

    for _ in 0..2 {
        assert_eq!(alice.proxenos("config set retention forever").ok(), "forever");
    }
    alice.proxenos(&format!("config set endorsements {0},{1},{0}", bob.id, alice.id)).ok();
    let publishers = json!([bob.id, alice.id]);
    assert_eq!(
        alice.proxenos("config get endorsements --json").json(),
        json!({ "endorsements": publishers })
    );
    assert_eq!(alice.proxenos("config unset retention").ok(), "30d");
    assert_eq!(
        alice.recorded("setting_changed"),
        [("retention", json!("forever")), ("endorsements", publishers), ("retention", json!("30d"))]
            .map(|(key, value)| json!({ "key": key, "value": value }))
    );
}

#[test]
fn each_identity_has_its_own_address_and_shares_the_rest() {
    let world = World::new();
    for name in ["one", "two"] {
        world.proxenos(&format!("identity create {name}")).ok();
    }
    world.proxenos("--as one config set listen 127.0.0.1:7440").ok();
    world.proxenos("config set retention 7d").ok();
    let shared = world.proxenos("config get --json").json();
    assert_eq!((&shared["retention"], shared.get("listen")), (&json!("7d"), None));
    assert_eq!(world.proxenos("--as one config get listen").ok(), "127.0.0.1:7440");
    assert_eq!(world.proxenos("--as two config get listen").ok(), "none");
    assert_eq!(world.proxenos("--as two config get retention").ok(), "7d");
    let journal = world.proxenos("--as two audit").ok();
    assert_has(&journal, "7d");
    assert_lacks(&journal, "7440");
}

#[test]
fn a_proxys_login_is_never_shown() {
    let world = World::new();
    world.proxenos("identity create one").ok();
    let set = world.host("echo carol:open@sesame@127.0.0.1:9050 | proxenos config set socks5 -").ok();
    assert_eq!(set, "***@127.0.0.1:9050");
    let refused = world.proxenos("config set socks5 socks5://carol:sesame@127.0.0.1:9050").fails(2, "usage");
    let shown = ["config get", "config get --json", "audit export"].map(|words| world.proxenos(words).ok());
    for text in shown.iter().chain([&refused]) {
        assert_lacks(text, "carol");
        assert_lacks(text, "sesame");
    }
}
