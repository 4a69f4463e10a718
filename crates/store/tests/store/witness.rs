//! Proofs from a stored journal, and kept heads across epochs.

use proxenos_proto::Reason;
use proxenos_proto::journal::{Cause, Expect, Head};
use proxenos_proto::merkle::consistency;
use proxenos_store::Durability;

use crate::Fixture;

fn begin_epoch(f: &Fixture) {
    let agent = f.agent.clone();
    f.store.write(Durability::Synced, move |tx| tx.begin_epoch(&agent, Cause::Restore, &[])).wait().unwrap();
    f.store.reload(&f.agent).unwrap();
}

#[test]
fn any_two_heads_of_an_earlier_epoch_are_proven_consistent() {
    let (f, mut heads) = (Fixture::new(), Vec::new());
    for _ in 0..20 {
        f.append(&f.store, None, "word").wait().unwrap();
        let (_, head) = f.store.latest_head(&f.agent.info().name).unwrap();
        heads.push((head.size, head.root));
    }
    begin_epoch(&f);
    let first = f.store.in_epoch(f.agent.info(), 1).unwrap();
    for (place, &old) in heads.iter().enumerate() {
        assert_eq!(f.store.root_at(&first, old.0), Ok(Some(old.1)));
        for &new in &heads[place..] {
            assert!(consistency::holds(old, new, &f.store.consistency(&first, old.0, new.0).unwrap()));
        }
    }
    assert_eq!([0, 22, u64::MAX].map(|size| f.store.root_at(&first, size).unwrap()), [None; 3]);
}

#[test]
fn a_later_epoch_fits_only_the_kept_head_that_it_cites() {
    let f = Fixture::new();
    let [earlier, last] = [(); 2].map(|()| {
        f.append(&f.store, None, "word").wait().unwrap();
        let mut export = Vec::new();
        f.store.export(f.agent.info(), &mut export).unwrap();
        Head::parse(&export).unwrap()
    });
    begin_epoch(&f);
    let verify = |head| f.store.verify(f.agent.info(), Expect { did: None, head: Some(head) });
    assert_eq!(verify(last).unwrap().kept.map(|head| (head.epoch, head.size)), Some((1, 3)));
    assert_eq!(verify(earlier).unwrap_err().reason, Reason::HeadMismatch);
}
