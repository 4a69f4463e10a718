//! Where an identity's node is found, and the lock that makes it the only one.

use std::fs::{File, TryLockError};
use std::io;
use std::os::fd::AsRawFd;
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use proxenos_proto::identity::AgentId;
use proxenos_proto::{Because, Reason, Result};
use tokio::net::{UnixListener, UnixStream};

/// The socket for the operator's commands.
pub(super) const CONTROL: &str = "control";
/// The socket for agents. It speaks HTTP, and no request on it grants anything.
const AGENTS: &str = "agents";
const ACCEPT_BACKOFF: Duration = Duration::from_millis(50);

/// The directory of one identity's node.
#[derive(Debug, Clone)]
pub struct Place(PathBuf);

/// The right to be that node. The kernel frees it however the process ends.
#[derive(Debug)]
pub struct Seat {
    pub(super) place: Place,
    lock: File,
}

/// One of the node's sockets.
pub struct Listener(UnixListener);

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

    /// Connects to the node's socket for agents.
    pub fn connect_as_agent(&self) -> io::Result<std::os::unix::net::UnixStream> {
        self.with_address(AGENTS, |address| std::os::unix::net::UnixStream::connect(address))
    }

    pub(super) fn path(&self, socket: &str) -> PathBuf {
        self.0.join(socket)
    }

    /// Gives `reach` a name for the socket that fits a socket address, however long the home's path is.
    pub(super) fn with_address<T>(
        &self,
        socket: &str,
        reach: impl FnOnce(&Path) -> io::Result<T>,
    ) -> io::Result<T> {
        let directory = File::open(&self.0)?;
        reach(Path::new(&format!("/proc/self/fd/{}/{socket}", directory.as_raw_fd())))
    }

    fn open(&self, name: &str) -> Result<File> {
        let path = self.0.join(name);
        proxenos_store::make_private(&self.0)
            .and_then(|()| File::options().read(true).append(true).create(true).mode(0o600).open(&path))
            .because(Reason::NodeUnavailable, format_args!("opening {}", path.display()))
    }
}

impl Seat {
    /// Makes the socket for agents.
    pub fn listen_for_agents(&self) -> Result<Listener> {
        self.listen(AGENTS)
    }

    pub(super) fn listen(&self, socket: &str) -> Result<Listener> {
        let _ = std::fs::remove_file(self.place.path(socket));
        let listener = self.place.with_address(socket, |address| UnixListener::bind(address));
        listener.map(Listener).because(Reason::NodeUnavailable, "cannot make the node's socket")
    }
}

impl Listener {
    /// The next connection of our own user, or of root.
    pub async fn accept(&self) -> UnixStream {
        let is_ours = |user| user == 0 || user == rustix::process::geteuid().as_raw();
        loop {
            match self.0.accept().await {
                Ok((stream, _)) if stream.peer_cred().is_ok_and(|peer| is_ours(peer.uid())) => return stream,
                Ok(_) => {}
                Err(_) => tokio::time::sleep(ACCEPT_BACKOFF).await,
            }
        }
    }
}

impl Drop for Seat {
    fn drop(&mut self) {
        // Closing is not enough: a child that was forked meanwhile shares the descriptor.
        let _ = self.lock.unlock();
    }
}
