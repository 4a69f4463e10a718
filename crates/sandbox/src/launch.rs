//! A sandbox on its way to being ready: launched, and then prepared.

use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::unix::process::CommandExt;
use std::process::{Child, Command, Stdio};

use proxenos_proto::{Because, Reason, Result};
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::io::retry_on_intr;
use rustix::process::{Pid, PidfdFlags, pidfd_open};

use crate::channel::{AsyncChannel, Channel, Handover, Launch, Prepare, Report, lost};
use crate::docker::Request;
use crate::limits::{Cgroup, Limiter, Meter};
use crate::machine::Booting;
use crate::terminal::Terminal;
use crate::{Account, Container, Limits, Monitor, Sandbox, Sockets, Spec, init, sys};

const REMOVAL_TIME: Timespec = Timespec { tv_sec: 10, tv_nsec: 0 };

/// An init that waits to be launched. It has made nothing yet, and ends when this is dropped.
pub struct Spare(Launched);

/// An init that is making its namespaces, which takes long enough to do other work meanwhile.
pub struct Launched {
    // Dropped in this order: the init ends when its channel closes, and is then waited for.
    channel: Channel,
    keeper: Keeper,
}

/// An init that is building a [`Spec`].
pub struct Preparing {
    launched: Launched,
    /// `None` where the limits are kept inside.
    cgroup: Option<Cgroup>,
    limits: Limits,
    terminal: Option<Terminal>,
    machine: Option<Box<Booting>>,
}

/// The process that starts the init, and ends right after it.
pub(crate) struct Keeper {
    process: Child,
    /// Whether it waits for a Docker engine. If that takes long, it is left to finish by itself.
    may_hang: bool,
}

impl Spare {
    /// Loads the executable, which is the slowest part of a launch.
    pub fn new() -> Result<Spare> {
        let launch = || -> io::Result<Launched> {
            let (channel, theirs) = Channel::pair()?;
            let mut command = Command::new("/proc/self/exe");
            command.arg0(init::NAME).env_clear().process_group(0);
            let child = command.stdin(theirs).stdout(Stdio::null()).stderr(Stdio::null()).spawn()?;
            Ok(Launched { channel, keeper: Keeper { process: child, may_hang: false } })
        };
        launch().map(Spare).because(Reason::SandboxFailed, "cannot start the sandbox's init")
    }

    /// Has it make its namespaces, from the host's mounts as they are now.
    pub fn launch(self) -> Result<Launched> {
        self.launch_as(&Launch::Native(None))
    }

    fn launch_as(mut self, launch: &Launch) -> Result<Launched> {
        self.0.channel.send(launch, &[]).because(Reason::SandboxFailed, "cannot start the sandbox's init")?;
        self.0.keeper.may_hang = matches!(launch, Launch::Container(_));
        Ok(self.0)
    }
}

impl Launched {
    /// Starts an init.
    pub fn new() -> Result<Launched> {
        Spare::new()?.launch()
    }

    /// Starts an init inside which the user appears as `account`. That gives no further power.
    pub fn appearing_as(account: Account) -> Result<Launched> {
        Spare::new()?.launch_as(&Launch::Native(Some(account)))
    }

    /// Has the init build `spec`. Each of `stdio` that is a terminal is replaced by a private one.
    pub fn prepare(self, spec: Spec, stdio: [OwnedFd; 3]) -> Result<Preparing> {
        let cgroup = Cgroup::create(&spec.limits);
        self.prepare_with(spec, stdio, Some(cgroup))
    }

    fn prepare_with(self, spec: Spec, stdio: [OwnedFd; 3], cgroup: Option<Cgroup>) -> Result<Preparing> {
        let limits = spec.limits.clone();
        let plain = stdio.each_ref().map(|stream| (!rustix::termios::isatty(stream)).then(|| stream.as_fd()));
        self.describe(spec, plain, cgroup.as_ref())?;
        let terminal = Terminal::among(stdio).because(Reason::SandboxFailed, "cannot read the terminal")?;
        Ok(Preparing { launched: self, cgroup, limits, terminal, machine: None })
    }

    /// A stream that is `None` is to be on a terminal.
    pub(crate) fn describe(
        &self,
        spec: Spec,
        stdio: [Option<BorrowedFd<'_>>; 3],
        cgroup: Option<&Cgroup>,
    ) -> Result<()> {
        let entrances = cgroup.into_iter().flat_map(Cgroup::entrances);
        let descriptors: Vec<_> = stdio.into_iter().flatten().chain(entrances).collect();
        match self.channel.send(&Prepare { spec, on_terminal: stdio.map(|it| it.is_none()) }, &descriptors) {
            // An init that has already given up left its reason in the channel.
            Err(error) if error.kind() == io::ErrorKind::BrokenPipe => Ok(()),
            sent => sent.because(Reason::SandboxFailed, "cannot describe the sandbox to its init"),
        }
    }

    /// For a guest, which waits for nothing: its machine ends instead.
    pub(crate) fn into_channel(self) -> Channel {
        std::mem::forget(self.keeper);
        self.channel
    }
}

impl Preparing {
    /// Like [`Launched::prepare`], in a Docker container.
    pub fn in_container(container: Container, spec: Spec, stdio: [OwnedFd; 3]) -> Result<Preparing> {
        let variables = spec.environment.iter().map(|(name, _)| name.clone()).collect();
        let request =
            Request { container, mounts: spec.mounts.clone(), limits: spec.limits.clone(), variables };
        Spare::new()?.launch_as(&Launch::Container(request))?.prepare_with(spec, stdio, None)
    }

    /// Like [`Launched::prepare`], in the virtual machine that `monitor` runs.
    pub fn in_machine(
        monitor: Monitor,
        account: Option<Account>,
        spec: Spec,
        stdio: [OwnedFd; 3],
    ) -> Result<Preparing> {
        let bridge = Spare::new()?.launch_as(&Launch::Bridge(account))?.prepare_with(spec, stdio, None)?;
        Ok(Preparing { machine: Some(Box::new(Booting::begin(monitor)?)), ..bridge })
    }

    /// Waits until only the program's start is left.
    pub async fn ready(self) -> Result<(Sandbox, Sockets)> {
        // Declared so that an early return drops the channel, then the keeper, then the cgroup.
        let Preparing { cgroup, launched: Launched { keeper, channel }, limits, terminal, machine } = self;
        let channel = AsyncChannel::new(channel).map_err(lost)?;
        let (monitor, report) = match machine {
            Some(machine) => {
                machine.finish(&channel).await.map(|(monitor, report)| (Some(monitor), report))?
            }
            None => (None, channel.receive().await.map_err(lost)?),
        };
        let (in_cgroup, descriptors) = match report {
            (Report::Ready { in_cgroup }, descriptors) => (in_cgroup, descriptors),
            (other, _) => return Err(other.unexpected()),
        };
        let Handover { init, proc, scratch, master, sockets } =
            Handover::of(descriptors, terminal.is_some()).map_err(lost)?;
        let limiter = match cgroup {
            Some(cgroup) => Limiter::Outside(Meter::new(limits, in_cgroup.then_some(cgroup), proc, scratch)),
            None => Limiter::inside(&limits),
        };
        let sockets = Sockets::of(sockets).map_err(lost)?;
        Ok((Sandbox::new(channel, init, keeper, terminal.zip(master), limiter, monitor), sockets))
    }
}

impl Keeper {
    /// Leaves the thread to other work, where dropping it would not.
    pub async fn ended(&self) {
        if let Some(keeper) = self.pidfd().filter(|_| !self.may_hang).and_then(|fd| sys::watch(fd).ok()) {
            let _ = keeper.readable().await;
        }
    }

    fn pidfd(&self) -> Option<OwnedFd> {
        pidfd_open(Pid::from_child(&self.process), PidfdFlags::empty()).ok()
    }
}

impl Drop for Keeper {
    fn drop(&mut self) {
        let is_late = |keeper: OwnedFd| {
            retry_on_intr(|| poll(&mut [PollFd::new(&keeper, PollFlags::IN)], Some(&REMOVAL_TIME))) == Ok(0)
        };
        if !(self.may_hang && self.pidfd().is_some_and(is_late)) {
            let _ = self.process.wait();
        }
    }
}
