//! Putting one home in the place of another, so that at every moment one of them is there, whole.

use std::ffi::OsString;
use std::fs::{self, File};
use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};

use jiff::Timestamp;
use proxenos_proto::{Reason, Result};
use proxenos_store::{Store, make_private, sync_directory};
use rustix::fs::{CWD, RenameFlags, renameat_with};
use rustix::process::{FlockType, fcntl_getlk};

use crate::archive::DATABASE;

/// Old states are kept inside the home, since only that is hidden from every sandbox.
const REPLACED: &str = "replaced";
/// What no backup holds, and so stays as it is.
const CARRIED_OVER: [&str; 7] = ["hub", "homes", "stages", "changes", "images", "vm", REPLACED];

/// `HOME.suffix`. Only a neighbour can be sure to share the home's file system.
pub fn beside(home: &Path, suffix: &str) -> PathBuf {
    let mut name = OsString::from(home.file_name().unwrap_or_default());
    name.push(format!(".{suffix}"));
    home.with_file_name(name)
}

/// Another process that has the home's database open. SQLite holds a shared lock on it for that long.
pub fn user(home: &Path) -> io::Result<Option<i32>> {
    let database = match File::open(home.join(DATABASE)) {
        Err(error) if error.kind() == ErrorKind::NotFound => return Ok(None),
        database => database?,
    };
    let holder = fcntl_getlk(&database, &FlockType::WriteLock.into())?;
    Ok(holder.map(|lock| lock.pid.map_or(0, |pid| pid.as_raw_nonzero().get())))
}

/// Any command leaves a database, which does not count while it has no identity.
pub fn has_state(home: &Path) -> io::Result<bool> {
    const BLANK: [&str; 4] = [DATABASE, "store.db-wal", "store.db-shm", "store.lock"];
    if !home.exists() {
        return Ok(false);
    }
    let names = fs::read_dir(home)?.map(|entry| Ok(entry?.file_name())).collect::<io::Result<Vec<_>>>()?;
    // A database whose keys are lost is still somebody's journal.
    let is_blank = || Store::open(home).and_then(|store| store.identities()).is_ok_and(|all| all.is_empty());
    Ok(!names.is_empty()
        && (names.iter().any(|name| !BLANK.iter().any(|blank| name == blank)) || !is_blank()))
}

/// Makes `new` the home, and returns where the old one is now, if it is to be kept.
pub fn install(new: &Path, home: &Path, keep_old: bool) -> Result<Option<PathBuf>> {
    let moment = Timestamp::now().strftime("%Y%m%dT%H%M%S%.3fZ").to_string();
    // Outside the staging place, which the next restore would clear if this one were killed.
    let other = beside(home, &moment);
    let had_home = exchange(new, &other, home).map_err(|cause| {
        Reason::FileUnwritable
            .error(format!("cannot replace {}: {cause}", home.display()))
            .hint("The home must be on a local file system, and not itself a mount point.")
    })?;
    if !had_home {
        return Ok(None);
    }
    if !keep_old && fs::remove_dir_all(&other).is_ok() {
        return Ok(None);
    }
    // The restore has happened, so the old state is reported wherever it has got to.
    let aside = home.join(REPLACED).join(moment);
    Ok(Some(if set_aside(&other, home, &aside).is_ok() { aside } else { other }))
}

/// Leaves the old home at `other`, and returns whether there was one.
fn exchange(new: &Path, other: &Path, home: &Path) -> io::Result<bool> {
    let had_home = home.exists();
    if had_home {
        renameat_with(CWD, new, CWD, other, RenameFlags::NOREPLACE)?;
        renameat_with(CWD, other, CWD, home, RenameFlags::EXCHANGE)
            .inspect_err(|_| drop(fs::remove_dir_all(other)))?;
    } else {
        fs::rename(new, home)?;
    }
    sync_directory(home).map(|()| had_home)
}

fn set_aside(old: &Path, home: &Path, aside: &Path) -> io::Result<()> {
    for name in CARRIED_OVER.into_iter().filter(|name| old.join(name).symlink_metadata().is_ok()) {
        fs::rename(old.join(name), home.join(name))?;
    }
    make_private(&home.join(REPLACED))?;
    fs::rename(old, aside)
}
