//! Changes as a person reads them.

use std::collections::{HashMap, HashSet};
use std::path::{Path, PathBuf};
use std::time::Duration;

use proxenos_proto::words;
use serde::{Serialize, Serializer};
use similar::TextDiff;

use super::apply::Judged;
use super::state::State;
use crate::dir::Dir;
use crate::layer::Layer;

/// A larger file is shown as a binary one is.
const MAX_TEXT_BYTES: u64 = 8 << 20;
/// After this, a longer patch will do.
const PATIENCE: Duration = Duration::from_secs(1);

/// How one path would change. All texts are the program's.
#[derive(Debug, Serialize)]
pub struct Difference {
    /// Where, on the host.
    #[serde(serialize_with = "lossy")]
    pub path: PathBuf,
    /// In what way.
    pub change: Edit,
    /// The path that it had, if it was renamed.
    #[serde(skip_serializing_if = "Option::is_none", serialize_with = "lossy_if_any")]
    pub from: Option<PathBuf>,
    /// The type and permissions of what is there, in octal.
    pub old_mode: Option<String>,
    /// Those of what would be.
    pub new_mode: Option<String>,
    /// Whether the user's own work is in its way.
    pub conflict: bool,
    /// Whether the content changes, but cannot be shown as text.
    pub binary: bool,
    /// The hunks of a unified diff. A link's content is its target.
    pub patch: String,
}

words! {
    /// What happens to a path.
    pub enum Edit {
        /// It is new.
        Added = "added",
        /// Its content, mode or type changes.
        Modified = "modified",
        /// It goes.
        Deleted = "deleted",
        /// It is another file under a new name, unchanged.
        Renamed = "renamed",
    }
}

pub(super) fn describe(layer: &Layer, judged: &[Judged], with_patches: bool) -> Vec<Difference> {
    let is_file = |state: &State| matches!(state, State::File { size: 1.., digest: Some(_), .. });
    let mut deleted: HashMap<&State, Vec<&Path>> = HashMap::new();
    for each in judged
        .iter()
        .rev()
        .filter(|it| it.change.after == State::Absent && is_file(&it.now) && !it.is_conflict)
    {
        deleted.entry(&each.now).or_default().push(each.change.path());
    }
    let added = judged.iter().filter(|each| each.now == State::Absent && !each.is_conflict);
    let origins: HashMap<_, _> = added
        .filter_map(|each| Some((each.change.path(), deleted.get_mut(&each.change.after)?.pop()?)))
        .collect();
    let renamed: HashSet<_> = origins.values().collect();
    // A directory that comes or goes with its files needs no mention of its own.
    let parents: HashSet<_> = judged.iter().filter_map(|each| each.change.path().parent()).collect();

    let describe = |Judged { change, now, is_conflict, .. }: &Judged| {
        let (path, after) = (change.path(), &change.after);
        let from = origins.get(path);
        let edit = match (now, after) {
            _ if from.is_some() => Edit::Renamed,
            (State::Absent, _) => Edit::Added,
            (_, State::Absent) => Edit::Deleted,
            _ => Edit::Modified,
        };
        let is_usual = !matches!(after, State::Directory { mode } if mode & 0o002 != 0);
        if renamed.contains(&path)
            || now == after
            || (edit != Edit::Modified && parents.contains(path) && is_usual && !is_conflict)
        {
            return None;
        }
        let patch = match from.is_some() || now.clone().with_mode(0) == after.clone().with_mode(0) {
            true => Some(String::new()),
            false => text(&layer.host, path, now)
                .zip(text(&layer.upper.dir, path, after))
                .map(|(old, new)| if with_patches { hunks(&old, &new) } else { String::new() }),
        };
        let octal = |state: &State| state.full_mode().map(|mode| format!("{mode:06o}"));
        Some(Difference {
            path: layer.root.join(path),
            change: edit,
            from: from.map(|from| layer.root.join(from)),
            old_mode: octal(if from.is_some() { after } else { now }),
            new_mode: octal(after),
            conflict: *is_conflict,
            binary: patch.is_none(),
            patch: patch.unwrap_or_default(),
        })
    };
    judged.iter().filter_map(describe).collect()
}

/// Only a line feed ends a line, as for `patch`.
fn hunks(old: &str, new: &str) -> String {
    let [old, new] = [old, new].map(|text| text.split_inclusive('\n').collect::<Vec<_>>());
    let mut settings = TextDiff::configure();
    settings.timeout(PATIENCE).newline_terminated(true).diff_slices(&old, &new).unified_diff().to_string()
}

/// A byte that is no UTF-8 is spelled out, or one of them would hide a whole script from its reader.
fn text(dir: &Dir, path: &Path, state: &State) -> Option<String> {
    match state {
        State::File { .. } => {
            let content = dir.read(path, MAX_TEXT_BYTES).ok()?.filter(|content| !content.contains(&0))?;
            Some(
                content
                    .utf8_chunks()
                    .map(|it| format!("{}{}", it.valid(), it.invalid().escape_ascii()))
                    .collect(),
            )
        }
        State::Link(target) => Some(target.to_string_lossy().into()),
        _ => Some(String::new()),
    }
}

fn lossy<S: Serializer>(path: &Path, serializer: S) -> Result<S::Ok, S::Error> {
    serializer.collect_str(&path.display())
}

fn lossy_if_any<S: Serializer>(path: &Option<PathBuf>, serializer: S) -> Result<S::Ok, S::Error> {
    path.as_deref().map(Path::to_string_lossy).serialize(serializer)
}
