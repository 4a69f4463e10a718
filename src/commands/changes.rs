//! `diff`, `apply` and `discard`, and what is said of a stage when its run has ended.

use std::path::Path;

use proxenos_proto::Result;
use proxenos_proto::name::RunId;
use proxenos_stage::{Applied, Difference, Edit, GitChange, OnConflict, Review, Settled};
use proxenos_store::Store;
use serde_json::json;

use crate::cli::changes::Changes;
use crate::context::Context;
use crate::output;

const MAX_WARNINGS: usize = 10;

pub fn execute(context: &Context, command: Changes) -> Result<()> {
    let store = context.store()?;
    let (Changes::Diff { run, .. } | Changes::Apply { run, .. } | Changes::Discard { run }) = &command;
    let run = store.find_run(run)?.run;
    match command {
        Changes::Diff { names, .. } => diff(context, Review::open(store, run)?, names),
        Changes::Apply { keep_mine: true, .. } => apply(context, run, OnConflict::KeepMine),
        Changes::Apply { overwrite: true, .. } => apply(context, run, OnConflict::Overwrite),
        Changes::Apply { .. } => apply(context, run, OnConflict::Refuse),
        Changes::Discard { .. } => {
            proxenos_stage::discard(store, run)?;
            match context.json {
                true => output::json(&json!({ "run": run, "discarded": true })),
                false => output::line(format_args!("Discarded the changes of run {run}.")),
            }
        }
    }
}

/// Does for interrupted runs what their supervisors would have done.
pub fn settle_abandoned(store: &Store) {
    for (run, outcome) in proxenos_stage::settle_abandoned(store) {
        match outcome {
            Ok(settled) => tell(run, &settled),
            Err(error) => {
                output::warn(&format!("{error}. Mend that, or drop them with `proxenos discard {run}`"))
            }
        }
    }
}

pub fn tell(run: RunId, settled: &Settled) {
    match settled {
        Settled::Returned(returned) => warn_of_surprises(&returned.0),
        Settled::Waiting(0) => output::note(format_args!("proxenos: run {run} changed nothing")),
        Settled::Waiting(_) => output::note(format_args!(
            "proxenos: the changes of run {run} wait for you: `proxenos diff {run}`, then `apply` or `discard`"
        )),
    }
}

fn diff(context: &Context, review: Review, only_names: bool) -> Result<()> {
    let ((files, git), left_out) = (review.differences(!only_names)?, review.left_out());
    // A pager may stay open while the user applies.
    drop(review);
    if context.json {
        let left_out = left_out
            .iter()
            .map(|(path, why)| json!({ "path": path.to_string_lossy(), "change": "left_out", "why": why }));
        files.iter().try_for_each(output::json)?;
        git.iter().try_for_each(output::json)?;
        return left_out.into_iter().try_for_each(|line| output::json(&line));
    }
    for file in &files {
        output::line(heading(file))?;
        output::text(&file.patch)?;
    }
    git.iter().try_for_each(|change| output::line(format_args!("git {change}")))?;
    left_out.iter().try_for_each(|(path, why)| output::line(format_args!("left out {}: {why}", shown(path))))
}

fn heading(file: &Difference) -> String {
    let from = file.from.as_deref().map(|from| format!("{} -> ", shown(from))).unwrap_or_default();
    let mode = match (file.old_mode.as_deref(), file.new_mode.as_deref()) {
        (Some(old), Some(new)) if old != new => Some(format!("mode {old} -> {new}")),
        (_, Some("120000")) => Some("link".into()),
        (_, Some(new)) if file.change == Edit::Added && new != "100644" => Some(format!("mode {new}")),
        _ => None,
    };
    let notes = [
        mode.as_deref(),
        file.binary.then_some("binary"),
        file.conflict.then_some("CONFLICT with your changes"),
    ];
    let notes: String = notes.into_iter().flatten().map(|note| format!(" ({note})")).collect();
    format!("{} {from}{}{notes}", file.change, shown(&file.path))
}

fn apply(context: &Context, run: RunId, on_conflict: OnConflict) -> Result<()> {
    let store = context.store()?;
    let review = Review::open(store, run)?;
    let left_out = review.left_out();
    let Applied { changes, kept, git } = review.apply(store, on_conflict)?;
    if context.json {
        let kept: Vec<_> = kept.iter().map(|path| path.to_string_lossy()).collect();
        let left_out: Vec<_> = left_out.iter().map(|(path, _)| path.to_string_lossy()).collect();
        return output::json(
            &json!({ "run": run, "applied": changes, "kept": kept, "left_out": left_out, "git": git }),
        );
    }
    warn(kept.iter().map(|path| format!("{} stays as you have it", shown(path))));
    warn(left_out.iter().map(|(path, why)| format!("{} is left out: {why}", shown(path))));
    warn_of_surprises(&git.0);
    output::line(format_args!("Applied the changes of run {run}."))
}

fn warn_of_surprises(changes: &[GitChange]) {
    warn(changes.iter().filter(|change| change.is_surprise()).map(ToString::to_string));
}

fn warn(mut warnings: impl Iterator<Item = String>) {
    warnings.by_ref().take(MAX_WARNINGS).for_each(|warning| output::warn(&warning));
    if let more @ 1.. = warnings.count() {
        output::warn(&format!("and {more} more"));
    }
}

/// From the current directory, if it lies below that.
fn shown(path: &Path) -> String {
    let below = std::env::current_dir().ok().and_then(|here| path.strip_prefix(here).ok());
    below.filter(|below| !below.as_os_str().is_empty()).unwrap_or(path).display().to_string()
}
