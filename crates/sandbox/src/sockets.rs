//! The supervisor's way into a sandbox's network.

use std::io;
use std::net::{SocketAddr, TcpListener, UdpSocket};
use std::os::fd::OwnedFd;

use tokio::net::{TcpSocket, TcpStream};
use tokio::sync::Mutex;

use crate::channel::{AsyncChannel, RawSockets, SocketRequest};

/// The sockets of the sandbox's network that the supervisor serves. None of them blocks.
pub struct Sockets {
    /// DNS over UDP.
    pub dns: UdpSocket,
    /// DNS over TCP.
    pub dns_stream: TcpListener,
    /// Yields an IPv4 packet for each connection that the kernel refused: its reset.
    pub tcp_refusals: OwnedFd,
    /// Yields an IPv4 packet for each datagram that the kernel refused: its ICMP error.
    pub udp_refusals: OwnedFd,
    /// A listener for each captured address.
    pub captured: Vec<TcpListener>,
    /// The way in.
    pub inside: Inside,
}

/// Opens connections to servers inside the sandbox.
pub struct Inside(Mutex<AsyncChannel>);

impl Sockets {
    pub(crate) fn of(raw: RawSockets) -> io::Result<Sockets> {
        Ok(Sockets {
            dns: raw.dns.into(),
            dns_stream: raw.dns_stream.into(),
            tcp_refusals: raw.tcp_refusals,
            udp_refusals: raw.udp_refusals,
            captured: raw.captured.into_iter().map(TcpListener::from).collect(),
            inside: Inside(Mutex::new(AsyncChannel::new(raw.requests.into())?)),
        })
    }
}

impl Inside {
    /// Connects to `address` in the sandbox's network.
    pub async fn connect(&self, address: SocketAddr) -> io::Result<TcpStream> {
        let channel = self.0.lock().await;
        channel.channel.send(&SocketRequest { ipv6: address.is_ipv6() }, &[])?;
        let (SocketRequest { .. }, mut descriptors) = channel.receive().await?;
        drop(channel);
        let socket = descriptors.pop().ok_or(io::ErrorKind::AddrNotAvailable)?;
        TcpSocket::from_std_stream(socket.into()).connect(address).await
    }
}
