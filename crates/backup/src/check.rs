//! Whether a copy of a database can be gone on from.

use proxenos_proto::journal::Expect;
use proxenos_proto::{Error, Reason, Result};
use proxenos_store::query::one;
use proxenos_store::{IdentityInfo, Store};

/// Checks the database and every journal. A current journal must verify. The faults of earlier ones are
/// returned, since a new epoch is the way on from a damaged journal.
pub fn database(store: &Store) -> Result<Vec<Error>> {
    let verdict =
        store.read(|sql| one(sql, "PRAGMA integrity_check(1)", [], |row| row.get::<_, String>(0)))?;
    if let Some(fault) = verdict.filter(|verdict| verdict != "ok") {
        return Err(Reason::StoreUnavailable.error(format!("the database is damaged: {fault}")));
    }
    let mut faults = Vec::new();
    for info in store.identities()? {
        let mut epochs = store.epochs(&info)?;
        verify(store, &info, epochs.pop().unwrap_or_default())?;
        for epoch in epochs {
            faults.extend(verify(store, &store.in_epoch(&info, epoch)?, epoch).err());
        }
    }
    Ok(faults)
}

fn verify(store: &Store, of: &IdentityInfo, epoch: u32) -> Result<()> {
    store.verify(of, Expect::default()).map(drop).map_err(|error| Error {
        message: format!("epoch {epoch} of `{}` does not verify: {error}", of.name),
        ..error
    })
}
