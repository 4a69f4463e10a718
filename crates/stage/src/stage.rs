//! A run's stage on disk, from its making to its removal.
//!
//! It is `stages/new-*` until its run has an id, then `stages/RUN`, and `changes/RUN` while it waits for review.
//! Whoever works on it holds its lock, so one in `stages` that can be locked has lost its supervisor.

use std::fs::{self, DirBuilder, File, Permissions};
use std::io::{self, ErrorKind};
use std::os::unix::fs::{DirBuilderExt, MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};
use std::time::Duration;

use proxenos_proto::name::RunId;
use proxenos_proto::version::V1;
use proxenos_proto::{Because, Error, Reason, Result};
use proxenos_store::{Store, make_private};
use serde::{Deserialize, Serialize};

use crate::dir::{Dir, naming, remove_tree};
use crate::layer::Layer;
use crate::record::Record;
use crate::upper::Upper;
use crate::{Meter, Returned, git, review};

const ACTIVE: &str = "stages";
const WAITING: &str = "changes";
const MAX_NAMED: usize = 10;
const MANIFEST: &str = "manifest.json";
/// A stage is made and then locked. One that is younger than this may be between the two.
const CLAIM_TIME: Duration = Duration::from_secs(60);

/// What is staged. All paths are absolute, and hold no link.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct Manifest {
    /// The directories under review. If there is one, nothing comes back until it is applied.
    pub trees: Vec<PathBuf>,
    /// The git directories.
    pub repositories: Vec<PathBuf>,
    /// All that the program can write, staged or not.
    pub writable: Vec<PathBuf>,
    /// What it must not change or create within those.
    pub protected: Vec<PathBuf>,
    /// The directories of the submodules that are not checked out.
    pub vacant: Vec<PathBuf>,
    /// How much may be staged.
    pub max_bytes: u64,
}

/// The manifest as it is stored. Its version is that of all the stage's files.
#[derive(Serialize, Deserialize)]
struct Stored<M> {
    v: V1,
    #[serde(flatten)]
    manifest: M,
}

/// The upper layers of one run, locked.
pub struct Stage {
    pub(crate) directory: PathBuf,
    pub(crate) manifest: Manifest,
    run: Option<RunId>,
    _lock: File,
}

/// What became of a stage when its run ended.
#[derive(Debug)]
pub enum Settled {
    /// Git's data is back on the host.
    Returned(Returned),
    /// This many changes wait for review.
    Waiting(usize),
}

impl Manifest {
    /// Each staged directory.
    pub fn roots(&self) -> impl Iterator<Item = &PathBuf> {
        self.trees.iter().chain(&self.repositories)
    }
}

impl Stage {
    /// Makes one in the home `state`. This looks at nothing inside the staged directories.
    pub fn create(state: &Path, manifest: Manifest) -> Result<Stage> {
        let name = format!("new-{:x}", u64::from_ne_bytes(proxenos_store::random()?));
        let create = || -> io::Result<_> {
            let directory = state.canonicalize()?.join(ACTIVE).join(name);
            make_private(&directory)?;
            let stage = Stage { _lock: lock(&directory)?, directory, manifest, run: None };
            for (root, upper, work) in stage.overlays() {
                [&upper, &work]
                    .into_iter()
                    .try_for_each(|made| DirBuilder::new().mode(0o700).create(made))?;
                // The overlay's top has the mode of its upper layer.
                fs::set_permissions(upper, fs::metadata(root)?.permissions())?;
            }
            let stored = Stored { v: V1, manifest: &stage.manifest };
            fs::write(stage.directory.join(MANIFEST), serde_json::to_vec(&stored)?)?;
            Ok(stage)
        };
        create().because(Reason::StageFailed, "cannot make the run's stage")
    }

    /// Each staged directory, with its overlay's upper and work directories.
    pub fn overlays(&self) -> impl Iterator<Item = (&Path, PathBuf, PathBuf)> {
        self.manifest.roots().enumerate().map(|(number, root)| {
            let [upper, work] = ["upper", "work"].map(|part| self.directory.join(format!("{part}-{number}")));
            (root.as_path(), upper, work)
        })
    }

    /// Makes it the stage of `run`, which is recorded and about to start. From now on it outlives this value.
    pub fn assign(&mut self, run: RunId) -> Result<()> {
        let named = self.directory.with_file_name(run.to_string());
        fs::rename(&self.directory, &named).because(Reason::StageFailed, "cannot name the run's stage")?;
        (self.directory, self.run) = (named, Some(run));
        Ok(())
    }

    /// What measures it, once it has its run.
    pub fn meter(&self) -> Meter {
        let layers = self.overlays().map(|(root, upper, _)| (root.into(), upper)).collect();
        Meter { layers, max_bytes: self.manifest.max_bytes }
    }

    /// Once nothing runs inside, brings git's data back, or sets all aside for review. After an error the stage
    /// is kept, and [`settle_abandoned`] tries again.
    pub fn settle(self, store: &Store) -> Result<Settled> {
        let Some(run) = self.run else { return Ok(Settled::Returned(Returned::default())) };
        let layers = self.layers(run).map_err(failure(run))?;
        if self.manifest.trees.is_empty() {
            let returned = git::bring_back(store, run, layers.iter().map(|layer| (layer, Path::new(""))))?;
            self.remove().map_err(failure(run))?;
            return Ok(Settled::Returned(returned));
        }
        let changes = review::seal(&self, &layers).map_err(failure(run))?;
        if changes == 0 {
            self.remove().map_err(failure(run))?;
        } else {
            self.sync(&layers).map_err(failure(run))?;
            Record::Staged { changes }.write(store, run)?;
            let waiting = store.home().join(WAITING);
            let moved = make_private(&waiting)
                .and_then(|()| fs::rename(&self.directory, waiting.join(run.to_string())));
            moved.map_err(failure(run))?;
        }
        Ok(Settled::Waiting(changes))
    }

    /// The stage of `run` that waits for review.
    pub(crate) fn waiting(store: &Store, run: RunId) -> Result<Stage> {
        Stage::find(store, run, &[WAITING])
    }

    /// The layers, in the manifest's order.
    pub(crate) fn layers(&self, run: RunId) -> io::Result<Vec<Layer<'_>>> {
        let stamp = fs::metadata(self.directory.join(MANIFEST))?;
        let (began, manifest) = ((stamp.mtime(), stamp.mtime_nsec()), &self.manifest);
        let mut layers = Vec::new();
        for (root, upper, _) in self.overlays() {
            fs::set_permissions(&upper, Permissions::from_mode(0o700))?;
            let upper = Upper::scan(Dir::open(&upper)?, manifest.max_bytes)?;
            match Dir::open(root) {
                Ok(host) => layers.push(Layer { root, host, upper, manifest, run, began }),
                // The user may remove what the program left alone.
                Err(_) if upper.below(Path::new("")).next().is_none() => {}
                Err(error) => return Err(naming(root)(error)),
            }
        }
        Ok(layers)
    }

    pub(crate) fn remove(&self) -> io::Result<()> {
        remove(&self.directory)
    }

    /// What waits may wait long, and nothing else has it.
    fn sync(&self, layers: &[Layer]) -> io::Result<()> {
        layers.iter().try_for_each(|layer| layer.upper.sync())?;
        Dir::open(&self.directory)?.sync(&[MANIFEST, review::SURVEYS, ""])
    }

    fn find(store: &Store, run: RunId, places: &[&str]) -> Result<Stage> {
        let directory_in = |place: &str| store.home().join(place).join(run.to_string());
        let in_use = || {
            let error = Reason::NothingStaged.error(format!("the changes of run {run} are still in use"));
            error.hint("Wait for the run, or the other command, to end.")
        };
        for place in places {
            match Stage::open(&directory_in(place), run) {
                Err(error) if error.kind() == ErrorKind::NotFound => {}
                Err(error) if error.kind() == ErrorKind::WouldBlock => return Err(in_use()),
                opened => return opened.map_err(failure(run)),
            }
        }
        if store.is_supervised(run)? && directory_in(ACTIVE).exists() {
            return Err(in_use());
        }
        let error = Reason::NothingStaged.error(format!("run {run} has no changes that wait"));
        let others = stages_in(store.home(), WAITING).filter_map(|(_, run)| Some(run?.to_string()));
        match others.take(MAX_NAMED).collect::<Vec<_>>().join(", ") {
            others if others.is_empty() => Err(error),
            others => Err(error.hint(format!("These runs have: {others}."))),
        }
    }

    fn open(directory: &Path, run: RunId) -> io::Result<Stage> {
        let (lock, directory) = (lock(directory)?, directory.canonicalize()?);
        let manifest = match fs::read(directory.join(MANIFEST)) {
            // Its removal was interrupted.
            Err(error) if error.kind() == ErrorKind::NotFound => return remove(&directory).and(Err(error)),
            manifest => manifest?,
        };
        // A power cut can leave it empty. Then nothing comes back.
        let manifest = match manifest.as_slice() {
            [] => Manifest::default(),
            stored => serde_json::from_slice::<Stored<Manifest>>(stored)?.manifest,
        };
        Ok(Stage { directory, manifest, run: Some(run), _lock: lock })
    }
}

impl Drop for Stage {
    fn drop(&mut self) {
        if self.run.is_none() {
            let _ = self.remove();
        }
    }
}

/// Drops what `run` has staged, and records that.
pub fn discard(store: &Store, run: RunId) -> Result<()> {
    let stage = Stage::find(store, run, &[WAITING, ACTIVE])?;
    Record::Discarded {}.write(store, run)?;
    review::remove_drafts(&stage, run);
    stage.remove().map_err(failure(run))
}

/// Whether [`settle_abandoned`] has work in the home `state`.
pub fn has_abandoned(state: &Path) -> bool {
    stages_in(state, ACTIVE).any(|(directory, run)| run.is_some() && lock(&directory).is_ok())
}

/// Settles each stage whose supervisor is gone.
pub fn settle_abandoned(store: &Store) -> Vec<(RunId, Result<Settled>)> {
    let mut outcomes = Vec::new();
    for (directory, run) in stages_in(store.home(), ACTIVE) {
        let Some(run) = run else {
            let age = fs::metadata(&directory).and_then(|found| found.modified()).map(|made| made.elapsed());
            if matches!(age, Ok(Ok(age)) if age > CLAIM_TIME) {
                let _ = lock(&directory).and_then(|_held| remove(&directory));
            }
            continue;
        };
        match Stage::open(&directory, run) {
            Err(error) if matches!(error.kind(), ErrorKind::NotFound | ErrorKind::WouldBlock) => {}
            opened => {
                outcomes.push((run, opened.map_err(failure(run)).and_then(|stage| stage.settle(store))))
            }
        }
    }
    outcomes
}

pub(crate) fn failure(run: RunId) -> impl Fn(io::Error) -> Error {
    move |cause| Reason::StageFailed.error(format!("the changes of run {run} stay staged: {cause}"))
}

fn stages_in(state: &Path, place: &str) -> impl Iterator<Item = (PathBuf, Option<RunId>)> + use<> {
    let entries = fs::read_dir(state.join(place)).into_iter().flatten().flatten();
    entries.map(|entry| (entry.path(), entry.file_name().to_str().and_then(|name| name.parse().ok())))
}

fn lock(directory: &Path) -> io::Result<File> {
    let file = File::open(directory)?;
    file.try_lock()?;
    Ok(file)
}

fn remove(directory: &Path) -> io::Result<()> {
    // First, so that nobody takes what is left for the whole.
    Dir::open(&directory.canonicalize()?)?.remove(Path::new(MANIFEST))?;
    remove_tree(directory)
}
