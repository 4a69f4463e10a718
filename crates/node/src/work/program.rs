//! The `run` backend: a program in a fresh sandbox.

use std::sync::Arc;

use proxenos_net::off_thread;
use proxenos_policy::Policy;
use proxenos_proto::wire::{Part, Sandboxed};
use proxenos_proto::{Reason, Result};
use proxenos_run::skill::{Finished, Job, Launched, PreparedJob, Spare, Stdout, Workspace};

use super::conversation::Conversation;
use super::{Report, Turn};
use crate::machine::Event;
use crate::{Files, Setup, locked, view};

pub async fn run(turn: Turn<'_>, policy: &Arc<Policy>) -> Result<Report> {
    let (agent, conversation) = (&turn.node.agent, Conversation::before(&turn)?);
    // The sandbox is built while the start is synced.
    let (workspace, job) = match prepare(&turn, policy, &conversation).await {
        Ok(prepared) => prepared,
        Err(error) if error.reason == Reason::FileUnavailable => return Ok(Report::refusal(error)),
        Err(error) => return Ok(Report::of(Event::Abort(Reason::SkillUnavailable), error)),
    };
    turn.begin().await?;
    let finished = match job.run(agent.store.clone(), agent.identity.clone(), turn.called_off()).await {
        Ok(finished) => finished,
        Err(error) if error.reason == Reason::Stopped => return Ok(Report::of(Event::Interrupted, error)),
        Err(error) => return Ok(Report::not_started(error)),
    };
    let policy = turn.service.setup.as_ref().map(Setup::digest);
    let sandbox = policy.map(|policy| Sandboxed { policy, run: finished.outcome.run });
    let (node, files) = (turn.node.clone(), agent.files.clone());
    tokio::task::spawn_blocking(move || {
        if locked(&node.spare).is_none() {
            let spare = Spare::new().ok();
            // Bound, so that one which another task has just made ends outside the lock.
            let _other = std::mem::replace(&mut *locked(&node.spare), spare);
        }
    });
    let report = off_thread(move || judge(finished, &workspace, &files)).await;
    Ok(Report {
        sandbox,
        ..report.unwrap_or_else(|error| Report::unverified(Reason::FileUnavailable, error))
    })
}

async fn prepare(
    turn: &Turn<'_>,
    policy: &Arc<Policy>,
    conversation: &Conversation,
) -> Result<(Workspace, PreparedJob)> {
    let (agent, head) = (&turn.node.agent, &turn.live.head);
    let spare = locked(&turn.node.spare).take();
    let launched = spare.and_then(|spare| spare.launch().ok()).map_or_else(Launched::new, Ok)?;
    let mut workspace = Workspace::new(agent.store.home(), &agent.id().base32())?;
    let input = |part: &Part| {
        Some((part.filename.clone().unwrap_or_default(), agent.files.blob(head, part.file.as_ref()?)))
    };
    let inputs: Vec<_> = turn.parts().filter_map(input).collect();
    if !inputs.is_empty() {
        workspace = off_thread(move || {
            inputs.iter().try_for_each(|(name, blob)| blob.copy_to(workspace.create_input(name)?, |_| {}))?;
            Ok(workspace)
        })
        .await?;
    }
    let job = Job {
        policy: policy.clone(),
        caller: turn.service.caller.clone(),
        stdin: view::text(turn.parts()).unwrap_or_default().into_bytes(),
        conversation: conversation.lines().into_bytes(),
        variables: vec![
            ("PROXENOS_TASK".into(), head.id.to_string()),
            ("PROXENOS_PEER".into(), head.peer.to_string()),
        ],
        max_output_bytes: turn.skill.quota.max_file_bytes,
    };
    let job = job.prepare(&workspace, launched)?;
    Ok((workspace, job))
}

/// Only a program that ends by itself says what came of its work.
fn judge(finished: Finished, workspace: &Workspace, files: &Files) -> Result<Report> {
    let Finished { outcome, stdout, last_words } = finished;
    if let Some(error) = outcome.errors.into_iter().next() {
        return Ok(match error.reason {
            Reason::Stopped => Report::of(Event::Interrupted, error),
            _ if !outcome.has_started => Report::not_started(error),
            reason => Report::unverified(reason, error),
        });
    }
    let (mut parts, mut outputs) = (Vec::new(), workspace.outputs()?);
    match stdout {
        Stdout::Text(text) => parts.push(Part::text(text)),
        Stdout::File(file) => outputs.insert(0, ("stdout".into(), file)),
    }
    for (name, file) in outputs {
        parts.push(Part::file(name, files.stage(file, |_| {})?));
    }
    Ok(match outcome.exit_code {
        0 => Report::completed(parts),
        code => Report::failed(
            parts,
            Reason::SkillFailed.error(format!("it exited with code {code}: {last_words}")),
        ),
    })
}
