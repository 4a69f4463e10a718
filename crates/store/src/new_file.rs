//! A private file that appears whole or not at all, and never in place of another.

use std::io::{self, Write};
use std::path::{Path, PathBuf};

use proxenos_proto::{Because, Error, Reason, Result};
use tempfile::NamedTempFile;

/// It has mode 0600 and a hidden name until it is kept. Dropping it leaves nothing.
pub struct NewFile {
    draft: NamedTempFile,
    path: PathBuf,
}

impl NewFile {
    /// Fails now if `path` is taken or cannot be written, before any work is spent on it.
    pub fn create(path: &Path) -> Result<NewFile> {
        if path.symlink_metadata().is_ok() {
            return Err(taken(path));
        }
        let draft = tempfile::Builder::new().prefix(".proxenos-").tempfile_in(directory(path));
        let draft = draft.because(Reason::FileUnwritable, format_args!("cannot write {}", path.display()))?;
        Ok(NewFile { draft, path: path.into() })
    }

    /// Gives it its name, durably.
    pub fn keep(self) -> Result<()> {
        let NewFile { draft, path } = self;
        let kept = (draft.as_file().sync_all())
            .and_then(|()| Ok(draft.persist_noclobber(&path)?))
            .and_then(|_| crate::sync_directory(directory(&path)));
        match kept {
            Err(error) if error.kind() == io::ErrorKind::AlreadyExists => Err(taken(&path)),
            kept => kept.because(Reason::FileUnwritable, format_args!("cannot write {}", path.display())),
        }
    }
}

impl Write for NewFile {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.draft.write(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        self.draft.flush()
    }
}

fn directory(path: &Path) -> &Path {
    path.parent().filter(|parent| !parent.as_os_str().is_empty()).unwrap_or(Path::new("."))
}

fn taken(path: &Path) -> Error {
    Reason::AlreadyExists.error(format!("{} exists", path.display()))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn of_two_writers_the_first_to_finish_wins_and_the_other_leaves_nothing() {
        let directory = tempfile::tempdir().unwrap();
        let path = directory.path().join("file");
        let [mut first, second] = [(); 2].map(|()| NewFile::create(&path).unwrap());
        first.write_all(b"first").unwrap();
        assert!(!path.exists());
        first.keep().unwrap();
        assert_eq!(second.keep().unwrap_err().reason, Reason::AlreadyExists);
        assert_eq!(std::fs::read(&path).unwrap(), b"first");
        assert_eq!(directory.path().read_dir().unwrap().count(), 1);
    }
}
