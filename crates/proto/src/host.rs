//! Host names and addresses, each with exactly one spelling.

use std::fmt;
use std::net::{IpAddr, Ipv6Addr};
use std::str::FromStr;
use std::sync::Arc;

use crate::serde_as_string;
use crate::text::Invalid;

/// A DNS name in lower case, with no trailing dot.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Domain(Arc<str>);

/// A name or an address.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Host {
    /// A DNS name.
    Name(Domain),
    /// An address. An IPv4-mapped IPv6 address is held as IPv4.
    Ip(IpAddr),
}

/// Where a connection goes.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Target {
    /// The name or address.
    pub host: Host,
    /// The TCP port, never 0.
    pub port: u16,
}

serde_as_string!(Domain, Host, Target);

impl Domain {
    /// The name as text.
    pub fn as_str(&self) -> &str {
        &self.0
    }

    /// Whether this is `apex` or one of its subdomains.
    pub fn is_within(&self, apex: &Domain) -> bool {
        self.0.strip_suffix(&*apex.0).is_some_and(|rest| rest.is_empty() || rest.ends_with('.'))
    }
}

impl Host {
    /// The host's own loopback, by name.
    pub fn localhost() -> Self {
        Host::Name(Domain("localhost".into()))
    }

    /// Whether this is `localhost` or a loopback address.
    pub fn is_loopback(&self) -> bool {
        match self {
            Host::Name(name) => name.as_str() == "localhost",
            Host::Ip(ip) => ip.is_loopback(),
        }
    }

    /// Parses `HOST` or `HOST:PORT`. An IPv6 address needs brackets before a port.
    pub fn with_optional_port(text: &str) -> Result<(Host, Option<u16>), Invalid> {
        match text.rsplit_once(':') {
            Some((host, port)) if host.ends_with(']') || !host.contains(':') => {
                Ok((host.parse()?, Some(parse_port(port)?)))
            }
            _ => Ok((text.parse()?, None)),
        }
    }
}

/// Parses a port from 1 to 65535.
pub fn parse_port(text: &str) -> Result<u16, Invalid> {
    match text.parse() {
        Ok(port) if port != 0 && !text.starts_with('+') => Ok(port),
        _ => Err(Invalid(format!("`{text}` is not a port from 1 to 65535"))),
    }
}

impl FromStr for Domain {
    type Err = Invalid;

    fn from_str(text: &str) -> Result<Self, Invalid> {
        let invalid = |why: &str| Err(Invalid(format!("`{text}` is not a host name: {why}")));
        let name = text.strip_suffix('.').unwrap_or(text).to_ascii_lowercase();
        if !name.is_ascii() {
            return invalid("write an international name in its xn-- form");
        }
        if name.len() > 253 {
            return invalid("it is longer than 253 characters");
        }
        for label in name.split('.') {
            if !label.bytes().all(|b| b.is_ascii_alphanumeric() || b == b'-' || b == b'_') {
                return invalid("only letters, digits, `-`, `_` and dots are allowed");
            }
            if label.is_empty() || label.len() > 63 || label.starts_with('-') || label.ends_with('-') {
                return invalid("each part has 1 to 63 characters, with no `-` at either end");
            }
        }
        // Resolvers read `2130706433`, `0x7f.1` and `0177.0.0.1` as addresses.
        let last = name.rsplit('.').next().unwrap_or_default();
        let is_hex =
            last.strip_prefix("0x").is_some_and(|digits| digits.bytes().all(|b| b.is_ascii_hexdigit()));
        if is_hex || last.bytes().all(|b| b.is_ascii_digit()) {
            return invalid("write an address as four decimal numbers");
        }
        Ok(Domain(name.into()))
    }
}

impl FromStr for Host {
    type Err = Invalid;

    fn from_str(text: &str) -> Result<Self, Invalid> {
        let bracketed = text.strip_prefix('[').and_then(|rest| rest.strip_suffix(']'));
        let address = match bracketed {
            Some(inner) => inner.parse::<Ipv6Addr>().map(IpAddr::V6),
            None => text.parse(),
        };
        address.map(Host::from).or_else(|_| text.parse().map(Host::Name))
    }
}

impl FromStr for Target {
    type Err = Invalid;

    fn from_str(text: &str) -> Result<Self, Invalid> {
        match Host::with_optional_port(text)? {
            (host, Some(port)) => Ok(Target { host, port }),
            (_, None) => Err(Invalid(format!("`{text}` has no port: write HOST:PORT"))),
        }
    }
}

impl From<IpAddr> for Host {
    fn from(ip: IpAddr) -> Self {
        Host::Ip(ip.to_canonical())
    }
}

impl fmt::Display for Domain {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

impl fmt::Display for Host {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Host::Name(name) => name.fmt(f),
            Host::Ip(IpAddr::V4(ip)) => ip.fmt(f),
            Host::Ip(IpAddr::V6(ip)) => write!(f, "[{ip}]"),
        }
    }
}

impl fmt::Display for Target {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}:{}", self.host, self.port)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_target_has_one_spelling() {
        for (written, canonical) in [
            ("API.Example.com.:443", "api.example.com:443"),
            ("[::ffff:127.0.0.1]:80", "127.0.0.1:80"),
            ("[2001:DB8:0::1]:22", "[2001:db8::1]:22"),
        ] {
            assert_eq!(written.parse::<Target>().unwrap().to_string(), canonical);
        }
    }

    #[test]
    fn disguised_addresses_and_injections_are_not_hosts() {
        for text in
            ["2130706433", "0x7f.1", "0177.0.0.1", "1.0x1", "a b", "a\nb", "a..b", "", "-a", "[a]", "é.fr"]
        {
            assert!(text.parse::<Host>().is_err(), "{text:?}");
        }
    }

    #[test]
    fn ports_are_checked() {
        for text in ["a", "a:", "a:0", "a:65536", "a:+80", "::1"] {
            assert!(text.parse::<Target>().is_err(), "{text:?}");
        }
    }

    #[test]
    fn subdomains_match_by_whole_label() {
        let within = |name: &str| name.parse::<Domain>().unwrap().is_within(&"example.com".parse().unwrap());
        assert!(within("example.com") && within("a.b.example.com"));
        assert!(!within("badexample.com") && !within("example.com.evil.test"));
    }
}
