//! Where an identity's node is found, and the lock that makes it the only one.

use std::fs::{File, TryLockError};
use std::io;
use std::os::fd::AsRawFd;
use std::path::{Path, PathBuf};

use proxenos_proto::identity::AgentId;
use proxenos_proto::{Because, Reason, Result};

const SOCKET: &str = "control";

/// The directory of one identity's node.
#[derive(Debug, Clone)]
pub struct Place(PathBuf);

/// The right to be that node. The kernel frees it however the process ends.
#[derive(Debug)]
pub struct Seat {
    pub(super) place: Place,
    lock: File,
}

impl Place {
    /// Where the node of `id` is, if it runs.
    pub fn new(home: &Path, id: AgentId) -> Place {
        Place(home.join("nodes").join(id.base32()))
    }

    /// Takes the seat, unless another process has it.
    pub fn take_seat(&self) -> Result<Option<Seat>> {
        let lock = self.open("lock")?;
        match lock.try_lock() {
            Err(TryLockError::WouldBlock) => Ok(None),
            locked => locked
                .map(|()| Some(Seat { place: self.clone(), lock }))
                .because(Reason::NodeUnavailable, "locking the node"),
        }
    }

    /// The file that a node with no terminal writes its messages to.
    pub fn log(&self) -> Result<File> {
        self.open("log")
    }

    pub(super) fn socket(&self) -> PathBuf {
        self.0.join(SOCKET)
    }

    /// Gives `reach` a name for the socket that fits a socket address, however long the home's path is.
    pub(super) fn with_address<T>(&self, reach: impl FnOnce(&Path) -> io::Result<T>) -> io::Result<T> {
        let directory = File::open(&self.0)?;
        reach(Path::new(&format!("/proc/self/fd/{}/{SOCKET}", directory.as_raw_fd())))
    }

    fn open(&self, name: &str) -> Result<File> {
        let path = self.0.join(name);
        proxenos_store::make_private(&self.0)
            .and_then(|()| File::options().read(true).append(true).create(true).open(&path))
            .because(Reason::NodeUnavailable, format_args!("opening {}", path.display()))
    }
}

impl Drop for Seat {
    fn drop(&mut self) {
        // Closing is not enough: a child that was forked meanwhile shares the descriptor.
        let _ = self.lock.unlock();
    }
}
