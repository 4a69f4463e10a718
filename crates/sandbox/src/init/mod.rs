//! The sandbox's first process. It builds the sandbox, gives up its powers, and then only reaps.

mod confine;
mod mounts;
mod network;
mod program;
mod root;
mod seccomp;

use std::fs;
use std::os::fd::{AsFd, OwnedFd};

use program::Program;
use proxenos_proto::reason::Because;
use proxenos_proto::{Reason, Result};
use rustix::process::{DumpableBehavior, PidfdFlags, Signal, WaitOptions};

use crate::channel::{Channel, Prepare, Report};
use crate::{Account, HOSTNAME, sys};

/// The `argv[0]` under which the supervisor starts its own executable.
pub(crate) const NAME: &str = "proxenos-init";

/// If this process was started as a sandbox's init, is one, and never returns.
///
/// Call it first in `main`: the process must have no threads.
pub fn become_init_if_asked() {
    if std::env::args_os().next().is_none_or(|name| name != NAME) {
        return;
    }
    if let Ok(channel) = std::io::stdin().as_fd().try_clone_to_owned().map(Channel::from)
        && let Err(error) = keep(&channel)
    {
        let _ = channel.send(&Report::from(error), &[]);
    }
    std::process::exit(0)
}

/// Makes the namespaces. Only a child can enter the new PID namespace, so this process stays
/// outside as the init's keeper.
fn keep(channel: &Channel) -> Result<()> {
    let (account, _) = channel.receive::<Option<Account>>().step("wait for the launch")?;
    let (uid, gid) = (rustix::process::geteuid().as_raw(), rustix::process::getegid().as_raw());
    let inside = account.unwrap_or(Account { uid, gid });
    sys::keep_exit_statuses();
    let unshared = sys::unshare_namespaces().because(Reason::SandboxUnavailable, "unshare")?;
    let maps = [
        ("setgroups", "deny".into()),
        ("uid_map", format!("{} {uid} 1", inside.uid)),
        ("gid_map", format!("{} {gid} 1", inside.gid)),
    ];
    for (file, content) in maps {
        fs::write(format!("/proc/self/{file}"), content).because(Reason::SandboxUnavailable, file)?;
    }
    match sys::fork(unshared).step("fork the init")? {
        Some(init) => {
            let _ = rustix::process::waitpid(Some(init), WaitOptions::empty());
            // If the init was killed, this is what tells the supervisor.
            Ok(())
        }
        None => run(channel, uid == 0),
    }
}

fn run(channel: &Channel, is_hosts_root: bool) -> Result<()> {
    rustix::process::set_parent_process_death_signal(Some(Signal::KILL))
        .step("tie the init to its keeper")?;
    // The program shares the init's user, but may not trace it or take its descriptors.
    rustix::process::set_dumpable_behavior(DumpableBehavior::NotDumpable).step("shield the init")?;
    rustix::process::setsid().step("leave the user's session")?;
    sys::close_inherited_on_exec().because(Reason::SandboxUnavailable, "close_range")?;
    rustix::system::sethostname(HOSTNAME.as_bytes()).because(Reason::SandboxUnavailable, "sethostname")?;

    let (Prepare { spec, on_terminal }, descriptors) =
        channel.receive().step("read the sandbox's description")?;
    let mut descriptors = descriptors.into_iter();
    let stdio = on_terminal.map(|on_terminal| if on_terminal { None } else { descriptors.next() });
    let in_cgroup = descriptors.all(|entrance| rustix::io::write(entrance, b"0").is_ok());

    let sockets = network::capture(&spec.captured)?;
    let root = root::enter(&spec, is_hosts_root)?;
    let (program, master) = Program::find(&spec, stdio)?;

    let pidfd =
        rustix::process::pidfd_open(rustix::process::getpid(), PidfdFlags::empty()).step("open a pidfd")?;
    let (socket_requests, theirs) = Channel::pair().step("open the socket channel")?;
    let handed: Vec<OwnedFd> =
        [pidfd, root.proc, root.scratch, theirs].into_iter().chain(master).chain(sockets).collect();
    let borrowed: Vec<_> = handed.iter().map(AsFd::as_fd).collect();
    channel.send(&Report::Ready { in_cgroup }, &borrowed).step("hand the sockets over")?;
    drop(handed);
    // Meanwhile the supervisor records the start.
    confine::apply(&spec, program.stdio())?;
    program.run(channel, &socket_requests)
}

/// Names the step of the set-up that a system call failed in.
trait Step<T> {
    fn step(self, what: impl std::fmt::Display) -> Result<T>;
}

impl<T, E: std::fmt::Display> Step<T> for Result<T, E> {
    fn step(self, what: impl std::fmt::Display) -> Result<T> {
        self.because(Reason::SandboxFailed, format_args!("cannot {what}"))
    }
}
