use std::fs::File;
use std::sync::mpsc;

use proxenos_proto::{Reason, Result};
use proxenos_store::{Durability, Pending, sql_error};

use crate::{Fixture, said};

/// Holds the home's write lock, so that all jobs queued meanwhile form one batch.
fn hold_writes(f: &Fixture) -> File {
    let lock = File::open(f.home.path().join("store.lock")).unwrap();
    lock.lock().unwrap();
    lock
}

#[test]
fn a_failing_job_rolls_back_alone() {
    let f = Fixture::new();
    let (lock, agent) = (hold_writes(&f), f.agent.clone());
    let before = f.append(&f.store, None, "before");
    let failing: Pending<()> = f.store.write(Durability::Synced, move |tx| {
        tx.append(&agent, None, &said("undone"))?;
        tx.sql().execute("DELETE FROM identities", []).map_err(sql_error)?;
        Err(Reason::HostNotAllowed.into())
    });
    let after = f.append(&f.store, None, "after");
    drop(lock);
    assert_eq!(
        (before.wait(), failing.wait(), after.wait()),
        (Ok(2), Err(Reason::HostNotAllowed.into()), Ok(3))
    );
    assert_eq!(f.verified_records(), Ok(3));
}

#[test]
fn a_full_store_fails_the_batch_and_goes_on_afterwards() {
    let f = Fixture::new();
    // SQLite takes this as the current size, and then fails as it does on a full disk.
    f.execute("PRAGMA max_page_count = 1");
    let lock = hold_writes(&f);
    let batch = ["small", &"x".repeat(100_000), "small"].map(|text| f.append(&f.store, None, text));
    drop(lock);
    for write in batch {
        assert_eq!(write.wait().unwrap_err().reason, Reason::StoreUnavailable);
    }
    f.execute("PRAGMA max_page_count = 1000000");
    assert_eq!(f.append(&f.store, None, "").wait(), Ok(2));
    assert_eq!(f.verified_records(), Ok(2));
}

#[test]
fn a_failed_commit_does_not_advance_the_journal() {
    let f = Fixture::new();
    f.execute("CREATE TABLE late (name REFERENCES identities DEFERRABLE INITIALLY DEFERRED)");
    let agent = f.agent.clone();
    let doomed = f.store.write(Durability::Committed, move |tx| {
        tx.sql().execute("INSERT INTO late VALUES ('nobody')", []).map_err(sql_error)?;
        tx.append(&agent, None, &said("lost"))
    });
    assert_eq!(doomed.wait().unwrap_err().reason, Reason::StoreUnavailable);
    assert_eq!(f.append(&f.store, None, "").wait(), Ok(2));
    assert_eq!(f.verified_records(), Ok(2));
}

#[test]
fn dropping_a_store_finishes_its_queue() {
    let f = Fixture::new();
    let store = f.reopen();
    (0..1000).for_each(|_| drop(f.append(&store, None, "")));
    drop(store);
    assert_eq!(f.verified_records(), Ok(1001));
}

#[test]
fn a_job_may_own_the_last_clone() {
    let f = Fixture::new();
    let (store, (hand_over, handed)) = (f.reopen(), mpsc::channel());
    let write = store.write(Durability::Synced, move |_| Ok(handed.recv().map(drop).is_ok()));
    hand_over.send(store).unwrap();
    assert_eq!(write.wait(), Ok(true));
}

#[test]
fn a_read_sees_one_snapshot_and_holds_no_write_up() {
    let f = Fixture::new();
    let counts = f.store.read(|sql| {
        let count = || -> Result<u64> {
            sql.query_row("SELECT count(*) FROM records", [], |row| row.get(0)).map_err(sql_error)
        };
        Ok([count()?, f.append(&f.store, None, "").wait()?, count()?])
    });
    assert_eq!(counts, Ok([1, 2, 1]));
}

#[test]
fn a_write_can_be_awaited_or_waited_for_inside_a_runtime() {
    let f = Fixture::new();
    tokio::runtime::Builder::new_current_thread().build().unwrap().block_on(async {
        assert_eq!(f.append(&f.store, None, "").await, Ok(2));
        assert_eq!(f.append(&f.store, None, "").wait(), Ok(3));
    });
}
