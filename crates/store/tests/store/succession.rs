use proxenos_proto::history::{Anchor, Kind};
use proxenos_proto::journal::{Cause, EpochStarted, Expect, Record};
use proxenos_proto::key::SigningKey;
use proxenos_proto::merkle::Hash;
use proxenos_proto::name::Name;
use proxenos_proto::{Reason, Result};
use proxenos_store::{Arrival, Durability, Identity, Store, Successor};

use crate::{Fixture, said};

fn key(n: u8) -> SigningKey {
    SigningKey::from_bytes(&[n; 32])
}

/// The successor that the home's seed gives, which then commits to `key(1)`.
fn first_successor(f: &Fixture) -> Successor {
    let path = f.home.path().join(format!("keys/{}.seed", f.agent.info().id.base32()));
    let seed: Hash =
        std::fs::read_to_string(path).unwrap().split_whitespace().nth(1).unwrap().parse().unwrap();
    let seed = proxenos_proto::identity::Seed(seed.0.into());
    Successor { key: seed.key(1), next: key(1).verifying_key().into() }
}

fn rotate(store: &Store, successor: Successor) -> Result<()> {
    let agent = store.identity(&Name::default()).unwrap();
    let rotated = agent.clone();
    store.write(Durability::Synced, move |tx| tx.rotate_key(&rotated, successor).map(drop)).wait()?;
    store.erase_old_keys(&agent)
}

fn arrival(f: &Fixture, witnessed: &[Anchor]) -> Arrival {
    let history = f.store.history(&Name::default()).unwrap();
    Arrival { name: Name::default(), owner: None, history, witnessed: witnessed.to_vec() }
}

fn first_record(store: &Store, agent: &Identity) -> EpochStarted {
    let mut first = None;
    let keep = |_, line: &str| {
        first
            .get_or_insert_with(|| serde_json::from_str(Record::parse(line).unwrap().details.get()).unwrap());
        Ok(())
    };
    store.records(agent.info(), 0, None, keep).unwrap();
    first.unwrap()
}

#[test]
fn a_process_goes_on_writing_after_another_has_rotated_twice() {
    let f = Fixture::new();
    rotate(&f.reopen(), first_successor(&f)).unwrap();
    rotate(&f.reopen(), Successor { key: key(1), next: key(2).verifying_key().into() }).unwrap();
    assert_eq!(f.append(&f.store, None, "later").wait(), Ok(4));
    assert_eq!((f.verified_records(), f.agent.key()), (Ok(4), &key(1)));
    assert_eq!(f.agent.signer().history.events().len(), 3);
    let names =
        std::fs::read_dir(f.home.path().join("keys")).unwrap().map(|entry| entry.unwrap().file_name());
    assert_eq!(names.filter(|name| name.to_str().unwrap().ends_with(".key")).count(), 1);
}

#[test]
fn only_the_committed_key_takes_over_and_an_undone_change_leaves_nothing() {
    let f = Fixture::new();
    let own = Successor { key: f.agent.key().clone(), next: key(1).verifying_key().into() };
    assert_eq!(rotate(&f.store, own).unwrap_err().reason, Reason::KeyUnusable);
    let (agent, successor) = (f.agent.clone(), first_successor(&f));
    let undone = f.store.write(Durability::Synced, move |tx| {
        tx.rotate_key(&agent, successor).and(Err::<(), _>(Reason::Usage.into()))
    });
    assert_eq!(undone.wait().unwrap_err().reason, Reason::Usage);
    assert_eq!(f.append(&f.store, None, "still the old key").wait(), Ok(2));
    rotate(&f.store, first_successor(&f)).unwrap();
    assert_eq!(f.verified_records(), Ok(3));
}

#[test]
fn a_new_epoch_cites_both_heads_and_the_old_one_still_verifies() {
    let f = Fixture::new();
    let (other, witnessed) = (f.reopen(), Anchor { epoch: 4, size: 9, root: Hash::ZERO });
    let agent = other.identity(&Name::default()).unwrap();
    let begun = other.write(Durability::Synced, move |tx| {
        tx.append(&agent, None, &said("in the same transaction"))?;
        tx.begin_epoch(&agent, Cause::Restore, &[witnessed])
    });
    assert_eq!((begun.wait(), f.append(&f.store, None, "later").wait()), (Ok(5), Ok(2)));
    let started = first_record(&f.store, &f.agent);
    assert_eq!(
        (started.previous.map(|head| (head.epoch, head.size)), started.witnessed),
        (Some((1, 2)), vec![witnessed])
    );

    rotate(&f.store, first_successor(&f)).unwrap();
    for (epoch, records) in [(1, 2), (5, 3)] {
        let verified =
            f.store.verify(&f.store.in_epoch(f.agent.info(), epoch).unwrap(), Expect::default()).unwrap();
        assert_eq!((verified.epoch, verified.records), (epoch, records));
    }
    assert_eq!(f.store.in_epoch(f.agent.info(), 2).unwrap_err().reason, Reason::Usage);
}

#[test]
fn recovery_needs_no_old_key_here_or_in_an_empty_home() {
    let (f, elsewhere) = (Fixture::new(), tempfile::tempdir().unwrap());
    std::fs::remove_file(f.home.path().join(format!("keys/{}.0.key", f.agent.info().id.base32()))).unwrap();
    for (store, is_cited) in [(Store::open(elsewhere.path()).unwrap(), false), (f.reopen(), true)] {
        let (arrival, successor) = (arrival(&f, &[]), first_successor(&f));
        store
            .write(Durability::Synced, move |tx| tx.recover_identity(arrival, Kind::Recovery, successor))
            .wait()
            .unwrap();
        let agent = store.identity(&Name::default()).unwrap();
        let verified = store.verify(agent.info(), Expect::default()).unwrap();
        assert_eq!((verified.signer, verified.epoch, verified.records), (f.agent.info().id, 2, 2));
        assert_eq!(first_record(&store, &agent).previous.is_some(), is_cited);
    }
}

#[test]
fn a_recovered_identity_takes_no_other_ones_place() {
    let (f, other) = (Fixture::new(), Fixture::new());
    let recover = |name: &str, successor| {
        let arrival = Arrival { name: name.parse().unwrap(), ..arrival(&f, &[]) };
        let recovered = other
            .store
            .write(Durability::Synced, move |tx| tx.recover_identity(arrival, Kind::Recovery, successor));
        recovered.wait().map(|identity| identity.info().id).map_err(|error| error.reason)
    };
    let successor = || first_successor(&f);
    assert_eq!(recover("default", successor()), Err(Reason::AlreadyExists));
    assert_eq!(recover("moved", Successor { key: key(9), ..successor() }), Err(Reason::KeyUnusable));
    assert_eq!(recover("moved", successor()), Ok(f.agent.info().id));
    assert_eq!(recover("twice", successor()), Err(Reason::AlreadyExists));
    assert_eq!(other.reopen().identity(&"moved".parse().unwrap()).unwrap().key(), &successor().key);
}
