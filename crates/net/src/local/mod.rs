//! Connects to a server on this machine only if it is the one that the operator means, and not another
//! user's in its place.

mod accounts;
mod ports;
mod socket;

use std::path::PathBuf;
use std::sync::Arc;

pub use accounts::Trust;
use proxenos_proto::Result;
use proxenos_proto::host::Target;
use tokio::net::{TcpStream, UnixStream};

use crate::Dialer;

/// Where a server listens, and who may be listening there.
pub enum Listener {
    /// At this absolute path.
    Unix(PathBuf, Trust),
    /// At this target. Its user can be checked only on loopback.
    Tcp(Arc<Dialer>, Target, Trust),
}

pub(crate) enum Stream {
    Unix(UnixStream),
    Tcp(TcpStream),
}

impl Listener {
    pub(crate) async fn connect(&self) -> Result<Stream> {
        match self {
            Listener::Unix(path, trust) => socket::connect(path, trust).await.map(Stream::Unix),
            Listener::Tcp(dialer, target, trust) => {
                ports::connect(dialer, target, trust).await.map(Stream::Tcp)
            }
        }
    }
}
