//! The thread that writes: all jobs that are waiting share one lock, one signature and one commit.

use std::path::Path;
use std::sync::Arc;
use std::sync::mpsc::{self, Receiver, Sender};
use std::thread::{self, JoinHandle};

use proxenos_proto::{Because, Reason, Result};
use rusqlite::{Connection, TransactionBehavior};

use crate::database::{Database, sql_error, syncing_first};
use crate::journal::Tips;
use crate::lock::{PATIENCE, WriteLock};
use crate::pending::{Reply, Work};
use crate::{Durability, Tx, schema, syncer};

/// Bounds how long one process keeps the lock from the others.
const MAX_BATCH: usize = 512;

/// A queued write.
pub struct Job {
    pub durability: Durability,
    pub work: Work,
    pub reply: Reply,
}

/// The queue and the threads behind it. Dropping it waits until all is committed and synced.
pub struct Writer {
    // Fields drop in this order: closing the queue ends the threads, which are then joined.
    queue: Sender<Job>,
    _threads: Threads,
}

struct Threads(Vec<JoinHandle<()>>);

impl Writer {
    pub fn start(database: &Arc<Database>) -> Result<Writer> {
        let (queue, jobs) = mpsc::channel();
        let (to_syncer, commits) = mpsc::channel();
        let (for_writer, for_syncer) = (Arc::clone(database), Arc::clone(database));
        let threads = vec![
            spawn("store-writer", move || run(&for_writer, &jobs, &to_syncer))?,
            spawn("store-syncer", move || syncer::run(&for_syncer, &commits))?,
        ];
        Ok(Writer { queue, _threads: Threads(threads) })
    }

    pub fn queue(&self, job: Job) {
        // If the thread has died, dropping the job tells its caller.
        let _ = self.queue.send(job);
    }
}

impl Drop for Threads {
    fn drop(&mut self) {
        // A job may own the store's last clone, and a thread cannot wait for itself.
        if self.0.iter().all(|handle| handle.thread().id() != thread::current().id()) {
            self.0.drain(..).for_each(|handle| drop(handle.join()));
        }
    }
}

fn spawn(name: &str, body: impl FnOnce() + Send + 'static) -> Result<JoinHandle<()>> {
    let thread = thread::Builder::new().name(name.into()).spawn(body);
    thread.because(Reason::StoreUnavailable, format_args!("starting the thread {name}"))
}

fn run(database: &Database, jobs: &Receiver<Job>, syncer: &Sender<Vec<Reply>>) {
    let mut tips = Tips::default();
    while let Ok(first) = jobs.recv() {
        let lock = database.check_health().and_then(|()| WriteLock::acquire(&database.home, PATIENCE));
        let batch = [first].into_iter().chain(jobs.try_iter()).take(MAX_BATCH);
        let (work, callers): (Vec<_>, Vec<_>) =
            batch.map(|job| (job.work, (job.durability, job.reply))).unzip();
        let syncs_first = callers.iter().any(|(durability, _)| *durability == Durability::SyncedFirst);
        let commit = |sql: &mut Connection| commit(sql, &database.home, &mut tips, work);
        let write = |sql: &mut Connection| if syncs_first { syncing_first(sql, commit) } else { commit(sql) };
        let outcomes = match lock.and_then(|_lock| database.with_writers_connection(write)) {
            Ok(outcomes) => outcomes,
            Err(error) => {
                callers.into_iter().for_each(|(_, reply)| reply.send(Err(error.clone())));
                continue;
            }
        };
        let mut awaiting_sync = Vec::new();
        for ((durability, reply), outcome) in callers.into_iter().zip(outcomes) {
            match (durability, outcome) {
                (Durability::Synced, Ok(())) => awaiting_sync.push(reply),
                (_, outcome) => reply.send(outcome),
            }
        }
        let _ = syncer.send(awaiting_sync);
    }
}

/// Runs a batch in one transaction, and returns each job's own outcome.
fn commit(sql: &mut Connection, home: &Path, tips: &mut Tips, batch: Vec<Work>) -> Result<Vec<Result<()>>> {
    let transaction = sql.transaction_with_behavior(TransactionBehavior::Immediate).map_err(sql_error)?;
    // A newer Proxenos may have migrated the store since we opened it.
    schema::outstanding(&transaction)?;
    let mut tx = Tx::new(&transaction, home, tips);
    let outcomes = batch.into_iter().map(|work| tx.run_alone(work)).collect::<Result<_>>()?;
    let signed = tx.sign()?;
    transaction.commit().map_err(sql_error)?;
    tips.extend(signed);
    Ok(outcomes)
}
