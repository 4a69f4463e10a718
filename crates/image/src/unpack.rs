//! Applies layers to one directory tree, which nobody else writes meanwhile.
//!
//! The kernel resolves each entry's directory as if the tree were the root, and the entry itself is never
//! followed. So no name and no link can lead a write out of the tree.

use std::collections::HashSet;
use std::ffi::OsStr;
use std::fs::{self, DirBuilder, File, Permissions};
use std::io::{self, ErrorKind, Read};
use std::os::fd::AsRawFd;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{DirBuilderExt, PermissionsExt, symlink};
use std::path::{Component, Path, PathBuf};

use proxenos_proto::{Error, Reason, Result};
use rustix::fs::{AtFlags, CWD, FileType, Mode, OFlags, Timespec, Timestamps};
use tar::{Archive, Entry, EntryType};

use crate::Digest;
use crate::config::open_inside;
use crate::layer::{self, Hashed};
use crate::manifest::check_digest;

const MAX_BYTES: u64 = 64 << 30;
const MAX_ENTRIES: u64 = 2_000_000;
const MAX_DEPTH: usize = 255;
/// What an entry counts for besides its content, since an empty file takes room too.
const ENTRY_BYTES: u64 = 1024;
const WHITEOUT: &[u8] = b".wh.";
const OPAQUE: &[u8] = b".wh..opq";
/// The sandbox has its own.
const REPLACED: [&str; 3] = ["dev", "proc", "sys"];

/// An image's root, in the making.
pub struct Tree {
    path: PathBuf,
    /// What its layers have counted for.
    pub bytes: u64,
    entries: u64,
    /// What the current layer has written, and the directories of that. Its whiteouts spare these.
    fresh: HashSet<PathBuf>,
}

impl Tree {
    pub fn create(path: &Path) -> io::Result<Tree> {
        DirBuilder::new().mode(0o755).create(path)?;
        Ok(Tree { path: path.canonicalize()?, bytes: 0, entries: 0, fresh: HashSet::new() })
    }

    /// Applies a layer of `size` bytes, which must decompress to what has the digest `wanted`.
    pub fn apply(&mut self, source: impl Read, size: u64, wanted: Digest) -> Result<()> {
        let room = layer::allowance(size).min(MAX_BYTES - self.bytes);
        let mut content = Hashed::new(layer::decompressed(source).map_err(refusal)?.take(room + 1));
        self.fresh.clear();
        let applied = self.extract(&mut content, self.bytes + room).and_then(|()| content.finish());
        if content.bytes > room {
            return Err(refusal(too_large()));
        }
        check_digest(applied.map_err(refusal)?, wanted)
    }

    pub fn finish(self) -> io::Result<()> {
        REPLACED.iter().try_for_each(|name| remove(&self.path.join(name)))
    }

    fn extract(&mut self, content: impl Read, most_bytes: u64) -> io::Result<()> {
        for entry in Archive::new(content).entries()? {
            let mut entry = entry?;
            self.entries += 1;
            self.bytes = self.bytes.saturating_add(entry.size()).saturating_add(ENTRY_BYTES);
            if self.bytes > most_bytes || self.entries > MAX_ENTRIES {
                return Err(too_large());
            }
            let name = entry.path()?.into_owned();
            self.add(&name, &mut entry)
                .map_err(|cause| io::Error::new(cause.kind(), format!("`{}`: {cause}", name.display())))?;
        }
        Ok(())
    }

    fn add(&mut self, name: &Path, entry: &mut Entry<impl Read>) -> io::Result<()> {
        let (name, kind) = (relative(name)?, entry.header().entry_type());
        let (Some(parent), Some(last), false) =
            (name.parent(), name.file_name(), kind.is_pax_global_extensions())
        else {
            return Ok(());
        };
        let directory = self.directory(parent)?;
        let unmarked = directory.ancestors().take_while(|above| !self.fresh.contains(*above));
        self.fresh.extend(unmarked.map(PathBuf::from).collect::<Vec<_>>());
        match last.as_bytes().strip_prefix(WHITEOUT) {
            Some(OPAQUE) => return self.white_out(&directory),
            Some(b"" | b"." | b"..") => return Err(io::Error::other("it whites out no file")),
            Some(hidden) => return self.white_out(&directory.join(OsStr::from_bytes(hidden))),
            None => {}
        }

        let path = directory.join(last);
        let is_kept = kind.is_dir() && path.symlink_metadata().is_ok_and(|found| found.is_dir());
        if !is_kept {
            remove(&path)?;
        }
        let (mode, time) = (entry.header().mode()?, entry.header().mtime().unwrap_or(0));
        let target = entry.link_name()?.unwrap_or_default().into_owned();
        self.fresh.insert(path.clone());
        // One user owns it all, and must get at it as an image's root does. Nothing is set-id.
        match kind {
            EntryType::Directory => {
                DirBuilder::new().recursive(true).create(&path)?;
                fs::set_permissions(&path, Permissions::from_mode(mode & 0o1777 | 0o700))?;
            }
            EntryType::Regular | EntryType::Continuous | EntryType::GNUSparse => {
                let mut file = File::create_new(&path)?;
                io::copy(entry, &mut file)?;
                file.set_permissions(Permissions::from_mode(mode & 0o777 | 0o400))?;
            }
            EntryType::Symlink if self.climbs_out(&directory, &target) => return Err(leads_out()),
            EntryType::Symlink => symlink(&target, &path)?,
            EntryType::Link => return fs::hard_link(self.existing(&target)?, &path),
            EntryType::Fifo => {
                rustix::fs::mknodat(CWD, &path, FileType::Fifo, Mode::from_raw_mode(mode & 0o777), 0)?
            }
            // Only root can make a device.
            _ => return Ok(()),
        }
        // Python, for one, compares it with what its compiled files remember.
        let time = Timespec { tv_sec: time.try_into().unwrap_or(0), tv_nsec: 0 };
        let times = Timestamps { last_access: time, last_modification: time };
        Ok(rustix::fs::utimensat(CWD, &path, &times, AtFlags::SYMLINK_NOFOLLOW)?)
    }

    /// Where the directory `name` really is, once it and those above it have been made.
    fn directory(&self, name: &Path) -> io::Result<PathBuf> {
        match (self.resolve(name), name.parent().zip(name.file_name())) {
            (Err(error), Some((parent, last))) if error.kind() == ErrorKind::NotFound => {
                let path = self.directory(parent)?.join(last);
                let made = DirBuilder::new().mode(0o755).create(&path);
                // What is in its place is a link to nothing in the tree.
                made.map_err(
                    |error| if error.kind() == ErrorKind::AlreadyExists { leads_out() } else { error },
                )?;
                Ok(path)
            }
            (resolved, _) => resolved,
        }
    }

    /// Where a hard link's `target` really is.
    fn existing(&self, target: &Path) -> io::Result<PathBuf> {
        let target = relative(target)?;
        let (parent, last) = target.parent().zip(target.file_name()).ok_or_else(leads_out)?;
        let found = self.resolve(parent).map(|directory| directory.join(last));
        found.ok().filter(|path| path.symlink_metadata().is_ok()).ok_or_else(leads_out)
    }

    fn resolve(&self, directory: &Path) -> io::Result<PathBuf> {
        let opened = open_inside(&self.path, directory, OFlags::PATH | OFlags::DIRECTORY)?;
        let path = fs::read_link(format!("/proc/self/fd/{}", opened.as_raw_fd()))?;
        match path.strip_prefix(&self.path) {
            Ok(inside) if inside.iter().count() < MAX_DEPTH => Ok(path),
            Ok(_) => Err(too_deep()),
            Err(_) => Err(leads_out()),
        }
    }

    fn climbs_out(&self, directory: &Path, target: &Path) -> bool {
        let start = directory.strip_prefix(&self.path).map_or(0, |inside| inside.iter().count());
        let depth = target.components().try_fold(start, |depth, part| match part {
            Component::RootDir => Some(0),
            Component::ParentDir => depth.checked_sub(1),
            Component::Normal(_) => Some(depth + 1),
            _ => Some(depth),
        });
        depth.is_none()
    }

    /// Removes what earlier layers have at and below `path`.
    fn white_out(&self, path: &Path) -> io::Result<()> {
        if !self.fresh.contains(path) {
            return remove(path);
        }
        if path.symlink_metadata().is_ok_and(|found| found.is_dir()) {
            for entry in fs::read_dir(path)?.collect::<io::Result<Vec<_>>>()? {
                self.white_out(&entry.path())?;
            }
        }
        Ok(())
    }
}

/// An entry's name, from the root.
fn relative(name: &Path) -> io::Result<PathBuf> {
    if name.components().any(|part| part == Component::ParentDir) {
        return Err(io::Error::other("its path has `..`"));
    }
    let name: PathBuf = name.components().filter(|part| matches!(part, Component::Normal(_))).collect();
    if name.iter().count() > MAX_DEPTH { Err(too_deep()) } else { Ok(name) }
}

fn remove(path: &Path) -> io::Result<()> {
    match path.symlink_metadata() {
        Ok(found) if found.is_dir() => fs::remove_dir_all(path),
        Ok(_) => fs::remove_file(path),
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(()),
        Err(error) => Err(error),
    }
}

fn leads_out() -> io::Error {
    io::Error::other("a link leads out of the image")
}

fn too_deep() -> io::Error {
    io::Error::other(format!("it is nested more than {MAX_DEPTH} deep"))
}

fn too_large() -> io::Error {
    let limits = "a hundred times its size and 128 MiB, or the image to more than 64 GiB or 2 million files";
    io::Error::new(ErrorKind::FileTooLarge, format!("it grows to more than {limits}"))
}

fn refusal(cause: io::Error) -> Error {
    let reason = match cause.kind() {
        ErrorKind::FileTooLarge => Reason::ImageTooLarge,
        ErrorKind::StorageFull | ErrorKind::QuotaExceeded => Reason::FileUnwritable,
        _ => Reason::ImageInvalid,
    };
    reason.error(format!("a layer: {cause}"))
}

#[cfg(test)]
mod tests;
