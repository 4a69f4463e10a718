//! A private directory in which a home is put together.

use std::fs::{self, File, TryLockError};
use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use proxenos_proto::{Because, Reason, Result};
use proxenos_store::make_private;

/// Removed when dropped. Its name is fixed, so that what a killed process left is removed by the next.
pub struct Staging {
    directory: PathBuf,
    /// Empty at first.
    pub home: PathBuf,
    _lock: File,
}

impl Staging {
    /// One that belongs to `home`, and is as hidden from sandboxes as that is.
    pub fn inside(home: &Path) -> Result<Staging> {
        Staging::at(home.join("staging"))
    }

    pub fn at(directory: PathBuf) -> Result<Staging> {
        let attempt = format!("cannot make {}", directory.display());
        let Some(lock) = lock(&directory).because(Reason::FileUnwritable, &attempt)? else {
            let error = Reason::HomeInUse.error("another backup, restore, export or import is under way");
            return Err(error.hint("Wait until it has ended."));
        };
        let staging = Staging { home: directory.join("home"), directory, _lock: lock };
        staging.clear().because(Reason::FileUnwritable, &attempt)?;
        Ok(staging)
    }

    pub fn clear(&self) -> io::Result<()> {
        remove_if_there(&self.home).and_then(|()| make_private(&self.home))
    }
}

impl Drop for Staging {
    fn drop(&mut self) {
        let _ = fs::remove_dir_all(&self.directory);
    }
}

pub fn remove_if_there(directory: &Path) -> io::Result<()> {
    match fs::remove_dir_all(directory) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(()),
        removed => removed,
    }
}

fn lock(directory: &Path) -> io::Result<Option<File>> {
    make_private(directory)?;
    let lock = File::open(directory)?;
    match lock.try_lock() {
        Err(TryLockError::WouldBlock) => return Ok(None),
        locked => locked?,
    }
    // Its last holder may have removed it just now. And in a shared directory, anyone could have made it.
    let (held, named) = (lock.metadata()?, directory.symlink_metadata()?);
    if !named.is_dir() || named.uid() != rustix::process::geteuid().as_raw() {
        return Err(io::Error::other("something that is not our directory has that name"));
    }
    Ok((held.ino() == named.ino()).then_some(lock))
}
