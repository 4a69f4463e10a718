//! The numbers by which a guest knows files, and the paths that they stand for.
//!
//! A number follows its name, not the host's inode. So it costs no descriptor, and it survives what changes
//! inodes: an overlay's copy, or an editor's save.

use std::collections::HashMap;
use std::ffi::{OsStr, OsString};
use std::path::PathBuf;

use fuser::{Errno, FileType, INodeNo};

const MAX_NAMES: usize = 4_000_000;
/// No path that the kernel takes is deeper.
const MAX_DEPTH: usize = 2048;

/// A directory, and an entry of it.
type Name = (INodeNo, OsString);

#[derive(Default)]
pub struct Nodes {
    by_number: HashMap<INodeNo, Node>,
    by_name: HashMap<Name, INodeNo>,
    made: u64,
}

struct Node {
    /// Several after a hard link, and none once it is removed.
    names: Vec<Name>,
    kind: FileType,
    /// How often the guest was told of it and has not forgotten.
    mentions: u64,
    version: Option<Version>,
    was_replaced: bool,
}

/// Changes whenever a file's content does: its inode, and the time of its last change.
pub type Version = (u64, i64, i64);

impl Nodes {
    pub fn path(&self, mut number: INodeNo) -> Result<PathBuf, Errno> {
        let mut parts = Vec::new();
        while number != INodeNo::ROOT {
            let name = self.by_number.get(&number).and_then(|node| node.names.last());
            let (parent, part) = name.filter(|_| parts.len() < MAX_DEPTH).ok_or(Errno::ENOENT)?;
            parts.push(part.as_os_str());
            number = *parent;
        }
        Ok([OsStr::new("/")].into_iter().chain(parts.into_iter().rev()).collect())
    }

    /// The number of what is at `name` now, counted as mentioned. `known` is the file that was just linked there.
    pub fn mention(
        &mut self,
        (parent, name): (INodeNo, &OsStr),
        kind: FileType,
        known: Option<INodeNo>,
    ) -> Result<INodeNo, Errno> {
        if self.by_name.len().max(self.by_number.len()) >= MAX_NAMES {
            return Err(Errno::ENFILE);
        }
        let same = self.remove(parent, name).filter(|old| self.by_number[old].kind == kind);
        let number = known.or(same).unwrap_or_else(|| {
            self.made += 1;
            INodeNo(INodeNo::ROOT.0 + self.made)
        });
        let node = Node { names: Vec::new(), kind, mentions: 0, version: None, was_replaced: false };
        self.by_number.entry(number).or_insert(node).mentions += 1;
        self.add(number, parent, name);
        Ok(number)
    }

    pub fn forget(&mut self, number: INodeNo, mentions: u64) {
        let Some(node) = self.by_number.get_mut(&number) else { return };
        node.mentions = node.mentions.saturating_sub(mentions);
        if node.mentions == 0 {
            node.names.iter().for_each(|name| _ = self.by_name.remove(name));
            self.by_number.remove(&number);
        }
    }

    pub fn at(&self, parent: INodeNo, name: &OsStr) -> Option<INodeNo> {
        self.by_name.get(&(parent, name.to_owned())).copied()
    }

    /// Takes away the name that [`Nodes::path`] gives, since another file has it now.
    pub fn replace(&mut self, number: INodeNo) {
        if let Some(node) = self.by_number.get_mut(&number) {
            node.was_replaced = true;
            node.names.pop().and_then(|name| self.by_name.remove(&name));
        }
    }

    pub fn was_replaced(&self, number: INodeNo) -> bool {
        self.by_number.get(&number).is_some_and(|node| node.was_replaced)
    }

    /// Takes a name away, and returns who had it.
    pub fn remove(&mut self, parent: INodeNo, name: &OsStr) -> Option<INodeNo> {
        let name = (parent, name.to_owned());
        let number = self.by_name.remove(&name)?;
        self.by_number.get_mut(&number)?.names.retain(|other| *other != name);
        Some(number)
    }

    /// Gives a name that nobody has.
    pub fn add(&mut self, number: INodeNo, parent: INodeNo, name: &OsStr) {
        if let Some(node) = self.by_number.get_mut(&number) {
            node.names.push((parent, name.into()));
            self.by_name.insert((parent, name.into()), number);
        }
    }

    /// Whether the file is as it was when this was last asked, so that what the guest has cached still holds.
    pub fn is_unchanged(&mut self, number: INodeNo, now: Version) -> bool {
        self.by_number.get_mut(&number).is_some_and(|node| node.version.replace(now) == Some(now))
    }
}
