//! The addresses that stand for names inside a sandbox, and which of them the gate listens on.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::net::{IpAddr, Ipv4Addr, SocketAddr};

use proxenos_policy::{Egress, Network};
use proxenos_proto::host::{Domain, Host, Target};
use proxenos_proto::{Reason, Result};
use proxenos_sandbox::GATE_ADDRESS;

const MAX_NAMES: usize = 65_536;
/// With more addresses on a port than this, one listener for all is cheaper.
const MAX_LISTENERS_PER_PORT: usize = 16;
/// They all travel in one message.
const MAX_LISTENERS: usize = 200;
const EVERY_ADDRESS: IpAddr = IpAddr::V4(Ipv4Addr::UNSPECIFIED);

/// The names that have an address in one sandbox. The nth follows the gate's own by n.
#[derive(Default)]
pub struct Capture {
    names: Vec<Domain>,
    addresses: HashMap<Domain, Ipv4Addr>,
}

impl Capture {
    /// Returns the table, and the addresses to listen on.
    ///
    /// A host that the policy spells out gets listeners of its own, so that the kernel refuses all else
    /// at `connect`. Names that are not known in advance need their port on every address.
    pub fn plan(network: &Network) -> Result<(Capture, Vec<SocketAddr>)> {
        let mut capture = Capture::default();
        let mut by_port = BTreeMap::<u16, BTreeSet<IpAddr>>::new();
        if network.egress == Egress::Open || network.ask {
            by_port.extend([80, 443].map(|port| (port, [EVERY_ADDRESS].into())));
        }
        for rule in network.rules() {
            let address = match &rule.host {
                _ if rule.subdomains => EVERY_ADDRESS,
                Host::Ip(address) => *address,
                Host::Name(name) => capture.address_of(name)?.into(),
            };
            for port in rule.ports() {
                by_port.entry(port.to_owned()).or_default().insert(address);
            }
        }
        let mut listeners = Vec::new();
        for (port, mut addresses) in by_port {
            if addresses.contains(&EVERY_ADDRESS) || addresses.len() > MAX_LISTENERS_PER_PORT {
                addresses.retain(IpAddr::is_ipv6);
                addresses.insert(EVERY_ADDRESS);
            }
            listeners.extend(addresses.into_iter().map(|address| SocketAddr::new(address, port)));
        }
        if listeners.len() > MAX_LISTENERS {
            let message = format!(
                "the allowed hosts need {} listeners, and at most {MAX_LISTENERS} can be had",
                listeners.len()
            );
            return Err(Reason::NotEnforceable.error(message).hint("Allow fewer different ports."));
        }
        Ok((capture, listeners))
    }

    /// The address that stands for `name`, from now on.
    pub(super) fn address_of(&mut self, name: &Domain) -> Result<Ipv4Addr, Reason> {
        if name.as_str() == "localhost" {
            return Ok(Ipv4Addr::LOCALHOST);
        }
        if let Some(address) = self.addresses.get(name) {
            return Ok(*address);
        }
        if self.names.len() == MAX_NAMES {
            return Err(Reason::GateFull);
        }
        self.names.push(name.clone());
        let address = Ipv4Addr::from_bits(GATE_ADDRESS.to_bits() + self.names.len() as u32);
        self.addresses.insert(name.clone(), address);
        Ok(address)
    }

    /// What a program means when it dials `address`.
    pub(super) fn target_at(&self, address: SocketAddr) -> Target {
        let host = match address.ip() {
            IpAddr::V4(Ipv4Addr::LOCALHOST) => Host::localhost(),
            IpAddr::V4(ip) => {
                let index = ip.to_bits().wrapping_sub(GATE_ADDRESS.to_bits() + 1);
                self.names.get(index as usize).cloned().map_or(Host::Ip(ip.into()), Host::Name)
            }
            ip => ip.into(),
        };
        Target { host, port: address.port() }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn plan(rules: &[&str]) -> (Capture, Vec<String>) {
        let allowed_hosts = rules.iter().map(|rule| rule.parse().unwrap()).collect();
        let (capture, listeners) = Capture::plan(&Network { allowed_hosts, ..Network::default() }).unwrap();
        (capture, listeners.iter().map(ToString::to_string).collect())
    }

    #[test]
    fn only_what_the_policy_needs_is_bound() {
        assert_eq!(plan(&[]).1, [""; 0]);
        assert_eq!(
            plan(&["a.test", "localhost:5432"]).1,
            ["127.64.0.2:80", "127.64.0.2:443", "127.0.0.1:5432"]
        );
        assert_eq!(plan(&["a.test", "*.b.test:443"]).1, ["127.64.0.2:80", "0.0.0.0:443"]);
    }

    #[test]
    fn an_address_leads_back_to_its_name_and_to_no_other() {
        let (capture, _) = plan(&["a.test", "b.test"]);
        let target = |address: &str| capture.target_at(address.parse().unwrap()).to_string();
        assert_eq!(target("127.64.0.3:22"), "b.test:22");
        assert_eq!(target("127.64.0.4:22"), "127.64.0.4:22");
        assert_eq!(target("127.64.0.1:22"), "127.64.0.1:22");
        assert_eq!(target("127.0.0.1:22"), "localhost:22");
    }
}
