use std::fs::{self, Permissions};
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::path::Path;

use proxenos_proto::Reason;
use proxenos_store::{Durability, Store, sql_error};

use crate::Fixture;

fn assert_private(path: &Path) {
    assert_eq!(fs::metadata(path).unwrap().mode() & 0o077, 0, "{path:?}");
    fs::read_dir(path).into_iter().flatten().for_each(|entry| assert_private(&entry.unwrap().path()));
}

#[test]
fn everything_in_a_home_is_private() {
    let f = Fixture::new();
    fs::set_permissions(f.home.path(), Permissions::from_mode(0o755)).unwrap();
    let _run = f.reopen().claim_run().unwrap();
    assert_private(f.home.path());
}

#[test]
fn a_file_a_shared_directory_or_a_foreign_database_is_no_home() {
    let [shared, foreign] = [(); 2].map(|()| tempfile::tempdir().unwrap());
    fs::set_permissions(shared.path(), Permissions::from_mode(0o1777)).unwrap();
    let file = foreign.path().join("store.db");
    fs::write(&file, "not a database".repeat(100)).unwrap();
    for home in [&file, shared.path(), foreign.path()] {
        assert_eq!(Store::open(home).err().unwrap().reason, Reason::StoreUnavailable, "{home:?}");
    }
}

#[test]
fn a_newer_schema_is_neither_opened_nor_written() {
    let f = Fixture::new();
    f.execute("PRAGMA user_version = 999");
    assert_eq!(Store::open(f.home.path()).err().unwrap().reason, Reason::FormatTooNew);
    assert_eq!(f.append(&f.store, None, "").wait().unwrap_err().reason, Reason::FormatTooNew);
}

#[test]
fn many_short_lives_leave_little_to_replay() {
    let Fixture { store, agent, home } = Fixture::new();
    drop(store);
    for _ in 0..120 {
        let (store, agent) = (Store::open(home.path()).unwrap(), agent.clone());
        let pages = store.read(|sql| {
            sql.query_row("PRAGMA wal_checkpoint(NOOP)", [], |row| row.get::<_, i64>(1)).map_err(sql_error)
        });
        assert!((1..=100).contains(&pages.unwrap()));
        drop(store.write(Durability::Committed, move |tx| tx.append(&agent, None, &crate::said(""))));
        store.close().unwrap();
    }
    assert_eq!(
        Store::open(home.path()).unwrap().verify(agent.info(), Default::default()).unwrap().records,
        121
    );
}

#[test]
fn trust_is_for_one_content_at_one_path() {
    let (f, path) = (Fixture::new(), Path::new("/project/agent.yaml"));
    f.store.trust(path, &[1; 32]).unwrap();
    f.store.trust(path, &[2; 32]).unwrap();
    assert_eq!(f.store.is_trusted(path, &[2; 32]), Ok(true));
    assert_eq!(f.store.is_trusted(path, &[1; 32]), Ok(false));
    assert_eq!(f.store.is_trusted(Path::new("/other/agent.yaml"), &[2; 32]), Ok(false));
}
