//! Notices when a mount no longer protects what it was put on.
//!
//! A mount covers a file, not a name. If the host replaces that file, or a missing one appears, the
//! name leads to something uncovered, and the run has to end.

use std::fs::{self, Permissions};
use std::io::ErrorKind;
use std::os::fd::OwnedFd;
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};

use proxenos_proto::{Because, Error, Reason, Result};
use rustix::fs::inotify::{self, CreateFlags, WatchFlags};
use rustix::fs::{Mode, OFlags};
use tokio::io::Interest;
use tokio::io::unix::AsyncFd;

/// The paths to keep an eye on.
#[derive(Default)]
pub(crate) struct Guard {
    watches: Vec<Watch>,
    /// Closing an inotify descriptor takes some 15 ms, so only a policy that denies paths gets one.
    pub wants_alarm: bool,
}

/// Wakes as soon as a directory above a denied path changes.
pub(crate) struct Alarm(Option<AsyncFd<OwnedFd>>);

/// Why a path is watched.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Protection {
    Denied,
    ReadOnly,
}

struct Watch {
    path: PathBuf,
    protection: Protection,
    /// What was there at the start. Holding it keeps its inode number from being used again.
    found: Option<fs::File>,
}

impl Guard {
    /// Watches `path`, and says whether it exists.
    pub fn watch(&mut self, path: &Path, protection: Protection) -> bool {
        let found = rustix::fs::open(path, OFlags::PATH | OFlags::NOFOLLOW | OFlags::CLOEXEC, Mode::empty());
        let exists = found.is_ok();
        self.watches.push(Watch { path: path.into(), protection, found: found.ok().map(Into::into) });
        exists
    }

    /// All that is watched, whether it exists or not.
    pub fn paths(&self) -> impl Iterator<Item = &PathBuf> {
        self.watches.iter().map(|watch| &watch.path)
    }

    /// The first path that is no longer what it was.
    pub fn breach(&self) -> Option<Error> {
        let watch = self.watches.iter().find(|watch| !watch.holds())?;
        let kind = if watch.protection == Protection::Denied { "denied" } else { "read-only" };
        if fs::symlink_metadata(&watch.path).is_err_and(|error| error.kind() == ErrorKind::PermissionDenied) {
            let error = Reason::ProtectionLost
                .error(format!("the {kind} path {} is in a closed directory", watch.path.display()));
            return Some(error.hint("Give the directories above it their permissions back."));
        }
        let change = if watch.found.is_some() { "replaced or removed" } else { "created" };
        Some(
            Reason::ProtectionLost
                .error(format!("the {kind} path {} was {change} during the run", watch.path.display())),
        )
    }

    /// Once nothing runs inside, moves aside what appeared where the host's tools would obey it.
    pub fn disarm(&self) -> Vec<Error> {
        let absent = self
            .watches
            .iter()
            .filter(|watch| watch.protection == Protection::ReadOnly && watch.found.is_none());
        absent.filter(|watch| !watch.holds()).filter_map(|watch| move_aside(&watch.path).err()).collect()
    }

    /// Without one, a breach is found by the next regular check.
    pub fn alarm(&self) -> Alarm {
        let denied = self.watches.iter().filter(|watch| watch.protection == Protection::Denied);
        let changes = self
            .wants_alarm
            .then(|| inotify::init(CreateFlags::CLOEXEC | CreateFlags::NONBLOCK).ok())
            .flatten();
        Alarm(changes.and_then(|changes| {
            let entries = WatchFlags::CREATE | WatchFlags::DELETE | WatchFlags::MOVE;
            for directory in
                denied.filter_map(|watch| watch.path.ancestors().skip(1).find(|above| above.is_dir()))
            {
                inotify::add_watch(&changes, directory, entries).ok()?;
            }
            proxenos_sandbox::watch(changes).ok()
        }))
    }
}

impl Alarm {
    pub async fn rung(&self) {
        let Some(changes) = &self.0 else { return std::future::pending().await };
        let _ = changes
            .async_io(Interest::READABLE, |changes| Ok(rustix::io::read(changes, &mut [0; 4096])?))
            .await;
    }
}

impl Watch {
    fn holds(&self) -> bool {
        let identity = |found: fs::Metadata| (found.dev(), found.ino());
        let then = self.found.as_ref().and_then(|found| found.metadata().ok());
        match fs::symlink_metadata(&self.path) {
            // A program can close a directory to hide what is in it, and open it again, even in a later run.
            Err(error) if error.kind() == ErrorKind::PermissionDenied => false,
            now => now.ok().map(identity) == then.map(identity),
        }
    }
}

fn move_aside(path: &Path) -> Result<()> {
    // The program may have taken its owner's rights away from the directories on the way.
    for directory in path.ancestors().skip(1).collect::<Vec<_>>().into_iter().rev() {
        let needed = if Some(directory) == path.parent() { 0o700 } else { 0o100 };
        if let Some(mode) =
            fs::metadata(directory).ok().map(|found| found.mode()).filter(|mode| mode & needed != needed)
        {
            let _ = fs::set_permissions(directory, Permissions::from_mode(mode | needed));
        }
    }
    let is_there = |path: &Path| fs::symlink_metadata(path).is_ok();
    let mut names = (1..).map(|n| path.with_added_extension(format!("refused-{n}")));
    let Some(aside) = names.find(|aside| !is_there(aside)).filter(|_| is_there(path)) else { return Ok(()) };
    let attempt = format!("cannot move {} aside; remove it before you use git there", path.display());
    fs::rename(path, aside).because(Reason::ProtectionLost, attempt)
}
