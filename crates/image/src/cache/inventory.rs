//! Listing what the cache has brought to this machine, and removing it.

use std::fs::{self, File, TryLockError};
use std::io::ErrorKind;
use std::path::{Path, PathBuf};

use jiff::Timestamp;
use proxenos_net::Engine;
use proxenos_proto::{Because, Reason, Result};
use serde::Serialize;

use super::{ABOUT, About, Cache, Shelf, Tag, loaded_name, read, unwritable};
use crate::Digest;
use crate::docker::Docker;
use crate::http::blocking;

/// What the cache has of one image.
#[derive(Debug, Clone, Serialize)]
pub struct Listed {
    /// The digest of its configuration.
    pub id: Digest,
    /// The names that lead to it now.
    pub names: Vec<String>,
    /// The size of its layers, unpacked.
    pub bytes: u64,
    /// When it was fetched.
    pub fetched: Timestamp,
    /// Whether its files were loaded into a Docker engine, and not unpacked here.
    pub in_engine: bool,
}

impl Cache {
    /// All that it has unpacked or loaded into an engine, the newest first.
    pub fn list(&self) -> Result<Vec<Listed>> {
        let tags: Vec<Tag> = self.entries("names")?.iter().filter_map(|path| read(path)).collect();
        let listed = |shelf, directory: &Path| {
            let (id, About { bytes, fetched, .. }) = (id_of(directory)?, read(&directory.join(ABOUT))?);
            let own = tags.iter().filter(|tag| (tag.shelf, tag.id) == (shelf, id));
            let mut names: Vec<_> = own.map(|tag| tag.name.clone()).collect();
            names.sort();
            Some(Listed { id, names, bytes, fetched, in_engine: shelf == Shelf::Loaded })
        };
        let mut images = Vec::new();
        for shelf in [Shelf::Unpacked, Shelf::Loaded] {
            images
                .extend(self.entries(shelf.name())?.iter().filter_map(|directory| listed(shelf, directory)));
        }
        images.sort_by_key(|image| std::cmp::Reverse(image.fetched));
        Ok(images)
    }

    /// Removes every image that no run uses, and what broken pulls have left. Returns what it removed.
    ///
    /// One that an engine will not give up, or whose engine does not answer, is left for the next time.
    pub fn prune(&self) -> Result<Vec<Listed>> {
        let (turn, mut images) = (self.turn()?, self.list()?);
        for shelf in Shelf::ALL {
            for (index, directory) in self.entries(shelf.name())?.iter().enumerate() {
                let lease = File::open(directory);
                let is_used = matches!(lease.as_ref().map(File::try_lock), Ok(Err(TryLockError::WouldBlock)));
                if !is_used && (shelf != Shelf::Loaded || unload(directory)) {
                    // Moved first, so that a crash leaves no half of an image in its place.
                    let aside = turn.work.path().join(format!("{}-{index}", shelf.name()));
                    fs::rename(directory, aside).map_err(unwritable)?;
                }
            }
        }
        let is_kept = |path: &PathBuf| read(path).is_some_and(|tag: Tag| self.has(tag.shelf, tag.id));
        let names = self.entries("names")?.into_iter().filter(|path| !is_kept(path));
        names.chain(self.entries("blobs")?).try_for_each(fs::remove_file).map_err(unwritable)?;
        turn.work.close().map_err(unwritable)?;
        images.retain(|image| {
            !self.has(if image.in_engine { Shelf::Loaded } else { Shelf::Unpacked }, image.id)
        });
        Ok(images)
    }

    fn entries(&self, part: &str) -> Result<Vec<PathBuf>> {
        match fs::read_dir(self.0.join(part)) {
            Err(error) if error.kind() == ErrorKind::NotFound => Ok(Vec::new()),
            entries => entries.and_then(|entries| entries.map(|entry| Ok(entry?.path())).collect()),
        }
        .because(Reason::FileUnreadable, format_args!("cannot read {}", self.0.display()))
    }
}

/// Takes our name for an image from each engine that has it. Returns whether none has it now.
fn unload(directory: &Path) -> bool {
    let Some((id, About { engines, .. })) = id_of(directory).zip(read(&directory.join(ABOUT))) else {
        return true;
    };
    let remove =
        |socket| blocking(|runtime| Docker::new(&Engine { socket }, runtime).remove(&loaded_name(id)));
    engines.into_iter().map(remove).filter(Result::is_err).count() == 0
}

fn id_of(directory: &Path) -> Option<Digest> {
    directory.file_name()?.to_str()?.parse().ok().map(Digest)
}
