//! After a run: what it was refused, and the flag that would allow each.

use proxenos_action::{Attempt, Refused};
use proxenos_proto::Reason;
use proxenos_proto::host::Host;
use proxenos_run::Outcome;

use crate::output;

const MAX_ROWS: usize = 10;

pub fn print(outcome: &Outcome) {
    if outcome.refused.is_empty() {
        return;
    }
    output::note(format_args!("proxenos: run {} was refused, or could not reach:", outcome.run));
    let rows = outcome.refused.iter().take(MAX_ROWS).map(|refused| {
        let Refused { attempt, cause, count, .. } = refused;
        let times =
            if *count > 1 && !attempt.is_lookup() { format!(" ({count} times)") } else { String::new() };
        [format!("  {attempt}{times}"), cause.reason.to_string(), advice(refused)]
    });
    output::table(rows).iter().for_each(output::note);
    if let Some(more @ 1..) = outcome.refused.len().checked_sub(MAX_ROWS) {
        output::note(format_args!("  and {more} more: proxenos audit --run {}", outcome.run));
    }
}

fn advice(Refused { attempt, cause, server, .. }: &Refused) -> String {
    if let Some(server) = server {
        return format!("The server `{server}` tried this, under its own `sandbox.network`.");
    }
    let (flag, host, port) = match (attempt, cause.reason) {
        (Attempt::Network { host, port, .. }, Reason::HostNotAllowed | Reason::PortNotAllowed) => {
            ("--allow", host, *port)
        }
        (Attempt::Network { host, port, .. }, Reason::InternalAddress) => ("--allow-internal", host, *port),
        (
            _,
            Reason::ModelNotAllowed
            | Reason::ToolNotAllowed
            | Reason::RequestNotAllowed
            | Reason::CredentialInClear
            | Reason::InspectionRejected,
        ) => return cause.hint.to_string(),
        _ => return cause.message.clone(),
    };
    // The program chose the text, and the user may paste it into a shell.
    match (host.parse::<Host>(), port) {
        (Err(_), _) => "This is not a host name.".into(),
        (Ok(host), Some(port)) if host.is_loopback() => {
            format!("{flag} {host}:{port} (if the host's port is meant)")
        }
        (Ok(host), Some(port)) if ![80, 443].contains(&port) => {
            format!("{flag} {host}:{port}")
        }
        (Ok(host), _) => format!("{flag} {host}"),
    }
}
