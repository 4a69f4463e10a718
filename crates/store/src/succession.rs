//! How an identity goes on: under a new key, in a new epoch, or in another home.

use std::sync::Arc;

use proxenos_proto::history::{Anchor, History, Kind};
use proxenos_proto::identity::Seed;
use proxenos_proto::journal::{Cause, EpochStarted, KeyRotated};
use proxenos_proto::key::{DidKey, SigningKey};
use proxenos_proto::name::Name;
use proxenos_proto::{Reason, Result};

use crate::journal::{self, JournalId};
use crate::keys::KeyFiles;
use crate::query::one;
use crate::{Identity, IdentityInfo, Signer, Store, Tx, identity};

/// An identity that is known from elsewhere. This home may have an earlier state of it, or none.
pub struct Arrival {
    /// What to call it here.
    pub name: Name,
    /// Who answers for it.
    pub owner: Option<String>,
    /// Its latest key history.
    pub history: History,
    /// The latest heads that its witnesses hold.
    pub witnessed: Vec<Anchor>,
}

/// The key that takes over, and the one that alone can replace it.
pub struct Successor {
    /// The key that the history has committed to.
    pub key: SigningKey,
    /// The one after it.
    pub next: DidKey,
}

impl Successor {
    /// The one that `seed` gives for `history`, if that has committed to it. `heir` gives the key after it.
    pub fn of(history: &History, seed: &Seed, heir: &Seed) -> Option<Successor> {
        let index = history.events().len() as u32;
        let (key, next) = (seed.key(index), heir.key(index + 1).verifying_key().into());
        history.is_continued_by(key.verifying_key().into()).then_some(Successor { key, next })
    }
}

impl Tx<'_> {
    /// Replaces the identity's key, at the journal's head. Once that is synced, call [`Store::erase_old_keys`].
    pub fn rotate_key(&mut self, identity: &Identity, successor: Successor) -> Result<Arc<Signer>> {
        self.change_key(identity, Kind::Rotation, successor)
    }

    /// Ends the identity's journal, and starts one after all that are known here or to a witness.
    pub fn begin_epoch(&mut self, identity: &Identity, cause: Cause, witnessed: &[Anchor]) -> Result<u32> {
        let signer = match self.signer(identity) {
            // Nothing is added to the damaged journal, and a new one is the way on from it.
            Err(error) if error.reason == Reason::JournalDamaged => {
                identity.follow(self.sql(), self.home())?;
                identity.signer().clone()
            }
            signer => signer?,
        };
        let Signer { info, key, history, .. } = &*signer;
        let (name, owner) = (info.name.clone(), info.owner.clone());
        let arrival = Arrival { name, owner, history: history.clone(), witnessed: witnessed.to_vec() };
        self.open_epoch(arrival, key.clone(), cause)?;
        self.epoch(identity)
    }

    /// Takes up an identity in a new epoch, under its next key. The old one is not needed.
    pub fn recover_identity(
        &mut self,
        arrival: Arrival,
        kind: Kind,
        successor: Successor,
    ) -> Result<Identity> {
        // Nothing is signed until the transaction ends, and by then the history has this key.
        let identity = self.open_epoch(arrival, successor.key.clone(), Cause::Recovery)?;
        self.change_key(&identity, kind, successor).map(Identity::new)
    }

    fn change_key(&mut self, identity: &Identity, kind: Kind, successor: Successor) -> Result<Arc<Signer>> {
        let (Successor { key, next }, now) = (successor, self.now());
        let tip = self.tip(identity)?;
        let (old, did_key) = (tip.signer.clone(), key.verifying_key().into());
        if !old.history.is_continued_by(did_key) {
            let message = format!("this is not the key that `{}` has committed to", old.info.name);
            return Err(Reason::KeyUnusable.error(message));
        }
        let history = old.history.continued(kind, &key, next, tip.head(), now)?;
        let info = IdentityInfo { did_key, key_index: old.info.key_index + 1, ..old.info.clone() };
        let signer = Signer::new(info, key, history);
        tip.signer = signer.clone();
        self.append(identity, None, &KeyRotated { kind, did_key })?;
        identity::save(self, &signer)?;
        KeyFiles::new(self.home(), signer.info.id).add(signer.info.key_index, &signer.key)?;
        Ok(signer)
    }

    fn open_epoch(&mut self, arrival: Arrival, key: SigningKey, cause: Cause) -> Result<Identity> {
        let Arrival { name, owner, history, witnessed } = arrival;
        let (id, did_key) = (history.id(), history.key());
        let here = self.earlier_state(&name, &history)?;
        self.end_journal(id)?;
        // A damaged journal is left uncited. It must not stand in the way of a new one.
        let previous = match here.as_ref().map(|info| journal::signed_head(self.sql(), info)) {
            Some(Err(error)) if error.reason == Reason::JournalDamaged => None,
            head => head.transpose()?,
        };
        let select = "SELECT max(epoch) FROM journals WHERE identity = ?";
        let stored = one(self.sql(), select, [name.as_str()], |row| row.get::<_, Option<u32>>(0))?.flatten();
        let cited = history.anchors().chain(witnessed.iter().copied()).map(|head| head.epoch);
        let epoch = cited.chain(stored).max().unwrap_or(1).checked_add(1);
        let epoch = epoch.ok_or_else(|| Reason::HistoryInvalid.error(format!("{id} has no epoch left")))?;

        let journal = JournalId::create(self, &name, epoch)?;
        let created = here.map_or(self.now(), |info| info.created);
        let key_index = history.events().len() as u32 - 1;
        let info = IdentityInfo { name, id, did_key, owner, created, key_index, journal };
        let signer = Signer::new(info, key, history);
        identity::save(self, &signer)?;
        self.begin_journal(&signer, epoch);
        let identity = Identity::new(signer);
        self.append(&identity, None, &EpochStarted { id, epoch, cause, previous, witnessed })?;
        Ok(identity)
    }

    /// What this home has under `name`, which must be an earlier state of `history`.
    fn earlier_state(&self, name: &Name, history: &History) -> Result<Option<IdentityInfo>> {
        let (sql, id) = (self.sql(), history.id());
        let select = "SELECT name FROM identities WHERE id = ? AND name != ?";
        if let Some(other) = one(sql, select, (id.to_string(), name.as_str()), |row| row.get::<_, String>(0))?
        {
            return Err(Reason::AlreadyExists.error(format!("{id} is already here, as `{other}`")));
        }
        let Some(info) = identity::find(sql, name)? else { return Ok(None) };
        if info.id != id {
            let error = Reason::AlreadyExists.error(format!("there is already an identity named `{name}`"));
            return Err(error.hint("Give this one another name, with --as NAME."));
        }
        if !history.extends(&identity::history(sql, name)?) {
            return Err(
                Reason::HistoryForked.error(format!("`{name}` has a later or another key history here"))
            );
        }
        Ok(Some(info))
    }
}

impl Store {
    /// The seed in this home, unless it has none that can replace the identity's key.
    pub fn seed(&self, of: &IdentityInfo) -> Result<Option<Seed>> {
        let history = self.history(&of.name)?;
        Ok(KeyFiles::new(self.home(), of.id)
            .seed()?
            .filter(|seed| Successor::of(&history, seed, seed).is_some()))
    }

    /// Whether no seed of the identity is in this home. Even one that it has outgrown could fork its history.
    pub fn is_protected(&self, of: &IdentityInfo) -> bool {
        !KeyFiles::new(self.home(), of.id).has_seed()
    }

    /// Overwrites the keys that the identity has replaced, and a seed that it has outgrown.
    pub fn erase_old_keys(&self, identity: &Identity) -> Result<()> {
        self.reload(identity)?;
        let (info, files) = (identity.info(), KeyFiles::new(self.home(), identity.info().id));
        files.erase_before(info.key_index)?;
        if self.seed(info)?.is_none() { files.erase_seed() } else { Ok(()) }
    }
}
