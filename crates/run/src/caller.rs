//! Who starts a run, and from where.

use std::collections::HashMap;
use std::ffi::{OsStr, OsString};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use proxenos_net::Dialer;
use proxenos_proto::name::RunId;
use proxenos_proto::{Reason, Result};

/// The circumstances that a policy is applied in. All paths are absolute.
#[derive(Clone, Default)]
pub struct Caller {
    /// The working directory.
    pub directory: PathBuf,
    /// The user's home directory.
    pub home: PathBuf,
    /// The host's variables.
    pub variables: HashMap<OsString, OsString>,
    /// `PROXENOS_HOME`.
    pub state: PathBuf,
    /// Where that is by default. It may hold keys even when it is not in use.
    pub default_state: PathBuf,
    /// The Agentfile, which the program must not change.
    pub agentfile: Option<PathBuf>,
    /// The run that this one serves.
    pub parent: Option<RunId>,
    /// What related runs can write, and so where else a link cannot be trusted.
    pub others_write: Vec<PathBuf>,
}

impl Caller {
    /// The host's variable, unless it is unset or empty.
    pub(crate) fn variable(&self, name: &str) -> Option<&OsStr> {
        self.variables.get(OsStr::new(name)).map(OsString::as_os_str).filter(|value| !value.is_empty())
    }

    /// The same, as text.
    pub(crate) fn text(&self, name: &str) -> Option<String> {
        Some(self.variable(name)?.to_string_lossy().into())
    }

    /// Keeps to the proxy and the certificates that the host's variables name.
    pub(crate) fn dialer(&self) -> Arc<Dialer> {
        Arc::new(Dialer::new(|name| self.text(name)))
    }

    /// The host's variable, which a policy has named.
    pub fn required(&self, name: &str) -> Result<&OsStr> {
        self.variable(name)
            .ok_or_else(|| Reason::CredentialMissing.error(format!("the variable {name} is unset or empty")))
    }

    /// Where the commands of servers and skills start.
    pub(crate) fn agentfile_directory(&self) -> &Path {
        self.agentfile.as_deref().and_then(Path::parent).unwrap_or(&self.directory)
    }

    /// The entries of `PATH`.
    pub(crate) fn search_path(&self) -> impl Iterator<Item = PathBuf> {
        self.variable("PATH").into_iter().flat_map(std::env::split_paths)
    }
}
