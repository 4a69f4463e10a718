//! From a well-formed file to a policy: defaults, ranges, and the rules between fields.

mod a2a;
mod backends;
mod constle;
mod device;
mod gates;
mod sandbox;
mod skills;

use std::collections::HashSet;
use std::fmt::Display;
use std::hash::Hash;
use std::time::Duration;

use proxenos_proto::identity::Did;
use proxenos_proto::text::Invalid;

use crate::file::scalar::Integer;
use crate::file::shape::{At, Listed};
use crate::file::{self, Agentfile};
use crate::policy::MAX_SECONDS;
use crate::problem::{MAX_PROBLEMS, Place, Problem};
use crate::{Credential, Dialect, Identity, Origin, Policy};

/// Gives the policy, or everything that is wrong with the file.
pub(crate) fn policy(dialect: Dialect, file: At<Agentfile>, origin: &Origin) -> Result<Policy, Vec<Problem>> {
    let mut check = Check { dialect, origin, problems: Vec::new(), warnings: Vec::new() };
    if check.is_constle() {
        check.constle_rules(&file);
        check.constle_differences(&file);
    }
    let file = file.value;
    let unenforced = check.compliance(&file.compliance);
    let mcp_servers = check.servers(file.mcp.servers);
    let approver = check.approver(&file.human_gates);
    let mut policy = Policy {
        dialect,
        a2a: check.a2a(file.a2a, file.identity.did.as_ref()),
        identity: check.identity(file.identity.value),
        sandbox: check.sandbox(file.sandbox, &file.capabilities),
        credentials: check.credentials(file.credentials),
        time_limit: check.seconds(file.limits.max_duration_seconds),
        models: check.models(file.models),
        human_gates: check.human_gates(file.human_gates, approver, &mcp_servers),
        mcp_servers,
        spending: check.spending(file.spending),
        inbound: file.inbound.policy.unwrap_or_default(),
        delegation: file.delegation.map(|delegation| check.delegation(delegation)),
        approver,
        unenforced,
        ..Policy::default()
    };
    policy.skills = check.skills(file.skills, &policy);
    policy.warnings = check.warnings;
    policy.warnings.extend(policy.network_warnings());
    if check.problems.is_empty() { Ok(policy) } else { Err(check.problems) }
}

/// One pass over a file. After a problem it goes on with a stand-in value, which is never used.
struct Check<'a> {
    dialect: Dialect,
    origin: &'a Origin,
    problems: Vec<Problem>,
    warnings: Vec<String>,
}

impl Check<'_> {
    fn identity(&mut self, identity: file::Identity) -> Identity {
        Identity {
            name: identity.name,
            did: identity.did.and_then(|did| self.did(&did)),
            owner: identity.owner.filter(|owner| !owner.is_empty()),
        }
    }

    fn did(&mut self, did: &At<String>) -> Option<Did> {
        let parsed = if self.is_constle() { did.parse().map(Did::Key) } else { did.parse() };
        parsed
            .map_err(|Invalid(why)| self.fail(did.place, why, "Copy it from `proxenos identity show`."))
            .ok()
    }

    fn credentials(&mut self, credentials: Vec<file::Credential>) -> Vec<Credential> {
        let names = credentials.iter().map(|credential| &credential.name);
        self.unique("credential", names.map(|name| (name.place, name.as_str().to_ascii_uppercase())));
        let check = |file::Credential { name, secret_ref, hosts, header }| {
            if name.is_reserved(self.dialect) {
                let message = format!("`{}` is reserved for the sandbox's own use", name.value);
                self.fail(
                    name.place,
                    message,
                    "Choose another `name`, and give this one as its `secret_ref`.",
                );
            }
            let secret_ref = secret_ref.as_ref().unwrap_or(&name).to_string();
            let hosts = self.narrowing(name.place, "hosts", hosts);
            if let Some(header) = header.as_ref().filter(|_| hosts.is_empty()) {
                let message = format!("`{}` has a `header`, but no `hosts`", name.value);
                self.fail(header.place, message, "List the hosts that get its value.");
            }
            let header = header.map(|header| header.value).unwrap_or_default();
            Credential { name: name.to_string(), secret_ref, hosts, header }
        };
        credentials.into_iter().map(check).collect()
    }

    /// A list whose absence means no limit. An empty one looks like the opposite, so it is an error.
    /// Constle takes the two alike.
    fn narrowing<T>(&mut self, place: Place, key: &str, Listed(list): Listed<T>) -> Vec<T> {
        if list.as_ref().is_some_and(Vec::is_empty) && !self.is_constle() {
            self.fail(place, format!("`{key}` is empty"), "List some, or leave the key out for no limit.");
        }
        list.unwrap_or_default()
    }

    /// Names the declared fields that nothing enforces.
    fn compliance(&mut self, file: &file::Compliance) -> &'static [&'static str] {
        if let Some(level) = file.audit_log_level.as_ref().filter(|level| *level != "standard") {
            self.warn(format!(
                "`audit_log_level: {level}` has no effect: the journal always records the same"
            ));
        }
        let has_regions = file.geo_restrictions.0 && !self.is_constle();
        if has_regions { &["compliance.geo_restrictions"] } else { &[] }
    }

    /// A number up to `max`. Zero asks for the default, as in Constle.
    fn count<T: TryFrom<i64>>(&mut self, number: Option<At<Integer>>, max: u64) -> Option<T> {
        self.in_range(&number.filter(|number| number.0 != 0)?, max)
    }

    fn in_range<T: TryFrom<i64>>(&mut self, number: &At<Integer>, max: u64) -> Option<T> {
        let At { place, value: Integer(number) } = *number;
        if !u64::try_from(number).is_ok_and(|number| (1..=max).contains(&number)) {
            let hint = format!("Write a number from 1 to {max}, or leave the key out.");
            self.fail(place, format!("{number} is out of range"), hint);
            return None;
        }
        number.try_into().ok()
    }

    fn seconds(&mut self, number: Option<At<Integer>>) -> Option<Duration> {
        self.count(number, MAX_SECONDS).map(Duration::from_secs)
    }

    fn unique<K: Hash + Eq + Display>(&mut self, what: &str, keys: impl Iterator<Item = (Place, K)>) {
        let mut seen = HashSet::new();
        for (place, key) in keys {
            if let Some(key) = seen.replace(key) {
                let message = format!("the {what} `{key}` is declared twice");
                self.fail(place, message, "Remove one of the two, or change it.");
            }
        }
    }

    fn is_constle(&self) -> bool {
        self.dialect == Dialect::Constle
    }

    fn fail(&mut self, place: Place, message: impl Into<String>, hint: impl Into<String>) {
        if self.problems.len() < MAX_PROBLEMS {
            self.problems.push(Problem::at(place, message, hint));
        }
    }

    fn warn(&mut self, warning: impl Into<String>) {
        self.warnings.push(warning.into());
    }
}

fn values<T>(placed: Vec<At<T>>) -> Vec<T> {
    placed.into_iter().map(|at| at.value).collect()
}
