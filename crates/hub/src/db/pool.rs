//! Threads that each own a connection, and take work from one queue.

use std::sync::mpsc::{self, Receiver, Sender};
use std::sync::{Arc, Mutex};
use std::thread::{self, JoinHandle};

use proxenos_proto::Result;

use super::{Connection, Site, fault, is_fault};

/// Dropping it finishes the queued work, and closes the connections.
pub(super) struct Pool<J> {
    queue: Option<Sender<J>>,
    threads: Vec<JoinHandle<()>>,
}

/// A connection that is made when it is needed, and made anew after a fault.
pub(super) struct Link {
    pub site: Arc<Site>,
    connection: Option<Box<dyn Connection>>,
}

impl<J: Send + 'static> Pool<J> {
    /// Each thread hands `work` the jobs that are waiting, up to `max_batch`. It never waits for more.
    pub fn start(
        site: &Arc<Site>,
        threads: usize,
        max_batch: usize,
        work: fn(&mut Link, Vec<J>),
    ) -> Result<Self> {
        let (queue, jobs) = mpsc::channel();
        let jobs = Arc::new(Mutex::new(jobs));
        let spawn = |_| {
            let (site, jobs) = (site.clone(), jobs.clone());
            thread::Builder::new().name("hub-database".into()).spawn(move || {
                let mut link = Link { site, connection: None };
                while let Some(batch) = next_batch(&jobs, max_batch) {
                    work(&mut link, batch);
                }
            })
        };
        Ok(Pool {
            threads: (0..threads).map(spawn).collect::<Result<_, _>>().map_err(fault)?,
            queue: Some(queue),
        })
    }

    /// If the threads are gone the job is dropped, which whoever waits for it notices.
    pub fn submit(&self, job: J) {
        if let Some(queue) = &self.queue {
            let _ = queue.send(job);
        }
    }
}

impl<J> Drop for Pool<J> {
    fn drop(&mut self) {
        self.queue = None;
        self.threads.drain(..).for_each(|thread| _ = thread.join());
    }
}

impl Link {
    /// After a fault the connection is closed, which also rolls its transaction back.
    pub fn once<T>(&mut self, job: impl FnOnce(&mut dyn Connection) -> Result<T>) -> Result<T> {
        let mut connection = self.connection.take().map_or_else(|| self.site.connect(), Ok)?;
        let outcome = job(&mut *connection);
        if !outcome.as_ref().is_err_and(is_fault) {
            self.connection = Some(connection);
        }
        outcome
    }

    /// For a job that can be repeated: the server may have closed the connection while it was idle.
    pub fn retrying<T>(&mut self, job: impl Fn(&mut dyn Connection) -> Result<T>) -> Result<T> {
        let was_open = self.connection.is_some();
        match self.once(&job) {
            Err(error) if was_open && is_fault(&error) => self.once(job),
            outcome => outcome,
        }
    }

    pub fn tidy(&mut self) {
        if let Some(connection) = &mut self.connection {
            connection.tidy();
        }
    }
}

fn next_batch<J>(jobs: &Mutex<Receiver<J>>, max: usize) -> Option<Vec<J>> {
    let jobs = jobs.lock().ok()?;
    Some([jobs.recv().ok()?].into_iter().chain(jobs.try_iter().take(max - 1)).collect())
}
