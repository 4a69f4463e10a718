//! Reading Constle's identities: a directory each, with `key.pem` and `identity.json`.

use std::fs::{self, File};
use std::io::{self, Read};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use ed25519_dalek::pkcs8::DecodePrivateKey;
use proxenos_proto::key::{DidKey, SigningKey};
use proxenos_proto::name::Name;
use proxenos_proto::{Because, Reason, Result};
use serde::Deserialize;
use zeroize::Zeroizing;

pub(crate) const KEY_FILE: &str = "key.pem";
const METADATA_FILE: &str = "identity.json";
const MAX_FILE: usize = 16 << 10;

/// A Constle identity whose key matches its DID.
#[derive(Debug)]
pub struct Imported {
    /// The name of its directory.
    pub name: Name,
    /// Who answers for it, if Constle was told.
    pub owner: Option<String>,
    /// Its private key.
    pub key: SigningKey,
}

#[derive(Deserialize)]
struct Metadata {
    did: DidKey,
    owner: Option<String>,
}

/// The identities in `dir`, by name. That is `~/.constle`, its `identities`, or one identity's directory.
pub fn identities(dir: &Path) -> Result<Vec<Imported>> {
    let found =
        directories(dir).because(Reason::FileUnreadable, format_args!("reading {}", dir.display()))?;
    if found.is_empty() {
        let error =
            Reason::IdentityNotFound.error(format!("there is no Constle identity in {}", dir.display()));
        return Err(error.hint("Name Constle's directory, which is usually `~/.constle`."));
    }
    found.iter().map(|dir| read_identity(dir)).collect()
}

fn directories(dir: &Path) -> io::Result<Vec<PathBuf>> {
    let is_identity = |dir: &Path| dir.join(KEY_FILE).exists() || dir.join(METADATA_FILE).exists();
    if is_identity(dir) {
        // So that `.` has a name.
        return Ok(vec![dir.canonicalize()?]);
    }
    let nested = dir.join("identities");
    let parent = if nested.is_dir() && !is_identity(&nested) { &nested } else { dir };
    let mut found = fs::read_dir(parent)?.map(|entry| Ok(entry?.path())).collect::<io::Result<Vec<_>>>()?;
    found.retain(|dir| is_identity(dir));
    found.sort();
    Ok(found)
}

fn read_identity(dir: &Path) -> Result<Imported> {
    let name = dir.file_name().unwrap_or_default().to_string_lossy().parse();
    let name = name.because(Reason::KeyUnusable, format_args!("importing {}", dir.display()))?;
    let key = read_key(&dir.join(KEY_FILE))?;

    let path = dir.join(METADATA_FILE);
    let attempt = format!("reading {}", path.display());
    let text = read_small(&path).because(Reason::FileUnreadable, &attempt)?;
    let Metadata { did, owner } = serde_json::from_str(&text).because(Reason::FileUnreadable, &attempt)?;
    if did != key.verifying_key().into() {
        let error = Reason::KeyUnusable.error(format!("the key in {} is not that of {did}", dir.display()));
        return Err(error.hint("Restore `key.pem` and `identity.json` from the same backup."));
    }
    Ok(Imported { name, owner: owner.filter(|owner| !owner.is_empty()), key })
}

pub(crate) fn read_key(path: &Path) -> Result<SigningKey> {
    let attempt = format!("reading {}", path.display());
    let mode = fs::metadata(path).because(Reason::KeyUnusable, &attempt)?.mode() & 0o777;
    if mode & 0o077 != 0 {
        let message = format!("{attempt}: its mode is {mode:04o}, so other users have access");
        return Err(Reason::KeyUnusable.error(message));
    }
    let pem = read_small(path).because(Reason::KeyUnusable, &attempt)?;
    SigningKey::from_pkcs8_pem(pem.trim()).because(Reason::KeyUnusable, &attempt)
}

fn read_small(path: &Path) -> io::Result<Zeroizing<String>> {
    // Sized in advance, since growing would leave copies of a key behind.
    let mut text = Zeroizing::new(String::with_capacity(MAX_FILE));
    File::open(path)?.take(MAX_FILE as u64).read_to_string(&mut text)?;
    Ok(text)
}

#[cfg(test)]
mod tests {
    use std::fs::Permissions;
    use std::os::unix::fs::PermissionsExt;

    use ed25519_dalek::pkcs8::spki::der::pem::LineEnding;
    use ed25519_dalek::pkcs8::{EncodePrivateKey, KeypairBytes};

    use super::*;

    /// Writes an identity as Constle does, which is without the public key (PKCS#8 v1).
    fn write(home: &Path, name: &str, secret: u8, with_public_key: bool) -> PathBuf {
        let key = SigningKey::from_bytes(&[secret; 32]);
        let mut pair = KeypairBytes::from(&key);
        pair.public_key = pair.public_key.filter(|_| with_public_key);
        let dir = home.join("identities").join(name);
        fs::create_dir_all(&dir).unwrap();
        fs::write(dir.join(KEY_FILE), pair.to_pkcs8_pem(LineEnding::LF).unwrap()).unwrap();
        fs::set_permissions(dir.join(KEY_FILE), Permissions::from_mode(0o600)).unwrap();
        let did = DidKey::from(key.verifying_key());
        fs::write(dir.join(METADATA_FILE), format!(r#"{{"did":"{did}","owner":"ops","created_at":""}}"#))
            .unwrap();
        dir
    }

    #[test]
    fn both_key_versions_import_from_any_level() {
        let home = tempfile::tempdir().unwrap();
        write(home.path(), "old", 1, false);
        let own = write(home.path(), "new", 2, true);
        let found = |dir: &Path| -> Vec<_> {
            let brief =
                |one: Imported| format!("{} {} {}", one.name, one.owner.unwrap(), one.key.as_bytes()[0]);
            identities(dir).unwrap().into_iter().map(brief).collect()
        };
        assert_eq!(found(home.path()), ["new ops 2", "old ops 1"]);
        assert_eq!(found(&home.path().join("identities")), ["new ops 2", "old ops 1"]);
        assert_eq!(found(&own), ["new ops 2"]);
    }

    #[test]
    fn a_wrong_damaged_or_exposed_key_is_refused() {
        let home = tempfile::tempdir().unwrap();
        assert_eq!(identities(home.path()).unwrap_err().reason, Reason::IdentityNotFound);
        let [wrong, damaged, exposed] =
            [("a", 1), ("b", 2), ("c", 3)].map(|(name, secret)| write(home.path(), name, secret, false));
        fs::copy(damaged.join(KEY_FILE), wrong.join(KEY_FILE)).unwrap();
        fs::write(damaged.join(KEY_FILE), "not a key").unwrap();
        fs::set_permissions(exposed.join(KEY_FILE), Permissions::from_mode(0o640)).unwrap();
        for dir in [wrong, damaged, exposed] {
            assert_eq!(identities(&dir).unwrap_err().reason, Reason::KeyUnusable, "{dir:?}");
        }
    }
}
