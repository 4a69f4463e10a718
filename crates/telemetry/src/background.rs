//! The export beside a run or a node. It has a thread of its own, so that no gate or task waits for it.

use std::thread::{self, JoinHandle};
use std::time::Duration;

use proxenos_net::Dialer;
use proxenos_proto::{Because, Error, Reason, Result};
use proxenos_store::{Store, random};
use tokio::sync::watch;
use tokio::time::{Instant, timeout};

use crate::exporter::{Ending, Exporter};

const INTERVAL: Duration = Duration::from_secs(1);
const LONGEST_BACKOFF: Duration = Duration::from_secs(30);

/// Sends the home's new records to whichever collector the settings name at the time, if any.
pub struct Export {
    ending: watch::Sender<Option<Instant>>,
    thread: Option<JoinHandle<Option<Error>>>,
}

impl Export {
    /// Reads and sends nothing in its first second. `log` is told when trouble begins, or changes.
    pub fn start(store: Store, dialer: Dialer, log: fn(&str)) -> Result<Export> {
        let (ending, watched) = watch::channel(None);
        let work = move || {
            let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build();
            let runtime = match runtime.because(Reason::CollectorUnreachable, "cannot start the export") {
                Ok(runtime) => runtime,
                Err(error) => return Some(error),
            };
            let trouble = runtime.block_on(follow(Exporter::new(store, dialer), Ending(watched), log));
            // A look-up of the collector's name may still hang.
            runtime.shutdown_background();
            trouble
        };
        let thread = thread::Builder::new().name("telemetry".into()).spawn(work);
        let thread = thread.because(Reason::StoreUnavailable, "starting the thread telemetry")?;
        Ok(Export { ending, thread: Some(thread) })
    }

    /// Sends what is left, for at most two seconds, and returns what went wrong with that. Dropping does so too.
    pub fn finish(mut self) -> Option<Error> {
        self.join()
    }

    fn join(&mut self) -> Option<Error> {
        self.ending.send_replace(Some(Instant::now()));
        self.thread.take()?.join().ok()?
    }
}

impl Drop for Export {
    fn drop(&mut self) {
        self.join();
    }
}

async fn follow(mut exporter: Exporter, ending: Ending, log: fn(&str)) -> Option<Error> {
    let (mut backoff, mut due, mut last) = (INTERVAL, Instant::now(), None);
    let mut destination = None;
    loop {
        let is_final = timeout(INTERVAL, ending.begun()).await.is_ok();
        let current = exporter.destination().ok().flatten();
        if current != destination {
            (backoff, due, destination) = (INTERVAL, Instant::now(), current);
        }
        if !is_final && Instant::now() < due {
            continue;
        }
        let trouble = exporter.catch_up(&ending).await.err();
        // After a round that failed as the end began, another would only fail too, or find its time gone.
        if is_final || trouble.is_some() && ending.has_begun() {
            return trouble;
        }
        match &trouble {
            None => backoff = INTERVAL,
            Some(error) => {
                if trouble != last {
                    log(&format!("{error} [{}]", error.reason));
                }
                let [jitter] = random().unwrap_or_default();
                due = Instant::now() + backoff - backoff * u32::from(jitter) / 512;
                backoff = LONGEST_BACKOFF.min(backoff * 2);
            }
        }
        last = trouble;
    }
}
