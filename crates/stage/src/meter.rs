//! How much of the disk a stage takes, measured while its program runs.

use std::collections::HashSet;
use std::fs::Metadata;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use crate::dir::Dir;

const BLOCK_BYTES: u64 = 512;
/// Of a file as large as this, only what it has grown by counts. Git copies a pack here by merely touching it.
const LARGE_BYTES: u64 = 1 << 20;

/// Measures one stage. What the program has closed to its owner, or removed and still holds open, is not seen.
#[derive(Clone)]
pub struct Meter {
    /// Each staged directory, and its upper layer.
    pub(crate) layers: Vec<(PathBuf, PathBuf)>,
    pub(crate) max_bytes: u64,
}

impl Meter {
    /// Whether the stage has outgrown its limit. This looks at each of its files.
    pub fn is_exceeded(&self) -> bool {
        let mut total = 0;
        for (root, upper) in &self.layers {
            let (host, Ok(upper)) = (Dir::open(root).ok(), Dir::open(upper)) else { continue };
            let (mut pending, mut linked) = (upper.list(Path::new("")).unwrap_or_default(), HashSet::new());
            while let Some(path) = pending.pop() {
                let Ok(Some(found)) = upper.stat(&path) else { continue };
                if found.is_dir() {
                    pending.extend(upper.list(&path).unwrap_or_default());
                }
                let bytes =
                    if found.nlink() == 1 || linked.insert(found.ino()) { taken_by(&found) } else { 0 };
                let original =
                    host.as_ref().filter(|_| bytes >= LARGE_BYTES).and_then(|host| host.stat(&path).ok()?);
                total += bytes.saturating_sub(original.as_ref().map_or(0, taken_by)).max(BLOCK_BYTES);
                if total > self.max_bytes {
                    return true;
                }
            }
        }
        false
    }
}

pub(crate) fn taken_by(file: &Metadata) -> u64 {
    file.blocks() * BLOCK_BYTES
}
