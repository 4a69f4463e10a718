//! The sandbox's network: loopback alone, with every address routed to it and the supervisor's sockets on it.
//!
//! The kernel itself refuses whatever is not captured. Two raw sockets see those refusals, so that
//! the supervisor can record them.

use std::io;
use std::net::{IpAddr, Ipv4Addr, SocketAddr};
use std::os::fd::{AsFd, OwnedFd};
use std::path::Path;

use proxenos_proto::Result;
use rustix::net::{AddressFamily, Protocol, SocketFlags, SocketType, ipproto, sockopt};

use super::Step;
use crate::channel::{Channel, RawSockets, SocketRequest};
use crate::{GATE_ADDRESS, sys};

/// Loopback has this index in every namespace.
const LOOPBACK: [u8; 4] = 1u32.to_ne_bytes();

/// These belong to the sandbox's own network namespace.
const TCP_SETTINGS: [(&str, &str); 2] = [
    // Loopback has no congestion, and the pacing of a default such as BBR costs a tenth of the throughput.
    ("tcp_congestion_control", "reno"),
    // The kernel answers probes for a closed socket this long, and only then can the gate let go of it.
    ("tcp_fin_timeout", "2"),
];

/// Also returns the channel on which to [`hand_out_socket`].
pub(super) fn capture(addresses: &[SocketAddr]) -> Result<(RawSockets, Channel)> {
    let netlink = open(AddressFamily::NETLINK, SocketType::RAW, None).step("open a netlink socket")?;
    raise_loopback(&netlink).step("raise the loopback interface")?;
    // Without an address besides 127.0.0.1, look-ups with `AI_ADDRCONFIG` fail.
    add_address(&netlink, GATE_ADDRESS).step("add the gate's address")?;
    route_locally(&netlink, Ipv4Addr::UNSPECIFIED.into(), 0).step("route all addresses to the gate")?;

    for (name, value) in TCP_SETTINGS {
        // A container may not allow this, and the defaults work too.
        let _ = std::fs::write(Path::new("/proc/sys/net/ipv4").join(name), value);
    }

    let resolver = SocketAddr::from((GATE_ADDRESS, 53));
    let dns = open(AddressFamily::INET, SocketType::DGRAM, None).step("open the resolver")?;
    rustix::net::bind(&dns, &resolver).step("bind the resolver")?;
    let (requests, theirs) = Channel::pair().step("open the socket channel")?;
    let mut sockets = RawSockets {
        requests: theirs,
        dns,
        dns_stream: listen(resolver).step("bind the resolver")?,
        tcp_refusals: watch(ipproto::TCP, &REFUSED_CONNECTION).step("watch for refused connections")?,
        udp_refusals: watch(ipproto::ICMP, &REFUSED_DATAGRAM).step("watch for refused datagrams")?,
        captured: Vec::new(),
    };
    for &address in addresses {
        if address.is_ipv6() && !address.ip().is_loopback() {
            route_locally(&netlink, address.ip(), 128).step(format_args!("route {address} to the gate"))?;
        }
        sockets.captured.push(listen(address).step(format_args!("capture {address}"))?);
    }
    Ok((sockets, requests))
}

/// Answers one request for a socket of this network.
pub(crate) fn hand_out_socket(requests: &Channel) -> io::Result<()> {
    let (request, _) = requests.receive::<SocketRequest>()?;
    let socket = stream_socket(request.ipv6).ok();
    requests.send(&request, socket.as_ref().map(AsFd::as_fd).as_slice())
}

fn stream_socket(ipv6: bool) -> io::Result<OwnedFd> {
    open(if ipv6 { AddressFamily::INET6 } else { AddressFamily::INET }, SocketType::STREAM, None)
}

fn listen(address: SocketAddr) -> io::Result<OwnedFd> {
    let socket = stream_socket(address.is_ipv6())?;
    if address.is_ipv6() {
        sockopt::set_ipv6_freebind(&socket, true)?;
    }
    // Accepted connections inherit it.
    sockopt::set_tcp_nodelay(&socket, true)?;
    rustix::net::bind(&socket, &address)?;
    rustix::net::listen(&socket, 4096)?;
    Ok(socket)
}

fn open(family: AddressFamily, kind: SocketType, protocol: Option<Protocol>) -> io::Result<OwnedFd> {
    Ok(rustix::net::socket_with(family, kind, SocketFlags::CLOEXEC | SocketFlags::NONBLOCK, protocol)?)
}

fn watch(protocol: Protocol, filter: &[libc::sock_filter]) -> io::Result<OwnedFd> {
    let socket = open(AddressFamily::INET, SocketType::RAW, Some(protocol))?;
    sys::attach_filter(&socket, filter)?;
    Ok(socket)
}

/// A TCP segment with RST and ACK set and sequence number 0: the answer to a SYN for a closed port.
const REFUSED_CONNECTION: [libc::sock_filter; 7] =
    [SKIP_IP_HEADER, load(libc::BPF_B, 13), expect(0x14, 3), load(libc::BPF_W, 4), expect(0, 1), KEEP, DROP];
/// ICMP type 3, code 3: port unreachable.
const REFUSED_DATAGRAM: [libc::sock_filter; 5] =
    [SKIP_IP_HEADER, load(libc::BPF_H, 0), expect(0x0303, 1), KEEP, DROP];

const SKIP_IP_HEADER: libc::sock_filter = instruction(libc::BPF_LDX | libc::BPF_B | libc::BPF_MSH, 0, 0);
const KEEP: libc::sock_filter = instruction(libc::BPF_RET, 256, 0);
const DROP: libc::sock_filter = instruction(libc::BPF_RET, 0, 0);

const fn load(size: u32, offset: u32) -> libc::sock_filter {
    instruction(libc::BPF_LD | libc::BPF_IND | size, offset, 0)
}

const fn expect(value: u32, else_skip: u8) -> libc::sock_filter {
    instruction(libc::BPF_JMP | libc::BPF_JEQ, value, else_skip)
}

const fn instruction(code: u32, k: u32, jf: u8) -> libc::sock_filter {
    libc::sock_filter { code: code as u16, jt: 0, jf, k }
}

// The three requests below are laid out as in rtnetlink(7).

fn raise_loopback(netlink: &OwnedFd) -> io::Result<()> {
    let up = libc::IFF_UP.to_ne_bytes();
    request(netlink, libc::RTM_NEWLINK, &[&[0; 4], &LOOPBACK, &up, &up])
}

fn add_address(netlink: &OwnedFd, address: Ipv4Addr) -> io::Result<()> {
    let header = [libc::AF_INET as u8, 32, 0, libc::RT_SCOPE_UNIVERSE];
    request(netlink, libc::RTM_NEWADDR, &[&header, &LOOPBACK, &attribute(libc::IFA_LOCAL, &address.octets())])
}

fn route_locally(netlink: &OwnedFd, network: IpAddr, prefix: u8) -> io::Result<()> {
    let (family, destination) = match network {
        IpAddr::V4(network) => (libc::AF_INET, attribute(libc::RTA_DST, &network.octets())),
        IpAddr::V6(network) => (libc::AF_INET6, attribute(libc::RTA_DST, &network.octets())),
    };
    let header = [family as u8, prefix, 0, 0];
    let kind = [libc::RT_TABLE_LOCAL, libc::RTPROT_STATIC, libc::RT_SCOPE_HOST, libc::RTN_LOCAL];
    let device = attribute(libc::RTA_OIF, &LOOPBACK);
    match request(netlink, libc::RTM_NEWROUTE, &[&header, &kind, &[0; 4], &destination, &device]) {
        Err(error) if error.kind() == io::ErrorKind::AlreadyExists => Ok(()),
        outcome => outcome,
    }
}

fn attribute(kind: u16, value: &[u8]) -> Vec<u8> {
    [&(4 + value.len() as u16).to_ne_bytes(), &kind.to_ne_bytes(), value].concat()
}

fn request(netlink: &OwnedFd, kind: u16, parts: &[&[u8]]) -> io::Result<()> {
    const HEADER_BYTES: usize = 16;
    let body = parts.concat();
    let length = ((HEADER_BYTES + body.len()) as u32).to_ne_bytes();
    let flags = (libc::NLM_F_REQUEST | libc::NLM_F_ACK | libc::NLM_F_CREATE) as u16;
    rustix::io::write(
        netlink,
        &[&length[..], &kind.to_ne_bytes(), &flags.to_ne_bytes(), &[0; 8], &body].concat(),
    )?;
    // The kernel answers within the write: a header, then the negated error number.
    let mut answer = [0; HEADER_BYTES + 4];
    rustix::io::read(netlink, &mut answer)?;
    let [.., a, b, c, d] = answer;
    match i32::from_ne_bytes([a, b, c, d]) {
        0 => Ok(()),
        negated => Err(io::Error::from_raw_os_error(-negated)),
    }
}
