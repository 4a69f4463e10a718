//! Repositories inside a work tree, which the program wrote directly and which the host's git is led into.

use std::io;
use std::path::{Component, Path, PathBuf};

use super::refs::{self, MAX_REF_BYTES};
use super::{MAX_FILE_BYTES, index, settings};
use crate::Manifest;
use crate::dir::Dir;

const DOT_GIT: &str = ".git";

/// Whether the host's git, on entering `directory`, could be made to run something.
pub(super) fn is_armed(manifest: &Manifest, directory: &Path) -> bool {
    let dot_git = Path::new(DOT_GIT);
    let is_ours = manifest.writable.iter().any(|writable| directory.starts_with(writable));
    let is_guarded =
        manifest.repositories.iter().chain(&manifest.protected).any(|it| *it == directory.join(dot_git));
    let Some(tree) = Dir::open(directory).ok().filter(|_| is_ours && !is_guarded) else { return false };
    let is_plain = match tree.stat(dot_git) {
        Ok(None) => Ok(true),
        Ok(Some(found)) if found.is_dir() => is_plain(&tree),
        _ => tree.read(dot_git, MAX_REF_BYTES).map(|text| {
            // A linked work tree's index was checked against that tree, which need not be this one.
            let is_linked = |own: PathBuf| own.parent().is_some_and(|above| above.ends_with("worktrees"));
            text.is_some_and(|text| {
                leads_to_staged(manifest, directory, &text)
                    && !target_of(directory, &text).is_some_and(is_linked)
            })
        }),
    };
    !is_plain.unwrap_or(false)
}

/// Renames the `.git` of `directory`, so that git does not find it.
pub(super) fn disarm(directory: &Path, new_name: &Path) -> io::Result<()> {
    let tree = Dir::open(directory)?;
    // The program may have closed it, to keep it as it is.
    if rustix::fs::fstat(&tree.0)?.st_mode & 0o300 != 0o300 {
        let (above, name) =
            directory.parent().zip(directory.file_name()).ok_or(io::ErrorKind::InvalidInput)?;
        Dir::open(above)?.set_mode(Path::new(name), 0o700)?;
    }
    tree.rename(Path::new(DOT_GIT), new_name)
}

/// Whether a `.git` file in `directory` leads to a submodule or a work tree of a staged repository.
pub(crate) fn leads_to_staged(manifest: &Manifest, directory: &Path, text: &[u8]) -> bool {
    let Some(target) = target_of(directory, text) else { return false };
    // Logs come back with any name and content, so they could be dressed up as a repository.
    manifest.repositories.iter().filter_map(|repository| target.strip_prefix(repository).ok()).any(|rest| {
        (rest.starts_with("modules") || rest.starts_with("worktrees"))
            && !rest.iter().any(|part| part == "logs")
    })
}

fn target_of(directory: &Path, text: &[u8]) -> Option<PathBuf> {
    follow(directory, str::from_utf8(text).ok()?.strip_prefix("gitdir: ")?)
}

/// Where `text` leads from `directory`. After a name, which may be a link, `..` could lead anywhere.
pub(super) fn follow(directory: &Path, text: &str) -> Option<PathBuf> {
    let (mut path, mut has_descended) = (directory.to_owned(), false);
    for part in Path::new(text.trim_end_matches(['\r', '\n'])).components() {
        match part {
            Component::ParentDir if has_descended => return None,
            Component::ParentDir => _ = path.pop(),
            Component::CurDir => {}
            _ => {
                path.push(part);
                has_descended = true;
            }
        }
    }
    Some(path)
}

/// Whether the repository in `tree` has nothing but what `git clone` makes.
fn is_plain(tree: &Dir) -> io::Result<bool> {
    let path = |name: &str| Path::new(DOT_GIT).join(name);
    let read = |name: &str| tree.read(&path(name), MAX_FILE_BYTES);
    let is_absent = |name: &str| matches!(tree.stat(&path(name)), Ok(None));
    let is_sample = |hook: &PathBuf| hook.extension().is_some_and(|extension| extension == "sample");
    let config = read("config")?.and_then(|text| String::from_utf8(text).ok());
    Ok(config
        .is_some_and(|text| settings::are_harmless(&text) && !text.to_ascii_lowercase().contains("worktree"))
        && read("HEAD")?.as_deref().and_then(refs::value_of).is_some()
        && ["commondir", "modules", "rebase-merge", "rebase-apply", "sequencer"].into_iter().all(is_absent)
        && (is_absent("hooks") || tree.is_directory(&path("hooks")))
        && tree.list(&path("hooks"))?.iter().all(is_sample)
        && (is_absent("index")
            || read("index")?
                .and_then(|it| index::parse(&it, 20))
                .is_some_and(|index| index.gitlinks.is_empty())))
}
