//! Branches and tags, compared by value: either side may have packed them.

use std::collections::{BTreeMap, BTreeSet};
use std::io;
use std::path::{Path, PathBuf};

use super::{GitChange, MAX_FILE_BYTES, Plan, Repository};
use crate::upper::Kind;

pub(super) const MAX_REF_BYTES: u64 = 4096;
const PACKED: &str = "packed-refs";

/// Each name, and an object's id or `ref: NAME`.
type Refs = BTreeMap<String, String>;

pub(super) fn plan(repository: &Repository, plan: &mut Plan) -> io::Result<()> {
    let (layer, packed_path) = (repository.layer, repository.path(PACKED));
    if layer.upper.kind(&repository.path("refs")).or(layer.upper.kind(&packed_path)).is_none() {
        return Ok(());
    }
    let packed = layer.host.read(&packed_path, MAX_FILE_BYTES)?;
    let (mut ours, mut theirs) =
        (unpack(packed.as_deref()), unpack(repository.seen(&packed_path)?.as_deref()));
    for (name, path) in loose_on_host(repository)? {
        let value = layer.host.read(&path, MAX_REF_BYTES)?.as_deref().and_then(value_of);
        ours.extend(value.clone().map(|value| (name.clone(), value)));
        theirs.extend(value.filter(|_| !layer.upper.covers(&path)).map(|value| (name, value)));
    }
    for (path, _) in layer.upper.below(&repository.path("refs")).filter(|(_, entry)| entry.kind == Kind::File)
    {
        let value = repository.staged(path, MAX_REF_BYTES).as_deref().and_then(value_of);
        theirs.extend(name_of(repository, path).zip(value));
    }

    // A program that has wrecked the repository has not asked for each branch to go.
    let is_whole = repository.seen(&repository.path("HEAD"))?.as_deref().and_then(value_of).is_some();
    let mut removed = BTreeSet::new();
    for (name, old) in ours.iter().filter(|(name, _)| is_whole && !theirs.contains_key(*name)) {
        if !has_moved_on_host(repository, name, old)? {
            removed.insert(name.clone());
        }
    }
    remove(repository, &removed, packed, plan)?;
    for name in &removed {
        plan.changes.push(repository.moved(name, ours.remove(name), None));
    }

    for (name, new) in theirs.iter().filter(|(name, new)| ours.get(*name) != Some(new)) {
        let old = ours.get(name);
        if name.starts_with("refs/replace/") {
            plan.leave_out(repository, name, "it would disguise an object");
        } else if collides(&ours, name)
            || old.map_or(Ok(false), |old| has_moved_on_host(repository, name, old))?
        {
            set_aside(repository, name, new, plan)?;
        } else {
            let path = repository.path(name);
            repository.plan_log(name, name, plan)?;
            plan.write(path.clone(), layer.host.read(&path, MAX_REF_BYTES)?, Some(format!("{new}\n").into()));
            plan.changes.push(repository.moved(name, old.cloned(), Some(new.clone())));
        }
    }
    Ok(())
}

/// Keeps the program's commit under a name of the run's own, unless the host has had it too.
pub(super) fn set_aside(repository: &Repository, name: &str, value: &str, plan: &mut Plan) -> io::Result<()> {
    let log = repository.layer.host.read(&repository.path("logs").join(name), MAX_FILE_BYTES)?;
    if !is_id(value) || column(log.as_deref(), 1).any(|id| id == value.as_bytes()) {
        return Ok(());
    }
    let kept_as = format!("refs/proxenos/{}/{}", repository.layer.run, name.trim_start_matches("refs/"));
    let path = repository.path(&kept_as);
    repository.plan_log(name, &kept_as, plan)?;
    plan.write(
        path.clone(),
        repository.layer.host.read(&path, MAX_REF_BYTES)?,
        Some(format!("{value}\n").into()),
    );
    plan.changes.push(GitChange::SetAside { repository: repository.name(), name: name.into(), kept_as });
    Ok(())
}

/// Whether the host has moved its branch `name` during the run, to somewhere that the program has not.
pub(super) fn is_users_move(repository: &Repository, name: &str) -> io::Result<bool> {
    let (host, path) = (&repository.layer.host, repository.path(name));
    let ours = match host.read(&path, MAX_REF_BYTES)? {
        Some(loose) => value_of(&loose),
        None => unpack(host.read(&repository.path(PACKED), MAX_FILE_BYTES)?.as_deref()).remove(name),
    };
    let theirs = repository.staged(&path, MAX_REF_BYTES).as_deref().and_then(value_of);
    ours.filter(|ours| Some(ours) != theirs.as_ref())
        .map_or(Ok(false), |ours| has_moved_on_host(repository, name, &ours))
}

/// The value in a ref's file, if it is well formed.
pub(super) fn value_of(content: &[u8]) -> Option<String> {
    let value = str::from_utf8(content).ok()?.trim_end();
    (is_id(value) || value.strip_prefix("ref: ").is_some_and(is_name)).then(|| value.into())
}

pub(super) fn is_hex(text: &str) -> bool {
    text.bytes().all(|byte| matches!(byte, b'0'..=b'9' | b'a'..=b'f'))
}

fn is_id(text: &str) -> bool {
    matches!(text.len(), 40 | 64) && is_hex(text)
}

/// As in git-check-ref-format(1), and short enough for a lock beside it.
fn is_name(name: &str) -> bool {
    let is_part =
        |part: &str| (1..=250).contains(&part.len()) && !part.starts_with('.') && !part.ends_with(".lock");
    name.starts_with("refs/")
        && name.len() <= 1024
        && name.split('/').all(is_part)
        && !name.contains("..")
        && !name.contains(|c: char| c.is_control() || " ~^:?*[\\".contains(c))
}

fn name_of(repository: &Repository, path: &Path) -> Option<String> {
    path.strip_prefix(&repository.at).ok()?.to_str().filter(|name| is_name(name)).map(Into::into)
}

fn has_moved_on_host(repository: &Repository, name: &str, value: &str) -> io::Result<bool> {
    let (layer, path) = (repository.layer, repository.path(name));
    if layer.host.stat(&path)?.is_some_and(|found| found.is_file()) {
        return layer.changed_on_host(&path);
    }
    // Packing rewrites the file for all of them. If the program started from this value, it is not news.
    let log = repository.staged(&repository.path("logs").join(name), MAX_FILE_BYTES);
    let was_start = column(log.as_deref(), 0).any(|id| id == value.as_bytes());
    Ok(!was_start && layer.changed_on_host(&repository.path(PACKED))?)
}

/// A reflog's old ids, or its new ones.
fn column(log: Option<&[u8]>, number: usize) -> impl Iterator<Item = &[u8]> {
    let lines = log.unwrap_or_default().split(|byte| *byte == b'\n');
    lines.filter_map(move |line| line.split(|byte| *byte == b' ').nth(number))
}

/// A name cannot be both a ref and a directory of refs.
fn collides(refs: &Refs, name: &str) -> bool {
    let directory = format!("{name}/");
    name.match_indices('/').any(|(end, _)| refs.contains_key(&name[..end]))
        || refs.range(directory.clone()..).next().is_some_and(|(other, _)| other.starts_with(&directory))
}

fn loose_on_host(repository: &Repository) -> io::Result<Vec<(String, PathBuf)>> {
    let (host, mut found) = (&repository.layer.host, Vec::new());
    let mut pending = vec![repository.path("refs")];
    while let Some(path) = pending.pop() {
        pending.extend(host.list(&path)?);
        found.extend(name_of(repository, &path).map(|name| (name, path)));
    }
    Ok(found)
}

fn unpack(packed: Option<&[u8]>) -> Refs {
    let text = String::from_utf8_lossy(packed.unwrap_or_default());
    let entries = text.lines().filter_map(|line| line.split_once(' '));
    entries
        .filter(|(id, name)| is_id(id) && is_name(name))
        .map(|(id, name)| (name.into(), id.into()))
        .collect()
}

fn remove(
    repository: &Repository,
    names: &BTreeSet<String>,
    packed: Option<Vec<u8>>,
    plan: &mut Plan,
) -> io::Result<()> {
    let (mut kept, mut is_removed) = (Vec::new(), false);
    for line in packed.as_deref().unwrap_or_default().split_inclusive(|byte| *byte == b'\n') {
        // A line with `^` belongs to the tag above it.
        if !line.starts_with(b"^") {
            let name = str::from_utf8(line).ok().and_then(|line| line.trim_end().split_once(' '));
            is_removed = name.is_some_and(|(_, name)| names.contains(name));
        }
        kept.extend(line.iter().filter(|_| !is_removed));
    }
    if packed.is_some() {
        plan.write(repository.path(PACKED), packed, Some(kept));
    }
    for path in names.iter().flat_map(|name| [repository.path(name), repository.path("logs").join(name)]) {
        plan.write(path.clone(), repository.layer.host.read(&path, MAX_FILE_BYTES)?, None);
    }
    Ok(())
}
