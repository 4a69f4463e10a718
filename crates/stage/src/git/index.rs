//! Reads an index (gitformat-index(5)), which git obeys without a check.

use std::collections::BTreeSet;
use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;

use sha2::{Digest, Sha256};

const GITLINK: u32 = 0o16;
/// A sparse index has these, and their names end with a slash.
const DIRECTORY: u32 = 0o04;
const EXTENDED: u16 = 0x4000;
const NAME_LENGTH: u16 = 0xfff;
const MAX_NAME_BYTES: usize = 4096;
const MAX_GITLINKS: usize = 10_000;

pub(super) struct Index {
    /// The nested repositories that it names. `git status` enters each of them.
    pub gitlinks: BTreeSet<PathBuf>,
    /// Of what it stages, without the times and sizes that any `git status` may refresh.
    pub digest: [u8; 32],
    /// Whether nothing was added since the last commit, checkout or reset, each of which notes its tree.
    pub is_at_rest: bool,
}

/// `None` unless it is an index that holds all of its own entries, and git could have made each of them.
pub(super) fn parse(index: &[u8], hash_bytes: usize) -> Option<Index> {
    let mut rest = index.strip_prefix(b"DIRC")?;
    let (version, count) =
        (number(&mut rest).filter(|version| (2..=4).contains(version))?, number(&mut rest)?);
    let (mut gitlinks, mut name, mut digest) = (BTreeSet::new(), Vec::new(), Sha256::new());
    for _ in 0..count {
        let size_before = rest.len();
        let (status, id) = rest.split_off(..40 + hash_bytes)?.split_at(40);
        let mode = number(&mut &status[24..])?;
        let flags = u16::from_be_bytes(rest.split_off(..2)?.try_into().ok()?);
        if flags & EXTENDED != 0 {
            rest.split_off(..2)?;
        }
        let kept = if version == 4 { name.len().checked_sub(offset(&mut rest)?)? } else { 0 };
        name.truncate(kept);
        name.extend(rest.split_off(..rest.iter().position(|byte| *byte == 0)?)?);
        // Git goes by the stated length, so the two must agree.
        if name.len().min(NAME_LENGTH.into()) != usize::from(flags & NAME_LENGTH) {
            return None;
        }
        let padding = if version == 4 { 1 } else { 8 - (size_before - rest.len()) % 8 };
        rest.split_off(..padding)?;
        let kind = (mode >> 12) & 0o17;
        if !is_in_tree(name.strip_suffix(b"/").filter(|_| kind == DIRECTORY).unwrap_or(&name)) {
            return None;
        }
        if kind == GITLINK
            && gitlinks.insert(OsStr::from_bytes(&name).into())
            && gitlinks.len() > MAX_GITLINKS
        {
            return None;
        }
        // The flags have the stage of a merge, and the name's length.
        [&mode.to_be_bytes()[..], id, &flags.to_be_bytes(), &name]
            .iter()
            .for_each(|part| digest.update(part));
    }
    let mut is_at_rest = false;
    while rest.len() > hash_bytes {
        let (signature, size) = (rest.split_off(..4)?, number(&mut rest)?);
        // A split index has entries in another file, and a table of offsets can lead git to unlisted ones.
        if [b"link", b"IEOT"].iter().any(|refused| signature == *refused) {
            return None;
        }
        let content = rest.split_off(..size as usize)?;
        is_at_rest |= signature == b"TREE" && !content.starts_with(b"\0-");
    }
    (rest.len() == hash_bytes).then(|| Index { gitlinks, digest: digest.finalize().into(), is_at_rest })
}

/// Git checks a name only as it adds it. `git restore .` would write one that leads to `.git/hooks`.
fn is_in_tree(name: &[u8]) -> bool {
    let is_plain = |part: &[u8]| !matches!(part, b"" | b"." | b"..") && !part.eq_ignore_ascii_case(b".git");
    name.len() <= MAX_NAME_BYTES && name.split(|byte| *byte == b'/').all(is_plain)
}

fn number(bytes: &mut &[u8]) -> Option<u32> {
    Some(u32::from_be_bytes(bytes.split_off(..4)?.try_into().ok()?))
}

/// The variable-length number of gitformat-pack(5), "offset encoding".
fn offset(bytes: &mut &[u8]) -> Option<usize> {
    let mut value = 0_usize;
    loop {
        let byte = *bytes.split_off_first()?;
        value += usize::from(byte & 0x7f);
        if byte & 0x80 == 0 {
            return Some(value);
        }
        value = value.checked_add(1)?.checked_mul(128)?;
    }
}
