//! Brings back what a program did in a git directory, as far as that is data.
//!
//! Only listed kinds of file come back. Where the host has moved a ref meanwhile, its value stays, and the
//! program's is kept under `refs/proxenos/RUN`.

mod change;
mod checkout;
pub(crate) mod config;
mod index;
mod nested;
mod objects;
mod refs;
mod settings;
mod step;

use std::collections::HashSet;
use std::io;
use std::path::{Path, PathBuf};

pub use change::{GitChange, Returned};
use config::GitConfig;
pub(crate) use nested::leads_to_staged;
pub use objects::host_git;
use proxenos_proto::Result;
use proxenos_proto::name::RunId;
use proxenos_store::Store;
use step::Step;

use crate::layer::Layer;
use crate::record::Record;
use crate::stage::failure;
use crate::upper::Kind;

/// Of an index, a log or a list of refs.
const MAX_FILE_BYTES: u64 = 512 << 20;
/// Of submodules in submodules, and of the slashes in their names.
const MAX_DEPTH: usize = 40;

/// What is to be done to the host for one git directory and its submodules.
#[derive(Default)]
struct Plan {
    changes: Vec<GitChange>,
    steps: Vec<Step>,
    /// Whether the new objects are read and checked, which takes as long as fetching them.
    is_checked: bool,
}

/// A git directory within a layer.
struct Repository<'a> {
    layer: &'a Layer<'a>,
    at: PathBuf,
}

/// Records and brings back each git directory, given by its layer and its path there.
pub(crate) fn bring_back<'a>(
    store: &Store,
    run: RunId,
    repositories: impl Iterator<Item = (&'a Layer<'a>, &'a Path)>,
) -> Result<Returned> {
    let mut returned = Returned::default();
    for (layer, at) in repositories {
        let Plan { changes, steps, .. } = Plan::new(layer, at, true).map_err(failure(run))?;
        if !changes.is_empty() {
            Record::git_returned(&changes).write(store, run)?;
        }
        steps.iter().try_for_each(|step| step.take(layer)).map_err(failure(run))?;
        returned.0.extend(changes);
    }
    Ok(returned)
}

/// What bringing it back would change, if its objects are sound.
pub(crate) fn preview(layer: &Layer, at: &Path) -> io::Result<Vec<GitChange>> {
    Ok(Plan::new(layer, at, false)?.changes)
}

impl Plan {
    fn new(layer: &Layer, at: &Path, is_checked: bool) -> io::Result<Plan> {
        let (mut plan, repository) =
            (Plan { is_checked, ..Plan::default() }, Repository { layer, at: at.into() });
        let directory = layer.root.join(at);
        let tree = directory.parent().filter(|_| directory.ends_with(".git"));
        layer.manifest.vacant.iter().for_each(|vacant| plan.disarm(layer, vacant));
        if layer.upper.below(at).next().is_some() {
            repository.plan(tree, &mut plan)?;
        }
        Ok(plan)
    }

    fn write(&mut self, path: PathBuf, old: Option<Vec<u8>>, new: Option<Vec<u8>>) {
        if old != new {
            self.steps.push(Step::Write { path, old, new });
        }
    }

    fn leave_out(&mut self, repository: &Repository, what: &str, why: &'static str) {
        self.changes.push(GitChange::LeftOut { repository: repository.name(), what: what.into(), why });
    }

    fn disarm(&mut self, layer: &Layer, directory: &Path) {
        // Under review the program has written no repository directly.
        if !layer.manifest.trees.is_empty() {
            return;
        }
        let is_planned =
            |step: &Step| matches!(step, Step::Disarm { directory: planned, .. } if planned == directory);
        let is_direct = nested::follow(Path::new(""), &directory.to_string_lossy()).is_some();
        if !is_direct || self.steps.iter().any(is_planned) || !nested::is_armed(layer.manifest, directory) {
            return;
        }
        let new_name = PathBuf::from(format!(".git.refused-{}", layer.run));
        let [repository, renamed] =
            [Path::new(".git"), &new_name].map(|it| directory.join(it).display().to_string());
        self.changes.push(GitChange::Disarmed { repository, renamed });
        self.steps.insert(0, Step::Disarm { directory: directory.into(), new_name });
    }
}

impl Repository<'_> {
    fn plan(&self, tree: Option<&Path>, plan: &mut Plan) -> io::Result<()> {
        let Layer { host, upper, .. } = self.layer;
        if !self.is_on_host() {
            if !self.is_staged_whole() || host.stat(&self.at)?.is_some_and(|found| !found.is_dir()) {
                plan.leave_out(self, "all of it", "it is not a repository");
                return Ok(());
            }
            plan.steps.extend(["objects", "refs"].map(|name| Step::Directory(self.path(name))));
        }
        if !objects::plan(self, plan)? {
            let why = "an object is damaged; `git fsck --lost-found` finds the commits that came back";
            plan.leave_out(self, "all but its sound objects", why);
            return self.plan_modules(&self.path("modules"), plan);
        }
        if !self.is_wrecked() {
            self.plan_plain("shallow", plan)?;
            self.plan_plain("info/exclude", plan)?;
            settings::plan(self, plan)?;
        }
        refs::plan(self, plan)?;
        checkout::plan(self, self, tree, plan)?;
        for at in upper.directories(&self.path("worktrees")) {
            self.plan_linked(&Repository { layer: self.layer, at }, plan)?;
        }
        self.plan_unlinked(plan)?;
        let is_hook = |path: &Path| path.extension().is_none_or(|extension| extension != "sample");
        let hooks = upper.below(&self.path("hooks")).map(|(path, _)| path).filter(|path| is_hook(path));
        let others = ["commondir", "config.worktree", "info/attributes", "objects/info/alternates"]
            .map(|it| self.path(it));
        for path in hooks.chain(others.iter().map(PathBuf::as_path)).filter(|path| upper.kind(path).is_some())
        {
            let name = path.strip_prefix(&self.at).unwrap_or(path).to_string_lossy();
            plan.leave_out(self, &name, "it could make git run something");
        }
        self.plan_modules(&self.path("modules"), plan)
    }

    /// A file of mere data, unless the host has written it too.
    fn plan_plain(&self, name: &str, plan: &mut Plan) -> io::Result<()> {
        let path = self.path(name);
        if self.layer.upper.covers(&path) && !self.layer.changed_on_host(&path)? {
            let (old, new) =
                (self.layer.host.read(&path, MAX_FILE_BYTES)?, self.staged(&path, MAX_FILE_BYTES));
            plan.write(path, old, new);
        }
        Ok(())
    }

    /// Makes the program's log of `name` the log of `new_name`. Lines that the host has added stay.
    fn plan_log(&self, name: &str, new_name: &str, plan: &mut Plan) -> io::Result<()> {
        let path = self.path("logs").join(new_name);
        // A power cut can leave it empty.
        let staged = self.staged(&self.path("logs").join(name), MAX_FILE_BYTES).filter(|log| !log.is_empty());
        let Some(mut new) = staged else { return Ok(()) };
        let old = self.layer.host.read(&path, MAX_FILE_BYTES)?;
        if let Some(old) = &old
            && (self.layer.changed_on_host(&path)? || self.is_wrecked())
        {
            let known: HashSet<_> = old.split_inclusive(|byte| *byte == b'\n').collect();
            let added = new.split_inclusive(|byte| *byte == b'\n').filter(|line| !known.contains(line));
            new = old.iter().chain(added.flatten()).copied().collect();
        }
        plan.write(path, old, Some(new));
        Ok(())
    }

    /// Only a work tree that the program could write is its to change, or to add.
    fn plan_linked(&self, own: &Repository, plan: &mut Plan) -> io::Result<()> {
        let (layer, pointer) = (self.layer, own.path("gitdir"));
        let known = layer.host.read(&pointer, refs::MAX_REF_BYTES)?;
        let text = known.clone().or_else(|| own.staged(&pointer, refs::MAX_REF_BYTES));
        let dot_git = text
            .as_deref()
            .and_then(|text| nested::follow(&layer.root.join(&own.at), str::from_utf8(text).ok()?));
        let is_writable =
            |tree: &&Path| layer.manifest.writable.iter().any(|writable| tree.starts_with(writable));
        let Some(tree) = dot_git.as_deref().and_then(Path::parent).filter(is_writable) else {
            let head = own.staged(&own.path("HEAD"), refs::MAX_REF_BYTES).as_deref().and_then(refs::value_of);
            let name = Path::new("worktrees").join(own.at.file_name().unwrap_or_default()).join("HEAD");
            return head.map_or(Ok(()), |head| refs::set_aside(self, &name.to_string_lossy(), &head, plan));
        };
        if known.is_none() {
            let common = own.path("commondir");
            plan.write(
                common.clone(),
                layer.host.read(&common, refs::MAX_REF_BYTES)?,
                Some(b"../..\n".into()),
            );
            plan.write(pointer, None, text);
        }
        checkout::plan(self, own, Some(tree), plan)
    }

    /// Forgets the work trees that the program has removed. Those that it could not see only looked gone.
    fn plan_unlinked(&self, plan: &mut Plan) -> io::Result<()> {
        let (layer, directory) = (self.layer, self.path("worktrees"));
        if layer.upper.kind(&directory).is_none() || self.is_wrecked() {
            return Ok(());
        }
        for at in layer.host.list(&directory)? {
            let is_removed = layer.upper.covers(&at) && !layer.upper.dir.is_directory(&at);
            let pointer = layer.host.read(&at.join("gitdir"), refs::MAX_REF_BYTES)?;
            let dot_git =
                pointer.and_then(|text| nested::follow(&layer.root.join(&at), str::from_utf8(&text).ok()?));
            let is_gone = dot_git.is_some_and(|dot_git| {
                layer.manifest.writable.iter().any(|writable| dot_git.starts_with(writable))
                    && matches!(dot_git.try_exists(), Ok(false))
            });
            // A submodule's commits are kept in there.
            if is_removed && is_gone && layer.host.stat(&at.join("modules"))?.is_none() {
                plan.steps.push(Step::RemoveTree(at));
            }
        }
        Ok(())
    }

    /// A submodule's name may hold slashes.
    fn plan_modules(&self, directory: &Path, plan: &mut Plan) -> io::Result<()> {
        for at in
            self.layer.upper.directories(directory).into_iter().filter(|at| at.iter().count() < MAX_DEPTH)
        {
            let module = Repository { layer: self.layer, at };
            if module.is_on_host() || module.is_staged_whole() {
                module.plan(module.work_tree()?.as_deref(), plan)?;
            } else {
                self.plan_modules(&module.at, plan)?;
            }
        }
        Ok(())
    }

    /// Where the host's settings have a submodule's files.
    fn work_tree(&self) -> io::Result<Option<PathBuf>> {
        let text = self.layer.host.read(&self.path("config"), MAX_FILE_BYTES)?.unwrap_or_default();
        let config = GitConfig::parse(&String::from_utf8_lossy(&text)).unwrap_or_default();
        Ok(config
            .all("core", "worktree")
            .last()
            .and_then(|tree| nested::follow(&self.layer.root.join(&self.at), tree)))
    }

    fn is_on_host(&self) -> bool {
        matches!(self.layer.host.stat(&self.path("HEAD")), Ok(Some(_)))
    }

    fn is_staged_whole(&self) -> bool {
        self.staged(&self.path("HEAD"), refs::MAX_REF_BYTES).as_deref().and_then(refs::value_of).is_some()
    }

    /// Whether the program has destroyed the host's repository, and perhaps begun another in its place.
    fn is_wrecked(&self) -> bool {
        let is_gone = |name| self.layer.upper.covers(&self.path(name));
        (is_gone("objects") || is_gone("refs")) && self.is_on_host()
    }

    fn path(&self, name: &str) -> PathBuf {
        self.at.join(name)
    }

    fn name(&self) -> String {
        self.layer.root.join(&self.at).components().collect::<PathBuf>().to_string_lossy().into()
    }

    /// The file that the program wrote at `path`, if it is a fit one.
    fn staged(&self, path: &Path, limit: u64) -> Option<Vec<u8>> {
        self.layer.upper.kind(path).filter(|kind| *kind == Kind::File)?;
        self.layer.upper.dir.read(path, limit).ok().flatten()
    }

    /// The file that the program saw at `path`.
    fn seen(&self, path: &Path) -> io::Result<Option<Vec<u8>>> {
        match self.layer.upper.covers(path) {
            true => Ok(self.staged(path, MAX_FILE_BYTES)),
            false => self.layer.host.read(path, MAX_FILE_BYTES),
        }
    }

    fn moved(&self, name: &str, from: Option<String>, to: Option<String>) -> GitChange {
        GitChange::Ref { repository: self.name(), name: name.into(), from, to }
    }
}
