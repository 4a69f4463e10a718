//! Whether the kernel will make an overlay, told without making one.

use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use rustix::io::Errno;

/// ext4, XFS, Btrfs, F2FS, bcachefs and tmpfs.
const UPPER: [u32; 6] = [0xef53, 0x5846_5342, 0x9123_683e, 0xf2f5_2010, 0xca45_1a4e, 0x0102_1994];
/// ZFS, and an overlay. Network file systems are left out, since their clocks are not this machine's.
const LOWER_ONLY: [u32; 2] = [0x2fc1_2fc1, 0x794c_7630];

/// Why writes to `path` cannot be staged in the home `state`. Neither path may hold a link.
pub fn obstacle(state: &Path, path: &Path) -> Option<&'static str> {
    let is_on = |path: &Path, kinds: &[u32]| {
        rustix::fs::statfs(path).is_ok_and(|found| kinds.contains(&(found.f_type as u32)))
    };
    let lacks_attributes =
        || rustix::fs::getxattr(state, "user.overlay.opaque", &mut [0; 1]) == Err(Errno::NOTSUP);
    let own = (rustix::process::geteuid().as_raw(), rustix::process::getegid().as_raw());
    let Some(found) = fs::metadata(path).ok().filter(fs::Metadata::is_dir) else {
        return Some("it is not a directory");
    };
    if (found.uid(), found.gid()) != own {
        // The sandbox knows one user and one group, and the kernel copies nothing that is another's.
        Some("it belongs to another user or group")
    } else if state.starts_with(path) {
        Some("PROXENOS_HOME lies inside it")
    } else if !is_on(state, &UPPER) || lacks_attributes() {
        Some("the file system of PROXENOS_HOME cannot hold an overlay's changes")
    } else if !is_on(path, &[&UPPER[..], &LOWER_ONLY].concat()) {
        Some("its file system cannot lie under an overlay")
    } else {
        None
    }
}
