//! A certificate authority that lasts for one run, and can vouch only for that run's inspected hosts.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use proxenos_policy::HostRule;
use proxenos_proto::host::Host;
use proxenos_proto::{Because, Reason, Result};
use rcgen::{
    BasicConstraints, CertificateParams, CertifiedIssuer, CidrSubnet, DnType, ExtendedKeyUsagePurpose,
    GeneralSubtree, IsCa, KeyPair, KeyUsagePurpose, NameConstraints, SanType,
};
use rustls::ServerConfig;
use rustls::pki_types::{CertificateDer, PrivatePkcs8KeyDer};
use rustls::server::NoServerSessionStorage;

const DAY: Duration = Duration::from_secs(86_400);
const LIFETIME_DAYS: u32 = 365;

type Failure = Box<dyn std::error::Error>;

/// The authority's certificate, and its key.
pub struct Authority(CertifiedIssuer<'static, KeyPair>);

impl Authority {
    pub(crate) fn new<'a>(hosts: impl Iterator<Item = &'a HostRule>) -> Result<Authority> {
        let mut params = params("Proxenos authority for one run");
        params.is_ca = IsCa::Ca(BasicConstraints::Constrained(0));
        params.key_usages = vec![KeyUsagePurpose::KeyCertSign];
        params.name_constraints = Some(constraints(hosts.flat_map(|rule| spellings(&rule.host)).collect()));
        let issuer = KeyPair::generate().and_then(|key| CertifiedIssuer::self_signed(params, key));
        issuer.map(Authority).because(Reason::SandboxFailed, "cannot make the run's certificate authority")
    }

    /// What programs must trust.
    pub fn certificate(&self) -> &CertificateDer<'static> {
        self.0.der()
    }

    /// The settings of a server that names `protocol`, if there is one. Its certificate is for `host` alone, so
    /// that no client takes the connection for a second host's.
    pub fn impersonate(&self, host: &Host, protocol: Option<&[u8]>) -> Result<Arc<ServerConfig>> {
        let mut config = self
            .server(host)
            .because(Reason::SandboxFailed, format_args!("cannot make a certificate for {host}"))?;
        config.alpn_protocols = Vec::from_iter(protocol.map(Into::into));
        // It serves one connection, so there is nothing to resume.
        config.session_storage = Arc::new(NoServerSessionStorage {});
        config.send_tls13_tickets = 0;
        Ok(config.into())
    }

    fn server(&self, host: &Host) -> Result<ServerConfig, Failure> {
        let mut params = params("Inspected by Proxenos");
        for name in spellings(host) {
            params.subject_alt_names.push(match name {
                Host::Name(name) => SanType::DnsName(name.as_str().try_into()?),
                Host::Ip(address) => SanType::IpAddress(address),
            });
        }
        params.is_ca = IsCa::ExplicitNoCa;
        params.key_usages = vec![KeyUsagePurpose::DigitalSignature];
        params.extended_key_usages = vec![ExtendedKeyUsagePurpose::ServerAuth];
        params.use_authority_key_identifier_extension = true;
        let key = KeyPair::generate()?;
        let chain = vec![params.signed_by(&key, &self.0)?.into()];

        #[expect(deprecated, reason = "the other provider adds tens of milliseconds to a start")]
        let provider = rustls::crypto::ring::default_provider();
        let builder =
            ServerConfig::builder_with_provider(provider.into()).with_safe_default_protocol_versions()?;
        let key = PrivatePkcs8KeyDer::from(key.serialize_der());
        Ok(builder.with_no_client_auth().with_single_cert(chain, key.into())?)
    }
}

fn params(name: &str) -> CertificateParams {
    let now = rcgen::date_time_ymd(1970, 1, 1) + SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default();
    let mut params = CertificateParams::default();
    params.distinguished_name.push(DnType::CommonName, name);
    // A guest's clock may be behind.
    (params.not_before, params.not_after) = (now - DAY, now + DAY * LIFETIME_DAYS);
    params
}

/// The gate cannot tell whether a program dialled `localhost` or 127.0.0.1.
fn spellings(host: &Host) -> Vec<Host> {
    let both = [Host::localhost(), Host::Ip(Ipv4Addr::LOCALHOST.into())];
    if both.contains(host) { both.into() } else { vec![host.clone()] }
}

/// A kind of name that no constraint mentions is not constrained (RFC 5280, section 4.2.1.10).
fn constraints(mut hosts: Vec<Host>) -> NameConstraints {
    hosts.sort();
    hosts.dedup();
    let subnet = |address, prefix| GeneralSubtree::IpAddress(CidrSubnet::from_addr_prefix(address, prefix));
    let subtree = |host: &Host| match host {
        Host::Name(name) => GeneralSubtree::DnsName(name.to_string()),
        Host::Ip(address) => subnet(*address, if address.is_ipv4() { 32 } else { 128 }),
    };
    let (mut permitted_subtrees, mut excluded_subtrees) =
        (Vec::from_iter(hosts.iter().map(subtree)), Vec::new());
    if !hosts.iter().any(|host| matches!(host, Host::Name(_))) {
        permitted_subtrees.push(GeneralSubtree::DnsName("invalid".into()));
    }
    if !hosts.iter().any(|host| matches!(host, Host::Ip(_))) {
        let everywhere: [IpAddr; 2] = [Ipv4Addr::UNSPECIFIED.into(), Ipv6Addr::UNSPECIFIED.into()];
        excluded_subtrees.extend(everywhere.map(|address| subnet(address, 0)));
    }
    NameConstraints { permitted_subtrees, excluded_subtrees }
}

#[cfg(test)]
mod tests {
    use rustls::{ClientConfig, ClientConnection, RootCertStore, ServerConnection};

    use super::*;

    /// Whether a client that trusts an authority for `inspected` accepts its certificate for `host`.
    fn is_accepted(inspected: &str, host: &'static str) -> bool {
        let authority = Authority::new([inspected.parse().unwrap()].iter()).unwrap();
        let config = authority.impersonate(&host.parse().unwrap(), None).unwrap();
        let mut roots = RootCertStore::empty();
        roots.add(authority.certificate().clone()).unwrap();
        let client = ClientConfig::builder_with_provider(config.crypto_provider().clone());
        let client = client.with_safe_default_protocol_versions().unwrap().with_root_certificates(roots);
        let mut client =
            ClientConnection::new(client.with_no_client_auth().into(), host.try_into().unwrap()).unwrap();
        let (mut server, mut hello, mut answer) = (ServerConnection::new(config).unwrap(), vec![], vec![]);
        client.write_tls(&mut hello).unwrap();
        server.read_tls(&mut &hello[..]).unwrap();
        server.process_new_packets().unwrap();
        server.write_tls(&mut answer).unwrap();
        client.read_tls(&mut &answer[..]).unwrap();
        client.process_new_packets().is_ok() && !client.is_handshaking()
    }

    #[test]
    fn it_vouches_for_its_own_hosts() {
        assert!(is_accepted("a.test", "a.test") && is_accepted("*.a.test", "b.a.test"));
        assert!(is_accepted("10.0.0.1:8443", "10.0.0.1") && is_accepted("localhost:8443", "127.0.0.1"));
    }

    #[test]
    fn even_its_key_could_vouch_for_no_other() {
        for inspected in ["a.test", "10.0.0.1"] {
            for host in ["b.test", "nota.test", "10.0.0.2", "fd00::1"] {
                assert!(!is_accepted(inspected, host), "{host} under {inspected}");
            }
        }
    }
}
