//! Branches and tags, compared by value: either side may have packed them.

use std::collections::{BTreeMap, BTreeSet, HashSet};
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
    if ["refs", "logs/refs", PACKED].iter().all(|name| layer.upper.kind(&repository.path(name)).is_none()) {
        return Ok(());
    }
    let packed = layer.host.read(&packed_path, MAX_FILE_BYTES)?;
    let seen_packed = repository.seen(&packed_path)?;
    let (mut ours, mut theirs) = (unpack(packed.as_deref()), unpack(seen_packed.as_deref()));
    for (name, path) in loose_on_host(repository)? {
        let value = layer.host.read(&path, MAX_REF_BYTES)?.as_deref().and_then(value_of);
        ours.extend(value.clone().map(|value| (name.clone(), value)));
        theirs.extend(value.filter(|_| !layer.upper.covers(&path)).map(|value| (name, value)));
    }
    for (path, _) in layer.upper.below(&repository.path("refs")).filter(|(_, entry)| entry.kind == Kind::File)
    {
        let Some(name) = name_of(repository, path) else { continue };
        // An empty one, as a power cut leaves it, is no wish to have the host's removed.
        let value = repository.staged(path, MAX_REF_BYTES).as_deref().and_then(value_of).or_else(|| {
            plan.leave_out(repository, &name, "it is damaged");
            ours.get(&name).cloned()
        });
        theirs.extend(value.map(|value| (name, value)));
    }

    // A program that has wrecked the repository has not asked for each branch to go. Git empties this list to
    // its heading, and never removes it.
    let is_whole = repository.seen(&repository.path("HEAD"))?.as_deref().and_then(value_of).is_some()
        && (!layer.upper.covers(&packed_path) || seen_packed.is_some_and(|list| list.ends_with(b"\n")));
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

    for (name, new) in &theirs {
        let old = ours.get(name);
        if old == Some(new) {
            // The stashes below the first are only in its log.
            repository.plan_log(name, name, plan)?;
        } else if name.starts_with("refs/replace/") {
            plan.leave_out(repository, name, "it would disguise an object");
        } else if collides(&ours, name)
            || old.map_or(Ok(false), |old| has_moved_on_host(repository, name, old))?
        {
            set_aside(repository, name, new, plan)?;
        } else {
            let path = repository.path(name);
            plan.write(path.clone(), layer.host.read(&path, MAX_REF_BYTES)?, Some(format!("{new}\n").into()));
            // Second, or after an interruption the log would say that the host has had this commit.
            repository.plan_log(name, name, plan)?;
            plan.changes.push(repository.moved(name, old.cloned(), Some(new.clone())));
        }
    }
    Ok(())
}

/// Keeps the program's commit under a name of the run's own, unless the host has had it too.
pub(super) fn set_aside(repository: &Repository, name: &str, value: &str, plan: &mut Plan) -> io::Result<()> {
    let log = repository.layer.host.read(&repository.path("logs").join(name), MAX_FILE_BYTES)?;
    if !is_id(value) || reached(log.as_deref()).any(|id| id == value.as_bytes()) {
        return Ok(());
    }
    let under_run = |name: &str| format!("refs/proxenos/{}/{name}", repository.layer.run);
    // A work tree may have a name that no ref can.
    let kept_as = Some(under_run(name.trim_start_matches("refs/")))
        .filter(|name| is_name(name))
        .unwrap_or_else(|| under_run(value));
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
    let theirs = match repository.staged(&path, MAX_REF_BYTES) {
        Some(loose) => value_of(&loose),
        None if repository.layer.upper.covers(&path) => {
            unpack(repository.seen(&repository.path(PACKED))?.as_deref()).remove(name)
        }
        None => None,
    };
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

pub(super) fn is_id(text: &str) -> bool {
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

/// Whether the host's `value` of `name` may be one that the program has not built on.
fn has_moved_on_host(repository: &Repository, name: &str, value: &str) -> io::Result<bool> {
    let (layer, path, log) = (repository.layer, repository.path(name), repository.path("logs").join(name));
    if repository.is_wrecked() {
        return Ok(true);
    }
    if layer.host.stat(&path)?.is_some_and(|found| found.is_file()) {
        return layer.changed_on_host(&path);
    }
    if !layer.changed_on_host(&repository.path(PACKED))? {
        return Ok(false);
    }
    // Packing rewrites the file for all of them, so the logs must tell.
    let (ours, theirs) =
        (layer.host.read(&log, MAX_FILE_BYTES)?.unwrap_or_default(), repository.staged(&log, MAX_FILE_BYTES));
    let known: HashSet<_> = ours.split(|byte| *byte == b'\n').collect();
    let mut added = theirs
        .as_deref()
        .unwrap_or_default()
        .split(|byte| *byte == b'\n')
        .filter(|line| !known.contains(line));
    let was_start = added.any(|line| line.starts_with(value.as_bytes()));
    Ok(!was_start && reached_at(&ours, value).is_none_or(|second| second >= layer.began.0))
}

/// When a reflog's last entry was made, if that led to `value`. It reads `OLD NEW NAME <ADDRESS> SECOND ZONE`.
fn reached_at(log: &[u8], value: &str) -> Option<i64> {
    let log = String::from_utf8_lossy(log);
    let entry = log.lines().next_back()?.split('\t').next()?;
    entry.rsplit(' ').nth(1).filter(|_| entry.split(' ').nth(1) == Some(value))?.parse().ok()
}

/// The ids that a reflog's entries led to.
fn reached(log: Option<&[u8]>) -> impl Iterator<Item = &[u8]> {
    let lines = log.unwrap_or_default().split(|byte| *byte == b'\n');
    lines.filter_map(|line| line.split(|byte| *byte == b' ').nth(1))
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
