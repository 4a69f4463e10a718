//! The one path that every action takes: decide, record, and only then hand out a [`Permit`].
//!
//! Code that acts takes a permit, and nothing else can make one. So an action that was refused, or
//! that the journal could not take, does not happen.

mod lifecycle;
mod network;
mod refusals;

use std::ops::Deref;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

pub use lifecycle::{Ending, STOP, Start, record_abandoned_runs};
pub use network::{Connect, Inbound, Lookup};
use proxenos_policy::Policy;
use proxenos_proto::journal::Event;
use proxenos_proto::name::RunId;
use proxenos_proto::{Error, Reason, Result};
use proxenos_store::{Durability, Identity, Store, Tx};
use refusals::Refusals;
pub use refusals::{Attempt, Protocol, Refused};

/// Something that a run wants to do. As an [`Event`] it is the record that it was allowed.
pub trait Action: Event + Send + 'static {
    /// How safe the record must be before the action happens.
    const DURABILITY: Durability;

    /// What to call the action if it is refused.
    fn attempt(&self) -> Attempt;

    /// Whether `policy` allows it.
    fn decide(&self, policy: &Policy) -> Result<(), Reason>;
}

/// Proof that an action was allowed and is in the journal.
#[must_use]
pub struct Permit<A>(A);

impl<A> Deref for Permit<A> {
    type Target = A;

    fn deref(&self) -> &A {
        &self.0
    }
}

/// One run's way to act.
pub struct Actions {
    store: Store,
    identity: Identity,
    run: RunId,
    policy: Arc<Policy>,
    refusals: Mutex<Refusals>,
}

impl Actions {
    /// The policy that decides.
    pub fn policy(&self) -> &Policy {
        &self.policy
    }

    /// Decides `action` and records the decision.
    pub async fn admit<A: Action>(&self, action: A) -> Result<Permit<A>> {
        let attempt = action.attempt();
        if let Err(reason) = action.decide(&self.policy) {
            return Err(self.refuse(attempt, reason).await);
        }
        let recorded = self.write(A::DURABILITY, move |tx, identity, run| {
            tx.append(identity, Some(run), &action)?;
            Ok(action)
        });
        recorded.await.map(Permit).inspect_err(|error| self.refusals().count_unrecorded(attempt, error))
    }

    /// Records that `attempt` was refused, or that it failed after it was allowed.
    pub async fn refuse(&self, attempt: Attempt, cause: impl Into<Error>) -> Error {
        let cause = cause.into();
        let record = self.refusals().count(attempt, &cause);
        if let Some(record) = record {
            let written = self.write(Durability::Committed, move |tx, identity, run| {
                tx.append(identity, Some(run), &record)
            });
            // A refusal stands even if the journal cannot take it. It is then counted at the run's end.
            if written.await.is_err() {
                self.refusals().unrecorded += 1;
            }
        }
        cause
    }

    fn write<T: Send + 'static, F>(
        &self,
        durability: Durability,
        job: F,
    ) -> impl Future<Output = Result<T>> + use<T, F>
    where
        F: FnOnce(&mut Tx, &Identity, RunId) -> Result<T> + Send + 'static,
    {
        let (identity, run) = (self.identity.clone(), self.run);
        self.store.write(durability, move |tx| job(tx, &identity, run))
    }

    fn refusals(&self) -> MutexGuard<'_, Refusals> {
        self.refusals.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
