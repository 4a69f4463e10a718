//! A run's changes, while they wait for the user.

mod apply;
mod difference;
mod state;
mod survey;

use std::path::{Path, PathBuf};
use std::{fs, io};

pub use difference::{Difference, Edit};
use proxenos_proto::name::RunId;
use proxenos_proto::{Error, Reason, Result, words};
use proxenos_store::Store;
use rustix::fs::OFlags;
use survey::Survey;

use crate::dir::Dir;
use crate::layer::{Layer, draft_of};
use crate::record::Record;
use crate::stage::failure;
use crate::{GitChange, Returned, Stage, git};

pub(crate) const SURVEYS: &str = "changes.json";
const MAX_NAMED: usize = 10;

/// The changes of one run. Nobody else can apply or discard them while this lasts.
pub struct Review {
    stage: Stage,
    run: RunId,
    surveys: Vec<Survey>,
}

words! {
    /// What to do where the user has changed a path too.
    pub enum OnConflict {
        /// Apply nothing at all.
        Refuse = "refuse",
        /// Apply the rest.
        KeepMine = "keep_mine",
        /// Take the program's version.
        Overwrite = "overwrite",
    }
}

/// What `apply` did.
#[derive(Debug)]
pub struct Applied {
    /// How many paths it changed.
    pub changes: usize,
    /// The paths that stay as the user has them.
    pub kept: Vec<PathBuf>,
    /// What became of git's data.
    pub git: Returned,
}

impl Review {
    /// Takes the changes of `run`.
    pub fn open(store: &Store, run: RunId) -> Result<Review> {
        let stage = Stage::waiting(store, run)?;
        Ok(Review { surveys: surveys_of(&stage).map_err(failure(run))?, stage, run })
    }

    /// What applying would do now, to files and to repositories.
    pub fn differences(&self, with_patches: bool) -> Result<(Vec<Difference>, Vec<GitChange>)> {
        let list = || {
            let layers = self.stage.layers(self.run)?;
            differences(&layers, &self.surveys, with_patches)
        };
        list().map_err(failure(self.run))
    }

    /// The paths that were written but will never be applied, and why.
    pub fn left_out(&self) -> Vec<(PathBuf, String)> {
        let of = |survey: &Survey| {
            survey
                .left_out
                .iter()
                .map(|(path, why)| (survey.root.join(path), why.clone()))
                .collect::<Vec<_>>()
        };
        self.surveys.iter().flat_map(of).collect()
    }

    /// Makes the changes on the host. They stay staged until all are made and on disk.
    pub fn apply(self, store: &Store, on_conflict: OnConflict) -> Result<Applied> {
        let (run, failed) = (self.run, failure(self.run));
        let layers = self.stage.layers(run).map_err(&failed)?;
        let (mut work, mut changes, mut conflicts, mut kept) = (Vec::new(), 0, 0, Vec::new());
        for (layer, survey) in surveyed(&layers, &self.surveys) {
            let judged = apply::judge(layer, &survey.changes, on_conflict).map_err(&failed)?;
            changes += judged.iter().filter(|each| each.goes_ahead).count();
            conflicts += judged.iter().filter(|each| each.is_conflict).count();
            kept.extend(
                judged.iter().filter(|each| !each.goes_ahead).map(|each| layer.root.join(each.change.path())),
            );
            work.push((layer, judged));
        }
        if !kept.is_empty() && on_conflict != OnConflict::KeepMine {
            return Err(conflict(&kept, on_conflict));
        }
        Record::ApplyStarted { changes, conflicts, on_conflict }.write(store, run)?;
        work.iter().try_for_each(|(layer, judged)| apply::carry_out(layer, judged)).map_err(&failed)?;
        let git = git::bring_back(store, run, repositories(&layers, &self.surveys))?;
        remove_drafts(&self.stage, run);
        for layer in &layers {
            let top = layer.host.at(Path::new(""), OFlags::RDONLY);
            top.and_then(rustix::fs::syncfs).map_err(|error| failed(error.into()))?;
        }
        Record::Applied { changes }.write(store, run)?;
        self.stage.remove().map_err(&failed)?;
        Ok(Applied { changes, kept, git })
    }
}

/// Notes what the host has in the place of each change, and returns how many there are.
pub(crate) fn seal(stage: &Stage, layers: &[Layer]) -> io::Result<usize> {
    let trees = layers.iter().filter(|layer| stage.manifest.trees.iter().any(|tree| tree == layer.root));
    let surveys = trees.map(Survey::of).collect::<io::Result<Vec<_>>>()?;
    fs::write(stage.directory.join(SURVEYS), serde_json::to_vec(&surveys)?)?;
    let mut count = surveys.iter().map(|survey| survey.changes.len() + survey.left_out.len()).sum();
    for (layer, at) in repositories(layers, &surveys) {
        count += git::preview(layer, at)?.len();
    }
    Ok(count)
}

/// Removes the half-written files that an interrupted `apply` may have left on the host.
pub(crate) fn remove_drafts(stage: &Stage, run: RunId) {
    for survey in surveys_of(stage).unwrap_or_default() {
        let Ok(host) = Dir::open(&survey.root) else { continue };
        for change in &survey.changes {
            let _ = host.remove(&change.path().with_file_name(draft_of(run)));
        }
    }
}

fn surveys_of(stage: &Stage) -> io::Result<Vec<Survey>> {
    Ok(serde_json::from_slice(&fs::read(stage.directory.join(SURVEYS))?)?)
}

fn differences(
    layers: &[Layer],
    surveys: &[Survey],
    with_patches: bool,
) -> io::Result<(Vec<Difference>, Vec<GitChange>)> {
    let (mut files, mut git) = (Vec::new(), Vec::new());
    for (layer, survey) in surveyed(layers, surveys) {
        let judged = apply::judge(layer, &survey.changes, OnConflict::Refuse)?;
        files.extend(difference::describe(layer, &judged, with_patches));
    }
    for (layer, at) in repositories(layers, surveys) {
        git.extend(git::preview(layer, at)?);
    }
    Ok((files, git))
}

fn surveyed<'a>(
    layers: &'a [Layer],
    surveys: &'a [Survey],
) -> impl Iterator<Item = (&'a Layer<'a>, &'a Survey)> {
    layers.iter().filter_map(|layer| Some((layer, surveys.iter().find(|survey| survey.root == layer.root)?)))
}

/// The git directories within the trees, and then those that are layers themselves.
fn repositories<'a>(
    layers: &'a [Layer],
    surveys: &'a [Survey],
) -> impl Iterator<Item = (&'a Layer<'a>, &'a Path)> {
    let nested = surveyed(layers, surveys)
        .flat_map(|(layer, survey)| survey.repositories.iter().map(move |at| (layer, Path::new(at))));
    let whole =
        layers.iter().filter(|layer| layer.manifest.repositories.iter().any(|root| root == layer.root));
    nested.chain(whole.map(|layer| (layer, Path::new(""))))
}

fn conflict(paths: &[PathBuf], on_conflict: OnConflict) -> Error {
    let mut named: Vec<_> = paths.iter().take(MAX_NAMED).map(|path| path.display().to_string()).collect();
    named.extend((paths.len() > MAX_NAMED).then(|| format!("and {} more", paths.len() - MAX_NAMED)));
    let error = Reason::ChangesConflict
        .error(format!("nothing was applied, since your own changes are in the way of {}", named.join(", ")));
    match on_conflict {
        OnConflict::Overwrite => {
            error.hint("No directory is replaced or made anew for this: mend it, or pass --keep-mine.")
        }
        _ => error,
    }
}
