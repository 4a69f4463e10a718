//! Records what the sandbox's kernel refused by itself: connections and datagrams that no listener took.

use std::net::{Ipv4Addr, SocketAddr};
use std::os::fd::OwnedFd;
use std::sync::Arc;

use proxenos_action::{Attempt, Protocol};
use proxenos_proto::Reason;
use tokio::io::Interest;
use tokio::io::unix::AsyncFd;

use super::Gate;

const ICMP: u8 = 1;
const TCP: u8 = 6;
const UDP: u8 = 17;

pub(super) async fn record(gate: Arc<Gate>, watcher: AsyncFd<OwnedFd>) {
    let mut packet = [0; 256];
    let mut ended = std::pin::pin!(gate.program_ended());
    loop {
        let read = watcher.async_io(Interest::READABLE, |fd| Ok(rustix::io::read(fd, &mut packet)?));
        let length = tokio::select! {
            length = read => length.unwrap_or(0),
            () = &mut ended => break,
        };
        record_one(&gate, &packet[..length]).await;
    }
    while let Ok(length) = rustix::io::read(&watcher, &mut packet) {
        record_one(&gate, &packet[..length]).await;
    }
}

async fn record_one(gate: &Gate, packet: &[u8]) {
    let Some((protocol, address)) = destination(packet) else { return };
    let network = &gate.actions.policy().sandbox.network;
    let target = gate.capture().target_at(address);
    // The sandbox's own traffic: its datagrams to itself, and a published server that is not up yet.
    let is_published = network.publish.iter().any(|ports| ports.inside == target.port);
    if target.host.is_loopback() && (protocol == Protocol::Udp || is_published) {
        return;
    }
    let reason = match protocol {
        Protocol::Udp => Reason::UdpNotAllowed,
        _ => network.route(&target).err().unwrap_or(Reason::PortNotAllowed),
    };
    gate.actions.refuse(Attempt::network(&target, protocol), reason).await;
}

/// Where the packet that drew this refusal was going.
fn destination(refusal: &[u8]) -> Option<(Protocol, SocketAddr)> {
    let port_at = |bytes: &[u8], at: usize| Some(u16::from_be_bytes(*bytes.get(at..)?.first_chunk()?));
    match split_ipv4(refusal)? {
        // A reset comes from where the connection was going.
        (TCP, from, _, segment) => Some((Protocol::Tcp, (from, port_at(segment, 0)?).into())),
        // An ICMP error quotes the datagram after eight bytes of its own.
        (ICMP, _, _, error) => match split_ipv4(error.get(8..)?)? {
            (UDP, _, to, datagram) => Some((Protocol::Udp, (to, port_at(datagram, 2)?).into())),
            _ => None,
        },
        _ => None,
    }
}

/// The protocol, source, destination and payload (RFC 791).
fn split_ipv4(packet: &[u8]) -> Option<(u8, Ipv4Addr, Ipv4Addr, &[u8])> {
    let &[first, .., protocol, _, _, a, b, c, d, e, f, g, h] = packet.first_chunk::<20>()?;
    Some((protocol, [a, b, c, d].into(), [e, f, g, h].into(), packet.get(usize::from(first & 0xf) * 4..)?))
}
