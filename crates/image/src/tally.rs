//! Walks the entries of an image's layers, and refuses what no image may have, wherever it is to be unpacked.

use std::io::{self, ErrorKind, Read};
use std::path::{Component, Path, PathBuf};

use proxenos_proto::{Error, Reason, Result};
use tar::{Archive, Entry};

use crate::Digest;
use crate::layer::{self, Hashed};
use crate::manifest::check_digest;

pub const MAX_DEPTH: usize = 255;
const MAX_BYTES: u64 = 64 << 30;
const MAX_ENTRIES: u64 = 2_000_000;
/// What an entry counts for besides its content, since an empty file takes room too.
const ENTRY_BYTES: u64 = 1024;

/// What the layers so far have counted for.
#[derive(Default, Clone, Copy)]
pub struct Tally {
    pub bytes: u64,
    entries: u64,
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
        let room = layer::allowance(size).min(MAX_BYTES.saturating_sub(self.bytes));
        let mut content = Hashed::new(layer::decompressed(source).map_err(refusal)?.take(room + 1));
        let walked = self.entries(&mut content, self.bytes + room, visit).and_then(|()| content.finish());
        if content.bytes > room {
            return Err(refusal(too_large()));
        }
        check_digest(walked.map_err(refusal)?, wanted).map(|()| content.bytes)
    }

    fn entries(
        &mut self,
        content: &mut dyn Read,
        most_bytes: u64,
        mut visit: impl FnMut(&Path, &mut Entry<&mut dyn Read>) -> io::Result<()>,
    ) -> io::Result<()> {
        for entry in Archive::new(content).entries()? {
            let mut entry = entry?;
            self.entries += 1;
            self.bytes = self.bytes.saturating_add(entry.size()).saturating_add(ENTRY_BYTES);
            if self.bytes > most_bytes || self.entries > MAX_ENTRIES {
                return Err(too_large());
            }
            let name = entry.path()?.into_owned();
            relative(&name)
                .and_then(|name| visit(&name, &mut entry))
                .map_err(|cause| io::Error::new(cause.kind(), format!("`{}`: {cause}", name.display())))?;
        }
        Ok(())
    }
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

fn too_large() -> io::Error {
    let limits = "a hundred times its size and 128 MiB, or the image to more than 64 GiB or 2 million files";
    io::Error::new(ErrorKind::FileTooLarge, format!("it grows to more than {limits}"))
}

fn refusal(cause: io::Error) -> Error {
    let reason = match cause.kind() {
        ErrorKind::FileTooLarge => Reason::ImageTooLarge,
        ErrorKind::StorageFull | ErrorKind::QuotaExceeded => Reason::FileUnwritable,
        _ => Reason::ImageInvalid,
    };
    reason.error(format!("a layer: {cause}"))
}
