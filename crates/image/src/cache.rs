//! Images, by id, and the names that lead to them. Any number of processes share it.
//!
//! An image is built in `work/`, and renamed onto its shelf once it is whole and on disk. Whoever runs it
//! holds a shared lock on its directory, which keeps `prune` away.

mod inventory;

use std::collections::BTreeSet;
use std::fs::{self, DirBuilder, File};
use std::io::{self, ErrorKind, Write};
use std::os::unix::fs::{DirBuilderExt, MetadataExt};
use std::path::{Path, PathBuf};

use jiff::Timestamp;
use proxenos_proto::merkle::Hash;
use proxenos_proto::version::V1;
use proxenos_proto::{Because, Error, Reason, Result};
use rustix::fs::OFlags;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use tempfile::{NamedTempFile, TempDir};

pub use self::inventory::Listed;
use crate::{Config, Digest, Reference};

const ABOUT: &str = "image.json";
const ROOT: &str = "root";

/// The cache of one home.
#[derive(Debug, Clone)]
pub struct Cache(PathBuf);

/// An image that is ready to run. It is not pruned while this lives.
#[derive(Debug)]
pub struct Image {
    /// The digest of its configuration. For one of the user's own that stays in its engine, the engine's id.
    pub id: Digest,
    /// The digest of its manifest, where it came with one, and otherwise its id.
    pub digest: Digest,
    /// Its files.
    pub root: Root,
    /// Its settings.
    pub config: Config,
    _lease: File,
}

/// Where an image's files are.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Root {
    /// In this directory. Nothing may write there.
    Unpacked(PathBuf),
    /// In a Docker engine, which makes a container from this name or id.
    InEngine(String),
}

/// Who has an image's files, and whose they are to remove.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Shelf {
    Unpacked,
    /// An engine has them from us.
    Loaded,
    /// An engine has them from the user.
    Borrowed,
}

/// Where a name led when it was last fetched.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub(crate) struct Tag {
    pub v: V1,
    pub name: String,
    pub shelf: Shelf,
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
    /// The sockets of the engines that it was loaded into.
    engines: BTreeSet<PathBuf>,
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

    /// The image that `reference` led to when it was last unpacked. This asks nobody.
    pub fn find(&self, reference: &Reference) -> Option<Image> {
        self.open(&self.tag(reference, false)?)
    }

    /// The image that `reference` led to when it was last fetched for a Docker engine. This asks nobody.
    pub fn find_in_engine(&self, reference: &Reference) -> Option<Image> {
        self.open(&self.tag(reference, true)?)
    }

    pub(crate) fn tag(&self, reference: &Reference, is_in_engine: bool) -> Option<Tag> {
        read(&self.tag_path(&reference.to_string(), is_in_engine))
    }

    pub(crate) fn open(&self, tag: &Tag) -> Option<Image> {
        let (directory, id, digest) = (self.directory(tag.shelf, tag.id), tag.id, tag.digest);
        let lease = File::open(&directory).ok()?;
        lease.lock_shared().ok()?;
        // It may have been pruned while we waited, and even fetched again.
        (lease.metadata().ok()?.ino() == directory.metadata().ok()?.ino()).then_some(())?;
        let About { config, .. } = read(&directory.join(ABOUT))?;
        let root = match tag.shelf {
            Shelf::Unpacked => Root::Unpacked(directory.join(ROOT).canonicalize().ok()?),
            Shelf::Loaded => Root::InEngine(loaded_name(id)),
            Shelf::Borrowed => Root::InEngine(id.to_string()),
        };
        Some(Image { id, digest, root, config, _lease: lease })
    }

    /// Waits for its turn, and then clears away what those before have left.
    pub(crate) fn turn(&self) -> Result<Turn> {
        let take = || {
            let shelves = Shelf::ALL.map(Shelf::name);
            for part in ["blobs", "names", "work"].iter().chain(&shelves) {
                DirBuilder::new().recursive(true).mode(0o700).create(self.0.join(part))?;
            }
            let (lock, work) = (File::create(self.0.join("lock"))?, self.0.join("work"));
            lock.lock()?;
            fs::read_dir(&work)?.try_for_each(|left| fs::remove_dir_all(left?.path()))?;
            Ok::<_, io::Error>(Turn { work: TempDir::new_in(work)?, _lock: lock })
        };
        take().because(Reason::FileUnwritable, format_args!("cannot write {}", self.0.display()))
    }

    pub(crate) fn has(&self, shelf: Shelf, id: Digest) -> bool {
        let directory = self.directory(shelf, id);
        read::<About>(&directory.join(ABOUT)).is_some()
            && (shelf != Shelf::Unpacked || directory.join(ROOT).is_dir())
    }

    /// Where a layer is kept between its download and the end of the pull.
    pub(crate) fn blob(&self, digest: Digest) -> PathBuf {
        self.0.join("blobs").join(digest.0.to_string())
    }

    /// A name for a container that only the holder of this cache's turn uses.
    pub(crate) fn container_name(&self) -> String {
        format!("proxenos-reading-{:.16}", Hash::of(&[self.0.as_os_str().as_encoded_bytes()]).to_string())
    }

    /// Gives the image that is unpacked at [`Turn::root`] its place.
    pub(crate) fn keep(&self, turn: &Turn, id: Digest, bytes: u64, config: Config) -> io::Result<()> {
        let (built, place) = (turn.work.path().join("image"), self.directory(Shelf::Unpacked, id));
        let about = About { v: V1, bytes, fetched: Timestamp::now(), config, engines: BTreeSet::new() };
        turn.write(&built.join(ABOUT), &about)?;
        rustix::fs::syncfs(File::open(&built)?)?;
        match fs::rename(&place, turn.work.path().join("damaged")) {
            Err(error) if error.kind() != ErrorKind::NotFound => Err(error),
            _ => fs::rename(built, place),
        }
    }

    /// Notes that the engine at `socket` has an image.
    pub(crate) fn note(
        &self,
        turn: &Turn,
        (shelf, id): (Shelf, Digest),
        socket: &Path,
        bytes: u64,
        config: Config,
    ) -> io::Result<()> {
        let directory = self.directory(shelf, id);
        fs::create_dir_all(&directory)?;
        let mut engines = read(&directory.join(ABOUT)).map(|old: About| old.engines).unwrap_or_default();
        engines.insert(socket.into());
        turn.write(
            &directory.join(ABOUT),
            &About { v: V1, bytes, fetched: Timestamp::now(), config, engines },
        )
    }

    pub(crate) fn set_tag(&self, turn: &Turn, tag: &Tag) -> io::Result<()> {
        turn.write(&self.tag_path(&tag.name, tag.shelf != Shelf::Unpacked), tag)
    }

    pub(crate) fn remove_tag(&self, _: &Turn, tag: &Tag) -> io::Result<()> {
        fs::remove_file(self.tag_path(&tag.name, tag.shelf != Shelf::Unpacked))
    }

    fn directory(&self, shelf: Shelf, id: Digest) -> PathBuf {
        self.0.join(shelf.name()).join(id.0.to_string())
    }

    /// One name may lead to an unpacked image and to another in an engine.
    fn tag_path(&self, name: &str, is_in_engine: bool) -> PathBuf {
        self.0.join("names").join(Hash::of(&[&[is_in_engine.into()], name.as_bytes()]).to_string())
    }
}

impl Image {
    /// Whether `path`, with links followed as they would be inside, is known to lead to something.
    pub fn has(&self, path: &Path) -> bool {
        self.open(path, OFlags::PATH).is_some()
    }

    /// Opens what it leads to, unless the image is in an engine.
    pub fn open(&self, path: &Path, flags: OFlags) -> Option<File> {
        crate::config::open_inside(self.root.unpacked()?, path, flags).ok()
    }
}

impl Root {
    /// The directory, if it is one.
    pub fn unpacked(&self) -> Option<&Path> {
        if let Root::Unpacked(path) = self { Some(path) } else { None }
    }
}

impl Shelf {
    const ALL: [Shelf; 3] = [Shelf::Unpacked, Shelf::Loaded, Shelf::Borrowed];

    fn name(self) -> &'static str {
        match self {
            Shelf::Unpacked => "roots",
            Shelf::Loaded => "loaded",
            Shelf::Borrowed => "borrowed",
        }
    }
}

impl Turn {
    /// Where to unpack an image.
    pub fn root(&self) -> io::Result<PathBuf> {
        let built = self.work.path().join("image");
        fs::create_dir(&built).map(|()| built.join(ROOT))
    }

    fn write(&self, path: &Path, record: &impl Serialize) -> io::Result<()> {
        let mut file = NamedTempFile::new_in(self.work.path())?;
        file.write_all(&serde_json::to_vec(record)?)?;
        Ok(file.persist(path).map(drop)?)
    }
}

/// What an engine calls an image from us. Its id there will not do: with containerd's store it is not ours.
pub(crate) fn loaded_name(id: Digest) -> String {
    format!("proxenos/image:{}", id.0)
}

pub(crate) fn unwritable(cause: io::Error) -> Error {
    Reason::FileUnwritable.error(format!("the cache: {cause}"))
}

/// What cannot be read counts as missing, and is fetched again.
fn read<T: DeserializeOwned>(path: &Path) -> Option<T> {
    serde_json::from_slice(&fs::read(path).ok()?).ok()
}
