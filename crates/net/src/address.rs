//! Tells public addresses from those that lead into the operator's own machine or network.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};

/// The ranges of IANA's special-purpose registry that can be routed privately, as address and prefix length.
const INTERNAL_V4: [([u8; 4], u32); 11] = [
    ([0, 0, 0, 0], 8),
    ([10, 0, 0, 0], 8),
    ([100, 64, 0, 0], 10),
    ([127, 0, 0, 0], 8),
    // Azure's host services sit on a public address.
    ([168, 63, 129, 16], 32),
    ([169, 254, 0, 0], 16),
    ([172, 16, 0, 0], 12),
    ([192, 0, 0, 0], 24),
    ([192, 168, 0, 0], 16),
    ([198, 18, 0, 0], 15),
    // Multicast, reserved and broadcast.
    ([224, 0, 0, 0], 3),
];

/// Whether `address` is anything but public unicast. An IPv4 address wrapped in IPv6 counts as itself.
pub fn is_internal(address: IpAddr) -> bool {
    match address.to_canonical() {
        IpAddr::V4(address) => is_internal_v4(address),
        IpAddr::V6(address) => is_internal_v6(address),
    }
}

fn is_internal_v4(address: Ipv4Addr) -> bool {
    INTERNAL_V4
        .iter()
        .any(|&(network, prefix)| (address.to_bits() ^ u32::from_be_bytes(network)).leading_zeros() >= prefix)
}

fn is_internal_v6(address: Ipv6Addr) -> bool {
    let wrapped =
        |high: u16, low: u16| is_internal_v4(Ipv4Addr::from_bits(u32::from(high) << 16 | u32::from(low)));
    match address.segments() {
        // NAT64 (RFC 6052) and 6to4 (RFC 3056).
        [0x64, 0xff9b, 0, 0, 0, 0, high, low] | [0x2002, high, low, ..] => wrapped(high, low),
        // Teredo can reach any IPv4 address.
        [0x2001, 0, ..] => true,
        [first, ..] => !(0x2000..0x4000).contains(&first),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn internal_addresses_are_found_in_every_wrapping() {
        let internal = "0.0.0.0 10.1.2.3 100.127.255.255 127.64.0.2 169.254.169.254 172.31.0.1 192.168.0.1 198.19.0.1 \
            224.0.0.1 255.255.255.255 :: ::1 ::10.0.0.1 ::ffff:127.0.0.1 64:ff9b::a9fe:a9fe 64:ff9b:1::1 \
            2002:c0a8:1:: 2001::1 fd00:ec2::254 fe80::1 fec0::1 ff02::1";
        for address in internal.split_whitespace() {
            assert!(is_internal(address.parse().unwrap()), "{address}");
        }
    }

    #[test]
    fn their_neighbours_are_public() {
        let public = "9.255.255.255 11.0.0.0 100.128.0.0 172.32.0.0 198.20.0.0 223.255.255.255 64:ff9b::b00:1 \
            2002:b00:1:: 2606:4700::1 ::ffff:11.0.0.1";
        for address in public.split_whitespace() {
            assert!(!is_internal(address.parse().unwrap()), "{address}");
        }
    }
}
