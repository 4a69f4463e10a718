//! Which monitor this machine can run.

use std::fs::File;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use proxenos_proto::Result;

use crate::cache::Cache;
use crate::{check_architecture, unavailable};

const KVM: &str = "/dev/kvm";

/// The program that runs a guest.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Monitor {
    /// QEMU's `microvm` machine. The link is a virtio serial port, on the socket that is QEMU's descriptor 0.
    Qemu,
    /// Firecracker. The link is a vsock connection, through [`VSOCK_PATH`](crate::VSOCK_PATH).
    Firecracker,
}

/// A machine that has all it needs to start guests.
#[derive(Debug, Clone)]
pub struct Host {
    /// What runs them.
    pub monitor: Monitor,
    /// If not, the monitor must be able to open `/dev/kvm`.
    pub is_emulated: bool,
    /// With links resolved.
    pub(crate) executable: PathBuf,
    pub(crate) cache: Cache,
}

impl Monitor {
    /// Its name in output and in the journal.
    pub fn as_str(self) -> &'static str {
        match self {
            Monitor::Qemu => "qemu",
            Monitor::Firecracker => "firecracker",
        }
    }

    fn find(self, search_path: &[PathBuf]) -> Option<PathBuf> {
        let name = match self {
            Monitor::Qemu => "qemu-system-x86_64",
            Monitor::Firecracker => "firecracker",
        };
        let is_program = |path: &PathBuf| {
            path.metadata().is_ok_and(|about| about.is_file() && about.permissions().mode() & 0o111 != 0)
        };
        search_path.iter().filter_map(|directory| directory.join(name).canonicalize().ok()).find(is_program)
    }
}

impl Host {
    /// With `emulate`, QEMU without KVM. Otherwise Firecracker if it is installed and can boot the kernel of
    /// `home`, and else QEMU. This starts and writes nothing.
    pub fn find(home: &Path, search_path: impl Iterator<Item = PathBuf>, emulate: bool) -> Result<Host> {
        check_architecture(std::env::consts::ARCH)?;
        if !emulate {
            check_kvm()?;
        }
        Host::choose(home, search_path, emulate)
    }

    pub(crate) fn choose(
        home: &Path,
        search_path: impl Iterator<Item = PathBuf>,
        is_emulated: bool,
    ) -> Result<Host> {
        // A relative entry leads into the project, where agents write.
        let search_path: Vec<_> = search_path.filter(|directory| directory.is_absolute()).collect();
        let wanted: &[_] =
            if is_emulated { &[Monitor::Qemu] } else { &[Monitor::Firecracker, Monitor::Qemu] };
        let cache = Cache::new(home);
        let mut refusal = unavailable(
            match is_emulated {
                true => "qemu-system-x86_64 is not on PATH, and only QEMU can emulate",
                false => "neither firecracker nor qemu-system-x86_64 is on PATH",
            },
            "Install QEMU (Debian and Ubuntu: qemu-system-x86; Fedora: qemu-system-x86-core).",
        );
        for &monitor in wanted {
            let Some(executable) = monitor.find(&search_path) else { continue };
            match cache.current()?.prepared.recipe(monitor) {
                Ok(_) => return Ok(Host { monitor, is_emulated, executable, cache }),
                Err(error) => refusal = error,
            }
        }
        Err(refusal)
    }
}

/// Fails unless this user may use KVM.
pub fn check_kvm() -> Result<()> {
    check_device(Path::new(KVM))
}

pub(crate) fn check_device(kvm: &Path) -> Result<()> {
    File::options().read(true).write(true).open(kvm).map(drop).map_err(|cause| {
        unavailable(
            format!("a microVM needs KVM, and {} does not open: {cause}", kvm.display()),
            "Turn virtualisation on and join the group `kvm`. Or give `--emulate`, which is slow, and which \
             QEMU does not count as a security boundary. Or run without a microVM: \
             `--accept-isolation network`.",
        )
    })
}
