//! Checks of one sandbox: its isolation, sizes, paths and network.

use std::path::PathBuf;

use proxenos_proto::host::Target;
use proxenos_proto::text::Invalid;

use super::{Check, values};
use crate::address::canonical;
use crate::file::scalar::word_hint;
use crate::file::shape::At;
use crate::file::{self, Capability, EgressWord};
use crate::image::Reference;
use crate::sandbox::{MAX_MB, is_glob};
use crate::{Egress, Filesystem, Isolation, Network, Redirect, RequestRule, Sandbox};

const CONSTLE_MEMORY_MB: u64 = 512;
/// Linux's `PID_MAX_LIMIT`, above which `pids.max` cannot be set.
const MAX_PROCESSES: u64 = 1 << 22;

impl Check<'_> {
    pub(super) fn sandbox(&mut self, file: file::Sandbox, capabilities: &[Capability]) -> Sandbox {
        let default = Sandbox::default();
        // Constle lets a negative size through, so it must not be an error in its files.
        let [memory_mb, disk_mb] = [file.memory_mb, file.disk_mb].map(|size| {
            let size = size.filter(|size| size.0 >= 0 || !self.is_constle());
            self.count(size, MAX_MB)
        });
        Sandbox {
            command: self.command(file.command),
            image: file.image.and_then(|image| self.image(&image)),
            home: file.home,
            ssh_agent: file.ssh_agent.unwrap_or_default(),
            isolation: self.isolation(file.isolation, capabilities),
            memory_mb: memory_mb.or(self.is_constle().then_some(CONSTLE_MEMORY_MB)),
            disk_mb: disk_mb.unwrap_or(default.disk_mb),
            max_processes: self.count(file.max_processes, MAX_PROCESSES).unwrap_or(default.max_processes),
            filesystem: self.filesystem(file.filesystem),
            network: self.network(file.network),
            ..default
        }
    }

    fn image(&mut self, written: &At<String>) -> Option<Reference> {
        let place = written.place;
        match written.parse::<Reference>() {
            Ok(image) => {
                Some(image.resolved(|path| self.path(&At { place, value: path.display().to_string() })))
            }
            Err(invalid) => {
                self.fail(
                    place,
                    invalid.0,
                    "Write it like python:3.12-slim, oci:PATH or docker-archive:PATH.",
                );
                None
            }
        }
    }

    /// The sandbox of a server or a skill, whose command stands beside it. `conflict` says so.
    pub(super) fn child_sandbox(
        &mut self,
        conflict: &str,
        command: At<Vec<String>>,
        file: Option<At<file::Sandbox>>,
    ) -> Sandbox {
        if let Some(file) = file.as_ref().filter(|file| !file.command.is_empty()) {
            self.fail(file.command.place, conflict, "Remove this `command`.");
        }
        if let Some(file) = file.as_ref().filter(|file| file.ssh_agent == Some(true)) {
            self.fail(file.place, "only the agent itself can use your ssh-agent", "Remove this `ssh_agent`.");
        }
        let mut sandbox = file.map_or_else(Sandbox::default, |file| self.sandbox(file.value, &[]));
        sandbox.command = self.command(command);
        sandbox.filesystem.workdir = false;
        sandbox
    }

    fn command(&mut self, command: At<Vec<String>>) -> Vec<String> {
        if command.first().is_some_and(String::is_empty) {
            self.fail(command.place, "the program's name is empty", "Write it like [python3, agent.py].");
        }
        command.value
    }

    fn isolation(&mut self, declared: Option<At<Isolation>>, capabilities: &[Capability]) -> Isolation {
        let floor = capabilities.iter().map(needs).max().unwrap_or_default();
        let Some(At { place, value: declared }) = declared else { return floor };
        if declared < floor {
            let causes: Vec<_> =
                capabilities.iter().filter(|each| needs(each) == floor).map(Capability::to_string).collect();
            let message = format!("`isolation: {declared}` is too weak for {}", causes.join(", "));
            self.fail(place, message, format!("Write `isolation: {floor}`, or leave the key out."));
        }
        declared
    }

    fn filesystem(&mut self, file: file::Filesystem) -> Filesystem {
        for path in file.deny.iter().filter(|path| is_glob(path)) {
            let message = format!("`{}` is a pattern, and `deny` takes exact paths", path.value);
            self.fail(path.place, message, "List each file, or the directory that holds them.");
        }
        let workdir = file.write.0.is_none() && !self.is_constle();
        let [write, read, deny] = [file.write.0.unwrap_or_default(), file.read, file.deny]
            .map(|paths| paths.iter().map(|path| self.path(path)).collect());
        Filesystem { workdir, write, read, deny }
    }

    /// Makes a path absolute. `..` stays, since only the file system knows where it leads.
    fn path(&mut self, written: &At<String>) -> PathBuf {
        let path = match written.strip_prefix('~') {
            Some(rest) if rest.is_empty() || rest.starts_with('/') => {
                self.origin.home.join(rest.trim_start_matches('/'))
            }
            _ if written.is_empty() => {
                self.fail(written.place, "the path is empty", "Write `.` for the Agentfile's directory.");
                PathBuf::new()
            }
            _ if written.starts_with(['~', '$']) => {
                let message = format!("`{}` would need a shell: only `~/` is expanded", written.value);
                self.fail(
                    written.place,
                    message,
                    "Write the path out, or put `./` before a name that starts so.",
                );
                PathBuf::new()
            }
            _ => self.origin.dir.join(&written.value),
        };
        path.components().collect()
    }

    fn network(&mut self, file: file::Network) -> Network {
        let egress = file.egress.map_or_else(Egress::default, |word| self.egress(&word));
        let first_host = file.allowed_hosts.iter().chain(&file.allow_internal).next();
        if let Some(host) = first_host.filter(|_| egress == Egress::None && !self.is_constle()) {
            let message = format!("`{}` is listed, but `egress: none` allows no host", host.value);
            self.fail(host.place, message, "Remove the hosts, or write `egress: restricted`.");
        }
        let source = |from: &Target| Target { host: canonical(&from.host).clone(), port: from.port };
        self.unique("source", file.connect_to.0.iter().map(|(from, _)| (from.place, source(from))));
        self.unique("host's port", file.publish.iter().map(|publish| (publish.place, publish.host)));
        Network {
            egress,
            public_only: if self.is_constle() { file.allowed_hosts.len() } else { 0 },
            allowed_hosts: values(file.allowed_hosts),
            allow_internal: values(file.allow_internal),
            connect_to: file
                .connect_to
                .0
                .into_iter()
                .map(|(from, to)| Redirect { from: from.value, to })
                .collect(),
            publish: values(file.publish),
            ask: false,
            requests: file.rules.into_iter().map(|rule| self.request_rule(rule)).collect(),
        }
    }

    fn request_rule(&mut self, file::RequestRule { host, methods, paths }: file::RequestRule) -> RequestRule {
        RequestRule {
            methods: self.narrowing(host.place, "methods", methods),
            paths: self.narrowing(host.place, "paths", paths),
            host: host.value,
        }
    }

    fn egress(&mut self, word: &At<EgressWord>) -> Egress {
        match (word.0.parse(), self.is_constle()) {
            (Ok(egress), false) | (Ok(egress @ Egress::Restricted), true) => return egress,
            (Ok(Egress::None), true) => {
                self.warn("`egress: none` is enforced, so no host is allowed; Constle ignores it");
                return Egress::None;
            }
            (Ok(Egress::Open), true) => {
                self.warn("`egress: open` allows only `allowed_hosts`, as in Constle")
            }
            (Err(Invalid(why)), true) => self.warn(format!("`egress` is taken as restricted, since {why}")),
            (Err(Invalid(why)), false) => self.fail(word.place, why, word_hint(&word.0, Egress::WORDS)),
        }
        Egress::Restricted
    }
}

fn needs(capability: &Capability) -> Isolation {
    use Capability::*;
    match capability {
        ReadFile | WriteFile => Isolation::Process,
        WebSearch | ExternalApi | SendEmail => Isolation::Network,
        SpawnSubagent | ExternalTransfer | DeleteRecords => Isolation::Kernel,
    }
}
