//! Keeps a sandbox within its memory and process limits, by the strongest means that the host gives.

mod cgroup;
mod usage;

use std::fmt;
use std::os::fd::OwnedFd;

pub(crate) use cgroup::Cgroup;
use cgroup::Controller;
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

pub(crate) struct Meter {
    limits: Limits,
    cgroup: Option<Cgroup>,
    usage: Usage,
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

    pub fn removed_bytes(&self, directory: &str) -> u64 {
        self.usage.removed_bytes(directory)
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
