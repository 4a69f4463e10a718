use std::thread;

use proxenos_proto::Reason;
use proxenos_proto::journal::{self, Expect, Head, Record};

use crate::Fixture;

/// The place of record 0 in a home's first journal.
const BASE: u64 = 1 << 40;

fn with_records(records: u64) -> Fixture {
    let f = Fixture::new();
    for seq in 2..=records {
        assert_eq!(f.append(&f.store, None, "true").wait(), Ok(seq));
    }
    f
}

fn export(f: &Fixture) -> Vec<u8> {
    let mut text = Vec::new();
    assert_eq!(f.store.export(f.agent.info(), &mut text), Ok(f.seqs(0, None).len() as u64));
    text
}

#[test]
fn an_export_verifies_alone_and_extends_an_earlier_one() {
    let f = with_records(3);
    let early = export(&f);
    f.append(&f.store, None, "line\nbreak").wait().unwrap();
    let late = String::from_utf8(export(&f)).unwrap();
    assert_eq!(Record::parse(late.lines().next().unwrap()).unwrap().event, "identity_created");

    let expect = Expect { did: None, head: Some(Head::parse(&early).unwrap()) };
    let verified = journal::verify(late.as_bytes(), expect.clone()).unwrap();
    assert_eq!(
        (verified.records, verified.kept.map(|head| head.size), verified.signer),
        (4, Some(3), f.agent.info().id)
    );
    assert_eq!(f.store.verify(f.agent.info(), expect), Ok(verified));
}

#[test]
fn journals_of_one_home_are_apart() {
    let f = with_records(2);
    let other = f.store.identity_or_create(&"other".parse().unwrap()).unwrap();
    assert_eq!(f.append(&f.reopen(), None, "").wait(), Ok(3));
    assert_eq!((f.seqs(1, None), f.seqs(u64::MAX, None)), (vec![2, 3], vec![]));
    assert_eq!(f.store.verify(other.info(), Expect::default()).unwrap().records, 1);
}

#[test]
fn stores_that_write_at_once_leave_one_valid_journal() {
    let f = Fixture::new();
    thread::scope(|scope| {
        for _ in 0..8 {
            scope.spawn(|| {
                let store = f.reopen();
                for _ in 0..25 {
                    let seq = f.append(&store, None, "").wait().unwrap();
                    assert!(!seq.is_multiple_of(20) || f.verified_records().unwrap() >= seq);
                }
            });
        }
    });
    assert_eq!(f.verified_records(), Ok(201));
}

#[test]
fn an_edited_row_is_named_and_never_signed_over() {
    for seq in 2..=6 {
        let f = with_records(6);
        f.execute(&format!(
            "UPDATE records SET line = replace(line, 'true', 'lie') WHERE place = {BASE} + {seq}"
        ));
        // The writer reads only the last line. Other edits stay visible because it keeps the old hashes.
        let appended = f.append(&f.reopen(), None, "").wait().map_err(|error| error.reason);
        assert_eq!(appended, if seq == 6 { Err(Reason::JournalDamaged) } else { Ok(7) });
        let error = f.verified_records().unwrap_err();
        assert_eq!(error.reason, Reason::RecordAltered);
        assert!(error.message.starts_with(&format!("record {seq} ")), "{error}");
    }
}

#[test]
fn a_journal_that_does_not_match_its_checkpoint_takes_no_more() {
    for (damage, found) in [
        (format!("DELETE FROM records WHERE place = {BASE} + 6"), Reason::RecordMissing),
        (format!("DELETE FROM records WHERE place = {BASE} + 4"), Reason::RecordMissing),
        (format!("INSERT INTO records VALUES ({BASE} + 7, NULL, '{{}}', x'')"), Reason::RecordMalformed),
        ("DELETE FROM records".into(), Reason::RecordMissing),
        ("DELETE FROM journals".into(), Reason::JournalCut),
        ("UPDATE records SET subtree = zeroblob(32)".into(), Reason::JournalDamaged),
        (
            "UPDATE journals SET checkpoint = replace(checkpoint, '\n6\n', '\n5\n')".into(),
            Reason::SignatureInvalid,
        ),
    ] {
        let f = with_records(6);
        f.execute(&damage);
        assert_eq!(
            f.append(&f.reopen(), None, "").wait().unwrap_err().reason,
            Reason::JournalDamaged,
            "{damage}"
        );
        assert_eq!(f.verified_records().unwrap_err().reason, found, "{damage}");
    }
}

#[test]
fn a_writer_notices_a_rollback_of_what_it_wrote() {
    let f = with_records(2);
    f.execute("CREATE TABLE saved AS SELECT * FROM journals");
    f.append(&f.store, None, "").wait().unwrap();
    f.execute(&format!(
        "DELETE FROM records WHERE place = {BASE} + 3; REPLACE INTO journals SELECT * FROM saved"
    ));
    assert_eq!(f.append(&f.store, None, "").wait().unwrap_err().reason, Reason::JournalDamaged);
}
