//! What a wired file no longer shows of its past: that it was missing, say, or had `"mcpServers": {}`.

use std::fs;
use std::io::ErrorKind;
use std::ops::Range;
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;

use proxenos_proto::version::V1;
use proxenos_proto::{Because, Reason, Result};
use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};

use crate::file::{self, Settings};

/// The path of a note that leads from the *bare* text, which removing the entry leaves, to the original.
/// The two differ only in punctuation and empty tables, so no secret is copied.
pub struct Undo(pub PathBuf);

#[derive(Serialize, Deserialize)]
struct Note {
    v: V1,
    /// Of the path and the bare text. After any other change to the file, the note does not apply.
    digest: [u8; 32],
    /// A part of the bare text and what stood there, or `None` if there was no file.
    patch: Option<(Range<usize>, String)>,
}

impl Undo {
    pub fn remember(&self, original: &Settings, bare: &str) -> Result<()> {
        let outcome = if original.content() == Some(bare) {
            fs::remove_file(&self.0)
                .or_else(|error| if error.kind() == ErrorKind::NotFound { Ok(()) } else { Err(error) })
        } else {
            let patch = original.content().map(|text| difference(bare, text));
            let note = Note { v: V1, digest: digest(original, bare), patch };
            file::make_directory_of(&self.0).and_then(|_| fs::write(&self.0, serde_json::to_vec(&note)?))
        };
        outcome.because(Reason::FileUnwritable, format_args!("cannot write {}", self.0.display()))
    }

    /// The original content if it is known, where `None` is no file. Otherwise `bare` serves as well.
    pub fn restore(&self, settings: &Settings, bare: String) -> Option<String> {
        let note = fs::read(&self.0).ok().and_then(|note| serde_json::from_slice::<Note>(&note).ok());
        let Some(note) = note.filter(|note| note.digest == digest(settings, &bare)) else {
            return Some(bare);
        };
        let (place, text) = note.patch?;
        match (bare.get(..place.start), bare.get(place.end..)) {
            (Some(before), Some(after)) => Some([before, &text, after].concat()),
            _ => Some(bare),
        }
    }
}

fn digest(settings: &Settings, bare: &str) -> [u8; 32] {
    let path = settings.path.as_os_str().as_bytes();
    Sha256::new().chain_update(path).chain_update([0]).chain_update(bare).finalize().into()
}

/// The shortest part of `from` to replace, and what with, to get `to`.
fn difference(from: &str, to: &str) -> (Range<usize>, String) {
    fn shared(one: impl Iterator<Item = char>, other: impl Iterator<Item = char>) -> usize {
        one.zip(other).take_while(|(one, other)| one == other).map(|(same, _)| same.len_utf8()).sum()
    }
    let head = shared(from.chars(), to.chars());
    let tail = shared(from[head..].chars().rev(), to[head..].chars().rev());
    (head..from.len() - tail, to[head..to.len() - tail].into())
}
