//! An approver's key, kept as Constle keeps it: a directory with `key.pem` and `key.json`.

use std::fs::{DirBuilder, File};
use std::io::{self, ErrorKind, Write};
use std::os::unix::fs::{DirBuilderExt, OpenOptionsExt};
use std::path::Path;

use ed25519_dalek::pkcs8::spki::der::pem::LineEnding;
use ed25519_dalek::pkcs8::{EncodePrivateKey, KeypairBytes};
use jiff::Timestamp;
use proxenos_proto::key::{DidKey, SigningKey};
use proxenos_proto::{Because, Reason, Result};
use zeroize::Zeroizing;

use crate::identity::{KEY_FILE, read_key};

/// Makes a key in `dir`, durably. It never replaces one.
pub fn create_approver(dir: &Path) -> Result<DidKey> {
    let mut secret = Zeroizing::new([0; 32]);
    getrandom::fill(&mut *secret).because(Reason::KeyUnusable, "getting random bytes")?;
    let key = SigningKey::from_bytes(&secret);
    let did = DidKey::from(key.verifying_key());
    // Go reads only the form without the public key.
    let mut pair = KeypairBytes::from(&key);
    pair.public_key = None;
    let pem = pair.to_pkcs8_pem(LineEnding::LF).because(Reason::KeyUnusable, "encoding the key")?;
    let about = format!("{{\n  \"did\": \"{did}\",\n  \"created_at\": \"{:.0}\"\n}}\n", Timestamp::now());

    let written = (DirBuilder::new().recursive(true).mode(0o700).create(dir))
        .and_then(|()| write_new(&dir.join(KEY_FILE), &pem))
        .and_then(|()| write_new(&dir.join("key.json"), &about))
        .and_then(|()| dir.ancestors().take(2).try_for_each(|dir| File::open(dir)?.sync_all()));
    let is_taken = written.as_ref().is_err_and(|error| error.kind() == ErrorKind::AlreadyExists);
    let reason = if is_taken { Reason::AlreadyExists } else { Reason::FileUnwritable };
    written.because(reason, format_args!("making a key in {}", dir.display())).map(|()| did)
}

/// Reads an approver's key from its directory, or from the file itself.
pub fn read_approver(path: &Path) -> Result<SigningKey> {
    if path.is_dir() { read_key(&path.join(KEY_FILE)) } else { read_key(path) }
}

fn write_new(path: &Path, text: &str) -> io::Result<()> {
    let mut file = File::options().write(true).create_new(true).mode(0o600).open(path)?;
    file.write_all(text.as_bytes())?;
    file.sync_all()
}
