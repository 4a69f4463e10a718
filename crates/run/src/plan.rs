//! A policy applied to this host: everything that can be checked or decided before a process exists.

use std::collections::BTreeSet;
use std::net::SocketAddr;
use std::os::fd::OwnedFd;
use std::path::Path;

use proxenos_action::{Given, Start};
use proxenos_gate::egress::Capture;
use proxenos_image::Image;
use proxenos_policy::Policy;
use proxenos_proto::{Because, Error, Reason, Result};
use proxenos_sandbox::{Enforcement, Landlock, Launched, Limits, Mount, Root, Source, Spec};

use crate::backend::{self, Backend};
use crate::layout::{Access, Layout};
use crate::{Caller, child, environment, gates, preset, servers};

/// The files and network of one run.
pub struct Plan {
    pub(crate) layout: Layout,
    /// `None` too if the policy names one that is not in the cache.
    pub(crate) image: Option<Image>,
    pub(crate) capture: Capture,
    captured: Vec<SocketAddr>,
    /// The addresses of the model and tool gates.
    pub(crate) fronts: Vec<SocketAddr>,
}

impl Plan {
    /// Works out what `policy` shares and captures here.
    pub fn new(policy: &Policy, caller: &Caller) -> Result<Plan> {
        let (capture, captured) = Capture::plan(&policy.sandbox.network)?;
        let image = backend::image_of(&policy.sandbox, caller);
        let mut layout = Layout::plan(policy, caller, image.as_ref())?;
        layout.warnings.extend(gates::warnings(policy, caller));
        layout.warnings.extend(backend::warning(&policy.sandbox, caller).map(Into::into));
        for server in &policy.mcp_servers {
            if let Some((policy, caller)) = servers::child_of(policy, caller, server) {
                let within =
                    |error: Error| Error { message: format!("the server `{}`: {error}", server.id), ..error };
                Plan::obstacles(&policy, &caller).into_iter().try_for_each(Err).map_err(within)?;
                Plan::new(&policy, &caller).map_err(within)?;
                layout.warn_if_rewritable(child::code_of(&policy, &caller), "server", &server.id);
            }
        }
        // With no command there is no agent, only skills.
        for skill in policy.skills.iter().filter(|_| policy.sandbox.has_program()) {
            let caller = Caller { directory: caller.agentfile_directory().into(), ..caller.clone() };
            let code = skill.policy().into_iter().flat_map(|own| child::code_of(own, &caller));
            layout.warn_if_rewritable(code, "skill", &skill.id);
        }
        Ok(Plan { fronts: gates::addresses(policy, &captured), layout, image, capture, captured })
    }

    /// Each reason, short of the file system, for which `policy` cannot run here.
    pub fn obstacles(policy: &Policy, caller: &Caller) -> Vec<Error> {
        let mut obstacles = Vec::new();
        let unenforced = policy.unenforced();
        if !unenforced.is_empty() {
            let message = format!("this version cannot enforce `{}`", unenforced.join("`, `"));
            obstacles.push(Reason::NotEnforceable.error(message));
        }
        obstacles.extend(Backend::find(&policy.sandbox, caller).err());
        obstacles.extend(
            policy.credentials.iter().filter_map(|credential| caller.required(&credential.secret_ref).err()),
        );
        obstacles
            .extend(policy.sandbox.ssh_agent.then(|| caller.required(gates::ssh::VARIABLE).err()).flatten());
        obstacles.extend(gates::obstacles(policy, caller));
        obstacles
    }

    /// The image, if the policy names one and the cache has it.
    pub fn image(&self) -> Option<&Image> {
        self.image.as_ref()
    }

    /// The program and its arguments.
    pub fn command(&self, policy: &Policy) -> Vec<String> {
        let given = &policy.sandbox.command;
        self.image().map_or_else(|| given.clone(), |image| image.config.command_line(given))
    }

    /// What the program can see of the host.
    pub fn access(&self) -> &Access {
        &self.layout.access
    }

    /// Where the protection is weaker than its name suggests.
    pub fn warnings(&self) -> Vec<String> {
        let mut warnings = self.layout.warnings.clone();
        if proxenos_sandbox::landlock() != Landlock::FilesAndSockets {
            let is_socket_haven =
                |path: &&std::path::PathBuf| path.starts_with("/run") || *path == Path::new("/tmp");
            let havens = self.access().write.iter().chain(&self.access().read).filter(is_socket_haven);
            warnings
                .extend(havens.map(|path| {
                    format!("this kernel cannot block the host's sockets in {}", path.display())
                }));
        }
        warnings
    }

    pub(crate) fn spec(&self, policy: &Policy, caller: &Caller) -> Result<Spec> {
        if let (Some(image), None) = (&policy.sandbox.image, &self.image) {
            let error = Reason::ImageUnavailable.error(format!("the image {image} is not in the cache"));
            return Err(
                error.hint("Fetch it with `proxenos image pull`, or with `proxenos up` for a skill's.")
            );
        }
        let command = self.command(policy);
        if command.is_empty() {
            return Err(Reason::CommandMissing.error("there is no command to run"));
        }
        let mut environment = environment::build(policy, caller, &self.layout, self.image())?;
        let to_gates = gates::variables(policy, &self.fronts);
        let preset = preset::settings(policy, &to_gates);
        environment.extend(to_gates.into_iter().map(|(name, value)| (name, value.into())));
        environment.extend(preset.variables.into_iter().map(|(name, value)| (name.into(), value.into())));
        Ok(Spec {
            command,
            environment,
            directory: self.layout.directory.as_ref().unwrap_or(&caller.directory).clone(),
            root: backend::root_of(self.image()),
            mounts: [self.layout.mounts(), preset.files].concat(),
            captured: [&self.captured[..], &self.fronts].concat(),
            alias: gates::alias(policy, &self.fronts),
            published: BTreeSet::from_iter(policy.sandbox.network.publish.iter().map(|ports| ports.inside))
                .into_iter()
                .collect(),
            limits: limits(policy),
        })
    }

    pub(crate) fn start(&self, policy: &Policy, caller: &Caller, backend: &Backend) -> Start {
        let (Access { write, read, deny, .. }, network) = (self.access().clone(), &policy.sandbox.network);
        Start {
            program: self.command(policy).into_iter().next().unwrap_or_default(),
            parent: caller.parent,
            backend: policy.sandbox.kind().as_str(),
            monitor: backend.machine().map(|host| host.monitor.as_str()),
            emulated: backend.machine().map(|host| host.is_emulated),
            isolation_achieved: policy.sandbox.kind().isolation(),
            isolation_required: policy.sandbox.accepted_isolation.map(|_| policy.sandbox.isolation),
            isolation_accepted: policy.sandbox.accepted_isolation,
            image: policy.sandbox.image.as_ref().map(ToString::to_string),
            image_id: self.image().map(|image| image.id),
            image_digest: self.image().map(|image| image.digest),
            credentials_granted: policy
                .credentials
                .iter()
                .map(|credential| credential.name.clone())
                .collect(),
            egress: network.egress.to_string(),
            allowed_hosts: network.rules().map(ToString::to_string).collect(),
            write,
            read,
            deny,
            models: policy.models.iter().map(|model| model.provider).collect(),
            servers: policy.mcp_servers.iter().map(|server| server.id.clone()).collect(),
            peers: policy.a2a.peers.iter().map(|peer| peer.name.clone()).collect(),
            delegation_to: policy.hires().into(),
            max_per_run_usd: policy.spending.per_run,
            max_per_day_usd: policy.spending.per_day,
            max_per_month_usd: policy.spending.per_month,
            memory_mb: policy.sandbox.memory_mb,
            max_duration_seconds: policy.time_limit.map(|limit| limit.as_secs_f64()),
            given: Given::of(policy, &caller.directory, caller.agentfile.as_deref()),
        }
    }
}

/// Builds an empty native sandbox with the limits of `policy`, and starts nothing in it.
pub async fn probe(policy: &Policy) -> Result<Enforcement> {
    let program = std::env::current_exe().because(Reason::SandboxFailed, "cannot find this executable")?;
    let spec = Spec {
        command: vec!["/program".into()],
        environment: Vec::new(),
        directory: "/".into(),
        root: Root::Empty,
        mounts: vec![Mount {
            at: "/program".into(),
            source: Source::Host { path: program, writable: false },
        }],
        captured: Vec::new(),
        alias: None,
        published: Vec::new(),
        limits: limits(policy),
    };
    let null = || {
        std::fs::File::open("/dev/null")
            .map(OwnedFd::from)
            .because(Reason::SandboxFailed, "cannot open /dev/null")
    };
    let (sandbox, _) = Launched::new()?.prepare(spec, [null()?, null()?, null()?])?.ready().await?;
    Ok(sandbox.enforcement())
}

fn limits(policy: &Policy) -> Limits {
    let sandbox = &policy.sandbox;
    Limits {
        memory_bytes: sandbox.memory_mb.map(|mb| mb << 20),
        scratch_bytes: sandbox.disk_mb << 20,
        processes: sandbox.max_processes,
        removed_files: None,
    }
}
