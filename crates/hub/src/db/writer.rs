//! Group commit: the jobs that queued up during one sync share the next transaction, and its sync.

use proxenos_proto::{Error, Result};
use tokio::sync::oneshot;

use super::{Durability, Link, Tx, fault, is_fault};

pub(super) const MAX_BATCH: usize = 256;

/// A job, with the way back to whoever waits for it.
pub(super) struct Write {
    durability: Durability,
    job: Box<dyn Job>,
}

/// Hides the type of a job's result.
trait Job: Send {
    /// Returns a copy of the job's error, if it has one.
    fn run(&mut self, tx: &mut Tx) -> Option<Error>;
    fn answer(self: Box<Self>, commit: Result<()>);
}

struct Typed<F, T> {
    job: Option<F>,
    outcome: Option<Result<T>>,
    reply: oneshot::Sender<Result<T>>,
}

impl Write {
    pub fn new<T: Send + 'static>(
        durability: Durability,
        job: impl FnOnce(&mut Tx) -> Result<T> + Send + 'static,
    ) -> (Write, oneshot::Receiver<Result<T>>) {
        let (reply, outcome) = oneshot::channel();
        (Write { durability, job: Box::new(Typed { job: Some(job), outcome: None, reply }) }, outcome)
    }
}

impl<F: FnOnce(&mut Tx) -> Result<T> + Send, T: Send> Job for Typed<F, T> {
    fn run(&mut self, tx: &mut Tx) -> Option<Error> {
        self.outcome.insert(self.job.take()?(tx)).as_ref().err().cloned()
    }

    fn answer(self: Box<Self>, commit: Result<()>) {
        if let Some(outcome) = commit.err().map(Err).or(self.outcome) {
            let _ = self.reply.send(outcome);
        }
    }
}

pub(super) fn commit_batch(link: &mut Link, mut batch: Vec<Write>) {
    let needs_sync = batch.iter().any(|write| write.durability == Durability::Synced);
    let durability = if needs_sync { Durability::Synced } else { Durability::Lazy };
    let changed = link.retrying(|connection| connection.begin(durability)).and_then(|()| {
        link.once(|connection| {
            let mut changed = Vec::new();
            for write in &mut batch {
                let mut tx = Tx::new(connection);
                match write.job.run(&mut tx) {
                    Some(error) if is_fault(&error) => return Err(error),
                    // There is no savepoint to go back to, and half a job must never be committed.
                    Some(error) if tx.has_written => {
                        return Err(fault(format_args!("refused too late: {error}")));
                    }
                    _ => changed.append(&mut tx.changed),
                }
            }
            changed.sort_unstable_by_key(|agent| *agent.as_bytes());
            changed.dedup();
            connection.commit(&changed).map(|()| changed)
        })
    });
    match &changed {
        Ok(changed) => changed.iter().for_each(|&agent| link.site.bell.ring(agent)),
        // The commit may have gone through, and only its answer been lost.
        Err(_) => link.site.bell.ring_all(),
    }
    let commit = changed.map(drop);
    batch.into_iter().for_each(|write| write.job.answer(commit.clone()));
    link.tidy();
}
