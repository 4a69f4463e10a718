//! The lock that lets one process at a time send a batch and move the cursor.

use std::fs::{File, TryLockError};
use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;
use std::time::Duration;

use proxenos_proto::{Because, Reason, Result};
use tokio::time::{Instant, sleep};

/// Longer than a batch can take.
const PATIENCE: Duration = Duration::from_secs(30);
const POLL: Duration = Duration::from_millis(10);

/// Held until dropped.
pub struct Turn(File);

impl Turn {
    pub async fn wait(home: &Path) -> Result<Turn> {
        let path = home.join("telemetry.lock");
        let attempt = format!("locking {}", path.display());
        let file = File::options().append(true).create(true).mode(0o600).open(&path);
        let (file, deadline) = (file.because(Reason::StoreUnavailable, &attempt)?, Instant::now() + PATIENCE);
        loop {
            match file.try_lock() {
                Err(TryLockError::WouldBlock) if Instant::now() < deadline => sleep(POLL).await,
                Err(TryLockError::WouldBlock) => {
                    return Err(Reason::HomeInUse
                        .error(format!("another process has been sending to the collector for {PATIENCE:?}"))
                        .hint("Let it finish, or resume it if it is stopped; `lslocks` shows which it is."));
                }
                outcome => return outcome.map(|()| Turn(file)).because(Reason::StoreUnavailable, &attempt),
            }
        }
    }
}

impl Drop for Turn {
    fn drop(&mut self) {
        // Closing is not enough: a child that was forked meanwhile shares the descriptor.
        let _ = self.0.unlock();
    }
}
