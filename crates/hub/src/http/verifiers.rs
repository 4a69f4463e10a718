//! Checks signatures off the event loop, a few at a time.
//!
//! The bound is not put on the runtime's blocking threads, since those also resolve the names of peer hubs,
//! and a name server that does not answer would then stop every join.

use std::sync::Arc;

use proxenos_net::off_thread;
use proxenos_proto::Result;
use tokio::sync::Semaphore;

use crate::limits::MAX_VERIFIERS;

pub struct Verifiers(Arc<Semaphore>);

impl Default for Verifiers {
    fn default() -> Verifiers {
        Verifiers(Semaphore::new(MAX_VERIFIERS).into())
    }
}

impl Verifiers {
    pub async fn run<T: Send + 'static>(
        &self,
        work: impl FnOnce() -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let turn = self.0.clone().acquire_owned().await;
        // The turn travels with the work, which goes on even if its client hangs up.
        off_thread(move || {
            let _turn = turn;
            work()
        })
        .await
    }
}

#[cfg(test)]
mod tests {
    use std::sync::mpsc;

    use futures_util::future::poll_immediate;

    use super::*;

    #[tokio::test]
    async fn work_keeps_its_turn_after_its_caller_has_gone() {
        let (verifiers, mut ends) = (Verifiers::default(), Vec::new());
        for _ in 0..MAX_VERIFIERS {
            let (end, ended) = mpsc::channel::<()>();
            assert!(poll_immediate(verifiers.run(move || Ok(ended.recv()))).await.is_none());
            ends.push(end);
        }
        assert_eq!(verifiers.0.available_permits(), 0);
        ends.pop();
        assert_eq!(verifiers.run(|| Ok(7)).await, Ok(7));
    }
}
