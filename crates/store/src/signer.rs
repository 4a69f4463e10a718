//! An identity that can sign, and that follows the changes of key and epoch which any process makes.

use std::fmt;
use std::path::Path;
use std::sync::{Arc, OnceLock};

use proxenos_proto::history::History;
use proxenos_proto::key::SigningKey;
use proxenos_proto::name::Name;
use proxenos_proto::{Reason, Result};
use rusqlite::Connection;

use crate::keys::KeyFiles;
use crate::{IdentityInfo, Store, identity};

/// An identity that can sign. All clones learn of a change at the next write, or at [`Store::reload`].
#[derive(Clone)]
pub struct Identity(Arc<Signer>);

/// An identity between two changes: a key, and the history that ends in it.
pub struct Signer {
    /// Its public part.
    pub info: IdentityInfo,
    /// Its private key.
    pub key: SigningKey,
    /// Its key history.
    pub history: History,
    /// Set only from what is committed.
    successor: OnceLock<Arc<Signer>>,
}

impl Identity {
    pub(crate) fn new(signer: Arc<Signer>) -> Identity {
        Identity(signer)
    }

    /// Its key and history as last seen. Use this where the two must agree.
    pub fn signer(&self) -> &Arc<Signer> {
        let mut signer = &self.0;
        while let Some(successor) = signer.successor.get() {
            signer = successor;
        }
        signer
    }

    /// Its public part.
    pub fn info(&self) -> &IdentityInfo {
        &self.signer().info
    }

    /// Its current private key.
    pub fn key(&self) -> &SigningKey {
        &self.signer().key
    }

    /// Takes up what `sql` has, which must be committed, if that is newer.
    pub(crate) fn follow(&self, sql: &Connection, home: &Path) -> Result<()> {
        let name = &self.info().name;
        let stored = identity::get(sql, name)?;
        if stored.id != self.info().id {
            return Err(Reason::SignerMismatch.error(format!("`{name}` is now {}", stored.id)));
        }
        loop {
            let known = self.signer();
            if stored.stage() <= known.info.stage() {
                return Ok(());
            }
            // If another thread was first, the next round looks at what it found.
            let _ = known.successor.set(Signer::load(sql, home, name)?);
        }
    }
}

impl Signer {
    pub(crate) fn new(info: IdentityInfo, key: SigningKey, history: History) -> Arc<Signer> {
        Arc::new(Signer { info, key, history, successor: OnceLock::new() })
    }

    pub(crate) fn load(sql: &Connection, home: &Path, name: &Name) -> Result<Arc<Signer>> {
        let (info, history) = (identity::get(sql, name)?, identity::history(sql, name)?);
        if (history.id(), history.key()) != (info.id, info.did_key) {
            return Err(
                Reason::HistoryInvalid.error(format!("the stored key history is not that of `{name}`"))
            );
        }
        let key = KeyFiles::new(home, info.id).load(info.key_index, info.did_key)?;
        Ok(Signer::new(info, key, history))
    }
}

impl IdentityInfo {
    /// Grows with each change.
    pub(crate) fn stage(&self) -> (u32, u64) {
        (self.key_index, self.journal.0)
    }
}

impl Store {
    /// Has `identity` take up a change of key or epoch now.
    pub fn reload(&self, identity: &Identity) -> Result<()> {
        self.read(|sql| identity.follow(sql, self.home()))?;
        // Nobody may hear of a key that a power cut could take back.
        self.sync()
    }
}

impl fmt::Debug for Identity {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.info().fmt(f)
    }
}
