//! Tasks that outlive the request that started them, such as reading a paid call to its end.

use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use tokio::task::JoinSet;

/// A set of running tasks. Dropping it cancels them.
#[derive(Default)]
pub struct Drain(Mutex<JoinSet<()>>);

impl Drain {
    /// Runs `task` in the background.
    pub fn spawn(&self, task: impl Future<Output = ()> + Send + 'static) {
        let mut tasks = self.tasks();
        while tasks.try_join_next().is_some() {}
        tasks.spawn(task);
    }

    /// Waits for the tasks so far, and cancels those that take longer than `patience`.
    pub async fn finish(&self, patience: Duration) {
        let mut tasks = std::mem::take(&mut *self.tasks());
        let _ = tokio::time::timeout(patience, async { while tasks.join_next().await.is_some() {} }).await;
        tasks.shutdown().await;
    }

    fn tasks(&self) -> MutexGuard<'_, JoinSet<()>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
