//! Keeps a sandbox within its memory and process limits, by the strongest means that the host gives.

mod cgroup;
mod usage;

use std::fmt;
use std::os::fd::OwnedFd;
use std::path::{Path, PathBuf};
use std::sync::OnceLock;

use cgroup::Controller;
pub(crate) use cgroup::{Cgroup, has_killed};
use proxenos_proto::Reason;
use usage::Usage;

use crate::Limits;

/// How each limit is kept.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Enforcement {
    /// The memory limit, if there is one.
    pub memory: Option<Method>,
    /// The limit on processes and threads.
    pub processes: Method,
}

/// A way to keep a limit.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Method {
    /// The kernel keeps it, through a cgroup.
    Cgroup,
    /// The kernel keeps it, through a resource limit.
    Rlimit,
    /// The supervisor measures and ends the run, so a burst can pass the limit first.
    BestEffort,
}

/// Who finds out that a limit is passed.
pub(crate) enum Limiter {
    /// The supervisor.
    Outside(Meter),
    /// A container's or a machine's first process, which reports it.
    Inside(Enforcement, OnceLock<Reason>),
}

pub(crate) struct Meter {
    limits: Limits,
    cgroup: Option<Cgroup>,
    usage: Usage,
}

impl Enforcement {
    /// As in a container or a virtual machine.
    pub fn by_cgroups(limits_memory: bool) -> Enforcement {
        Enforcement { memory: limits_memory.then_some(Method::Cgroup), processes: Method::Cgroup }
    }
}

impl Limiter {
    pub fn inside(limits: &Limits) -> Limiter {
        Limiter::Inside(Enforcement::by_cgroups(limits.memory_bytes.is_some()), OnceLock::new())
    }

    pub fn enforcement(&self) -> Enforcement {
        match self {
            Limiter::Outside(meter) => meter.enforcement(),
            Limiter::Inside(enforcement, _) => *enforcement,
        }
    }

    pub fn note(&self, limit: Reason) {
        if let Limiter::Inside(_, exceeded) = self {
            exceeded.get_or_init(|| limit);
        }
    }

    pub fn exceeded(&self) -> Option<Reason> {
        match self {
            Limiter::Outside(meter) => meter.exceeded(),
            Limiter::Inside(_, exceeded) => exceeded.get().copied(),
        }
    }

    pub fn path_to(&self, path: &Path) -> Option<PathBuf> {
        match self {
            Limiter::Outside(meter) => meter.usage.path_to(path),
            Limiter::Inside(..) => None,
        }
    }
}

impl Meter {
    pub fn new(limits: Limits, cgroup: Option<Cgroup>, proc: OwnedFd, scratch: OwnedFd) -> Meter {
        Meter { limits, cgroup, usage: Usage { proc, scratch } }
    }

    pub fn enforcement(&self) -> Enforcement {
        let method = |controller| match &self.cgroup {
            Some(cgroup) if cgroup.has(controller) => Method::Cgroup,
            _ => Method::BestEffort,
        };
        Enforcement {
            memory: self.limits.memory_bytes.map(|_| method(Controller::Memory)),
            processes: if rlimit_binds() { Method::Rlimit } else { method(Controller::Pids) },
        }
    }

    pub fn exceeded(&self) -> Option<Reason> {
        let Enforcement { memory, processes } = self.enforcement();
        let out_of_memory = match memory {
            Some(Method::Cgroup) => self.cgroup.as_ref().is_some_and(Cgroup::ran_out_of_memory),
            _ => self.limits.memory_bytes.is_some_and(|limit| self.usage.memory_exceeds(limit)),
        };
        if out_of_memory {
            return Some(Reason::MemoryLimit);
        }
        if self.limits.removed_files.as_ref().is_some_and(|(at, most)| self.usage.removed_bytes(at) > *most) {
            return Some(Reason::FilesTooLarge);
        }
        let too_many = processes == Method::BestEffort && self.usage.threads() > self.limits.processes.into();
        too_many.then_some(Reason::ProcessLimit)
    }
}

impl fmt::Display for Method {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Method::Cgroup => "cgroup",
            Method::Rlimit => "rlimit",
            Method::BestEffort => "best effort",
        })
    }
}

/// The kernel exempts root from `RLIMIT_NPROC`, in any namespace.
fn rlimit_binds() -> bool {
    !rustix::process::getuid().is_root()
}
