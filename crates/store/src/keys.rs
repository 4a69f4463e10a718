//! Secret files: an identity's current key, and apart from it the seed of its later keys.

use std::fs::{self, File, OpenOptions};
use std::io::{self, Read, Write};
use std::os::unix::fs::{MetadataExt, OpenOptionsExt};
use std::path::{Path, PathBuf};

use data_encoding::HEXLOWER;
use proxenos_proto::identity::{AgentId, Seed};
use proxenos_proto::key::{DidKey, SigningKey};
use proxenos_proto::{Because, Reason, Result};
use zeroize::Zeroizing;

use crate::home;

const KEY_LABEL: &str = "proxenos-key-v1 ";
const SEED_LABEL: &str = "proxenos-seed-v1 ";

/// Where one identity's secrets are. They are named by id, so no identity can overwrite another's.
#[derive(Clone)]
pub struct KeyFiles {
    directory: PathBuf,
    stem: String,
}

impl KeyFiles {
    pub fn new(home: &Path, id: AgentId) -> Self {
        KeyFiles { directory: home.join("keys"), stem: id.base32() }
    }

    /// Writes a new identity's two files, durably.
    pub fn create(&self, key: &SigningKey, seed: &Seed) -> Result<()> {
        home::make_private(&self.directory)
            .and_then(|()| write(&self.key_path(0), KEY_LABEL, key.as_bytes()))
            .and_then(|()| write(&self.seed_path(), SEED_LABEL, &seed.0))
            .and_then(|()| home::sync_directory(&self.directory))
            .because(Reason::StoreUnavailable, format_args!("writing keys to {}", self.directory.display()))
    }

    /// Writes the key of event `index`, durably. An attempt that was not committed may have left one.
    pub fn add(&self, index: u32, key: &SigningKey) -> Result<()> {
        let (path, staged) = (self.key_path(index), self.directory.join(format!("{}.new", self.stem)));
        home::make_private(&self.directory)
            .and_then(|()| erase(&staged))
            .and_then(|()| write(&staged, KEY_LABEL, key.as_bytes()))
            .and_then(|()| fs::rename(&staged, &path))
            .and_then(|()| home::sync_directory(&self.directory))
            .because(Reason::StoreUnavailable, format_args!("writing {}", path.display()))
    }

    /// Overwrites and removes the keys of the events before `index`.
    pub fn erase_before(&self, index: u32) -> Result<()> {
        (0..index).map(|old| self.key_path(old)).try_for_each(|path| {
            erase(&path).because(Reason::StoreUnavailable, format_args!("erasing {}", path.display()))
        })
    }

    /// Reads the seed, if it is here.
    pub fn seed(&self) -> Result<Option<Seed>> {
        let path = self.seed_path();
        match read(&path, SEED_LABEL) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
            secret => secret
                .map(Seed)
                .map(Some)
                .because(Reason::KeyUnusable, format_args!("reading {}", path.display())),
        }
    }

    /// Whether there is a file for the seed, whatever it holds.
    pub fn has_seed(&self) -> bool {
        self.seed_path().exists()
    }

    /// Overwrites and removes the seed, durably.
    pub fn erase_seed(&self) -> Result<()> {
        let path = self.seed_path();
        let erased = erase(&path).and_then(|()| home::sync_directory(&self.directory));
        erased.because(Reason::StoreUnavailable, format_args!("erasing {}", path.display()))
    }

    /// Removes what [`KeyFiles::create`] wrote, for an identity that did not come to be.
    pub fn discard(&self) {
        for path in [self.key_path(0), self.seed_path()] {
            let _ = fs::remove_file(path);
        }
    }

    /// Reads the key of event `index`, which must be the private half of `public`.
    pub fn load(&self, index: u32, public: DidKey) -> Result<SigningKey> {
        let path = self.key_path(index);
        let key = read(&path, KEY_LABEL).map(|secret| SigningKey::from_bytes(&secret)).and_then(|key| {
            let matches = DidKey::from(key.verifying_key()) == public;
            matches.then_some(key).ok_or_else(|| io::Error::other(format!("it is not the key of {public}")))
        });
        if key.is_err() && self.has_moved(index) {
            return Err(Reason::IdentityMoved.error("the identity was exported from this home").hint(
                "Use it where it was imported. To take it back: proxenos restore --in-place --as NAME",
            ));
        }
        key.because(Reason::KeyUnusable, format_args!("reading {}", path.display()))
    }

    pub fn load_moved(&self, index: u32) -> Result<SigningKey> {
        let path = self.moved_path(index);
        let key = read(&path, KEY_LABEL).map(|secret| SigningKey::from_bytes(&secret));
        key.because(Reason::KeyUnusable, format_args!("reading {}", path.display()))
    }

    pub fn has_moved(&self, index: u32) -> bool {
        !self.key_path(index).exists() && self.moved_path(index).exists()
    }

    /// Renames the key of event `index`, so that [`KeyFiles::load`] does not find it, or does again.
    pub fn set_moved(&self, index: u32, has_moved: bool) -> io::Result<()> {
        let (usual, moved) = (self.key_path(index), self.moved_path(index));
        if has_moved { fs::rename(usual, moved) } else { fs::rename(moved, usual) }?;
        home::sync_directory(&self.directory)
    }

    fn moved_path(&self, index: u32) -> PathBuf {
        self.key_path(index).with_extension("moved")
    }

    fn key_path(&self, index: u32) -> PathBuf {
        self.directory.join(format!("{}.{index}.key", self.stem))
    }

    fn seed_path(&self) -> PathBuf {
        self.directory.join(format!("{}.seed", self.stem))
    }
}

fn write(path: &Path, label: &str, secret: &[u8; 32]) -> io::Result<()> {
    let digits = Zeroizing::new(HEXLOWER.encode(secret));
    let mut file = File::options().write(true).create_new(true).mode(0o600).open(path)?;
    writeln!(file, "{label}{}", *digits)?;
    file.sync_all()
}

/// Overwrites a small file of secrets and removes it, if it is there.
fn erase(path: &Path) -> io::Result<()> {
    let mut file = match File::options().write(true).open(path) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(()),
        file => file?,
    };
    io::copy(&mut io::repeat(0).take(file.metadata()?.len()), &mut file)?;
    file.sync_data()?;
    fs::remove_file(path)
}

/// Opens a file of secrets, unless other users can too.
pub fn open_private(path: &Path, options: &OpenOptions) -> io::Result<File> {
    let file = options.open(path)?;
    let mode = file.metadata()?.mode() & 0o777;
    if mode & 0o077 != 0 {
        return Err(io::Error::other(format!("its mode is {mode:04o}, so other users have access")));
    }
    Ok(file)
}

fn read(path: &Path, label: &str) -> io::Result<Zeroizing<[u8; 32]>> {
    let mut file = open_private(path, File::options().read(true))?;
    let mut text = Zeroizing::new(vec![0; label.len() + 64]);
    let mut secret = Zeroizing::new([0; 32]);
    let whole = file.read_exact(&mut text).is_ok();
    match text.strip_prefix(label.as_bytes()) {
        Some(digits) if whole && HEXLOWER.decode_mut(digits, &mut *secret).is_ok() => Ok(secret),
        // An erasure was cut short.
        None if whole && text.iter().all(|&byte| byte == 0) => Err(io::ErrorKind::NotFound.into()),
        _ => Err(io::Error::other("it is not a key file")),
    }
}
