//! Flags on top of a file.

use std::time::Duration;

use proxenos_policy::{Flags, Policy, VariableName};
use proxenos_proto::Reason;

use crate::{internal, ours, theirs, valid, value};

#[test]
fn the_lower_limit_holds() {
    let mut policy =
        valid(ours("sandbox: { memory_mb: 64, command: [a] }\nlimits: { max_duration_seconds: 60 }"));
    let timeout = Some(Duration::from_secs(5));
    policy.add(Flags { memory_mb: Some(128), timeout, ..Flags::default() }).unwrap();
    assert_eq!((policy.sandbox.memory_mb, policy.time_limit), (Some(64), timeout));
    assert_eq!(policy.sandbox.command, ["a"]);
}

#[test]
fn a_flag_cannot_undo_egress_none() {
    let mut policy = valid(ours("sandbox: { network: { egress: none } }"));
    let error = policy.add(Flags { allow: vec![value("a.test")], ..Flags::default() }).unwrap_err();
    assert_eq!(error.reason, Reason::EgressNone);
}

#[test]
fn flags_grant_what_a_constle_file_cannot() {
    let mut policy = valid(theirs("sandbox: { network: { allowed_hosts: [10.0.0.7, 10.0.0.8] } }"));
    policy.add(Flags { allow: vec![value("10.0.0.7")], ..Flags::default() }).unwrap();
    assert_eq!((internal(&policy, "10.0.0.7:80"), internal(&policy, "10.0.0.8:80")), (Ok(true), Ok(false)));
}

#[test]
fn warnings_follow_the_flags() {
    let mut policy = valid(ours("sandbox: { network: { connect_to: { 'a.test:80': '127.0.0.1:1' } } }"));
    let connect_to = vec![value("a.test:80:127.0.0.1:2"), value("b.test:80:127.0.0.1:3")];
    policy.add(Flags { allow: vec![value("a.test")], connect_to, ..Flags::default() }).unwrap();
    assert_eq!(policy.warnings, ["`connect_to` has no effect on b.test:80, which is not allowed"]);
    assert_eq!(policy.sandbox.network.route(&value("a.test:80")).unwrap().dial.port, 2);
}

#[test]
fn env_does_not_redefine_a_declared_credential() {
    let mut policy = valid(ours("credentials: [{ name: A, secret_ref: X }]"));
    policy.add(Flags { env: vec![value("A"), value("B"), value("B")], ..Flags::default() }).unwrap();
    let sources: Vec<_> = policy.credentials.iter().map(|credential| &credential.secret_ref).collect();
    assert_eq!(sources, ["X", "B"]);
}

#[test]
fn a_value_given_for_a_name_is_not_echoed() {
    assert!(!"TOKEN=hunter2".parse::<VariableName>().unwrap_err().0.contains("hunter2"));
}

#[test]
fn unusable_flags_change_nothing() {
    for flags in [
        Flags { env: vec![value("PROXENOS_HOME")], ..Flags::default() },
        Flags { deny: vec!["/project/*.pem".into()], ..Flags::default() },
        Flags { timeout: Some(Duration::MAX), ..Flags::default() },
        Flags { timeout: Some(Duration::ZERO), ..Flags::default() },
        Flags { memory_mb: Some(u64::MAX), ..Flags::default() },
    ] {
        let mut policy = Policy::default();
        assert_eq!(policy.add(flags).unwrap_err().reason, Reason::Usage);
        assert_eq!(policy, Policy::default());
    }
}

#[test]
fn of_two_budgets_the_lower_holds() {
    for (flag, expected) in [("0.2", "0.2"), ("9", "0.5")] {
        let mut policy = valid(ours("spending: { max_per_run_usd: 0.5 }"));
        policy.add(Flags { budget: Some(value(flag)), ..Flags::default() }).unwrap();
        assert_eq!(policy.spending.per_run, Some(value(expected)));
    }
}
