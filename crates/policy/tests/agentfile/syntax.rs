//! Encodings, YAML's corners, hostile files, and how problems are shown.

use std::time::{Duration, Instant};

use proptest::prelude::*;
use proptest::sample::Index;
use proxenos_policy::MAX_BYTES;
use proxenos_proto::{Error, Reason};

use crate::{assert_problem, ours, parse, seeded, valid};

#[test]
fn every_encoding_and_line_end_gives_the_same_policy() {
    let clean = ours("identity:\n  owner: Zoë\nsandbox:\n  command:\n    - |\n      one\n      two");
    let windows = format!("\u{feff}{}", clean.replace('\n', "\r\n"));
    let little: Vec<u8> = windows.encode_utf16().flat_map(u16::to_le_bytes).collect();
    let big: Vec<u8> = windows.encode_utf16().flat_map(u16::to_be_bytes).collect();
    for bytes in [windows.into_bytes(), little, big, format!("---\n{clean}...\n").into_bytes()] {
        assert_eq!(valid(bytes), valid(&clean));
    }
}

#[test]
fn broken_files_name_their_cause() {
    assert_problem("", 1, "empty");
    assert_problem("# only a comment\n", 1, "empty");
    assert_problem("sandbox: {}", 1, "`apiVersion` is missing");
    assert_problem("apiVersion: proxenos/v2", 1, "Did you mean `proxenos/v1`?");
    assert_problem("- a", 1, "found a list");
    assert_problem(b"a: 1\nb: caf\xe9", 2, "not UTF-8");
    assert_problem(b"\xff\xfea\0b", 1, "UTF-16");
    for (body, line, cause) in [
        ("sandbox:\n\tmemory_mb: 1", 3, "tab"),
        ("limits: {}\nlimits: {}", 3, "duplicate key `limits`"),
        ("---\nlimits: {}", 2, "second YAML document"),
        ("\0limits: {}", 2, "NUL"),
        (r#"sandbox: { command: ["a\0b"] }"#, 2, "NUL"),
        (r#"sandbox: { filesystem: { deny: ["a\x00"] } }"#, 2, "NUL"),
        ("sandbox:\n  network:\n    allowed_hosts:\n      - *.example.com", 5, "Quote the value"),
        ("sandbox: { command: echo hi }", 2, "expected a list in `sandbox.command`"),
        ("sandbox: { filesystem: { deny: [~] } }", 2, "quote it"),
        ("sandbox: { network: { connect_to: { 'a.test:80': ~ } } }", 2, "found nothing"),
        ("sandbox: { image: !!binary aGk= }", 2, "tags"),
        ("sandbox: { <<: 3 }", 2, "merges only mappings"),
        ("sandbox: &a { network: *a }", 2, "its own anchor"),
    ] {
        assert_problem(ours(body), line, cause);
    }
}

#[test]
fn scalars_keep_their_source_text() {
    let policy = valid(ours(
        "identity: { version: 1.0 }\nsandbox: { command: [sleep, 5, 0.10, no, 007, 'null'] }\n\
         spending: { max_per_run_usd: 92233720368.54775807 }",
    ));
    assert_eq!(policy.sandbox.command, ["sleep", "5", "0.10", "no", "007", "null"]);
    assert_eq!(policy.spending.per_run.unwrap().units(), i64::MAX as u64);
}

#[test]
fn null_is_absent() {
    assert_eq!(
        valid(ours("identity:\nsandbox: { memory_mb: ~, network: null }\ncredentials:")),
        valid(ours(""))
    );
}

#[test]
fn own_keys_win_over_merged_ones() {
    let policy = valid(ours(
        "credentials:\n  - &a { name: A, secret_ref: X }\n  - &b { name: B, secret_ref: Y }\n  \
         - { <<: [*b, *a], name: C }",
    ));
    assert_eq!((&*policy.credentials[2].name, &*policy.credentials[2].secret_ref), ("C", "Y"));
}

#[test]
fn hostile_files_fail_at_once() {
    let level = |n: usize| format!("a{n}: &a{n} [{}]\n", format!("*a{},", n - 1).repeat(9));
    let bomb = format!("a0: &a0 [x]\n{}", (1..30).map(level).collect::<String>());
    let wide = format!("a: &a {}\nb: [{}]", "x".repeat(50_000), "*a,".repeat(1000));
    for (file, cause) in [
        (bomb, "aliases expanded"),
        (wide, "aliases expanded"),
        ("[".repeat(500_000), "nested"),
        ("- ".repeat(500_000), "nested"),
        ("#".repeat(MAX_BYTES + 1), "1 MiB"),
    ] {
        let start = Instant::now();
        let problems = parse(file).unwrap_err();
        assert!(problems.to_string().contains(cause), "{problems}");
        assert!(start.elapsed() < Duration::from_secs(2), "{cause}");
    }
}

#[test]
fn all_unknown_keys_are_listed() {
    let problems = parse(ours("sandbx: {}\nlimits: { Max_Duration_Seconds: 1, colour: red }")).unwrap_err();
    let hints: Vec<_> = problems.iter().map(|problem| problem.hint.as_str()).collect();
    assert!(hints[0].starts_with("Did you mean `sandbox`?"));
    assert!(hints[1].starts_with("Did you mean `max_duration_seconds`?"));
    assert_eq!(hints[2..], ["The keys here are max_duration_seconds."]);
    assert_eq!(serde_json::to_value(&problems).unwrap()[2]["column"], 36);

    let error = Error::from(problems);
    assert_eq!(error.reason, Reason::AgentfileInvalid);
    assert_eq!(error.message, "agent.yaml:2:1: unknown key `sandbx` in the Agentfile (and 2 more)");
}

#[test]
fn a_problem_is_shown_under_its_line() {
    let expected = "\
error: `2G` is not a whole number
 --> agent.yaml:3:14
3 |   memory_mb: 2G
  |              ^
  = hint: Write digits only. The key's name gives the unit.";
    assert_eq!(parse(ours("sandbox:\n  memory_mb: 2G")).unwrap_err().render(), expected);
}

#[test]
fn shown_text_is_escaped_and_cut() {
    let long = "é\u{202e}".repeat(5000);
    let shown = parse(ours(&format!("sandbox: {{ command: [{long}], memory_mb: \"\\e[2J{long}\" }}")));
    let shown = shown.unwrap_err().render();
    assert!(shown.len() < 2000 && !shown.contains(['\x1b', '\u{202e}']), "{shown}");
    let lines: Vec<_> = shown.lines().collect();
    assert_eq!(lines[2].chars().nth(lines[3].find('^').unwrap()), Some('"'));
}

proptest! {
    #![proptest_config(seeded())]

    #[test]
    fn damage_gives_a_policy_or_placed_problems(
        edits in prop::collection::vec((any::<Index>(), r#"[\[\]{}:,&*!|>'"%?~<\\ \t\r\né\u{feff}a0-]{1,3}"#), 1..5),
    ) {
        let mut file = ours(
            "sandbox:\n  command: &c [a, 'b']\n  filesystem: { deny: *c }\n  network:\n    allowed_hosts:\n      \
             - https://a.test/\n    connect_to: { '[::1]:1': b:2 }\nspending: { max_per_run_usd: 0.5 }",
        );
        for (index, text) in edits {
            file.insert_str(file.floor_char_boundary(index.index(file.len())), &text);
        }
        if let Err(problems) = parse(&file) {
            prop_assert!(problems.iter().all(|problem| problem.line > 0 && !problem.hint.is_empty()));
            prop_assert!(problems.render().starts_with("error: "));
        }
    }
}
