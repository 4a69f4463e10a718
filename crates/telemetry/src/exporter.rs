//! Sends what waits, a batch at a time.

use std::future::pending;
use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
use proxenos_net::Dialer;
use proxenos_proto::name::Name;
use proxenos_proto::{Error, Reason, Result};
use proxenos_store::{JournalEnd, Store};
use tokio::sync::watch;
use tokio::time::{Instant, sleep_until};

use crate::client::{Client, Destination, Failure, Rejected};
use crate::cursor::{self, Fault, Health};
use crate::logs::Batch;
use crate::turn::Turn;

/// How long a process that is ending still begins batches, and how long it waits for the last answer.
const LAST_BATCH: Duration = Duration::from_secs(1);
const LAST_ANSWER: Duration = Duration::from_secs(2);

pub struct Exporter {
    store: Store,
    dialer: Arc<Dialer>,
    /// Kept for its open connection.
    client: Option<Client>,
    heeds_pauses: bool,
}

/// The moment at which this process began to end, once it has.
pub struct Ending(pub watch::Receiver<Option<Instant>>);

impl Exporter {
    pub fn new(store: Store, dialer: Dialer) -> Exporter {
        Exporter { store, dialer: dialer.into(), client: None, heeds_pauses: true }
    }

    /// For an operator who asks for it now.
    pub fn insistent(store: Store, dialer: Dialer) -> Exporter {
        Exporter { heeds_pauses: false, ..Exporter::new(store, dialer) }
    }

    /// Sends the records that wait now, as far as `ending` allows, and returns their number.
    pub async fn catch_up(&mut self, ending: &Ending) -> Result<u64> {
        if self.destination()?.is_none() {
            return Ok(0);
        }
        let (mut sent, mut rejection) = (0, None);
        'journals: for journal in self.store.journal_ends()? {
            while cursor::of(&self.store, &journal)? < journal.last {
                let turn = tokio::select! {
                    biased;
                    () = ending.after(LAST_BATCH) => break 'journals,
                    turn = Turn::wait(self.store.home()) => turn?,
                };
                let Some(destination) = self.destination()? else { break 'journals };
                let (count, rejected) = self.send_batch(&turn, destination, &journal, ending).await?;
                (sent, rejection) = (sent + count, rejected.or(rejection));
            }
        }
        rejection.map_or(Ok(sent), Err)
    }

    pub fn destination(&self) -> Result<Option<Destination>> {
        self.store.settings(&Name::default()).map(|settings| Destination::of(&settings))
    }

    /// Returns the number of records that were taken, and an error if the collector then dropped some.
    async fn send_batch(
        &mut self,
        turn: &Turn,
        destination: Destination,
        journal: &JournalEnd,
        ending: &Ending,
    ) -> Result<(u64, Option<Error>)> {
        // Another process may have had its turn meanwhile.
        let (mut health, sent) = (Health::of(&self.store)?, cursor::of(&self.store, journal)?);
        if sent >= journal.last {
            return Ok((0, None));
        }
        if let Some(fault) = health.fault_of(&destination)
            && self.heeds_pauses
            && fault.is_paused(Timestamp::now())
        {
            return Err(fault.error.clone());
        }
        let mut batch = Batch::of(journal);
        self.store.lines(journal, sent, |seq, line| batch.add(seq, line))?;
        let gone = || Reason::JournalDamaged.error(format!("the journal of `{}` has shrunk", journal.name));
        let (last, count) = (batch.last().ok_or_else(gone)?, batch.count());
        // Otherwise a power cut could give the same `seq` to another record.
        self.store.sync()?;

        let fingerprint = destination.fingerprint();
        let kept = self.client.take().filter(|client| client.destination == destination);
        let client =
            self.client.insert(kept.unwrap_or_else(|| Client::new(self.dialer.clone(), destination)));
        match client.post(batch.encode(), ending.after(LAST_ANSWER)).await {
            Ok(rejected) => {
                let rejection = rejected.map(|Rejected { records, error }| {
                    health.rejected += records.min(count);
                    health.rejection.insert(error).clone()
                });
                health.fault = None;
                cursor::save(&self.store, turn, vec![(journal.clone(), last)], &health).await?;
                Ok((count, rejection))
            }
            Err(Failure { error, pause }) => {
                let paused_until = Timestamp::now().checked_add(pause).unwrap_or_default();
                health.fault = Some(Fault { destination: fingerprint, error: error.clone(), paused_until });
                cursor::save(&self.store, turn, Vec::new(), &health).await.and(Err(error))
            }
        }
    }
}

impl Ending {
    pub fn never() -> Ending {
        Ending(watch::channel(None).1)
    }

    pub fn has_begun(&self) -> bool {
        self.0.borrow().is_some()
    }

    /// Returns once it has begun.
    pub async fn begun(&self) -> Instant {
        let moment = self.0.clone().wait_for(Option::is_some).await.ok().and_then(|moment| *moment);
        match moment {
            Some(moment) => moment,
            None => pending().await,
        }
    }

    async fn after(&self, grace: Duration) {
        let deadline = self.begun().await + grace;
        // A timer is not ready when it is first asked, even for a time that has passed.
        if Instant::now() < deadline {
            sleep_until(deadline).await;
        }
    }
}
