//! `vm/` in a home: the guest kernel, and the initramfs of each program. Any number of processes share it.
//!
//! All is written in a turn, and gets its name once it is whole and on disk. A run is only given paths, and
//! mounts them a moment later, so nothing is removed until [`GRACE`] after it was last given out.

use std::fs::{self, DirBuilder, File, Permissions};
use std::io::{self, Write};
use std::os::unix::fs::{DirBuilderExt, OpenOptionsExt, PermissionsExt};
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use proxenos_proto::merkle::Hash;
use proxenos_proto::{Because, Reason, Result};
use serde::{Deserialize, Serialize};
use tempfile::{Builder, NamedTempFile};

use crate::{Prepared, unavailable};

const CURRENT: &str = "kernel.json";
const LOCK: &str = "lock";
const GRACE: Duration = Duration::from_secs(5 * 60);

#[derive(Debug, Clone)]
pub struct Cache(PathBuf);

/// The kernel that was prepared last.
#[derive(Serialize, Deserialize)]
pub struct Current {
    /// The name of the directory with its files, which is new each time.
    pub directory: String,
    pub prepared: Prepared,
}

/// The right to change the cache. One process has it at a time, so that nothing is built twice.
pub struct Turn {
    cache: Cache,
    _lock: File,
}

impl Cache {
    /// Nothing is made yet.
    pub fn new(home: &Path) -> Cache {
        Cache(home.join("vm"))
    }

    /// What cannot be read counts as missing, and must be prepared again.
    pub fn current(&self) -> Result<Current> {
        let read = || serde_json::from_slice(&fs::read(self.0.join(CURRENT)).ok()?).ok();
        read()
            .filter(|current: &Current| self.0.join(&current.directory).is_dir())
            .ok_or_else(|| unavailable("no guest kernel has been prepared", "Run `proxenos vm prepare`."))
    }

    pub fn turn(&self) -> Result<Turn> {
        self.write(|| {
            DirBuilder::new().recursive(true).mode(0o700).create(&self.0)?;
            let lock = create(&self.0.join(LOCK))?;
            lock.lock()?;
            Ok(Turn { cache: Cache(self.0.canonicalize()?), _lock: lock })
        })
    }

    fn write<T>(&self, work: impl FnOnce() -> io::Result<T>) -> Result<T> {
        work().because(Reason::FileUnwritable, format_args!("cannot write {}", self.0.display()))
    }
}

impl Turn {
    pub fn keep_kernel(
        &self,
        prepared: &Prepared,
        files: impl Iterator<Item = (String, Vec<u8>)>,
    ) -> Result<()> {
        let Cache(root) = &self.cache;
        self.cache.write(|| {
            let mut built = Builder::new()
                .prefix("kernel-")
                .permissions(Permissions::from_mode(0o700))
                .tempdir_in(root)?;
            for (name, bytes) in files {
                let mut file = create(&built.path().join(name))?;
                file.write_all(&bytes).and_then(|()| file.sync_all())?;
            }
            // It has never been given out.
            mark(built.path(), SystemTime::UNIX_EPOCH)?.sync_all()?;
            let directory = built.path().file_name().unwrap_or_default().to_string_lossy().into();
            let current = serde_json::to_vec(&Current { directory, prepared: prepared.clone() })?;
            self.put(&root.join(CURRENT), |file| file.write_all(&current))?;
            built.disable_cleanup(true);
            File::open(root)?.sync_all()
        })?;
        self.sweep()
    }

    /// Gives out the directory of `current`.
    pub fn kernel(&self, current: &Current) -> Result<PathBuf> {
        let directory = self.cache.0.join(&current.directory);
        self.cache.write(|| mark(&directory, SystemTime::now()))?;
        Ok(directory)
    }

    /// Gives out the initramfs with this stamp, and its size. If there is none, `build` writes it.
    pub fn initramfs(
        &self,
        stamp: Hash,
        build: impl FnOnce(&mut File) -> io::Result<()>,
    ) -> Result<(PathBuf, u64)> {
        let path = self.cache.0.join(format!("initramfs-{stamp}"));
        let size = self.cache.write(|| {
            if !path.exists() {
                self.put(&path, build)?;
            }
            Ok(mark(&path, SystemTime::now())?.metadata()?.len())
        })?;
        self.sweep()?;
        Ok((path, size))
    }

    fn put(&self, path: &Path, fill: impl FnOnce(&mut File) -> io::Result<()>) -> io::Result<()> {
        let mut file = NamedTempFile::new_in(&self.cache.0)?;
        fill(file.as_file_mut())?;
        file.as_file().sync_all()?;
        Ok(file.persist(path).map(drop)?)
    }

    /// Removes old kernels, the initramfs of old programs, and what crashes have left.
    fn sweep(&self) -> Result<()> {
        let Current { directory, .. } = self.cache.current()?;
        let is_stale = |given_out: SystemTime| given_out.elapsed().is_ok_and(|age| age > GRACE);
        self.cache.write(|| {
            for entry in fs::read_dir(&self.cache.0)? {
                let entry = entry?;
                let is_kept = [CURRENT, LOCK, &directory].iter().any(|name| entry.file_name() == **name);
                match entry.metadata()? {
                    about if is_kept || !is_stale(about.modified()?) => {}
                    about if about.is_dir() => fs::remove_dir_all(entry.path())?,
                    _ => fs::remove_file(entry.path())?,
                }
            }
            Ok(())
        })
    }
}

fn create(path: &Path) -> io::Result<File> {
    File::options().write(true).create(true).truncate(true).mode(0o600).open(path)
}

/// Notes when `path` was last given out.
fn mark(path: &Path, time: SystemTime) -> io::Result<File> {
    let file = File::open(path)?;
    file.set_modified(time).map(|()| file)
}
