//! The home as files: who can read them, and what they are stored on.

use std::fs::{self, File};
use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use rustix::fs::{Access, IFlags};

use crate::finding::{Check, Finding, flaw, quoted};

/// The directories whose files are keys.
const SECRETS: [&str; 2] = ["keys", "approvers"];
const HUB_KEY: &str = "hub/hub.key";
const LOW_SPACE_MIB: u64 = 256;
/// Less than one large message and the database's log can take.
const NO_SPACE_MIB: u64 = 16;

pub fn examine(home: &Path) -> Vec<Finding> {
    let mut findings = modes(home);
    // A home that is yet to be made will be where its parent is.
    if let Some(place) = home.ancestors().find(|path| path.exists()) {
        if let Some(closed) = unwritable(home, place) {
            findings.retain(|finding| finding.fix.is_some());
            findings.push(closed);
        }
        let unreadable = |check: Check| move |error| check.fail(unreadable(place, &error));
        let found = rustix::fs::statfs(place).map(|found| filesystem(place, found.f_type as u32));
        findings.push(found.map_err(io::Error::from).unwrap_or_else(unreadable(Check::Filesystem)));
        findings.push(space(place).unwrap_or_else(unreadable(Check::Space)));
    }
    findings
}

fn modes(home: &Path) -> Vec<Finding> {
    let mode = match fs::read_dir(home).and_then(|_| fs::metadata(home)) {
        Ok(found) => found.mode() & 0o777,
        Err(error) if error.kind() == io::ErrorKind::NotFound => {
            return vec![Check::Modes.ok(format!("there is no home at {} yet", home.display()))];
        }
        Err(error) => return vec![Check::Modes.fail(unreadable(home, &error))],
    };
    let mut findings = Vec::new();
    if mode & 0o077 != 0 {
        findings.push(Check::Modes.warn(flaw(
            format!("other users could enter {}, whose mode was {mode:04o}", home.display()),
            format!("Find what opened it up. To close it: chmod 700 {}", quoted(home)),
        )));
    }
    let secrets: Vec<_> =
        SECRETS.iter().flat_map(|name| entries(&home.join(name))).chain([home.join(HUB_KEY)]).collect();
    for (path, mode) in secrets.iter().filter_map(|path| Some((path, exposed_mode(path)?))) {
        findings.push(Check::Modes.fail(flaw(
            format!("the key file {} has mode {mode:04o}, so it is refused", path.display()),
            format!("If others may have read it, replace the key. Run: chmod 600 {}", quoted(path)),
        )));
    }
    // As a command under `sudo` leaves them.
    let own = rustix::process::geteuid().as_raw();
    let foreign = |path: &PathBuf| Some(fs::symlink_metadata(path).ok()?.uid()).filter(|&uid| uid != own);
    let all = entries(home).into_iter().filter(|path| !path.ends_with("lost+found")).chain(secrets);
    if let Some((uid, path)) = all.filter_map(|path| Some((foreign(&path)?, path))).next() {
        findings.push(Check::Modes.fail(flaw(
            format!("{} belongs to user {uid}, and you are user {own}", path.display()),
            format!("Act as that user. Or, if the home is yours: sudo chown -R {own} {}", quoted(home)),
        )));
    }
    if findings.is_empty() {
        findings.push(Check::Modes.ok(format!("only you can read {} and its keys", home.display())));
    }
    findings
}

/// `place` is the home, or the directory in which it would be made.
fn unwritable(home: &Path, place: &Path) -> Option<Finding> {
    let store = ["store.db", "store.db-wal", "store.db-shm", "store.lock"].map(|name| home.join(name));
    let mut paths = [place.to_owned()].into_iter().chain(store).filter(|path| path.exists());
    let (error, path) =
        paths.find_map(|path| Some((rustix::fs::access(&path, Access::WRITE_OK).err()?, path)))?;
    Some(Check::Modes.fail(flaw(
        format!("you cannot write to {}: {error}", path.display()),
        format!(
            "Set PROXENOS_HOME to a directory of your own. Or, if it is yours: chmod u+w {}",
            quoted(&path)
        ),
    )))
}

fn exposed_mode(path: &Path) -> Option<u32> {
    let found = fs::metadata(path).ok().filter(fs::Metadata::is_file)?;
    Some(found.mode() & 0o777).filter(|mode| mode & 0o077 != 0)
}

fn entries(directory: &Path) -> Vec<PathBuf> {
    let mut paths: Vec<_> =
        fs::read_dir(directory).into_iter().flatten().flatten().map(|it| it.path()).collect();
    paths.sort();
    paths
}

/// `kind` is a number of `statfs(2)`.
fn filesystem(place: &Path, kind: u32) -> Finding {
    let elsewhere = "Set PROXENOS_HOME to a directory on a local ext4 or XFS disk";
    let copies = |name: &str, other_way: &str| {
        Check::Filesystem.warn(flaw(
            format!(
                "the home is on {name}, which writes to new blocks, so an erased key can stay on the disk"
            ),
            format!("{elsewhere}{other_way}, and keep it out of snapshots."),
        ))
    };
    let remote = |name: &str| {
        Check::Filesystem.fail(flaw(
            format!("the home is on {name}, where the database's log and locks cannot be relied on"),
            format!("{elsewhere}."),
        ))
    };
    match kind {
        0x9123_683e if is_written_in_place(place) => {
            Check::Filesystem.ok("the home is on Btrfs with copy-on-write off; keep it out of snapshots")
        }
        0x9123_683e => copies("Btrfs", ", or to a new, empty one after `chattr +C` on it"),
        0x2fc1_2fc1 => copies("ZFS", ""),
        0xca45_1a4e => copies("bcachefs", ""),
        0xf2f5_2010 => copies("F2FS", ""),
        0x3434 => copies("NILFS", ""),
        0x6969 => remote("NFS"),
        0x517b | 0xfe53_4d42 | 0xff53_4d42 => remote("SMB"),
        0x0102_1997 => remote("9P"),
        0x0102_1994 | 0x8584_58f6 => Check::Filesystem.warn(flaw(
            "the home is in memory, so its keys and journals end when the machine restarts",
            format!("{elsewhere}."),
        )),
        _ => Check::Filesystem.ok("the home is on no copy-on-write, network or memory file system"),
    }
}

/// A directory passes the attribute on only to new files, so the keys that exist are asked too.
fn is_written_in_place(home: &Path) -> bool {
    let has_it = |path: PathBuf| {
        File::open(path)
            .is_ok_and(|file| rustix::fs::ioctl_getflags(file).is_ok_and(|it| it.contains(IFlags::NOCOW)))
    };
    entries(&home.join("keys")).into_iter().chain([home.into()]).all(has_it)
}

fn space(place: &Path) -> io::Result<Finding> {
    let found = rustix::fs::statvfs(place)?;
    let free = found.f_bavail.saturating_mul(found.f_frsize) >> 20;
    let low = flaw(
        format!("only {free} MiB are free for the home, and what cannot be recorded is refused"),
        "Free some space, as with `proxenos image prune` and `proxenos task prune`.",
    );
    Ok(match free {
        // Some file systems have no size to tell.
        _ if found.f_blocks == 0 => Check::Space.ok("the home's file system states no size"),
        ..NO_SPACE_MIB => Check::Space.fail(low),
        NO_SPACE_MIB..LOW_SPACE_MIB => Check::Space.warn(low),
        _ => Check::Space.ok(format!("{:.1} GiB are free for the home", free as f64 / 1024.0)),
    })
}

fn unreadable(path: &Path, error: &io::Error) -> crate::finding::Flaw {
    flaw(format!("cannot read {}: {error}", path.display()), "Set PROXENOS_HOME to a directory of your own.")
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::finding::Level;

    #[test]
    fn network_file_systems_fail_and_those_that_copy_warn() {
        let levels = [0x6969, 0xff53_4d42, 0x0102_1997, 0x2fc1_2fc1, 0xef53]
            .map(|it| filesystem(Path::new("/"), it).level);
        assert_eq!(levels, [Level::Fail, Level::Fail, Level::Fail, Level::Warn, Level::Ok]);
    }
}
