//! The sandbox's first process. It builds the sandbox, gives up its powers, and then only reaps.

mod alias;
mod confine;
mod container;
mod mounts;
pub(crate) mod network;
mod program;
mod root;
mod seccomp;
mod streams;

use std::fs;
use std::os::fd::AsFd;
use std::path::PathBuf;
use std::sync::Arc;

pub(crate) use mounts::open as open_path;
use program::Program;
use proxenos_proto::{Because, Reason, Result};
use rustix::process::{DumpableBehavior, Signal, WaitOptions};
pub(crate) use streams::Streams;

use crate::channel::{Channel, Handover, Launch, Prepare, Report};
use crate::machine::bridge::Bridge;
use crate::machine::guest;
use crate::{Account, HOSTNAME, docker, sys};

/// The `argv[0]` under which the supervisor starts its own executable.
pub(crate) const NAME: &str = "proxenos-init";

/// If this process was started as the first of a sandbox, a container or a machine, is that, and never returns.
///
/// Call it first in `main`: the process must have no threads.
pub fn become_init_if_asked() {
    let name = PathBuf::from(std::env::args_os().next().unwrap_or_default());
    let report = |channel: &Channel, outcome: Result<()>| {
        outcome.err().into_iter().for_each(|error| _ = channel.send(&Report::from(error), &[]));
    };
    if name.as_os_str() == NAME {
        if let Ok(channel) = std::io::stdin().as_fd().try_clone_to_owned().map(Channel::from).map(Arc::new) {
            report(&channel, keep(&channel));
        }
    } else if name.ends_with(docker::INIT) && std::process::id() == 1 {
        let Ok((channel, setting)) = container::connect(&name) else { std::process::exit(1) };
        report(&channel, container::run(&channel, setting));
    } else if name.as_os_str() == proxenos_vm::GUEST_PROGRAM && std::process::id() == 1 {
        guest::run();
    } else {
        return;
    }
    std::process::exit(0)
}

/// Makes the namespaces. Only a child can enter the new PID namespace, so this process stays
/// outside as the init's keeper.
fn keep(channel: &Arc<Channel>) -> Result<()> {
    let (account, is_bridge) = match channel.receive().step("wait for the launch")?.0 {
        Launch::Native(account) => (account, false),
        Launch::Bridge(account) => (account, true),
        Launch::Container(request) => return docker::keeper::keep(channel, &request),
    };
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
        None => run(channel, uid == 0, is_bridge),
    }
}

fn run(channel: &Arc<Channel>, is_hosts_root: bool, is_bridge: bool) -> Result<()> {
    rustix::process::set_parent_process_death_signal(Some(Signal::KILL))
        .step("tie the init to its keeper")?;
    rustix::process::setsid().step("leave the user's session")?;
    shield()?;
    rustix::system::sethostname(HOSTNAME.as_bytes()).because(Reason::SandboxUnavailable, "sethostname")?;

    let (Prepare { spec, on_terminal }, descriptors) =
        channel.receive().step("read the sandbox's description")?;
    let mut descriptors = descriptors.into_iter();
    let stdio = Streams::given(on_terminal, &mut descriptors);
    let in_cgroup = descriptors.all(|entrance| rustix::io::write(entrance, b"0").is_ok());

    let (sockets, socket_requests) = network::capture(&spec.captured)?;
    // The guest can reach all that is in the bridge's root, and `/proc` would lead into the bridge itself.
    let root = root::enter(&spec, is_hosts_root, !is_bridge)?;
    let (streams, master) = Streams::open(stdio)?;
    let handover = Handover::new(root.proc, root.scratch, master, sockets).step("open a pidfd")?;
    if is_bridge {
        confine::apply(&spec, &streams.stdio, is_hosts_root)?;
        return Bridge { spec, streams, handover, socket_requests }.run(channel);
    }
    let program = Program::find(&spec, streams)?;
    handover.send(channel, in_cgroup).step("hand the sockets over")?;
    // Meanwhile the supervisor records the start.
    confine::limit_processes(spec.limits.processes)?;
    confine::apply(&spec, program.stdio(), is_hosts_root)?;
    program.run(channel, &socket_requests, None)
}

/// The program shares the init's user, but may not trace it or take its descriptors.
fn shield() -> Result<()> {
    rustix::process::set_dumpable_behavior(DumpableBehavior::NotDumpable).step("shield the init")?;
    sys::close_inherited_on_exec().because(Reason::SandboxUnavailable, "close_range")
}

/// Names the step of the set-up that a system call failed in.
pub(crate) trait Step<T> {
    fn step(self, what: impl std::fmt::Display) -> Result<T>;
}

impl<T, E: std::fmt::Display> Step<T> for Result<T, E> {
    fn step(self, what: impl std::fmt::Display) -> Result<T> {
        self.because(Reason::SandboxFailed, format_args!("cannot {what}"))
    }
}
