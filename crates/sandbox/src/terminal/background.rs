//! The init's side of a program that starts in the background of its terminal, as under sudo.
//!
//! The kernel stops it when it first reads the terminal or sets its modes, which shows that it needs the keyboard.

use std::fs;
use std::os::fd::OwnedFd;

use rustix::event::Timespec;
use rustix::process::{Pid, Signal, getpgid, kill_process_group};
use rustix::termios::{tcgetpgrp, tcsetpgrp};

/// A terminal whose foreground the init still has.
pub(crate) struct Background(pub OwnedFd);

impl Background {
    /// How often to ask [`Background::is_unwelcome`].
    pub const CHECK: Timespec = Timespec { tv_sec: 0, tv_nsec: 250_000_000 };

    /// Finds the need that `wait` does not report: a wrapper such as `timeout` runs on while its
    /// child is stopped, and a shell may take the foreground without asking.
    pub fn is_unwelcome(&self) -> bool {
        let is_stopped = |process: fs::DirEntry| {
            let stat = fs::read(process.path().join("stat")).unwrap_or_default();
            stat.rsplit(|&byte| byte == b')').next().is_some_and(|rest| rest.starts_with(b" T"))
        };
        self.was_left() || fs::read_dir("/proc").into_iter().flatten().flatten().any(is_stopped)
    }

    /// Gives `program` the foreground, and lets it try again.
    pub fn leave(self, program: Pid) {
        // These fail only if the program has ended.
        let Ok(group) = getpgid(Some(program)) else { return };
        if !self.was_left() {
            let _ = tcsetpgrp(&self.0, group);
        }
        let _ = kill_process_group(group, Signal::CONT);
    }

    fn was_left(&self) -> bool {
        tcgetpgrp(&self.0).is_ok_and(|group| group != Pid::INIT)
    }
}
