use std::collections::HashSet;
use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::sync::Barrier;
use std::thread;

use proxenos_proto::Reason;
use proxenos_proto::key::SigningKey;
use proxenos_proto::name::Name;
use proxenos_store::Store;

use crate::Fixture;

fn key_file(f: &Fixture, suffix: &str) -> PathBuf {
    f.home.path().join(format!("keys/{}.{suffix}", f.agent.info().id.base32()))
}

fn secret_files(home: &Path) -> usize {
    fs::read_dir(home.join("keys")).unwrap().count()
}

#[test]
fn twenty_first_uses_make_one_identity() {
    let parent = tempfile::tempdir().unwrap();
    let (home, start) = (parent.path().join("not/yet"), Barrier::new(20));
    let first_use = || {
        start.wait();
        Store::open(&home).unwrap().identity_or_create(&Name::default()).unwrap().info().id
    };
    let ids: HashSet<_> = thread::scope(|scope| {
        [(); 20].map(|()| scope.spawn(first_use)).into_iter().map(|racer| racer.join().unwrap()).collect()
    });
    assert_eq!((ids.len(), secret_files(&home)), (1, 2));
}

#[test]
fn an_imported_key_is_the_first_key_and_a_name_is_taken_once() {
    let (f, name, key) = (Fixture::new(), "billing".parse().unwrap(), SigningKey::from_bytes(&[5; 32]));
    let made = f.store.create_identity(&name, Some("ops".into()), Some(key.clone())).unwrap();
    assert_eq!(made.info().did_key, key.verifying_key().into());
    assert_eq!(f.store.create_identity(&name, None, None).unwrap_err().reason, Reason::AlreadyExists);
    assert_eq!(f.reopen().identity(&name).unwrap().info(), made.info());
    assert_eq!(f.store.identities().unwrap(), [made.info().clone(), f.agent.info().clone()]);
    assert_eq!(f.store.verify(made.info(), Default::default()).unwrap().signer, made.info().id);
}

#[test]
fn a_failed_creation_leaves_no_keys() {
    let f = Fixture::new();
    let error =
        f.store.create_identity(&"big".parse().unwrap(), Some("x".repeat(2 << 20)), None).unwrap_err();
    assert_eq!((error.reason, secret_files(f.home.path())), (Reason::RecordMalformed, 2));
    assert_eq!(f.store.identity(&"big".parse().unwrap()).unwrap_err().reason, Reason::IdentityNotFound);
}

#[test]
fn signing_does_not_need_the_seed() {
    let f = Fixture::new();
    fs::remove_file(key_file(&f, "seed")).unwrap();
    assert_eq!(f.reopen().identity(&Name::default()).unwrap().info(), f.agent.info());
}

#[test]
fn a_bad_key_file_is_refused_and_never_replaced() {
    let damages: [fn(&Path) -> std::io::Result<()>; 4] = [
        |path| fs::set_permissions(path, Permissions::from_mode(0o644)),
        |path| fs::write(path, "junk"),
        |path| fs::write(path, format!("proxenos-key-v1 {}\n", "1".repeat(64))),
        |path| fs::remove_file(path),
    ];
    for damage in damages {
        let f = Fixture::new();
        damage(&key_file(&f, "0.key")).unwrap();
        assert_eq!(f.store.identity_or_create(&Name::default()).unwrap_err().reason, Reason::KeyUnusable);
        assert_eq!(f.verified_records(), Ok(1));
    }
}
