use jiff::Timestamp;

use super::*;
use crate::bytes::{Id, Secret};
use crate::history::History;
use crate::history::tests::{begun, did_key, key, rotated};
use crate::identity::AgentId;
use crate::merkle::Hash;
use crate::signed::Signed;
use crate::version::V1;
use crate::{Reason, Result};

const NOW: Timestamp = Timestamp::constant(1_800_000_000, 0);
const ID: Id = Id([7; 16]);

fn bob() -> AgentId {
    History::begin(&key(5), did_key(6), NOW).id()
}

fn said(seq: u32, text: &str) -> Entry {
    Entry::new(seq, NOW, ID, Body::message(Message::of(vec![Part::text(text)]))).unwrap()
}

fn letter() -> Letter {
    Letter {
        v: V1,
        from: begun().events().to_vec(),
        to: bob(),
        task: ID,
        role: Role::Requester,
        sent: NOW,
        expires: NOW + LIFETIME,
        seen: 0,
        ask: false,
        lacks: false,
        reply: None,
        entries: vec![said(1, "count these")],
        receipt: None,
        prove: false,
        proof: None,
    }
}

fn bobs_key() -> OpeningKey {
    OpeningKey([9; 32].into())
}

fn sealed(letter: &Letter, signer: usize) -> Vec<u8> {
    let random = &mut hpke::rand_core::UnwrapErr(getrandom::SysRng);
    Envelope::seal(letter, &key(signer), &bobs_key().public(), ID, random).unwrap()
}

fn open(bytes: &[u8]) -> Result<Opened> {
    Envelope::parse(bytes)?.open(&bobs_key().expand(), NOW)
}

#[test]
fn a_letter_opens_with_its_sender_and_exact_entries() {
    let bytes = sealed(&letter(), 0);
    let header = Header { to: bob(), key: bobs_key().id(), id: ID, expires: NOW + LIFETIME };
    assert_eq!(Envelope::parse(&bytes).unwrap().header, header);
    let opened = open(&bytes).unwrap();
    assert_eq!((opened.sender, opened.letter.entries[0].hash()), (begun(), said(1, "count these").hash()));
}

#[test]
fn no_byte_of_an_envelope_can_change() {
    let bytes = sealed(&letter(), 0);
    for place in (0..80).chain((80..bytes.len()).step_by(97)) {
        let mut altered = bytes.clone();
        altered[place] ^= 1;
        assert!(open(&altered).is_err(), "byte {place}");
        assert!(open(&bytes[..place]).is_err(), "{place} bytes");
    }
}

#[test]
fn a_letter_must_be_its_senders_current_and_in_order() {
    let status = Entry::new(1, NOW, ID, Body::status(State::Completed, None, None)).unwrap();
    for (change, reason) in [
        (
            Letter { from: rotated(&begun(), 1, Hash::ZERO).events().to_vec(), ..letter() },
            Reason::SignatureInvalid,
        ),
        (Letter { expires: NOW, ..letter() }, Reason::TaskExpired),
        (Letter { sent: NOW - LIFETIME * 2, ..letter() }, Reason::TaskExpired),
        (Letter { sent: NOW + SKEW * 2, ..letter() }, Reason::ClockSkew),
        (Letter { entries: vec![said(1, ""), said(3, "")], ..letter() }, Reason::MessageMalformed),
        (Letter { entries: vec![status], ..letter() }, Reason::MessageMalformed),
    ] {
        assert_eq!(open(&sealed(&change, 0)).unwrap_err().reason, reason);
    }
}

#[test]
fn a_letter_cannot_be_passed_on_to_someone_else() {
    let signed = Signed::new(&letter(), &key(0));
    assert_eq!(Opened::check(&signed, begun().id(), NOW).unwrap_err().reason, Reason::EnvelopeAltered);
}

#[test]
fn the_largest_entry_fits_an_envelope_and_a_larger_one_is_refused() {
    let largest = said(1, &"x".repeat(MAX_ENTRY - said(1, "").text().len()));
    assert!(sealed(&Letter { entries: vec![largest], ..letter() }, 0).len() <= MAX_ENVELOPE);
    let body = Body::message(Message::of(vec![Part::text("x".repeat(MAX_ENTRY))]));
    assert_eq!(Entry::new(1, NOW, ID, body).unwrap_err().reason, Reason::MessageTooLarge);
}

#[test]
fn an_entry_of_a_later_version_is_kept_as_it_came() {
    let text = format!(r#"{{"seq":2, "time":"{NOW}","salt":"{ID}","body":{{"kind":"pay","amount":1.10}}}}"#);
    let entry: Entry = serde_json::from_str(&text).unwrap();
    assert_eq!((entry.body.kind, serde_json::to_string(&entry).unwrap()), (Kind::Unknown, text));
}

#[test]
fn padding_follows_padme() {
    assert_eq!([0, 1, 9, 100, 1025, 65_537].map(padded), [0, 1, 10, 104, 1088, 67_584]);
    assert_eq!(padded(CHUNK - 1), CHUNK);
}

#[test]
fn a_chunk_opens_only_in_its_own_place() {
    let file = FileRef { secret: Secret::from([1; 32]), size: CHUNK as u64 * 2 + 9, sha256: Hash::ZERO };
    let seal = |index, mut chunk: Vec<u8>| {
        FileRef::seal_chunk(&file.secret, index, &mut chunk);
        chunk
    };
    let mut last = seal(2, b"nine byte".into());
    assert_eq!((file.chunks(), last.len()), (3, 26));
    file.open_chunk(2, &mut last).unwrap();
    assert_eq!(last, b"nine byte");
    assert_eq!(file.open_chunk(1, &mut seal(0, vec![0; CHUNK])).unwrap_err().reason, Reason::FileUnavailable);
}

#[test]
fn a_pass_stays_the_same_for_a_period_and_differs_between_peers() {
    let pass =
        |peer, now| Grant::issue(&key(0), begun().id(), peer, true, now).pass.open(did_key(0)).unwrap();
    assert_eq!(pass(bob(), NOW), pass(bob(), NOW + SKEW));
    assert_ne!(pass(bob(), NOW).holder, pass(begun().id(), NOW).holder);
    assert_ne!(pass(bob(), NOW).holder, pass(bob(), NOW + LIFETIME * 2).holder);
    assert!(pass(bob(), NOW).expires > NOW + LIFETIME * 2);
}

fn export() -> Vec<u8> {
    let asked = [said(1, "count these"), said(2, "unseen")];
    let answered = [Entry::new(1, NOW, ID, Body::status(State::Completed, Some(Effect::Ok), None)).unwrap()];
    let receipt = Receipt {
        v: V1,
        task: ID,
        requester: bob(),
        provider: begun().id(),
        key: did_key(0),
        time: NOW,
        state: State::Completed,
        effect: Effect::Ok,
        reason: None,
        asked: Transcript::of([asked[0].hash()]),
        answered: Transcript::of([answered[0].hash()]),
        journal: Place { epoch: 1, seq: 4 },
        sandbox: None,
        payment: None,
    };
    serde_json::to_vec(&Export::new(Signed::new(&receipt, &key(0)), &begun(), &asked, &answered).unwrap())
        .unwrap()
}

#[test]
fn no_byte_of_an_exported_receipt_can_change() {
    let file = export();
    assert_eq!(Export::verify(&file, None).unwrap().asked.len(), 1);
    for place in 0..file.len() {
        let mut altered = file.clone();
        altered[place] ^= 1;
        assert!(Export::verify(&altered, None).is_err(), "{}", String::from_utf8_lossy(&altered));
    }
}

#[test]
fn a_receipt_survives_an_editor_but_not_a_rotation_before_its_place() {
    let value: serde_json::Value = serde_json::from_slice(&export()).unwrap();
    let saved = format!("\u{feff}{value:#}\n").replace('\n', "\r\n");
    assert!(Export::verify(saved.as_bytes(), Some(&begun())).is_ok());
    let refusal = |latest| Export::verify(&export(), Some(&latest)).unwrap_err().reason;
    assert_eq!(refusal(rotated(&begun(), 1, Hash::ZERO)), Reason::ReceiptUnproven);
    let later = Export::verify(&export(), Some(&rotated(&begun(), 99, Hash::ZERO))).unwrap();
    assert_eq!(later.key_status, KeyStatus::Replaced);
    assert_eq!(refusal(History::begin(&key(5), did_key(6), NOW)), Reason::HistoryForked);
}
