//! Asks the operator whether to use an Agentfile that was found, and not named.

use std::io::{self, IsTerminal};

use proxenos_proto::{Reason, Result};

use super::Report;
use crate::agentfile::{self, Agentfile};
use crate::context::Context;
use crate::output;

pub fn confirm(context: &Context, file: &Agentfile) -> Result<()> {
    let name = agentfile::DEFAULT;
    if io::stdin().is_terminal() && io::stderr().is_terminal() {
        output::note(format_args!("{name} is new or has changed. It asks for:"));
        let report = Report::new(context, file);
        report.lines().iter().for_each(output::note);
        report.warnings.iter().for_each(|warning| output::warn(warning));
        let _ = rustix::termios::tcflush(io::stdin(), rustix::termios::QueueSelector::IFlush);
        output::note("Use it? [y/N]");
        let mut answer = String::new();
        if io::stdin().read_line(&mut answer).is_ok()
            && ["y", "yes"].contains(&answer.trim().to_lowercase().as_str())
        {
            return file.trust(context);
        }
    }
    Err(Reason::AgentfileUnconfirmed.error(format!("{name} is new or has changed, and is not confirmed")))
}
