//! Moving one identity from a home to another.

use std::fs;
use std::io::{self, Read};
use std::path::Path;

use proxenos_passphrase::{Kind, Passphrase, damaged};
use proxenos_proto::journal::Event;
use proxenos_proto::name::Name;
use proxenos_proto::{Because, Reason, Result};
use proxenos_store::{Durability, Identity, IdentityInfo, NewFile, Store, Tx, make_private, sync_directory};
use serde::Serialize;

use crate::archive::{FILES, KEYS};
use crate::staging::{Staging, remove_if_there};
use crate::{Contents, Resume, copy, rows};

/// What an import did.
#[derive(Debug)]
pub struct Imported<T> {
    /// What the file held.
    pub contents: Contents,
    /// The identity, as this home has it now.
    pub info: IdentityInfo,
    /// What [`Resume`] returned.
    pub resumed: T,
    /// Whether this home's settings, which now hold for it, differ from those that it had.
    pub has_other_settings: bool,
}

#[derive(Serialize)]
struct IdentityExported {}

/// Writes the identity to `file`, and puts its key out of use here. The caller keeps its node from starting.
pub fn export(
    store: &Store,
    identity: &Identity,
    file: NewFile,
    passphrase: &Passphrase,
) -> Result<Contents> {
    let (info, signer) = (identity.info(), identity.clone());
    // First, so that nothing is added to the journal that the file would lack.
    store.set_moved(info, true)?;
    let record = move |tx: &mut Tx| tx.append(&signer, None, &IdentityExported {});
    (store.check_no_runs(info))
        .and_then(|()| store.write(Durability::Synced, record).wait())
        .and_then(|_| copy::write(store, Some(info), file, passphrase))
        .or_else(|error| store.set_moved(info, false).and(Err(error)))
}

/// Adds an exported identity to the home, under its own name unless `name` gives another.
pub fn import<T>(
    store: &Store,
    input: impl Read,
    passphrase: &Passphrase,
    name: Option<Name>,
    mut resume: impl Resume<T>,
) -> Result<Imported<T>> {
    let staging = Staging::inside(store.home())?;
    let (staged, contents) = copy::open(input, Kind::Identity, passphrase, &staging)?;
    let [info] = &contents.identities[..] else { return Err(damaged("it does not hold one identity")) };
    let name = choose_name(store, &staged, info, name)?;

    // Before any hub is asked, since this home may reach them through a proxy.
    let (its_settings, is_first) = (staged.settings(&info.name)?, store.identities()?.is_empty());
    match rows::proxy(store)? {
        Some(proxy) if is_first => rows::set_proxy(&staged, proxy)?,
        None if is_first => {}
        None if its_settings.socks5.is_some() => {
            let error = Reason::Usage.error(format!("`{name}` used a SOCKS5 proxy, and this home has none"));
            return Err(error.hint("Run `proxenos config set socks5` first. You can unset it afterwards."));
        }
        _ => rows::transfer(store, &staged, rows::copy_shared_settings)?,
    }
    staged.set_moved(info, false).map_err(damaged)?;
    let resumed = resume(&staged, staged.identity(&info.name).map_err(damaged)?)?;
    // If we are killed before its rows are in, this key must not sign for an earlier state of it.
    staged.set_moved(info, true)?;

    let (arrival, new_name, homes) =
        (info.clone(), name.clone(), [&staging.home, store.home()].map(Path::to_owned));
    rows::transfer(&staged, store, move |from, tx| {
        if is_first {
            rows::copy_shared_settings(from, tx)?;
        }
        rows::replace_identity(from, &arrival, tx, &new_name)?;
        move_files(&arrival, &homes[0], &homes[1])
    })?;
    let info = store.identity_info(&name)?;
    store.set_moved(&info, false)?;
    Ok(Imported { has_other_settings: store.settings(&name)? != its_settings, contents, info, resumed })
}

/// An identity may come back to a home that it has left, unless that would lose records.
fn choose_name(store: &Store, staged: &Store, info: &IdentityInfo, wanted: Option<Name>) -> Result<Name> {
    let known = store.identities()?;
    let Some(here) = known.iter().find(|here| here.id == info.id) else {
        let name = wanted.unwrap_or_else(|| info.name.clone());
        if known.iter().any(|other| other.name == name) {
            let error = Reason::AlreadyExists.error(format!("there is already an identity named `{name}`"));
            return Err(error.hint("Give this one another name with `--as NAME`."));
        }
        return Ok(name);
    };
    let taken = |how| Reason::AlreadyExists.error(format!("this identity is here as `{}`{how}", here.name));
    if !store.has_moved(here) {
        return Err(taken("").hint("One identity lives in one home, and nothing was changed."));
    }
    let arriving = staged.read(|sql| rows::journal_sizes(sql, &info.name))?;
    let is_covered = |(epoch, size)| arriving.get(&epoch).is_some_and(|&arriving| arriving >= size);
    if !store.read(|sql| rows::journal_sizes(sql, &here.name))?.into_iter().all(is_covered) {
        let hint = format!("Import a later export, or run `proxenos restore --in-place --as {}`.", here.name);
        return Err(taken(", with records that the file lacks").hint(hint));
    }
    Ok(here.name.clone())
}

/// Moves the identity's keys and files in, in place of any from an earlier stay.
fn move_files(info: &IdentityInfo, from: &Path, to: &Path) -> Result<()> {
    let (keys, earlier, files) = (copy::keys_of(from, info)?, copy::keys_of(to, info)?, copy::files_of(info));
    let attempt = || -> io::Result<()> {
        [KEYS, FILES].iter().try_for_each(|name| make_private(&to.join(name)))?;
        keys.iter().try_for_each(|key| fs::rename(key.at(from), key.at(to)))?;
        earlier.iter().filter(|key| !keys.contains(key)).try_for_each(|key| fs::remove_file(key.at(to)))?;
        remove_if_there(&to.join(&files))?;
        if from.join(&files).exists() {
            fs::rename(from.join(&files), to.join(&files))?;
        }
        [KEYS, FILES].iter().try_for_each(|name| sync_directory(&to.join(name)))
    };
    attempt().because(Reason::StoreUnavailable, "moving the identity's keys and files into the home")
}

impl Event for IdentityExported {
    fn name(&self) -> &'static str {
        "identity_exported"
    }
}
