//! What the command line adds to an Agentfile.

use std::path::PathBuf;
use std::time::Duration;

use proxenos_proto::money::Usd;
use proxenos_proto::name::Name;
use proxenos_proto::{Reason, Result};

use crate::address::{HostRule, Publish, Redirect};
use crate::credential::{Credential, CredentialFor, VariableName};
use crate::gates::{Model, Transport};
use crate::image::Reference;
use crate::network::Egress;
use crate::policy::{Dialect, MAX_SECONDS, Policy};
use crate::preset::Preset;
use crate::sandbox::{Isolation, MAX_MB, Sandbox, SandboxKind, is_glob};

/// The operator's own words. They grant on top of a file in either dialect.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Flags {
    /// Replaces the file's command, unless empty.
    pub command: Vec<String>,
    /// The coding agent to set up.
    pub preset: Option<Preset>,
    /// Replaces the file's image.
    pub image: Option<Reference>,
    /// The backend to use.
    pub backend: Option<SandboxKind>,
    /// An isolation that will do, though the file needs more.
    pub accept_isolation: Option<Isolation>,
    /// More allowed hosts.
    pub allow: Vec<HostRule>,
    /// More hosts that may be internal.
    pub allow_internal: Vec<HostRule>,
    /// Whether to ask a person about other hosts.
    pub ask: bool,
    /// More redirects. Each replaces an earlier one from the same target.
    pub connect_to: Vec<Redirect>,
    /// More published ports. Each replaces an earlier one on the same port of the host.
    pub publish: Vec<Publish>,
    /// More read-only paths, absolute.
    pub read: Vec<PathBuf>,
    /// More writable paths, absolute.
    pub write: Vec<PathBuf>,
    /// More hidden paths, absolute.
    pub deny: Vec<PathBuf>,
    /// Holds what is written for review.
    pub review: bool,
    /// Lets it use the user's ssh-agent.
    pub ssh_agent: bool,
    /// Replaces the file's named home.
    pub home: Option<Name>,
    /// Variables to pass in. One that the file already declares stays as declared.
    pub env: Vec<VariableName>,
    /// Variables that only these hosts get, however else they are declared. Each allows its host.
    pub credentials: Vec<CredentialFor>,
    /// A time limit. The lower of this and the file's holds.
    pub timeout: Option<Duration>,
    /// A memory limit in MiB. The lower of this and the file's holds.
    pub memory_mb: Option<u64>,
    /// More model APIs. A provider that the file already declares stays as declared.
    pub models: Vec<Model>,
    /// A cap for the run. The lower of this and the file's holds.
    pub budget: Option<Usd>,
}

impl Policy {
    /// Adds the flags. After an error the policy is as it was.
    pub fn add(&mut self, flags: Flags) -> Result<()> {
        flags.check(self.sandbox.network.egress)?;
        flags.ask.then(|| self.check_asking()).transpose()?;
        let stale = self.network_warnings();
        self.warnings.retain(|warning| !stale.contains(warning));

        let sandbox = &mut self.sandbox;
        if !flags.command.is_empty() {
            sandbox.command = flags.command;
        }
        sandbox.image = flags.image.or(sandbox.image.take());
        sandbox.chosen_kind = flags.backend;
        let accept = |sandbox: &mut Sandbox| {
            sandbox.accepted_isolation =
                flags.accept_isolation.filter(|&accepted| accepted < sandbox.isolation);
        };
        accept(sandbox);
        for server in &mut self.mcp_servers {
            if let Transport::Stdio { sandbox, .. } = &mut server.transport {
                accept(sandbox);
            }
        }
        sandbox.review |= flags.review;
        sandbox.ssh_agent |= flags.ssh_agent;
        sandbox.home = flags.home.or(sandbox.home.take());
        sandbox.memory_mb = sandbox.memory_mb.into_iter().chain(flags.memory_mb).min();
        self.time_limit = self.time_limit.into_iter().chain(flags.timeout).min();

        self.spending.per_run = self.spending.per_run.into_iter().chain(flags.budget).min();
        for model in flags.models {
            if !self.models.iter().any(|declared| declared.provider == model.provider) {
                self.models.push(model);
            }
        }

        add_new(&mut sandbox.filesystem.read, flags.read);
        add_new(&mut sandbox.filesystem.write, flags.write);
        add_new(&mut sandbox.filesystem.deny, flags.deny);

        let network = &mut sandbox.network;
        for rule in flags.allow.into_iter().chain(flags.credentials.iter().map(|flag| flag.host.clone())) {
            // Repeating an entry of a Constle file is not idle: the flag may reach an internal address.
            if !network.allowed_hosts.iter().skip(network.public_only).any(|known| *known == rule) {
                network.allowed_hosts.push(rule);
            }
        }
        network.ask |= flags.ask;
        add_new(&mut network.allow_internal, flags.allow_internal);
        for redirect in flags.connect_to {
            network.connect_to.retain(|earlier| !earlier.applies_to(&redirect.from));
            network.connect_to.push(redirect);
        }
        for publish in flags.publish {
            network.publish.retain(|earlier| earlier.host != publish.host);
            network.publish.push(publish);
        }

        for name in flags.env.iter().chain(flags.credentials.iter().map(|flag| &flag.name)) {
            if !self.credentials.iter().any(|credential| credential.name == name.as_str()) {
                self.credentials.push(Credential::plain(name));
            }
        }
        for CredentialFor { name, host } in flags.credentials {
            for credential in self.credentials.iter_mut().filter(|known| known.name == name.as_str()) {
                add_new(&mut credential.hosts, vec![host.clone()]);
            }
        }
        flags.preset.into_iter().for_each(|preset| self.apply(preset));
        self.warnings.extend(self.network_warnings());
        Ok(())
    }

    /// An answer must not give what the file rules out.
    fn check_asking(&self) -> Result<()> {
        match (self.sandbox.network.egress, self.dialect) {
            (Egress::None, _) => {
                Err(Reason::EgressNone.error("cannot ask about hosts: the Agentfile has `egress: none`"))
            }
            (_, Dialect::Constle) => Err(Reason::Usage
                .error("cannot ask about hosts: a Constle file reaches only those that are listed")
                .hint("Name each host with `--allow`.")),
            (Egress::Open, _) => Err(Reason::Usage
                .error("there is no host to ask about: the Agentfile has `egress: open`")
                .hint("Leave out `--ask`, or write `egress: restricted`.")),
            (Egress::Restricted, Dialect::Proxenos) => Ok(()),
        }
    }
}

impl Flags {
    fn check(&self, egress: Egress) -> Result<()> {
        let refuse = |message: String, hint: &'static str| Err(Reason::Usage.error(message).hint(hint));
        let of_credentials = self.credentials.iter().map(|flag| &flag.host);
        let mut hosts = self.allow.iter().chain(&self.allow_internal).chain(of_credentials);
        if let (Egress::None, Some(rule)) = (egress, hosts.next()) {
            return Err(
                Reason::EgressNone.error(format!("cannot allow {rule}: the Agentfile has `egress: none`"))
            );
        }
        let mut names = self.env.iter().chain(self.credentials.iter().map(|flag| &flag.name));
        if let Some(name) = names.find(|name| name.is_reserved(Dialect::Proxenos)) {
            return refuse(
                format!("`{name}` is reserved for the sandbox's own use"),
                "Leave out that `--env` or `--credential`.",
            );
        }
        // A bracket further up is more likely part of the working directory's real name.
        let is_pattern = |path: &&PathBuf| {
            path.to_string_lossy().contains(['*', '?'])
                || path.file_name().is_some_and(|name| is_glob(&name.to_string_lossy()))
        };
        if let Some(path) = self.deny.iter().find(is_pattern) {
            let message = format!("`{}` is a pattern, and `--deny` takes exact paths", path.display());
            return refuse(message, "Deny each file, or the directory that holds them.");
        }
        if self.timeout.is_some_and(|timeout| timeout.is_zero() || timeout.as_secs() > MAX_SECONDS) {
            let message = format!("a time limit is above 0 and at most {MAX_SECONDS} seconds");
            return refuse(message, "Leave the flag out to add no limit.");
        }
        if self.memory_mb.is_some_and(|mb| !(1..=MAX_MB).contains(&mb)) {
            return refuse(
                format!("a memory limit is from 1 to {MAX_MB} MiB"),
                "Leave the flag out to add no limit.",
            );
        }
        Ok(())
    }
}

fn add_new<T: PartialEq>(list: &mut Vec<T>, more: Vec<T>) {
    for item in more {
        if !list.contains(&item) {
            list.push(item);
        }
    }
}
