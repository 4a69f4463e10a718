//! The ways in which a policy names hosts and ports.

use std::fmt;
use std::net::{IpAddr, Ipv4Addr};
use std::str::FromStr;

use proxenos_proto::host::{Host, Target, parse_port};
use proxenos_proto::serde_as_string;
use proxenos_proto::text::Invalid;

pub(crate) const WEB_PORTS: [u16; 2] = [80, 443];
static LOOPBACK: Host = Host::Ip(IpAddr::V4(Ipv4Addr::LOCALHOST));

/// One entry of an allowlist: `HOST`, `*.HOST` or `.HOST`, each with an optional `:PORT`.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub struct HostRule {
    /// The name or address.
    pub host: Host,
    /// Whether every name below `host` is covered too.
    pub subdomains: bool,
    /// The one port, instead of 80 and 443.
    pub port: Option<u16>,
}

/// Sends connections for one target to another. Written `HOST:PORT:ADDR:PORT`, as for curl.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub struct Redirect {
    /// What the agent asks for.
    pub from: Target,
    /// What is dialled instead.
    pub to: Target,
}

/// A server inside, offered on the host's loopback. Written `PORT` or `HOST_PORT:PORT`.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub struct Publish {
    /// The port on the host.
    pub host: u16,
    /// The port in the sandbox.
    pub inside: u16,
}

serde_as_string!(HostRule, Redirect, Publish);

impl HostRule {
    /// The ports that the rule allows: 80 and 443, unless it gives one.
    pub fn ports(&self) -> impl Iterator<Item = u16> + use<> {
        let ports = self.port.map_or(WEB_PORTS.map(Some), |port| [Some(port), None]);
        ports.into_iter().flatten()
    }

    /// Whether the rule names `host`, on whatever port.
    pub fn covers(&self, host: &Host) -> bool {
        match (&self.host, host) {
            (Host::Name(apex), Host::Name(name)) if self.subdomains => name.is_within(apex),
            _ => canonical(&self.host) == canonical(host),
        }
    }

    /// Whether the rule names both the host and the port of `target`.
    pub fn allows(&self, target: &Target) -> bool {
        self.covers(&target.host) && self.ports().any(|port| port == target.port)
    }
}

impl Redirect {
    /// Whether it is connections to `target` that go elsewhere.
    pub fn applies_to(&self, target: &Target) -> bool {
        self.from.port == target.port && canonical(&self.from.host) == canonical(&target.host)
    }
}

/// Gives `localhost` and `127.0.0.1` one spelling: the one that needs no resolver.
pub(crate) fn canonical(host: &Host) -> &Host {
    match host {
        Host::Name(_) if host.is_loopback() => &LOOPBACK,
        _ => host,
    }
}

impl FromStr for HostRule {
    type Err = Invalid;

    fn from_str(text: &str) -> Result<Self, Invalid> {
        let entry = authority(text.trim())?;
        let apex = entry.strip_prefix("*.").or_else(|| entry.strip_prefix('.'));
        if apex.unwrap_or(entry).contains('*') {
            return Err(Invalid(format!(
                "`{text}` has a misplaced `*`: only a leading `*.` works, and `egress: open` allows any host"
            )));
        }
        let (host, port) = Host::with_optional_port(apex.unwrap_or(entry))?;
        if apex.is_some() && matches!(host, Host::Ip(_)) {
            return Err(Invalid(format!("`{text}` is an address, which has no subdomains")));
        }
        Ok(HostRule { host, subdomains: apex.is_some(), port })
    }
}

/// The `HOST[:PORT]` of a pasted URL. Dropping a path would allow more than the entry seems to.
fn authority(text: &str) -> Result<&str, Invalid> {
    let (scheme, rest) = text.split_once("://").unwrap_or(("https", text));
    let (authority, path) = rest.split_at(rest.find(['/', '?', '#']).unwrap_or(rest.len()));
    if rest.contains('@') && (authority.contains('@') || authority.contains(':')) {
        // The entry is not quoted, since it may hold a password.
        return Err(Invalid("a host cannot have a user name or password: remove all up to the `@`".into()));
    }
    if !scheme.eq_ignore_ascii_case("https") && !scheme.eq_ignore_ascii_case("http") {
        return Err(Invalid(format!("`{text}` has the scheme `{scheme}`: write HOST:PORT")));
    }
    match path {
        "" | "/" => Ok(authority),
        _ if path[1..].parse::<u8>().is_ok() && authority.parse::<IpAddr>().is_ok() => {
            Err(Invalid(format!("`{text}` is a range of addresses: list each address")))
        }
        _ => Err(Invalid(format!(
            "`{text}` has a path, but a host is allowed as a whole: write `{authority}`"
        ))),
    }
}

impl FromStr for Redirect {
    type Err = Invalid;

    fn from_str(text: &str) -> Result<Self, Invalid> {
        // The colons of a bracketed IPv6 address separate nothing.
        let start = if text.starts_with('[') { text.find(']').unwrap_or(0) } else { 0 };
        match text[start..].match_indices(':').nth(1) {
            Some((colon, _)) => {
                Ok(Redirect { from: text[..start + colon].parse()?, to: text[start + colon + 1..].parse()? })
            }
            None => Err(Invalid(format!("`{text}` is not HOST:PORT:ADDR:PORT"))),
        }
    }
}

impl FromStr for Publish {
    type Err = Invalid;

    fn from_str(text: &str) -> Result<Self, Invalid> {
        let (host, inside) = text.split_once(':').unwrap_or((text, text));
        Ok(Publish { host: parse_port(host)?, inside: parse_port(inside)? })
    }
}

impl fmt::Display for HostRule {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}{}", if self.subdomains { "*." } else { "" }, self.host)?;
        self.port.map_or(Ok(()), |port| write!(f, ":{port}"))
    }
}

impl fmt::Display for Redirect {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}:{}", self.from, self.to)
    }
}

impl fmt::Display for Publish {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.host != self.inside {
            write!(f, "{}:", self.host)?;
        }
        write!(f, "{}", self.inside)
    }
}
