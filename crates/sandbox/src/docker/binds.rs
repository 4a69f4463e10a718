//! A spec's mounts, as those that an engine can make.

use std::collections::BTreeMap;
use std::fs::{self, DirBuilder, Permissions};
use std::io;
use std::os::unix::fs::{DirBuilderExt, PermissionsExt};
use std::path::{Path, PathBuf};

use proxenos_proto::{Reason, Result};
use rustix::fs::{CWD, FileType, Stat};

use crate::init::{Step, open_path};
use crate::{Mount, Source};

/// What is mounted at each path.
#[derive(Default)]
pub struct Binds(pub BTreeMap<PathBuf, Bind>);

pub enum Bind {
    Host {
        path: PathBuf,
        writable: bool,
        identity: (u64, u64),
    },
    /// A file that the init needs to start. Nobody else can name it, so it is not checked.
    Own(PathBuf),
    Scratch,
}

impl Binds {
    /// Loose files are made in `staging`. Directories and links are left to the init.
    pub fn plan(mounts: &[Mount], staging: &Path) -> Result<Binds> {
        let mut binds = Binds::default();
        for (serial, Mount { at, source }) in mounts.iter().enumerate() {
            let (fresh, attempt) = (staging.join(serial.to_string()), format!("mount {}", at.display()));
            let (path, writable) = match source {
                Source::Directory | Source::Link(_) | Source::System | Source::Device => continue,
                Source::Scratch => {
                    binds.0.insert(at.clone(), Bind::Scratch);
                    continue;
                }
                Source::Staged { .. } => {
                    return Err(Reason::NotEnforceable.error(format!("Docker cannot stage {}", at.display())));
                }
                Source::Host { path, writable } => (path.clone(), *writable),
                Source::File(content) => (write(fresh, content.as_bytes(), 0o644).step(&attempt)?, false),
                Source::Binary(content) => (write(fresh, content, 0o644).step(&attempt)?, false),
                Source::Hidden => {
                    (binds.shown_at(at).and_then(|(path, _)| cover(&path, fresh)).step(&attempt)?, false)
                }
                Source::Pinned { read_only } => binds
                    .shown_at(at)
                    .map(|(path, writable)| (path, writable && !read_only))
                    .step(&attempt)?,
            };
            let found = inspect(&path).step(&attempt)?;
            if FileType::from_raw_mode(found.st_mode).is_symlink() {
                let message = format!("Docker cannot hold the link {} in place", at.display());
                return Err(Reason::NotEnforceable
                    .error(message)
                    .hint("Use the native backend, or name its target."));
            }
            binds.0.insert(at.clone(), Bind::Host { path, writable, identity: (found.st_dev, found.st_ino) });
        }
        Ok(binds)
    }

    pub fn expected(&self) -> Vec<(PathBuf, (u64, u64))> {
        let expected = |(at, bind): (&PathBuf, &Bind)| match bind {
            Bind::Host { identity, .. } => Some((at.clone(), *identity)),
            _ => None,
        };
        self.0.iter().filter_map(expected).collect()
    }

    /// The host's path that `at` shows so far, and whether it can be written.
    fn shown_at(&self, at: &Path) -> io::Result<(PathBuf, bool)> {
        let nearest =
            at.ancestors().find_map(|above| Some((at.strip_prefix(above).ok()?, self.0.get(above)?)));
        match nearest {
            Some((rest, Bind::Host { path, writable, .. })) => {
                Ok((path.join(rest).components().collect(), *writable))
            }
            _ => Err(io::ErrorKind::NotFound.into()),
        }
    }
}

pub fn write(path: PathBuf, content: &[u8], mode: u32) -> io::Result<PathBuf> {
    fs::write(&path, content)?;
    fs::set_permissions(&path, Permissions::from_mode(mode)).map(|()| path)
}

/// Makes something at `fresh` that can be mounted on `hidden`, and that nobody may open.
fn cover(hidden: &Path, fresh: PathBuf) -> io::Result<PathBuf> {
    if FileType::from_raw_mode(inspect(hidden)?.st_mode).is_dir() {
        DirBuilder::new().mode(0o000).create(&fresh).map(|()| fresh)
    } else {
        write(fresh, b"", 0o000)
    }
}

fn inspect(path: &Path) -> io::Result<Stat> {
    Ok(rustix::fs::fstat(open_path(CWD, path)?)?)
}
