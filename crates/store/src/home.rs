//! The home directory and the private directories in it.

use std::fs::{self, DirBuilder, File, Permissions};
use std::io;
use std::os::unix::fs::{DirBuilderExt, MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};

use proxenos_proto::{Because, Reason, Result};

const STICKY: u32 = 0o1000;

/// Makes the home, or takes other users' access away from it, and returns its absolute path.
pub fn prepare(home: &Path) -> Result<PathBuf> {
    let attempt = || {
        let home = std::path::absolute(home)?;
        let found =
            fs::metadata(&home).or_else(|_| make_private(&home).and_then(|()| fs::metadata(&home)))?;
        if !found.is_dir() {
            return Err(io::ErrorKind::NotADirectory.into());
        }
        if found.mode() & STICKY != 0 {
            return Err(io::Error::other("it is a directory that all users share"));
        }
        if found.mode() & 0o077 != 0 && found.uid() == rustix::process::geteuid().as_raw() {
            fs::set_permissions(&home, Permissions::from_mode(found.mode() & 0o700))?;
        }
        Ok(home)
    };
    attempt().because(Reason::StoreUnavailable, format_args!("opening the home {}", home.display()))
}

/// Makes a directory and its parents with mode 0700, unless it exists.
pub fn make_private(path: &Path) -> io::Result<()> {
    DirBuilder::new().recursive(true).mode(0o700).create(path)
}

/// Makes the directory's entries durable, and its own entry in its parent.
pub fn sync_directory(path: &Path) -> io::Result<()> {
    File::open(path)?.sync_all()?;
    // A parent that we may not read is not one that we just made.
    File::open(path.join("..")).map_or(Ok(()), |parent| parent.sync_all())
}
