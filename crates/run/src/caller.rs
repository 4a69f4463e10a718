//! Who starts a run, and from where.

use std::collections::HashMap;
use std::ffi::{OsStr, OsString};
use std::path::PathBuf;

/// The circumstances that a policy is applied in. All paths are absolute.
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
}

impl Caller {
    /// The host's variable, unless it is unset or empty.
    pub(crate) fn variable(&self, name: &str) -> Option<&OsStr> {
        self.variables.get(OsStr::new(name)).map(OsString::as_os_str).filter(|value| !value.is_empty())
    }

    /// The entries of `PATH`.
    pub(crate) fn search_path(&self) -> impl Iterator<Item = PathBuf> {
        self.variable("PATH").into_iter().flat_map(std::env::split_paths)
    }
}
