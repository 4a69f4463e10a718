//! Taking a consistent copy of a live home, and opening one again. Backups and exports share both.

use std::collections::BTreeMap;
use std::io::Read;
use std::path::Path;

use jiff::Timestamp;
use proxenos_passphrase::{Kind, Passphrase, damaged};
use proxenos_proto::{Because, Error, Reason, Result};
use proxenos_store::{IdentityInfo, NewFile, Store};
use serde::Serialize;
use zeroize::Zeroizing;

use crate::archive::{self, APPROVERS, DATABASE, FILES, KEYS, Member, Packer};
use crate::staging::Staging;
use crate::{check, rows};

const ATTEMPTS: u32 = 5;

/// What an archive holds.
#[derive(Debug, Serialize)]
pub struct Contents {
    /// When the copy was taken.
    pub made: Timestamp,
    /// Whose state it is.
    pub identities: Vec<IdentityInfo>,
    /// The journals of earlier epochs that do not verify.
    pub faults: Vec<Error>,
}

/// Kept in memory, so that no second copy of a key lies in the home when the first is erased.
type Keys = BTreeMap<Member, Zeroizing<Vec<u8>>>;

/// Archives the home, or `only` one identity's share of it.
pub fn write(
    store: &Store,
    only: Option<&IdentityInfo>,
    file: NewFile,
    passphrase: &Passphrase,
) -> Result<Contents> {
    let (home, staging) = (store.home(), Staging::inside(store.home())?);
    let (made, keys) = snapshot(store, only, &staging)?;
    // What could not be restored must fail now, and not on the day that it is needed.
    let contents = inspect(&Store::open(&staging.home)?, made)?;

    let kind = if only.is_some() { Kind::Identity } else { Kind::Backup };
    let mut packer = Packer::new(file, kind, passphrase, made)?;
    packer.add_all(&staging.home, DATABASE)?;
    keys.iter().try_for_each(|(member, key)| packer.add(member, key.len() as u64, &key[..]))?;
    if only.is_none() {
        packer.add_all(home, APPROVERS)?;
    }
    // A file is stored before the database names it, and removed only once its task is done with it.
    contents.identities.iter().try_for_each(|info| packer.add_all(home, &files_of(info)))?;
    packer.finish().map(|()| contents)
}

/// Unpacks an archive, and checks all of it.
pub fn open(
    input: impl Read,
    kind: Kind,
    passphrase: &Passphrase,
    staging: &Staging,
) -> Result<(Store, Contents)> {
    let made = archive::unpack(input, kind, passphrase, &staging.home)?;
    let opened = Store::open(&staging.home).and_then(|store| Ok((inspect(&store, made)?, store)));
    match opened {
        Ok((contents, store)) => Ok((store, contents)),
        Err(error) if error.reason == Reason::FormatTooNew => Err(error),
        Err(error) => Err(damaged(error)),
    }
}

/// The directory of an identity's tasks' files.
pub fn files_of(info: &IdentityInfo) -> String {
    format!("{FILES}/{}", info.id.base32())
}

/// An identity's key files.
pub fn keys_of(home: &Path, info: &IdentityInfo) -> Result<Vec<Member>> {
    Ok(archive::list(home, KEYS)?.into_iter().filter(|key| key.is_key_of(&info.id.base32())).collect())
}

fn inspect(copy: &Store, made: Timestamp) -> Result<Contents> {
    Ok(Contents { made, faults: check::database(copy)?, identities: copy.identities()? })
}

/// Keys that were the same before and after the database was copied are the keys that belong to it.
fn snapshot(store: &Store, only: Option<&IdentityInfo>, staging: &Staging) -> Result<(Timestamp, Keys)> {
    for _ in 0..ATTEMPTS {
        let (made, keys) = (Timestamp::now(), read_keys(store.home(), only)?);
        match only {
            None => store.snapshot(&staging.home)?,
            Some(info) => rows::extract(store, info, &staging.home)?,
        }
        if keys == read_keys(store.home(), only)? {
            return Ok((made, keys));
        }
        staging.clear().because(Reason::FileUnwritable, "cannot remove a copy of the database")?;
    }
    Err(Reason::HomeInUse.error("the home's keys keep changing").hint("Try again."))
}

fn read_keys(home: &Path, only: Option<&IdentityInfo>) -> Result<Keys> {
    let members = match only {
        Some(info) => keys_of(home, info)?,
        None => archive::list(home, KEYS)?.into_iter().collect(),
    };
    let mut keys = Keys::new();
    for member in members {
        let Some((mut file, size)) = member.open(home)? else { continue };
        let mut key = Zeroizing::new(Vec::with_capacity(size as usize + 1));
        file.read_to_end(&mut key).because(Reason::KeyUnusable, member.at(home).display())?;
        keys.insert(member, key);
    }
    Ok(keys)
}
