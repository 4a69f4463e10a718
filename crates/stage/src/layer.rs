//! One staged directory: the host's side, and the program's.

use std::fs::Permissions;
use std::io;
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};

use proxenos_proto::name::RunId;

use crate::Manifest;
use crate::dir::Dir;
use crate::upper::Upper;

pub(crate) struct Layer<'a> {
    /// Where the host has it. Other paths start here.
    pub root: &'a Path,
    pub host: Dir,
    pub upper: Upper,
    pub manifest: &'a Manifest,
    pub run: RunId,
    /// When the run began, by the clock that stamps files.
    pub began: (i64, i64),
}

impl Layer<'_> {
    /// Whether the host's `path` was written since the run began. The program cannot have done it.
    pub fn changed_on_host(&self, path: &Path) -> io::Result<bool> {
        Ok(self.host.stat(path)?.is_some_and(|found| (found.ctime(), found.ctime_nsec()) > self.began))
    }

    /// Whether `path` is part of something that the program was not to change.
    pub fn is_protected(&self, path: &Path) -> bool {
        self.protected().any(|protected| path.starts_with(protected))
    }

    pub fn protected(&self) -> impl Iterator<Item = &Path> {
        self.manifest.protected.iter().filter_map(|path| path.strip_prefix(self.root).ok())
    }

    /// The name under which a file is written, before it is moved into place. A second attempt finds it again.
    pub fn draft(&self) -> PathBuf {
        draft_of(self.run)
    }

    /// Puts the program's file in the place of the host's, all at once.
    pub fn copy(&self, path: &Path, mode: u32) -> io::Result<()> {
        let ((parent, name), draft) = (self.host.parent(path)?, self.draft());
        let (mut source, mut copy) = (self.upper.dir.file(path)?, parent.create(&draft, 0o600)?);
        let copied = io::copy(&mut source, &mut copy)
            .and_then(|_| copy.set_permissions(Permissions::from_mode(mode)))
            .and_then(|()| copy.set_modified(source.metadata()?.modified()?))
            .and_then(|()| parent.rename(&draft, name));
        copied.inspect_err(|_| _ = parent.remove(&draft))
    }
}

pub(crate) fn draft_of(run: RunId) -> PathBuf {
    format!(".proxenos-{run}").into()
}
