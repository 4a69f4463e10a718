//! The descriptors that come with [`Report::Ready`].

use std::io;
use std::os::fd::{AsFd, OwnedFd};

use rustix::process::{PidfdFlags, getpid, pidfd_open};

use super::{Channel, Report};

pub(crate) struct Handover {
    /// The init's pidfd.
    pub init: OwnedFd,
    /// The two file systems through which the sandbox is measured.
    pub proc: OwnedFd,
    pub scratch: OwnedFd,
    /// That of the program's terminal.
    pub master: Option<OwnedFd>,
    pub sockets: RawSockets,
}

/// What becomes [`Sockets`](crate::Sockets).
pub(crate) struct RawSockets {
    /// The channel on which the init hands out sockets.
    pub requests: OwnedFd,
    pub dns: OwnedFd,
    pub dns_stream: OwnedFd,
    pub tcp_refusals: OwnedFd,
    pub udp_refusals: OwnedFd,
    pub captured: Vec<OwnedFd>,
}

impl Handover {
    /// That of this process.
    pub fn new(
        proc: OwnedFd,
        scratch: OwnedFd,
        master: Option<OwnedFd>,
        sockets: RawSockets,
    ) -> io::Result<Handover> {
        Ok(Handover { init: pidfd_open(getpid(), PidfdFlags::empty())?, proc, scratch, master, sockets })
    }

    pub fn send(self, channel: &Channel, in_cgroup: bool) -> io::Result<()> {
        let Handover { init, proc, scratch, master, sockets } = &self;
        let RawSockets { requests, dns, dns_stream, tcp_refusals, udp_refusals, captured } = sockets;
        let always = [init, proc, scratch, requests, dns, dns_stream, tcp_refusals, udp_refusals];
        let all: Vec<_> = always.into_iter().chain(master).chain(captured).map(AsFd::as_fd).collect();
        channel.send(&Report::Ready { in_cgroup }, &all)
    }

    pub fn of(descriptors: Vec<OwnedFd>, has_terminal: bool) -> io::Result<Handover> {
        let mut all = descriptors.into_iter();
        // The kernel drops those that the receiver has no room for.
        let mut next = || all.next().ok_or(rustix::io::Errno::MFILE);
        let (init, proc, scratch, requests) = (next()?, next()?, next()?, next()?);
        let (dns, dns_stream, tcp_refusals, udp_refusals) = (next()?, next()?, next()?, next()?);
        let master = has_terminal.then(next).transpose()?;
        let sockets =
            RawSockets { requests, dns, dns_stream, tcp_refusals, udp_refusals, captured: all.collect() };
        Ok(Handover { init, proc, scratch, master, sockets })
    }
}
