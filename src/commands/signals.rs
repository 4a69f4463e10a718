//! Turns this process's signals into controls of its run.

use std::io::{self, IsTerminal};

use proxenos_run::Control;
use rustix::process::Signal;
use tokio::signal::unix::{SignalKind, signal};
use tokio::sync::mpsc::{UnboundedReceiver, unbounded_channel};

pub fn listen() -> io::Result<UnboundedReceiver<Control>> {
    let passed = [Signal::INT, Signal::QUIT, Signal::USR1, Signal::USR2]
        .map(|signal| (signal, Control::Signal(signal)));
    let ending = [Signal::TERM, Signal::HUP].map(|signal| (signal, Control::Terminate(signal)));
    // At a keyboard, the suspend key goes to the program's own terminal instead.
    let suspending = (!io::stdin().is_terminal()).then_some((Signal::TSTP, Control::Suspend));

    let (controls, receiver) = unbounded_channel();
    for (number, control) in
        passed.into_iter().chain(ending).chain(suspending).chain([(Signal::WINCH, Control::Resize)])
    {
        // `nohup` must go on working.
        if number == Signal::HUP && proxenos_sandbox::is_ignored(number) {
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
pub fn suspend() {
    // If the signal cannot be sent, the run just goes on.
    let _ = if io::stdin().is_terminal() {
        // What the terminal itself would have done, had it not been in raw mode.
        rustix::process::kill_current_process_group(Signal::TSTP)
    } else {
        rustix::process::kill_process(rustix::process::getpid(), Signal::STOP)
    };
}
