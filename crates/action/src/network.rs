//! The actions of the egress gate.

use std::collections::BTreeSet;

use proxenos_net::{Path, is_internal};
use proxenos_policy::{Policy, Publish, Route};
use proxenos_proto::host::{Host, Target};
use proxenos_proto::journal::Event;
use proxenos_proto::text::clip;
use proxenos_proto::{Reason, Result};
use serde::ser::SerializeMap;
use serde::{Serialize, Serializer};

use crate::attempt::MAX_NAME_BYTES;
use crate::{Action, Actions, Attempt, Consent, Protocol};

const MAX_METHOD_BYTES: usize = 32;

/// Asking the host's resolver for a name. The question leaves the machine, and can carry data.
pub struct Lookup {
    /// What the program dialled.
    pub target: Target,
    /// A person's word, if the policy leaves the host to one.
    pub consent: Option<Consent>,
}

/// Opening a connection.
pub struct Connect {
    /// What the program dialled.
    pub target: Target,
    /// Where that leads.
    pub path: Path,
    /// A person's word, if the policy leaves the host to one.
    pub consent: Option<Consent>,
}

/// Sending one request to an inspected host.
pub struct HttpRequest {
    /// What the program dialled.
    pub target: Target,
    /// Whether it travels encrypted.
    pub is_tls: bool,
    /// Its method.
    pub method: String,
    /// The methods that it asks the server to assume instead.
    pub overrides: BTreeSet<String>,
    /// Its path as it was sent, without the query.
    pub path: String,
    /// The credentials whose values it is to carry.
    pub credentials: Vec<String>,
}

/// Passing a connection from the host to a published port.
pub struct Inbound(pub Publish);

impl Actions {
    /// Waits for a person's word on `target`, if the policy leaves it to one. A refusal is recorded.
    pub async fn consent(&self, target: &Target) -> Result<Option<Consent>> {
        let Some(asker) = &self.hosts else { return Ok(None) };
        let asked = async {
            self.session.check_running()?;
            // Nobody is asked about what no answer could allow.
            match (route(self.policy(), target)?, &target.host) {
                (Route { needs_consent: false, .. }, _) => Ok(None),
                (Route { internal: false, .. }, Host::Ip(address)) if is_internal(*address) => {
                    Err(Reason::InternalAddress.into())
                }
                _ => asker.consent(target).await.map(Some),
            }
        };
        match asked.await {
            Err(cause) => Err(self.refuse(Attempt::network(target, Protocol::Tcp), cause).await),
            consent => consent,
        }
    }
}

impl Action for Lookup {
    fn attempt(&self) -> Attempt {
        Attempt::network(&self.target, Protocol::Tcp)
    }

    fn decide(&self, policy: &Policy) -> Result<(), Reason> {
        granted(policy, &self.target, self.consent.as_ref()).map(drop)
    }
}

impl Action for Connect {
    fn attempt(&self) -> Attempt {
        Attempt::network(&self.target, Protocol::Tcp)
    }

    fn decide(&self, policy: &Policy) -> Result<(), Reason> {
        let route = granted(policy, &self.target, self.consent.as_ref())?;
        if route.dial != self.path.target {
            return Err(Reason::HostNotAllowed);
        }
        if !route.internal && self.path.addresses.iter().copied().any(is_internal) {
            return Err(Reason::InternalAddress);
        }
        Ok(())
    }
}

impl Action for HttpRequest {
    fn attempt(&self) -> Attempt {
        Attempt::Request {
            host: self.target.host.to_string(),
            port: self.target.port,
            method: shortened(&self.method, MAX_METHOD_BYTES),
            overrides: self.overrides.iter().map(|method| shortened(method, MAX_METHOD_BYTES)).collect(),
            path: shortened(&self.path, MAX_NAME_BYTES),
        }
    }

    fn decide(&self, policy: &Policy) -> Result<(), Reason> {
        route(policy, &self.target)?;
        for method in self.overrides.iter().chain([&self.method]) {
            policy.sandbox.network.decide_request(&self.target, method, &self.path)?;
        }
        self.credentials.iter().try_for_each(|name| policy.may_reveal(name, &self.target, self.is_tls))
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

/// What is cut must not pass for the whole.
fn shortened(text: &str, bytes: usize) -> String {
    if text.len() > bytes { format!("{}…", clip(text, bytes)) } else { text.into() }
}

fn granted(policy: &Policy, target: &Target, consent: Option<&Consent>) -> Result<Route, Reason> {
    let route = route(policy, target)?;
    let has_consent = consent.is_some_and(|consent| consent.host == target.host);
    if route.needs_consent && !has_consent { Err(Reason::HostNotAllowed) } else { Ok(route) }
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

impl Event for HttpRequest {
    fn name(&self) -> &'static str {
        "request_allowed"
    }
}

impl Event for Inbound {
    fn name(&self) -> &'static str {
        "network_inbound"
    }
}

impl Serialize for Lookup {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_map([("host", &self.target.host)])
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
        if let Some(consent) = &self.consent {
            details.serialize_entry("approved", &consent.scope)?;
        }
        details.end()
    }
}

impl Serialize for HttpRequest {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        #[derive(Serialize)]
        struct Details<'a> {
            #[serde(flatten)]
            request: Attempt,
            #[serde(skip_serializing_if = "<[_]>::is_empty")]
            credentials: &'a [String],
        }
        Details { request: self.attempt(), credentials: &self.credentials }.serialize(serializer)
    }
}

impl Serialize for Inbound {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_map([("port", self.0.inside), ("host_port", self.0.host)])
    }
}
