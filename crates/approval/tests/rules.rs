//! Which calls the rules hold back.
#![cfg(test)]

use std::time::Duration;

use proxenos_approval::Rules;
use proxenos_policy::{GateRule, HumanGates, OnTimeout, Pattern};
use proxenos_proto::{Reason, Result};

fn compile(tool: Pattern, server: Option<&str>, when: Option<&str>) -> Result<Rules> {
    Rules::compile(&HumanGates {
        rules: vec![GateRule { tool, server: server.map(Into::into), when: when.map(Into::into) }],
        approver: None,
        timeout: Duration::ZERO,
        on_timeout: OnTimeout::Deny,
        webhook_refs: Vec::new(),
    })
}

#[track_caller]
fn assert_splits(when: &str, waiting: &[&str], passing: &[&str]) {
    let rules = compile(Pattern::Exact("pay".into()), None, Some(when)).unwrap();
    let waits = |arguments| rules.requires("bank", "pay", Some(serde_json::from_str(arguments).unwrap()));
    waiting.iter().for_each(|arguments| assert!(waits(arguments), "{when} passed {arguments:.80}"));
    passing.iter().for_each(|arguments| assert!(!waits(arguments), "{when} held {arguments:.80}"));
}

#[test]
fn a_name_matches_in_any_case_and_on_its_server_only() {
    let rules = compile(Pattern::Glob("kiss_*".into()), Some("bank"), None).unwrap();
    for tool in ["kiss_a", "KISS_", "\u{212a}i\u{17f}s_a", "k\u{131}ss_a", "k\u{130}ss_a", "kiß_a", "kiẞ_a"]
    {
        assert!(rules.requires("bank", tool, None), "{tool}");
    }
    assert!(!rules.requires("bank", "miss_a", None) && !rules.requires("files", "kiss_a", None));
    assert!(!compile(Pattern::Exact("a*".into()), None, None).unwrap().requires("bank", "ab", None));
}

#[test]
fn integers_and_floats_compare_by_value() {
    let large = [r#"{"n":101}"#, r#"{"n":100.5}"#, r#"{"n":1e3}"#, r#"{"n":99999999999999999999}"#];
    for when in ["args.n > 100", "args.n > 100.0", "100u < args.n", "double(args.n) * 2.0 > 200"] {
        assert_splits(when, &large, &[r#"{"n":100}"#, r#"{"n":100.0}"#, r#"{"n":-1e30}"#]);
    }
    for when in ["args.n == 7", "args.n == 7.0", "args.n in [7, 8]", "args.n in [7.0]", "[args.n] == [7]"] {
        assert_splits(when, &[r#"{"n":7}"#, r#"{"n":7.0}"#, r#"{"n":70e-1}"#], &[r#"{"n":7.5}"#]);
    }
}

#[test]
fn whatever_is_not_plainly_false_waits() {
    let odd = ["{}", "null", "[]", r#"{"n":"5"}"#, r#"{"n":null}"#, r#"{"n":-1e999}"#, r#"{"n":500,"n":1}"#];
    assert_splits("args.n > 100", &odd, &[r#"{"n":1,"other":[{}]}"#]);
    assert_splits("args.n", &[r#"{"n":0}"#, r#"{"n":"false"}"#], &[r#"{"n":false}"#]);
}

#[test]
fn a_key_in_another_case_waits() {
    let respelled = [r#"{"Force":true}"#, r#"{"force":false,"FORCE":true}"#];
    for when in ["has(args.force) && args.force", "'force' in args", "args.exists(k, k == 'force')"] {
        assert_splits(when, &respelled, &["{}", r#"{"Other":true}"#]);
    }
    assert_splits("args.all.exists(x, has(x.sudo))", &[r#"{"all":[{"\u017fudo":1}]}"#], &[r#"{"all":[{}]}"#]);
}

#[test]
fn a_call_that_is_too_costly_to_judge_waits() {
    let list = |length| format!(r#"{{"l":[{}0]}}"#, "0,".repeat(length));
    assert_splits("args.l.exists(a, args.l.exists(b, a != b))", &[&list(100_000)], &[&list(50)]);
    let file = |path| format!(r#"{{"path":"{path}","text":"{}"}}"#, "x".repeat(5 << 20));
    assert_splits("args.path.matches('^/etc/')", &[&file("/etc/passwd")], &[&file("/tmp/a")]);
}

#[test]
fn the_deepest_condition_fits_on_an_ordinary_stack() {
    assert_splits(&format!("args.n{} > 40", " + 1".repeat(29)), &[r#"{"n":12}"#], &[r#"{"n":11}"#]);
}

#[test]
fn a_faulty_condition_is_an_error_that_names_its_rule() {
    let (deep, long) = ("(".repeat(1000) + "1" + &")".repeat(1000), "1+".repeat(2000) + "1");
    for (when, cause) in [
        ("args.n >", "is not CEL"),
        ("", "is not CEL"),
        (&deep, "is not CEL"),
        (&long, "bytes long"),
        (&long[2000..], "is not CEL"),
        (&long[3900..], "levels deep"),
        ("arg.n > 1", "reads `arg`"),
        ("args.to.startswith('a')", "calls `startswith`"),
        ("args.to.matches('(')", "not a regular expression"),
        ("'a'.matches(args.to)", "not a plain string"),
    ] {
        let error = compile(Pattern::Exact("pay".into()), None, Some(when)).err().unwrap();
        assert_eq!(error.reason, Reason::AgentfileInvalid);
        assert!(error.message.contains("`pay`") && error.message.contains(cause), "{error}");
    }
}
