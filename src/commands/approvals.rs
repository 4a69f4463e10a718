//! `approvals`, `approve` and `deny`.

use proxenos_approval::hosts::Scope;
use proxenos_approval::{Answer, Approval, Request};
use proxenos_node::{Dossier, TaskView};
use proxenos_proto::approval::{Decision, MAX_DECISION};
use proxenos_proto::{Reason, Result};
use serde::Serialize;
use serde_json::json;

use super::approver;
use super::network::{self, held_request};
use crate::cli::Approve;
use crate::context::Context;
use crate::{input, output};

#[derive(Serialize)]
struct Listed<'a> {
    #[serde(flatten)]
    approval: &'a Approval,
    #[serde(skip_serializing_if = "Option::is_none")]
    task: Option<TaskView>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    attached: Vec<Attached<'a>>,
}

#[derive(Serialize)]
struct Attached<'a> {
    what: &'static str,
    text: &'a str,
}

pub fn list(context: &Context, id: Option<&str>) -> Result<()> {
    let store = context.store()?;
    let waiting = match id {
        Some(id) => vec![proxenos_approval::find(store, id)?],
        None => proxenos_approval::waiting(store)?,
    };
    if context.json {
        return waiting.iter().try_for_each(|approval| {
            let held = held_request(context, approval)?;
            let attached =
                held.iter().flat_map(Dossier::attached).map(|(what, text)| Attached { what, text }).collect();
            output::json(&Listed { approval, task: held.as_ref().map(Dossier::view), attached })
        });
    }
    if waiting.is_empty() {
        output::note("Nothing waits for approval.");
    }
    waiting.iter().try_for_each(|approval| describe(context, approval)?.iter().try_for_each(output::line))
}

pub fn approve(context: &Context, arguments: &Approve) -> Result<()> {
    let approval = proxenos_approval::find(context.store()?, &arguments.id)?;
    let answer = if let Some(path) = &arguments.decision {
        let decision = Decision::parse(&input::read(path, MAX_DECISION)?);
        let error = || Reason::SignatureRequired.error(format!("{} holds no decision", path.display()));
        Answer::Signed(decision.ok_or_else(error)?)
    } else if let Some(key) = &arguments.key {
        Answer::Signed(Request::of(&approval)?.sign(&approver::key(context, key)?, true))
    } else if arguments.always {
        Answer::ApproveFor(Scope::Always)
    } else if arguments.for_run {
        Answer::ApproveFor(Scope::Run)
    } else {
        Answer::Approve
    };
    describe(context, &approval)?.iter().for_each(output::note);
    if !proxenos_approval::answer(context.store()?, &approval, answer)? {
        let message = format!("the decision denies {}, and that is now recorded", approval.id);
        return Err(Reason::ApprovalDenied.error(message).hint("Nothing to do."));
    }
    report(context, &approval, "approved")
}

pub fn deny(context: &Context, id: &str) -> Result<()> {
    let approval = proxenos_approval::find(context.store()?, id)?;
    proxenos_approval::answer(context.store()?, &approval, Answer::Deny)?;
    report(context, &approval, "denied")
}

fn describe(context: &Context, approval: &Approval) -> Result<Vec<String>> {
    let Approval { id, identity, run, expires, on_timeout, .. } = approval;
    let within = run.map(|run| format!(" in run {run}")).unwrap_or_default();
    let mut lines = vec![
        format!("{id}  {}", approval.summary()),
        format!("  Asked by {identity}{within}. With no answer by {expires:.0}: {on_timeout}."),
    ];
    lines.extend(approval.approver_pubkey.map(|key| format!("  Needs the signature of {key}.")));
    lines.extend(proxenos_approval::indented(&approval.arguments)?.iter().map(|line| format!("  | {line}")));
    if let Some(held) = held_request(context, approval)? {
        let task = held.view();
        lines.push("  The request:".into());
        lines.extend(task.request.iter().flat_map(|text| text.lines()).map(|line| format!("  | {line}")));
        lines.extend(task.files.iter().map(|file| format!("  file of {} bytes: {}", file.size, file.name)));
        lines.extend(held.attached().iter().map(|(what, piece)| format!("  {what}: {piece}")));
    }
    Ok(lines)
}

fn report(context: &Context, approval: &Approval, decision: &str) -> Result<()> {
    // The answer stands either way: a node also looks by itself.
    if approval.run.is_none() {
        let _ = context
            .store()?
            .identity(&approval.identity)
            .and_then(|identity| network::refresh(&context.agent_of(identity)?));
    }
    if context.json {
        return output::json(&json!({ "id": approval.id, "decision": decision }));
    }
    output::line(format_args!("{decision} {}", approval.id))
}
