//! Reading a tree that a program has written, and may still be writing.
//!
//! Nothing here follows a link, recurses, or is stopped by the modes that the program left.

use std::ffi::{OsStr, OsString};
use std::io;
use std::os::fd::{AsFd, AsRawFd, OwnedFd};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use rustix::fs::{CWD, Dir, FileType, Mode, OFlags, ResolveFlags};
use rustix::io::Errno;

/// Opens the directory at `path`, whose parents the program cannot change.
pub(super) fn open_root(path: &Path) -> io::Result<OwnedFd> {
    let flags = OFlags::PATH | OFlags::NOFOLLOW | OFlags::CLOEXEC;
    reopen(&rustix::fs::openat(CWD, path, flags, Mode::empty())?, FileType::Directory)
}

/// Opens `path` for reading, if it is of this `kind` and lies below `root`.
pub(super) fn open_below(root: impl AsFd, path: &Path, kind: FileType) -> io::Result<OwnedFd> {
    let (flags, resolve) =
        (OFlags::PATH | OFlags::CLOEXEC, ResolveFlags::BENEATH | ResolveFlags::NO_SYMLINKS);
    reopen(&rustix::fs::openat2(root, path, flags, Mode::empty(), resolve)?, kind)
}

/// Whether `error` says only that the program has removed or replaced an entry since it was listed.
pub(super) fn has_changed(error: &io::Error) -> bool {
    matches!(Errno::from_io_error(error), Some(Errno::NOENT | Errno::NOTDIR | Errno::LOOP))
}

/// The names in `directory`.
pub(super) fn names(directory: &OwnedFd) -> io::Result<impl Iterator<Item = io::Result<OsString>> + use<>> {
    let all = Dir::read_from(directory)?
        .map(|entry| Ok(OsStr::from_bytes(entry?.file_name().to_bytes()).to_owned()));
    Ok(all.filter(|name| !name.as_ref().is_ok_and(|name| name == "." || name == "..")))
}

/// Opens what `found` refers to, after giving its owner back the rights to it. Its kind is checked
/// first, since opening a FIFO would wait.
fn reopen(found: &OwnedFd, kind: FileType) -> io::Result<OwnedFd> {
    let mode = rustix::fs::fstat(found)?.st_mode;
    if FileType::from_raw_mode(mode) != kind {
        return Err(Errno::NOENT.into());
    }
    let (mode, needed) = (Mode::from_raw_mode(mode), if kind.is_dir() { Mode::RWXU } else { Mode::RUSR });
    let same = format!("/proc/self/fd/{}", found.as_raw_fd());
    if !mode.contains(needed) {
        rustix::fs::chmod(&same, mode | needed)?;
    }
    Ok(rustix::fs::open(same, OFlags::RDONLY | OFlags::CLOEXEC, Mode::empty())?)
}
