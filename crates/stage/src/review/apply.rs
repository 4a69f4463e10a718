//! Makes a layer's changes on the host. How far an earlier attempt got is read from the files themselves.

use std::collections::HashSet;
use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use super::OnConflict;
use super::state::State;
use super::survey::Change;
use crate::dir::naming;
use crate::layer::Layer;

/// A change, held against the host as it is now.
pub(super) struct Judged<'a> {
    pub change: &'a Change,
    pub now: State,
    /// Whether the user's own work is in its way.
    pub is_conflict: bool,
    /// Whether it is to be made.
    pub goes_ahead: bool,
}

/// Leaves out what the host already has.
pub(super) fn judge<'a>(
    layer: &Layer,
    changes: &'a [Change],
    on_conflict: OnConflict,
) -> io::Result<Vec<Judged<'a>>> {
    let (mut judged, mut coming) = (Vec::new(), HashSet::new());
    for change in changes {
        let (Change { before, after, .. }, path) = (change, change.path());
        let now = State::of(&layer.host, path)?;
        if now.is(after) && !now.is_closed() {
            continue;
        }
        let is_expected = (now == *before && !change.is_contested)
            || (now.is_directory() && (after.is_directory() || before.is_directory()))
            // A file and a directory cannot take each other's place in one step.
            || (now == State::Absent && before.is_directory() != after.is_directory());
        let parent = path.parent().unwrap_or(path);
        let has_place = coming.contains(parent) || layer.host.is_directory(parent);
        let goes_ahead = has_place && (is_expected || on_conflict == OnConflict::Overwrite);
        if goes_ahead && after.is_directory() {
            coming.insert(path);
        }
        judged.push(Judged { change, now, is_conflict: !(is_expected && has_place), goes_ahead });
    }

    // A directory goes only if all that it holds does.
    let mut going = HashSet::new();
    for each in judged.iter_mut().rev().filter(|each| each.goes_ahead && !each.change.after.is_directory()) {
        let path = each.change.path();
        if each.now.is_directory()
            && !layer.host.list(path)?.iter().all(|entry| going.contains(entry.as_path()))
        {
            (each.goes_ahead, each.is_conflict) = (false, each.change.after != State::Absent);
        } else {
            going.insert(path);
        }
    }
    judged.retain(|each| each.goes_ahead || each.is_conflict);
    Ok(judged)
}

pub(super) fn carry_out(layer: &Layer, judged: &[Judged]) -> io::Result<()> {
    let wanted = || judged.iter().filter(|each| each.goes_ahead);
    let attempt = |each: &Judged, step: fn(&Layer, &Path, &Judged) -> io::Result<()>| {
        step(layer, each.change.path(), each).map_err(naming(&layer.root.join(each.change.path())))
    };
    wanted().try_for_each(|each| attempt(each, open))?;
    wanted().rev().try_for_each(|each| attempt(each, clear))?;
    wanted().try_for_each(|each| attempt(each, make))?;
    // Last, since a directory's mode may forbid writing in it.
    wanted().rev().try_for_each(|each| attempt(each, close))
}

fn open(layer: &Layer, path: &Path, Judged { now, .. }: &Judged) -> io::Result<()> {
    match now {
        State::Directory { mode } if now.is_closed() => set_mode(layer, path, mode | 0o700),
        _ => Ok(()),
    }
}

fn clear(layer: &Layer, path: &Path, Judged { change, now, .. }: &Judged) -> io::Result<()> {
    if change.after == State::Absent || change.after.is_directory() != now.is_directory() {
        layer.host.remove(path)?;
    }
    Ok(())
}

fn make(layer: &Layer, path: &Path, Judged { change, .. }: &Judged) -> io::Result<()> {
    match &change.after {
        State::Absent | State::Other => Ok(()),
        State::Directory { mode } => layer.host.make(path).and_then(|()| set_mode(layer, path, mode | 0o700)),
        State::File { mode, .. } => layer.copy(path, *mode),
        State::Link(target) => {
            let ((parent, name), draft) = (layer.host.parent(path)?, layer.draft());
            parent.remove(&draft)?;
            rustix::fs::symlinkat(target, &parent.0, &draft)?;
            parent.rename(&draft, name)
        }
    }
}

fn close(layer: &Layer, path: &Path, Judged { change, .. }: &Judged) -> io::Result<()> {
    if let State::Directory { mode } = change.after { set_mode(layer, path, mode) } else { Ok(()) }
}

/// A directory keeps the set-group-id and sticky bits that the host gave it.
fn set_mode(layer: &Layer, path: &Path, mode: u32) -> io::Result<()> {
    let kept = layer.host.stat(path)?.map_or(0, |found| found.mode() & 0o7000);
    layer.host.set_mode(path, kept | mode)
}
