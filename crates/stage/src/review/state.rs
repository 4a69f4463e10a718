//! What is at a path, in enough detail to tell whether it has changed.

use std::ffi::OsString;
use std::io::{self, ErrorKind, Read};
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};

use crate::dir::{Dir, naming};

#[derive(Debug, Clone, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub(super) enum State {
    Absent,
    Directory {
        mode: u32,
    },
    /// It has no digest if its owner may not read it.
    File {
        mode: u32,
        size: u64,
        digest: Option<[u8; 32]>,
    },
    Link(OsString),
    /// A pipe, a socket or a device.
    Other,
}

impl State {
    pub fn of(dir: &Dir, path: &Path) -> io::Result<State> {
        let read = || {
            let Some(found) = dir.stat(path)? else { return Ok(State::Absent) };
            let mode = found.mode() & 0o777;
            Ok(match found.file_type() {
                kind if kind.is_dir() => State::Directory { mode },
                kind if kind.is_file() => State::File { mode, size: found.len(), digest: digest(dir, path)? },
                kind if kind.is_symlink() => State::Link(dir.link_target(path)?),
                _ => State::Other,
            })
        };
        read().map_err(naming(path))
    }

    pub fn with_mode(mut self, new: u32) -> State {
        if let State::Directory { mode } | State::File { mode, .. } = &mut self {
            *mode = new;
        }
        self
    }

    /// Whether it is `wanted`, as far as can be seen.
    pub fn is(&self, wanted: &State) -> bool {
        match (self, wanted) {
            (
                State::File { mode, size, digest: None },
                State::File { mode: its_mode, size: its_size, .. },
            ) => (mode, size) == (its_mode, its_size),
            _ => self == wanted,
        }
    }

    pub fn is_directory(&self) -> bool {
        matches!(self, State::Directory { .. })
    }

    /// Whether it is a directory that its owner cannot write in.
    pub fn is_closed(&self) -> bool {
        matches!(self, State::Directory { mode } if mode & 0o300 != 0o300)
    }

    /// Its type and permissions, as `stat` has them.
    pub fn full_mode(&self) -> Option<u32> {
        match self {
            State::Absent | State::Other => None,
            State::Directory { mode } => Some(0o040_000 | mode),
            State::File { mode, .. } => Some(0o100_000 | mode),
            State::Link(_) => Some(0o120_000),
        }
    }
}

fn digest(dir: &Dir, path: &Path) -> io::Result<Option<[u8; 32]>> {
    let mut file = match dir.file(path) {
        Err(error) if error.kind() == ErrorKind::PermissionDenied => return Ok(None),
        opened => opened?,
    };
    let (mut hasher, mut chunk) = (Sha256::new(), [0; 1 << 15]);
    loop {
        match file.read(&mut chunk)? {
            0 => return Ok(Some(hasher.finalize().into())),
            length => hasher.update(&chunk[..length]),
        }
    }
}
