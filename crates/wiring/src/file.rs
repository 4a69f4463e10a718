//! Reading a settings file, and replacing it in one step unless another program was quicker.

use std::fs::{self, DirBuilder, File, Metadata};
use std::io::{self, ErrorKind, Read, Write};
use std::os::unix::fs::{DirBuilderExt, MetadataExt, fchown};
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use proxenos_proto::{Because, Reason, Result};
use rustix::fs::{CWD, RenameFlags, renameat_with};
use tempfile::NamedTempFile;

/// Claude Code keeps history in its file, which can reach tens of megabytes.
pub const MAX_BYTES: u64 = 64 << 20;
const TEMPORARY: &str = ".proxenos-";
/// As many as Linux follows.
const MAX_LINKS: usize = 40;
/// Claude Code takes a lock that has not been touched for this long as abandoned.
const LOCK_LIFE: Duration = Duration::from_secs(10);

/// A file as it was at one moment.
pub struct Settings {
    pub path: PathBuf,
    /// Where `path` leads. Replacing this leaves links as they are.
    target: PathBuf,
    found: Option<(String, Metadata)>,
}

#[derive(Debug, PartialEq, Eq)]
pub enum Written {
    Done,
    /// The file is no longer what was read, and stays as the other program left it.
    Overtaken,
}

impl Settings {
    pub fn read(path: &Path) -> Result<Settings> {
        let name = path.display();
        let target = follow(path);
        let found = read(&target).because(Reason::FileUnreadable, format_args!("cannot read {name}"))?;
        let as_text = |(bytes, metadata): (Vec<u8>, Metadata)| {
            if bytes.len() as u64 > MAX_BYTES {
                return Err(Reason::SettingsInvalid.error(format!("{name} is over {} MiB", MAX_BYTES >> 20)));
            }
            String::from_utf8(bytes).map(|text| (text, metadata)).map_err(|error| {
                let line = error.as_bytes()[..error.utf8_error().valid_up_to()].split(|byte| *byte == b'\n');
                Reason::SettingsInvalid.error(format!("{name}:{}: this is not UTF-8", line.count()))
            })
        };
        Ok(Settings { path: path.into(), target, found: found.map(as_text).transpose()? })
    }

    /// `None` if there is no file.
    pub fn content(&self) -> Option<&str> {
        self.found.as_ref().map(|(text, _)| text.as_str())
    }

    pub fn text(&self) -> &str {
        self.content().unwrap_or_default()
    }

    /// Writes `text`, or deletes the file if there is none, while holding the agent's `lock`.
    pub fn replace(&self, text: Option<&str>, lock: Option<PathBuf>) -> Result<Written> {
        let attempt = || {
            let directory = make_directory_of(&self.target)?;
            let draft = text.map(|text| self.draft(directory, text)).transpose()?;
            let _lock = lock.map(Lock::take).transpose()?;
            if !holds(&self.target, self.content())? {
                return Ok(Written::Overtaken);
            }
            let written = match draft.zip(text) {
                Some((draft, text)) => self.put(draft, text)?,
                None => self.delete(directory)?,
            };
            File::open(directory)?.sync_all().map(|()| written)
        };
        attempt().because(Reason::FileUnwritable, format_args!("cannot write {}", self.path.display()))
    }

    /// `text` on disk, with the file's owner and mode. A new file is private.
    fn draft(&self, directory: &Path, text: &str) -> io::Result<NamedTempFile> {
        let mut draft = NamedTempFile::with_prefix_in(TEMPORARY, directory)?;
        draft.write_all(text.as_bytes())?;
        if let Some((_, metadata)) = &self.found {
            // A rename would succeed, against the user's evident wish.
            if metadata.permissions().readonly() {
                return Err(io::Error::other("it is read-only"));
            }
            fchown(&draft, Some(metadata.uid()), Some(metadata.gid()))
                .map_err(|error| io::Error::other(format!("its owner cannot be kept: {error}")))?;
            draft.as_file().set_permissions(metadata.permissions())?;
        }
        draft.as_file().sync_all().map(|()| draft)
    }

    /// Swaps the draft with the file, which shows what was replaced: a rename would hide a last change.
    fn put(&self, draft: NamedTempFile, text: &str) -> io::Result<Written> {
        if self.found.is_none() {
            return match draft.persist_noclobber(&self.target) {
                Ok(_) => Ok(Written::Done),
                Err(failure) if failure.error.kind() == ErrorKind::AlreadyExists => Ok(Written::Overtaken),
                Err(failure) => Err(failure.error),
            };
        }
        let swap = || renameat_with(CWD, draft.path(), CWD, &self.target, RenameFlags::EXCHANGE);
        if swap().is_err() {
            // Not every file system can swap. Any other cause shows again here.
            return Ok(draft.persist(&self.target).map(|_| Written::Done)?);
        }
        let displaced_is = |text| holds(draft.path(), text).unwrap_or(false);
        if displaced_is(self.content()) {
            return Ok(Written::Done);
        }
        if swap().is_ok() && displaced_is(Some(text)) {
            return Ok(Written::Overtaken);
        }
        keep(draft)
    }

    /// Moves the file aside first, for the same reason.
    fn delete(&self, directory: &Path) -> io::Result<Written> {
        let aside = NamedTempFile::with_prefix_in(TEMPORARY, directory)?;
        fs::rename(&self.target, &aside)?;
        if holds(aside.path(), self.content()).unwrap_or(false) {
            return Ok(Written::Done);
        }
        aside
            .persist_noclobber(&self.target)
            .map(|_| Written::Overtaken)
            .or_else(|failure| keep(failure.file))
    }
}

/// A directory whose existence keeps the agent from saving.
struct Lock(Option<PathBuf>);

impl Lock {
    fn take(path: PathBuf) -> io::Result<Lock> {
        let start = Instant::now();
        loop {
            match fs::create_dir(&path) {
                Err(error) if error.kind() == ErrorKind::AlreadyExists => {}
                made => return made.map(|()| Lock(Some(path))),
            }
            let age = path.metadata().ok().and_then(|lock| lock.modified().ok()?.elapsed().ok());
            if age.is_some_and(|age| age > LOCK_LIFE) {
                return Ok(Lock(None));
            }
            if start.elapsed() > 2 * LOCK_LIFE {
                return Err(io::Error::other(format!("another program holds {}", path.display())));
            }
            std::thread::sleep(Duration::from_millis(20));
        }
    }
}

impl Drop for Lock {
    fn drop(&mut self) {
        // If this fails, the lock expires.
        let _ = self.0.take().map(fs::remove_dir);
    }
}

/// Returns the directory that `file` is in. What is missing of it is made private.
pub fn make_directory_of(file: &Path) -> io::Result<&Path> {
    let directory = file.parent().ok_or(ErrorKind::IsADirectory)?;
    DirBuilder::new().recursive(true).mode(0o700).create(directory).map(|()| directory)
}

/// Fails, leaving on disk what another program wrote and what could not be put back.
fn keep(theirs: NamedTempFile) -> io::Result<Written> {
    let (_, kept) = theirs.keep()?;
    Err(io::Error::other(format!("another program wrote it too; that version is {}", kept.display())))
}

/// Unlike `canonicalize`, this follows a link to a file that is yet to be made.
fn follow(path: &Path) -> PathBuf {
    let next = |link: &PathBuf| Some(link.parent()?.join(link.read_link().ok()?));
    std::iter::successors(Some(path.into()), next).take(MAX_LINKS).last().unwrap_or_default()
}

/// Reads up to one byte more than is allowed.
fn read(path: &Path) -> io::Result<Option<(Vec<u8>, Metadata)>> {
    let attempt = || {
        // Asked first, because opening a FIFO would wait.
        let metadata = path.metadata()?;
        if !metadata.is_file() {
            return Err(io::Error::other("it is not a regular file"));
        }
        let mut bytes = Vec::new();
        File::open(path)?.take(MAX_BYTES + 1).read_to_end(&mut bytes).map(|_| (bytes, metadata))
    };
    match attempt() {
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
        found => found.map(Some),
    }
}

fn holds(path: &Path, text: Option<&str>) -> io::Result<bool> {
    Ok(read(path)?.as_ref().map(|(bytes, _)| bytes.as_slice()) == text.map(str::as_bytes))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_change_after_the_last_look_is_put_back() {
        for before in [None, Some("read")] {
            let directory = tempfile::tempdir().unwrap();
            let path = directory.path().join("settings");
            before.inspect(|text| fs::write(&path, text).unwrap());
            let settings = Settings::read(&path).unwrap();
            let draft = settings.draft(directory.path(), "ours").unwrap();
            fs::write(&path, "theirs").unwrap();
            assert_eq!(settings.put(draft, "ours").unwrap(), Written::Overtaken);
            assert_eq!(settings.delete(directory.path()).unwrap(), Written::Overtaken);
            assert_eq!(settings.replace(None, None).unwrap(), Written::Overtaken);
            assert_eq!(fs::read_to_string(path).unwrap(), "theirs");
            assert_eq!(fs::read_dir(&directory).unwrap().count(), 1);
        }
    }

    #[test]
    fn a_lock_is_held_until_dropped_and_an_abandoned_one_is_passed() {
        let directory = tempfile::tempdir().unwrap();
        let path = directory.path().join("lock");
        let lock = Lock::take(path.clone()).unwrap();
        File::open(&path).unwrap().set_modified(std::time::UNIX_EPOCH).unwrap();
        drop(Lock::take(path.clone()).unwrap());
        assert!(path.is_dir());
        drop(lock);
        assert!(!path.exists());
    }
}
