//! What all tests share: a world to act in, processes to drive, and servers to reach.

pub mod a2a;
pub mod agent;
#[cfg(feature = "console")]
pub mod browser;
pub mod clock;
pub mod collector;
mod dockerd;
pub mod https;
pub mod images;
pub mod meddler;
pub mod network;
mod postgres;
mod process;
pub mod replica;
mod server;
pub mod site;
mod world;

use std::io::Write;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

pub use postgres::Postgres;
pub use process::{Cmd, Running};
pub use server::{Server, free_port, read_head};
pub use world::World;

/// Only a hang takes this long.
pub const PATIENCE: Duration = Duration::from_secs(60);
/// Programs that any user can run, unlike the toolchains in one user's home.
const SYSTEM_PATH: &str = "/usr/local/bin:/usr/bin:/bin:/usr/sbin:/sbin";
const ORDINARY_UID: u32 = 23456;

/// Plays `test` in a new world as the current user and, if that is root, as an ordinary user too.
pub fn scenario(programs: &[&str], test: impl Fn(&World)) {
    if !have(programs) {
        return;
    }
    test(&World::new());
    if is_root() {
        eprintln!("passed as root; now as an ordinary user");
        test(&World::of(Some(ORDINARY_UID)));
    }
}

/// Whether the system has all of `programs`. If not, the test is skipped.
pub fn have(programs: &[&str]) -> bool {
    let exists =
        |name: &str| SYSTEM_PATH.split(':').any(|directory| Path::new(directory).join(name).exists());
    programs.iter().all(|name| require(exists(name), name))
}

/// Returns `is_present`. Without `what`, the test is skipped.
pub fn require(is_present: bool, what: &str) -> bool {
    if !is_present {
        assert!(std::env::var_os("CI").is_none(), "CI must provide {what}");
        say_skipped(what);
    }
    is_present
}

fn say_skipped(for_lack_of: &str) {
    let test = std::thread::current();
    let line = format!("skipped {}: it needs {for_lack_of}\n", test.name().unwrap_or("a test"));
    // Unlike `eprintln!`, this is not captured.
    std::io::stderr().write_all(line.as_bytes()).unwrap();
}

pub fn is_root() -> bool {
    rustix::process::geteuid().is_root()
}

/// Files that Constle itself wrote, which are kept beside the checkout. They are no part of it and cannot be
/// installed, so without them the test is skipped, even in CI.
pub fn constle_data() -> Option<PathBuf> {
    let path = Path::new(env!("CARGO_MANIFEST_DIR")).join("../shared/data/constle");
    if !path.is_dir() {
        say_skipped("Constle's sample files");
        return None;
    }
    Some(path)
}

/// Whether the kernel has this file system. It cannot be installed, so without it the test is skipped, even in CI.
pub fn kernel_has(filesystem: &str) -> bool {
    let has_it =
        std::fs::read_to_string("/proc/filesystems").unwrap().split_whitespace().any(|it| it == filesystem);
    if !has_it {
        say_skipped(&format!("a kernel with {filesystem}"));
    }
    has_it
}

/// A distribution's kernel for microVMs, as `ROOT/boot/vmlinuz-VERSION` in its unpacked package.
pub fn guest_kernel() -> Option<PathBuf> {
    let path = std::env::var_os("PROXENOS_TEST_KERNEL").map(PathBuf::from).filter(|path| path.is_file());
    require(path.is_some(), "a kernel in PROXENOS_TEST_KERNEL");
    path
}

#[track_caller]
pub fn assert_has(text: &str, part: &str) {
    assert!(text.contains(part), "expected {part:?} in:\n{text}");
}

#[track_caller]
pub fn assert_lacks(text: &str, part: &str) {
    assert!(!text.contains(part), "did not expect {part:?} in:\n{text}");
}

pub fn comes_true(mut condition: impl FnMut() -> bool) -> bool {
    let deadline = Instant::now() + PATIENCE;
    loop {
        let asked = Instant::now();
        if condition() {
            return true;
        } else if Instant::now() > deadline {
            return false;
        }
        // A condition that starts a process would otherwise take a core from what it waits for.
        std::thread::sleep((asked.elapsed() * 3).clamp(Duration::from_millis(3), Duration::from_millis(250)));
    }
}
