//! The hub's own identity: a seed in a file, and in the database the key history that came of it.

use std::fs::{self, DirBuilder, File};
use std::io::{self, Read, Write};
use std::os::unix::fs::{DirBuilderExt, MetadataExt, OpenOptionsExt};
use std::path::Path;

use data_encoding::HEXLOWER;
use jiff::Timestamp;
use proxenos_proto::history::History;
use proxenos_proto::identity::Seed;
use proxenos_proto::{Because, Reason, Result};
use zeroize::Zeroizing;

use crate::db::{Database, Durability, Json, Tx};
use crate::tables::to_json;

const LABEL: &str = "proxenos-seed-v1 ";

/// The hub's history, if `key_file` has its seed. A new hub gets both.
pub async fn establish(database: &Database, key_file: &Path) -> Result<History> {
    let shown = key_file.display();
    // Read first: a replica that starts beside this one writes the file, and then the history.
    let known = database.read(stored).await?;
    if matches!(key_file.try_exists(), Ok(false)) {
        if let Some(history) = known {
            let message =
                format!("the database is that of the hub {}, and there is no {shown}", history.id());
            return Err(Reason::HubKeyMismatch.error(message));
        }
        create(key_file).because(Reason::FileUnwritable, format_args!("writing {shown}"))?;
    }
    let seed = read(key_file).because(Reason::KeyUnusable, format_args!("reading {shown}"))?;
    // With a fixed date the id follows from the seed alone, and so outlives the database.
    let own = History::begin(&seed.key(0), seed.key(1).verifying_key().into(), Timestamp::UNIX_EPOCH);
    let (id, text) = (own.id(), to_json(&own)?);
    let adopt = move |tx: &mut Tx| {
        tx.execute("UPDATE hub SET history = $1 WHERE history IS NULL", &[&text])?;
        stored(tx)
    };
    let history = database.write(Durability::Synced, adopt).await?.unwrap_or(own);
    if history.id() != id {
        let message =
            format!("the database is that of the hub {}, and {shown} is the key of {id}", history.id());
        return Err(Reason::HubKeyMismatch.error(message));
    }
    Ok(history)
}

/// There is none until the hub has first been served.
pub fn stored(tx: &mut Tx) -> Result<Option<History>> {
    let events: Option<Json<_>> = tx.one("SELECT history FROM hub", &[])?;
    events.map(|Json(events)| History::verify(events)).transpose()
}

/// The file appears whole or not at all. Of two replicas that start at once, the first one's stays.
fn create(path: &Path) -> io::Result<()> {
    let path = std::path::absolute(path)?;
    let directory = path.parent().unwrap_or(&path);
    DirBuilder::new().recursive(true).mode(0o700).create(directory)?;
    let mut seed = Zeroizing::new([0; 32]);
    getrandom::fill(&mut *seed).map_err(io::Error::other)?;
    let draft = path.with_added_extension(format!("{:x}", getrandom::u64().map_err(io::Error::other)?));
    let mut file = File::options().write(true).create_new(true).mode(0o600).open(&draft)?;
    let linked = writeln!(file, "{LABEL}{}", *Zeroizing::new(HEXLOWER.encode(&*seed)))
        .and_then(|()| file.sync_all())
        .and_then(|()| fs::hard_link(&draft, &path));
    fs::remove_file(draft)?;
    match linked {
        Err(error) if error.kind() != io::ErrorKind::AlreadyExists => Err(error),
        _ => File::open(directory)?.sync_all(),
    }
}

fn read(path: &Path) -> io::Result<Seed> {
    let mut file = File::open(path)?;
    let mode = file.metadata()?.mode() & 0o777;
    if mode & 0o077 != 0 {
        return Err(io::Error::other(format!("its mode is {mode:04o}, so other users have access")));
    }
    let (mut text, mut seed) = (Zeroizing::new([0; LABEL.len() + 64]), Zeroizing::new([0; 32]));
    let is_whole = file.read_exact(&mut *text).is_ok();
    match text.strip_prefix(LABEL.as_bytes()) {
        Some(digits) if is_whole && HEXLOWER.decode_mut(digits, &mut *seed).is_ok() => Ok(Seed(seed)),
        _ => Err(io::Error::other("it is not a key file")),
    }
}
