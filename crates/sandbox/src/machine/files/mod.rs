//! Serves the bridge's root to the guest, over FUSE.
//!
//! There is no policy here. The root is a sandbox's, and the bridge has no more rights in it than a native
//! program: whatever the guest asks for, the host's kernel decides.

mod nodes;
mod tree;

use std::ffi::OsStr;
use std::mem::MaybeUninit;
use std::os::fd::OwnedFd;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::FileExt;
use std::path::Path;
use std::sync::{Mutex, MutexGuard};
use std::time::{Duration, SystemTime};
use std::{fs, io};

use fuser::{
    AccessFlags, BsdFileFlags, Config, Errno, FileAttr, FileHandle, FileType, Filesystem, Generation,
    INodeNo, InitFlags, KernelConfig, LockOwner, OpenFlags, Owner, RenameFlags, ReplyAttr, ReplyCreate,
    ReplyData, ReplyDirectory, ReplyEmpty, ReplyEntry, ReplyOpen, ReplyStatfs, ReplyWrite, Request, Session,
    SessionACL, TimeOrNow, WriteFlags,
};
use proxenos_proto::locked;
use rustix::fs::{Access, CWD, FileType as Kind, Mode, OFlags, RawDir, SeekFrom};
use rustix::net::{AddressFamily, SocketFlags, SocketType};
use tree::{Change, Opened, Result, Tree};

use super::link::MAX_FILE_BYTES;
use super::pump;

/// How long the guest may go on believing what it was told of a name or a file.
const FRESH: Duration = Duration::from_secs(1);
/// In a listing, for a file that the guest has not asked about. libfuse uses the same.
const UNKNOWN: INodeNo = INodeNo(0xffff_ffff);

struct Files(Mutex<Tree>);

/// Returns a socket that takes the kernel's requests and yields the answers, one in each packet.
pub fn serve() -> io::Result<OwnedFd> {
    let (ours, theirs) =
        rustix::net::socketpair(AddressFamily::UNIX, SocketType::SEQPACKET, SocketFlags::CLOEXEC, None)?;
    pump::spawn(|| {
        let files = Files(Mutex::default());
        let _ = Session::from_fd(files, ours, SessionACL::All, Config::default()).and_then(Session::run);
        // The guest has sent what no kernel would.
        std::process::exit(0)
    });
    Ok(theirs)
}

/// Sends the error, or else what `$send` makes of the value.
macro_rules! answer {
    ($reply:ident, $outcome:expr, |$value:pat_param| $send:expr) => {
        match $outcome {
            Ok($value) => $send,
            Err(error) => $reply.error(error),
        }
    };
}

impl Files {
    fn tree(&self) -> MutexGuard<'_, Tree> {
        locked(&self.0)
    }

    fn make(&self, name: (INodeNo, &OsStr), reply: ReplyEntry, make: impl FnOnce(&Path) -> io::Result<()>) {
        tell(self.tree().entry(name, None, make), reply);
    }

    fn at<T>(&self, number: INodeNo, call: impl FnOnce(&Path) -> io::Result<T>) -> Result<T> {
        Ok(call(&self.tree().nodes.path(number)?)?)
    }

    fn with<T>(&self, opened: Opened, call: impl FnOnce(&fs::File) -> io::Result<T>) -> Result<T> {
        Ok(call(self.tree().file(opened)?)?)
    }
}

#[rustfmt::skip] // Most parameters are unused, and a line for each would bury the rest.
impl Filesystem for Files {
    fn init(&mut self, _: &Request, config: &mut KernelConfig) -> io::Result<()> {
        // Without it, the guest notices a change by the host only when it next opens the file.
        let _ = config.add_capabilities(InitFlags::FUSE_AUTO_INVAL_DATA);
        config.set_max_write(MAX_FILE_BYTES as u32).map(drop).or(Err(io::ErrorKind::InvalidInput.into()))
    }

    fn lookup(&self, _: &Request, parent: INodeNo, name: &OsStr, reply: ReplyEntry) {
        self.make((parent, name), reply, |_| Ok(()));
    }

    fn forget(&self, _: &Request, number: INodeNo, mentions: u64) {
        self.tree().nodes.forget(number, mentions);
    }

    fn getattr(&self, _: &Request, number: INodeNo, handle: Option<FileHandle>, reply: ReplyAttr) {
        answer!(reply, self.tree().attributes(number, handle), |found| reply.attr(&FRESH, &found));
    }

    /// The guest's kernel lets the program give a file to nobody but itself, so owners are left alone.
    fn setattr(
        &self, _: &Request, number: INodeNo, mode: Option<u32>, _: Option<u32>, _: Option<u32>, size: Option<u64>,
        accessed: Option<TimeOrNow>, modified: Option<TimeOrNow>, _: Option<SystemTime>, handle: Option<FileHandle>,
        _: Option<SystemTime>, _: Option<SystemTime>, _: Option<SystemTime>, _: Option<BsdFileFlags>, _: bool,
        reply: ReplyAttr,
    ) {
        let changed = self.tree().change(number, handle, Change { mode, size, times: [accessed, modified] });
        answer!(reply, changed, |found| reply.attr(&FRESH, &found));
    }

    fn access(&self, _: &Request, number: INodeNo, mask: AccessFlags, reply: ReplyEmpty) {
        let wanted = Access::from_bits_truncate(mask.bits().cast_unsigned());
        done(self.at(number, |path| Ok(rustix::fs::access(path, wanted)?)), reply);
    }

    fn readlink(&self, _: &Request, number: INodeNo, reply: ReplyData) {
        answer!(reply, self.at(number, Path::read_link), |target| reply.data(target.as_os_str().as_bytes()));
    }

    fn mknod(&self, _: &Request, parent: INodeNo, name: &OsStr, mode: u32, _: u32, _: u32, _: Owner, reply: ReplyEntry) {
        let (kind, mode) = (Kind::from_raw_mode(mode), Mode::from_raw_mode(mode));
        self.make((parent, name), reply, |path| Ok(rustix::fs::mknodat(CWD, path, kind, mode, 0)?));
    }

    fn mkdir(&self, _: &Request, parent: INodeNo, name: &OsStr, mode: u32, _: u32, _: Owner, reply: ReplyEntry) {
        self.make((parent, name), reply, |path| Ok(rustix::fs::mkdir(path, Mode::from_raw_mode(mode))?));
    }

    fn symlink(&self, _: &Request, parent: INodeNo, name: &OsStr, target: &Path, _: Owner, reply: ReplyEntry) {
        self.make((parent, name), reply, |path| std::os::unix::fs::symlink(target, path));
    }

    fn link(&self, _: &Request, number: INodeNo, parent: INodeNo, name: &OsStr, reply: ReplyEntry) {
        let mut tree = self.tree();
        let old = tree.nodes.path(number);
        tell(old.and_then(|old| tree.entry((parent, name), Some(number), |new| fs::hard_link(old, new))), reply);
    }

    fn unlink(&self, _: &Request, parent: INodeNo, name: &OsStr, reply: ReplyEmpty) {
        done(self.tree().remove(parent, name, fs::remove_file), reply);
    }

    fn rmdir(&self, _: &Request, parent: INodeNo, name: &OsStr, reply: ReplyEmpty) {
        done(self.tree().remove(parent, name, fs::remove_dir), reply);
    }

    fn rename(
        &self, _: &Request, parent: INodeNo, name: &OsStr, new_parent: INodeNo, new_name: &OsStr,
        flags: RenameFlags, _: Option<Owner>, reply: ReplyEmpty,
    ) {
        let flags = rustix::fs::RenameFlags::from_bits_retain(flags.bits());
        done(self.tree().rename((parent, name), (new_parent, new_name), flags), reply);
    }

    fn open(&self, _: &Request, number: INodeNo, flags: OpenFlags, _: bool, reply: ReplyOpen) {
        let opened = self.tree().open(number, OFlags::from_bits_retain(flags.0.cast_unsigned()));
        answer!(reply, opened, |(handle, flags)| reply.opened(handle, flags));
    }

    fn create(
        &self, _: &Request, parent: INodeNo, name: &OsStr, mode: u32, _: u32, flags: i32, _: bool, _: Owner,
        reply: ReplyCreate,
    ) {
        let made = self.tree().create((parent, name), OFlags::from_bits_retain(flags.cast_unsigned()), mode);
        answer!(reply, made, |(found, (handle, flags))| reply.created(&FRESH, &found, Generation(0), handle, flags));
    }

    fn read(
        &self, _: &Request, number: INodeNo, handle: FileHandle, offset: u64, size: u32, _: OpenFlags,
        _: Option<LockOwner>, reply: ReplyData,
    ) {
        let mut bytes = vec![0; MAX_FILE_BYTES.min(size as usize)];
        answer!(reply, self.with((number, handle), |file| file.read_at(&mut bytes, offset)), |length| reply.data(&bytes[..length]));
    }

    fn write(
        &self, _: &Request, number: INodeNo, handle: FileHandle, offset: u64, bytes: &[u8], _: WriteFlags, _: OpenFlags,
        _: Option<LockOwner>, reply: ReplyWrite,
    ) {
        answer!(reply, self.with((number, handle), |file| file.write_at(bytes, offset)), |length| reply.written(length as u32));
    }

    fn fsync(&self, _: &Request, number: INodeNo, handle: FileHandle, _: bool, reply: ReplyEmpty) {
        done(self.with((number, handle), fs::File::sync_all), reply);
    }

    fn release(
        &self, _: &Request, number: INodeNo, handle: FileHandle, _: OpenFlags, _: Option<LockOwner>, _: bool,
        reply: ReplyEmpty,
    ) {
        self.tree().close((number, handle));
        reply.ok();
    }

    fn opendir(&self, request: &Request, number: INodeNo, _: OpenFlags, reply: ReplyOpen) {
        self.open(request, number, OpenFlags(libc::O_DIRECTORY), false, reply);
    }

    fn readdir(&self, _: &Request, number: INodeNo, handle: FileHandle, offset: u64, mut reply: ReplyDirectory) {
        answer!(reply, self.with((number, handle), |directory| list(directory, offset, &mut reply)), |()| reply.ok());
    }

    fn fsyncdir(&self, request: &Request, number: INodeNo, handle: FileHandle, _: bool, reply: ReplyEmpty) {
        self.fsync(request, number, handle, false, reply);
    }

    fn releasedir(&self, request: &Request, number: INodeNo, handle: FileHandle, flags: OpenFlags, reply: ReplyEmpty) {
        self.release(request, number, handle, flags, None, false, reply);
    }

    fn statfs(&self, _: &Request, number: INodeNo, reply: ReplyStatfs) {
        answer!(reply, self.at(number, |path| Ok(rustix::fs::statvfs(path)?)), |it| {
            let (block, longest) = (it.f_frsize as u32, it.f_namemax as u32);
            reply.statfs(it.f_blocks, it.f_bfree, it.f_bavail, it.f_files, it.f_ffree, block, longest, block);
        });
    }
}

fn tell(found: Result<FileAttr>, reply: ReplyEntry) {
    answer!(reply, found, |found| reply.entry(&FRESH, &found, Generation(0)));
}

fn done(outcome: std::result::Result<(), Errno>, reply: ReplyEmpty) {
    answer!(reply, outcome, |()| reply.ok());
}

/// Adds the entries from `offset` on, as many as fit.
fn list(directory: &fs::File, offset: u64, reply: &mut ReplyDirectory) -> io::Result<()> {
    rustix::fs::seek(directory, SeekFrom::Start(offset))?;
    let mut buffer = [MaybeUninit::uninit(); 4096];
    let mut entries = RawDir::new(directory, &mut buffer);
    while let Some(entry) = entries.next().transpose()? {
        let kind = match entry.file_type() {
            // Some file systems do not say.
            Kind::Unknown => {
                let found =
                    rustix::fs::statat(directory, entry.file_name(), rustix::fs::AtFlags::SYMLINK_NOFOLLOW);
                found.map_or(Kind::RegularFile, |found| Kind::from_raw_mode(found.st_mode))
            }
            kind => kind,
        };
        let kind = match kind {
            Kind::Directory => FileType::Directory,
            Kind::Symlink => FileType::Symlink,
            Kind::Fifo => FileType::NamedPipe,
            Kind::Socket => FileType::Socket,
            Kind::CharacterDevice => FileType::CharDevice,
            Kind::BlockDevice => FileType::BlockDevice,
            Kind::RegularFile | Kind::Unknown => FileType::RegularFile,
        };
        if reply.add(
            UNKNOWN,
            entry.next_entry_cookie(),
            kind,
            OsStr::from_bytes(entry.file_name().to_bytes()),
        ) {
            break;
        }
    }
    Ok(())
}
