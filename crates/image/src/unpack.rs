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
use std::path::{Path, PathBuf};

use proxenos_proto::Result;
use rustix::fs::{AtFlags, CWD, FileType, Mode, OFlags, Timespec, Timestamps};
use tar::{Entry, EntryType};

use crate::Digest;
use crate::config::open_inside;
use crate::tally::{MAX_DEPTH, Tally, climbs_out, leads_out, relative, too_deep};

const WHITEOUT: &[u8] = b".wh.";
const OPAQUE: &[u8] = b".wh..opq";
/// The sandbox has its own.
const REPLACED: [&str; 3] = ["dev", "proc", "sys"];

/// An image's root, in the making.
pub struct Tree {
    path: PathBuf,
    tally: Tally,
    /// What the current layer has written, and the directories of that. Its whiteouts spare these.
    fresh: HashSet<PathBuf>,
}

impl Tree {
    pub fn create(path: &Path) -> io::Result<Tree> {
        DirBuilder::new().mode(0o755).create(path)?;
        Ok(Tree { path: path.canonicalize()?, tally: Tally::default(), fresh: HashSet::new() })
    }

    /// Applies a layer of `size` bytes, which must decompress to what has the digest `wanted`.
    pub fn apply(&mut self, source: impl Read, size: u64, wanted: Digest) -> Result<()> {
        self.fresh.clear();
        let mut tally = self.tally;
        tally.walk(source, size, wanted, |name, entry| self.add(name, entry))?;
        self.tally = tally;
        Ok(())
    }

    /// Returns what its layers have counted for.
    pub fn finish(self) -> io::Result<u64> {
        REPLACED.iter().try_for_each(|name| remove(&self.path.join(name))).map(|()| self.tally.bytes)
    }

    fn add(&mut self, name: &Path, entry: &mut Entry<impl Read>) -> io::Result<()> {
        let kind = match entry.header().entry_type() {
            // The oldest tar files mark a directory only by its name.
            EntryType::Regular if entry.path_bytes().ends_with(b"/") => EntryType::Directory,
            kind => kind,
        };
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
        let inside = directory.strip_prefix(&self.path).map_err(|_| leads_out())?;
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
            EntryType::Symlink if climbs_out(inside, &target) => return Err(leads_out()),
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

fn remove(path: &Path) -> io::Result<()> {
    match path.symlink_metadata() {
        Ok(found) if found.is_dir() => fs::remove_dir_all(path),
        Ok(_) => fs::remove_file(path),
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(()),
        Err(error) => Err(error),
    }
}

#[cfg(test)]
mod tests;
