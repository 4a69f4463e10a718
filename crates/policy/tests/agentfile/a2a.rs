//! Declared peers.

use crate::{KEY, assert_problem, ours, valid, value};

const OWN: &str = "did:key:z6MkgBmPpouQ9ecfde8g8oyJyhdgxfuTB2mqsd7A8QnEu3ZA";

/// A file whose `a2a`, on line 3, listens at `listen` for peers of these names, which all have one key.
fn file(listen: &str, names: &[&str]) -> String {
    let peer = |name| format!("{{ name: {name}, did: '{KEY}', endpoint: 'https://p.test/a2a' }}");
    let peers = names.iter().map(peer).collect::<Vec<_>>().join(", ");
    ours(&format!("identity: {{ did: '{OWN}' }}\na2a: {{ listen: '{listen}', peers: [{peers}] }}"))
}

#[test]
fn a_peer_is_enforced_and_its_endpoint_is_gated() {
    for listen in [":9443", "127.0.0.1:1", "[::1]:2", "localhost:3"] {
        let policy = valid(file(listen, &["p"]));
        assert_eq!(policy.a2a.listen.as_ref().unwrap().to_string(), listen);
        assert_eq!(policy.a2a.named("p").unwrap().did, value(KEY));
        assert!(policy.unenforced().is_empty() && policy.is_gated(&value("p.test:443")));
    }
}

#[test]
fn its_rules_hold_in_our_dialect_too() {
    assert_problem(file("9443", &["p"]), 3, "HOST:PORT");
    assert_problem(file(":0", &["p"]), 3, "not a port");
    assert_problem(file(":1", &[]), 3, "at least one peer");
    assert_problem(file(":1", &["p", "q"]), 3, "declared twice");
    assert_problem(file(":1", &["p"]).replace(OWN, KEY), 3, "own DID");
    assert_problem(
        file(":1", &["p"]).replace(&format!("did: '{OWN}'"), "name: a"),
        3,
        "needs `identity.did`",
    );
}
