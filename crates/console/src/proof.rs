//! Verifying each identity's journal, as `audit verify --offline` does.

use std::collections::BTreeMap;

use proxenos_proto::Result;
use proxenos_proto::approval::{Audit, Tally};
use proxenos_proto::journal::{Case, Completeness, Expect, Verified};
use proxenos_proto::name::Name;
use proxenos_store::{IdentityInfo, Store};

pub type Proofs = BTreeMap<Name, Result<Proof>>;

/// What a journal that verifies proves.
pub struct Proof {
    pub journal: Verified,
    pub completeness: Completeness,
    pub approvals: Tally,
}

/// If the identities cannot be listed, every page says so itself.
pub fn verify_all(store: &Store) -> Proofs {
    let identities = store.identities().unwrap_or_default();
    identities.iter().map(|own| (own.name.clone(), verify(store, own, &identities))).collect()
}

fn verify(store: &Store, own: &IdentityInfo, all: &[IdentityInfo]) -> Result<Proof> {
    let mut approvals = Audit::new(None);
    let journal = store.verify_with(own, Expect::default(), |line| approvals.feed(line))?;
    let mut trusted = Vec::new();
    for info in all {
        trusted.extend(proxenos_node::hubs_of(store, &info.name)?.iter().map(|hub| hub.id));
    }
    let case = Case {
        journal: &journal,
        is_stored: true,
        has_moved: store.has_moved(own),
        history_at_home: Some(&store.history(&own.name)?),
        answers: &[],
        trusted: &trusted,
        root_at_home: &|size| store.root_at(own, size).ok()?,
        epochs_at_home: &store.epoch_starts(own)?,
    };
    let completeness = case.judge()?;
    Ok(Proof { journal, completeness, approvals: approvals.finish()? })
}
