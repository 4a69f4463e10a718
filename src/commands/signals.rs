//! Turns this process's signals into controls of its run, and shows its shell what became of the job.

use std::fs::File;
use std::io;
use std::sync::OnceLock;

use proxenos_run::Control;
use proxenos_sandbox::{interrupt_came_from_terminal, is_ignored, with_default_action};
use rustix::process::{Signal, getpid, getsid, kill_current_process_group, kill_process};
use tokio::signal::unix::{SignalKind, signal};
use tokio::sync::mpsc::{UnboundedReceiver, unbounded_channel};

/// Set if `SIGINT` killed the program: whether the key for it was relayed.
static INTERRUPTED: OnceLock<bool> = OnceLock::new();

pub fn listen() -> io::Result<UnboundedReceiver<Control>> {
    let passed = [Signal::INT, Signal::QUIT, Signal::USR1, Signal::USR2]
        .map(|signal| (signal, Control::Signal(signal)));
    let ending = [Signal::TERM, Signal::HUP].map(|signal| (signal, Control::Terminate(signal)));
    // Each would stop the supervisor alone, and leave the program unwatched.
    let suspending = [Signal::TSTP, Signal::TTIN, Signal::TTOU].map(|signal| (signal, Control::Suspend));
    proxenos_sandbox::note_interrupts();

    let (controls, receiver) = unbounded_channel();
    for (number, control) in
        passed.into_iter().chain(ending).chain(suspending).chain([(Signal::WINCH, Control::Resize)])
    {
        // `nohup` must go on working, and a shell's `$(...)`, which could not be resumed.
        if (number == Signal::HUP || matches!(control, Control::Suspend)) && is_ignored(number) {
            continue;
        }
        let (mut arrivals, controls) = (signal(SignalKind::from_raw(number.as_raw()))?, controls.clone());
        tokio::spawn(
            async move { while arrivals.recv().await.is_some() && controls.send(control).is_ok() {} },
        );
    }
    Ok(receiver)
}

/// Stops until the shell resumes this job.
pub fn suspend(was_typed: bool) {
    if !was_typed && File::open("/dev/tty").is_err() {
        // No key can have sent the signal, so its sender is there to resume the run.
        send(Signal::STOP, false);
    } else if !is_ignored(Signal::TSTP) {
        // Unlike `SIGSTOP`, the kernel drops this where there is no shell to resume the job.
        with_default_action(Signal::TSTP, || send(Signal::TSTP, was_typed));
    }
}

pub fn note_interrupted(was_typed: bool) {
    let _ = INTERRUPTED.set(was_typed);
}

/// Dies of `SIGINT` if the user's Ctrl-C killed the program, since only that ends a shell's loop or script.
/// Whoever sent the signal by other means gets an exit code.
pub fn pass_on_interrupt() {
    let Some(&was_typed) = INTERRUPTED.get() else { return };
    // The leader of a session has no shell on its terminal to tell.
    if (was_typed || interrupt_came_from_terminal()) && getsid(None) != Ok(getpid()) {
        with_default_action(Signal::INT, || send(Signal::INT, was_typed));
    }
}

/// A relayed key signals the whole job, as the terminal would have done had it not been in raw mode.
fn send(signal: Signal, was_typed: bool) {
    // If the signal cannot be sent, the run just goes on.
    let _ = if was_typed { kill_current_process_group(signal) } else { kill_process(getpid(), signal) };
}
