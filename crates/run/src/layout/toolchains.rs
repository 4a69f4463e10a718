//! The toolchains that `PATH` leads to: shared read-only, without what else lies beside them.

use std::path::{Path, PathBuf};

use proxenos_proto::Result;
use proxenos_sandbox::Source;

use super::{Layout, Resolved, resolve};
use crate::Caller;

const PROGRAM_DIRECTORIES: [&str; 5] = ["bin", "sbin", "shims", "condabin", ".bin"];
/// What an installation keeps beside its `bin`.
const BESIDE_BIN: [&str; 6] = ["lib", "lib64", "libexec", "include", "share", "pyvenv.cfg"];
/// Each marks an installation that needs its whole directory: conda, a JDK, Go, Volta, Homebrew.
const WHOLE_IF_PRESENT: [&str; 5] = ["conda-meta", "lib/modules", "pkg/tool", "tools/image", "Cellar"];
/// What `~/.local/bin` leads to. The rest of `~/.local/share` is the user's data.
const BESIDE_LOCAL_BIN: [&str; 4] = ["lib", "share/uv/tools", "share/pipx/venvs", "share/claude"];
/// Where such installations keep registry tokens.
const CREDENTIAL_FILES: [&str; 7] =
    [".condarc", "condarc", "conda-meta/state", ".npmrc", "etc/npmrc", "pip.conf", ".netrc"];

const SYSTEM_CREDENTIAL_FILES: [&str; 2] = ["/usr/etc/npmrc", "/usr/local/etc/npmrc"];

impl Layout {
    pub(super) fn share_toolchains(
        &mut self,
        caller: &Caller,
        home: &Path,
        program: Option<&String>,
    ) -> Result<()> {
        let entries: Vec<_> = caller.search_path().filter(|entry| entry.is_absolute()).collect();
        let mut parts = Vec::new();
        for entry in entries.iter().filter_map(|entry| resolve(entry).ok()) {
            if !self.is_shared(&entry.real) && self.is_program_directory(&entry) {
                parts.extend(parts_around(&entry.real, home));
            }
            if self.untrusted_link(&entry).is_none() {
                self.links.extend(entry.links);
            }
        }
        let locate = |name: &str| entries.iter().map(|entry| entry.join(name)).find(|file| file.is_file());
        if locate("rustup").is_some() {
            parts.push(caller.variable("RUSTUP_HOME").map_or(home.join(".rustup"), PathBuf::from));
        }
        // A project's virtual environment links to these.
        parts.push(home.join(".local/share/uv/python"));
        // The program itself may be a link out of its directory.
        parts.extend(program.filter(|name| !name.contains('/')).and_then(|name| locate(name)));

        parts.sort();
        parts.dedup();
        let mut shared = Vec::new();
        for part in parts.iter().filter(|part| part.is_absolute() && part.exists()) {
            let part = resolve(part)?;
            let is_too_wide = home.starts_with(&part.real) || part.real.components().count() < 3;
            if !self.is_shared(&part.real) && !is_too_wide && self.untrusted_link(&part).is_none() {
                self.share(&part.real, false);
                self.links.extend(part.links);
                shared.push(part.real);
            }
        }
        self.access.toolchains.clone_from(&shared);
        let roots = shared
            .iter()
            .filter(|part| !BESIDE_BIN.iter().chain(&PROGRAM_DIRECTORIES).any(|name| part.ends_with(name)));
        let files = roots.flat_map(|root| CREDENTIAL_FILES.map(|name| root.join(name)));
        for file in files.chain(SYSTEM_CREDENTIAL_FILES.map(PathBuf::from)).filter(|file| file.is_file()) {
            // Empty, since some tools give up on a configuration that they cannot read.
            self.cover(&resolve(&file)?, Source::File(String::new()));
        }
        Ok(())
    }

    /// A program may have put a link on the way, in this project or another. So a link counts only if
    /// it leads to what is plainly a directory of programs.
    fn is_program_directory(&self, entry: &Resolved) -> bool {
        let is_plain = PROGRAM_DIRECTORIES.iter().any(|name| entry.real.ends_with(name));
        entry.real.is_dir() && self.untrusted_link(entry).is_none() && (is_plain || entry.links.is_empty())
    }
}

/// The directories that the programs in `directory` need.
fn parts_around(directory: &Path, home: &Path) -> Vec<PathBuf> {
    let is_named = |names: &[&str]| names.iter().any(|name| directory.ends_with(name));
    let Some(prefix) =
        directory.parent().filter(|prefix| !home.starts_with(prefix) && is_named(&PROGRAM_DIRECTORIES))
    else {
        return vec![directory.into()];
    };
    let beside: &[&str] = if prefix == home.join(".local") {
        &BESIDE_LOCAL_BIN
    } else if is_named(&["node_modules/.bin"])
        || WHOLE_IF_PRESENT.iter().any(|marker| prefix.join(marker).exists())
    {
        return vec![prefix.into(), directory.into()];
    } else if is_named(&["shims"]) && ["versions", "installs"].iter().any(|name| prefix.join(name).is_dir()) {
        // Shims lead into their manager's directory: pyenv, rbenv, asdf, mise.
        return vec![prefix.into(), directory.into()];
    } else if is_named(&["bin", "sbin"]) {
        &BESIDE_BIN
    } else {
        &[]
    };
    let parts = beside.iter().map(|name| prefix.join(name)).filter(|part| !part.is_symlink());
    parts.chain([directory.into()]).chain(base_of_virtual_environment(prefix)).collect()
}

/// A Python virtual environment borrows the interpreter and standard library of another installation.
fn base_of_virtual_environment(prefix: &Path) -> Vec<PathBuf> {
    let interpreter = Some(prefix.join("bin/python3")).filter(|_| prefix.join("pyvenv.cfg").is_file());
    let interpreter = interpreter.and_then(|link| link.canonicalize().ok());
    let is_python =
        |real: &PathBuf| real.file_name().is_some_and(|name| name.as_encoded_bytes().starts_with(b"python"));
    let base = interpreter
        .filter(is_python)
        .and_then(|real| Some(real.parent().filter(|bin| bin.ends_with("bin"))?.parent()?.to_owned()));
    base.into_iter().flat_map(|base| ["bin", "lib", "include"].map(|name| base.join(name))).collect()
}
