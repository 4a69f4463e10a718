//! Each request for a file, as system calls on this process's own root.

use std::collections::BTreeMap;
use std::ffi::OsStr;
use std::fs::{self, File, Metadata, Permissions};
use std::io;
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use fuser::{Errno, FileAttr, FileHandle, FileType, FopenFlags, INodeNo, TimeOrNow};
use rustix::fs::{AtFlags, CWD, Mode, OFlags, RenameFlags, Timespec, Timestamps};

use super::nodes::Nodes;

/// In the guest, root is whoever this process is, and anyone else is nobody.
const NOBODY: u32 = 65534;

pub type Result<T> = std::result::Result<T, Errno>;

/// A file, and one opening of it.
pub type Opened = (INodeNo, FileHandle);

#[derive(Default)]
pub struct Tree {
    pub nodes: Nodes,
    open: BTreeMap<Opened, File>,
    opened: u64,
}

/// What `setattr` asks for.
pub struct Change {
    pub mode: Option<u32>,
    pub size: Option<u64>,
    pub times: [Option<TimeOrNow>; 2],
}

/// A file by its name, or by a descriptor if it is open and has lost its name.
enum Found<'a> {
    At(PathBuf),
    Open(&'a File),
}

impl Tree {
    /// Does `make` at a name, and then says what is there.
    pub fn entry(
        &mut self,
        name: (INodeNo, &OsStr),
        known: Option<INodeNo>,
        make: impl FnOnce(&Path) -> io::Result<()>,
    ) -> Result<FileAttr> {
        let path = self.nodes.path(name.0)?.join(name.1);
        make(&path)?;
        self.nodes.at(name.0, name.1).into_iter().for_each(|number| self.notice_replacement(number));
        let found = attributes(INodeNo(0), &path.symlink_metadata()?)?;
        Ok(FileAttr { ino: self.nodes.mention(name, found.kind, known)?, ..found })
    }

    pub fn attributes(&mut self, number: INodeNo, handle: Option<FileHandle>) -> Result<FileAttr> {
        self.notice_replacement(number);
        let found = match self.find(number, handle)? {
            Found::At(path) => path.symlink_metadata(),
            Found::Open(file) => file.metadata(),
        };
        attributes(number, &found?)
    }

    pub fn change(
        &mut self,
        number: INodeNo,
        handle: Option<FileHandle>,
        change: Change,
    ) -> Result<FileAttr> {
        self.notice_replacement(number);
        let found = self.find(number, handle)?;
        if let Some(mode) = change.mode.map(Permissions::from_mode) {
            match &found {
                Found::At(path) => fs::set_permissions(path, mode)?,
                Found::Open(file) => file.set_permissions(mode)?,
            }
        }
        if let Some(size) = change.size {
            match &found {
                Found::At(path) => open(path, OFlags::WRONLY, 0)?.set_len(size)?,
                Found::Open(file) => file.set_len(size)?,
            }
        }
        if change.times.iter().any(Option::is_some) {
            let [last_access, last_modification] = change.times.map(timespec);
            let times = Timestamps { last_access, last_modification };
            let set = match &found {
                Found::At(path) => rustix::fs::utimensat(CWD, path, &times, AtFlags::SYMLINK_NOFOLLOW),
                Found::Open(file) => rustix::fs::futimens(file, &times),
            };
            set.map_err(io::Error::from)?;
        }
        self.attributes(number, handle)
    }

    pub fn remove(
        &mut self,
        parent: INodeNo,
        name: &OsStr,
        how: fn(PathBuf) -> io::Result<()>,
    ) -> Result<()> {
        how(self.nodes.path(parent)?.join(name))?;
        self.nodes.remove(parent, name);
        Ok(())
    }

    pub fn rename(
        &mut self,
        from: (INodeNo, &OsStr),
        to: (INodeNo, &OsStr),
        flags: RenameFlags,
    ) -> Result<()> {
        let (old, new) = (self.nodes.path(from.0)?.join(from.1), self.nodes.path(to.0)?.join(to.1));
        rustix::fs::renameat_with(CWD, old, CWD, new, flags).map_err(io::Error::from)?;
        let (moved, replaced) = (self.nodes.remove(from.0, from.1), self.nodes.remove(to.0, to.1));
        moved.into_iter().for_each(|number| self.nodes.add(number, to.0, to.1));
        if let Some(number) = replaced.filter(|_| flags.contains(RenameFlags::EXCHANGE)) {
            self.nodes.add(number, from.0, from.1);
        }
        Ok(())
    }

    pub fn open(&mut self, number: INodeNo, flags: OFlags) -> Result<(FileHandle, FopenFlags)> {
        self.notice_replacement(number);
        let file = match self.find(number, None)? {
            Found::At(path) => open(&path, flags, 0)?,
            // On this, the guest's kernel looks the name up again.
            Found::Open(_) if self.nodes.was_replaced(number) => return Err(Errno::ESTALE),
            // Opened anew through `/proc/self/fd`, as shells do for here-documents.
            Found::Open(file) => file.try_clone()?,
        };
        self.keep(number, file, flags)
    }

    pub fn create(
        &mut self,
        name: (INodeNo, &OsStr),
        flags: OFlags,
        mode: u32,
    ) -> Result<(FileAttr, (FileHandle, FopenFlags))> {
        let file = open(&self.nodes.path(name.0)?.join(name.1), flags | OFlags::CREATE, mode)?;
        let made = self.entry(name, None, |_| Ok(()))?;
        Ok((made, self.keep(made.ino, file, flags)?))
    }

    pub fn file(&self, opened: Opened) -> Result<&File> {
        self.open.get(&opened).ok_or(Errno::EBADF)
    }

    pub fn close(&mut self, opened: Opened) {
        self.open.remove(&opened);
    }

    fn keep(&mut self, number: INodeNo, file: File, flags: OFlags) -> Result<(FileHandle, FopenFlags)> {
        let (found, mut caching) = (file.metadata()?, FopenFlags::empty());
        let version = (found.ino(), found.ctime(), found.ctime_nsec());
        caching
            .set(FopenFlags::FOPEN_KEEP_CACHE, found.is_file() && self.nodes.is_unchanged(number, version));
        // Only the host knows where an append lands, so the guest must not cache it.
        caching.set(FopenFlags::FOPEN_DIRECT_IO, flags.contains(OFlags::APPEND));
        self.opened += 1;
        self.open.insert((number, FileHandle(self.opened)), file);
        Ok((FileHandle(self.opened), caching))
    }

    /// A file that is open stays what it is when the host puts another in its place.
    fn notice_replacement(&mut self, number: INodeNo) {
        let (Some(file), Ok(path)) = (self.any_open(number), self.nodes.path(number)) else { return };
        let identity = |found: io::Result<Metadata>| found.map(|found| (found.dev(), found.ino())).ok();
        if identity(file.metadata()) != identity(path.symlink_metadata()) {
            self.nodes.replace(number);
        }
    }

    fn find(&self, number: INodeNo, handle: Option<FileHandle>) -> Result<Found<'_>> {
        match handle {
            Some(handle) => self.file((number, handle)).map(Found::Open),
            None => self
                .nodes
                .path(number)
                .map(Found::At)
                .or_else(|error| self.any_open(number).map(Found::Open).ok_or(error)),
        }
    }

    fn any_open(&self, number: INodeNo) -> Option<&File> {
        self.open.range((number, FileHandle(0))..=(number, FileHandle(u64::MAX))).next().map(|(_, file)| file)
    }
}

/// Only files and directories. The guest's kernel serves FIFOs and sockets itself, and has its own devices.
fn open(path: &Path, flags: OFlags, mode: u32) -> io::Result<File> {
    let kept =
        OFlags::ACCMODE | OFlags::APPEND | OFlags::CREATE | OFlags::EXCL | OFlags::TRUNC | OFlags::DIRECTORY;
    let flags = flags & kept | OFlags::NOFOLLOW | OFlags::NONBLOCK | OFlags::NOCTTY | OFlags::CLOEXEC;
    let file = File::from(rustix::fs::open(path, flags, Mode::from_raw_mode(mode))?);
    let found = file.metadata()?;
    if found.is_file() || found.is_dir() { Ok(file) } else { Err(rustix::io::Errno::ACCESS.into()) }
}

fn attributes(ino: INodeNo, found: &Metadata) -> Result<FileAttr> {
    let owner = |id: u32, own: u32| if id == own { 0 } else { NOBODY };
    let ctime = Duration::new(found.ctime().try_into().unwrap_or(0), found.ctime_nsec() as u32);
    Ok(FileAttr {
        ino,
        size: found.len(),
        blocks: found.blocks(),
        atime: found.accessed()?,
        mtime: found.modified()?,
        ctime: SystemTime::UNIX_EPOCH + ctime,
        crtime: SystemTime::UNIX_EPOCH,
        kind: FileType::from_std(found.file_type()).ok_or(Errno::EIO)?,
        perm: (found.mode() & 0o7777) as u16,
        nlink: found.nlink().try_into().unwrap_or(u32::MAX),
        uid: owner(found.uid(), rustix::process::geteuid().as_raw()),
        gid: owner(found.gid(), rustix::process::getegid().as_raw()),
        rdev: 0,
        blksize: crate::machine::link::MAX_FILE_BYTES as u32,
        flags: 0,
    })
}

fn timespec(time: Option<TimeOrNow>) -> Timespec {
    let special = |tv_nsec| Timespec { tv_sec: 0, tv_nsec };
    match time {
        None => special(rustix::fs::UTIME_OMIT),
        Some(TimeOrNow::Now) => special(rustix::fs::UTIME_NOW),
        Some(TimeOrNow::SpecificTime(time)) => {
            let since = time.duration_since(SystemTime::UNIX_EPOCH).unwrap_or_default();
            Timespec::try_from(since).unwrap_or_default()
        }
    }
}
