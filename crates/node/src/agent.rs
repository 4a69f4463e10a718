//! One identity's share of a home.

use std::ops::Deref;
use std::sync::Arc;

use jiff::Timestamp;
use proxenos_net::{Dialer, Member};
use proxenos_policy::Spending;
use proxenos_proto::Result;
use proxenos_proto::bytes::Secret;
use proxenos_proto::history::History;
use proxenos_proto::identity::AgentId;
use proxenos_proto::journal::Event;
use proxenos_store::{Durability, Identity, Pending, Store, Tx, Vault};

use crate::tables::tasks;
use crate::{Files, way};

/// An identity, with its keys and its part of the store. Clones are cheap.
#[derive(Clone)]
pub struct Agent(Arc<Parts>);

/// What an [`Agent`] is made of.
pub struct Parts {
    /// The home.
    pub store: Store,
    /// Who it is.
    pub identity: Identity,
    /// Its tasks' files.
    pub files: Files,
    pub(crate) vault: Vault,
    pub(crate) dialer: Arc<Dialer>,
}

impl Agent {
    /// Takes up `identity`. It reaches hubs and peers through `dialer`, or the proxy in its settings.
    pub fn new(store: Store, identity: Identity, dialer: Dialer) -> Agent {
        let (id, dialer) = (identity.info().id, way::proxied(dialer, &store, &identity.info().name));
        let (files, vault) = (Files::new(store.home(), id), Vault::new(store.home(), id));
        Agent(Arc::new(Parts { store, identity, files, vault, dialer }))
    }

    /// Its id.
    pub fn id(&self) -> AgentId {
        self.identity.info().id
    }

    /// Its name in this home.
    pub fn name(&self) -> &str {
        self.identity.info().name.as_str()
    }

    /// What tokens and digests are derived from. A planned rotation keeps it, and a recovery replaces it.
    pub fn local_secret(&self) -> Result<Secret> {
        self.vault.local()
    }

    /// For each task with something that no hub or peer has taken, when it last changed.
    pub fn unsent(&self) -> Result<Vec<Timestamp>> {
        let active = self.store.read(|sql| tasks::active(sql, self))?;
        Ok(active.iter().filter(|it| it.task.is_unsent()).map(|it| it.task.updated).collect())
    }

    /// Whether the Agentfile that `up` was given has skills.
    pub fn offers_skills(&self) -> Result<bool> {
        self.setup()?.map_or(Ok(false), |setup| Ok(!setup.policy()?.skills.is_empty()))
    }

    /// The caps of the Agentfile that `up` was given.
    pub fn spending(&self) -> Result<Spending> {
        self.setup()?.map_or(Ok(Spending::default()), |setup| Ok(setup.policy()?.spending))
    }

    pub(crate) fn history(&self) -> Result<History> {
        self.store.history(&self.identity.info().name)
    }

    pub(crate) fn member(&self) -> Arc<Member> {
        let (for_key, for_history) = (self.identity.clone(), self.identity.clone());
        let member = Member {
            id: self.id(),
            key: Box::new(move || for_key.key().clone()),
            history: Box::new(move || for_history.signer().history.clone()),
        };
        member.into()
    }

    /// Queues `job`. Nobody hears of its outcome until that is on disk, so no letter tells of what a
    /// power cut could undo.
    pub(crate) fn write<T: Send + 'static>(
        &self,
        job: impl FnOnce(&mut Tx, &Agent) -> Result<T> + Send + 'static,
    ) -> Pending<T> {
        let agent = self.clone();
        self.store.write(Durability::Synced, move |tx| job(tx, &agent))
    }

    pub(crate) fn record(&self, tx: &mut Tx, event: &impl Event) -> Result<u64> {
        tx.append(&self.identity, None, event)
    }
}

impl Deref for Agent {
    type Target = Parts;

    fn deref(&self) -> &Parts {
        &self.0
    }
}

#[cfg(test)]
impl Agent {
    /// The only identity of `home`, which is made if there is none.
    pub(crate) fn of_home(home: &std::path::Path) -> Agent {
        let store = Store::open(home).unwrap();
        let identity = store.identity_or_create(&Default::default()).unwrap();
        Agent::new(store, identity, Dialer::new(|_| None))
    }
}
