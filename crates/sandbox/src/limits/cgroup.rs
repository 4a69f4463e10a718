//! A cgroup for one sandbox, on either version of the hierarchy, where the user may make one.

use std::fs::{self, File};
use std::io;
use std::os::fd::{AsFd, BorrowedFd};
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicU64, Ordering};

use crate::Limits;

const ROOT: &str = "/sys/fs/cgroup";
const PREFIX: &str = "proxenos-";

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Controller {
    Memory,
    Pids,
}

/// The groups that hold a sandbox's limits: none, if the host gives none. They go when it is dropped.
#[derive(Default)]
pub(crate) struct Cgroup {
    groups: Vec<Group>,
}

struct Group {
    place: Place,
    /// A process joins by writing `0` here.
    entrance: File,
    controllers: Vec<Controller>,
}

#[derive(Debug, PartialEq, Eq)]
struct Place {
    directory: PathBuf,
    unified: bool,
}

impl Cgroup {
    pub fn create(limits: &Limits) -> Cgroup {
        // The keeper and the init count against the kernel's figure, but are not the user's concern.
        let pids = (!super::rlimit_binds()).then(|| (Controller::Pids, u64::from(limits.processes) + 1));
        let memory = limits.memory_bytes.map(|bytes| (Controller::Memory, bytes));
        let mut cgroup = Cgroup::default();
        static SERIAL: AtomicU64 = AtomicU64::new(0);
        let name = format!("{PREFIX}{}-{}", std::process::id(), SERIAL.fetch_add(1, Ordering::Relaxed));
        for (controller, limit) in pids.into_iter().chain(memory) {
            // A limit that gets no cgroup is watched instead, and reported as such.
            let _ = cgroup.add(&name, controller, limit);
        }
        cgroup
    }

    pub fn entrances(&self) -> impl Iterator<Item = BorrowedFd<'_>> {
        self.groups.iter().map(|group| group.entrance.as_fd())
    }

    pub fn has(&self, controller: Controller) -> bool {
        self.place_of(controller).is_some()
    }

    pub fn ran_out_of_memory(&self) -> bool {
        self.place_of(Controller::Memory).is_some_and(|place| {
            let events =
                place.directory.join(if place.unified { "memory.events" } else { "memory.oom_control" });
            has_killed(&fs::read_to_string(events).unwrap_or_default())
        })
    }

    fn place_of(&self, controller: Controller) -> Option<&Place> {
        self.groups.iter().find(|group| group.controllers.contains(&controller)).map(|group| &group.place)
    }

    fn add(&mut self, name: &str, controller: Controller, limit: u64) -> io::Result<()> {
        let membership = fs::read_to_string("/proc/self/cgroup")?;
        let parent = parent_for(controller, &membership).ok_or(io::ErrorKind::NotFound)?;
        let place = Place { directory: parent.directory.join(name), unified: parent.unified };
        if !self.groups.iter().any(|group| group.place == place) {
            remove_abandoned(&parent.directory);
            fs::create_dir(&place.directory)?;
            // Moving one thread spares version 1 a global lock that costs milliseconds.
            let entrance = place.directory.join(if place.unified { "cgroup.procs" } else { "tasks" });
            let entrance = File::options().write(true).open(entrance).inspect_err(|_| {
                let _ = fs::remove_dir(&place.directory);
            })?;
            self.groups.push(Group { place, entrance, controllers: Vec::new() });
        }
        // There is one group for each hierarchy, and version 2 has only one.
        let group = self.groups.last_mut().ok_or(io::ErrorKind::NotFound)?;
        group.place.set(controller, limit)?;
        group.controllers.push(controller);
        Ok(())
    }
}

impl Place {
    fn set(&self, controller: Controller, limit: u64) -> io::Result<()> {
        let write = |file: &str, value: u64| fs::write(self.directory.join(file), value.to_string());
        let (file, swap) = match (controller, self.unified) {
            (Controller::Pids, _) => return write("pids.max", limit),
            (Controller::Memory, true) => ("memory.max", ("memory.swap.max", 0)),
            (Controller::Memory, false) => ("memory.limit_in_bytes", ("memory.memsw.limit_in_bytes", limit)),
        };
        write(file, limit)?;
        // The file is absent on a kernel that does not account for swap.
        let _ = write(swap.0, swap.1);
        Ok(())
    }
}

impl Drop for Group {
    fn drop(&mut self) {
        // If it is still busy, a later run removes it.
        let _ = fs::remove_dir(&self.place.directory);
    }
}

/// Whether a group with these memory events has had a process killed.
pub(crate) fn has_killed(events: &str) -> bool {
    events.lines().filter_map(|line| line.strip_prefix("oom_kill ")).any(|count| count != "0")
}

/// Where to make a group, given the lines of `/proc/self/cgroup`.
fn parent_for(controller: Controller, membership: &str) -> Option<Place> {
    let name = match controller {
        Controller::Memory => "memory",
        Controller::Pids => "pids",
    };
    let path_under = |wanted: &str| {
        membership.lines().find_map(|line| {
            let (controllers, path) = line.split_once(':')?.1.split_once(":/")?;
            controllers.split(',').any(|controller| controller == wanted).then_some(Path::new(path))
        })
    };
    if let Some(own) = path_under(name) {
        return Some(Place { directory: Path::new(ROOT).join(name).join(own), unified: false });
    }
    // Version 2 gives no controller to the children of a group that holds processes, so ours is a sibling.
    let own = path_under("")?;
    Some(Place { directory: Path::new(ROOT).join(own.parent().unwrap_or(own)), unified: true })
}

/// Removes the groups of supervisors that were killed. The kernel refuses for one that is in use.
fn remove_abandoned(parent: &Path) {
    for entry in fs::read_dir(parent).into_iter().flatten().flatten() {
        let name = entry.file_name();
        let owner = name.to_str().and_then(|name| name.strip_prefix(PREFIX)?.split('-').next());
        if owner.is_some_and(|pid| !Path::new("/proc").join(pid).exists()) {
            let _ = fs::remove_dir(entry.path());
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn version_1_nests_and_version_2_makes_a_sibling() {
        let hybrid = "8:pids:/\n4:cpu,memory:/jobs/7\n0::/\n";
        let place = |directory: &str, unified| Some(Place { directory: directory.into(), unified });
        assert_eq!(parent_for(Controller::Memory, hybrid), place("/sys/fs/cgroup/memory/jobs/7", false));
        let unified = "0::/user.slice/app.slice/term.scope\n";
        assert_eq!(parent_for(Controller::Pids, unified), place("/sys/fs/cgroup/user.slice/app.slice", true));
        assert_eq!(parent_for(Controller::Pids, ""), None);
    }
}
