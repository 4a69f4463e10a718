//! Turns a file policy into mounts: what is shared, what is covered up, and what is held in place.

mod author;
mod git;
mod hard_links;
mod image;
mod protect;
mod resolve;
mod shares;
mod staging;
mod system;
mod toolchains;

use std::path::{Path, PathBuf};

use proxenos_image::Image;
use proxenos_policy::{Dialect, Policy};
use proxenos_proto::name::Name;
use proxenos_proto::{Because, Reason, Result};
use proxenos_sandbox::{Mount, Source};
use resolve::{Resolved, resolve};

use crate::Caller;
use crate::guard::Guard;

/// Where git finds the user's name inside.
pub(crate) const GIT_CONFIG: &str = "/etc/gitconfig";
/// No object is ever removed from a staged repository, so each run would pack the same ones anew.
const NO_UPKEEP: &str = "[gc]\nauto = 0\n[maintenance]\nauto = false\n";
const SCRATCH: [&str; 3] = ["/tmp", "/var/tmp", "/dev/shm"];

/// What a program can see of the host, besides the system's directories. Links are resolved.
#[derive(Debug, Clone, Default)]
pub struct Access {
    /// What it can change.
    pub write: Vec<PathBuf>,
    /// What it can read.
    pub read: Vec<PathBuf>,
    /// The toolchains that it can read.
    pub toolchains: Vec<PathBuf>,
    /// What stays read-only inside the writable paths.
    pub protected: Vec<PathBuf>,
    /// What is hidden inside all of those.
    pub deny: Vec<PathBuf>,
    /// The writable directories whose changes reach the host later, if at all.
    pub staged: Vec<PathBuf>,
    /// The git directories that cannot be staged, and why. Their settings are read-only instead.
    pub pinned: Vec<(PathBuf, &'static str)>,
}

/// A sandbox's root.
#[derive(Default)]
pub(crate) struct Layout {
    pub access: Access,
    pub guard: Guard,
    pub user: String,
    /// The program's home.
    pub home: PathBuf,
    /// Where it starts, unless that is the caller's directory.
    pub directory: Option<PathBuf>,
    pub warnings: Vec<String>,
    mounts: Vec<Mount>,
    staged: proxenos_stage::Manifest,
    /// The user's home, if it lies within a system directory, where it is covered up.
    covered_home: Option<PathBuf>,
    /// What this or another sandbox of the same run can write.
    untrusted: Vec<PathBuf>,
    /// The host's links that lead to something shared, and their targets.
    links: Vec<(PathBuf, PathBuf)>,
}

impl Layout {
    pub fn plan(policy: &Policy, caller: &Caller, image: Option<&Image>) -> Result<Layout> {
        let has_image = policy.sandbox.image.is_some();
        // Constle shows an agent nothing of the user's.
        let is_personal = policy.dialect == Dialect::Proxenos;
        // The user's name and address are not for the strangers who drive a skill.
        let author = (is_personal && !policy.is_skill).then(|| author::Author::ask(caller));
        let home = resolve(&caller.home)?;
        let mut layout = if has_image {
            Layout::over_image(policy, caller, image)?
        } else {
            Layout::system(caller, &home.real)
        };
        let untrusted = caller.others_write.iter().cloned().chain(policy.writable_paths(&caller.directory));
        layout.untrusted = untrusted.map(|path| Ok(resolve(&path)?.real)).collect::<Result<_>>()?;
        // It must exist to be covered up.
        make_private(&caller.state)?;

        layout.share_listed(&policy.sandbox.filesystem, caller, &home.real)?;
        let mut git_directories = layout.share_git_directories()?;
        if !has_image {
            if is_personal {
                layout.share_toolchains(caller, &home.real, policy.sandbox.command.first())?;
            }
            layout.add_home_and_scratch(policy, caller, home)?;
        } else if !is_personal {
            layout.directory.get_or_insert("/".into());
        }
        layout.deny(&policy.sandbox.filesystem.deny, caller)?;
        layout.protect_submodules(&mut git_directories)?;
        layout.stage(policy, caller, &git_directories)?;
        if let Some(agentfile) = &caller.agentfile {
            layout.keep_read_only(agentfile)?;
        }
        if layout.directory.is_none() && !layout.is_shared(&caller.directory) {
            layout.mount(&caller.directory, Source::Directory);
        }
        if !layout.is_shared(Path::new(GIT_CONFIG)) && (author.is_some() || !has_image) {
            let identity = author.map(author::Author::config).unwrap_or_default();
            let upkeep = if layout.access.staged.is_empty() { "" } else { NO_UPKEEP };
            layout.mount(GIT_CONFIG, Source::File(identity + upkeep));
        }
        Ok(layout)
    }

    /// The system's programs, and nothing of the user's.
    pub fn system_alone(caller: &Caller) -> Result<Layout> {
        let home = resolve(&caller.home)?.real;
        let mut layout = Layout::system(caller, &home);
        if layout.covered_home.is_some() {
            layout.mount(home, Source::Hidden);
        }
        layout.deny(&[], caller)?;
        Ok(layout)
    }

    /// The mounts, each after those that it sits in.
    pub fn mounts(&self) -> Vec<Mount> {
        let missing_links = self.links.iter().filter(|(link, _)| !self.is_shared(link));
        let links =
            missing_links.map(|(at, target)| Mount { at: at.clone(), source: Source::Link(target.clone()) });
        let mut mounts: Vec<_> = self.mounts.iter().cloned().chain(links).collect();
        mounts.sort_by(|a, b| a.at.cmp(&b.at));
        mounts.dedup();
        // Nothing can be mounted below what is hidden, and nothing needs to be.
        let mut hidden = None::<PathBuf>;
        mounts.retain(|mount| {
            let is_covered = hidden.as_ref().is_some_and(|hidden| mount.at.starts_with(hidden));
            if !is_covered && mount.source == Source::Hidden {
                hidden = Some(mount.at.clone());
            }
            !is_covered
        });
        mounts
    }

    /// Whether the host's `path` leads to the same place inside, or to a part of it.
    pub fn shows(&self, path: &Path) -> bool {
        resolve(path).is_ok_and(|Resolved { real, .. }| {
            self.is_shared(&real) || self.access.toolchains.iter().any(|part| part.parent() == Some(&real))
        })
    }

    /// Whoever changes the code of a server or a skill has its access.
    pub fn warn_if_rewritable(&mut self, mut code: impl Iterator<Item = PathBuf>, kind: &str, id: &str) {
        if let Some(file) = code.find(|file| self.can_write(file)) {
            self.warnings
                .push(format!("the agent can rewrite {}, which the {kind} `{id}` runs", file.display()));
        }
    }

    /// Whether the program can change the host's file at `path`.
    fn can_write(&self, path: &Path) -> bool {
        let Ok(Resolved { real, .. }) = resolve(path) else { return false };
        let nearest =
            |shares: &[PathBuf]| shares.iter().filter(|share| real.starts_with(share)).max().cloned();
        nearest(&self.access.write) > nearest(&self.access.read)
    }

    fn add_home_and_scratch(&mut self, policy: &Policy, caller: &Caller, home: Resolved) -> Result<()> {
        let source = match &policy.sandbox.home {
            Some(name) if self.is_shared(&home.real) => {
                let message =
                    format!("the home `{name}` and the user's own cannot both be at {}", home.real.display());
                return Err(Reason::PathRefused.error(message));
            }
            Some(name) => named_home(name, caller)?,
            None => Source::Scratch,
        };
        self.links.extend(home.links);
        for (at, source) in
            [(home.real, source)].into_iter().chain(SCRATCH.map(|at| (at.into(), Source::Scratch)))
        {
            if !self.is_shared(&at) && !self.mounts.iter().any(|mount| mount.at == at) {
                self.mount(at, source);
            }
        }
        Ok(())
    }

    fn mount(&mut self, at: impl Into<PathBuf>, source: Source) {
        self.mounts.push(Mount { at: at.into(), source });
    }

    /// Shows the host's `path` at the same place inside.
    fn share(&mut self, path: &Path, writable: bool) {
        self.mount(path, Source::Host { path: path.into(), writable });
    }

    fn is_shared(&self, path: &Path) -> bool {
        let is_covered = |mount: &Mount| {
            mount.source == Source::System
                && self.covered_home.as_ref().is_some_and(|home| path.starts_with(home))
        };
        self.mounts.iter().any(|mount| is_mirror(mount) && path.starts_with(&mount.at) && !is_covered(mount))
    }

    /// Whether `path` lies within something that the program can write.
    fn is_within_writable(&self, path: &Path) -> bool {
        self.access.write.iter().any(|writable| path.starts_with(writable))
    }

    /// A link on the way to `resolved` that the program could have made.
    fn untrusted_link<'a>(&self, resolved: &'a Resolved) -> Option<&'a Path> {
        resolved.links.iter().map(|(link, _)| link.as_path()).find(|link| {
            self.untrusted.iter().chain(&self.access.write).any(|writable| link.starts_with(writable))
        })
    }
}

/// Whether `mount` shows what the host has at the same path.
fn is_mirror(mount: &Mount) -> bool {
    match &mount.source {
        Source::Host { path, .. } => path.as_os_str() == mount.at.as_os_str(),
        source => *source == Source::System,
    }
}

fn named_home(name: &Name, caller: &Caller) -> Result<Source> {
    let directory = caller.state.join("homes").join(name.as_str());
    make_private(&directory)?;
    Ok(Source::Host { path: resolve(&directory)?.real, writable: true })
}

fn make_private(directory: &Path) -> Result<()> {
    let made = proxenos_store::make_private(directory);
    made.because(Reason::StoreUnavailable, format_args!("cannot make {}", directory.display()))
}
