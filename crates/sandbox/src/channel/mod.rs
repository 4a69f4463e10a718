//! The messages between the supervisor and the init, and the socket that carries them with descriptors.

mod handover;

use std::io::{self, IoSlice, IoSliceMut, Read, Write};
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::sync::Arc;

pub(crate) use handover::{Handover, RawSockets};
use proxenos_proto::{Error, Reason};
use rustix::io::Errno;
use rustix::net::{
    RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags, SendAncillaryBuffer, SendAncillaryMessage,
    SendFlags,
};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use tokio::io::Interest;
use tokio::io::unix::AsyncFd;

use crate::{Account, Spec, docker, support, sys};

/// The kernel's `SCM_MAX_FD`.
const MAX_DESCRIPTORS: usize = 253;
const MAX_MESSAGE_BYTES: usize = 64 << 20;

/// The supervisor's first message: what the process is to become. With an account, the user appears as that.
#[derive(Serialize, Deserialize)]
pub(crate) enum Launch {
    Native(Option<Account>),
    /// The host's end of a virtual machine.
    Bridge(Option<Account>),
    /// The keeper of a Docker container.
    Container(docker::Request),
}

/// The supervisor's second message. Its descriptors: each standard stream that is not the
/// terminal, then the cgroup files to join.
#[derive(Serialize, Deserialize)]
pub(crate) struct Prepare {
    pub spec: Spec,
    pub on_terminal: [bool; 3],
}

/// The supervisor's later messages.
#[derive(Debug, Serialize, Deserialize)]
pub(crate) enum Order {
    Start {
        /// Whether the program starts in the background of its terminal.
        in_background: bool,
    },
    /// Bring the program to the foreground of its terminal.
    Foreground,
    /// The program's terminal has a new size.
    Resize,
    /// Signal the program's process group.
    Signal(i32),
    /// Signal every process.
    Broadcast(i32),
}

/// On a channel of its own: asks for a TCP socket of the sandbox's network, and is the answer too.
#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct SocketRequest {
    pub ipv6: bool,
}

/// The init's messages.
#[derive(Debug, Serialize, Deserialize)]
pub(crate) enum Report {
    /// Its descriptors are a [`Handover`].
    Ready {
        in_cgroup: bool,
    },
    Started,
    /// The program, in the background of its terminal, has tried to use it.
    NeedsKeyboard,
    Suspended,
    /// The sandbox has passed a limit that the supervisor cannot measure from outside.
    Exceeded(Reason),
    /// `SIGINT` has killed the program, and every other process has ended.
    Interrupted,
    /// The program has ended with this code, 128 + n for a signal, and so has every other process.
    Exited(i32),
    Failed {
        reason: Reason,
        message: String,
        hint: String,
    },
}

impl Report {
    /// What an init that was killed would have said.
    pub const KILLED: Report = Report::Exited(128 + libc::SIGKILL);

    /// The error that it stands for, where another was due.
    pub fn unexpected(self) -> Error {
        match self {
            Report::Failed { reason: Reason::SandboxUnavailable, message, hint }
                if hint == Reason::SandboxUnavailable.next_step() =>
            {
                support::explain_unavailable(&message)
            }
            Report::Failed { reason, message, hint } => reason.error(message).hint(hint),
            other => Reason::SandboxFailed.error(format!("the sandbox's init sent {other:?} out of turn")),
        }
    }
}

pub(crate) fn lost(error: io::Error) -> Error {
    Reason::SandboxFailed.error(format!("lost the sandbox's init: {error}"))
}

impl From<Error> for Report {
    fn from(Error { reason, message, hint }: Error) -> Self {
        Report::Failed { reason, message, hint: hint.into() }
    }
}

/// One end of a connection that carries length-prefixed JSON.
pub(crate) struct Channel(UnixStream);

impl Channel {
    pub fn pair() -> io::Result<(Channel, OwnedFd)> {
        UnixStream::pair().map(|(ours, theirs)| (Channel(ours), theirs.into()))
    }

    pub fn send(&self, message: &impl Serialize, descriptors: &[BorrowedFd<'_>]) -> io::Result<()> {
        let frame = frame(message)?;
        let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(MAX_DESCRIPTORS))];
        let mut control = SendAncillaryBuffer::new(&mut space);
        if !descriptors.is_empty() && !control.push(SendAncillaryMessage::ScmRights(descriptors)) {
            return Err(Errno::TOOMANYREFS.into());
        }
        let sent = rustix::io::retry_on_intr(|| {
            rustix::net::sendmsg(&self.0, &[IoSlice::new(&frame)], &mut control, SendFlags::NOSIGNAL)
        })?;
        (&self.0).write_all(&frame[sent..])
    }

    /// Sends a short message, unless the other side has long stopped reading. It never waits.
    pub fn offer(&self, message: &impl Serialize) -> io::Result<()> {
        rustix::net::send(&self.0, &frame(message)?, SendFlags::NOSIGNAL | SendFlags::DONTWAIT)?;
        Ok(())
    }

    /// Waits for a message. `UnexpectedEof` means that the other side is gone.
    pub fn receive<T: DeserializeOwned>(&self) -> io::Result<(T, Vec<OwnedFd>)> {
        self.receive_with(RecvFlags::empty())
    }

    /// Both sides read the end, whoever else holds a copy of either.
    pub fn hang_up(&self) {
        // It fails only if the other side is gone already.
        let _ = self.0.shutdown(std::net::Shutdown::Both);
    }

    fn receive_with<T: DeserializeOwned>(&self, flags: RecvFlags) -> io::Result<(T, Vec<OwnedFd>)> {
        let mut header = [0; size_of::<usize>()];
        let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(MAX_DESCRIPTORS))];
        let mut control = RecvAncillaryBuffer::new(&mut space);
        let flags = flags | RecvFlags::CMSG_CLOEXEC;
        let received = rustix::io::retry_on_intr(|| {
            rustix::net::recvmsg(&self.0, &mut [IoSliceMut::new(&mut header)], &mut control, flags)
        })?;
        let mut descriptors = Vec::new();
        for message in control.drain() {
            if let RecvAncillaryMessage::ScmRights(rights) = message {
                descriptors.extend(rights);
            }
        }
        (&self.0).read_exact(&mut header[received.bytes..])?;
        let length = usize::from_ne_bytes(header);
        if length > MAX_MESSAGE_BYTES {
            return Err(Errno::MSGSIZE.into());
        }
        let mut body = vec![0; length];
        (&self.0).read_exact(&mut body)?;
        Ok((serde_json::from_slice(&body)?, descriptors))
    }
}

fn frame(message: &impl Serialize) -> io::Result<Vec<u8>> {
    let body = serde_json::to_vec(message)?;
    Ok([&body.len().to_ne_bytes()[..], &body].concat())
}

impl From<OwnedFd> for Channel {
    fn from(fd: OwnedFd) -> Self {
        Channel(fd.into())
    }
}

impl AsFd for Channel {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}

/// The supervisor's end, which waits for a message without blocking its thread.
pub(crate) struct AsyncChannel {
    pub channel: Arc<Channel>,
    readable: AsyncFd<OwnedFd>,
}

impl AsyncChannel {
    pub fn new(channel: Channel) -> io::Result<AsyncChannel> {
        Ok(AsyncChannel {
            readable: sys::watch(channel.as_fd().try_clone_to_owned()?)?,
            channel: channel.into(),
        })
    }

    pub async fn receive<T: DeserializeOwned>(&self) -> io::Result<(T, Vec<OwnedFd>)> {
        self.readable.async_io(Interest::READABLE, |_| self.channel.receive_with(RecvFlags::DONTWAIT)).await
    }
}
