//! The variables that a program gets: its credentials, and the few that describe its surroundings.

use std::ffi::OsString;
use std::path::Path;

use proxenos_policy::{Dialect, Policy};
use proxenos_proto::Result;

use crate::Caller;
use crate::layout::{GIT_CONFIG, Layout};

/// The terminal, language and time zone.
const PRESENTATION: [&str; 9] =
    ["TERM", "COLORTERM", "NO_COLOR", "LANG", "LANGUAGE", "LC_ALL", "LC_CTYPE", "LC_MESSAGES", "TZ"];
/// Passed on only if they lead somewhere inside.
const TOOLCHAIN_ROOTS: [&str; 7] =
    ["RUSTUP_HOME", "PYENV_ROOT", "VIRTUAL_ENV", "CONDA_PREFIX", "JAVA_HOME", "GOROOT", "VOLTA_HOME"];
const SYSTEM_PATH: [&str; 3] = ["/usr/local/bin", "/usr/bin", "/bin"];

pub(crate) fn build(policy: &Policy, caller: &Caller, layout: &Layout) -> Result<Vec<(String, OsString)>> {
    let mut path: Vec<_> =
        caller.search_path().filter(|entry| entry.is_relative() || layout.shows(entry)).collect();
    if path.is_empty() {
        path.extend(SYSTEM_PATH.map(Into::into));
    }
    let mut variables: Vec<(&str, OsString)> = vec![
        ("PATH", std::env::join_paths(path).unwrap_or_default()),
        ("HOME", caller.home.clone().into()),
        ("USER", layout.user.clone().into()),
        ("LOGNAME", layout.user.clone().into()),
        ("GIT_CONFIG_SYSTEM", GIT_CONFIG.into()),
    ];
    // Constle lets no undeclared variable in.
    if policy.dialect == Dialect::Proxenos {
        let inherited = |name| Some((name, caller.variable(name)?.to_owned()));
        variables.extend(PRESENTATION.into_iter().filter_map(inherited));
        variables.extend(
            TOOLCHAIN_ROOTS
                .into_iter()
                .filter_map(inherited)
                .filter(|(_, root)| layout.shows(Path::new(root))),
        );
    }
    for credential in &policy.credentials {
        variables.push((&credential.name, caller.required(&credential.secret_ref)?.into()));
    }
    Ok(variables.into_iter().map(|(name, value)| (name.into(), value)).collect())
}
