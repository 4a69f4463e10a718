//! Brings back what a program did in a git directory, as far as that is data.
//!
//! Only listed kinds of file come back. Where the host has moved a ref meanwhile, its value stays, and the
//! program's is kept under `refs/proxenos/RUN`.

mod checkout;
pub(crate) mod config;
mod index;
mod nested;
mod refs;
mod settings;
mod step;

use std::collections::HashSet;
use std::path::{Path, PathBuf};
use std::{fmt, io};

use config::GitConfig;
pub(crate) use nested::leads_to_staged;
use proxenos_proto::Result;
use proxenos_proto::name::RunId;
use proxenos_store::Store;
use serde::Serialize;
use step::Step;

use crate::layer::Layer;
use crate::record::Record;
use crate::stage::failure;
use crate::upper::Kind;

/// Of an index, a log or a list of refs.
const MAX_FILE_BYTES: u64 = 512 << 20;
/// Of submodules in submodules, and of the slashes in their names.
const MAX_DEPTH: usize = 40;

/// What came back of a run's git directories, and what did not.
#[derive(Debug, Default, Serialize)]
#[serde(transparent)]
pub struct Returned(pub Vec<GitChange>);

/// One thing that a program did to a repository. The texts are the program's.
#[derive(Debug, Clone, Serialize)]
#[serde(tag = "change", rename_all = "snake_case")]
#[allow(missing_docs, reason = "each variant says what its fields are")]
pub enum GitChange {
    /// The ref `name` is made, moved or removed.
    Ref { repository: String, name: String, from: Option<String>, to: Option<String> },
    /// The setting `key` is made, changed or removed.
    Setting { repository: String, key: String },
    /// The host has moved `name` too, so the program's commit is `kept_as` another ref.
    SetAside { repository: String, name: String, kept_as: String },
    /// `what` does not come back, and `why`.
    LeftOut { repository: String, what: String, why: &'static str },
    /// A nested repository that could run something is `renamed`.
    Disarmed { repository: String, renamed: String },
}

/// What is to be done to the host for one git directory and its submodules.
#[derive(Default)]
pub(crate) struct Plan {
    pub changes: Vec<GitChange>,
    steps: Vec<Step>,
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
        let Plan { changes, steps } = Plan::new(layer, at).map_err(failure(run))?;
        if !changes.is_empty() {
            Record::git_returned(&changes).write(store, run)?;
        }
        steps.iter().try_for_each(|step| step.take(layer)).map_err(failure(run))?;
        returned.0.extend(changes);
    }
    Ok(returned)
}

impl Plan {
    pub fn new(layer: &Layer, at: &Path) -> io::Result<Plan> {
        let (mut plan, repository) = (Plan::default(), Repository { layer, at: at.into() });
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
        self.plan_objects(plan)?;
        self.plan_plain("shallow", plan)?;
        self.plan_plain("info/exclude", plan)?;
        settings::plan(self, plan)?;
        refs::plan(self, plan)?;
        checkout::plan(self, self, tree, plan)?;
        for at in upper.directories(&self.path("worktrees")) {
            self.plan_linked(&Repository { layer: self.layer, at }, plan)?;
        }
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

    /// Nothing that the host has is replaced or removed, whatever the program has repacked.
    fn plan_objects(&self, plan: &mut Plan) -> io::Result<()> {
        let is_object = |path: &Path| {
            let name = path.strip_prefix(&self.at).ok().and_then(Path::to_str).unwrap_or_default();
            match name.split('/').collect::<Vec<_>>()[..] {
                ["objects", "pack", file] => {
                    file.strip_prefix("pack-").and_then(|it| it.split_once('.')).is_some_and(|(id, kind)| {
                        refs::is_hex(id) && ["pack", "idx", "rev", "mtimes", "promisor"].contains(&kind)
                    })
                }
                ["objects", fan, rest] => fan.len() == 2 && refs::is_hex(fan) && refs::is_hex(rest),
                ["lfs", "objects", one, two, id] => [one, two, id].into_iter().all(refs::is_hex),
                _ => false,
            }
        };
        let files = self.layer.upper.below(&self.at).filter(|(_, entry)| entry.kind == Kind::File);
        let mut objects: Vec<_> = files.map(|(path, _)| path).filter(|path| is_object(path)).collect();
        // Git finds a pack by its index.
        objects.sort_by_key(|path| path.extension().is_some_and(|extension| extension == "idx"));
        for path in objects {
            if self.layer.host.stat(path)?.is_none() {
                plan.steps.push(Step::Object(path.into()));
            }
        }
        Ok(())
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
        let Some(mut new) = self.staged(&self.path("logs").join(name), MAX_FILE_BYTES) else { return Ok(()) };
        let old = self.layer.host.read(&path, MAX_FILE_BYTES)?;
        if let Some(old) = &old
            && self.layer.changed_on_host(&path)?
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

    fn path(&self, name: &str) -> PathBuf {
        self.at.join(name)
    }

    fn name(&self) -> String {
        self.layer.root.join(&self.at).components().collect::<PathBuf>().to_string_lossy().into()
    }

    /// The file that the program wrote at `path`, if it is a fit one.
    fn staged(&self, path: &Path, limit: u64) -> Option<Vec<u8>> {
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

impl GitChange {
    /// Whether the host ends up otherwise than the program left it.
    pub fn is_surprise(&self) -> bool {
        !matches!(self, GitChange::Ref { .. } | GitChange::Setting { .. })
    }
}

impl fmt::Display for GitChange {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let short = |value: &Option<String>| match value.as_deref() {
            None => "nothing".to_owned(),
            Some(value) => value.strip_prefix("ref: ").map_or_else(|| format!("{value:.12}"), Into::into),
        };
        match self {
            GitChange::Ref { repository, name, from, to } => {
                write!(f, "{repository}: {name} goes from {} to {}", short(from), short(to))
            }
            GitChange::Setting { repository, key } => write!(f, "{repository}: the setting {key} changes"),
            GitChange::SetAside { repository, name, kept_as } => {
                write!(f, "{repository}: {name} has moved on the host too, so the run's is kept as {kept_as}")
            }
            GitChange::LeftOut { repository, what, why } => {
                write!(f, "{repository}: {what} is left out: {why}")
            }
            GitChange::Disarmed { repository, renamed } => {
                write!(f, "{repository} could make git run something, so it is renamed to {renamed}")
            }
        }
    }
}
