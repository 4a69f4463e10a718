//! Follows a path on the host, and remembers each link on the way.

use std::fs;
use std::io::ErrorKind;
use std::path::{Component, Path, PathBuf};

use proxenos_proto::{Reason, Result};

/// The kernel's own bound.
const MAX_LINKS: usize = 40;

#[derive(Debug, PartialEq, Eq)]
pub(super) struct Resolved {
    /// The path with no link and no `..` in it. It need not exist.
    pub real: PathBuf,
    /// Where each link is, and its text.
    pub links: Vec<(PathBuf, PathBuf)>,
}

/// `path` must be absolute.
pub(super) fn resolve(path: &Path) -> Result<Resolved> {
    let mut resolved = Resolved { real: PathBuf::new(), links: Vec::new() };
    match resolved.follow(path) {
        Ok(()) => Ok(resolved),
        Err(cause) => Err(Reason::PathRefused.error(format!("cannot follow {}: {cause}", path.display()))),
    }
}

impl Resolved {
    fn follow(&mut self, path: &Path) -> std::io::Result<()> {
        for component in path.components() {
            match component {
                Component::ParentDir => drop(self.real.pop()),
                Component::CurDir => {}
                Component::RootDir | Component::Prefix(_) => self.real.push(component),
                Component::Normal(name) => {
                    self.real.push(name);
                    self.follow_link()?;
                }
            }
        }
        Ok(())
    }

    fn follow_link(&mut self) -> std::io::Result<()> {
        match fs::read_link(&self.real) {
            Ok(_) if self.links.len() == MAX_LINKS => Err(rustix::io::Errno::LOOP.into()),
            Ok(target) => {
                self.links.push((self.real.clone(), target.clone()));
                self.real.pop();
                self.follow(&target)
            }
            Err(error) => match error.kind() {
                // Not a link, not there, or as closed to the program as it is to us.
                ErrorKind::InvalidInput
                | ErrorKind::NotFound
                | ErrorKind::NotADirectory
                | ErrorKind::PermissionDenied => Ok(()),
                _ => Err(error),
            },
        }
    }
}

#[cfg(test)]
mod tests {
    use std::os::unix::fs::symlink;

    use super::*;

    #[test]
    fn dot_dot_applies_after_the_link_as_in_the_kernel() {
        let temporary = tempfile::tempdir().unwrap();
        let root = temporary.path().canonicalize().unwrap();
        fs::create_dir_all(root.join("a/b")).unwrap();
        symlink("a/b", root.join("link")).unwrap();
        let expected =
            Resolved { real: root.join("a/missing"), links: vec![(root.join("link"), "a/b".into())] };
        assert_eq!(resolve(&root.join("link/../missing")), Ok(expected));

        symlink("loop", root.join("loop")).unwrap();
        assert_eq!(resolve(&root.join("loop")).unwrap_err().reason, Reason::PathRefused);
    }
}
