//! A tree of mounts under construction.
//!
//! Earlier runs may have written the directories involved, and others may be writing them now. So
//! every step works on descriptors, and none follows a link.

use std::fs::File;
use std::io::{self, Write};
use std::os::fd::{AsFd, AsRawFd, OwnedFd};
use std::path::Path;

use rustix::fs::{AtFlags, CWD, FileType, Mode, OFlags, ResolveFlags};
use rustix::io::Errno;
use rustix::mount::{FsMountFlags, FsOpenFlags, MountAttrFlags, MoveMountFlags, OpenTreeFlags};

use crate::{Root, Source, sys};

const READ_ONLY: MountAttrFlags = MountAttrFlags::MOUNT_ATTR_RDONLY;
const NO_DEVICES: MountAttrFlags = MountAttrFlags::MOUNT_ATTR_NODEV;
/// Where the work is staged. It exists on every host, and nothing below it can be shared.
const STAGE: &str = "/proc";
/// Empty files cost memory but no space, so scratch gets one inode for this many bytes.
const BYTES_PER_INODE: u64 = 2048;

pub(super) struct Tree {
    pub root: OwnedFd,
    pub scratch: OwnedFd,
    /// Holds the root, scratch and loose files while they are mounted from. It never becomes visible.
    stage: OwnedFd,
    /// The host's `/proc/self/fd`, which the stage covers. A guest has none, and needs none.
    descriptors: rustix::io::Result<OwnedFd>,
    serial: u32,
}

#[derive(Clone, Copy, PartialEq)]
enum Kind {
    Directory,
    File,
}

impl Tree {
    pub fn new(scratch_bytes: u64, root: &Root) -> io::Result<Tree> {
        let descriptors = rustix::fs::open("/proc/self/fd", OFlags::PATH | OFlags::CLOEXEC, Mode::empty());
        let stage = new_filesystem("tmpfs", &[], NO_DEVICES)?;
        move_onto(&stage, &open(CWD, Path::new(STAGE))?)?;
        let (size, inodes) = (scratch_bytes.to_string(), (scratch_bytes / BYTES_PER_INODE).to_string());
        let scratch = new_filesystem("tmpfs", &[("size", &size), ("nr_inodes", &inodes)], NO_DEVICES)?;
        move_onto(&scratch, &create(&stage, Path::new("scratch"), Kind::Directory, 0o755)?)?;
        let root = match root {
            Root::Empty => new_filesystem("tmpfs", &[("mode", "0755")], NO_DEVICES)?,
            Root::Image(image) => overlay(image, &stage, &scratch)?,
            Root::Tree(tree) => copy_of(open(CWD, tree)?, NO_DEVICES)?,
            Root::Container => return Err(io::ErrorKind::Unsupported.into()),
        };
        move_onto(&root, &create(&stage, Path::new("root"), Kind::Directory, 0o755)?)?;
        Ok(Tree { root, scratch, stage, descriptors, serial: 0 })
    }

    pub fn add(&mut self, at: &Path, source: &Source) -> io::Result<()> {
        self.serial += 1;
        let fresh = self.serial.to_string();
        let fresh = Path::new(&fresh);
        match source {
            Source::Host { path, writable: true } => self.bind_host(at, path, NO_DEVICES),
            Source::Host { path, writable: false } => self.bind_host(at, path, NO_DEVICES | READ_ONLY),
            Source::Staged { upper, work } => self.attach(at, &self.staged(at, upper, work)?),
            Source::System => self.bind_system(at, NO_DEVICES | READ_ONLY),
            // Read-only keeps the host's node as it is. The device itself still takes writes.
            Source::Device => self.bind_system(at, READ_ONLY),
            Source::Scratch => {
                let directory = create(&self.scratch, fresh, Kind::Directory, 0o700)?;
                self.attach(at, &copy_of(&directory, NO_DEVICES)?)
            }
            Source::Directory => make_directory(&self.root, at).map(drop),
            Source::Link(target) => make_link(&self.root, at, target),
            Source::File(text) => self.add_file(at, text.as_bytes(), fresh),
            Source::Binary(content) => self.add_file(at, content, fresh),
            Source::Hidden => {
                let hidden = open(&self.root, relative(at))?;
                move_onto(&copy_of(create(&self.stage, fresh, kind_of(&hidden)?, 0)?, READ_ONLY)?, &hidden)
            }
            Source::Pinned { read_only } => {
                let pinned = open(&self.root, relative(at))?;
                move_onto(&copy_of(&pinned, if *read_only { READ_ONLY } else { NO_DEVICES })?, &pinned)
            }
        }
    }

    fn add_file(&self, at: &Path, content: &[u8], fresh: &Path) -> io::Result<()> {
        let (parent, name) = parent_of(&self.root, at)?;
        if rustix::fs::fstat(&parent)?.st_dev == rustix::fs::fstat(&self.root)?.st_dev {
            // An image has its own, which may be a link.
            let _ = rustix::fs::unlinkat(&parent, name, AtFlags::empty());
            return File::from(create(&parent, name, Kind::File, 0o644)?).write_all(content);
        }
        let mut file = File::from(create(&self.stage, fresh, Kind::File, 0o644)?);
        file.write_all(content)?;
        move_onto(&copy_of(&file, READ_ONLY)?, &open(&parent, name)?)
    }

    /// The layers are named by their descriptors, which no link can redirect.
    fn staged(&self, lower: &Path, upper: &Path, work: &Path) -> io::Result<OwnedFd> {
        let layers = [open(CWD, lower)?, open(CWD, upper)?, open(CWD, work)?];
        let [lower, upper, work] = layers.each_ref().map(|layer| layer.as_raw_fd().to_string());
        rustix::process::fchdir(self.descriptors.as_ref().map_err(|error| *error)?)?;
        // Unless it is volatile, the end of each run waits until the host's whole file system is synced.
        let options = [
            ("lowerdir", &*lower),
            ("upperdir", &upper),
            ("workdir", &work),
            ("userxattr", ""),
            ("volatile", ""),
        ];
        new_filesystem("overlay", &options, NO_DEVICES).map_err(|error| {
            io::Error::other(format!(
                "the kernel makes no overlay of it, perhaps for a mount inside it: {error}"
            ))
        })
    }

    fn bind_system(&self, path: &Path, attributes: MountAttrFlags) -> io::Result<()> {
        self.attach(path, &copy_at(CWD, path, attributes)?)
    }

    fn bind_host(&self, at: &Path, path: &Path, attributes: MountAttrFlags) -> io::Result<()> {
        let source = open(CWD, path)?;
        if FileType::from_raw_mode(rustix::fs::fstat(&source)?.st_mode).is_symlink() {
            return Err(Errno::LOOP.into());
        }
        self.attach(at, &copy_of(&source, attributes)?)
    }

    pub fn attach(&self, at: &Path, mount: &OwnedFd) -> io::Result<()> {
        let target = mount_point(&self.root, at, kind_of(mount)?)?;
        move_onto(mount, &target).map_err(|error| match (kind_of(mount), kind_of(&target)) {
            (Ok(wanted), Ok(found)) if wanted != found => {
                io::Error::other("something else is there, perhaps left in the named home")
            }
            _ => error,
        })
    }
}

pub(super) fn make_directory(root: &OwnedFd, at: &Path) -> io::Result<OwnedFd> {
    mount_point(root, at, Kind::Directory)
}

pub(super) fn make_link(root: &OwnedFd, at: &Path, target: &Path) -> io::Result<()> {
    let (parent, name) = parent_of(root, at)?;
    match rustix::fs::symlinkat(target, parent, name) {
        // Left in a named home by an earlier run.
        Err(Errno::EXIST) => Ok(()),
        outcome => Ok(outcome?),
    }
}

/// Opens `at`, making it and its parents if they are missing.
fn mount_point(root: &OwnedFd, at: &Path, kind: Kind) -> io::Result<OwnedFd> {
    match open(root, relative(at)) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => {
            let (parent, name) = parent_of(root, at)?;
            match create(&parent, name, kind, 0o755) {
                // Two runs can share a named home.
                Err(error) if error.kind() == io::ErrorKind::AlreadyExists => open(&parent, name),
                created => created,
            }
        }
        opened => opened,
    }
}

fn parent_of<'a>(root: &OwnedFd, at: &'a Path) -> io::Result<(OwnedFd, &'a Path)> {
    let (parent, name) = at.parent().zip(at.file_name()).ok_or(io::ErrorKind::InvalidInput)?;
    Ok((make_directory(root, parent)?, Path::new(name)))
}

/// `image`, with its changes in `scratch`. The layers are named from `stage`, since a path of the host may hold
/// the commas and colons that part the options.
fn overlay(image: &Path, stage: &OwnedFd, scratch: &OwnedFd) -> io::Result<OwnedFd> {
    move_onto(
        &copy_of(open(CWD, image)?, READ_ONLY)?,
        &create(stage, Path::new("image"), Kind::Directory, 0o755)?,
    )?;
    for name in ["upper", "work"] {
        create(scratch, Path::new(name), Kind::Directory, 0o755)?;
    }
    rustix::process::fchdir(stage)?;
    let layers = [
        ("lowerdir", "image"),
        ("upperdir", "scratch/upper"),
        ("workdir", "scratch/work"),
        ("userxattr", ""),
    ];
    new_filesystem("overlay", &layers, NO_DEVICES)
}

/// A new, detached mount. An option with no value is a flag.
pub(super) fn new_filesystem(
    kind: &str,
    options: &[(&str, &str)],
    attributes: MountAttrFlags,
) -> io::Result<OwnedFd> {
    let context = rustix::mount::fsopen(kind, FsOpenFlags::FSOPEN_CLOEXEC)?;
    for (key, value) in [("source", kind)].iter().chain(options) {
        match *value {
            "" => rustix::mount::fsconfig_set_flag(&context, *key)?,
            value => rustix::mount::fsconfig_set_string(&context, *key, value)?,
        }
    }
    rustix::mount::fsconfig_create(&context)?;
    Ok(rustix::mount::fsmount(
        context,
        FsMountFlags::FSMOUNT_CLOEXEC,
        attributes | MountAttrFlags::MOUNT_ATTR_NOSUID,
    )?)
}

/// A detached bind mount of `source` and all that is mounted below it.
fn copy_of(source: impl AsFd, attributes: MountAttrFlags) -> io::Result<OwnedFd> {
    copy_at(source, Path::new(""), attributes)
}

fn copy_at(directory: impl AsFd, path: &Path, attributes: MountAttrFlags) -> io::Result<OwnedFd> {
    let flags = OpenTreeFlags::OPEN_TREE_CLONE
        | OpenTreeFlags::OPEN_TREE_CLOEXEC
        | OpenTreeFlags::AT_EMPTY_PATH
        | OpenTreeFlags::AT_RECURSIVE;
    let copy = rustix::mount::open_tree(directory, path, flags)?;
    sys::restrict_mount(&copy, attributes | MountAttrFlags::MOUNT_ATTR_NOSUID, true)?;
    Ok(copy)
}

fn move_onto(mount: &OwnedFd, target: &OwnedFd) -> io::Result<()> {
    let flags = MoveMountFlags::MOVE_MOUNT_F_EMPTY_PATH | MoveMountFlags::MOVE_MOUNT_T_EMPTY_PATH;
    Ok(rustix::mount::move_mount(mount, "", target, "", flags)?)
}

/// Refers to `path` itself, even if it is a link.
pub(crate) fn open(directory: impl AsFd, path: &Path) -> io::Result<OwnedFd> {
    let flags = OFlags::PATH | OFlags::NOFOLLOW | OFlags::CLOEXEC;
    Ok(rustix::fs::openat2(directory, path, flags, Mode::empty(), ResolveFlags::NO_SYMLINKS)?)
}

fn create(parent: &OwnedFd, name: &Path, kind: Kind, mode: u32) -> io::Result<OwnedFd> {
    let mode = Mode::from_raw_mode(mode);
    if kind == Kind::Directory {
        rustix::fs::mkdirat(parent, name, mode)?;
        return open(parent, name);
    }
    Ok(rustix::fs::openat(
        parent,
        name,
        OFlags::CREATE | OFlags::EXCL | OFlags::WRONLY | OFlags::CLOEXEC,
        mode,
    )?)
}

fn kind_of(fd: &OwnedFd) -> io::Result<Kind> {
    let is_directory = FileType::from_raw_mode(rustix::fs::fstat(fd)?.st_mode).is_dir();
    Ok(if is_directory { Kind::Directory } else { Kind::File })
}

fn relative(path: &Path) -> &Path {
    path.strip_prefix("/").ok().filter(|rest| !rest.as_os_str().is_empty()).unwrap_or(Path::new("."))
}
