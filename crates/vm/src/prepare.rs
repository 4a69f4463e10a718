//! Putting a guest kernel, and the modules that each monitor needs, into a home.

use std::path::{Path, PathBuf};

use proxenos_proto::version::V1;
use proxenos_proto::{Error, Result};
use serde::{Deserialize, Serialize};

use crate::cache::Cache;
use crate::elf::Elf;
use crate::kernel::Kernel;
use crate::modules::{Module, Tree};
use crate::{Monitor, check_architecture, firecracker, installed, qemu, unavailable};

const BZIMAGE: &str = "bzImage";
const VMLINUX: &str = "vmlinux";

/// The guest kernel of a home.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Prepared {
    v: V1,
    /// As `uname -r` gives it.
    pub version: String,
    /// The file that it was copied from.
    pub kernel_source: String,
    /// The directory that its modules were copied from.
    pub modules_source: String,
    qemu: Result<Recipe>,
    firecracker: Result<Recipe>,
}

/// What one monitor boots, by the names of the files.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub(crate) struct Recipe {
    pub kernel: String,
    /// The same kernel unpacked, where the monitor can boot that. An emulator takes seconds to unpack one.
    pub emulated_kernel: String,
    /// In load order.
    pub modules: Vec<String>,
}

/// Makes `kernel`, or else one of the system's, the guest kernel of `home`. An error leaves the old one.
pub fn prepare(home: &Path, kernel: Option<&Path>, modules: Option<&Path>) -> Result<Prepared> {
    check_architecture(std::env::consts::ARCH)?;
    let of_system =
        || installed::kernel(Path::new("/"), &rustix::system::uname().release().to_string_lossy());
    let source = kernel.map(PathBuf::from).map_or_else(of_system, Ok)?;
    let Kernel { version, bzimage, vmlinux } = Kernel::read(&source)?;
    let directory = modules.map(PathBuf::from).map_or_else(|| installed::modules(&source, &version), Ok)?;
    let tree = Tree::open(&directory, &version)?;
    let (for_qemu, for_firecracker) =
        (tree.in_load_order(qemu::MODULES)?, tree.in_load_order(firecracker::MODULES));

    let has_pvh_entry = vmlinux.as_deref().ok().and_then(Elf::new).is_some_and(Elf::has_pvh_entry);
    let qemu = match (&bzimage, has_pvh_entry) {
        // Only a bzImage puts the kernel at a random address.
        (Some(_), true) => Ok(Recipe::new(BZIMAGE, VMLINUX, &for_qemu)),
        (Some(_), false) => Ok(Recipe::new(BZIMAGE, BZIMAGE, &for_qemu)),
        (None, true) => Ok(Recipe::new(VMLINUX, VMLINUX, &for_qemu)),
        (None, false) => Err(unavailable(
            "the kernel is an ELF file with no PVH entry point",
            "Give `proxenos vm prepare` its bzImage, or build it with CONFIG_PVH.",
        )),
    };
    let firecracker = (vmlinux.as_ref().and(for_firecracker.as_ref()))
        .map(|modules| Recipe::new(VMLINUX, VMLINUX, modules))
        .map_err(Error::clone);
    firecracker.as_ref().or(qemu.as_ref()).map_err(Error::clone)?;

    let (kernel_source, modules_source) = (source.display().to_string(), directory.display().to_string());
    let prepared = Prepared { v: V1, version, kernel_source, modules_source, qemu, firecracker };
    let kernels = [(BZIMAGE, bzimage), (VMLINUX, vmlinux.ok())];
    let kernels = kernels.into_iter().filter_map(|(name, bytes)| Some((name.into(), bytes?)));
    let modules = for_qemu.into_iter().chain(for_firecracker.into_iter().flatten());
    let files = kernels.chain(modules.map(|module| (file_name(&module), module.bytes)));
    Cache::new(home).turn()?.keep_kernel(&prepared, files)?;
    Ok(prepared)
}

impl Prepared {
    /// The files of the modules that a guest of `monitor` loads, in order, or why it cannot boot this kernel.
    pub fn modules(&self, monitor: Monitor) -> Result<&[String]> {
        Ok(&self.recipe(monitor)?.modules)
    }

    pub(crate) fn recipe(&self, monitor: Monitor) -> Result<&Recipe> {
        let recipe = match monitor {
            Monitor::Qemu => &self.qemu,
            Monitor::Firecracker => &self.firecracker,
        };
        recipe.as_ref().map_err(|Error { message, hint, .. }| {
            unavailable(format!("{} cannot boot the guest kernel: {message}", monitor.as_str()), hint.clone())
        })
    }
}

impl Recipe {
    fn new(kernel: &str, emulated_kernel: &str, modules: &[Module]) -> Recipe {
        let modules = modules.iter().map(file_name).collect();
        Recipe { kernel: kernel.into(), emulated_kernel: emulated_kernel.into(), modules }
    }
}

fn file_name(module: &Module) -> String {
    format!("{}.ko", module.name)
}
