//! The start of a file: what it is, how its key is made, and how to tell a wrong passphrase from damage.

use std::io::Read;
use std::ops::RangeInclusive;

use argon2::{Algorithm, Argon2, Params, Version};
use proxenos_proto::{Because, Reason, Result};
use sha2::{Digest, Sha256};
use zeroize::Zeroizing;

use crate::{Passphrase, cut, damaged, fill, unreadable};

const PREFIX: &[u8] = b"proxenos-encrypted-";
const VERSION: u8 = 1;
/// RFC 9106, section 4, the second recommended option.
const MEMORY_KIB: u32 = 64 << 10;
const PASSES: u32 = 3;
const LANES: u32 = 4;
/// The header is read before anything vouches for it, so it may ask for only so much.
const MEMORY_BOUNDS: RangeInclusive<u32> = 32..=1 << 20;
const PASSES_BOUNDS: RangeInclusive<u32> = 1..=16;

/// Where each field ends. The label is padded with zeros.
const LABEL: usize = 32;
const VERSIONED: usize = LABEL + 1;
const MEMORY: usize = VERSIONED + 4;
const COSTS: usize = MEMORY + 4;
const SALT: usize = COSTS + 16;
const VERIFIER: usize = SALT + 16;
pub const LENGTH: usize = VERIFIER + 8;

/// What a file holds. One kind cannot be passed off as another.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Kind {
    /// A whole home.
    Backup,
    /// One identity, on its way to another home.
    Identity,
    /// An identity's recovery seed.
    Seed,
}

pub struct Header(pub [u8; LENGTH]);

pub type Key = Zeroizing<[u8; 32]>;

impl Kind {
    /// Checks all that can be checked of a file's start without its passphrase, so that nobody types in vain.
    pub fn check(self, mut input: impl Read) -> Result<()> {
        Header::read(&mut input, self).map(drop)
    }

    fn label(self) -> [u8; LABEL] {
        let word: &[u8] = match self {
            Kind::Backup => b"backup\n",
            Kind::Identity => b"identity\n",
            Kind::Seed => b"seed\n",
        };
        let mut bytes = PREFIX.iter().chain(word).copied();
        std::array::from_fn(|_| bytes.next().unwrap_or(0))
    }

    fn description(self) -> &'static str {
        match self {
            Kind::Backup => "a backup",
            Kind::Identity => "an exported identity",
            Kind::Seed => "a recovery seed",
        }
    }

    fn usage(self) -> &'static str {
        match self {
            Kind::Backup => "Give it to `proxenos restore`.",
            Kind::Identity => "Give it to `proxenos identity import`.",
            Kind::Seed => "Give it to `proxenos identity rotate` or `recover`.",
        }
    }
}

impl Header {
    /// A header with a fresh salt, and so a key that no other file has.
    pub fn create(kind: Kind, passphrase: &Passphrase) -> Result<(Header, Key)> {
        // The tests open thousands of files.
        let memory = if cfg!(test) { *MEMORY_BOUNDS.start() } else { MEMORY_KIB };
        let mut header = Header([0; LENGTH]);
        header.0[..LABEL].copy_from_slice(&kind.label());
        header.0[LABEL] = VERSION;
        header.0[VERSIONED..MEMORY].copy_from_slice(&memory.to_be_bytes());
        header.0[MEMORY..COSTS].copy_from_slice(&PASSES.to_be_bytes());
        getrandom::fill(&mut header.0[COSTS..SALT])
            .because(Reason::FileUnwritable, "getting random bytes")?;
        let (key, verifier) = header.derive(passphrase)?;
        header.0[SALT..VERIFIER].copy_from_slice(&verifier);
        header.sum_up();
        Ok((header, key))
    }

    pub fn read(input: &mut impl Read, kind: Kind) -> Result<Header> {
        let mut label = Vec::new();
        input.take(LABEL as u64).read_to_end(&mut label).map_err(unreadable)?;
        if label.len() < LABEL && kind.label().starts_with(&label) {
            return Err(cut());
        }
        if label != kind.label() {
            let wanted = kind.description();
            let found = [Kind::Backup, Kind::Identity, Kind::Seed].into_iter().find(|it| label == it.label());
            return Err(match found {
                Some(found) => Reason::Usage
                    .error(format!("the file is {}, and not {wanted}", found.description()))
                    .hint(found.usage()),
                None => {
                    Reason::FileDamaged.error(format!("the file is not {wanted}, or its start is damaged"))
                }
            });
        }
        let mut header = Header([0; LENGTH]);
        header.0[..LABEL].copy_from_slice(&label);
        fill(input, &mut header.0[LABEL..])?;
        let stated = header.0;
        header.sum_up();
        if header.0 != stated {
            return Err(damaged("its header does not match its checksum"));
        }
        match header.0[LABEL] {
            VERSION => Ok(header),
            other => Err(Reason::FormatTooNew.error(format!("the file is in format {other}, not {VERSION}"))),
        }
    }

    pub fn unlock(&self, passphrase: &Passphrase) -> Result<Key> {
        let (key, verifier) = self.derive(passphrase)?;
        // The verifier is in the file for anyone to read, so this need not take constant time.
        if verifier != self.0[SALT..VERIFIER] {
            return Err(Reason::PassphraseWrong.error("the passphrase is wrong"));
        }
        Ok(key)
    }

    /// Writes the checksum. It tells accidents apart; against forgers, each chunk authenticates the header.
    pub fn sum_up(&mut self) {
        let digest = Sha256::digest(&self.0[..VERIFIER]);
        self.0[VERIFIER..].copy_from_slice(&digest[..LENGTH - VERIFIER]);
    }

    fn derive(&self, passphrase: &Passphrase) -> Result<(Key, [u8; 16])> {
        let number = |start: usize| u32::from_be_bytes(std::array::from_fn(|index| self.0[start + index]));
        let (memory, passes) = (number(VERSIONED), number(MEMORY));
        if !MEMORY_BOUNDS.contains(&memory) || !PASSES_BOUNDS.contains(&passes) {
            return Err(damaged(format_args!("it asks for {passes} passes over {memory} KiB")));
        }
        let mut output = Zeroizing::new([0; 48]);
        Params::new(memory, passes, LANES, None)
            .map(|params| Argon2::new(Algorithm::Argon2id, Version::V0x13, params))
            .and_then(|it| it.hash_password_into(passphrase.0.as_bytes(), &self.0[COSTS..SALT], &mut *output))
            .because(Reason::PassphraseUnusable, "cannot make a key from the passphrase")?;
        let key = Zeroizing::new(std::array::from_fn(|index| output[index]));
        Ok((key, std::array::from_fn(|index| output[32 + index])))
    }
}
