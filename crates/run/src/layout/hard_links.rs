//! Finds the other names of denied files. A mount covers one name, and a hard link is another.

use std::collections::HashSet;
use std::fs::Metadata;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use proxenos_proto::{Reason, Result};
use walkdir::WalkDir;

const MAX_FILES: usize = 1_000_000;
const MAX_NAMES: usize = 256;

/// The files in `shared` that are one of the files in `denied` under another name.
///
/// `shared` is searched only if a denied file has more than one name, which is rare.
pub(super) fn other_names<'a>(
    denied: &[PathBuf],
    shared: impl Iterator<Item = &'a PathBuf>,
) -> Result<Vec<PathBuf>> {
    let mut wanted = HashSet::new();
    each_linked_file(denied.iter(), |_, file| wanted.extend([(file.dev(), file.ino())]))?;
    let mut names = Vec::new();
    if !wanted.is_empty() {
        each_linked_file(shared, |path, file| {
            if wanted.contains(&(file.dev(), file.ino()))
                && !denied.iter().any(|denied| path.starts_with(denied))
            {
                names.push(path.to_owned());
            }
        })?;
    }
    if names.len() > MAX_NAMES {
        let message =
            format!("the denied files have over {MAX_NAMES} hard links, such as {}", names[0].display());
        return Err(Reason::PathRefused.error(message).hint("Deny the directory that holds those too."));
    }
    Ok(names)
}

fn each_linked_file<'a>(
    roots: impl Iterator<Item = &'a PathBuf>,
    mut each: impl FnMut(&Path, Metadata),
) -> Result<()> {
    for root in roots {
        let files = WalkDir::new(root).into_iter().flatten().filter(|entry| entry.file_type().is_file());
        for (seen, entry) in files.enumerate() {
            if seen == MAX_FILES {
                let message = format!(
                    "{} has over {MAX_FILES} files, too many to search for hard links",
                    root.display()
                );
                return Err(Reason::PathRefused.error(message).hint("Share or deny a narrower path."));
            }
            if let Some(file) = entry.metadata().ok().filter(|file| file.nlink() > 1) {
                each(entry.path(), file);
            }
        }
    }
    Ok(())
}
