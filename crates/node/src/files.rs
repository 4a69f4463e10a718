//! Tasks' files on disk, as the same encrypted chunks that travel. Each task has a directory.

use std::fs::{self, File};
use std::io::{self, Read, Write};
use std::os::unix::fs::{FileExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::time::Duration;

use proxenos_proto::bytes::{Id, Secret};
use proxenos_proto::identity::AgentId;
use proxenos_proto::merkle::Hash;
use proxenos_proto::wire::{Body, CHUNK, FileRef, MAX_FILE, MAX_SEALED_CHUNK};
use proxenos_proto::{Because, Reason, Result};
use proxenos_store::{make_private, sync_directory};
use sha2::{Digest, Sha256};

use crate::random;
use crate::tables::tasks::Head;

/// Where a file waits until an entry names it.
const STAGED: &str = "new";
/// One that nothing has named after this long was left by a command that died.
const STAGED_FOR: Duration = Duration::from_secs(24 * 3600);
const CANNOT_STORE: &str = "cannot store a file";

/// One identity's files.
#[derive(Debug, Clone)]
pub struct Files(PathBuf);

/// One file of a task, whole or in part.
#[derive(Debug, Clone)]
pub struct Blob {
    pub file: FileRef,
    path: PathBuf,
}

impl Files {
    pub(crate) fn new(home: &Path, id: AgentId) -> Files {
        Files(home.join("files").join(id.base32()))
    }

    /// Encrypts `source` into the home, for a message to name. `progress` hears each number of bytes taken.
    pub fn stage(&self, mut source: impl Read, mut progress: impl FnMut(u64)) -> Result<FileRef> {
        let mut file = FileRef { secret: Secret::from(random()?), size: 0, sha256: Hash::ZERO };
        let (path, mut digest, mut chunk) =
            (self.staged(&file), Sha256::new(), Vec::with_capacity(MAX_SEALED_CHUNK));
        let mut copy = || {
            let mut stored = create(&path).because(Reason::StoreUnavailable, CANNOT_STORE)?;
            for index in 0.. {
                chunk.clear();
                let length = source.by_ref().take(CHUNK as u64).read_to_end(&mut chunk);
                let length = length.because(Reason::FileUnreadable, "cannot read the file")?;
                file.size += length as u64;
                if file.size > MAX_FILE {
                    return Err(
                        Reason::FilesTooLarge.error(format!("a file has at most {} GiB", MAX_FILE >> 30))
                    );
                }
                if length > 0 {
                    digest.update(&chunk);
                    FileRef::seal_chunk(&file.secret, index, &mut chunk);
                    stored.write_all(&chunk).because(Reason::StoreUnavailable, CANNOT_STORE)?;
                    progress(length as u64);
                }
                if length < CHUNK {
                    break;
                }
            }
            stored.sync_data().because(Reason::StoreUnavailable, CANNOT_STORE)
        };
        copy().inspect_err(|_| drop(fs::remove_file(&path)))?;
        Ok(FileRef { sha256: Hash(digest.finalize().into()), ..file })
    }

    /// Removes those of the files that no task has taken.
    pub fn unstage<'a>(&self, files: impl IntoIterator<Item = &'a FileRef>) {
        files.into_iter().for_each(|file| drop(fs::remove_file(self.staged(file))));
    }

    /// Moves the files that `body` names to their task.
    pub(crate) fn adopt(&self, head: &Head, body: &Body) -> Result<()> {
        if body.files().next().is_none() {
            return Ok(());
        }
        let directory = self.directory(head);
        let adopt = |file| {
            let Blob { path, .. } = self.blob(head, file);
            // An earlier attempt may have got this far.
            fs::rename(self.staged(file), &path)
                .or_else(|error| if path.exists() { Ok(()) } else { Err(error) })
        };
        make_private(&directory)
            .and_then(|()| body.files().try_for_each(adopt))
            .and_then(|()| sync_directory(&directory))
            .because(Reason::StoreUnavailable, CANNOT_STORE)
    }

    pub(crate) fn blob(&self, head: &Head, file: &FileRef) -> Blob {
        Blob { path: self.directory(head).join(file.blob().to_string()), file: file.clone() }
    }

    pub(crate) fn has_any(&self, head: &Head) -> bool {
        self.directory(head).exists()
    }

    /// Removes all of a task's files.
    pub(crate) fn discard(&self, head: &Head) {
        let _ = fs::remove_dir_all(self.directory(head));
    }

    /// The key ids of the tasks to which no file has come, and from which none has gone, for this long.
    pub(crate) fn untouched_for(&self, time: Duration) -> Vec<Id> {
        let entries = fs::read_dir(&self.0).into_iter().flatten().flatten();
        let old = entries.filter(|entry| is_older(entry, time));
        old.filter_map(|entry| entry.file_name().to_str()?.parse().ok()).collect()
    }

    /// Removes the files of a task that has expired, by the name of its key.
    pub(crate) fn remove(&self, key: Id) -> Result<()> {
        match fs::remove_dir_all(self.0.join(key.to_string())) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(()),
            outcome => outcome.because(Reason::StoreUnavailable, "cannot remove an expired task's files"),
        }
    }

    pub(crate) fn sweep(&self) {
        for entry in fs::read_dir(self.0.join(STAGED)).into_iter().flatten().flatten() {
            if is_older(&entry, STAGED_FOR) {
                let _ = fs::remove_file(entry.path());
            }
        }
    }

    fn staged(&self, file: &FileRef) -> PathBuf {
        self.0.join(STAGED).join(file.blob().to_string())
    }

    fn directory(&self, head: &Head) -> PathBuf {
        self.0.join(head.key_id().to_string())
    }
}

impl Blob {
    /// One encrypted chunk.
    pub fn chunk(&self, index: u32) -> Result<Vec<u8>> {
        let mut chunk = vec![0; self.file.sealed_length(index)];
        let read = File::open(&self.path).and_then(|file| file.read_exact_at(&mut chunk, offset(index)));
        read.map(|()| chunk).because(Reason::FileUnavailable, "cannot read a stored file")
    }

    /// How many chunks are here, from the first on. A crash may have left one that is not whole.
    pub fn chunks_present(&self) -> u32 {
        let is_whole =
            |index| self.chunk(index).and_then(|mut chunk| self.file.open_chunk(index, &mut chunk)).is_ok();
        (0..self.file.chunks()).find(|&index| !is_whole(index)).unwrap_or(self.file.chunks())
    }

    /// Stores an encrypted chunk, if it is the true one.
    pub fn put(&self, index: u32, chunk: &[u8]) -> Result<()> {
        self.file.open_chunk(index, &mut chunk.to_vec())?;
        let stored = create(&self.path).and_then(|file| file.write_all_at(chunk, offset(index)));
        stored.because(Reason::StoreUnavailable, CANNOT_STORE)
    }

    /// Whether it is as long as it should be.
    pub fn is_whole(&self) -> bool {
        let length = self
            .file
            .chunks()
            .checked_sub(1)
            .map_or(0, |last| offset(last) + self.file.sealed_length(last) as u64);
        fs::metadata(&self.path).is_ok_and(|found| found.len() == length)
    }

    pub fn remove(&self) {
        let _ = fs::remove_file(&self.path);
    }

    pub fn sync(&self) -> Result<()> {
        let synced = create(&self.path).and_then(|file| file.sync_data());
        let directory = self.path.parent().unwrap_or(&self.path);
        synced.and_then(|()| sync_directory(directory)).because(Reason::StoreUnavailable, CANNOT_STORE)
    }

    /// Decrypts the file into `out`. After an error, what was written must not be used.
    pub fn copy_to(&self, mut out: impl Write, mut progress: impl FnMut(u64)) -> Result<()> {
        let mut digest = Sha256::new();
        for index in 0..self.file.chunks() {
            let mut chunk = self.chunk(index)?;
            self.file.open_chunk(index, &mut chunk)?;
            digest.update(&chunk);
            out.write_all(&chunk).because(Reason::FileUnwritable, "cannot write the file")?;
            progress(chunk.len() as u64);
        }
        if Hash(digest.finalize().into()) != self.file.sha256 {
            return Err(Reason::FileUnavailable.error("a file does not have the hash that its sender signed"));
        }
        Ok(())
    }
}

fn is_older(entry: &fs::DirEntry, time: Duration) -> bool {
    let age = entry.metadata().and_then(|found| found.modified()).map(|written| written.elapsed());
    matches!(age, Ok(Ok(age)) if age > time)
}

fn offset(index: u32) -> u64 {
    u64::from(index) * MAX_SEALED_CHUNK as u64
}

fn create(path: &Path) -> io::Result<File> {
    make_private(path.parent().unwrap_or(path))?;
    File::options().write(true).create(true).truncate(false).mode(0o600).open(path)
}
