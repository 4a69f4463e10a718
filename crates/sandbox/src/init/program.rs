//! The program: finding it, starting it on the supervisor's order, and reaping until it ends.

use std::fs::File;
use std::io::{self, Read};
use std::os::fd::OwnedFd;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::Command;

use proxenos_proto::{Because, Reason, Result};
use rustix::event::{PollFd, PollFlags, poll};
use rustix::fs::Access;
use rustix::io::Errno;
use rustix::process::{Pid, Signal, WaitOptions, kill_process_group, wait};

use super::alias::Listening;
use super::{Step, Streams, network};
use crate::channel::{Channel, Order, Report};
use crate::terminal::Background;
use crate::{Alias, Spec, sys};

pub(super) struct Program {
    command: Command,
    streams: Streams,
    alias: Option<Alias>,
}

/// Whether the kernel has killed for the memory limit, where only the init can see that.
pub(super) type MemoryCheck<'a> = Option<&'a dyn Fn() -> bool>;

impl Program {
    /// Looks the program up.
    pub fn find(spec: &Spec, streams: Streams) -> Result<Program> {
        let directory = spec.directory.display();
        std::env::set_current_dir(&spec.directory)
            .because(Reason::PathRefused, format_args!("cannot enter {directory}"))?;
        let (name, arguments) = spec.command.split_first().ok_or(Reason::CommandMissing)?;
        let mut command = Command::new(locate(name, spec)?);
        command
            .arg0(name)
            .args(arguments)
            .env_clear()
            .envs(spec.environment.iter().cloned())
            .process_group(0);

        if let Some(terminal) = &streams.terminal {
            // It controls the init's session, so that the program's group can be suspended.
            rustix::process::ioctl_tiocsctty(terminal).step("take the terminal")?;
        }
        Ok(Program { command, streams, alias: spec.alias.clone() })
    }

    pub fn stdio(&self) -> &[OwnedFd; 3] {
        &self.streams.stdio
    }

    /// Waits for the order to start, then serves the supervisor until the program or the supervisor ends.
    pub fn run(self, channel: &Channel, socket_requests: &Channel, memory: MemoryCheck) -> Result<()> {
        let Ok((Order::Start { in_background }, _)) = channel.receive() else { return Ok(()) };
        let Program { mut command, streams: Streams { stdio: [input, output, error], terminal }, alias } =
            self;
        let alias = alias.as_ref().map(Listening::at).transpose().step("make a gate's socket")?;
        let mut background = None;
        if let Some(terminal) = &terminal {
            let terminal = terminal.try_clone().step("share the terminal")?;
            if in_background {
                sys::allow_terminal_stops();
                background = Some(Background(terminal));
            } else {
                sys::start_in_foreground(&mut command, terminal);
            }
        }
        let path = PathBuf::from(command.get_program());
        // Asked first, since on a terminal alone the C library would hand such a file to `sh`.
        let child = if is_bare_script(&path) {
            Err(Errno::NOEXEC.into())
        } else {
            command.stdin(input).stdout(output).stderr(error).spawn()
        };
        drop(command);
        let child = match child {
            Ok(child) => child,
            Err(error) => return channel.send(&explain(&path, &error), &[]).step("report the failure"),
        };
        channel.send(&Report::Started, &[]).step("report the start")?;
        let end = serve(Pid::from_child(&child), background, channel, socket_requests, alias, memory)
            .step("watch the program")?;

        let _ = broadcast(Signal::KILL);
        while !matches!(wait(WaitOptions::empty()), Err(Errno::CHILD)) {}
        check_memory(memory, channel).and_then(|()| channel.send(&end, &[])).step("report the end")
    }
}

/// Returns how the program ended. A closed channel is an error, which ends the init and so everything.
fn serve(
    program: Pid,
    mut background: Option<Background>,
    channel: &Channel,
    socket_requests: &Channel,
    alias: Option<Listening>,
    memory: MemoryCheck,
) -> io::Result<Report> {
    let children = sys::child_signals()?;
    let mut watched = vec![
        PollFd::new(&children, PollFlags::IN),
        PollFd::new(channel, PollFlags::IN),
        PollFd::new(socket_requests, PollFlags::IN),
    ];
    // Before the last, which is dropped when the supervisor closes it.
    let requests = 2 + usize::from(alias.is_some());
    watched.splice(2..2, alias.iter().map(|alias| PollFd::new(alias, PollFlags::IN)));
    let mut is_suspended = false;
    loop {
        while let Some((pid, status)) = wait(WaitOptions::NOHANG | WaitOptions::UNTRACED)? {
            if pid != program {
                continue;
            }
            let signal = |number: Option<i32>| number.and_then(Signal::from_named_raw);
            if signal(status.terminating_signal()) == Some(Signal::INT) {
                return Ok(Report::Interrupted);
            }
            let used_terminal = matches!(signal(status.stopping_signal()), Some(Signal::TTIN | Signal::TTOU));
            match status.exit_status().or(status.terminating_signal().map(|signal| 128 + signal)) {
                Some(code) => return Ok(Report::Exited(code)),
                None if used_terminal && background.is_some() => channel.send(&Report::NeedsKeyboard, &[])?,
                None => channel.send(&Report::Suspended, &[])?,
            }
        }
        let checked = background.as_ref().filter(|_| !is_suspended);
        let interval = (checked.is_some() || memory.is_some()).then_some(&Background::CHECK);
        let ready = rustix::io::retry_on_intr(|| poll(&mut watched, interval))?;
        check_memory(memory, channel)?;
        if ready == 0 && checked.is_some_and(Background::is_unwelcome) {
            channel.send(&Report::NeedsKeyboard, &[])?;
        }
        let is_ready = |index: usize| watched.get(index).is_some_and(|fd| !fd.revents().is_empty());
        if is_ready(0) {
            rustix::io::read(&children, &mut [0; 128])?;
        }
        if is_ready(1) {
            let order = channel.receive()?.0;
            if let Order::Broadcast(signal) = order {
                is_suspended = signal == Signal::STOP.as_raw();
            }
            obey(order, program, &mut background);
        }
        if let Some(alias) = alias.as_ref().filter(|_| is_ready(2)) {
            // The client finds its connection closed.
            let _ = alias.accept();
        }
        if is_ready(requests) && network::hand_out_socket(socket_requests).is_err() {
            watched.pop();
        }
    }
}

fn check_memory(memory: MemoryCheck, channel: &Channel) -> io::Result<()> {
    if memory.is_some_and(|has_killed| has_killed()) {
        channel.send(&Report::Exceeded(Reason::MemoryLimit), &[])
    } else {
        Ok(())
    }
}

fn obey(order: Order, program: Pid, background: &mut Option<Background>) {
    // A signal fails only when nobody is left to take it.
    let _ = match order {
        Order::Signal(signal) => Signal::from_named_raw(signal).map(|signal| {
            // The program may have moved to another group.
            kill_process_group(rustix::process::getpgid(Some(program))?, signal)
        }),
        Order::Broadcast(signal) => Signal::from_named_raw(signal).map(broadcast),
        Order::Foreground => {
            return background.take().into_iter().for_each(|background| background.leave(program));
        }
        Order::Start { .. } | Order::Resize => None,
    };
}

/// `kill(-1)`: every process of the namespace but the init.
fn broadcast(signal: Signal) -> rustix::io::Result<()> {
    kill_process_group(Pid::INIT, signal)
}

fn locate(name: &str, spec: &Spec) -> Result<PathBuf> {
    let not_found = |why: &str| Reason::ProgramNotFound.error(format!("cannot start `{name}`: {why}"));
    if name.contains('/') {
        let path = PathBuf::from(name);
        return if is_program(&path) {
            Ok(path)
        } else if path.exists() {
            Err(not_found("it is not an executable file").hint("If it is a script, `chmod +x` makes it one."))
        } else {
            Err(not_found("there is no such file in the sandbox"))
        };
    }
    let search = spec.environment.iter().rfind(|(variable, _)| variable == "PATH").map(|(_, value)| value);
    let directories = search.into_iter().flat_map(std::env::split_paths);
    directories
        .map(|directory| directory.join(name))
        .find(|path| is_program(path))
        .ok_or_else(|| not_found("it is not in the sandbox's PATH"))
}

/// Whether `path` is an executable text that does not name its interpreter.
fn is_bare_script(path: &Path) -> bool {
    let mut start = [0; 128];
    is_program(path)
        && File::open(path)
            .and_then(|mut file| file.read(&mut start))
            .is_ok_and(|length| !start.starts_with(b"#!") && !start[..length].contains(&0))
}

fn is_program(path: &Path) -> bool {
    path.is_file() && rustix::fs::access(path, Access::EXEC_OK).is_ok()
}

fn explain(path: &Path, error: &io::Error) -> Report {
    let other = error.to_string();
    let (cause, hint) = match Errno::from_io_error(error) {
        Some(Errno::NOEXEC) if is_bare_script(path) => (
            "it has no `#!` line",
            "Begin it with a line such as `#!/bin/sh`, or name its interpreter before it.",
        ),
        Some(Errno::NOEXEC) => {
            ("it is not a program for this machine", "Use a build for this system and processor.")
        }
        Some(Errno::NOENT) => (
            "its interpreter is not in the sandbox",
            "Check its `#!` line. If the interpreter is outside the project and `PATH`, share it with `--read`.",
        ),
        _ => (other.as_str(), "Check that the same command starts outside the sandbox."),
    };
    Reason::ProgramNotFound.error(format!("cannot start `{}`: {cause}", path.display())).hint(hint).into()
}
