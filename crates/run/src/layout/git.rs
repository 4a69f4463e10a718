//! Lets the program commit, without letting it set what the host's git runs.

use std::fs;
use std::io::Read;
use std::path::{Component, Path, PathBuf};

use proxenos_proto::{Reason, Result};
use proxenos_stage::GitConfig;

use super::{Layout, resolve};
use crate::Caller;

/// The entries of a git directory that name programs, or lead to entries that do.
const CONTROL_FILES: [&str; 5] = ["config", "config.worktree", "hooks", "commondir", "modules"];
const MAX_WORK_TREES: usize = 100;
const MAX_SUBMODULES: usize = 200;
const MAX_CONFIG_FILES: usize = 100;
const MAX_FILE_BYTES: u64 = 1 << 20;

impl Layout {
    /// Finds the git directory of each writable path. That of a linked work tree is shared with it.
    pub(super) fn share_git_directories(&mut self) -> Result<Vec<PathBuf>> {
        let mut directories =
            Vec::from_iter(self.access.write.iter().filter(|path| path.ends_with(".git")).cloned());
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

    /// Holds each submodule's `.git` file in place, and adds to `directories` those that have a directory there.
    pub(super) fn protect_submodules(&mut self, directories: &mut Vec<PathBuf>) -> Result<()> {
        let (mut trees, mut next) = (self.access.write.clone(), 0);
        while let Some(tree) = trees.get(next).cloned() {
            next += 1;
            let is_below = |path: &&Path| path.components().all(|part| matches!(part, Component::Normal(_)));
            for path in
                config_in(&tree.join(".gitmodules")).all("submodule", "path").map(Path::new).filter(is_below)
            {
                let (module, dot_git) = (tree.join(path), tree.join(path).join(".git"));
                // Git does not follow a link to a submodule.
                if trees.contains(&module) || !resolve(&module)?.links.is_empty() {
                    continue;
                }
                if trees.len() == self.access.write.len() + MAX_SUBMODULES {
                    self.warnings.push(format!("only the first {MAX_SUBMODULES} submodules are protected"));
                    trees.clear();
                    break;
                }
                match dot_git.symlink_metadata() {
                    Ok(found) if found.is_dir() => directories.push(dot_git),
                    Ok(_) => self.keep_read_only(&dot_git)?,
                    Err(_) => self.staged.vacant.push(module.clone()),
                }
                trees.push(module);
            }
        }
        directories.sort();
        directories.dedup();
        Ok(())
    }

    /// Protects the settings and hooks that a repository takes from outside what is staged of it.
    pub(super) fn protect_what_git_reads(&mut self, directory: &Path, caller: &Caller) -> Result<()> {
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
        let from = |base: &Path, path: &str| {
            path.strip_prefix("~/").map_or_else(|| base.join(path), |it| caller.home.join(it))
        };
        let (mut files, mut next) = (vec![directory.join("config"), directory.join("config.worktree")], 0);
        while let Some(file) = files.get(next).filter(|_| next < MAX_CONFIG_FILES).cloned() {
            next += 1;
            let config = config_in(&file);
            let included = config.all("include", "path").chain(config.all("includeif", "path"));
            files.extend(included.map(|path| from(file.parent().unwrap_or(directory), path)));
            // Package managers rewrite these hooks as they install, so they are only kept from being applied.
            for hooks in config.all("core", "hookspath") {
                let tree = directory.parent().unwrap_or(directory);
                self.staged
                    .protected
                    .extend(Some(resolve(&from(tree, hooks))?.real).filter(|real| real != tree));
            }
        }
        let is_staged = self.staged.repositories.iter().any(|staged| staged == directory);
        for file in files.into_iter().take(MAX_CONFIG_FILES).chain([directory.join("hooks")]) {
            let is_own = resolve(&file)?.real.starts_with(directory);
            if !(is_own && (is_staged || self.guard.paths().any(|watched| *watched == file))) {
                self.keep_read_only(&file)?;
            }
        }
        Ok(())
    }

    /// Freezes what names programs in a directory that is not staged, and in those of its linked work trees.
    pub(super) fn pin_git(&mut self, directory: &Path) -> Result<()> {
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
    Some(resolve(&file.parent()?.join(text_in(file)?.strip_prefix(prefix)?.trim_end())).ok()?.real)
}

fn config_in(file: &Path) -> GitConfig {
    text_in(file).and_then(|text| GitConfig::parse(&text)).unwrap_or_default()
}

/// A pipe would keep this waiting, so only a regular file is read.
fn text_in(file: &Path) -> Option<String> {
    let mut bytes = Vec::new();
    fs::File::open(Some(file).filter(|file| file.is_file())?)
        .ok()?
        .take(MAX_FILE_BYTES)
        .read_to_end(&mut bytes)
        .ok()?;
    Some(String::from_utf8_lossy(&bytes).into())
}
