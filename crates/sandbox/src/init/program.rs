//! The program: finding it, starting it on the supervisor's order, and reaping until it ends.

use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::Command;

use proxenos_proto::reason::Because;
use proxenos_proto::{Reason, Result};
use rustix::event::{PollFd, PollFlags, poll};
use rustix::fs::{Access, FileType};
use rustix::io::Errno;
use rustix::process::{Pid, Signal, WaitOptions, kill_process_group, wait};
use rustix::pty::OpenptFlags;

use super::{Step, network};
use crate::channel::{Channel, Order, Report, SocketRequest};
use crate::{Spec, sys};

pub(super) struct Program {
    command: Command,
    stdio: [OwnedFd; 3],
    terminal: Option<OwnedFd>,
}

impl Program {
    /// Looks the program up. A stream that is `None` becomes a new terminal, whose master is returned.
    pub fn find(spec: &Spec, stdio: [Option<OwnedFd>; 3]) -> Result<(Program, Option<OwnedFd>)> {
        let directory = spec.directory.display();
        std::env::set_current_dir(&spec.directory)
            .because(Reason::PathRefused, format_args!("cannot enter {directory}"))?;
        let (name, arguments) = spec.command.split_first().ok_or(Reason::CommandMissing)?;
        let mut command = Command::new(locate(name, spec)?);
        command.arg0(name).args(arguments).envs(spec.environment.iter().cloned()).process_group(0);

        let pair =
            stdio.iter().any(Option::is_none).then(open_terminal).transpose().step("open a terminal")?;
        let (master, terminal) = pair.unzip();
        let [input, output, error] = stdio.map(|stream| match (stream, &terminal) {
            (None, Some(terminal)) => terminal.try_clone().step("share the terminal"),
            // A directory would be a way out to everything around it.
            (Some(stream), _) if !is_directory(&stream) => Ok(stream),
            _ => Err(Reason::PathRefused.error("a standard stream is a directory")),
        });
        Ok((Program { command, stdio: [input?, output?, error?], terminal }, master))
    }

    pub fn stdio(&self) -> &[OwnedFd; 3] {
        &self.stdio
    }

    /// Waits for the order to start, then serves the supervisor until the program or the supervisor ends.
    pub fn run(self, channel: &Channel, socket_requests: &Channel) -> Result<()> {
        let Ok((Order::Start, _)) = channel.receive() else { return Ok(()) };
        let Program { mut command, stdio: [input, output, error], terminal } = self;
        if let Some(terminal) = &terminal {
            sys::start_in_foreground(&mut command, terminal.try_clone().step("share the terminal")?);
        }
        let name = command.get_program().display().to_string();
        let child = command.stdin(input).stdout(output).stderr(error).spawn().map_err(|error| {
            let missing = error.kind() == io::ErrorKind::NotFound;
            let cause =
                if missing { "its interpreter is not in the sandbox".into() } else { error.to_string() };
            Reason::ProgramNotFound.error(format!("cannot start {name}: {cause}"))
        })?;
        drop(command);
        channel.send(&Report::Started, &[]).step("report the start")?;
        let code = serve(Pid::from_child(&child), channel, socket_requests).step("watch the program")?;

        let _ = broadcast(Signal::KILL);
        while !matches!(wait(WaitOptions::empty()), Err(Errno::CHILD)) {}
        channel.send(&Report::Exited(code), &[]).step("report the end")
    }
}

/// Returns the program's exit code. A closed channel is an error, which ends the init and so everything.
fn serve(program: Pid, channel: &Channel, socket_requests: &Channel) -> io::Result<i32> {
    let children = sys::child_signals()?;
    let mut watched = vec![
        PollFd::new(&children, PollFlags::IN),
        PollFd::new(channel, PollFlags::IN),
        PollFd::new(socket_requests, PollFlags::IN),
    ];
    loop {
        while let Some((pid, status)) = wait(WaitOptions::NOHANG | WaitOptions::UNTRACED)? {
            if pid != program {
                continue;
            }
            match status.exit_status().or(status.terminating_signal().map(|signal| 128 + signal)) {
                Some(code) => return Ok(code),
                None => channel.send(&Report::Suspended, &[])?,
            }
        }
        rustix::io::retry_on_intr(|| poll(&mut watched, None))?;
        let is_ready = |index: usize| watched.get(index).is_some_and(|fd| !fd.revents().is_empty());
        if is_ready(0) {
            rustix::io::read(&children, &mut [0; 128])?;
        }
        if is_ready(1) {
            obey(channel.receive()?.0, program);
        }
        if is_ready(2) && hand_out_socket(socket_requests).is_err() {
            watched.pop();
        }
    }
}

fn obey(order: Order, program: Pid) {
    // A signal fails only when nobody is left to take it.
    let _ = match order {
        Order::Signal(signal) => Signal::from_named_raw(signal).map(|signal| {
            // The program may have moved to another group.
            kill_process_group(rustix::process::getpgid(Some(program))?, signal)
        }),
        Order::Broadcast(signal) => Signal::from_named_raw(signal).map(broadcast),
        Order::Start => None,
    };
}

/// `kill(-1)`: every process of the namespace but the init.
fn broadcast(signal: Signal) -> rustix::io::Result<()> {
    kill_process_group(Pid::INIT, signal)
}

fn hand_out_socket(requests: &Channel) -> io::Result<()> {
    let (request, _) = requests.receive::<SocketRequest>()?;
    let socket = network::stream_socket(request.ipv6).ok();
    requests.send(&request, socket.as_ref().map(AsFd::as_fd).as_slice())
}

fn locate(name: &str, spec: &Spec) -> Result<PathBuf> {
    let is_program = |path: &PathBuf| path.is_file() && rustix::fs::access(path, Access::EXEC_OK).is_ok();
    let not_found = |why: &str| Reason::ProgramNotFound.error(format!("cannot start `{name}`: {why}"));
    if name.contains('/') {
        let path = PathBuf::from(name);
        let why = if path.exists() {
            "it is not an executable file"
        } else {
            "there is no such file in the sandbox"
        };
        return Some(path).filter(is_program).ok_or_else(|| not_found(why));
    }
    let search = spec.environment.iter().rfind(|(variable, _)| variable == "PATH").map(|(_, value)| value);
    let directories = search.into_iter().flat_map(std::env::split_paths);
    directories
        .map(|directory| directory.join(name))
        .find(is_program)
        .ok_or_else(|| not_found("it is not in the sandbox's PATH"))
}

/// Opens a terminal that controls the init's session, so that the program's group can be suspended.
fn open_terminal() -> io::Result<(OwnedFd, OwnedFd)> {
    let flags = OpenptFlags::RDWR | OpenptFlags::NOCTTY | OpenptFlags::CLOEXEC;
    let master = rustix::pty::openpt(flags)?;
    rustix::pty::unlockpt(&master)?;
    let terminal = rustix::pty::ioctl_tiocgptpeer(&master, flags)?;
    rustix::process::ioctl_tiocsctty(&terminal)?;
    Ok((master, terminal))
}

fn is_directory(fd: &OwnedFd) -> bool {
    rustix::fs::fstat(fd).is_ok_and(|stat| FileType::from_raw_mode(stat.st_mode).is_dir())
}
