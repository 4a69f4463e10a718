//! Unpacked images, by id, and the names that lead to them. Any number of processes share it.
//!
//! An image is built in `work/`, and renamed into `roots/` once it is whole and on disk. Whoever runs it
//! holds a shared lock on its `image.json`, which keeps `prune` away.

use std::collections::HashSet;
use std::fs::{self, DirBuilder, File, TryLockError};
use std::io::{self, ErrorKind, Write};
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};

use jiff::Timestamp;
use proxenos_proto::merkle::Hash;
use proxenos_proto::version::V1;
use proxenos_proto::{Because, Reason, Result};
use rustix::fs::OFlags;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use tempfile::{NamedTempFile, TempDir};

use crate::{Config, Digest, Reference};

const ABOUT: &str = "image.json";
const ROOT: &str = "root";

/// The cache of one home.
#[derive(Debug, Clone)]
pub struct Cache(PathBuf);

/// An image that is ready to run. It is not pruned while this lives.
#[derive(Debug)]
pub struct Image {
    /// The digest of its configuration, which is Docker's id for it.
    pub id: Digest,
    /// The digest of its manifest, where it came with one, and otherwise its id.
    pub digest: Digest,
    /// Its files. Nothing may write there.
    pub root: PathBuf,
    /// Its settings.
    pub config: Config,
    _lease: File,
}

/// What the cache has of one image.
#[derive(Debug, Clone, Serialize)]
pub struct Listed {
    /// The digest of its configuration.
    pub id: Digest,
    /// The names that lead to it now.
    pub names: Vec<String>,
    /// The size of its layers, unpacked.
    pub bytes: u64,
    /// When it was unpacked.
    pub fetched: Timestamp,
}

/// Where a name led when it was last fetched.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub(crate) struct Tag {
    pub v: V1,
    pub name: String,
    pub id: Digest,
    pub digest: Digest,
    /// Changes whenever an archive does, or what an engine has under the name.
    pub stamp: Option<String>,
}

#[derive(Serialize, Deserialize)]
struct About {
    v: V1,
    bytes: u64,
    fetched: Timestamp,
    config: Config,
}

/// The right to add to the cache. One process has it at a time, so that nothing is fetched twice.
pub(crate) struct Turn {
    pub work: TempDir,
    _lock: File,
}

impl Cache {
    /// The cache in `home`. Nothing is made yet.
    pub fn new(home: &Path) -> Cache {
        Cache(home.join("images"))
    }

    /// The image that `reference` led to when it was last fetched. This asks nobody.
    pub fn find(&self, reference: &Reference) -> Option<Image> {
        self.open(&self.tag(reference)?)
    }

    /// All that it has, the newest first.
    pub fn list(&self) -> Result<Vec<Listed>> {
        let tags: Vec<Tag> = self.entries("names")?.iter().filter_map(|path| read(path)).collect();
        let listed = |directory: PathBuf| {
            let id = Digest(directory.file_name()?.to_str()?.parse().ok()?);
            let About { bytes, fetched, .. } = read(&directory.join(ABOUT))?;
            let mut names: Vec<_> =
                tags.iter().filter(|tag| tag.id == id).map(|tag| tag.name.clone()).collect();
            names.sort();
            Some(Listed { id, names, bytes, fetched })
        };
        let mut images: Vec<_> = self.entries("roots")?.into_iter().filter_map(listed).collect();
        images.sort_by_key(|image| std::cmp::Reverse(image.fetched));
        Ok(images)
    }

    /// Removes every image that no run uses, and what broken pulls have left. Returns what it removed.
    pub fn prune(&self) -> Result<Vec<Listed>> {
        let (turn, mut images, mut in_use) = (self.turn()?, self.list()?, HashSet::new());
        let (roots, names, blobs) = (self.entries("roots")?, self.entries("names")?, self.entries("blobs")?);
        let mut prune = || {
            for directory in &roots {
                let lease = File::open(directory.join(ABOUT));
                match lease.as_ref().map(File::try_lock) {
                    Ok(Err(TryLockError::WouldBlock)) => _ = in_use.insert(directory.clone()),
                    // Moved first, so that a crash leaves no half of an image in its place.
                    _ => fs::rename(
                        directory,
                        turn.work.path().join(directory.file_name().unwrap_or_default()),
                    )?,
                }
            }
            let is_kept =
                |path: &&PathBuf| read(path).is_some_and(|tag: Tag| in_use.contains(&self.directory(tag.id)));
            names.iter().filter(|path| !is_kept(path)).chain(&blobs).try_for_each(fs::remove_file)
        };
        let pruned = prune().and_then(|()| turn.work.close());
        pruned.because(Reason::FileUnwritable, format_args!("pruning {}", self.0.display()))?;
        images.retain(|image| !in_use.contains(&self.directory(image.id)));
        Ok(images)
    }

    pub(crate) fn tag(&self, reference: &Reference) -> Option<Tag> {
        read(&self.tag_path(&reference.to_string()))
    }

    pub(crate) fn open(&self, tag: &Tag) -> Option<Image> {
        let (directory, id, digest) = (self.directory(tag.id), tag.id, tag.digest);
        let lease = File::open(directory.join(ABOUT)).ok()?;
        lease.lock_shared().ok()?;
        // By its path, since it may have been pruned while we waited.
        let About { config, .. } = read(&directory.join(ABOUT))?;
        Some(Image { id, digest, root: directory.join(ROOT).canonicalize().ok()?, config, _lease: lease })
    }

    /// Waits for its turn, and then clears away what those before have left.
    pub(crate) fn turn(&self) -> Result<Turn> {
        let take = || {
            let parts = ["blobs", "names", "roots", "work"].map(|part| self.0.join(part));
            parts.iter().try_for_each(|part| DirBuilder::new().recursive(true).mode(0o700).create(part))?;
            let (lock, work) = (File::create(self.0.join("lock"))?, self.0.join("work"));
            lock.lock()?;
            fs::read_dir(&work)?.try_for_each(|left| fs::remove_dir_all(left?.path()))?;
            Ok::<_, io::Error>(Turn { work: TempDir::new_in(work)?, _lock: lock })
        };
        take().because(Reason::FileUnwritable, format_args!("cannot write {}", self.0.display()))
    }

    pub(crate) fn has(&self, id: Digest) -> bool {
        read::<About>(&self.directory(id).join(ABOUT)).is_some()
    }

    /// Where a layer is kept between its download and the end of the pull.
    pub(crate) fn blob(&self, digest: Digest) -> PathBuf {
        self.0.join("blobs").join(digest.0.to_string())
    }

    /// Gives the image that is unpacked at [`Turn::root`] its place.
    pub(crate) fn keep(&self, turn: &Turn, id: Digest, bytes: u64, config: Config) -> io::Result<()> {
        let (built, about) =
            (turn.work.path().join("image"), About { v: V1, bytes, fetched: Timestamp::now(), config });
        fs::write(built.join(ABOUT), serde_json::to_vec(&about)?)?;
        rustix::fs::syncfs(File::open(&built)?)?;
        match fs::rename(self.directory(id), turn.work.path().join("damaged")) {
            Err(error) if error.kind() != ErrorKind::NotFound => Err(error),
            _ => fs::rename(built, self.directory(id)),
        }
    }

    pub(crate) fn set_tag(&self, turn: &Turn, tag: &Tag) -> io::Result<()> {
        let mut file = NamedTempFile::new_in(turn.work.path())?;
        file.write_all(&serde_json::to_vec(tag)?)?;
        Ok(file.persist(self.tag_path(&tag.name)).map(drop)?)
    }

    fn directory(&self, id: Digest) -> PathBuf {
        self.0.join("roots").join(id.0.to_string())
    }

    fn tag_path(&self, name: &str) -> PathBuf {
        self.0.join("names").join(Hash::of(&[name.as_bytes()]).to_string())
    }

    fn entries(&self, part: &str) -> Result<Vec<PathBuf>> {
        match fs::read_dir(self.0.join(part)) {
            Err(error) if error.kind() == ErrorKind::NotFound => Ok(Vec::new()),
            entries => entries.and_then(|entries| entries.map(|entry| Ok(entry?.path())).collect()),
        }
        .because(Reason::FileUnreadable, format_args!("cannot read {}", self.0.display()))
    }
}

impl Image {
    /// Whether `path`, with links followed as they would be inside, leads to something.
    pub fn has(&self, path: &Path) -> bool {
        crate::config::open_inside(&self.root, path, OFlags::PATH).is_ok()
    }
}

impl Turn {
    /// Where to unpack an image.
    pub fn root(&self) -> io::Result<PathBuf> {
        let built = self.work.path().join("image");
        fs::create_dir(&built).map(|()| built.join(ROOT))
    }
}

/// What cannot be read counts as missing, and is fetched again.
fn read<T: DeserializeOwned>(path: &Path) -> Option<T> {
    serde_json::from_slice(&fs::read(path).ok()?).ok()
}
