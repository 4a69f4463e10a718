//! The variables that a program gets: its credentials, and the few that describe its surroundings.

use std::ffi::OsString;
use std::path::Path;

use proxenos_image::Image;
use proxenos_policy::{Dialect, Policy};
use proxenos_proto::Result;
use proxenos_sandbox::HOSTNAME;

use crate::Caller;
use crate::layout::{GIT_CONFIG, Layout};

const TERMINAL: [&str; 3] = ["TERM", "COLORTERM", "NO_COLOR"];
/// An image may not have the host's languages and time zones.
const LOCALE: [&str; 6] = ["LANG", "LANGUAGE", "LC_ALL", "LC_CTYPE", "LC_MESSAGES", "TZ"];
/// Passed on only if they lead somewhere inside.
const TOOLCHAIN_ROOTS: [&str; 7] =
    ["RUSTUP_HOME", "PYENV_ROOT", "VIRTUAL_ENV", "CONDA_PREFIX", "JAVA_HOME", "GOROOT", "VOLTA_HOME"];
const SYSTEM_PATH: [&str; 3] = ["/usr/local/bin", "/usr/bin", "/bin"];
const DOCKERS_PATH: &str = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin";

type Variables<'a> = Vec<(&'a str, OsString)>;

/// Of two with the same name, the later holds.
pub(crate) fn build(
    policy: &Policy,
    caller: &Caller,
    layout: &Layout,
    image: Option<&Image>,
) -> Result<Vec<(String, OsString)>> {
    // Constle lets no undeclared variable in.
    let inherited = |name| {
        Some((name, caller.variable(name).filter(|_| policy.dialect == Dialect::Proxenos)?.to_owned()))
    };
    let mut variables: Variables = TERMINAL.into_iter().filter_map(inherited).collect();
    if let Some(image) = image {
        variables.extend([("PATH", DOCKERS_PATH.into()), ("HOSTNAME", HOSTNAME.into())]);
        variables.extend(image.config.environment.iter().map(|(name, value)| (name.as_str(), value.into())));
    } else {
        let roots = TOOLCHAIN_ROOTS
            .into_iter()
            .filter_map(inherited)
            .filter(|(_, root)| layout.shows(Path::new(root)));
        variables
            .extend(LOCALE.into_iter().filter_map(inherited).chain(roots).chain(of_host(caller, layout)));
    }
    variables.push(("HOME", layout.home.clone().into()));
    for credential in &policy.credentials {
        let value = match credential.placeholder() {
            Some(placeholder) => placeholder.into(),
            None => caller.required(&credential.secret_ref)?.into(),
        };
        variables.push((&credential.name, value));
    }
    Ok(variables.into_iter().map(|(name, value)| (name.into(), value)).collect())
}

fn of_host(caller: &Caller, layout: &Layout) -> Variables<'static> {
    let mut path: Vec<_> =
        caller.search_path().filter(|entry| entry.is_relative() || layout.shows(entry)).collect();
    if path.is_empty() {
        path.extend(SYSTEM_PATH.map(Into::into));
    }
    vec![
        ("PATH", std::env::join_paths(path).unwrap_or_default()),
        ("USER", layout.user.clone().into()),
        ("LOGNAME", layout.user.clone().into()),
        ("GIT_CONFIG_SYSTEM", GIT_CONFIG.into()),
    ]
}
