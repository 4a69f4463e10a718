//! What reaches a supervisor from outside its sandbox: its operator's wishes, its gates' notices, and other processes.

use std::future::pending;
use std::os::fd::{AsFd, OwnedFd};

use proxenos_action::{Notice, STOP};
use proxenos_proto::{Because, Error, Reason, Result};
use proxenos_sandbox::Signal;
use proxenos_store::Liveness;
use tokio::io::Interest;
use tokio::io::unix::AsyncFd;
use tokio::sync::mpsc::UnboundedReceiver;

/// The run's ties to whoever started it.
pub struct Operator {
    /// What they ask for while it lasts.
    pub controls: UnboundedReceiver<Control>,
    /// Suspends the supervisor, and returns when it is resumed. The flag says that the cause was a key
    /// which only the program's terminal has acted on.
    pub suspend: fn(was_typed: bool),
    /// Says that `SIGINT` killed the program, with the same flag.
    pub interrupted: fn(was_typed: bool),
    /// Tells them of something that they may want to know.
    pub warn: fn(&str),
    /// Tells them of something that waits for them.
    pub tell: fn(&str),
}

/// What an operator can ask of a run.
#[derive(Debug, Clone, Copy)]
pub enum Control {
    /// Pass this signal on.
    Signal(Signal),
    /// Pass this signal on, and end the run if the program does not.
    Terminate(Signal),
    /// End the run, with only a moment for the program to end by itself.
    Cancel,
    /// End the run at once, since it has passed a limit that the operator keeps.
    Kill(Reason),
    /// The terminal has a new size.
    Resize,
    /// Suspend the program, and then the supervisor.
    Suspend,
}

impl Operator {
    /// Returns once they ask for an end. What else they ask for meanwhile is dropped.
    pub(crate) async fn gives_up(&mut self) {
        while let Some(control) = self.controls.recv().await {
            if control.is_interruption() {
                return;
            }
        }
        pending().await
    }
}

impl Control {
    /// Whether it ends a wait in which no program runs.
    pub(crate) fn is_interruption(self) -> bool {
        matches!(self, Control::Signal(_) | Control::Terminate(_) | Control::Cancel)
    }
}

/// All that reaches a supervisor from outside its sandbox.
pub(crate) struct Inbox {
    pub operator: Operator,
    pub doorbell: AsyncFd<OwnedFd>,
    pub notices: UnboundedReceiver<Notice>,
}

pub(crate) enum Message {
    Control(Control),
    Abort(Error),
    /// Another process has changed something in the store that the run waits for.
    Wake,
}

impl Inbox {
    /// Passes warnings on as they come. It is safe to cancel.
    pub async fn next(&mut self) -> Message {
        let warn = self.operator.warn;
        self.next_with(|text| warn(&text)).await
    }

    /// The same, with another way to warn.
    pub async fn next_with(&mut self, mut warn: impl FnMut(String)) -> Message {
        loop {
            let mut byte = [0];
            let rung =
                self.doorbell.async_io(Interest::READABLE, |fifo| Ok(rustix::io::read(fifo, &mut byte)?));
            tokio::select! {
                Some(control) = self.operator.controls.recv() => return Message::Control(control),
                Some(notice) = self.notices.recv() => match notice {
                    Notice::Warning(text) => warn(text),
                    Notice::Abort(cause) => return Message::Abort(cause),
                },
                _ = rung => return if byte == [STOP] { Message::Control(Control::Terminate(Signal::TERM)) } else { Message::Wake },
            }
        }
    }

    /// Passes on the warnings that nobody has waited for.
    pub fn flush(&mut self) {
        while let Ok(notice) = self.notices.try_recv() {
            if let Notice::Warning(text) = notice {
                (self.operator.warn)(&text);
            }
        }
    }
}

/// What other processes ring, to stop or wake the run that holds `liveness`.
pub(crate) fn doorbell(liveness: &Liveness) -> Result<AsyncFd<OwnedFd>> {
    let watched = liveness.as_fd().try_clone_to_owned().and_then(proxenos_sandbox::watch);
    watched.because(Reason::SandboxFailed, "cannot listen for `stop`")
}
