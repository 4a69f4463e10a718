//! Everything that a run may do.

use std::path::{Path, PathBuf};
use std::time::Duration;

use proxenos_proto::host::Target;
use proxenos_proto::identity::Did;
use proxenos_proto::key::DidKey;
use proxenos_proto::name::Name;
use proxenos_proto::words;

use crate::a2a::A2a;
use crate::address::Redirect;
use crate::credential::Credential;
use crate::gates::{HumanGates, McpServer, Model, Spending, Transport};
use crate::image::Reference;
use crate::preset::Preset;
use crate::sandbox::{Filesystem, Sandbox, SandboxKind};
use crate::skill::{Delegation, InboundPolicy, Skill};

/// The longest duration whose nanoseconds fit an `i64`: 292 years, which any clock can add.
pub(crate) const MAX_SECONDS: u64 = i64::MAX as u64 / 1_000_000_000;

/// A checked Agentfile with its defaults applied. The default is the policy of a run with no file.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Policy {
    /// Whose format the file is in.
    pub dialect: Dialect,
    /// Who the agent is.
    pub identity: Identity,
    /// The agent's sandbox.
    pub sandbox: Sandbox,
    /// The variables that the agent gets.
    pub credentials: Vec<Credential>,
    /// How long the run may last.
    pub time_limit: Option<Duration>,
    /// The model APIs, at most one for each provider.
    pub models: Vec<Model>,
    /// The tool servers.
    pub mcp_servers: Vec<McpServer>,
    /// The peers that the agent calls, and is called by, as under Constle.
    pub a2a: A2a,
    /// The approvals, unless there are none or they are turned off.
    pub human_gates: Option<HumanGates>,
    /// The caps on spending.
    pub spending: Spending,
    /// What others may ask of the agent.
    pub skills: Vec<Skill>,
    /// What becomes of a stranger's task.
    pub inbound: InboundPolicy,
    /// Whom the agent may hire, if the file says.
    pub delegation: Option<Delegation>,
    /// The coding agent that the run is set up for. Only a flag sets it.
    pub preset: Option<Preset>,
    /// Whether this is the policy of a skill's runs, which others drive.
    pub is_skill: bool,
    /// What may not work as the author expects. These quote the file, so escape them.
    pub warnings: Vec<String>,
    pub(crate) unenforced: &'static [&'static str],
    /// For a stdio server or a skill, the targets that its agent may reach only through a gate.
    pub(crate) gated_for_parent: Vec<Target>,
    /// For a skill, what its agent and all its agent's skills can write.
    pub(crate) written_by_others: Vec<PathBuf>,
    /// Kept apart from `human_gates`, since it also covers tasks.
    pub(crate) approver: Option<DidKey>,
}

words! {
    /// The format of an Agentfile, written as its `apiVersion`.
    #[derive(Default)]
    pub enum Dialect {
        /// Our own.
        #[default]
        Proxenos = "proxenos/v1",
        /// Constle's, with Constle's defaults.
        Constle = "constle.dev/v1alpha1",
    }
}

/// The identity that a file asks for.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Identity {
    /// Its local name.
    pub name: Option<Name>,
    /// The `did:key` or `did:proxenos` that it must have.
    pub did: Option<Did>,
    /// Who answers for it.
    pub owner: Option<String>,
}

impl Policy {
    /// The dotted names of declared fields that nothing enforces. A run must refuse to start on any.
    pub fn unenforced(&self) -> &'static [&'static str] {
        self.unenforced
    }

    /// The images of a run of it, with the backend of each: its own, and its servers'.
    pub fn images(&self) -> impl Iterator<Item = (Reference, SandboxKind)> {
        let image_of = |sandbox: &Sandbox| Some((sandbox.image.clone()?, sandbox.kind()));
        let servers =
            self.mcp_servers.iter().filter_map(move |server| image_of(&self.of_server(server)?.sandbox));
        image_of(&self.sandbox).into_iter().chain(servers)
    }

    /// The key whose signature alone approves, whether or not any tool call needs approval.
    pub fn approver(&self) -> Option<DidKey> {
        self.approver
    }

    /// The whole policy of a stdio server's own run. It gets none of the agent's access, and no way
    /// around the agent's gates.
    pub fn of_server(&self, server: &McpServer) -> Option<Policy> {
        let Transport::Stdio { sandbox, credentials } = &server.transport else { return None };
        let (sandbox, credentials) = (Sandbox::clone(sandbox), credentials.clone());
        Some(Policy { sandbox, credentials, gated_for_parent: self.gated_targets(), ..Policy::default() })
    }

    /// All that the agent, in `directory`, or another run of the same file can write.
    pub fn writable_paths(&self, directory: &Path) -> impl Iterator<Item = PathBuf> {
        let servers = self
            .mcp_servers
            .iter()
            .filter_map(|server| self.of_server(server))
            .flat_map(|policy| policy.sandbox.filesystem.write);
        let skills =
            self.skills.iter().filter_map(Skill::policy).flat_map(|own| &own.sandbox.filesystem.write);
        let Filesystem { workdir, write, .. } = &self.sandbox.filesystem;
        let listed = write.iter().chain(skills).chain(&self.written_by_others).cloned();
        workdir.then(|| directory.into()).into_iter().chain(listed).chain(servers)
    }

    /// The warnings that depend on which hosts are allowed, and so change with flags.
    pub(crate) fn network_warnings(&self) -> Vec<String> {
        let network = &self.sandbox.network;
        let servers = self.mcp_servers.iter().filter_map(|server| match &server.transport {
            Transport::Http { url, .. } => Some(url),
            Transport::Stdio { .. } => None,
        });
        let peers = self.a2a.peers.iter().map(|peer| &peer.endpoint);
        let gated: Vec<_> = self.models.iter().map(|model| &model.url).chain(servers).chain(peers).collect();
        let is_used = |redirect: &&Redirect| {
            network.route(&redirect.from).is_ok() || gated.iter().any(|url| redirect.applies_to(&url.target))
        };
        let idle = network.connect_to.iter().filter(|redirect| !is_used(redirect));
        let mut warnings: Vec<_> = idle
            .map(|redirect| format!("`connect_to` has no effect on {}, which is not allowed", redirect.from))
            .collect();
        warnings.extend(self.inspection_warnings());
        if self.dialect == Dialect::Constle && self.spending.is_capped() && network.rules().next().is_some() {
            warnings
                .push("what the agent spends at its allowed hosts does not count towards `spending`".into());
        }
        warnings
    }
}
