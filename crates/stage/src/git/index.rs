//! Finds the nested repositories that an index names (gitformat-index(5)). `git status` enters each of them.

use std::collections::BTreeSet;
use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;

const GITLINK: u32 = 0o16;
const EXTENDED: u16 = 0x4000;
const NAME_LENGTH: u16 = 0xfff;

/// `None` if it is not an index that holds all of its own entries.
pub(super) fn gitlinks(index: &[u8], hash_bytes: usize) -> Option<BTreeSet<PathBuf>> {
    let mut rest = index.strip_prefix(b"DIRC")?;
    let (version, count) =
        (number(&mut rest).filter(|version| (2..=4).contains(version))?, number(&mut rest)?);
    let (mut links, mut name) = (BTreeSet::new(), Vec::new());
    for _ in 0..count {
        let size_before = rest.len();
        let mode = number(&mut &rest.split_off(..40 + hash_bytes)?[24..])?;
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
        if (mode >> 12) & 0o17 == GITLINK {
            links.insert(OsStr::from_bytes(&name).into());
        }
    }
    while rest.len() > hash_bytes {
        let (signature, size) = (rest.split_off(..4)?, number(&mut rest)?);
        // A split index has entries in another file, and a table of offsets can lead git to unlisted ones.
        if [b"link", b"IEOT"].iter().any(|refused| signature == *refused) {
            return None;
        }
        rest.split_off(..size as usize)?;
    }
    (rest.len() == hash_bytes).then_some(links)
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
