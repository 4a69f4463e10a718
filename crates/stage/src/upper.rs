//! An overlay's upper layer, as the kernel writes it (Documentation/filesystems/overlayfs.rst).

use std::collections::{BTreeMap, HashSet};
use std::fs::Metadata;
use std::io;
use std::ops::Bound;
use std::os::unix::fs::{FileTypeExt, MetadataExt};
use std::path::{Path, PathBuf};

use rustix::fs::OFlags;

use crate::dir::{Dir, naming};
use crate::meter::taken_by;

/// Leaves room below the kernel's bound for one more name.
const MAX_PATH_BYTES: usize = 3800;

/// All that a program wrote in one directory.
pub(crate) struct Upper {
    pub dir: Dir,
    entries: BTreeMap<PathBuf, Entry>,
}

#[derive(Debug, Clone, Copy)]
pub(crate) struct Entry {
    pub kind: Kind,
    /// As the program left it, without the set-id bits.
    pub mode: u32,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Kind {
    File,
    Link,
    /// Its entries add to the host's.
    Merged,
    /// A directory that was made anew, and hides the host's.
    Opaque,
    /// What the host has here was removed.
    Whiteout,
    /// A pipe, a socket, something at too long a path, or a file that is too hollow.
    Other,
}

impl Upper {
    /// Lists `dir`, and gives its owner back the right to read whatever the program closed.
    ///
    /// Holes and second names take no space here, but would be read and copied in full. Files get `spare_bytes`
    /// of those between them.
    pub fn scan(dir: Dir, mut spare_bytes: u64) -> io::Result<Upper> {
        let mut linked = HashSet::new();
        let (mut entries, mut pending) = (BTreeMap::new(), dir.list(Path::new(""))?);
        while let Some(path) = pending.pop() {
            let Some(found) = dir.stat(&path)? else { continue };
            let needed = if found.is_dir() { 0o500 } else { 0o400 };
            if found.mode() & needed != needed {
                dir.set_mode(&path, found.mode() | needed).map_err(naming(&path))?;
            }
            let mut kind = kind_of(&dir, &path, &found).map_err(naming(&path))?;
            if kind == Kind::File {
                let held =
                    if found.nlink() == 1 || linked.insert(found.ino()) { taken_by(&found) } else { 0 };
                match spare_bytes.checked_sub(found.len().saturating_sub(held)) {
                    Some(left) => spare_bytes = left,
                    None => kind = Kind::Other,
                }
            }
            if matches!(kind, Kind::Merged | Kind::Opaque) {
                pending.extend(dir.list(&path)?);
            }
            entries.insert(path, Entry { kind, mode: found.mode() & 0o777 });
        }
        Ok(Upper { dir, entries })
    }

    /// Puts it on the disk, which the overlay does not.
    pub fn sync(&self) -> io::Result<()> {
        let entries =
            self.entries.iter().filter(|(_, entry)| entry.kind == Kind::File || entry.is_directory());
        self.dir.sync(&entries.map(|(path, _)| path).collect::<Vec<_>>())
    }

    pub fn kind(&self, path: &Path) -> Option<Kind> {
        self.entries.get(path).map(|entry| entry.kind)
    }

    /// All that lies below `path`, each directory before its entries.
    pub fn below<'a>(&'a self, path: &Path) -> impl Iterator<Item = (&'a Path, Entry)> + use<'a> {
        let (after, path) =
            (self.entries.range::<Path, _>((Bound::Excluded(path), Bound::Unbounded)), path.to_owned());
        after
            .map(|(path, entry)| (path.as_path(), *entry))
            .take_while(move |(below, _)| below.starts_with(&path))
    }

    /// The directories directly in `path`.
    pub fn directories(&self, path: &Path) -> Vec<PathBuf> {
        let is_wanted =
            |(below, entry): &(&Path, Entry)| entry.is_directory() && below.parent() == Some(path);
        self.below(path).filter(is_wanted).map(|(below, _)| below.into()).collect()
    }

    /// Whether the program no longer saw what the host has at `path`.
    pub fn covers(&self, path: &Path) -> bool {
        path.ancestors().any(|above| self.kind(above).is_some_and(|kind| kind != Kind::Merged))
    }
}

impl Entry {
    pub fn is_directory(self) -> bool {
        matches!(self.kind, Kind::Merged | Kind::Opaque)
    }
}

fn kind_of(dir: &Dir, path: &Path, found: &Metadata) -> io::Result<Kind> {
    let mut value = [0; 1];
    Ok(match found.file_type() {
        _ if path.as_os_str().len() > MAX_PATH_BYTES => Kind::Other,
        kind if kind.is_file() => Kind::File,
        kind if kind.is_symlink() => Kind::Link,
        kind if kind.is_char_device() && found.rdev() == 0 => Kind::Whiteout,
        kind if kind.is_dir() => {
            let directory = dir.at(path, OFlags::RDONLY | OFlags::DIRECTORY)?;
            let is_marked = rustix::fs::fgetxattr(directory, "user.overlay.opaque", &mut value) == Ok(1);
            if is_marked && value == *b"y" { Kind::Opaque } else { Kind::Merged }
        }
        _ => Kind::Other,
    })
}
