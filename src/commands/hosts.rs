//! `hosts`: those that were approved with "always".

use proxenos_approval::hosts::{self, Remembered};
use proxenos_proto::host::Host;
use proxenos_proto::{Reason, Result};

use crate::cli::Hosts;
use crate::context::Context;
use crate::output;

pub fn hosts(context: &Context, action: Option<Hosts>) -> Result<()> {
    let remembered = hosts::remembered(context.store()?)?;
    match action {
        None | Some(Hosts::List) => list(context, &remembered),
        Some(Hosts::Forget { host }) => forget(context, remembered, &host),
    }
}

fn list(context: &Context, remembered: &[Remembered]) -> Result<()> {
    if context.json {
        return remembered.iter().try_for_each(output::json);
    }
    if remembered.is_empty() {
        output::note("No host is approved for always.");
        return Ok(());
    }
    let heading = ["HOST", "DIRECTORY", "IDENTITY", "SINCE"];
    let rows = remembered.iter().map(|Remembered { host, directory, identity, since }| {
        [host.to_string(), directory.clone(), identity.to_string(), format!("{since:.0}")]
    });
    output::listing(heading, rows)
}

fn forget(context: &Context, mut remembered: Vec<Remembered>, host: &Host) -> Result<()> {
    remembered.retain(|entry| entry.host == *host);
    if remembered.is_empty() {
        let error = Reason::ApprovalNotFound.error(format!("{host} is not approved for always"));
        return Err(error.hint("`proxenos hosts` lists those that are."));
    }
    remembered.into_iter().try_for_each(|entry| {
        hosts::forget(context.store()?, entry.clone())?;
        match context.json {
            true => output::json(&entry),
            false => output::line(format_args!("forgot {host} in {}", entry.directory)),
        }
    })
}
