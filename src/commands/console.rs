//! `console`.

use std::io::{self, IsTerminal};
use std::net::SocketAddr;
use std::thread;
use std::time::Duration;

use proxenos_console::{Console, Tickets};
use proxenos_proto::{Because, Reason, Result};
use rustix::event::{PollFd, PollFlags, poll};
use rustix::process::getpgrp;
use rustix::termios::tcgetpgrp;
use serde_json::json;

use crate::context::Context;
use crate::output;
use crate::runtime::{block_on, stop_signal};

const FOREGROUND_POLL: Duration = Duration::from_millis(200);

pub fn console(context: &Context, listen: SocketAddr) -> Result<()> {
    let usual = match context.existing_identity() {
        Err(error) if error.reason == Reason::IdentityNotFound && context.chosen().is_none() => None,
        found => Some(found?.name),
    };
    let (store, json) = (context.store()?.clone(), context.json);
    block_on(async {
        let stop = stop_signal().because(Reason::SandboxFailed, "cannot listen for signals")?;

        let console = Console::bind(store, listen, usual).await?;
        let tickets = console.tickets();
        announce(&tickets, json)?;
        output::note("Open this address in a browser. It works once, and within 10 minutes.");
        if io::stdin().is_terminal() {
            output::note("Press Enter for another, or Ctrl-C to stop.");
            thread::spawn(move || while has_pressed_enter() && announce(&tickets, json).is_ok() {});
        }
        tokio::select! {
            error = console.serve() => Err(error),
            () = stop => Ok(()),
        }
    })
}

fn announce(tickets: &Tickets, json: bool) -> Result<()> {
    let url = tickets.issue()?;
    if json { output::json(&json!({ "url": url })) } else { output::line(url) }
}

/// Waits for a line. It reads only in the foreground, since a read from the background would stop the process.
fn has_pressed_enter() -> bool {
    let stdin = io::stdin();
    loop {
        let is_ready = poll(&mut [PollFd::new(&stdin, PollFlags::IN)], None).is_ok();
        match tcgetpgrp(&stdin) {
            Err(_) => return false,
            Ok(group) if is_ready && group == getpgrp() => {
                return stdin.read_line(&mut String::new()).is_ok_and(|length| length > 0);
            }
            Ok(_) => thread::sleep(FOREGROUND_POLL),
        }
    }
}
