//! Lists a layer's changes when its run has ended, with what the host had at that time.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use super::state::State;
use crate::git;
use crate::layer::Layer;
use crate::upper::{Entry, Kind};

const PROTECTED: &str = "it is denied or read-only";
const OF_GIT: &str = "it could lead git to run something";
const SPECIAL: &str = "it is a pipe or a socket, lies too deep, or has holes or hard links beyond `disk_mb`";

/// Paths are kept as `OsString`, which can be stored even if it is no text.
#[derive(Default, Serialize, Deserialize)]
pub(super) struct Survey {
    pub root: PathBuf,
    /// Each directory comes before its entries.
    pub changes: Vec<Change>,
    /// The git directories within the tree that were written.
    pub repositories: Vec<OsString>,
    /// What does not come back, and why.
    pub left_out: Vec<(OsString, String)>,
}

#[derive(Serialize, Deserialize)]
pub(super) struct Change {
    path: OsString,
    pub before: State,
    pub after: State,
    /// Whether the host wrote it during the run, so that `before` may not be what the program saw.
    pub is_contested: bool,
}

impl Change {
    pub fn path(&self) -> &Path {
        Path::new(&self.path)
    }
}

impl Survey {
    pub fn of(layer: &Layer) -> io::Result<Survey> {
        let mut survey = Survey { root: layer.root.into(), ..Survey::default() };
        let mut skipped = None::<PathBuf>;
        for (path, entry) in touched(layer)? {
            if skipped.as_ref().is_some_and(|skipped| path.starts_with(skipped)) {
                continue;
            }
            let is_directory = entry.is_some_and(Entry::is_directory);
            if is_directory && path.ends_with(".git") && !layer.is_protected(&path) {
                survey.repositories.push(path.clone().into());
                skipped = Some(path);
            } else if let Some(why) = objection(layer, &path, entry)? {
                survey.left_out.push((path.clone().into(), why.into()));
                skipped = Some(path);
            } else {
                let before = State::of(&layer.host, &path)?;
                let after = entry.map_or(Ok(State::Absent), |entry| {
                    State::of(&layer.upper.dir, &path).map(|state| state.with_mode(entry.mode))
                })?;
                // A closed directory must be opened for what changes in it, and closed again.
                if before != after || before.is_closed() {
                    let is_contested = !before.is_directory()
                        && (layer.changed_on_host(&path)?
                            || (before != State::Absent && may_have_arrived(layer, &path, entry)?));
                    survey.changes.push(Change { path: path.into(), before, after, is_contested });
                }
            }
        }
        Ok(survey)
    }
}

/// Each path that the program wrote, and each of the host's that it removed.
fn touched(layer: &Layer) -> io::Result<BTreeMap<PathBuf, Option<Entry>>> {
    let (mut touched, mut hidden) = (BTreeMap::new(), Vec::new());
    for (path, entry) in layer.upper.below(Path::new("")) {
        touched.insert(path.to_owned(), Some(entry).filter(|entry| entry.kind != Kind::Whiteout));
        if entry.kind != Kind::Merged {
            hidden.push(path.to_owned());
        }
    }
    while let Some(directory) = hidden.pop() {
        for path in layer.host.list(&directory)? {
            touched.entry(path.clone()).or_insert(None);
            hidden.push(path);
        }
    }
    Ok(touched)
}

/// Whether the user may have moved a directory above `path` here during the run, which stamps none of its files.
fn may_have_arrived(layer: &Layer, path: &Path, entry: Option<Entry>) -> io::Result<bool> {
    for (directory, above) in path.ancestors().skip(1).zip(path.ancestors().skip(2)) {
        let Some(found) = layer.host.stat(directory)? else { continue };
        // Saving a file in it sets both times, and a move only one. Before a removal, either will do.
        let is_moved = (found.ctime(), found.ctime_nsec()) != (found.mtime(), found.mtime_nsec());
        if (is_moved || entry.is_none())
            && layer.changed_on_host(directory)?
            && layer.changed_on_host(above)?
        {
            return Ok(true);
        }
    }
    Ok(false)
}

fn objection(layer: &Layer, path: &Path, entry: Option<Entry>) -> io::Result<Option<&'static str>> {
    // A link on the way to a protected path would move it.
    let is_in_the_way =
        !entry.is_some_and(Entry::is_directory) && layer.protected().any(|it| it.starts_with(path));
    let is_link = entry.is_some_and(|entry| entry.kind == Kind::Link);
    Ok(if layer.is_protected(path) || (is_in_the_way && is_link) {
        Some(PROTECTED)
    } else if path.file_name().is_some_and(|name| name.eq_ignore_ascii_case(".git")) {
        let directory = layer.root.join(path.parent().unwrap_or(path));
        let text = layer.upper.dir.read(path, 4096).ok().flatten();
        let is_fine = text.is_some_and(|text| git::leads_to_staged(layer.manifest, &directory, &text));
        (!is_fine || layer.host.is_directory(path)).then_some(OF_GIT)
    } else {
        entry.filter(|entry| entry.kind == Kind::Other).map(|_| SPECIAL)
    })
}
