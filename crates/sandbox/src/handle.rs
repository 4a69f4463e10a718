//! The supervisor's side of a sandbox: launched, then prepared, then started.

use std::io;
use std::net::{SocketAddr, TcpListener, UdpSocket};
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::process::CommandExt;
use std::process::{Child, Command, Stdio};
use std::sync::{Arc, PoisonError, Weak};

use proxenos_proto::reason::Because;
use proxenos_proto::{Error, Reason, Result};
use rustix::process::{Pid, PidfdFlags, Signal, pidfd_open, pidfd_send_signal};
use tokio::net::{TcpSocket, TcpStream};
use tokio::sync::Mutex;

use crate::channel::{AsyncChannel, Channel, Order, Prepare, Report, SocketRequest};
use crate::limits::{Cgroup, Enforcement, Meter};
use crate::terminal::{Prompt, Relay, Terminal};
use crate::{Account, Limits, Spec, init, support, sys};

/// The inits of all programs that this process has started. When it stops, none of them is watched.
static STARTED: std::sync::Mutex<Vec<Weak<Channel>>> = std::sync::Mutex::new(Vec::new());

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
    cgroup: Cgroup,
    limits: Limits,
    terminal: Option<Terminal>,
}

/// A finished sandbox. Dropping it ends everything inside, and waits until that is done.
pub struct Sandbox {
    channel: AsyncChannel,
    init: OwnedFd,
    keeper: Keeper,
    /// The user's terminal and the master of the program's, until they become the relay.
    terminal: Option<(Terminal, OwnedFd)>,
    relay: Option<Relay>,
    meter: Meter,
    may_have_started: bool,
}

/// The sockets of the sandbox's network that the supervisor serves. None of them blocks.
pub struct Sockets {
    /// DNS over UDP.
    pub dns: UdpSocket,
    /// DNS over TCP.
    pub dns_stream: TcpListener,
    /// Yields an IPv4 packet for each connection that the kernel refused: its reset.
    pub tcp_refusals: OwnedFd,
    /// Yields an IPv4 packet for each datagram that the kernel refused: its ICMP error.
    pub udp_refusals: OwnedFd,
    /// A listener for each captured address.
    pub captured: Vec<TcpListener>,
    /// The way in.
    pub inside: Inside,
}

/// Opens connections to servers inside the sandbox.
pub struct Inside(Mutex<AsyncChannel>);

/// What became of the program.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Event {
    /// The user suspended it from its terminal.
    Suspended,
    /// `SIGINT` killed it. No process is left inside.
    Interrupted {
        /// Whether that was the user's key, relayed from their terminal.
        was_typed: bool,
    },
    /// It ended with this code, 128 + n for a signal. No process is left inside.
    Exited(i32),
}

/// The init's parent, which ends right after it.
struct Keeper(Child);

impl Spare {
    /// Loads the executable, which is the slowest part of a launch.
    pub fn new() -> Result<Spare> {
        let launch = || -> io::Result<Launched> {
            let (channel, theirs) = Channel::pair()?;
            let mut command = Command::new("/proc/self/exe");
            command.arg0(init::NAME).env_clear().process_group(0);
            let child = command.stdin(theirs).stdout(Stdio::null()).stderr(Stdio::null()).spawn()?;
            Ok(Launched { channel, keeper: Keeper(child) })
        };
        launch().map(Spare).because(Reason::SandboxFailed, "cannot start the sandbox's init")
    }

    /// Has it make its namespaces, from the host's mounts as they are now.
    pub fn launch(self) -> Result<Launched> {
        self.launch_as(None)
    }

    fn launch_as(self, account: Option<Account>) -> Result<Launched> {
        self.0
            .channel
            .send(&account, &[])
            .because(Reason::SandboxFailed, "cannot start the sandbox's init")?;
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
        Spare::new()?.launch_as(Some(account))
    }

    /// Has the init build `spec`. Each of `stdio` that is a terminal is replaced by a private one.
    pub fn prepare(self, spec: Spec, stdio: [OwnedFd; 3]) -> Result<Preparing> {
        let limits = spec.limits;
        let cgroup = Cgroup::create(&limits);
        let on_terminal = stdio.each_ref().map(rustix::termios::isatty);
        let plain = stdio.iter().zip(on_terminal).filter(|(_, on_terminal)| !on_terminal);
        let descriptors: Vec<_> = plain.map(|(fd, _)| fd.as_fd()).chain(cgroup.entrances()).collect();
        match self.channel.send(&Prepare { spec, on_terminal }, &descriptors) {
            // An init that has already given up left its reason in the channel.
            Err(error) if error.kind() == io::ErrorKind::BrokenPipe => {}
            sent => sent.because(Reason::SandboxFailed, "cannot describe the sandbox to its init")?,
        }
        let terminal = Terminal::among(stdio).because(Reason::SandboxFailed, "cannot read the terminal")?;
        Ok(Preparing { launched: self, cgroup, limits, terminal })
    }
}

impl Preparing {
    /// Waits until only the program's start is left.
    pub async fn ready(self) -> Result<(Sandbox, Sockets)> {
        // Declared so that an early return drops the channel, then the keeper, then the cgroup.
        let Preparing { cgroup, launched: Launched { keeper, channel }, limits, terminal } = self;
        let channel = AsyncChannel::new(channel).map_err(lost)?;
        let (in_cgroup, descriptors) = match channel.receive().await.map_err(lost)? {
            (Report::Ready { in_cgroup }, descriptors) => (in_cgroup, descriptors),
            (other, _) => return Err(unexpected(other)),
        };
        let mut descriptors = descriptors.into_iter();
        let mut next = || descriptors.next().ok_or_else(|| lost(rustix::io::Errno::MFILE.into()));
        let (init, proc, scratch, inside) = (next()?, next()?, next()?, next()?);
        let terminal = terminal.map(|terminal| next().map(|master| (terminal, master))).transpose()?;
        let sockets = Sockets {
            dns: next()?.into(),
            dns_stream: next()?.into(),
            tcp_refusals: next()?,
            udp_refusals: next()?,
            captured: descriptors.map(TcpListener::from).collect(),
            inside: Inside(Mutex::new(AsyncChannel::new(inside.into()).map_err(lost)?)),
        };
        let meter = Meter::new(limits, in_cgroup.then_some(cgroup), proc, scratch);
        Ok((
            Sandbox { channel, init, keeper, terminal, relay: None, meter, may_have_started: false },
            sockets,
        ))
    }
}

impl Sandbox {
    /// How the limits are kept on this host.
    pub fn enforcement(&self) -> Enforcement {
        self.meter.enforcement()
    }

    /// Starts the program.
    pub async fn start(&mut self) -> Result<()> {
        let relay = self.terminal.take().map(|(user, master)| Relay::start(user, master)).transpose();
        self.relay = relay.because(Reason::SandboxFailed, "cannot relay the terminal")?;
        self.order(&Order::Start { in_background: self.is_in_background() });
        {
            let mut started = STARTED.lock().unwrap_or_else(PoisonError::into_inner);
            started.retain(|init| init.strong_count() > 0);
            started.push(Arc::downgrade(&self.channel.channel));
        }
        let report = self.channel.receive().await;
        self.may_have_started =
            !matches!(report, Ok((Report::Failed { reason: Reason::ProgramNotFound, .. }, _)));
        match report.map_err(lost)?.0 {
            Report::Started => Ok(()),
            other => Err(unexpected(other)),
        }
    }

    /// Whether the program has started, or the init failed before it could say.
    pub fn may_have_started(&self) -> bool {
        self.may_have_started
    }

    /// Waits for the program to end or be suspended. It is safe to cancel.
    pub async fn event(&self) -> Event {
        loop {
            match self.channel.receive().await {
                Ok((Report::Exited(code), _)) => return Event::Exited(code),
                Ok((Report::Interrupted, _)) => {
                    return Event::Interrupted {
                        was_typed: self.relay.as_ref().is_some_and(Relay::interrupt_was_typed),
                    };
                }
                Ok((Report::NeedsKeyboard, _)) => {
                    self.relay.iter().for_each(Relay::claim_keyboard);
                    self.order(&Order::Foreground);
                }
                // The program may not suspend its supervisor, and with it the limits, by stopping itself.
                Ok((Report::Suspended, _)) => match &self.relay {
                    Some(relay) if relay.suspend_was_typed() => return Event::Suspended,
                    _ => {}
                },
                // The init was killed, and the kernel ends the rest before its pidfd becomes readable.
                _ => {
                    self.kill();
                    if let Ok(init) = self.init.try_clone().and_then(sys::watch) {
                        let _ = init.readable().await;
                    }
                    return Event::Exited(128 + Signal::KILL.as_raw());
                }
            }
        }
    }

    /// The limit that the sandbox has passed, if any. Call it often, and once after the end.
    pub fn exceeded_limit(&self) -> Option<Reason> {
        self.meter.exceeded()
    }

    /// The size of the files that its programs have removed from `directory`, a path inside, and hold open.
    pub fn removed_bytes(&self, directory: &str) -> u64 {
        self.meter.removed_bytes(directory)
    }

    /// Signals the program's process group.
    pub fn signal(&self, signal: Signal) {
        if let (Signal::INT, Some(relay)) = (signal, &self.relay) {
            // If the program dies now, an earlier key is not the cause.
            relay.interrupt_was_typed();
        }
        self.order(&Order::Signal(signal.as_raw()));
    }

    /// Ends every process at once.
    pub fn kill(&self) {
        // It fails only if the init is gone already.
        let _ = pidfd_send_signal(&self.init, Signal::KILL);
    }

    /// Like dropping it, but leaves the thread to other work while the kernel takes it apart.
    pub async fn close(self) {
        self.kill();
        let keeper = pidfd_open(Pid::from_child(&self.keeper.0), PidfdFlags::empty());
        if let Ok(keeper) = keeper.map_err(io::Error::from).and_then(sys::watch) {
            let _ = keeper.readable().await;
        }
    }

    /// Gives the program's terminal the size of the user's.
    pub fn resize(&self) {
        self.relay.iter().for_each(Relay::resize);
        if self.is_in_background() {
            // The kernel tells only the foreground.
            self.signal(Signal::WINCH);
        }
    }

    /// Takes the user's terminal from the program, if there is a keyboard and a screen to be had alone.
    pub fn prompt(&self) -> Option<Prompt<'_>> {
        self.relay.as_ref()?.prompt()
    }

    /// Whether a prompt has the screen, so that nothing else may be written to it.
    pub fn is_prompting(&self) -> bool {
        self.relay.as_ref().is_some_and(Relay::is_lent)
    }

    /// Stops every process of all this supervisor's sandboxes and hands the terminal back, for as long as `pause` takes.
    pub fn while_suspended(&self, pause: impl FnOnce()) {
        broadcast_to_all(Signal::STOP);
        match &self.relay {
            Some(relay) => relay.while_released(pause),
            None => pause(),
        }
        broadcast_to_all(Signal::CONT);
    }

    fn is_in_background(&self) -> bool {
        self.relay.as_ref().is_some_and(Relay::leaves_keyboard)
    }

    fn order(&self, order: &Order) {
        // An init that cannot be reached has ended, which the next read reports.
        let _ = self.channel.channel.send(order, &[]);
    }
}

impl Inside {
    /// Connects to `address` in the sandbox's network.
    pub async fn connect(&self, address: SocketAddr) -> io::Result<TcpStream> {
        let channel = self.0.lock().await;
        channel.channel.send(&SocketRequest { ipv6: address.is_ipv6() }, &[])?;
        let (SocketRequest { .. }, mut descriptors) = channel.receive().await?;
        drop(channel);
        let socket = descriptors.pop().ok_or(io::ErrorKind::AddrNotAvailable)?;
        TcpSocket::from_std_stream(socket.into()).connect(address).await
    }
}

impl Drop for Sandbox {
    fn drop(&mut self) {
        self.kill();
    }
}

impl Drop for Keeper {
    fn drop(&mut self) {
        let _ = self.0.wait();
    }
}

fn broadcast_to_all(signal: Signal) {
    for init in STARTED.lock().unwrap_or_else(PoisonError::into_inner).iter().filter_map(Weak::upgrade) {
        // An init that cannot be reached has ended.
        let _ = init.send(&Order::Broadcast(signal.as_raw()), &[]);
    }
}

fn lost(error: io::Error) -> Error {
    Reason::SandboxFailed.error(format!("lost the sandbox's init: {error}"))
}

fn unexpected(report: Report) -> Error {
    match report {
        Report::Failed { reason: Reason::SandboxUnavailable, message, .. } => {
            support::explain_unavailable(&message)
        }
        Report::Failed { reason, message, hint } => reason.error(message).hint(hint),
        other => Reason::SandboxFailed.error(format!("the sandbox's init sent {other:?} out of turn")),
    }
}
