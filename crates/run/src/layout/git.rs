//! Lets the program commit, without letting it set what the host's git runs.

use std::fs;
use std::io::Read;
use std::path::{Path, PathBuf};

use proxenos_proto::Result;
use walkdir::WalkDir;

use super::{Layout, resolve};

/// The entries of a git directory that name programs, or lead to entries that do.
const CONTROL_FILES: [&str; 4] = ["config", "config.worktree", "hooks", "commondir"];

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

    /// Protects `directory`, and the git directories of its submodules and work trees.
    pub(super) fn protect_git(&mut self, directory: &Path) -> Result<()> {
        let mut nested = Vec::new();
        for parent in ["modules", "worktrees"] {
            let mut entries = WalkDir::new(directory.join(parent)).max_depth(8).into_iter();
            while let Some(entry) = entries.next() {
                if let Some(entry) = entry
                    .ok()
                    .filter(|entry| entry.file_type().is_dir() && entry.path().join("HEAD").is_file())
                {
                    nested.push(entry.into_path());
                    entries.skip_current_dir();
                }
            }
        }
        nested.iter().try_for_each(|nested| self.protect_git(nested))?;
        CONTROL_FILES.iter().try_for_each(|name| self.keep_read_only(&directory.join(name)))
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
