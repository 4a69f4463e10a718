//! Tasks that outlive the request that started them, such as reading a paid call to its end.

use std::sync::Mutex;
use std::time::Duration;

use proxenos_proto::locked;
use tokio::task::JoinSet;

/// A set of running tasks. Dropping it cancels them.
#[derive(Default)]
pub struct Drain(Mutex<JoinSet<()>>);

impl Drain {
    /// Runs `task` in the background.
    pub fn spawn(&self, task: impl Future<Output = ()> + Send + 'static) {
        let mut tasks = locked(&self.0);
        while tasks.try_join_next().is_some() {}
        tasks.spawn(task);
    }

    /// Waits for the tasks so far, and cancels those that take longer than `patience`.
    pub async fn finish(&self, patience: Duration) {
        let mut tasks = std::mem::take(&mut *locked(&self.0));
        let _ = tokio::time::timeout(patience, async { while tasks.join_next().await.is_some() {} }).await;
        tasks.shutdown().await;
    }
}
