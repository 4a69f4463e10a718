//! `audit`: reading, exporting and verifying journals.

use std::io::{BufRead, Read};
use std::path::Path;
use std::time::Duration;

use proxenos_proto::approval::{self, Tally};
use proxenos_proto::identity::Did;
use proxenos_proto::journal::{Expect, Head, Record, Verified, Verifier};
use proxenos_proto::lines::MAX_LINE;
use proxenos_proto::{Because, Reason, Result};
use proxenos_store::{IdentityInfo, RunStatus};
use serde::Serialize;
use serde_json::{Map, Value, json};

use crate::cli::{Audit, AuditAction, Verify};
use crate::context::Context;
use crate::input;
use crate::output::{self, Failure, Stdout};

const FOLLOW_POLL: Duration = Duration::from_millis(100);

/// What a journal that verifies proves.
#[derive(Serialize)]
struct Proof {
    ok: bool,
    format: &'static str,
    records: u64,
    signer: String,
    /// The records that a witness has cosigned.
    witnessed: u64,
    /// How far it is proven that no record is missing from the end.
    completeness: String,
    /// On what authority gated calls went ahead.
    #[serde(skip_serializing_if = "Option::is_none")]
    approvals: Option<Tally>,
}

pub fn audit(context: &Context, arguments: Audit) -> Result<(), Failure> {
    match &arguments.action {
        None => Ok(list(context, &arguments)?),
        Some(_) if arguments.run.is_some() || arguments.follow => Err(Reason::Usage
            .error("`export` and `verify` take the whole journal, so --run and --follow do not apply")
            .into()),
        Some(AuditAction::Export) => {
            Ok(context.store()?.export(&journal(context, arguments.epoch)?, &mut Stdout).map(drop)?)
        }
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
    let details: Map<String, Value> = serde_json::from_str(record.details.get()).unwrap_or_default();
    let is_word = |text: &str| !text.is_empty() && !text.contains([' ', '"']);
    let pairs = details.iter().filter_map(|(key, value)| match value {
        Value::Null => None,
        Value::Array(items) if items.is_empty() => None,
        Value::String(text) if is_word(text) => Some(format!(" {key}={text}")),
        other => Some(format!(" {key}={other}")),
    });
    format!(
        "{:>4}  {:.0}  {run:8.8}  {:19}{}",
        record.seq,
        record.time,
        record.event,
        pairs.collect::<String>()
    )
}

fn verify(context: &Context, arguments: &Verify, epoch: Option<u32>) -> Result<Proof> {
    let expect = Expect { did: arguments.did, head: arguments.head.as_deref().map(read_head).transpose()? };
    let mut approvals = approval::Audit::new(arguments.approver_pubkey);
    let Some(path) = &arguments.file else {
        let (store, identity) = (context.store()?, journal(context, epoch)?);
        let verified = store.verify(&identity, expect)?;
        store.records(&identity, 0, None, |seq, line| {
            if seq <= verified.records {
                approvals.feed(line.as_bytes());
            }
            Ok(())
        })?;
        return Ok(Proof::new(verified, approvals.finish()?));
    };
    let mut input = input::open(path)?;
    let mut first_line = Vec::new();
    let read = input.by_ref().take(MAX_LINE as u64).read_until(b'\n', &mut first_line);
    read.because(Reason::FileUnreadable, format_args!("cannot read {}", path.display()))?;
    let whole = first_line.as_slice().chain(input);
    if !proxenos_constle::is_log(&first_line) {
        let mut verifier = Verifier::new(expect);
        proxenos_proto::lines::for_each(whole, |_, line| {
            approvals.feed(line);
            verifier.feed(line).map(drop)
        })?;
        return Ok(Proof::new(verifier.finish()?, approvals.finish()?));
    }
    let signer = match expect {
        Expect { head: Some(_), .. } => {
            return Err(Reason::Usage.error("a Constle log has no checkpoint for --head to match"));
        }
        Expect { did: Some(Did::Agent(_)), .. } => {
            return Err(Reason::SignerMismatch.error("a Constle log is signed by a did:key"));
        }
        Expect { did: Some(Did::Key(key)), .. } => Some(key),
        Expect { did: None, .. } => None,
    };
    let log = proxenos_constle::verify_log(whole, signer, arguments.approver_pubkey)?;
    let completeness = "Constle's format cannot show that no lines were cut from the end.".into();
    Ok(Proof {
        ok: true,
        format: "constle",
        records: log.records,
        signer: log.signer.to_string(),
        witnessed: 0,
        completeness,
        approvals: None,
    })
}

/// Reads the last line of `path`, however long the export before it is.
fn read_head(path: &Path) -> Result<Head> {
    let mut last = Vec::new();
    proxenos_proto::lines::for_each(input::open(path)?, |_, line| {
        if !line.trim_ascii().is_empty() {
            line.clone_into(&mut last);
        }
        Ok(())
    })?;
    Head::parse(&last)
}

fn show(context: &Context, proof: &Proof, signer_is_known: bool) -> Result<()> {
    if context.json {
        return output::json(proof);
    }
    let plural = if proof.records == 1 { "" } else { "s" };
    output::line(format_args!("OK: {} record{plural}, signed by {}", proof.records, proof.signer))?;
    output::line(&proof.completeness)?;
    if let Some(Tally { signed, unsigned, timed_out }) = proof.approvals.filter(|it| *it != Tally::default())
    {
        output::line(format_args!(
            "Gated calls that went ahead: {signed} on an approver's signature, {unsigned} on the operator's \
             word, {timed_out} with no answer."
        ))?;
    }
    if !signer_is_known {
        output::line("Anyone can sign a journal: check that this is the signer you expect, or pass --did.")?;
    }
    Ok(())
}

impl Proof {
    fn new(Verified { records, signer, kept, .. }: Verified, approvals: Tally) -> Self {
        let completeness = match kept {
            Some(kept) => format!("Complete up to its checkpoint, and not rolled back behind record {kept} of the kept head."),
            None => "Complete up to its checkpoint. No witness has cosigned it, so only --head can rule out a rollback.".into(),
        };
        Proof {
            ok: true,
            format: "proxenos",
            records,
            signer: signer.to_string(),
            witnessed: 0,
            completeness,
            approvals: Some(approvals),
        }
    }
}
