//! Where distributions keep kernels and their modules.

use std::fs;
use std::path::{Path, PathBuf};

use proxenos_proto::Result;

use crate::unavailable;

const MODULE_TREES: [&str; 2] = ["lib/modules", "usr/lib/modules"];

/// The kernel below `root` of the version `running`, which is known to work, or else the newest.
pub fn kernel(root: &Path, running: &str) -> Result<PathBuf> {
    let in_boot = entries(&root.join("boot"))
        .filter_map(|(name, path)| Some((name.strip_prefix("vmlinuz-")?.to_owned(), path)));
    let with_modules = (MODULE_TREES.iter().flat_map(|tree| entries(&root.join(tree))))
        .map(|(version, directory)| (version, directory.join("vmlinuz")));
    let found = with_modules.chain(in_boot).filter(|(_, path)| path.is_file());
    let best = found.max_by_key(|(version, _)| (version == running, numbers(version)));
    best.map(|(_, path)| path).ok_or_else(|| {
        unavailable(
            "there is no kernel in /boot or /lib/modules",
            "Install one (Debian: linux-image-cloud-amd64; Ubuntu: linux-image-virtual; \
             Fedora: kernel-core), or unpack its package anywhere and give `--kernel`.",
        )
    })
}

/// The modules that lie with the file `kernel`, as in an unpacked package, or else those of the system.
pub fn modules(kernel: &Path, version: &str) -> Result<PathBuf> {
    let kernel = kernel.canonicalize().unwrap_or_else(|_| kernel.into());
    let own = kernel.parent().filter(|directory| directory.ends_with(version)).map(PathBuf::from);
    let roots = kernel.ancestors().nth(2).into_iter().chain([Path::new("/")]);
    let trees = roots.flat_map(|root| MODULE_TREES.map(|tree| root.join(tree).join(version)));
    own.into_iter().chain(trees).find(|directory| directory.is_dir()).ok_or_else(|| {
        unavailable(
            format!("the modules of Linux {version} are neither with the kernel nor in /lib/modules"),
            format!(
                "Install them (Ubuntu: linux-modules-{version}; Fedora: kernel-modules-core), or give \
                 `--modules` the directory that has their `modules.builtin`."
            ),
        )
    })
}

fn entries(directory: &Path) -> impl Iterator<Item = (String, PathBuf)> + use<> {
    let entries = fs::read_dir(directory).into_iter().flatten().flatten();
    entries.filter_map(|entry| Some((entry.file_name().into_string().ok()?, entry.path())))
}

/// Puts 6.10 after 6.9.
fn numbers(version: &str) -> Vec<u64> {
    version.split(|each: char| !each.is_ascii_digit()).filter_map(|number| number.parse().ok()).collect()
}
