//! Work that would hold up the event loop.

use proxenos_proto::{Because, Reason, Result};

/// Does `work` on another thread. It goes on to its end even if the future is dropped.
pub async fn off_thread<T: Send + 'static>(work: impl FnOnce() -> Result<T> + Send + 'static) -> Result<T> {
    tokio::task::spawn_blocking(work)
        .await
        .because(Reason::StoreUnavailable, "work on another thread was lost")?
}
