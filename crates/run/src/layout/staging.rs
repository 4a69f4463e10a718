//! Which writable directories get an overlay, so that what is written there waits outside them.

use std::path::{Path, PathBuf};

use proxenos_policy::{Policy, SandboxKind, Transport};
use proxenos_proto::{Error, Reason, Result};

use super::{Layout, resolve};
use crate::Caller;

impl Layout {
    /// Stages each git directory that can be, and pins the others. Under review, stages all that is writable.
    pub(super) fn stage(&mut self, policy: &Policy, caller: &Caller, repositories: &[PathBuf]) -> Result<()> {
        let (state, is_review) = (resolve(&caller.state)?.real, policy.sandbox.review);
        let obstacle = |path: &Path| match policy.sandbox.kind() {
            SandboxKind::Docker => Some("the docker backend cannot mount an overlay"),
            _ => proxenos_stage::obstacle(&state, path),
        };
        for tree in self.access.write.iter().filter(|path| is_review && !repositories.contains(path)) {
            obstacle(tree).map_or(Ok(()), |why| Err(refusal(tree, why)))?;
            self.staged.trees.push(tree.clone());
        }
        for directory in repositories {
            let is_writable = self.can_write(directory)
                && !self.access.deny.iter().any(|denied| directory.starts_with(denied));
            match own_obstacle(directory)?.or_else(|| obstacle(directory)) {
                _ if !is_writable => self.pin_git(directory)?,
                Some(why) if is_review => return Err(refusal(directory, why)),
                Some(why) => {
                    self.pin_git(directory)?;
                    self.access.pinned.push((directory.clone(), why));
                }
                None => {
                    self.hold_in_place(&resolve(directory)?);
                    self.share(directory, true);
                    self.staged.repositories.push(directory.clone());
                }
            }
            self.protect_what_git_reads(directory, caller)?;
        }
        for server in policy.mcp_servers.iter().filter(|_| is_review) {
            if matches!(&server.transport, Transport::Stdio { sandbox, .. } if !sandbox.filesystem.write.is_empty())
            {
                self.warnings.push(format!("what the server `{}` writes is not held for review", server.id));
            }
        }
        self.staged.max_bytes = policy.sandbox.disk_mb << 20;
        self.access.staged = self.staged.roots().cloned().collect();
        Ok(())
    }

    /// What is staged, if anything is.
    pub fn manifest(&self) -> Option<proxenos_stage::Manifest> {
        self.staged.roots().next()?;
        let mut manifest = self.staged.clone();
        manifest.writable.clone_from(&self.access.write);
        manifest.protected.extend(self.guard.paths().chain(&self.access.protected).cloned());
        Some(manifest)
    }
}

fn own_obstacle(repository: &Path) -> Result<Option<&'static str>> {
    Ok(if !resolve(repository)?.links.is_empty() {
        Some("it is a link")
    } else {
        repository.join("reftable").exists().then_some("it keeps its refs in a reftable")
    })
}

fn refusal(path: &Path, why: &str) -> Error {
    let error = Reason::NotEnforceable.error(format!("--review cannot stage {}: {why}", path.display()));
    error.hint("Mend that, share it with --read instead, or leave out --review.")
}
