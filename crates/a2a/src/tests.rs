//! What crosses unchanged, and what does not cross.

use proxenos_proto::merkle::Hash;
use proxenos_proto::wire::{self, FileRef, Kind, State};
use proxenos_proto::{Reason, Result};
use serde_json::{from_str, to_string};

use crate::{Event, Message, Role};

/// Takes a message to an entry's JSON and back.
fn crossed(text: &str) -> Result<String> {
    let mut files = Vec::new();
    let message = from_str::<Message>(text).expect("a message").into_wire(&mut |bytes: &[u8]| {
        files.push(bytes.to_vec());
        Ok(FileRef { secret: Default::default(), size: files.len() as u64 - 1, sha256: Hash::ZERO })
    })?;
    let message: wire::Message = from_str(&to_string(&message).expect("JSON")).expect("an entry's message");
    let back =
        Message::from_wire(&message, Role::User, &mut |file: &FileRef| Ok(files[file.size as usize].clone()));
    Ok(to_string(&back?).expect("JSON"))
}

#[test]
fn a_message_crosses_byte_for_byte() {
    let text = concat!(
        r#"{"messageId":"m","role":"ROLE_USER","parts":[{"text":"","mediaType":"text/plain"},"#,
        r#"{"raw":"AP8=","filename":"a"},{"raw":""},{"url":"http://x.test/"},{"data":null},"#,
        r#"{"data":{"z": 1.50,"a":12345678901234567890123},"metadata":{"k": [1e2]}}],"#,
        r#""metadata":{"b":1, "a":2},"extensions":["urn:x"],"referenceTaskIds":["t"]}"#
    );
    assert_eq!(crossed(text).as_deref(), Ok(text));
}

#[test]
fn other_spellings_are_read() {
    let text = r#"{"message_id":"m","role":1,"extensions":null,"parts":[{"raw":"_-8","data":null}]}"#;
    assert_eq!(
        crossed(text).as_deref(),
        Ok(r#"{"messageId":"m","role":"ROLE_USER","parts":[{"raw":"/+8="}]}"#)
    );
}

#[test]
fn a_part_has_one_content() {
    for part in ["{}", r#"{"text":"a","url":"b"}"#] {
        let crossed = crossed(&format!(r#"{{"parts":[{part}]}}"#));
        assert_eq!(crossed.map_err(|error| error.reason), Err(Reason::MessageMalformed));
    }
}

#[test]
fn our_keys_do_not_cross_however_they_are_spelled() {
    let metadata = r#"{"proxenos.receipt":1,"\u0070roxenos.effect":2,"Proxenos.x":3,"kept":1.0}"#;
    let text = format!(r#"{{"parts":[{{"text":"a","metadata":{metadata}}}],"metadata":{metadata}}}"#);
    let shown = crossed(&text).expect("a message");
    assert_eq!((shown.matches(r#""metadata":{"kept":1.0}"#).count(), shown.contains("roxenos")), (2, false));
}

#[test]
fn events_become_entries() {
    let body = |text| {
        let mut stage = |_: &[u8]| Err(Reason::FileUnavailable.error("no files here"));
        from_str::<Event>(text).expect("an event").into_body(&mut stage).expect("a body")
    };
    let asks = body(r#"{"statusUpdate":{"taskId":"t","status":{"state":"TASK_STATE_INPUT_REQUIRED"}}}"#);
    assert_eq!((asks.kind, asks.state), (Kind::Status, Some(State::InputRequired)));
    let more = body(r#"{"artifactUpdate":{"taskId":"t","artifact":{"artifactId":"a"},"append":true}}"#);
    assert_eq!((more.kind, more.append, more.artifacts.len()), (Kind::Artifact, true, 1));
    assert_eq!(body(r#"{"message":{"parts":[{"text":"hi"}]}}"#).state, Some(State::Completed));
}
