//! Walks the entries of an image's layers, and refuses what no image may have, wherever it is to be unpacked.

use std::cell::Cell;
use std::io::{self, ErrorKind, Read};
use std::path::{Component, Path, PathBuf};

use proxenos_proto::{Error, Reason, Result};
use tar::{Archive, Entry};

use crate::Digest;
use crate::layer::{self, Hashed};
use crate::manifest::check_digest;

pub const MAX_DEPTH: usize = 255;
const MAX_ENTRIES: u64 = 2_000_000;
/// What an entry counts for besides its content, since an empty file takes room too.
const ENTRY_BYTES: u64 = 1024;
/// The most that may come before an entry's content, as in Docker. Its names and attributes are held in memory.
const MAX_HEADERS: u64 = 1 << 20;
/// Some tools do not fill a layer's last block, and Docker takes that.
const PADDING: u64 = 1024;

/// What the layers so far have counted for.
#[derive(Default, Clone, Copy)]
pub struct Tally {
    pub bytes: u64,
    entries: u64,
    /// Their size as they are stored.
    stored: u64,
}

/// Fails once more is read than is `left`.
struct Rationed<'a, R> {
    inner: R,
    left: &'a Cell<u64>,
}

impl Tally {
    /// Shows `visit` each entry of a layer of `size` bytes, with its name from the root. The layer must
    /// decompress to what has the digest `wanted`. Returns the size of that.
    pub fn walk(
        &mut self,
        source: impl Read,
        size: u64,
        wanted: Digest,
        visit: impl FnMut(&Path, &mut Entry<&mut dyn Read>) -> io::Result<()>,
    ) -> Result<u64> {
        self.stored = self.stored.saturating_add(size);
        let room = layer::allowance(self.stored).saturating_sub(self.bytes);
        let mut content = Hashed::new(layer::decompressed(source).map_err(refusal)?.take(room + 1));
        let walked = self.entries(&mut content, self.bytes + room, visit).and_then(|()| content.finish());
        if content.bytes > room {
            return Err(refusal(too_large()));
        }
        check_digest(walked.map_err(refusal)?, wanted).map(|()| content.bytes)
    }

    fn entries(
        &mut self,
        content: impl Read,
        most_bytes: u64,
        mut visit: impl FnMut(&Path, &mut Entry<&mut dyn Read>) -> io::Result<()>,
    ) -> io::Result<()> {
        let (left, mut previous) = (Cell::new(MAX_HEADERS), PathBuf::new());
        let mut content = Rationed { inner: content.chain(io::repeat(0).take(PADDING)), left: &left };
        for entry in Archive::new(&mut content as &mut dyn Read).entries()? {
            let mut entry = entry?;
            let written = entry.path()?.into_owned();
            let about = |cause: io::Error| {
                io::Error::new(cause.kind(), format!("`{:.200}`: {cause}", written.to_string_lossy()))
            };
            let name = relative(&written).map_err(about)?;
            // Directories need no entries of their own, so each that the last name did not have counts as one.
            let known = name.iter().zip(&previous).take_while(|(part, earlier)| part == earlier).count();
            let count = (name.iter().count() - known).max(1) as u64;
            self.entries += count;
            self.bytes = self.bytes.saturating_add(entry.size()).saturating_add(count * ENTRY_BYTES);
            if self.bytes > most_bytes || self.entries > MAX_ENTRIES {
                return Err(too_large());
            }
            left.set(u64::MAX);
            visit(&name, &mut entry).and_then(|()| io::copy(&mut entry, &mut io::sink())).map_err(about)?;
            left.set(MAX_HEADERS);
            previous = name;
        }
        Ok(())
    }
}

impl<R: Read> Read for Rationed<'_, R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let length = self.inner.read(buffer)?;
        let too_long = || {
            io::Error::new(ErrorKind::FileTooLarge, "an entry has more than 1 MiB of names and attributes")
        };
        self.left.set(self.left.get().checked_sub(length as u64).ok_or_else(too_long)?);
        Ok(length)
    }
}

/// Whether a link to `target` climbs above the root from `directory`, which starts there.
pub fn climbs_out(directory: &Path, target: &Path) -> bool {
    let depth = target.components().try_fold(directory.iter().count(), |depth, part| match part {
        Component::RootDir => Some(0),
        Component::ParentDir => depth.checked_sub(1),
        Component::Normal(_) => Some(depth + 1),
        _ => Some(depth),
    });
    depth.is_none()
}

/// An entry's name, from the root.
pub fn relative(name: &Path) -> io::Result<PathBuf> {
    if name.components().any(|part| part == Component::ParentDir) {
        return Err(io::Error::other("its path has `..`"));
    }
    let name: PathBuf = name.components().filter(|part| matches!(part, Component::Normal(_))).collect();
    if name.iter().count() > MAX_DEPTH { Err(too_deep()) } else { Ok(name) }
}

pub fn leads_out() -> io::Error {
    io::Error::other("a link leads out of the image")
}

pub fn too_deep() -> io::Error {
    io::Error::other(format!("it is nested more than {MAX_DEPTH} deep"))
}

pub fn too_large() -> io::Error {
    let limits = "a hundred times its size and 128 MiB, 64 GiB or 2 million files";
    io::Error::new(ErrorKind::FileTooLarge, format!("the image grows to more than {limits}"))
}

fn refusal(cause: io::Error) -> Error {
    let reason = match cause.kind() {
        ErrorKind::FileTooLarge => Reason::ImageTooLarge,
        ErrorKind::StorageFull | ErrorKind::QuotaExceeded => Reason::FileUnwritable,
        _ => Reason::ImageInvalid,
    };
    reason.error(format!("a layer: {cause}"))
}
