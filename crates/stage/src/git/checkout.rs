//! What each work tree has of its own: its HEAD, its index, and a merge under way.

use std::io;
use std::path::{Path, PathBuf};

use super::config::GitConfig;
use super::index::{self, Index};
use super::refs::{self, MAX_REF_BYTES};
use super::{GitChange, MAX_FILE_BYTES, Plan, Repository, Step};

/// They make the next commit a merge, a cherry-pick or a revert, so they come back only with their index.
const UNDER_WAY: [&str; 4] = ["MERGE_HEAD", "CHERRY_PICK_HEAD", "REVERT_HEAD", "SQUASH_MSG"];
/// They hold ids and messages.
const NOTES: [&str; 6] =
    ["ORIG_HEAD", "FETCH_HEAD", "MERGE_MODE", "MERGE_MSG", "MERGE_AUTOSTASH", "REBASE_HEAD"];
/// Each is all that leads to uncommitted work that git has put away.
const AUTOSTASHES: [&str; 3] = ["rebase-merge/autostash", "rebase-apply/autostash", "MERGE_AUTOSTASH"];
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
        || UNDER_WAY.iter().chain(&["logs/HEAD"]).any(|name| is_staged(&own.path(name)))
        || branch.is_some_and(|branch| is_staged(&common.path(branch)));
    let set_aside = |name: &str, id: &str, plan: &mut Plan| {
        let name = own.at.strip_prefix(&common.at).unwrap_or(&own.at).join(name);
        refs::set_aside(common, &name.to_string_lossy(), id, plan)
    };

    let has_user_moved = (has_moved || is_staged(&own.path("index")))
        && (common.is_wrecked()
            || (layer.changed_on_host(&head)? && ours != theirs)
            || branch.map_or(Ok(false), |branch| refs::is_users_move(common, branch))?);
    for name in AUTOSTASHES.into_iter().filter(|name| has_user_moved || !NOTES.contains(name)) {
        let id = own.staged(&own.path(name), MAX_REF_BYTES).as_deref().and_then(refs::value_of);
        id.map_or(Ok(()), |id| set_aside(name, &id, plan))?;
    }
    if has_user_moved {
        let Some(theirs) = theirs.filter(|theirs| Some(theirs) != ours.as_ref()) else { return Ok(()) };
        if let Some(branch) = theirs.strip_prefix("ref: ") {
            plan.leave_out(
                own,
                &format!("the switch to {branch}"),
                "your HEAD and index stay as you have them",
            );
        }
        return set_aside("HEAD", &theirs, plan);
    }
    if plan_index(common, own, tree, has_moved, plan)? {
        UNDER_WAY.iter().try_for_each(|name| own.plan_plain(name, plan))?;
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

/// Says whether the host ends up with the index that the program saw.
fn plan_index(
    common: &Repository,
    own: &Repository,
    tree: Option<&Path>,
    has_moved: bool,
    plan: &mut Plan,
) -> io::Result<bool> {
    let (layer, path) = (own.layer, own.path("index"));
    let Some(new) = own.staged(&path, MAX_FILE_BYTES) else { return Ok(true) };
    let old = layer.host.read(&path, MAX_FILE_BYTES)?;
    // It must be read as the host's git will read it, so only a new repository's own settings count.
    let config = common.path("config");
    let config = layer.host.read(&config, MAX_FILE_BYTES)?.or_else(|| common.staged(&config, MAX_FILE_BYTES));
    let config = GitConfig::parse(&String::from_utf8_lossy(&config.unwrap_or_default())).unwrap_or_default();
    let hash_bytes = if config.all("extensions", "objectformat").last() == Some("sha256") { 32 } else { 20 };

    let ours = old.as_ref().and_then(|old| index::parse(old, hash_bytes));
    let is_new = |link: &&PathBuf| ours.as_ref().is_none_or(|ours| !ours.gitlinks.contains(*link));
    let can_be_checked = |theirs: &Index| tree.is_some() || !theirs.gitlinks.iter().any(|link| is_new(&link));
    let Some(theirs) = index::parse(&new, hash_bytes).filter(can_be_checked) else {
        plan.leave_out(own, "index", "it is not known to be harmless; `git reset` makes a new one");
        return Ok(false);
    };
    let is_same = ours.as_ref().is_some_and(|ours| ours.digest == theirs.digest);
    // A mere `git status` on the host rewrites the index, and that must not part it from what the program did.
    if !has_moved && layer.changed_on_host(&path)? {
        if is_same || theirs.is_at_rest {
            return Ok(true);
        }
        if !ours.as_ref().is_some_and(|ours| ours.is_at_rest) {
            plan.leave_out(own, "index", "you have staged changes too");
            return Ok(false);
        }
    }
    for link in theirs.gitlinks.iter().filter(is_new) {
        tree.into_iter().for_each(|tree| plan.disarm(layer, &tree.join(link)));
    }
    plan.changes.extend((!is_same).then(|| GitChange::Index { repository: own.name() }));
    plan.write(path, old, Some(new));
    Ok(true)
}
