//! The files of one task: those that it brought, and those that its program leaves.

use std::fs::{self, File};
use std::io;
use std::os::fd::OwnedFd;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use proxenos_proto::name::Name;
use proxenos_proto::{Because, Reason, Result};
use rustix::fs::{AtFlags, FileType};

use super::{create_unique, tree};

const IN: &str = "in";
const OUT: &str = "out";
const CONVERSATION: &str = "conversation";
const MAX_FILES: usize = 256;
/// Files, directories and all else. It bounds the work of measuring.
const MAX_ENTRIES: usize = 1024;
const MAX_PATH_BYTES: usize = 1024;
const CANNOT_READ: &str = "cannot read the skill's files";

/// A private directory for one task. It is removed once this, and the job that uses it, are dropped.
pub struct Workspace(Arc<Shared>);

struct Shared {
    root: Removed,
    /// The size of the files and the standard output together.
    limit: AtomicU64,
    printed: AtomicU64,
}

/// A workspace's directory, which goes when this is dropped.
struct Removed(PathBuf);

/// What a walk of `out` has found so far.
#[derive(Default)]
struct Listing {
    files: Vec<PathBuf>,
    bytes: u64,
    entries: usize,
    is_too_deep: bool,
}

impl Workspace {
    /// Makes one under `state`. `owner` is an identity's name or id.
    pub fn new(state: &Path, owner: &str) -> Result<Workspace> {
        let parent = directory_of(state, owner)?;
        let make = || -> io::Result<_> {
            proxenos_store::make_private(&parent)?;
            // What is mounted may have no link on its way.
            let root = Removed(
                parent.canonicalize()?.join(format!("{:016x}", getrandom::u64().map_err(io::Error::other)?)),
            );
            [IN, OUT].iter().try_for_each(|name| proxenos_store::make_private(&root.0.join(name)))?;
            Ok(root)
        };
        let root = make().because(
            Reason::StoreUnavailable,
            format_args!("cannot make a directory in {}", parent.display()),
        )?;
        Ok(Workspace(Arc::new(Shared { root, limit: u64::MAX.into(), printed: 0.into() })))
    }

    /// Removes all of `owner`'s workspaces. Call it before making one, to be rid of what a crash left.
    pub fn sweep(state: &Path, owner: &str) {
        let listing = directory_of(state, owner).ok().and_then(|parent| fs::read_dir(parent).ok());
        listing.into_iter().flatten().flatten().for_each(|entry| drop(Removed(entry.path())));
    }

    /// Creates a file for the program to read, under a harmless form of `name` that is not yet taken.
    pub fn create_input(&self, name: &str) -> Result<File> {
        create_unique(&self.inputs(), name).map(|(_, file)| file)
    }

    /// The regular files that the program left, each with its path below `out`, in that order.
    pub fn outputs(&self) -> Result<Vec<(String, File)>> {
        let (out, mut files) = self.list()?;
        files.sort();
        let open = |path: &PathBuf| {
            let file = tree::open_below(&out, path, FileType::RegularFile);
            Ok((path.to_string_lossy().into(), file.because(Reason::FileUnreadable, CANNOT_READ)?.into()))
        };
        files.iter().map(open).collect()
    }

    /// The handle for a job that may put out `limit` bytes.
    pub(super) fn lend(&self, limit: u64) -> Workspace {
        self.0.limit.store(limit, Relaxed);
        self.0.printed.store(0, Relaxed);
        self.share()
    }

    pub(super) fn share(&self) -> Workspace {
        Workspace(self.0.clone())
    }

    pub(super) fn inputs(&self) -> PathBuf {
        self.0.root.0.join(IN)
    }

    pub(super) fn out(&self) -> PathBuf {
        self.0.root.0.join(OUT)
    }

    pub(super) fn write_conversation(&self, content: &[u8]) -> Result<PathBuf> {
        let path = self.0.root.0.join(CONVERSATION);
        fs::write(&path, content)
            .map(|()| path)
            .because(Reason::StoreUnavailable, "cannot write the conversation")
    }

    /// A file out of the program's sight.
    pub(super) fn create_unnamed(&self) -> io::Result<File> {
        let path = self.0.root.0.join("stdout");
        let file = File::create_new(&path)?;
        fs::remove_file(path).map(|()| file)
    }

    /// Counts standard output against the limit.
    pub(super) fn count_printed(&self, bytes: u64) -> Result<()> {
        self.0.printed.fetch_add(bytes, Relaxed);
        self.check(&Listing::default())
    }

    /// Fails if the program has put out too much.
    pub(super) fn measure(&self) -> Result<()> {
        self.list().map(drop)
    }

    fn list(&self) -> Result<(OwnedFd, Vec<PathBuf>)> {
        let out = tree::open_root(&self.out()).because(Reason::FileUnreadable, CANNOT_READ)?;
        let (mut listing, mut left) = (Listing::default(), vec![PathBuf::new()]);
        while let Some(directory) = left.pop() {
            match listing.add(&out, &directory, &mut left) {
                Err(error) if tree::has_changed(&error) => {}
                added => added.because(Reason::FileUnreadable, CANNOT_READ)?,
            }
            self.check(&listing)?;
        }
        Ok((out, listing.files))
    }

    fn check(&self, listing: &Listing) -> Result<()> {
        let limit = self.0.limit.load(Relaxed);
        let excess = if listing.bytes.saturating_add(self.0.printed.load(Relaxed)) > limit {
            format!("more than {limit} bytes")
        } else if listing.files.len() > MAX_FILES {
            format!("more than {MAX_FILES} files")
        } else if listing.entries > MAX_ENTRIES {
            format!("more than {MAX_ENTRIES} files, directories and links")
        } else if listing.is_too_deep {
            format!("a path of more than {MAX_PATH_BYTES} bytes")
        } else {
            return Ok(());
        };
        Err(Reason::FilesTooLarge.error(format!("the skill put out {excess}")))
    }
}

impl Listing {
    /// Takes in the entries of `path`, up to the first that is too many. Directories go to `left`.
    fn add(&mut self, out: &OwnedFd, path: &Path, left: &mut Vec<PathBuf>) -> io::Result<()> {
        let directory = tree::open_below(out, &Path::new(".").join(path), FileType::Directory)?;
        for name in tree::names(&directory)?.take(MAX_ENTRIES + 1 - self.entries) {
            let name = name?;
            self.entries += 1;
            let found = match rustix::fs::statat(&directory, &name, AtFlags::SYMLINK_NOFOLLOW) {
                Err(rustix::io::Errno::NOENT) => continue,
                found => found?,
            };
            let path = path.join(name);
            self.is_too_deep |= path.as_os_str().len() > MAX_PATH_BYTES;
            match FileType::from_raw_mode(found.st_mode) {
                FileType::Directory => left.push(path),
                FileType::RegularFile => {
                    self.bytes = self.bytes.saturating_add(found.st_size.unsigned_abs());
                    self.files.push(path);
                }
                _ => {}
            }
        }
        Ok(())
    }
}

impl Drop for Removed {
    fn drop(&mut self) {
        let root = std::mem::take(&mut self.0);
        let _ = fs::remove_file(root.join(CONVERSATION));
        // Most tasks have no files.
        if [&root.join(IN), &root.join(OUT), &root].into_iter().try_for_each(fs::remove_dir).is_ok() {
            return;
        }
        // What is left after a failure goes with the next sweep.
        let remove = move || drop(proxenos_stage::remove_tree(&root));
        match tokio::runtime::Handle::try_current() {
            Ok(runtime) => drop(runtime.spawn_blocking(remove)),
            Err(_) => remove(),
        }
    }
}

fn directory_of(state: &Path, owner: &str) -> Result<PathBuf> {
    let owner: Name = owner.parse().because(Reason::PathRefused, "cannot name a task's directory")?;
    Ok(state.join("work").join(owner.as_str()))
}
