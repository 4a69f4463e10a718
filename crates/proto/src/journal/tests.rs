//! Every kind of damage, at every place in a small journal.

use super::*;
use crate::checkpoint::Checkpoint;
use crate::history::History;
use crate::history::tests::{begun, did_key, key, rotated};
use crate::identity::AgentId;
use crate::identity::Did;

const RECORDS: usize = 7;

#[derive(Serialize)]
struct Sample {
    #[serde(skip)]
    name: &'static str,
    id: AgentId,
    text: String,
}

impl Event for Sample {
    fn name(&self) -> &'static str {
        self.name
    }
}

#[derive(Clone, Default)]
struct Journal {
    chain: Chain,
    lines: Vec<String>,
}

impl Journal {
    fn of(records: usize) -> Journal {
        (0..records).fold(Journal::default(), |journal, _| journal.with("sample", "café"))
    }

    fn with(mut self, name: &'static str, text: &str) -> Journal {
        let event = Sample { name, id: begun().id(), text: text.into() };
        let line = self.chain.next_line(Timestamp::UNIX_EPOCH, Some(RunId(1)), &event).unwrap();
        self.chain.push(line.as_bytes());
        self.lines.push(line);
        self
    }

    fn export(&self) -> Vec<String> {
        self.export_as(&begun(), 0)
    }

    fn export_as(&self, history: &History, signer: usize) -> Vec<String> {
        let (size, root) = (self.chain.size(), self.chain.root());
        let note = Checkpoint { id: history.id(), epoch: 1, size, root }.sign(&key(signer));
        let events = serde_json::from_value(serde_json::to_value(history).unwrap()).unwrap();
        [&self.lines[..], &[HeadLine::new(note, events, self.chain.last()).to_string()]].concat()
    }
}

fn check(lines: &[String], expect: Expect) -> Result<Verified> {
    verify(lines.join("\n").as_bytes(), expect)
}

fn refusal(lines: &[String]) -> Reason {
    check(lines, Expect::default()).unwrap_err().reason
}

/// Damages a fresh export at index `at`, and expects the first place named to be that line.
#[track_caller]
fn assert_found(at: usize, reason: Reason, damage: impl Fn(&mut Vec<String>)) {
    let mut lines = Journal::of(RECORDS).export();
    damage(&mut lines);
    let error = check(&lines, Expect::default()).unwrap_err();
    let place = error.message.split(|c: char| !c.is_ascii_digit()).find_map(|word| word.parse().ok());
    assert_eq!((error.reason, place), (reason, Some(at + 1)), "{error}");
}

#[test]
fn a_record_keeps_its_format() {
    let (id, zeros) = (begun().id(), Hash::ZERO);
    let start = r#"{"v":1,"seq":1,"time":"1970-01-01T00:00:00Z","event":"sample","run":"0000000000000001""#;
    let line = format!(r#"{start},"details":{{"id":"{id}","text":"café"}},"prev":"{zeros}"}}"#);
    assert_eq!(Record::parse(&line).unwrap().run, Some(RunId(1)));
    assert_eq!(Journal::of(1).lines, [line]);
}

#[test]
fn a_record_too_long_to_verify_is_never_written() {
    let event = Sample { name: "sample", id: begun().id(), text: "x".repeat(MAX_LINE) };
    let error = Chain::default().next_line(Timestamp::UNIX_EPOCH, None, &event).unwrap_err();
    assert_eq!(error.reason, Reason::RecordMalformed);
}

#[test]
fn an_export_survives_a_windows_editor() {
    let text = format!("\u{feff}{}\r\n\r\n \n", Journal::of(RECORDS).export().join("\r\n"));
    let Verified { records, signer, key, epoch, kept, .. } =
        verify(text.as_bytes(), Expect::default()).unwrap();
    assert_eq!((records, signer, key, epoch, kept), (7, begun().id(), did_key(0), 1, None));
}

#[test]
fn an_edit_of_any_field_names_the_edited_record() {
    for at in 0..RECORDS {
        let prev = Record::parse(&Journal::of(RECORDS).lines[at]).unwrap().prev.to_string();
        let edits = [("café", "cafe"), ("1970", "1971"), ("\"seq\":", "\"seq\":1"), ("\"v\":1", "\"v\":2")];
        for (from, to) in edits.into_iter().chain([("{", "{ "), (&prev, &"f".repeat(64))]) {
            assert_found(at, Reason::RecordAltered, |lines| lines[at] = lines[at].replacen(from, to, 1));
        }
    }
}

#[test]
fn removed_moved_and_repeated_records_are_told_apart() {
    for at in 0..RECORDS {
        assert_found(at, Reason::RecordMissing, |lines| drop(lines.remove(at)));
        assert_found(at, Reason::RecordMissing, |lines| drop(lines.drain(at..RECORDS)));
        for later in at + 1..RECORDS {
            assert_found(at, Reason::RecordReordered, |lines| lines.swap(at, later));
        }
        for later in at + 1..=RECORDS + 1 {
            assert_found(later, Reason::RecordReordered, |lines| lines.insert(later, lines[at].clone()));
        }
    }
}

#[test]
fn a_foreign_line_is_named_wherever_it_is() {
    for at in 0..=RECORDS + 1 {
        assert_found(at, Reason::RecordMalformed, |lines| lines.insert(at, "{}".into()));
    }
    for at in 0..RECORDS {
        assert_found(at, Reason::RecordMalformed, |lines| lines.insert(at, String::new()));
        assert_found(at, Reason::RecordMalformed, |lines| lines[at].truncate(20));
    }
}

#[test]
fn a_cut_at_any_byte_is_a_cut() {
    let text = Journal::of(2).export().join("\n");
    for length in 0..text.len() {
        let error = verify(&text.as_bytes()[..length], Expect::default()).unwrap_err();
        assert_eq!(error.reason, Reason::JournalCut, "at {length}: {error}");
    }
    for at in 0..RECORDS {
        assert_found(at, Reason::JournalCut, |lines| lines.truncate(at + 1));
    }
}

#[test]
fn no_byte_can_change_unnoticed() {
    let text = Journal::of(2).export().join("\n").into_bytes();
    for at in 0..text.len() {
        let mut changed = text.clone();
        changed[at] ^= 1;
        assert!(verify(&changed[..], Expect::default()).is_err(), "at {at}");
    }
}

#[test]
fn rebuilding_the_chain_takes_the_key() {
    let honest = Journal::of(3);
    let forged = Journal::of(1).with("sample", "forged").with("sample", "café");
    let head = honest.export()[3].replace(&honest.chain.last().to_string(), &forged.chain.last().to_string());
    assert_eq!(refusal(&[&forged.lines[..], &[head]].concat()), Reason::RecordAltered);
    assert_eq!(refusal(&forged.export_as(&begun(), 9)), Reason::SignatureInvalid);
    let stranger = History::begin(&key(9), did_key(1), Timestamp::UNIX_EPOCH);
    assert_eq!(refusal(&forged.export_as(&stranger, 9)), Reason::SignerMismatch);
    let added = Journal::of(RECORDS + 1).lines.remove(RECORDS);
    assert_found(RECORDS, Reason::RecordAltered, |lines| lines.insert(RECORDS, added.clone()));
}

#[test]
fn the_expected_signer_is_an_id_or_a_key() {
    let check = |did| check(&Journal::of(2).export(), Expect { did: Some(did), head: None });
    assert!(check(Did::Agent(begun().id())).is_ok() && check(Did::Key(did_key(0))).is_ok());
    assert_eq!(check(Did::Key(did_key(1))).unwrap_err().reason, Reason::SignerMismatch);
    assert_eq!(check(Did::Agent(AgentId(Hash::ZERO))).unwrap_err().reason, Reason::SignerMismatch);
}

#[test]
fn a_kept_head_catches_rollback_and_fork() {
    let head = Some(Head::parse((Journal::of(4).export().join("\n") + "\r\n").as_bytes()).unwrap());
    let check = |journal: Journal| check(&journal.export(), Expect { did: None, head: head.clone() });
    assert_eq!(check(Journal::of(4)).unwrap().kept.map(|head| head.size), Some(4));
    assert_eq!(check(Journal::of(7)).unwrap().kept.map(|head| head.size), Some(4));
    assert_eq!(check(Journal::of(3)).unwrap_err().reason, Reason::HeadMismatch);
    let fork = Journal::of(3).with("sample", "fork").with("sample", "café");
    assert_eq!(check(fork).unwrap_err().reason, Reason::HeadMismatch);
}

#[test]
fn a_rotation_retires_the_old_key_and_fixes_the_past() {
    let history = rotated(&begun(), 3, Journal::of(3).chain.root());
    let journal = Journal::of(3).with("key_rotated", "");
    assert_eq!(check(&journal.export_as(&history, 1), Expect::default()).unwrap().key, did_key(1));
    assert_eq!(refusal(&journal.export_as(&history, 0)), Reason::SignatureInvalid);
    assert_eq!(refusal(&journal.export()), Reason::HistoryInvalid);
    let backdated = Journal::of(2).with("sample", "backdated").with("key_rotated", "");
    assert_eq!(refusal(&backdated.export_as(&history, 1)), Reason::HistoryInvalid);
}

#[test]
fn a_newer_format_is_not_called_damage() {
    let newer = r#"{"v":2,"shape":"unknown"}"#.to_owned();
    let next = format!(r#"{{"v":2,"prev":"{}"}}"#, Hash::leaf(newer.as_bytes()));
    assert_eq!(Record::parse(&newer).unwrap_err().reason, Reason::FormatTooNew);
    assert_eq!(refusal(&[newer, next]), Reason::FormatTooNew);
}
