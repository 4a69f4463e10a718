//! Files that are encrypted under a passphrase, written and read in constant memory.
//!
//! Argon2id makes the key, and STREAM over ChaCha20-Poly1305 protects the content. `docs/backup.md` has the
//! format.

mod header;
mod stream;
#[cfg(test)]
mod tests;

use std::io::{self, Read};

use proxenos_proto::{Error, Reason, Result};
use unicode_normalization::UnicodeNormalization;
use zeroize::Zeroizing;

pub use crate::header::Kind;
pub use crate::stream::{Reader, Writer};

/// The fewest characters in a new passphrase.
pub const MIN_LENGTH: usize = 12;

/// A passphrase in NFC, so that it does not matter how a keyboard composes its letters.
pub struct Passphrase(Zeroizing<String>);

impl Passphrase {
    /// Takes all of `text`, spaces included.
    pub fn new(text: &str) -> Passphrase {
        // NFC at most triples a text, and a string that grew would leave a copy behind.
        let mut normal = Zeroizing::new(String::with_capacity(3 * text.len()));
        normal.extend(text.nfc());
        Passphrase(normal)
    }

    /// Fails unless it is fit to encrypt a new file.
    pub fn check_length(&self) -> Result<()> {
        if self.0.chars().count() >= MIN_LENGTH {
            return Ok(());
        }
        Err(Reason::PassphraseUnusable
            .error(format!("a new passphrase needs at least {MIN_LENGTH} characters"))
            .hint("Use five or more random words."))
    }
}

/// Our own error, if a [`Reader`] failed with one. Any other becomes `reason`, as in `Because`.
pub fn explain(error: io::Error, reason: Reason, attempt: impl std::fmt::Display) -> Error {
    error.downcast().unwrap_or_else(|cause| reason.error(format!("{attempt}: {cause}")))
}

fn unreadable(error: io::Error) -> Error {
    explain(error, Reason::FileUnreadable, "cannot read the file")
}

/// The error for a file that is not as it was written.
pub fn damaged(how: impl std::fmt::Display) -> Error {
    Reason::FileDamaged.error(format!("the file is damaged: {how}"))
}

fn cut() -> Error {
    Reason::FileCut.error("the file is cut short")
}

fn fill(input: &mut impl Read, bytes: &mut [u8]) -> Result<()> {
    input
        .read_exact(bytes)
        .map_err(|error| if error.kind() == io::ErrorKind::UnexpectedEof { cut() } else { unreadable(error) })
}
