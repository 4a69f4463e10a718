//! One guest: its size, its kernel's command line, and all that its monitor needs.

use std::num::NonZero;
use std::path::{Path, PathBuf};

use proxenos_proto::{Reason, Result};

use crate::initramfs::Initramfs;
use crate::{GUEST_PROGRAM, Host, Monitor, firecracker, qemu};

/// The variable that tells PID 1 its way to the host: `serial` or `vsock`.
pub const LINK_VARIABLE: &str = "PROXENOS_LINK";
pub(crate) const KERNEL: &str = "/boot/kernel";
pub(crate) const INITRAMFS: &str = "/boot/initramfs";

/// No device is on a PCI bus, and none needs the 64 MiB of bounce buffers that a large guest would set aside.
const KERNEL_LINE: &str = "console=ttyS0 quiet panic=-1 random.trust_cpu=on pci=off swiotlb=noforce";
const MOST_PROCESSORS: usize = 8;
/// A distribution's kernel, with its tables and reserves.
const KERNEL_MB: u64 = 96;

/// What is to run in a microVM.
#[derive(Debug, Clone, Copy)]
pub struct Guest<'a> {
    /// PID 1. It may be `/proc/self/exe`.
    pub program: &'a Path,
    /// Its loader and libraries, by the names that the loader used.
    pub libraries: &'a [PathBuf],
    /// For the workload. What the kernel and the initramfs take is added.
    pub memory_mb: u64,
    /// The rate of the host's time stamp counter. Without it, the host's kernel is asked.
    pub tsc_khz: Option<u64>,
}

/// How to start a guest, in a sandbox that has the host's `/usr` and a scratch directory `/vm`.
///
/// The guest's console is the monitor's standard output, which must be a pipe or a file. The monitor ends
/// when the guest reboots or panics.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Machine {
    /// The monitor and its arguments.
    pub command: Vec<String>,
    /// What it reads: the path inside, and the file or directory on the host. Mount them without delay.
    pub files: Vec<(PathBuf, PathBuf)>,
    /// Files to make for it: the path inside, and the content.
    pub texts: Vec<(PathBuf, String)>,
}

/// What is the same under each monitor.
pub(crate) struct Boot {
    pub processors: usize,
    pub memory_mb: u64,
    pub kernel_line: String,
}

impl Host {
    /// Builds the initramfs for `guest`, unless the home has it.
    pub fn machine(&self, guest: &Guest) -> Result<Machine> {
        // Read again in the turn, since another kernel may have been prepared meanwhile.
        let (turn, current) = (self.cache.turn()?, self.cache.current()?);
        let (recipe, directory) = (current.prepared.recipe(self.monitor)?, turn.kernel(&current)?);
        let kernel = directory.join(if self.is_emulated { &recipe.emulated_kernel } else { &recipe.kernel });
        let contents = Initramfs::new(guest, &directory, &recipe.modules)?;
        let (initramfs, bytes) = turn.initramfs(contents.stamp(), |file| contents.write(file))?;

        let available = std::thread::available_parallelism().map_or(1, NonZero::get);
        let boot = Boot {
            processors: if self.is_emulated { 1 } else { available.min(MOST_PROCESSORS) },
            memory_mb: memory_mb(guest.memory_mb, bytes.div_ceil(1 << 20)),
            kernel_line: format!("{KERNEL_LINE} rdinit={GUEST_PROGRAM}"),
        };
        let program = self.executable.to_str().ok_or_else(|| {
            Reason::SandboxUnavailable
                .error(format!("{} is not UTF-8", self.executable.display()))
                .hint("Install the monitor elsewhere.")
        })?;
        let mut machine = match self.monitor {
            Monitor::Qemu if self.is_emulated => qemu::emulated(program, &boot, guest.tsc_khz),
            Monitor::Qemu => qemu::accelerated(program, &boot),
            Monitor::Firecracker => firecracker::machine(program, &boot),
        };
        if self.executable.starts_with("/usr") {
            machine.files.clear();
        }
        machine.files.extend([(KERNEL.into(), kernel), (INITRAMFS.into(), initramfs)]);
        Ok(machine)
    }
}

fn memory_mb(workload: u64, initramfs: u64) -> u64 {
    // The kernel unpacks the archive into a tmpfs that may take half of the memory beside the archive itself.
    let used = workload.saturating_add(initramfs).max(3 * initramfs);
    // It also describes each page, maps it, and keeps some free.
    used.saturating_add(used / 16 + KERNEL_MB)
}
