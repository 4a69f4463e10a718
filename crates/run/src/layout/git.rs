//! Lets the program commit, without letting it set what the host's git runs.

use std::fs;
use std::io::Read;
use std::path::{Path, PathBuf};

use proxenos_proto::{Reason, Result};

use super::{Layout, resolve};

/// The entries of a git directory that name programs, or lead to entries that do.
const CONTROL_FILES: [&str; 5] = ["config", "config.worktree", "hooks", "commondir", "modules"];
const MAX_WORK_TREES: usize = 100;

impl Layout {
    /// Finds the git directory of each writable path. That of a linked work tree is shared with it.
    pub(super) fn share_git_directories(&mut self) -> Result<Vec<PathBuf>> {
        let mut directories = Vec::new();
        for dot_git in self.access.write.iter().map(|tree| tree.join(".git")).collect::<Vec<_>>() {
            if dot_git.is_dir() {
                directories.push(dot_git);
            } else if dot_git.is_file() {
                self.keep_read_only(&dot_git)?;
                directories.extend(self.share_repository_of(&dot_git));
            }
        }
        Ok(directories)
    }

    /// Protects a repository's directory, and those that it keeps for its linked work trees.
    pub(super) fn protect_git(&mut self, directory: &Path) -> Result<()> {
        let redirect = directory.join("commondir");
        if redirect.symlink_metadata().is_ok() {
            let message = format!(
                "{} makes git take its settings from elsewhere, and git never puts it there",
                redirect.display()
            );
            return Err(Reason::PathRefused
                .error(message)
                .hint("An earlier run may have planted it. Remove it before you use git here."));
        }
        CONTROL_FILES.iter().try_for_each(|name| self.keep_read_only(&directory.join(name)))?;

        let linked: Vec<_> = fs::read_dir(directory.join("worktrees"))
            .into_iter()
            .flatten()
            .flatten()
            .take(MAX_WORK_TREES + 1)
            .collect();
        if linked.len() > MAX_WORK_TREES {
            let message = format!("{} has over {MAX_WORK_TREES} work trees", directory.display());
            return Err(Reason::PathRefused.error(message).hint("Remove some, or run `git worktree prune`."));
        }
        for own in linked.iter().map(fs::DirEntry::path) {
            if path_in(&own.join("gitdir"), "").is_some_and(|dot_git| self.is_within_writable(&dot_git)) {
                CONTROL_FILES.iter().try_for_each(|name| self.keep_read_only(&own.join(name)))?;
            } else {
                // Its files are out of sight, so `git gc` would take it for abandoned. The host may remove it.
                self.freeze(&resolve(&own)?);
            }
        }
        Ok(())
    }

    /// A program can write a `.git` file that leads anywhere, so the repository must lead back to it.
    fn share_repository_of(&mut self, dot_git: &Path) -> Option<PathBuf> {
        let own = path_in(dot_git, "gitdir: ")?;
        let repository = own.parent().filter(|parent| parent.ends_with("worktrees"))?.parent()?;
        if path_in(&own.join("gitdir"), "")? != dot_git || !repository.join("objects").is_dir() {
            return None;
        }
        if !self.is_shared(repository) {
            self.share(repository, true);
            self.access.write.push(repository.into());
        }
        Some(repository.into())
    }
}

/// Reads a file that holds one path, which starts at the file's directory if it is relative.
fn path_in(file: &Path, prefix: &str) -> Option<PathBuf> {
    let mut text = String::new();
    fs::File::open(Some(file).filter(|file| file.is_file())?)
        .ok()?
        .take(4096)
        .read_to_string(&mut text)
        .ok()?;
    Some(resolve(&file.parent()?.join(text.strip_prefix(prefix)?.trim_end())).ok()?.real)
}
