//! The home's write lock. The kernel wakes its waiters at once, where SQLite's would sleep and retry.

use std::fs::{File, TryLockError};
use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;
use std::sync::mpsc;
use std::thread;
use std::time::Duration;

use proxenos_proto::{Because, Reason, Result};

/// How long another process may keep us from writing.
pub const PATIENCE: Duration = Duration::from_secs(10);

/// Held until dropped.
#[derive(Debug)]
pub struct WriteLock(File);

impl WriteLock {
    /// Takes the lock, or gives up after `patience`.
    pub fn acquire(home: &Path, patience: Duration) -> Result<WriteLock> {
        let path = home.join("store.lock");
        let attempt = format!("locking {}", path.display());
        let file = File::options().append(true).create(true).mode(0o600).open(&path);
        let file = file.because(Reason::StoreUnavailable, &attempt)?;
        match file.try_lock() {
            Err(TryLockError::WouldBlock) if !patience.is_zero() => {}
            outcome => return outcome.map(|()| WriteLock(file)).because(Reason::StoreUnavailable, &attempt),
        }
        // `flock` has no timeout, so another thread waits in it. If we have left, its send drops the lock.
        let (sender, receiver) = mpsc::channel();
        let wait = move || drop(sender.send(file.lock().map(|()| WriteLock(file))));
        thread::Builder::new().spawn(wait).because(Reason::StoreUnavailable, &attempt)?;
        let outcome = receiver.recv_timeout(patience).map_err(|_| {
            Reason::StoreUnavailable
                .error(format!("{attempt}: another process has held it for {patience:?}"))
                .hint("Resume or end the stopped `proxenos` process; `lslocks` shows which it is.")
        })?;
        outcome.because(Reason::StoreUnavailable, &attempt)
    }
}

impl Drop for WriteLock {
    fn drop(&mut self) {
        // Closing is not enough: a child that was forked meanwhile shares the descriptor.
        let _ = self.0.unlock();
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_waiter_gives_up_and_leaves_the_lock_usable() {
        let home = tempfile::tempdir().unwrap();
        let held = WriteLock::acquire(home.path(), Duration::ZERO).unwrap();
        let error = WriteLock::acquire(home.path(), Duration::from_millis(1)).unwrap_err();
        assert!(error.message.contains("another process"), "{error}");
        drop(held);
        assert!(WriteLock::acquire(home.path(), PATIENCE).is_ok());
    }
}
