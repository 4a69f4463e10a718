//! Rules for requests, and credentials that stay outside.

use proxenos_policy::{CredentialFor, Flags, Policy};
use proxenos_proto::Reason;

use crate::{assert_problem, ours, valid, value};

fn with_rules(rules: &str) -> Policy {
    valid(ours(&format!("sandbox: {{ network: {{ allowed_hosts: [a.test], rules: [{rules}] }} }}")))
}

fn get(pattern: &str, path: &str) -> Result<(), Reason> {
    let policy = with_rules(&format!("{{ host: a.test, paths: ['{pattern}'] }}"));
    policy.sandbox.network.decide_request(&value("a.test:443"), "GET", path)
}

#[test]
fn a_host_with_rules_takes_only_what_one_of_them_allows() {
    let policy =
        with_rules("{ host: a.test, methods: [get] }, { host: a.test, methods: [POST], paths: [/in] }");
    let allows =
        |target, method, path| policy.sandbox.network.decide_request(&value(target), method, path).is_ok();
    assert!(allows("a.test:443", "GET", "/../x") && allows("a.test:80", "HEAD", "/"));
    assert!(allows("a.test:443", "POST", "/in") && allows("b.test:443", "PUT", "/"));
    assert!(!allows("a.test:443", "POST", "/") && !allows("a.test:80", "PUT", "/in"));
    assert!(!allows("a.test:443", "get", "/"));
    assert!(policy.inspects(&value("a.test:80")) && !policy.inspects(&value("a.test:22")));
}

#[test]
fn the_urls_of_package_managers_pass() {
    for (pattern, path) in [
        ("/@acme/**", "/@acme%2fwidget"),
        ("/@acme/*", "/@acme%2Fwidget"),
        ("/@acme%2f*", "/%40acme%2fwidget"),
        ("/@acme/**", "/@acme/widget/-/widget-1.0.0-rc.1.tgz"),
        ("/-/**", "/-/package/@acme%2fwidget/dist-tags"),
        ("/simple/*", "/simple/zope-interface/"),
        ("/packages/**", "/packages/ab/cd/torch-2.1.0%2Bcpu-cp311-linux_x86_64.whl.metadata"),
        ("/**", "/3/s/syn"),
        ("/crates/*/*", "/crates/wasi/wasi-0.11.0+wasi-snapshot-preview1.crate"),
        ("/example.com/!acme/**", "/example.com/%21acme/sdk/@v/v2.0.0+incompatible.zip"),
        ("/maven2/org/acme/**", "/maven2/org/acme/core/1.0-SNAPSHOT/maven-metadata.xml.sha1"),
        ("/acme/*.git/**", "/acme/.github.git/info/refs"),
        ("/acme/**/git-upload-pack", "/acme/tools/a.git/git-upload-pack"),
        ("/repos/acme/**", "/repos/acme/a/compare/main...topic%2Fx"),
        ("/projects/acme%2Fa/**", "/projects/acme%2fa/files/100%25%20caf%C3%A9.txt"),
        ("/v2/**", "/v2/"),
        ("/", "/"),
    ] {
        assert_eq!(get(pattern, path), Ok(()), "{path} under {pattern}");
    }
}

#[test]
fn a_path_that_could_lead_upwards_matches_nothing() {
    let ups = [
        "..",
        "%2e%2E",
        ".%2e",
        "%252e%252e",
        "..;x",
        "..%20",
        "%c0%ae%c0%ae",
        "%u002e%u002e",
        "．．",
        "..%00",
    ];
    let slashes = ["/", "%2f", "%252F", "\\", "%5c"];
    for (up, slash) in ups.iter().flat_map(|up| slashes.map(|slash| (up, slash))) {
        let path = format!("/open/a{slash}{up}{slash}{up}{slash}admin");
        assert_eq!(get("/open/**", &path), Err(Reason::PathAmbiguous), "{path}");
    }
    assert_eq!(get("/**", "*"), Err(Reason::PathAmbiguous));
}

#[test]
fn every_reading_of_a_path_must_match() {
    for (pattern, path) in [
        ("/open/**", "/opener"),
        ("/open/**", "/OPEN/a"),
        ("/open/**", "//open/a"),
        ("/open/**", "/open%2fa"),
        ("/users/*", "/users/a%2fkeys"),
        ("/users/*", "/users/a%252fkeys"),
        ("/users/*", "/users/a%5ckeys"),
        ("/users/*/name", "/users//name"),
        ("/users/*/name", "/users/;/name"),
        ("/users/*/name", "/users/a%3f/name"),
        ("/files/*.txt", "/files/a.key;.txt"),
        ("/files/*.txt", "/files/a.key%23.txt"),
        ("/@acme/*", "/@acme%2fa%2fb"),
    ] {
        assert_eq!(get(pattern, path), Err(Reason::RequestNotAllowed), "{path} under {pattern}");
    }
}

#[test]
fn what_would_not_mean_what_it_says_is_an_error() {
    for (rule, cause) in [
        ("paths: [repos]", "start with"),
        ("paths: ['/a?b=c']", "query"),
        ("paths: ['/a**']", "whole segment"),
        ("paths: [/a/../b]", "dot segment"),
        ("paths: []", "is empty"),
        ("methods: []", "is empty"),
        ("methods: ['*']", "not an HTTP method"),
    ] {
        assert_problem(
            ours(&format!("sandbox: {{ network: {{ rules: [{{ host: a.test, {rule} }}] }} }}")),
            2,
            cause,
        );
    }
    for (fields, cause) in [
        ("hosts: []", "is empty"),
        ("header: X-Key", "no `hosts`"),
        ("hosts: [a.test], header: Host", "cannot carry"),
    ] {
        assert_problem(ours(&format!("credentials: [{{ name: A, {fields} }}]")), 2, cause);
    }
}

#[test]
fn a_value_goes_to_its_hosts_and_in_clear_text_only_to_loopback() {
    let policy = valid(ours(
        "credentials: [{ name: A, hosts: [a.test, b.test] }]\n\
         sandbox: { network: { allowed_hosts: ['*.test'], connect_to: { 'b.test:80': '127.0.0.1:8' } } }",
    ));
    let reveal = |target, is_tls| policy.may_reveal("A", &value(target), is_tls);
    assert_eq!([reveal("a.test:443", true), reveal("b.test:80", false)], [Ok(()); 2]);
    assert_eq!(reveal("a.test:80", false), Err(Reason::CredentialInClear));
    assert_eq!([reveal("c.test:443", true), reveal("a.test:8443", true)], [Err(Reason::HostNotAllowed); 2]);
}

#[test]
fn a_value_is_not_sent_back_in_through_a_published_port() {
    let policy = valid(ours(
        "credentials: [{ name: A, hosts: ['localhost:8080'] }]\n\
         sandbox: { network: { allowed_hosts: ['localhost:8080'], publish: ['8080:3000'] } }",
    ));
    assert_eq!(policy.may_reveal("A", &value("localhost:8080"), false), Err(Reason::CredentialInClear));
}

#[test]
fn the_file_allows_no_host_by_naming_it_and_the_flag_does() {
    let mut policy = valid(ours("credentials: [{ name: A, hosts: [a.test] }, { name: B }]"));
    assert_eq!(policy.warnings, ["a.test is named by a credential or a rule, but that does not allow it"]);
    policy
        .add(Flags { credentials: vec![value("B@a.test")], env: vec![value("B")], ..Flags::default() })
        .unwrap();
    assert!(policy.warnings.is_empty() && policy.sandbox.network.route(&value("a.test:443")).is_ok());
    assert_eq!(policy.kept_outside().count(), 2);
    // Also if a part of what it names was allowed before.
    policy.add(Flags { credentials: vec![value("B@*.a.test")], ..Flags::default() }).unwrap();
    assert!(policy.sandbox.network.route(&value("b.a.test:443")).is_ok());
    assert!(!"s3cr-et@a.test".parse::<CredentialFor>().unwrap_err().0.contains("s3cr"));
}
