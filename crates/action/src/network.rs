//! The actions of the egress gate.

use proxenos_net::{Path, is_internal};
use proxenos_policy::{Policy, Publish, Route};
use proxenos_proto::Reason;
use proxenos_proto::host::{Host, Target};
use proxenos_proto::journal::Event;
use serde::ser::SerializeMap;
use serde::{Serialize, Serializer};

use crate::{Action, Attempt, Protocol};

/// Asking the host's resolver for a name. The question leaves the machine, and can carry data.
pub struct Lookup(pub Target);

/// Opening a connection.
pub struct Connect {
    /// What the program dialled.
    pub target: Target,
    /// Where that leads.
    pub path: Path,
}

/// Passing a connection from the host to a published port.
pub struct Inbound(pub Publish);

impl Action for Lookup {
    fn attempt(&self) -> Attempt {
        Attempt::network(&self.0, Protocol::Tcp)
    }

    fn decide(&self, policy: &Policy) -> Result<(), Reason> {
        route(policy, &self.0).map(drop)
    }
}

impl Action for Connect {
    fn attempt(&self) -> Attempt {
        Attempt::network(&self.target, Protocol::Tcp)
    }

    fn decide(&self, policy: &Policy) -> Result<(), Reason> {
        let route = route(policy, &self.target)?;
        if route.dial != self.path.target {
            return Err(Reason::HostNotAllowed);
        }
        if !route.internal && self.path.addresses.iter().copied().any(is_internal) {
            return Err(Reason::InternalAddress);
        }
        Ok(())
    }
}

impl Action for Inbound {
    fn attempt(&self) -> Attempt {
        Attempt::network(&Target { host: Host::localhost(), port: self.0.inside }, Protocol::Tcp)
    }

    fn decide(&self, policy: &Policy) -> Result<(), Reason> {
        if policy.sandbox.network.publish.contains(&self.0) { Ok(()) } else { Err(Reason::PortNotAllowed) }
    }
}

fn route(policy: &Policy, target: &Target) -> Result<Route, Reason> {
    let route = policy.sandbox.network.route(target)?;
    if policy.is_gated(&route.dial) { Err(Reason::GateBypass) } else { Ok(route) }
}

impl Event for Lookup {
    fn name(&self) -> &'static str {
        "name_lookup"
    }
}

impl Event for Connect {
    fn name(&self) -> &'static str {
        "network_allowed"
    }
}

impl Event for Inbound {
    fn name(&self) -> &'static str {
        "network_inbound"
    }
}

impl Serialize for Lookup {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_map([("host", &self.0.host)])
    }
}

impl Serialize for Connect {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let mut details = serializer.serialize_map(None)?;
        details.serialize_entry("host", &self.target.host)?;
        details.serialize_entry("port", &self.target.port)?;
        if self.path.target != self.target {
            details.serialize_entry("dialled", &self.path.target)?;
        }
        details.serialize_entry("addresses", &self.path.addresses)?;
        if self.path.proxy.is_some() {
            details.serialize_entry("proxied", &true)?;
        }
        details.end()
    }
}

impl Serialize for Inbound {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_map([("port", self.0.inside), ("host_port", self.0.host)])
    }
}
