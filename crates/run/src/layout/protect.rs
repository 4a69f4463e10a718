//! Hides and freezes paths inside what is shared, in ways that last into the next run.

use std::path::{Path, PathBuf};

use proxenos_proto::{Reason, Result};
use proxenos_sandbox::Source;

use super::{Layout, Resolved, hard_links, is_mirror, resolve};
use crate::Caller;
use crate::guard::Protection;

impl Layout {
    /// Hides `paths` under every name that they have, and Proxenos's own state.
    pub(super) fn deny(&mut self, paths: &[PathBuf], caller: &Caller) -> Result<()> {
        for state in [&caller.state, &caller.default_state] {
            let state = resolve(state)?;
            if state.real.exists() {
                self.hide(&state);
            }
        }
        let denied = paths.iter().map(|path| resolve(path)).collect::<Result<Vec<_>>>()?;
        self.guard.wants_alarm = !denied.is_empty();
        for path in &denied {
            let listed = self.access.write.iter().chain(&self.access.read);
            if let Some(shared) = listed.clone().find(|shared| shared.starts_with(&path.real)) {
                let message = format!("{} is both shared and denied", shared.display());
                return Err(Reason::PathRefused
                    .error(message)
                    .hint("Deny a narrower path, or share another."));
            }
            self.hide(path);
        }
        let denied: Vec<_> = denied.into_iter().map(|path| path.real).collect();
        for real in hard_links::other_names(&denied, self.access.write.iter().chain(&self.access.read))? {
            self.hide(&Resolved { real, links: Vec::new() });
        }
        Ok(())
    }

    /// Keeps the program from changing `path`, or from creating it.
    pub(super) fn keep_read_only(&mut self, path: &Path) -> Result<()> {
        let path = resolve(path)?;
        if self.is_within_writable(&path.real) {
            self.guard.watch(&path.real, Protection::ReadOnly);
        }
        self.freeze(&path);
        Ok(())
    }

    /// Keeps the program from changing `path`, for as long as the host leaves it in place.
    pub(super) fn freeze(&mut self, path: &Resolved) {
        self.hold_in_place(path);
        if self.is_within_writable(&path.real) && path.real.exists() {
            self.mount(&path.real, Source::Pinned { read_only: true });
            self.access.protected.push(path.real.clone());
        }
    }

    /// Pins every writable directory and link on the way to `path`. Otherwise the program could move
    /// one of them, and the next run would protect the wrong place.
    pub(super) fn hold_in_place(&mut self, path: &Resolved) {
        let links = || path.links.iter().map(|(link, _)| link.as_path());
        let directories = links().chain([path.real.as_path()]).flat_map(|end| end.ancestors().skip(1));
        for step in directories.chain(links()) {
            let is_movable =
                self.is_within_writable(step) && !self.mounts.iter().any(|mount| mount.at == step);
            if is_movable && step.symlink_metadata().is_ok() {
                self.mount(step, Source::Pinned { read_only: false });
            }
        }
    }

    fn hide(&mut self, path: &Resolved) {
        self.cover(path, Source::Hidden);
    }

    /// Puts `cover` in the place of `path`, if that is shared.
    pub(super) fn cover(&mut self, path: &Resolved, cover: Source) {
        self.hold_in_place(path);
        // What is shared from below it, such as a toolchain, goes too.
        self.mounts.retain(|mount| !(is_mirror(mount) && mount.at.starts_with(&path.real)));
        self.access.toolchains.retain(|toolchain| !toolchain.starts_with(&path.real));
        if self.is_shared(&path.real) && !self.access.deny.contains(&path.real) {
            if self.guard.watch(&path.real, Protection::Denied) {
                self.mount(&path.real, cover);
            }
            self.access.deny.push(path.real.clone());
        }
    }
}
