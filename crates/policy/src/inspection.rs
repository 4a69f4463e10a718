//! The hosts whose requests the gate reads: those that a credential or a rule names.

use proxenos_proto::Reason;
use proxenos_proto::host::Target;

use crate::address::HostRule;
use crate::credential::Credential;
use crate::network::Egress;
use crate::policy::Policy;

impl Policy {
    /// Each entry that turns inspection on. A host may be there more than once.
    pub fn inspected(&self) -> impl Iterator<Item = &HostRule> {
        let of_rules = self.sandbox.network.requests.iter().map(|rule| &rule.host);
        self.credentials.iter().flat_map(|credential| &credential.hosts).chain(of_rules)
    }

    /// The credentials that the program sees only a placeholder for.
    pub fn kept_outside(&self) -> impl Iterator<Item = &Credential> {
        self.credentials.iter().filter(|credential| !credential.hosts.is_empty())
    }

    /// Whether connections to `target` are inspected.
    pub fn inspects(&self, target: &Target) -> bool {
        self.inspected().any(|rule| rule.allows(target))
    }

    /// Decides whether `target` may be sent the value of the credential `name`.
    pub fn may_reveal(&self, name: &str, target: &Target, is_tls: bool) -> Result<(), Reason> {
        if !self.credentials.iter().any(|credential| credential.name == name && credential.is_for(target)) {
            return Err(Reason::HostNotAllowed);
        }
        let (network, dial) = (&self.sandbox.network, self.sandbox.network.dialled_for(target));
        // A published port leads back into the sandbox.
        let stays_here = dial.host.is_loopback() && network.publish.iter().all(|it| it.host != dial.port);
        if is_tls || stays_here { Ok(()) } else { Err(Reason::CredentialInClear) }
    }

    pub(crate) fn inspection_warnings(&self) -> Vec<String> {
        let network = &self.sandbox.network;
        let idle = self.inspected().filter(|host| !network.reaches(host));
        let mut warnings: Vec<_> = idle
            .map(|host| format!("{host} is named by a credential or a rule, but that does not allow it"))
            .collect();
        warnings.dedup();
        if network.egress == Egress::Open && !network.requests.is_empty() {
            warnings
                .push("under `egress: open`, a host's address or other names get around its `rules`".into());
        }
        warnings
    }
}
