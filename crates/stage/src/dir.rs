//! A directory whose files are reached without following a link, whatever is moved meanwhile.

use std::ffi::{OsStr, OsString};
use std::fs::{self, File, Metadata, Permissions};
use std::io::{self, ErrorKind, Read};
use std::os::fd::{AsRawFd, OwnedFd};
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};

use rustix::fs::{AtFlags, CWD, Mode, OFlags, ResolveFlags};
use rustix::io::Errno;

const ITSELF: OFlags = OFlags::PATH.union(OFlags::NOFOLLOW);
/// Syncing a whole file system waits for everybody's writes, but is quicker than syncing more files than this.
const MAX_SYNCED_SINGLY: usize = 200;

/// Paths start at it, and the empty one is itself.
pub(crate) struct Dir(pub OwnedFd);

impl Dir {
    pub fn open(path: &Path) -> io::Result<Dir> {
        let flags = OFlags::DIRECTORY | OFlags::CLOEXEC | OFlags::PATH;
        Ok(Dir(rustix::fs::openat2(CWD, path, flags, Mode::empty(), ResolveFlags::NO_SYMLINKS)?))
    }

    pub fn at(&self, path: &Path, flags: OFlags) -> rustix::io::Result<OwnedFd> {
        let path = if path.as_os_str().is_empty() { Path::new(".") } else { path };
        let confined = ResolveFlags::BENEATH | ResolveFlags::NO_SYMLINKS;
        rustix::fs::openat2(&self.0, path, flags | OFlags::CLOEXEC, Mode::empty(), confined)
    }

    /// What is at `path`. Nothing is, behind a link.
    pub fn stat(&self, path: &Path) -> io::Result<Option<Metadata>> {
        match self.at(path, ITSELF) {
            Err(Errno::NOENT | Errno::NOTDIR | Errno::LOOP) => Ok(None),
            opened => File::from(opened?).metadata().map(Some),
        }
    }

    pub fn is_directory(&self, path: &Path) -> bool {
        matches!(self.stat(path), Ok(Some(found)) if found.is_dir())
    }

    /// Opens a regular file.
    pub fn file(&self, path: &Path) -> io::Result<File> {
        let file = File::from(self.at(path, OFlags::RDONLY | OFlags::NONBLOCK | OFlags::NOCTTY)?);
        if file.metadata()?.is_file() { Ok(file) } else { Err(io::Error::other("it is not a regular file")) }
    }

    /// The content, if `path` is a regular file. One of over `limit` bytes is an error.
    pub fn read(&self, path: &Path, limit: u64) -> io::Result<Option<Vec<u8>>> {
        let Some(found) = self.stat(path)?.filter(Metadata::is_file) else { return Ok(None) };
        if found.len() > limit {
            return Err(naming(path)(ErrorKind::FileTooLarge.into()));
        }
        let mut content = Vec::new();
        self.file(path)?.take(limit).read_to_end(&mut content)?;
        Ok(Some(content))
    }

    pub fn link_target(&self, path: &Path) -> io::Result<OsString> {
        Ok(OsString::from_vec(rustix::fs::readlinkat(self.at(path, ITSELF)?, "", Vec::new())?.into_bytes()))
    }

    /// The paths of the entries of `path`, if that is a directory.
    pub fn list(&self, path: &Path) -> io::Result<Vec<PathBuf>> {
        let listing = match self.at(path, OFlags::RDONLY | OFlags::DIRECTORY) {
            Err(Errno::NOENT | Errno::NOTDIR | Errno::LOOP) => return Ok(Vec::new()),
            opened => rustix::fs::Dir::new(opened?)?,
        };
        let mut paths = Vec::new();
        for entry in listing {
            match entry?.file_name().to_bytes() {
                b"." | b".." => {}
                name => paths.push(path.join(OsStr::from_bytes(name))),
            }
        }
        Ok(paths)
    }

    /// The directory that holds `path`, and its name there.
    pub fn parent<'a>(&self, path: &'a Path) -> io::Result<(Dir, &'a Path)> {
        let (parent, name) = path.parent().zip(path.file_name()).ok_or(ErrorKind::InvalidInput)?;
        Ok((Dir(self.at(parent, OFlags::PATH | OFlags::DIRECTORY)?), Path::new(name)))
    }

    /// Makes a directory, and those above it.
    pub fn make(&self, path: &Path) -> io::Result<()> {
        let missing: Vec<_> = path.ancestors().take_while(|above| !self.is_directory(above)).collect();
        for directory in missing.into_iter().rev() {
            let (parent, name) = self.parent(directory)?;
            rustix::fs::mkdirat(&parent.0, name, Mode::from_raw_mode(0o777))?;
        }
        Ok(())
    }

    /// Makes an entry of this very directory, in place of any that an interrupted attempt left.
    pub fn create(&self, name: &Path, mode: u32) -> io::Result<File> {
        self.remove(name)?;
        let flags = OFlags::CREATE | OFlags::EXCL | OFlags::WRONLY | OFlags::CLOEXEC;
        Ok(rustix::fs::openat(&self.0, name, flags, Mode::from_raw_mode(mode))?.into())
    }

    /// Renames an entry of this very directory.
    pub fn rename(&self, from: &Path, to: &Path) -> io::Result<()> {
        Ok(rustix::fs::renameat(&self.0, from, &self.0, to)?)
    }

    pub fn set_mode(&self, path: &Path, mode: u32) -> io::Result<()> {
        // No call changes the mode through a descriptor that grants no access, nor by name without following.
        let itself = Dir(self.at(path, OFlags::PATH)?);
        fs::set_permissions(itself.alias(), Permissions::from_mode(mode))
    }

    /// A path that leads to it while it is open, whatever is moved meanwhile.
    pub fn alias(&self) -> PathBuf {
        format!("/proc/self/fd/{}", self.0.as_raw_fd()).into()
    }

    /// Puts these files and directories on the disk, as far as they exist.
    pub fn sync(&self, paths: &[impl AsRef<Path>]) -> io::Result<()> {
        if paths.len() > MAX_SYNCED_SINGLY {
            return Ok(rustix::fs::syncfs(self.at(Path::new(""), OFlags::RDONLY)?)?);
        }
        paths.iter().try_for_each(|path| match self.at(path.as_ref(), OFlags::RDONLY | OFlags::NONBLOCK) {
            Err(Errno::NOENT) => Ok(()),
            opened => File::from(opened?).sync_all(),
        })
    }

    /// Removes a file or an empty directory, if one is there.
    pub fn remove(&self, path: &Path) -> io::Result<()> {
        let Some(found) = self.stat(path)? else { return Ok(()) };
        let (parent, name) = self.parent(path)?;
        let flags = if found.is_dir() { AtFlags::REMOVEDIR } else { AtFlags::empty() };
        Ok(rustix::fs::unlinkat(&parent.0, name, flags)?)
    }

    /// Removes all that it holds. What is deep is first moved up, so that no depth is too great.
    pub fn empty(&self) -> io::Result<()> {
        let mut pending = self.list(Path::new(""))?;
        while let Some(path) = pending.pop() {
            match self.remove(&path) {
                Err(error) if error.kind() == ErrorKind::DirectoryNotEmpty => {}
                removed => {
                    removed?;
                    continue;
                }
            }
            self.set_mode(&path, 0o700)?;
            if path.components().count() < 16 {
                let entries = self.list(&path)?;
                pending.extend([path].into_iter().chain(entries));
            } else if let Some(found) = self.stat(&path)? {
                let ((parent, name), top) = (self.parent(&path)?, format!("deep-{}", found.ino()));
                rustix::fs::renameat(&parent.0, name, &self.0, &top)?;
                pending.push(top.into());
            }
        }
        Ok(())
    }
}

/// Removes the directory at `path`, whose parents no program can change, whatever one has left in it.
pub fn remove_tree(path: &Path) -> io::Result<()> {
    Dir::open(&path.canonicalize()?)?.empty()?;
    fs::remove_dir(path)
}

/// Adds `path` to an error.
pub(crate) fn naming(path: &Path) -> impl Fn(io::Error) -> io::Error {
    move |error| io::Error::new(error.kind(), format!("{}: {error}", path.display()))
}
