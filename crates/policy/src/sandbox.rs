//! What runs in a sandbox, and within which walls.

use std::path::PathBuf;

use proxenos_proto::name::Name;
use proxenos_proto::words;

use crate::image::Reference;
use crate::network::Network;

/// The largest size whose bytes still fit the kernel's signed 64-bit counters.
pub(crate) const MAX_MB: u64 = i64::MAX as u64 >> 20;

/// One sandbox: the agent's, a stdio server's or a skill's.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Sandbox {
    /// The program and its arguments. Empty if nothing has named one.
    pub command: Vec<String>,
    /// The image to run, instead of the host's programs.
    pub image: Option<Reference>,
    /// The private home that persists between runs.
    pub home: Option<Name>,
    /// The weakest isolation that will do: the declared one, else what the capabilities need.
    pub isolation: Isolation,
    /// A weaker one that the operator has accepted for this run.
    pub accepted_isolation: Option<Isolation>,
    /// The backend that the operator has asked for.
    pub chosen_kind: Option<SandboxKind>,
    /// The memory limit in MiB. Its bytes fit an `i64`.
    pub memory_mb: Option<u64>,
    /// The size of the scratch space in MiB. Its bytes fit an `i64`.
    pub disk_mb: u64,
    /// The limit on processes and threads.
    pub max_processes: u32,
    /// Whether what it writes to the host's files waits until the operator applies it.
    pub review: bool,
    /// Whether it may have the user's ssh-agent list its keys and sign.
    pub ssh_agent: bool,
    /// The host's files that are shared.
    pub filesystem: Filesystem,
    /// Where it may connect.
    pub network: Network,
}

/// The host's files that a sandbox sees. Paths are absolute, and may hold `..` and symbolic links.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Filesystem {
    /// Whether the working directory is shared, writable, without being listed.
    pub workdir: bool,
    /// Shared and writable.
    pub write: Vec<PathBuf>,
    /// Shared and read-only.
    pub read: Vec<PathBuf>,
    /// Hidden, even within a shared path.
    pub deny: Vec<PathBuf>,
}

words! {
    /// How strongly a sandbox is set apart from the host, weakest first.
    #[derive(Default)]
    pub enum Isolation {
        /// No demand.
        #[default]
        None = "none",
        /// Its own processes and files.
        Process = "process",
        /// Its own network as well.
        Network = "network",
        /// Its own kernel.
        Kernel = "kernel",
    }
}

words! {
    /// What builds a sandbox.
    pub enum SandboxKind {
        /// The host's kernel, with no daemon.
        Native = "native",
        /// A Docker engine.
        Docker = "docker",
        /// A virtual machine.
        Microvm = "microvm",
    }
}

impl Sandbox {
    /// Whether it names something to run.
    pub fn has_program(&self) -> bool {
        !self.command.is_empty() || self.image.is_some()
    }

    /// The isolation that it must have.
    pub fn needed_isolation(&self) -> Isolation {
        self.accepted_isolation.unwrap_or(self.isolation)
    }

    /// The backend that was asked for, or else the lightest that is strong enough.
    pub fn kind(&self) -> SandboxKind {
        let is_enough = SandboxKind::Native.isolation() >= self.needed_isolation();
        self.chosen_kind.unwrap_or(if is_enough { SandboxKind::Native } else { SandboxKind::Microvm })
    }
}

impl SandboxKind {
    /// What it delivers.
    pub const fn isolation(self) -> Isolation {
        match self {
            SandboxKind::Native | SandboxKind::Docker => Isolation::Network,
            SandboxKind::Microvm => Isolation::Kernel,
        }
    }
}

impl Default for Sandbox {
    fn default() -> Self {
        Sandbox {
            command: Vec::new(),
            image: None,
            home: None,
            isolation: Isolation::None,
            accepted_isolation: None,
            chosen_kind: None,
            memory_mb: None,
            disk_mb: 2048,
            max_processes: 4096,
            review: false,
            ssh_agent: false,
            filesystem: Filesystem::default(),
            network: Network::default(),
        }
    }
}

impl Default for Filesystem {
    fn default() -> Self {
        Filesystem { workdir: true, write: Vec::new(), read: Vec::new(), deny: Vec::new() }
    }
}

/// Whether a shell would take `path` as a pattern. Taken literally, it would deny nothing.
pub(crate) fn is_glob(path: &str) -> bool {
    path.contains(['*', '?', '[', '{'])
}
