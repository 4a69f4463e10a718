//! `audit`: reading, exporting and verifying journals.

mod verify;
mod witnesses;

use std::time::Duration;

use proxenos_proto::journal::Record;
use proxenos_proto::{Reason, Result};
use proxenos_store::{IdentityInfo, RunStatus};
use serde_json::json;

use self::verify::{show, verify};
use crate::cli::{Audit, AuditAction};
use crate::context::Context;
use crate::output::{self, Failure, Stdout};

const FOLLOW_POLL: Duration = Duration::from_millis(100);

pub fn audit(context: &Context, arguments: Audit) -> Result<(), Failure> {
    match &arguments.action {
        None => Ok(list(context, &arguments)?),
        Some(_) if arguments.run.is_some() || arguments.follow => Err(Reason::Usage
            .error(
                "`export`, `verify` and `witness` take the whole journal, so --run and --follow do not apply",
            )
            .into()),
        Some(AuditAction::Export) => {
            Ok(context.store()?.export(&journal(context, arguments.epoch)?, &mut Stdout).map(drop)?)
        }
        Some(AuditAction::Witness) if arguments.epoch.is_some() => {
            Err(Reason::Usage.error("only the current epoch can be witnessed").into())
        }
        #[cfg(target_os = "linux")]
        Some(AuditAction::Witness) => Ok(witnesses::witness(context)?),
        #[cfg(not(target_os = "linux"))]
        Some(AuditAction::Witness) => Err(proxenos_proto::Error::from(Reason::NoHub).into()),
        Some(AuditAction::Verify(what)) => {
            let proof = verify(context, what, arguments.epoch)
                .map_err(|error| Failure::from(error).with(json!({ "ok": false })))?;
            Ok(show(context, &proof, what.did.is_some() || what.file.is_none())?)
        }
    }
}

/// The identity whose journal is meant.
fn journal(context: &Context, epoch: Option<u32>) -> Result<IdentityInfo> {
    let identity = context.existing_identity()?;
    epoch.map_or_else(|| Ok(identity.clone()), |epoch| context.store()?.in_epoch(&identity, epoch))
}

fn list(context: &Context, arguments: &Audit) -> Result<()> {
    let (store, follow) = (context.store()?, arguments.follow);
    let run = arguments.run.as_ref().map(|wanted| store.find_run(wanted)).transpose()?;
    if context.is_unused()? && !follow {
        output::note("Nothing has been recorded yet.");
        return Ok(());
    }
    let identity = run
        .as_ref()
        .map_or_else(|| journal(context, arguments.epoch), |run| store.identity_info(&run.identity))?;
    let (run, mut last) = (run.map(|info| info.run), 0);
    loop {
        // Asked first, so that the records of an end that comes meanwhile are not missed.
        let has_ended = run
            .map(|run| store.find_run(&run.to_string()))
            .transpose()?
            .is_some_and(|run| run.status != RunStatus::Running);
        store.records(&identity, last, run, |seq, line| {
            last = seq;
            if context.json { output::line(line) } else { output::line(describe(&Record::parse(line)?)) }
        })?;
        if !follow || has_ended {
            return Ok(());
        }
        std::thread::sleep(FOLLOW_POLL);
        proxenos_action::record_abandoned_runs(store)?;
    }
}

fn describe(record: &Record) -> String {
    let run = record.run.map(|run| run.to_string()).unwrap_or_default();
    let (Record { seq, time, event, .. }, details) = (record, record.details_in_words());
    format!("{seq:>4}  {time:.0}  {run:8.8}  {event:19} {details}").trim_end().into()
}
