//! Host rules, and the decisions that follow from them.

use proptest::prelude::*;
use proxenos_policy::{HostRule, Network, Policy, Publish, Redirect};
use proxenos_proto::Reason::{EgressNone, HostNotAllowed, PortNotAllowed};

use crate::{internal, ours, seeded, valid, value};

fn policy(network: &str) -> Policy {
    valid(ours(&format!("sandbox: {{ network: {{ {network} }} }}")))
}

#[test]
fn pasted_hosts_are_cleaned() {
    for (written, clean) in [
        ("API.Example.com.", "api.example.com"),
        ("https://api.example.com/", "api.example.com"),
        ("HTTP://a.test:8080", "a.test:8080"),
        (".a.test:22", "*.a.test:22"),
        ("https://[::1]:1/", "[::1]:1"),
    ] {
        assert_eq!(value::<HostRule>(written).to_string(), clean);
    }
}

#[test]
fn what_is_more_than_a_host_is_refused_by_name() {
    for (text, cause) in [
        ("https://a.test/v1", "path"),
        ("a.test?x", "path"),
        ("https://me:hunter2@a.test/", "password"),
        ("ssh://a.test", "scheme"),
        ("10.0.0.0/8", "range"),
        ("*", "`*`"),
        ("a.*.test", "`*`"),
        ("*.10.0.0.1", "no subdomains"),
        ("a.test:0", "port"),
    ] {
        let why = text.parse::<HostRule>().unwrap_err().0;
        assert!(why.contains(cause) && !why.contains("hunter2"), "{why}");
    }
}

#[test]
fn redirects_and_published_ports_read_back() {
    for text in ["a.test:443:127.0.0.1:8443", "[::1]:1:[::2]:2"] {
        assert_eq!(value::<Redirect>(text).to_string(), text);
    }
    assert!(["a:1", "a:1:b", "a::b:1", "[::1:1:b:1"].iter().all(|text| text.parse::<Redirect>().is_err()));
    assert_eq!(value::<Publish>("8080:80"), Publish { host: 8080, inside: 80 });
    assert_eq!(value::<Publish>("80:80").to_string(), "80");
}

#[test]
fn only_what_is_named_as_internal_may_be() {
    let policy = policy(
        "allowed_hosts: [a.test, 'git.test:22', 'localhost:5432', '127.0.0.1:6379', 10.0.0.7], \
         allow_internal: [.corp.test]",
    );
    for (target, expected) in [
        ("a.test:80", Ok(false)),
        ("a.test:22", Err(PortNotAllowed)),
        ("b.a.test:443", Err(HostNotAllowed)),
        ("git.test:22", Ok(false)),
        ("git.test:443", Err(PortNotAllowed)),
        ("127.0.0.1:5432", Ok(true)),
        ("localhost:6379", Ok(true)),
        ("localhost:80", Err(PortNotAllowed)),
        ("127.0.0.2:5432", Err(HostNotAllowed)),
        ("10.0.0.7:443", Ok(true)),
        ("wiki.corp.test:443", Ok(true)),
    ] {
        assert_eq!(internal(&policy, target), expected, "{target}");
    }
    let route = |target| policy.sandbox.network.route(&value(target));
    assert_eq!(route("localhost:5432"), route("127.0.0.1:5432"));
}

#[test]
fn open_is_the_web_and_what_is_listed() {
    let policy = policy("egress: open, allowed_hosts: ['git.test:22']");
    for target in ["any.test:443", "10.0.0.7:80", "localhost:80", "git.test:22"] {
        assert_eq!(internal(&policy, target), Ok(false));
    }
    assert_eq!(internal(&policy, "any.test:22"), Err(PortNotAllowed));
}

#[test]
fn none_knows_no_name() {
    assert_eq!(policy("egress: none").sandbox.network.knows(&value("a.test")), Err(EgressNone));
}

#[test]
fn a_redirect_routes_and_grants_nothing() {
    let policy = policy(
        "allowed_hosts: [a.test], connect_to: { 'a.test:443': '127.0.0.1:8443', 'b.test:443': '127.0.0.1:1' }",
    );
    let route = policy.sandbox.network.route(&value("a.test:443")).unwrap();
    assert_eq!((route.dial, route.internal), (value("127.0.0.1:8443"), true));
    assert_eq!(internal(&policy, "a.test:80"), Ok(false));
    assert_eq!(internal(&policy, "b.test:443"), Err(HostNotAllowed));
    assert_eq!(internal(&policy, "127.0.0.1:8443"), Err(HostNotAllowed));
    assert_eq!(policy.warnings, ["`connect_to` has no effect on b.test:443, which is not allowed"]);
}

/// Names from so few labels that matches and near misses are both common.
fn labels() -> impl Strategy<Value = Vec<&'static str>> {
    prop::collection::vec(prop::sample::select(&["a", "b", "ab", "a-b"][..]), 1..4)
}

fn port() -> impl Strategy<Value = u16> {
    prop::sample::select(&[22, 80, 443][..])
}

proptest! {
    #![proptest_config(seeded())]

    #[test]
    fn matching_agrees_with_comparing_whole_labels(
        prefix in prop::sample::select(&["", ".", "*."][..]),
        listed in labels(),
        listed_port in prop::option::of(port()),
        name in labels(),
        port in port(),
    ) {
        let suffix = listed_port.map(|port| format!(":{port}")).unwrap_or_default();
        let rule: HostRule = value(&format!("{prefix}{}{suffix}", listed.join(".").to_uppercase()));
        prop_assert_eq!(&value::<HostRule>(&rule.to_string()), &rule);

        let is_known = if prefix.is_empty() { name == listed } else { name.ends_with(&listed) };
        let expected = match (is_known, listed_port.map_or(port != 22, |listed| listed == port)) {
            (false, _) => Err(HostNotAllowed),
            (true, false) => Err(PortNotAllowed),
            (true, true) => Ok(false),
        };
        let (network, name) = (Network { allowed_hosts: vec![rule], ..Network::default() }, name.join("."));
        prop_assert_eq!(network.knows(&value(&name)).is_ok(), is_known);
        prop_assert_eq!(network.route(&value(&format!("{name}.:{port}"))).map(|route| route.internal), expected);
    }
}
