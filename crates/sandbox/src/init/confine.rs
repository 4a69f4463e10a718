//! Takes away what the init needed for building. The program inherits what is left.

use std::os::fd::OwnedFd;
use std::path::Path;

use landlock::{
    ABI, Access, AccessFs, BitFlags, PathBeneath, PathFd, Ruleset, RulesetAttr, RulesetCreatedAttr, Scope,
};
use proxenos_proto::Result;
use rustix::fs::{FileType, OFlags};
use rustix::io::Errno;
use rustix::process::{Resource, Rlimit};
use rustix::thread::{CapabilitySet, CapabilitySets};

use super::{Step, seccomp};
use crate::{Root, Source, Spec};

const ABI: ABI = ABI::V9;
/// The keeper and the init.
const OWN_PROCESSES: u64 = 2;

pub(super) fn limit_processes(most: u32) -> Result<()> {
    // The kernel counts per user namespace, so this is the sandbox's own figure.
    let inherited = rustix::process::getrlimit(Resource::Nproc).maximum.unwrap_or(u64::MAX);
    let processes = Some(inherited.min(u64::from(most) + OWN_PROCESSES));
    rustix::process::setrlimit(Resource::Nproc, Rlimit { current: processes, maximum: processes })
        .step("limit the processes")
}

/// `is_hosts_root` is about the user outside, whatever it appears as inside.
pub(super) fn apply(spec: &Spec, stdio: &[OwnedFd; 3], is_hosts_root: bool) -> Result<()> {
    drop_capabilities().step("drop capabilities")?;
    rustix::thread::set_no_new_privs(true).step("forbid new privileges")?;
    restrict_files(spec, stdio).step("apply Landlock")?;
    seccomp::apply(is_hosts_root).step("apply the system call filter")
}

fn drop_capabilities() -> rustix::io::Result<()> {
    for bit in 0..u64::BITS {
        match rustix::thread::remove_capability_from_bounding_set(CapabilitySet::from_bits_retain(1 << bit)) {
            // Past the last one that this kernel knows.
            Err(Errno::INVAL) => break,
            outcome => outcome?,
        }
    }
    let none = CapabilitySet::empty();
    rustix::thread::set_capabilities(
        None,
        CapabilitySets { effective: none, permitted: none, inheritable: none },
    )
}

/// The second wall, as far as the kernel has one. No rule grants `ResolveUnix`, so the only Unix
/// sockets within reach are those made inside.
fn restrict_files(spec: &Spec, stdio: &[OwnedFd; 3]) -> Result<(), Box<dyn std::error::Error>> {
    let mut rules =
        Ruleset::default().handle_access(AccessFs::from_all(ABI))?.scope(Scope::from_all(ABI))?.create()?;
    rules = rules.add_rule(PathBeneath::new(PathFd::new("/")?, AccessFs::from_read(ABI)))?;
    let writable = spec.mounts.iter().filter(|mount| {
        matches!(mount.source, Source::Scratch | Source::Staged { .. } | Source::Host { writable: true, .. })
    });
    let others =
        ["/dev", "/proc"].into_iter().chain((spec.root != Root::Empty).then_some("/")).map(Path::new);
    for path in writable.map(|mount| mount.at.as_path()).chain(others) {
        let access = if path.is_dir() { AccessFs::from_all(ABI) } else { AccessFs::from_file(ABI) };
        rules = rules.add_rule(PathBeneath::new(PathFd::new(path)?, access & !AccessFs::ResolveUnix))?;
    }
    // `/dev/stdout` and its like open the file anew, which is fine for the use it was given for.
    for stream in stdio {
        let is_file = FileType::from_raw_mode(rustix::fs::fstat(stream)?.st_mode).is_file();
        // A memfd is a file too, but one that Landlock neither restricts nor takes a rule for.
        if is_file && rustix::fs::fstat(stream)?.st_nlink > 0 {
            rules = rules.add_rule(PathBeneath::new(stream, access_of(rustix::fs::fcntl_getfl(stream)?)))?;
        }
    }
    rules.restrict_self()?;
    Ok(())
}

fn access_of(flags: OFlags) -> BitFlags<AccessFs> {
    match flags & OFlags::ACCMODE {
        OFlags::RDONLY => AccessFs::ReadFile.into(),
        OFlags::WRONLY => AccessFs::WriteFile | AccessFs::Truncate,
        _ => AccessFs::ReadFile | AccessFs::WriteFile | AccessFs::Truncate,
    }
}
