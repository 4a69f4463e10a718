//! Measures a sandbox from outside, through its own `/proc`, for hosts that give no cgroup.

use std::collections::HashMap;
use std::fs::File;
use std::os::fd::{AsRawFd, OwnedFd};
use std::path::{Path, PathBuf};

use rustix::fs::{AtFlags, Dir, Mode, OFlags};

pub(super) struct Usage {
    pub proc: OwnedFd,
    pub scratch: OwnedFd,
}

impl Usage {
    /// Whether private memory, shared memory, scratch files and memfds together pass `limit`.
    pub fn memory_exceeds(&self, limit: u64) -> bool {
        let processes = self.live_threads();
        let files = self.scratch_bytes() + self.nameless_bytes(&processes, "/memfd:");
        let total = |file: &str, private: [&str; 2], shared: &str| {
            let (mut private_kib, mut shared_kib) = (0, 0);
            for text in processes.iter().map(|pid| self.read(pid, file)) {
                private_kib += private.iter().map(|name| field(&text, name)).sum::<u64>();
                shared_kib += field(&text, shared);
            }
            // A mapped file shows up in both figures.
            private_kib * 1024 + files.max(shared_kib * 1024)
        };
        // The cheap figure counts a shared page once per process; the exact one walks the page tables.
        total("status", ["RssAnon", "VmSwap"], "RssShmem") > limit
            && total("smaps_rollup", ["Pss_Anon", "SwapPss"], "Pss_Shmem") > limit
    }

    pub fn threads(&self) -> u64 {
        self.processes().iter().map(|pid| field(&self.read(pid, "status"), "Threads")).sum()
    }

    /// The size of the files that were removed from `directory`, and are still open.
    pub fn removed_bytes(&self, directory: &str) -> u64 {
        self.nameless_bytes(&self.live_threads(), &format!("{directory}/"))
    }

    /// A path of the host that leads to `path` inside, while the program runs.
    pub fn path_to(&self, path: &Path) -> Option<PathBuf> {
        let (proc, pid) = (self.proc.as_raw_fd(), self.processes().into_iter().next()?);
        Some(format!("/proc/self/fd/{proc}/{pid}/root{}", path.display()).into())
    }

    /// One for each process.
    fn live_threads(&self) -> Vec<String> {
        self.processes().into_iter().map(|pid| self.live_thread_of(pid)).collect()
    }

    /// Every process but the init.
    fn processes(&self) -> Vec<String> {
        self.numbered_entries(".").into_iter().filter(|pid| pid != "1").collect()
    }

    /// A process whose first thread has ended shows no memory and no descriptors under its own id.
    fn live_thread_of(&self, pid: String) -> String {
        let is_live = |thread: &String| !self.read(thread, "statm").starts_with("0 ");
        if is_live(&pid) {
            pid
        } else {
            self.numbered_entries(&format!("{pid}/task")).into_iter().find(is_live).unwrap_or(pid)
        }
    }

    fn scratch_bytes(&self) -> u64 {
        rustix::fs::fstatvfs(&self.scratch).map_or(0, |fs| (fs.f_blocks - fs.f_bfree) * fs.f_frsize)
    }

    /// The size of the open files that no directory lists, and whose paths began with `prefix`.
    fn nameless_bytes(&self, processes: &[String], prefix: &str) -> u64 {
        let mut by_inode = HashMap::new();
        for pid in processes {
            for fd in self.numbered_entries(&format!("{pid}/fd")) {
                let link = format!("{pid}/fd/{fd}");
                let target = rustix::fs::readlinkat(&self.proc, &link, Vec::new());
                if target.is_ok_and(|target| target.as_bytes().starts_with(prefix.as_bytes()))
                    && let Ok(file) = rustix::fs::statat(&self.proc, &link, AtFlags::empty())
                    && file.st_nlink == 0
                {
                    by_inode.insert(file.st_ino, u64::try_from(file.st_blocks).unwrap_or(0) * 512);
                }
            }
        }
        by_inode.values().sum()
    }

    /// Here and below, a process that has just ended uses nothing.
    fn numbered_entries(&self, directory: &str) -> Vec<String> {
        let entries = self.open(directory).and_then(Dir::new).into_iter().flatten().flatten();
        let names = entries.filter_map(|entry| entry.file_name().to_str().ok().map(str::to_owned));
        names.filter(|name| name.bytes().all(|b| b.is_ascii_digit())).collect()
    }

    fn read(&self, pid: &str, file: &str) -> String {
        let mut bytes = Vec::new();
        if let Ok(file) = self.open(&format!("{pid}/{file}")) {
            let _ = std::io::copy(&mut File::from(file), &mut bytes);
        }
        // A process chooses its own name, which need not be UTF-8.
        String::from_utf8_lossy(&bytes).into_owned()
    }

    fn open(&self, path: &str) -> rustix::io::Result<OwnedFd> {
        rustix::fs::openat(&self.proc, path, OFlags::RDONLY | OFlags::CLOEXEC, Mode::empty())
    }
}

/// The number in a line such as `RssAnon:   1234 kB`.
fn field(text: &str, name: &str) -> u64 {
    let value = text.lines().find_map(|line| line.strip_prefix(name)?.strip_prefix(':'));
    value.and_then(|value| value.split_whitespace().next()?.parse().ok()).unwrap_or(0)
}
