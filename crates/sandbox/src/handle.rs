//! The supervisor's side of a sandbox that is ready.

use std::os::fd::OwnedFd;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, OnceLock, Weak};

use proxenos_proto::{Because, Error, Reason, Result, locked};
use rustix::process::{Signal, pidfd_send_signal};

use crate::channel::{AsyncChannel, Channel, Order, Report, lost};
use crate::launch::Keeper;
use crate::limits::{Enforcement, Limiter};
use crate::sys;
use crate::terminal::{Prompt, Relay, Terminal};

/// The inits of all programs that this process has started. When it stops, none of them is watched.
static STARTED: Mutex<Vec<Weak<Channel>>> = Mutex::new(Vec::new());

/// A finished sandbox. Dropping it ends everything inside, and waits until that is done.
pub struct Sandbox {
    channel: AsyncChannel,
    init: OwnedFd,
    keeper: Keeper,
    /// The user's terminal and the master of the program's, until they become the relay.
    terminal: Option<(Terminal, OwnedFd)>,
    relay: Option<Relay>,
    limiter: Limiter,
    /// The sandbox of the virtual machine that the program runs in.
    monitor: Option<Box<Sandbox>>,
    may_have_started: bool,
    failure: OnceLock<String>,
}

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

impl Sandbox {
    pub(crate) fn new(
        channel: AsyncChannel,
        init: OwnedFd,
        keeper: Keeper,
        terminal: Option<(Terminal, OwnedFd)>,
        limiter: Limiter,
        monitor: Option<Sandbox>,
    ) -> Sandbox {
        let monitor = monitor.map(Box::new);
        Sandbox {
            channel,
            init,
            keeper,
            terminal,
            relay: None,
            limiter,
            monitor,
            may_have_started: false,
            failure: OnceLock::new(),
        }
    }

    /// How the limits are kept on this host.
    pub fn enforcement(&self) -> Enforcement {
        self.limiter.enforcement()
    }

    /// Starts the program.
    pub async fn start(&mut self) -> Result<()> {
        let relay = self.terminal.take().map(|(user, master)| Relay::start(user, master)).transpose();
        self.relay = relay.because(Reason::SandboxFailed, "cannot relay the terminal")?;
        self.order(&Order::Start { in_background: self.is_in_background() });
        {
            let mut started = locked(&STARTED);
            started.retain(|init| init.strong_count() > 0);
            started.push(Arc::downgrade(&self.channel.channel));
        }
        let report = self.channel.receive().await;
        // A guest's word on that may already be the program's.
        self.may_have_started = self.monitor.is_some()
            || !matches!(report, Ok((Report::Failed { reason: Reason::ProgramNotFound, .. }, _)));
        match report.map_err(lost)?.0 {
            Report::Started => Ok(()),
            other => Err(other.unexpected()),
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
                Ok((Report::Exceeded(limit), _)) => self.limiter.note(limit),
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
                other => {
                    if let Ok((Report::Failed { message, .. }, _)) = other {
                        self.failure.get_or_init(|| message);
                    }
                    self.kill();
                    if let Ok(init) = self.init.try_clone().and_then(sys::watch) {
                        let _ = init.readable().await;
                    }
                    return Event::Exited(128 + Signal::KILL.as_raw());
                }
            }
        }
    }

    /// Why it has ended, if that was its backend's doing and not the program's.
    pub fn failure(&self) -> Option<Error> {
        self.failure.get().map(|message| Reason::SandboxFailed.error(message))
    }

    /// The limit that the sandbox has passed, if any. Call it often, and once after the end.
    pub fn exceeded_limit(&self) -> Option<Reason> {
        self.limiter.exceeded()
    }

    /// A path of the host that leads to `path` as the program sees it.
    pub(crate) fn path_to(&self, path: &Path) -> Option<PathBuf> {
        self.limiter.path_to(path)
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
        self.monitor.iter().for_each(|monitor| monitor.kill());
        // This fails if the init is gone, or is a container's and another user's. That one ends with its channel.
        let _ = pidfd_send_signal(&self.init, Signal::KILL);
        self.channel.channel.hang_up();
    }

    /// Like dropping it, but leaves the thread to other work while the kernel takes it apart.
    pub async fn close(self) {
        self.kill();
        for sandbox in [&self].into_iter().chain(self.monitor.as_deref()) {
            sandbox.keeper.ended().await;
        }
    }

    /// Gives the program's terminal the size of the user's.
    pub fn resize(&self) {
        self.relay.iter().for_each(Relay::resize);
        self.order(&Order::Resize);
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
        self.order(&Order::Resize);
    }

    fn is_in_background(&self) -> bool {
        self.relay.as_ref().is_some_and(Relay::leaves_keyboard)
    }

    fn order(&self, order: &Order) {
        // An init that cannot be reached has ended, which the next read reports. A guest that takes no orders
        // must not hold up the limits.
        let _ = self.channel.channel.offer(order);
    }
}

impl Drop for Sandbox {
    fn drop(&mut self) {
        self.kill();
    }
}

fn broadcast_to_all(signal: Signal) {
    for init in locked(&STARTED).iter().filter_map(Weak::upgrade) {
        // An init that cannot be reached has ended.
        let _ = init.offer(&Order::Broadcast(signal.as_raw()));
    }
}
