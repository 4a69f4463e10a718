//! Logs in Constle's format, honest and damaged.
#![cfg(test)]

use std::io::Write;

use data_encoding::BASE64;
use ed25519_dalek::Signer;
use proxenos_constle::{VerifiedLog, is_log, verify_log};
use proxenos_proto::Reason;
use proxenos_proto::key::{DidKey, SigningKey};
use proxenos_proto::merkle::Hash;
use serde_json::{Value, json};

const AGENT: u8 = 1;
const APPROVER: u8 = 2;
const STRANGER: u8 = 3;

fn did(key: u8) -> DidKey {
    SigningKey::from_bytes(&[key; 32]).verifying_key().into()
}

fn sign(key: u8, text: &str) -> String {
    BASE64.encode(&SigningKey::from_bytes(&[key; 32]).sign(text.as_bytes()).to_bytes())
}

fn log(entries: &[(&str, Value)]) -> Vec<String> {
    let mut prev = Hash::ZERO;
    let line = |(event, details): &(&str, Value)| {
        let start = r#"{"timestamp":"2026-01-01T00:00:00Z","run_id":"","agent_name":"a\u003cb""#;
        let did = did(AGENT);
        let body =
            format!(r#"{start},"event":"{event}","details":{details},"did":"{did}","prev_hash":"{prev}""#);
        let line = format!(r#"{body},"sig":"{}"}}"#, sign(AGENT, &format!("{body}}}")));
        prev = Hash::of(&[line.as_bytes()]);
        line
    };
    entries.iter().map(line).collect()
}

fn plain_log() -> Vec<String> {
    log(&[1, 2, 3, 4].map(|bytes| ("network_allowed", json!({ "bytes": bytes }))))
}

#[track_caller]
fn assert_found(at: usize, reason: Reason, damage: impl Fn(&mut Vec<String>)) {
    let mut lines = plain_log();
    damage(&mut lines);
    let error = verify_log(lines.join("\n").as_bytes(), None, None).unwrap_err();
    assert_eq!(error.reason, reason, "{error}");
    assert!(error.message.contains(&format!("line {}", at + 1)), "{error}");
}

/// The details of a decision on request `hg_1` for subject `sha256:1`.
fn evidence(signer: u8, request_id: &str, decision: &str, digest: &str) -> Value {
    let signature = sign(signer, &format!("{request_id}.{decision}.{digest}"));
    json!({
        "tool": "pay", "subject_digest": "sha256:1", "decided_by": "webhook", "approver_pubkey": did(APPROVER),
        "decision_request": { "request_id": "hg_1", "tool_name": "pay", "subject_digest": "sha256:1" },
        "decision_response":
            { "request_id": request_id, "decision": decision, "subject_digest": digest, "signature": signature },
    })
}

fn judge(event: &str, details: &Value, approver: Option<DidKey>) -> Option<Reason> {
    verify_log(log(&[(event, details.clone())])[0].as_bytes(), None, approver).err().map(|error| error.reason)
}

#[test]
fn a_log_that_constle_wrote_verifies() {
    let path = concat!(env!("CARGO_MANIFEST_DIR"), "/../../../shared/data/constle/audit.jsonl");
    let Ok(text) = std::fs::read(path) else {
        // The harness would hide `eprintln!`.
        return writeln!(std::io::stderr(), "skipped: Constle's own log is not at {path}").unwrap();
    };
    assert!(is_log(&text));
    assert_eq!(verify_log(&text[..], None, None).unwrap().records, 4);
}

#[test]
fn an_honest_log_verifies_for_its_signer_only() {
    let text = format!("\u{feff}{}\n", plain_log().join("\r\n\n"));
    let verify = |key| verify_log(text.as_bytes(), Some(did(key)), None);
    assert_eq!(verify(AGENT), Ok(VerifiedLog { records: 4, signer: did(AGENT) }));
    assert_eq!(verify(STRANGER).unwrap_err().reason, Reason::SignerMismatch);
    assert_eq!(verify_log(&b"\n"[..], Some(did(AGENT)), None).unwrap_err().reason, Reason::JournalCut);
}

#[test]
fn the_first_line_tells_the_formats_apart() {
    assert!(is_log(plain_log()[0].as_bytes()) && is_log(br#"{"event":"x","agent_name":"a"}"#));
    assert!(!is_log(br#"{"v":1,"seq":1,"details":{"agent_name":"a"}}"#) && !is_log(b""));
}

#[test]
fn damage_is_named_at_every_line() {
    for at in 0..4 {
        assert_found(at, Reason::SignatureInvalid, |lines| lines[at] = lines[at].replace("bytes", "bites"));
        assert_found(at, Reason::RecordMalformed, |lines| lines[at].truncate(30));
        assert_found(at, Reason::RecordMalformed, |lines| lines[at] = lines[at].replace("\"sig\"", "\"x\""));
        assert_found(at, Reason::RecordMalformed, |lines| {
            lines[at] = lines[at].replace("=\"}", "=\",\"x\":1}")
        });
        assert_found(at + 1, Reason::RecordReordered, |lines| lines.insert(at, lines[at].clone()));
    }
    for at in 0..3 {
        assert_found(at, Reason::RecordMissing, |lines| drop(lines.remove(at)));
        assert_found(at, Reason::RecordReordered, |lines| lines.swap(at, at + 1));
    }
}

#[test]
fn evidence_proves_its_own_event_and_no_other() {
    let cases = [
        ("gate_approved", evidence(APPROVER, "hg_1", "approved", "sha256:1")),
        ("gate_denied", evidence(APPROVER, "hg_1", "denied", "sha256:1")),
        ("gate_signature_invalid", evidence(STRANGER, "hg_1", "approved", "sha256:1")),
        ("gate_request_id_mismatch", evidence(APPROVER, "hg_2", "approved", "sha256:1")),
        ("gate_digest_mismatch", evidence(APPROVER, "hg_1", "approved", "sha256:2")),
    ];
    for (proven, details) in &cases {
        for (event, _) in &cases {
            let expected = (event != proven).then_some(Reason::ApprovalUnproven);
            assert_eq!(judge(event, details, Some(did(APPROVER))), expected, "{event} from {proven}");
        }
    }
}

#[test]
fn an_approval_needs_whole_evidence_for_that_call_or_a_terminal() {
    let unproven = Some(Reason::ApprovalUnproven);
    let honest = evidence(APPROVER, "hg_1", "approved", "sha256:1");
    assert_eq!(judge("gate_approved", &honest, Some(did(STRANGER))), unproven);
    for field in ["tool", "subject_digest", "decision_request", "decision_response", "approver_pubkey"] {
        let mut details = honest.clone();
        details.as_object_mut().unwrap().remove(field);
        assert_eq!(judge("gate_approved", &details, None), unproven, "without {field}");
    }
    let (mut other_tool, mut truncated) = (honest.clone(), honest);
    other_tool["tool"] = json!("read");
    truncated["decision_response"]["truncated"] = json!(true);
    assert_eq!(judge("gate_approved", &other_tool, None), unproven);
    assert_eq!(judge("gate_approved", &truncated, None), unproven);
    assert_eq!(judge("gate_approved", &json!({ "decided_by": "terminal" }), None), None);
}
