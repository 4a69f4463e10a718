//! Files, as chunks that are encrypted one by one: in that form they rest on every disk, and travel.

use chacha20poly1305::{AeadInOut, ChaCha20Poly1305, KeyInit, Nonce};
use serde::{Deserialize, Serialize};

use super::padded;
use crate::bytes::{Id, Secret};
use crate::merkle::Hash;
use crate::{Reason, Result};

/// The bytes of a file in each chunk but the last.
pub const CHUNK: usize = 1 << 20;
/// The size of a full chunk once it is encrypted.
pub const MAX_SEALED_CHUNK: usize = CHUNK + TAG;
/// The size of the largest file.
pub const MAX_FILE: u64 = 4 << 30;
/// The number of its chunks.
pub const MAX_CHUNKS: u32 = (MAX_FILE / CHUNK as u64) as u32;
const TAG: usize = 16;

/// All that is needed to fetch, decrypt and check a file.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct FileRef {
    /// Random, and used for this file alone.
    pub secret: Secret,
    /// Its length.
    pub size: u64,
    /// The hash of its bytes. The chunks' tags alone would let the sender show two files under one entry.
    pub sha256: Hash,
}

impl FileRef {
    /// What hubs and disks call the file that `secret` encrypts. Knowing it lets one fetch or delete the chunks.
    pub fn blob_of(secret: &Secret) -> Id {
        secret.name("file-id", &[])
    }

    /// Pads and encrypts chunk `index` of the file that `secret` is for.
    pub fn seal_chunk(secret: &Secret, index: u32, chunk: &mut Vec<u8>) {
        chunk.resize(padded(chunk.len()), 0);
        cipher(secret)
            .encrypt_in_place(&nonce(index), &[], chunk)
            .expect("a chunk is within the cipher's limit");
    }

    /// What hubs and disks call it.
    pub fn blob(&self) -> Id {
        FileRef::blob_of(&self.secret)
    }

    /// The number of its chunks. An empty file has none.
    pub fn chunks(&self) -> u32 {
        self.size.div_ceil(CHUNK as u64).try_into().unwrap_or(u32::MAX)
    }

    /// The size of chunk `index` when it is encrypted.
    pub fn sealed_length(&self, index: u32) -> usize {
        padded(self.length(index)) + TAG
    }

    /// Decrypts chunk `index`, and takes its padding off.
    pub fn open_chunk(&self, index: u32, chunk: &mut Vec<u8>) -> Result<()> {
        if chunk.len() != self.sealed_length(index)
            || cipher(&self.secret).decrypt_in_place(&nonce(index), &[], chunk).is_err()
        {
            return Err(Reason::FileUnavailable.error(format!("chunk {index} of a file was altered")));
        }
        chunk.truncate(self.length(index));
        Ok(())
    }

    fn length(&self, index: u32) -> usize {
        self.size.saturating_sub(u64::from(index) * CHUNK as u64).min(CHUNK as u64) as usize
    }
}

fn cipher(secret: &Secret) -> ChaCha20Poly1305 {
    ChaCha20Poly1305::new((&*secret.derive("file-key", &[]).0).into())
}

fn nonce(index: u32) -> Nonce {
    let mut nonce = Nonce::default();
    nonce[8..].copy_from_slice(&index.to_be_bytes());
    nonce
}
