//! What all of one run's actions share: its journal, its policy, and the line to its supervisor.

use std::sync::{Arc, OnceLock};

use proxenos_policy::Policy;
use proxenos_proto::journal::Event;
use proxenos_proto::name::RunId;
use proxenos_proto::{Error, Result};
use proxenos_store::{Durability, Identity, Pending, Store, Tx};
use tokio::sync::mpsc::UnboundedSender;

use crate::budget::{Account, Budget};

/// What a run's actions tell its supervisor.
#[derive(Debug)]
pub enum Notice {
    /// Something that the operator should see.
    Warning(String),
    /// The run must end.
    Abort(Error),
}

/// What a run acts as, and under which policy.
pub struct Setting {
    /// The home.
    pub store: Store,
    /// Whose journal and budget the run uses.
    pub identity: Identity,
    /// The run.
    pub run: RunId,
    /// What decides.
    pub policy: Arc<Policy>,
    /// The line to the supervisor.
    pub notices: UnboundedSender<Notice>,
}

pub(crate) struct Session {
    pub store: Store,
    pub identity: Identity,
    pub run: RunId,
    pub policy: Arc<Policy>,
    pub budget: Budget,
    notices: UnboundedSender<Notice>,
    aborted: OnceLock<Error>,
}

impl Session {
    pub fn new(Setting { store, identity, run, policy, notices }: Setting) -> Arc<Session> {
        Arc::new(Session {
            store,
            identity,
            run,
            policy,
            budget: Budget::default(),
            notices,
            aborted: OnceLock::new(),
        })
    }

    pub fn account(&self) -> Account<'_> {
        Account { identity: &self.identity, run: Some(self.run), spending: self.policy.spending }
    }

    /// Queues `job` at once.
    pub fn write<T: Send + 'static>(
        self: &Arc<Self>,
        durability: Durability,
        job: impl FnOnce(&mut Tx, &Arc<Session>) -> Result<T> + Send + 'static,
    ) -> Pending<T> {
        let session = self.clone();
        self.store.write(durability, move |tx| job(tx, &session))
    }

    pub fn record(
        self: &Arc<Self>,
        durability: Durability,
        event: Arc<impl Event + Send + Sync + 'static>,
    ) -> Pending<()> {
        self.write(durability, move |tx, session| session.append(tx, &*event).map(drop))
    }

    pub fn append(&self, tx: &mut Tx, event: &impl Event) -> Result<u64> {
        tx.append(&self.identity, Some(self.run), event)
    }

    pub fn notify(&self, notice: Notice) {
        // The supervisor stops listening only when the run is over.
        let _ = self.notices.send(notice);
    }

    pub fn abort(&self, cause: Error) {
        if self.aborted.set(cause.clone()).is_ok() {
            self.notify(Notice::Abort(cause));
        }
    }

    pub fn check_running(&self) -> Result<()> {
        self.aborted.get().cloned().map_or(Ok(()), Err)
    }
}
