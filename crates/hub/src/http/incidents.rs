//! Which refusals the operator hears of. The refusal stands whether or not it could be noted.

use std::time::Instant;

use proxenos_proto::history::History;
use proxenos_proto::identity::AgentId;
use proxenos_proto::{Error, Reason, Result};

use super::Service;
use super::answer::brief;
use crate::db::{Durability, Tx};
use crate::tables::incidents::{self, Kind};

impl Service {
    /// Runs `job`, which takes `history` in, and notes a fork that it is refused for.
    pub(super) async fn write_history<T: Send + 'static>(
        &self,
        history: History,
        job: impl FnOnce(&mut Tx, &History) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let shown = history.clone();
        let outcome = self.database.write(Durability::Synced, move |tx| job(tx, &shown)).await;
        if outcome.as_ref().is_err_and(|error| error.reason == Reason::HistoryForked) {
            self.note(Some(history.id()), move |tx| incidents::note_if_forked(tx, &history)).await;
        }
        outcome
    }

    /// Notes `error` if it is about a later format. `subject` is whoever is proven to have used that.
    pub(super) async fn note_mismatch(&self, subject: Option<AgentId>, error: &Error) {
        if error.reason == Reason::FormatTooNew {
            let detail = brief(error.clone()).message;
            self.note(subject, move |tx| incidents::note(tx, Kind::Version, subject, &detail)).await;
        }
    }

    async fn note(&self, subject: Option<AgentId>, job: impl FnOnce(&mut Tx) -> Result<()> + Send + 'static) {
        // A node's listener has no operator's view.
        if self.host.is_none() && self.rates.incidents.take(subject, Instant::now()).is_ok() {
            let _ = self.database.write_bulk(Durability::Lazy, job).await;
        }
    }
}
