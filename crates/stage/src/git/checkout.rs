//! What each work tree has of its own: its HEAD, its index, and a merge under way.

use std::io;
use std::path::Path;

use super::config::GitConfig;
use super::refs::{self, MAX_REF_BYTES};
use super::{MAX_FILE_BYTES, Plan, Repository, Step, index};

/// They hold ids and messages.
const NOTES: [&str; 8] = [
    "ORIG_HEAD",
    "FETCH_HEAD",
    "MERGE_HEAD",
    "MERGE_MODE",
    "MERGE_MSG",
    "CHERRY_PICK_HEAD",
    "REVERT_HEAD",
    "REBASE_HEAD",
];
/// They hold commands and options for git to go on with.
const SEQUENCES: [&str; 3] = ["rebase-merge", "rebase-apply", "sequencer"];

/// `own` is `common` itself, or its directory for a linked work tree. That has its files in `tree`.
pub(super) fn plan(
    common: &Repository,
    own: &Repository,
    tree: Option<&Path>,
    plan: &mut Plan,
) -> io::Result<()> {
    let (layer, head) = (own.layer, own.path("HEAD"));
    let old = layer.host.read(&head, MAX_REF_BYTES)?;
    let (ours, theirs) = (old.as_deref(), own.staged(&head, MAX_REF_BYTES));
    // With no valid HEAD, git would pass this directory over, and could take the program's files for a repository.
    let (ours, theirs) = (ours.and_then(refs::value_of), theirs.as_deref().and_then(refs::value_of));
    let branch = ours.as_deref().and_then(|head| head.strip_prefix("ref: "));
    let is_staged = |path: &Path| layer.upper.kind(path).is_some();
    let has_moved = theirs.is_some()
        || is_staged(&own.path("logs/HEAD"))
        || branch.is_some_and(|branch| is_staged(&common.path(branch)));

    if has_moved {
        let has_user_moved = (layer.changed_on_host(&head)? && ours != theirs)
            || branch.map_or(Ok(false), |branch| refs::is_users_move(common, branch))?;
        if has_user_moved {
            let name = own.at.strip_prefix(&common.at).unwrap_or(&own.at).join("HEAD");
            return theirs.map_or(Ok(()), |id| refs::set_aside(common, &name.to_string_lossy(), &id, plan));
        }
    }
    // A mere `git status` on the host rewrites the index, and that must not part it from a new commit.
    if has_moved || !layer.changed_on_host(&own.path("index"))? {
        plan_index(common, own, tree, plan)?;
    }
    NOTES.iter().try_for_each(|name| own.plan_plain(name, plan))?;
    for name in SEQUENCES {
        let path = own.path(name);
        if layer.upper.dir.is_directory(&path) {
            plan.leave_out(own, name, "an unfinished rebase or cherry-pick can hold commands");
        } else if layer.upper.covers(&path)
            && layer.host.is_directory(&path)
            && !layer.changed_on_host(&path)?
        {
            plan.steps.push(Step::RemoveTree(path));
        }
    }
    own.plan_log("HEAD", "HEAD", plan)?;
    if let Some(new) = theirs.filter(|theirs| Some(theirs) != ours.as_ref()) {
        plan.write(head, old, Some(format!("{new}\n").into()));
        plan.changes.push(own.moved("HEAD", ours, Some(new)));
    }
    Ok(())
}

fn plan_index(common: &Repository, own: &Repository, tree: Option<&Path>, plan: &mut Plan) -> io::Result<()> {
    let (layer, path) = (own.layer, own.path("index"));
    let Some(new) = own.staged(&path, MAX_FILE_BYTES) else { return Ok(()) };
    let old = layer.host.read(&path, MAX_FILE_BYTES)?;
    // It must be read as the host's git will read it, so only a new repository's own settings count.
    let config = common.path("config");
    let config = layer.host.read(&config, MAX_FILE_BYTES)?.or_else(|| common.staged(&config, MAX_FILE_BYTES));
    let config = GitConfig::parse(&String::from_utf8_lossy(&config.unwrap_or_default())).unwrap_or_default();
    let hash_bytes = if config.all("extensions", "objectformat").last() == Some("sha256") { 32 } else { 20 };

    let links = index::gitlinks(&new, hash_bytes);
    let known = || old.as_ref().and_then(|old| index::gitlinks(old, hash_bytes)).unwrap_or_default();
    let added = links.map(|links| if links.is_empty() { links } else { &links - &known() });
    let Some(added) = added.filter(|added| added.is_empty() || tree.is_some()) else {
        plan.leave_out(own, "index", "it cannot be checked; `git reset` makes a new one");
        return Ok(());
    };
    let nested = tree.into_iter().flat_map(|tree| added.iter().map(|link| tree.join(link)));
    nested.for_each(|directory| plan.disarm(layer, &directory));
    plan.write(path, old, Some(new));
    Ok(())
}
