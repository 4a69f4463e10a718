//! The paths that a policy shares, and those that it may not.

use std::os::unix::fs::FileTypeExt;
use std::path::{Path, PathBuf};

use proxenos_policy::Filesystem;
use proxenos_proto::{Because, Reason, Result};

use super::{Layout, Resolved, resolve};
use crate::Caller;

/// The kernel's own file systems, and the places where hosts keep their services' sockets.
const NEVER_SHARED: [&str; 5] = ["/", "/dev", "/proc", "/run", "/sys"];
/// No project lives directly in one of these.
const NEVER_THE_DEFAULT: [&str; 8] =
    ["/boot", "/dev/shm", "/etc", "/home", "/opt", "/usr", "/usr/local", "/var"];

/// `HOME` can be unset, or be root's under `sudo`.
const SIGNS_OF_A_HOME: [&str; 2] = [".ssh", ".gnupg"];

impl Layout {
    pub(super) fn share_listed(&mut self, policy: &Filesystem, caller: &Caller, home: &Path) -> Result<()> {
        let resolve_all =
            |paths: &[PathBuf]| paths.iter().map(|path| resolve(path)).collect::<Result<Vec<_>>>();
        let (mut write, mut read) = (resolve_all(&policy.write)?, resolve_all(&policy.read)?);
        let directory = resolve(&caller.directory)?;
        if policy.workdir && !write.iter().chain(&read).any(|listed| listed.real == directory.real) {
            self.check_default(&directory.real, home, &resolve_all(&policy.deny)?)?;
            write.push(directory);
        }
        read.retain(|read| !write.iter().any(|write| write.real == read.real));
        self.access.write = write.iter().map(|path| path.real.clone()).collect();
        self.access.read = read.iter().map(|path| path.real.clone()).collect();

        self.check_links(&write, &read)?;
        let state = resolve(&caller.state)?.real;
        for (path, writable) in
            write.into_iter().map(|path| (path, true)).chain(read.into_iter().map(|path| (path, false)))
        {
            self.check(&path, &state)?;
            if home.starts_with(&path.real) {
                self.warnings
                    .push(format!("{} is shared, and with it every key in your home", path.real.display()));
            }
            if !writable && self.is_within_writable(&path.real) {
                self.hold_in_place(&path);
                self.guard.watch(&path.real, crate::guard::Protection::ReadOnly);
            }
            self.share(&path.real, writable);
            self.links.extend(path.links);
        }
        Ok(())
    }

    fn check_default(&self, directory: &Path, home: &Path, denied: &[Resolved]) -> Result<()> {
        let is_exposed = |keys: &PathBuf| keys.is_dir() && !denied.iter().any(|path| path.real == *keys);
        let what = if home.starts_with(directory) {
            "holds your whole home"
        } else if SIGNS_OF_A_HOME.map(|keys| directory.join(keys)).iter().any(is_exposed) {
            "holds keys, as a home does"
        } else if NEVER_THE_DEFAULT.iter().any(|system| directory == Path::new(system))
            || directory.parent() == Some(Path::new("/run/user"))
            || directory.starts_with("/sys")
        {
            "belongs to the system"
        } else {
            return Ok(());
        };
        let message =
            format!("the working directory {} {what}, and is not shared by default", directory.display());
        Err(Reason::PathRefused
            .error(message)
            .hint("Change to the project's directory, or share this one with `--write .`."))
    }

    /// A link that the program can rewrite may lead only to what the program has in any case.
    fn check_links(&self, write: &[Resolved], read: &[Resolved]) -> Result<()> {
        let is_own = |path: &Path| {
            write.iter().any(|share| self.untrusted_link(share).is_none() && path.starts_with(&share.real))
        };
        for path in write.iter().chain(read).filter(|path| !is_own(&path.real)) {
            if let Some(link) = self.untrusted_link(path) {
                let (link, real) = (link.display(), path.real.display());
                let error = Reason::PathRefused
                    .error(format!("{link} is a link that the program can rewrite, and it leads to {real}"));
                return Err(error.hint(format!("If that is intended, share {real} by its own name.")));
            }
        }
        Ok(())
    }

    fn check(&self, path: &Resolved, state: &Path) -> Result<()> {
        let real = path.real.display();
        let refuse = |why: &str| Err(Reason::PathRefused.error(format!("cannot share {real}: {why}")));

        let kind = path
            .real
            .metadata()
            .because(Reason::PathRefused, format_args!("cannot share {real}"))?
            .file_type();
        if NEVER_SHARED.iter().any(|never| path.real == Path::new(never)) || path.real.starts_with("/proc") {
            refuse("it would expose the host itself")
        } else if path.real.starts_with(state) {
            refuse("it is part of PROXENOS_HOME")
        } else if kind.is_socket() || kind.is_block_device() || kind.is_char_device() {
            refuse("it is a socket or a device")
        } else {
            Ok(())
        }
    }
}
