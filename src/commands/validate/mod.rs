//! `validate`: what an Agentfile will be held to on this machine.

#[cfg(target_os = "linux")]
pub mod confirm;
mod skills;

use std::fmt::Display;
use std::path::PathBuf;

use proxenos_policy::{Credential, Egress, Policy, Sandbox, Spending, Transport};
use proxenos_proto::text::counted;
use serde_json::{Map, Value, json};

use crate::agentfile::{self, Agentfile};
use crate::cli::Validate;
use crate::context::Context;
use crate::output::{self, Failure};

/// A policy in words.
#[derive(Default)]
pub struct Report {
    rows: Vec<(String, String)>,
    pub warnings: Vec<String>,
    /// Whether `run` would start.
    runnable: bool,
    /// Whether `up` would.
    servable: bool,
}

pub fn validate(context: &Context, arguments: &Validate) -> Result<(), Failure> {
    let file = agentfile::read(context, &arguments.file)
        .map_err(|failure| failure.with(json!({ "valid": false, "warnings": [] })))?;
    let report = Report::new(context, &file);
    if arguments.trust {
        file.trust(context)?;
    }
    if context.json {
        let enforced: Map<_, _> = report
            .rows
            .iter()
            .map(|(label, text)| (label.replace(' ', "_"), Value::from(text.as_str())))
            .collect();
        let (runnable, warnings, unenforced) = (report.runnable, &report.warnings, file.policy.unenforced());
        let result = json!({
            "valid": true, "runnable": runnable, "servable": report.servable, "warnings": warnings,
            "unenforced": unenforced, "enforced": enforced,
        });
        return Ok(output::json(&result)?);
    }
    let confirmed = if arguments.trust { ", and confirmed" } else { "" };
    output::line(format_args!("{} is valid{confirmed}.", arguments.file.display()))?;
    report.lines().iter().try_for_each(output::line)?;
    report.warnings.iter().for_each(|warning| output::warn(warning));
    Ok(())
}

impl Report {
    pub fn new(context: &Context, file: &Agentfile) -> Report {
        let policy = &file.policy;
        let mut report =
            Report { warnings: policy.warnings.clone(), runnable: true, servable: true, ..Report::default() };
        report.list("identity", &policy.identity.name);
        report.list("command", (!policy.sandbox.command.is_empty()).then(|| json!(policy.sandbox.command)));
        report.describe_network(policy);
        report.list("variables", policy.credentials.iter().map(variable));
        report.describe_gates(policy);
        report.describe_host(context, file);
        report.list("home", policy.sandbox.home.iter().map(|name| format!("{name}, kept between runs")));
        report.list("scratch", [format!("{} MiB", policy.sandbox.disk_mb)]);
        report.list("time", policy.time_limit.map(|limit| format!("{} s", limit.as_secs_f64())));
        report.describe_tasks(policy);
        report.check_skills(context, file);
        report
    }

    pub fn lines(&self) -> Vec<String> {
        output::table(self.rows.iter().map(|(label, text)| [format!("  {label}"), text.clone()]))
    }

    fn describe_network(&mut self, policy: &Policy) {
        let network = &policy.sandbox.network;
        let mut hosts: Vec<_> = network.rules().map(ToString::to_string).collect();
        if network.egress == Egress::Open {
            hosts.insert(0, "any public host".into());
        } else if hosts.is_empty() {
            hosts.push("no host".into());
        }
        self.list("network", hosts);
        self.list("requests", &network.requests);
        self.list("internal", &network.allow_internal);
        self.list(
            "connect to",
            network.connect_to.iter().map(|redirect| format!("{} at {}", redirect.from, redirect.to)),
        );
        self.list("publish", &network.publish);
    }

    fn describe_gates(&mut self, policy: &Policy) {
        self.list(
            "models",
            policy.models.iter().map(|model| format!("{} at {}", model.provider, model.url.target)),
        );
        self.list(
            "servers",
            policy.mcp_servers.iter().map(|server| match &server.transport {
                Transport::Http { url, .. } => format!("{} at {}", server.id, url.target),
                Transport::Stdio { sandbox, credentials } => {
                    format!("{} in a sandbox of its own {}", server.id, grants(sandbox, credentials))
                }
            }),
        );
        let peers = policy.a2a.peers.iter();
        self.list(
            "peers",
            peers.map(|peer| format!("{} ({}) at {}", peer.name, peer.did, peer.endpoint.target)),
        );
        self.list(
            "listen",
            policy.a2a.listen.iter().map(|listen| format!("{listen}, for signed calls from those peers")),
        );
        self.list("secrets", policy.gate_secrets().map(|name| format!("{name} (stays outside)")));
        self.list("ssh agent", policy.sandbox.ssh_agent.then_some("lists its keys and signs, on the record"));
        self.list("caps", caps(policy.spending));
        self.list(
            "approvals",
            policy.human_gates.iter().map(|gates| {
                let rules = counted(gates.rules.len(), "rule");
                let approver = gates.approver.map(|key| format!(", signed by {key}")).unwrap_or_default();
                format!("{rules}{approver}; {} after {} s", gates.on_timeout, gates.timeout.as_secs())
            }),
        );
    }

    #[cfg(target_os = "linux")]
    fn describe_host(&mut self, context: &Context, file: &Agentfile) {
        use proxenos_run::Plan;
        use proxenos_sandbox::{Enforcement, Landlock, Method};

        let (policy, caller) = (&file.policy, context.caller(file.directory.clone(), file.path.clone()));
        Plan::obstacles(policy, &caller).into_iter().for_each(|obstacle| self.refuse(obstacle));
        match Plan::new(policy, &caller) {
            Err(error) => self.refuse(error),
            Ok(plan) => {
                let cached = plan.image().map_or("to be fetched".into(), |image| image.digest.to_string());
                self.list("image", policy.sandbox.image.iter().map(|image| format!("{image} ({cached})")));
                let access = plan.access();
                let lists = [
                    ("write", &access.write),
                    ("staged", &access.staged),
                    ("protected", &access.protected),
                    ("read", &access.read),
                    ("toolchains", &access.toolchains),
                    ("deny", &access.deny),
                ];
                for (label, paths) in lists {
                    self.list(label, paths.iter().map(|path| path.display()));
                }
                self.warnings.extend(access.pinned.iter().map(|(path, why)| {
                    format!("{} cannot be staged, so git's settings are read-only: {why}", path.display())
                }));
                self.warnings.extend(plan.warnings());
            }
        }
        let enforcement = match crate::runtime::block_on(proxenos_run::probe(policy)) {
            Ok(enforcement) => enforcement,
            Err(error) => return self.refuse(error),
        };
        let landlock = match proxenos_sandbox::landlock() {
            Landlock::FilesAndSockets => "Landlock",
            Landlock::Files => "Landlock for files (a host's socket inside a shared path stays reachable)",
            Landlock::Absent => "no Landlock (a host's socket inside a shared path stays reachable)",
        };
        self.list("backend", [policy.sandbox.kind()]);
        self.list("sandbox", ["namespaces", "seccomp", landlock]);
        // A machine's own kernel keeps its limits, whatever the host's can do.
        let enforcement = match policy.sandbox.kind() {
            proxenos_policy::SandboxKind::Native => enforcement,
            _ => Enforcement::by_cgroups(policy.sandbox.memory_mb.is_some()),
        };
        let limits = [
            ("memory", policy.sandbox.memory_mb.map(|mb| format!("{mb} MiB")), enforcement.memory),
            ("processes", Some(policy.sandbox.max_processes.to_string()), Some(enforcement.processes)),
        ];
        for (label, limit, method) in limits {
            self.list(label, limit.zip(method).map(|(limit, method)| format!("{limit} ({method})")));
            if method == Some(Method::BestEffort) {
                self.warnings
                    .push(format!("no cgroup can be had here, so the limit on {label} is best effort"));
            }
        }
    }

    #[cfg(not(target_os = "linux"))]
    fn describe_host(&mut self, _: &Context, _: &Agentfile) {
        self.refuse(proxenos_proto::Reason::SandboxUnavailable.into());
    }

    fn refuse(&mut self, error: proxenos_proto::Error) {
        self.runnable = false;
        self.warnings.push(format!("`run` will refuse: {error} [{}]. {}", error.reason, error.hint));
    }

    fn list(&mut self, label: &str, items: impl IntoIterator<Item = impl Display>) {
        let items: Vec<_> = items.into_iter().map(|item| item.to_string()).collect();
        if !items.is_empty() {
            self.rows.push((label.into(), items.join(", ")));
        }
    }
}

fn variable(Credential { name, secret_ref, hosts, header }: &Credential) -> String {
    let hosts: Vec<_> = hosts.iter().map(ToString::to_string).collect();
    let source = (name != secret_ref).then(|| format!("from {secret_ref}"));
    let kept = (!hosts.is_empty())
        .then(|| format!("a placeholder; {} gets the value in `{header}`", hosts.join(" or ")));
    let notes: Vec<_> = source.into_iter().chain(kept).collect();
    if notes.is_empty() { name.clone() } else { format!("{name} ({})", notes.join("; ")) }
}

/// What the sandbox of a server or a skill is given.
fn grants(sandbox: &Sandbox, credentials: &[Credential]) -> Value {
    let lossy = |paths: &[PathBuf]| paths.iter().map(|path| path.display().to_string()).collect::<Vec<_>>();
    json!({
        "command": sandbox.command,
        "image": sandbox.image.as_ref().map(ToString::to_string),
        "write": lossy(&sandbox.filesystem.write),
        "read": lossy(&sandbox.filesystem.read),
        "egress": sandbox.network.egress,
        "hosts": sandbox.network.rules().map(ToString::to_string).collect::<Vec<_>>(),
        "requests": sandbox.network.requests,
        "variables": credentials.iter().map(variable).collect::<Vec<_>>(),
    })
}

fn caps(Spending { per_run, per_day, per_month, .. }: Spending) -> impl Iterator<Item = String> {
    let caps = [(per_run, "run"), (per_day, "day"), (per_month, "month")];
    caps.into_iter().filter_map(|(cap, period)| Some(format!("${} a {period}", cap?)))
}
