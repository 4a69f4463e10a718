//! The writes that bring a repository back. Each is whole or not made, and can be made again.

use std::fs::Permissions;
use std::io::{self, ErrorKind, Write};
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use rustix::fs::{AtFlags, OFlags};
use rustix::io::Errno;

use super::{MAX_FILE_BYTES, nested};
use crate::dir::{Dir, naming};
use crate::layer::Layer;

/// How long the host's git may hold a lock.
const PATIENCE: Duration = Duration::from_secs(2);

pub(super) enum Step {
    Directory(PathBuf),
    /// Copies a file that is named after its content.
    Object(PathBuf),
    /// Puts objects on the disk, before a ref leads to them and their stage is gone.
    Sync(Vec<PathBuf>),
    /// Replaces `old` by `new`, under git's own lock. `None` is no file.
    Write {
        path: PathBuf,
        old: Option<Vec<u8>>,
        new: Option<Vec<u8>>,
    },
    RemoveTree(PathBuf),
    /// Renames the `.git` of this absolute path.
    Disarm {
        directory: PathBuf,
        new_name: PathBuf,
    },
}

impl Step {
    pub fn take(&self, layer: &Layer) -> io::Result<()> {
        let host = &layer.host;
        let make_parent = |path: &Path| host.make(path.parent().unwrap_or(path));
        let (path, outcome) = match self {
            Step::Disarm { directory, new_name } => (directory, nested::disarm(directory, new_name)),
            Step::Sync(paths) => return host.sync(paths),
            Step::Directory(path)
            | Step::Object(path)
            | Step::Write { path, .. }
            | Step::RemoveTree(path)
                if layer.is_protected(path) =>
            {
                return Ok(());
            }
            Step::Directory(path) => (path, host.make(path)),
            Step::Object(path) => (path, make_parent(path).and_then(|()| layer.copy(path, 0o444))),
            Step::Write { path, old, new } => {
                (path, make_parent(path).and_then(|()| replace(layer, path, old.as_deref(), new.as_deref())))
            }
            Step::RemoveTree(path) => {
                let tree = host.at(path, OFlags::PATH | OFlags::DIRECTORY).map_err(io::Error::from);
                (path, tree.and_then(|tree| Dir(tree).empty()).and_then(|()| host.remove(path)))
            }
        };
        outcome.map_err(naming(&layer.root.join(path)))
    }
}

/// The lock is a second name of the draft, so one that a killed attempt left is known for ours.
fn replace(layer: &Layer, path: &Path, old: Option<&[u8]>, new: Option<&[u8]>) -> io::Result<()> {
    let ((parent, name), draft) = (layer.host.parent(path)?, layer.draft());
    let lock = name.with_added_extension("lock");
    if parent.stat(&draft)?.zip(parent.stat(&lock)?).is_some_and(|(draft, lock)| draft.ino() == lock.ino()) {
        parent.remove(&lock)?;
    }
    let mut file = parent.create(&draft, 0o666)?;
    let mut write = || {
        if let Some(found) = parent.stat(name)?.filter(|found| found.is_file()) {
            file.set_permissions(Permissions::from_mode(found.mode() & 0o777))?;
        }
        file.write_all(new.unwrap_or_default())?;
        // Git trusts what an index says of the files that are older than it.
        if let Some(staged) = layer.upper.dir.stat(path)? {
            file.set_modified(staged.modified()?)?;
        }
        take_lock(&parent, &draft, &lock)?;
        commit(&parent, name, &lock, old, new.is_some()).inspect_err(|_| _ = parent.remove(&lock))
    };
    write().and(parent.remove(&draft))
}

/// Moves `lock` into the place of `name`, or removes both.
fn commit(parent: &Dir, name: &Path, lock: &Path, old: Option<&[u8]>, is_kept: bool) -> io::Result<()> {
    if parent.read(name, MAX_FILE_BYTES)?.as_deref() != old {
        return Err(io::Error::other("the host changed it just now"));
    }
    remove_empty_tree(parent, name)?;
    if is_kept { parent.rename(lock, name) } else { parent.remove(name).and_then(|()| parent.remove(lock)) }
}

fn take_lock(parent: &Dir, draft: &Path, lock: &Path) -> io::Result<()> {
    let asked = Instant::now();
    loop {
        match rustix::fs::linkat(&parent.0, draft, &parent.0, lock, AtFlags::empty()) {
            Err(Errno::EXIST) if asked.elapsed() < PATIENCE => std::thread::sleep(Duration::from_millis(10)),
            Err(Errno::EXIST) => return Err(io::Error::new(ErrorKind::ResourceBusy, "git has it locked")),
            linked => return Ok(linked?),
        }
    }
}

/// Removed refs leave their directories behind, where a new ref may have to go.
fn remove_empty_tree(parent: &Dir, path: &Path) -> io::Result<()> {
    if !parent.is_directory(path) {
        return Ok(());
    }
    parent.list(path)?.iter().try_for_each(|entry| remove_empty_tree(parent, entry))?;
    parent.remove(path)
}
