//! The sandbox's root: `/proc`, `/dev` and the spec's mounts on an image or an empty file system, and nothing of the host's.

use std::os::fd::OwnedFd;
use std::path::Path;

use proxenos_proto::{Because, Reason, Result};
use rustix::mount::{MountAttrFlags, MountPropagationFlags, UnmountFlags};

use super::Step;
use super::mounts::{Tree, new_filesystem};
use crate::{Root, Source, Spec, sys};

const DEVICES: [&str; 6] = ["null", "zero", "full", "random", "urandom", "tty"];
const DEVICE_LINKS: [(&str, &str); 5] = [
    ("ptmx", "pts/ptmx"),
    ("fd", "/proc/self/fd"),
    ("stdin", "/proc/self/fd/0"),
    ("stdout", "/proc/self/fd/1"),
    ("stderr", "/proc/self/fd/2"),
];
/// Files of `/proc` about the whole host, which root may read without any capability.
const PRIVATE_TO_ROOT: [&str; 6] =
    ["timer_list", "slabinfo", "vmallocinfo", "kpageflags", "kpagecount", "kpagecgroup"];

/// The two file systems through which the supervisor measures the sandbox.
pub(super) struct Entered {
    pub proc: OwnedFd,
    pub scratch: OwnedFd,
}

/// Builds the root, and makes it the only thing that this mount namespace holds.
pub(super) fn enter(spec: &Spec, is_hosts_root: bool, shows_proc: bool) -> Result<Entered> {
    rustix::mount::mount_change("/", MountPropagationFlags::PRIVATE | MountPropagationFlags::REC)
        .because(Reason::SandboxUnavailable, "mount")?;
    let proc = new_filesystem("proc", &[], MountAttrFlags::MOUNT_ATTR_NOEXEC)
        .because(Reason::SandboxUnavailable, "mount /proc")?;
    let mut tree = Tree::new(spec.limits.scratch_bytes, &spec.root).step("mount the root")?;
    if shows_proc {
        add_proc(&mut tree, &proc, is_hosts_root)
    } else {
        tree.add(Path::new("/proc"), &Source::Directory)
    }
    .step("mount /proc")?;
    add_devices(&mut tree).step("mount /dev")?;
    for mount in &spec.mounts {
        tree.add(&mount.at, &mount.source).step(format_args!("mount {}", mount.at.display()))?;
    }
    let Tree { root, scratch, .. } = tree;
    if spec.root == Root::Empty {
        sys::restrict_mount(&root, MountAttrFlags::MOUNT_ATTR_RDONLY, false)
            .step("make the root read-only")?;
    }
    rustix::process::fchdir(&root).step("enter the new root")?;
    // As in pivot_root(2), NOTES: the old root ends up on top of the new one, and is lifted off.
    rustix::process::pivot_root(".", ".").step("switch to the new root")?;
    rustix::mount::unmount(".", UnmountFlags::DETACH).step("drop the host's root")?;
    Ok(Entered { proc, scratch })
}

fn add_proc(tree: &mut Tree, proc: &OwnedFd, is_root: bool) -> std::io::Result<()> {
    if is_root {
        // Root owns the kernel's settings, and needs no capability to write them.
        sys::restrict_mount(proc, MountAttrFlags::MOUNT_ATTR_RDONLY, false)?;
    }
    tree.attach(Path::new("/proc"), proc)?;
    for name in PRIVATE_TO_ROOT.iter().filter(|_| is_root).chain(&["keys"]) {
        if rustix::fs::statat(proc, *name, rustix::fs::AtFlags::empty()).is_ok() {
            tree.add(&Path::new("/proc").join(name), &Source::Hidden)?;
        }
    }
    Ok(())
}

fn add_devices(tree: &mut Tree) -> std::io::Result<()> {
    let dev = Path::new("/dev");
    for name in DEVICES {
        tree.add(&dev.join(name), &Source::Device)?;
    }
    for (name, target) in DEVICE_LINKS {
        tree.add(&dev.join(name), &Source::Link(target.into()))?;
    }
    let options = [("ptmxmode", "0666"), ("mode", "0620"), ("max", "256")];
    tree.attach(&dev.join("pts"), &new_filesystem("devpts", &options, MountAttrFlags::MOUNT_ATTR_NOEXEC)?)
}
