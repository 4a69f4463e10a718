//! Where a sandbox may connect.

use proxenos_proto::Reason;
use proxenos_proto::host::{Domain, Host, Target};
use proxenos_proto::words;

use crate::address::{HostRule, Publish, Redirect, WEB_PORTS, canonical};
use crate::request::{self, RequestRule};

/// A sandbox's network policy. The default allows nothing.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Network {
    /// How much may leave at all.
    pub egress: Egress,
    /// The allowlist. An address or `localhost` in it may be internal; a name may not.
    pub allowed_hosts: Vec<HostRule>,
    /// How many leading `allowed_hosts` come from a Constle file, and so are never internal.
    pub public_only: usize,
    /// Hosts that are allowed, and may lead to an internal address.
    pub allow_internal: Vec<HostRule>,
    /// Allowed targets that are dialled elsewhere. These grant nothing.
    pub connect_to: Vec<Redirect>,
    /// Servers inside that the host can reach.
    pub publish: Vec<Publish>,
    /// Whether a person may allow other hosts, on ports 80 and 443. Only a flag sets it.
    pub ask: bool,
    /// The only requests that their hosts may be sent. These grant nothing.
    pub requests: Vec<RequestRule>,
}

words! {
    /// How much may leave a sandbox.
    #[derive(Default)]
    pub enum Egress {
        /// Nothing.
        None = "none",
        /// What the rules name.
        #[default]
        Restricted = "restricted",
        /// Any public host on ports 80 and 443, and what the rules name.
        Open = "open",
    }
}

/// How to make an allowed connection.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Route {
    /// What to dial, after `connect_to`. `localhost` is given as `127.0.0.1`.
    pub dial: Target,
    /// Whether it may lead to an internal address.
    pub internal: bool,
    /// Whether it is allowed only if a person says so.
    pub needs_consent: bool,
}

impl Network {
    /// Every rule that grants something.
    pub fn rules(&self) -> impl Iterator<Item = &HostRule> {
        self.allowed_hosts.iter().chain(&self.allow_internal).filter(|_| self.egress != Egress::None)
    }

    /// Whether `name` is or may yet be allowed on some port, and so may get an address inside.
    pub fn knows(&self, name: &Domain) -> Result<(), Reason> {
        let host = Host::Name(name.clone());
        if self.may_ask_about(&host) { Ok(()) } else { self.admits(&host) }
    }

    /// Decides a connection to `target`.
    pub fn route(&self, target: &Target) -> Result<Route, Reason> {
        let needs_consent = match self.allows(target) {
            Err(_) if self.may_ask_about(&target.host) && WEB_PORTS.contains(&target.port) => true,
            allowed => allowed.map(|()| false)?,
        };
        let internal = self.redirect(target).is_some() || self.names_as_internal(target);
        Ok(Route { dial: self.dialled_for(target), internal, needs_consent })
    }

    /// Decides a request on a connection to `target`. `path` is as it was sent, without its query.
    pub fn decide_request(&self, target: &Target, method: &str, path: &str) -> Result<(), Reason> {
        request::decide(self.requests_for(target), method, path)
    }

    /// Whether a request for `path` is allowed whatever its method.
    pub fn takes_any_method(&self, target: &Target, path: &str) -> bool {
        // No rule can list the empty method.
        self.decide_request(target, "", path).is_ok()
    }

    fn requests_for(&self, target: &Target) -> impl Iterator<Item = &RequestRule> {
        self.requests.iter().filter(|rule| rule.host.allows(target))
    }

    /// Whether anything that `named` stands for is allowed.
    pub(crate) fn reaches(&self, named: &HostRule) -> bool {
        let hosts =
            self.rules().map(|rule| &rule.host).filter(|host| named.covers(host)).chain([&named.host]);
        let mut targets =
            hosts.flat_map(|host| named.ports().map(|port| Target { host: host.clone(), port }));
        targets.any(|target| self.allows(&target).is_ok())
    }

    /// What to dial for `target`, after `connect_to`. `localhost` is given as `127.0.0.1`.
    pub fn dialled_for(&self, target: &Target) -> Target {
        let dial = self.redirect(target).map_or(target, |redirect| &redirect.to);
        Target { host: canonical(&dial.host).clone(), port: dial.port }
    }

    fn redirect(&self, target: &Target) -> Option<&Redirect> {
        self.connect_to.iter().find(|redirect| redirect.applies_to(target))
    }

    fn allows(&self, target: &Target) -> Result<(), Reason> {
        self.admits(&target.host)?;
        let is_open = self.egress == Egress::Open && WEB_PORTS.contains(&target.port);
        let is_allowed = is_open || self.rules().any(|rule| rule.allows(target));
        if is_allowed { Ok(()) } else { Err(Reason::PortNotAllowed) }
    }

    fn may_ask_about(&self, host: &Host) -> bool {
        self.ask && self.egress == Egress::Restricted && !host.is_loopback()
    }

    fn admits(&self, host: &Host) -> Result<(), Reason> {
        match self.egress {
            Egress::None => Err(Reason::EgressNone),
            Egress::Restricted if !self.rules().any(|rule| rule.covers(host)) => Err(Reason::HostNotAllowed),
            Egress::Restricted | Egress::Open => Ok(()),
        }
    }

    /// Whoever lists an address knows where it leads. Where a name leads is up to its DNS.
    fn names_as_internal(&self, target: &Target) -> bool {
        let is_address = matches!(canonical(&target.host), Host::Ip(_));
        let addresses = self.allowed_hosts.iter().skip(self.public_only).filter(|_| is_address);
        addresses.chain(&self.allow_internal).any(|rule| rule.allows(target))
    }
}
