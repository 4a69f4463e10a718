//! What a machine's first process must do before it is like any Linux system.

use std::fs::{self, File};
use std::io;
use std::os::fd::{AsRawFd, OwnedFd};
use std::path::PathBuf;
use std::time::Duration;

use proxenos_proto::Result;
use proxenos_vm::{GUEST_MODULES, LINK_VARIABLE, VSOCK_PORT};
use rustix::mount::{MountFlags, mount};
use rustix::process::{Resource, Rlimit};

use crate::init::Step;
use crate::machine::link::MAX_FILE_BYTES;
use crate::sys;

/// Where the host's files appear.
pub const HOST: &str = "/host";
const MAX_DESCRIPTORS: u64 = 1 << 20;

/// Returns the link to the host.
pub fn boot() -> Result<OwnedFd> {
    leave_first_root().step("leave the first root")?;
    for (kind, at) in
        [("proc", "/proc"), ("sysfs", "/sys"), ("devtmpfs", "/dev"), ("cgroup2", "/sys/fs/cgroup")]
    {
        mount(kind, at, kind, MountFlags::NOSUID, None).step(format_args!("mount {at}"))?;
    }
    for controller in ["+memory", "+pids"] {
        // A limit that gets no cgroup is watched instead, and the machine's size bounds it.
        let _ = fs::write("/sys/fs/cgroup/cgroup.subtree_control", controller);
    }
    // Otherwise a small machine refuses mappings that runtimes make and never fill.
    fs::write("/proc/sys/vm/overcommit_memory", "1").step("allow large mappings")?;
    let descriptors = Rlimit { current: Some(MAX_DESCRIPTORS), maximum: Some(MAX_DESCRIPTORS) };
    rustix::process::setrlimit(Resource::Nofile, descriptors).step("raise the limit on descriptors")?;
    for path in entries(GUEST_MODULES).step("list the modules")? {
        let loaded = File::open(&path).and_then(|module| Ok(rustix::system::finit_module(module, c"", 0)?));
        loaded.step(format_args!("load {}", path.display()))?;
    }
    match std::env::var(LINK_VARIABLE).as_deref() {
        Ok("vsock") => sys::accept_vsock(VSOCK_PORT),
        _ => serial_port(),
    }
    .step("open the link")
}

/// Mounts the host's files, and returns the descriptor that yields the kernel's requests for them.
pub fn mount_host() -> io::Result<OwnedFd> {
    let device = File::options().read(true).write(true).open("/dev/fuse")?;
    let fd = device.as_raw_fd();
    let options =
        format!("fd={fd},rootmode=40000,user_id=0,group_id=0,allow_other,max_read={MAX_FILE_BYTES}");
    fs::create_dir(HOST)?;
    mount("host", HOST, "fuse", MountFlags::NOSUID | MountFlags::NODEV, &*std::ffi::CString::new(options)?)?;
    Ok(device.into())
}

/// `pivot_root` refuses the root that the kernel starts with, and accepts a bind mount of it.
fn leave_first_root() -> io::Result<()> {
    rustix::mount::mount_bind("/", "/sys")?;
    std::env::set_current_dir("/sys")?;
    rustix::mount::mount_move(".", "/")?;
    std::os::unix::fs::chroot(".")?;
    std::env::set_current_dir("/")
}

/// The driver announces it in its own time. The supervisor's patience is the limit.
fn serial_port() -> io::Result<OwnedFd> {
    loop {
        let ports =
            entries("/dev")?.into_iter().filter(|path| path.to_string_lossy().starts_with("/dev/vport"));
        match ports.flat_map(|path| File::options().read(true).write(true).open(path)).next() {
            Some(port) => return Ok(port.into()),
            None => std::thread::sleep(Duration::from_millis(2)),
        }
    }
}

fn entries(directory: &str) -> io::Result<Vec<PathBuf>> {
    let mut paths =
        fs::read_dir(directory)?.map(|entry| Ok(entry?.path())).collect::<io::Result<Vec<_>>>()?;
    paths.sort();
    Ok(paths)
}
