//! The hub's key file: a line with a secret, and a line with the key history as it was when that was written.

use std::fs::{self, DirBuilder, File};
use std::io::{self, Read, Write};
use std::os::unix::fs::{DirBuilderExt, MetadataExt, fchown};
use std::path::{Path, PathBuf};

use data_encoding::HEXLOWER;
use jiff::Timestamp;
use proxenos_proto::history::{Anchor, History, Kind, MAX_EVENT_BYTES, MAX_EVENTS};
use proxenos_proto::identity::Seed;
use proxenos_proto::key::SigningKey;
use proxenos_proto::merkle::Hash;
use proxenos_proto::{Because, Reason, Result};
use tempfile::NamedTempFile;
use zeroize::Zeroizing;

const SEED_LABEL: &str = "proxenos-seed-v1";
const KEY_LABEL: &str = "proxenos-key-v1";
/// An event grows by its signature, and by being quoted.
const MAX_BYTES: u64 = (MAX_EVENTS * MAX_EVENT_BYTES * 3) as u64;

/// What a key file holds.
pub struct KeyFile {
    pub(super) history: History,
    secret: Secret,
}

enum Secret {
    /// Gives every key, past and future.
    Seed(Seed),
    /// Signs until the next rotation, and cannot make one.
    Key(Box<SigningKey>),
}

impl KeyFile {
    /// Where the hub that lives in `home` has it.
    pub fn path_in(home: &Path) -> PathBuf {
        home.join("hub/hub.key")
    }

    /// Reads it, unless other users could.
    pub fn read(path: &Path) -> Result<KeyFile> {
        let parsed = |text: Zeroizing<String>| {
            KeyFile::parse(&text).ok_or_else(|| io::Error::other("it is not a key file"))
        };
        read_private(path)
            .and_then(parsed)
            .because(Reason::KeyUnusable, format_args!("reading {}", path.display()))
    }

    /// The hub's key history, as far as this file knows it.
    pub fn history(&self) -> &History {
        &self.history
    }

    /// Replaces the key in the file at `path` alone. The hub follows when a replica is given the new key.
    pub fn rotate_offline(path: &Path, kind: Kind) -> Result<History> {
        KeyFile::read(path)?.rotate(path, kind)
    }

    /// Writes a new file with the current key and no seed, for a server.
    pub fn export(&self, path: &Path) -> Result<()> {
        let secret = Secret::Key(self.key_of(&self.history).ok_or(Reason::KeyUnusable)?.into());
        match (KeyFile { history: self.history.clone(), secret }).write(path, None) {
            Err(error) if error.kind() == io::ErrorKind::AlreadyExists => Err(Reason::AlreadyExists
                .error(format!("{} exists", path.display()))
                .hint("Name a new file, and then move it over the one that the servers read.")),
            written => written.because(Reason::FileUnwritable, format_args!("writing {}", path.display())),
        }
    }

    /// Makes the file of a new hub. Of two replicas that start at once, the first one's stays.
    pub(super) fn create(path: &Path) -> Result<()> {
        let mut seed = Seed(Zeroizing::new([0; 32]));
        getrandom::fill(&mut *seed.0).because(Reason::KeyUnusable, "making a seed")?;
        match (KeyFile { history: inception(&seed), secret: Secret::Seed(seed) }).write(path, None) {
            Err(error) if error.kind() == io::ErrorKind::AlreadyExists => Ok(()),
            written => written.because(Reason::FileUnwritable, format_args!("writing {}", path.display())),
        }
    }

    /// Continues the history, and replaces the file at `path`, which this was read from.
    pub(super) fn rotate(mut self, path: &Path, kind: Kind) -> Result<History> {
        let Secret::Seed(seed) = &self.secret else {
            return Err(Reason::KeyUnusable
                .error(format!("{} holds one key, and not the seed of the next", path.display()))
                .hint("Give the file that it was exported from, with `--key-file`."));
        };
        let index = self.history.events().len() as u32;
        // Each event must cite a later head of a journal, and a hub keeps none.
        let head = Anchor { epoch: 0, size: index.into(), root: Hash::ZERO };
        let next = seed.key(index + 1).verifying_key().into();
        self.history = self.history.continued(kind, &seed.key(index), next, head, Timestamp::now())?;
        let replace = || self.write(&path.canonicalize()?, Some(fs::metadata(path)?.uid()));
        replace().because(Reason::FileUnwritable, format_args!("writing {}", path.display()))?;
        Ok(self.history)
    }

    /// The key that signs at the end of `history`, if this file gives it.
    pub(super) fn key_of(&self, history: &History) -> Option<SigningKey> {
        let key = match &self.secret {
            Secret::Seed(seed) => seed.key(history.events().len() as u32 - 1),
            Secret::Key(key) => key.as_ref().clone(),
        };
        (history.key() == key.verifying_key().into()).then_some(key)
    }

    fn parse(text: &str) -> Option<KeyFile> {
        let (first, rest) = text.split_once('\n').unwrap_or((text, ""));
        let (label, digits) = first.split_once(' ').filter(|(_, digits)| digits.len() == 64)?;
        let mut bytes = Zeroizing::new([0; 32]);
        HEXLOWER.decode_mut(digits.as_bytes(), &mut *bytes).ok()?;
        let secret = match label {
            SEED_LABEL => Secret::Seed(Seed(bytes)),
            KEY_LABEL => Secret::Key(SigningKey::from_bytes(&bytes).into()),
            _ => return None,
        };
        let history = match &secret {
            // So the first line is enough to keep on paper.
            Secret::Seed(seed) if rest.trim().is_empty() => inception(seed),
            _ => History::verify(serde_json::from_str(rest).ok()?).ok()?,
        };
        Some(KeyFile { history, secret }).filter(|file| file.key_of(&file.history).is_some())
    }

    /// The file appears whole or not at all. It replaces another only if it is told that one's owner.
    fn write(&self, path: &Path, former_owner: Option<u32>) -> io::Result<()> {
        let (label, secret) = match &self.secret {
            Secret::Seed(seed) => (SEED_LABEL, &*seed.0),
            Secret::Key(key) => (KEY_LABEL, key.as_bytes()),
        };
        let (path, history) = (std::path::absolute(path)?, serde_json::to_string(&self.history)?);
        let directory = path.parent().unwrap_or(&path);
        DirBuilder::new().recursive(true).mode(0o700).create(directory)?;
        // Only its owner can read a temporary file.
        let mut draft = NamedTempFile::new_in(directory)?;
        writeln!(draft, "{label} {}\n{history}", *Zeroizing::new(HEXLOWER.encode(secret)))?;
        fchown(&draft, former_owner, None)?;
        draft.as_file().sync_all()?;
        match former_owner {
            Some(_) => draft.persist(&path),
            None => draft.persist_noclobber(&path),
        }?;
        File::open(directory)?.sync_all()
    }
}

/// With a fixed date the id follows from the seed alone.
fn inception(seed: &Seed) -> History {
    History::begin(&seed.key(0), seed.key(1).verifying_key().into(), Timestamp::UNIX_EPOCH)
}

fn read_private(path: &Path) -> io::Result<Zeroizing<String>> {
    let file = File::open(path)?;
    let metadata = file.metadata()?;
    let mode = metadata.mode() & 0o777;
    if mode & 0o077 != 0 {
        return Err(io::Error::other(format!("its mode is {mode:04o}, so other users have access")));
    }
    // With room for it all, so that no copy is left behind.
    let mut text = Zeroizing::new(String::with_capacity(metadata.len().min(MAX_BYTES) as usize + 1));
    file.take(MAX_BYTES).read_to_string(&mut text)?;
    Ok(text)
}
