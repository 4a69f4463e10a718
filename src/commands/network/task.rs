//! `task`.

use std::time::{Duration, Instant};

use proxenos_approval::Approval;
use proxenos_node::{Agent, Dossier, TaskView};
use proxenos_proto::payment::Note;
use proxenos_proto::wire::{Body, Entry, Kind, Role, State};
use proxenos_proto::{Reason, Result};
use serde_json::json;

use super::{launch, prune, send};
use crate::cli::tasks::{Content, ReplyState, Task, Waiting};
use crate::context::Context;
use crate::output;

/// How long `cancel` waits for the provider's word.
const CANCEL_PATIENCE: Duration = Duration::from_secs(3);

/// Returns the exit code.
pub fn task(context: &Context, action: Task) -> Result<u8> {
    let agent = || context.agent();
    match action {
        Task::List { all: true, .. } => list(context, &agent()?, u64::MAX)?,
        Task::List { limit, .. } => {
            list(context, &agent()?, limit.unwrap_or(if context.json { 1000 } else { 50 }))?
        }
        Task::Show { id } => agent().and_then(|agent| show(context, &agent, &agent.task(&id)?))?,
        Task::Wait { id, waiting } => {
            return agent().and_then(|agent| wait(context, &agent, &agent.task(&id)?, &waiting));
        }
        Task::Reply { id, content, state } => {
            let agent = agent()?;
            let task = agent.task(&id)?.view();
            if task.role == Role::Provider && id.eq_ignore_ascii_case("last") {
                check_only_open_task(&agent)?;
            }
            reply(context, &agent, task, &content, state)?
        }
        Task::Cancel { id } => agent().and_then(|agent| cancel(context, &agent, agent.task(&id)?.view()))?,
        Task::Prune { trust_clock } => prune::prune(context, trust_clock)?,
    }
    Ok(0)
}

/// The task that an approval is about. The queue has only its hash.
pub fn held_request(context: &Context, approval: &Approval) -> Result<Option<Dossier>> {
    if approval.run.is_some() {
        return Ok(None);
    }
    let agent = context.agent_of(context.store()?.identity(&approval.identity)?)?;
    agent.task_held_by(&approval.id, u64::MAX)
}

fn list(context: &Context, agent: &Agent, limit: u64) -> Result<()> {
    let mut rows = Vec::new();
    let is_cut = agent.list_tasks(limit, |task| {
        if context.json {
            return output::json(&task);
        }
        rows.push([
            task.id.to_string()[..8].into(),
            task.role.to_string(),
            task.peer_name.map_or_else(|| format!("{}…", &task.peer.base32()[..10]), |name| name.to_string()),
            task.skill.unwrap_or_else(|| "-".into()),
            task.state.to_string(),
            task.effect.map_or("-", |effect| effect.as_str()).into(),
            task.receipt.to_string(),
            format!("{:.0}", task.created),
        ]);
        Ok(())
    })?;
    if !context.json {
        output::listing(["TASK", "ROLE", "PEER", "SKILL", "STATE", "EFFECT", "RECEIPT", "CREATED"], rows)?;
    }
    if is_cut {
        output::note(format_args!("These are the newest {limit}. For the rest, use --all."));
    }
    Ok(())
}

fn show(context: &Context, agent: &Agent, task: &Dossier) -> Result<()> {
    let view = task.view();
    // Or it would never move on, for whoever looks until it does.
    if view.role == Role::Requester && !view.state.is_final() {
        launch::started(agent)?;
    }
    let expires = task.expires()?;
    if context.json {
        let mut object = json!(view);
        object["expires"] = json!(expires);
        return output::json(&object);
    }
    let name = view.peer_name.map(|name| format!(" ({name})")).unwrap_or_default();
    let reason = view.reason.map(|code| format!("{code}  {}", code.known().map_or("", Reason::sentence)));
    let rows = [
        ("task", Some(view.id.to_string())),
        (view.role.other().as_str(), Some(format!("{}{name}", view.peer))),
        ("skill", view.skill),
        ("context", Some(view.context_id).filter(|context| *context != view.id.to_string())),
        ("state", Some(view.state.to_string())),
        ("effect", view.effect.map(|effect| effect.to_string())),
        ("receipt", Some(view.receipt.to_string())),
        ("delivery", Some(view.delivery.to_string())),
        ("reason", reason),
        ("price", view.price_usd.map(|price| format!("${price}, of which ${} is paid", view.paid_usd))),
        ("unseen", Some(format!("messages {:?}", view.unseen)).filter(|_| !view.unseen.is_empty())),
        ("run", view.run.map(|run| run.to_string())),
        ("trouble", view.trouble),
        ("expires", expires.map(|time| format!("{time:.0}"))),
    ];
    output::facts(rows)?;
    print_conversation(&task.asked, &task.answered)
}

/// Both logs, by time. What was said is marked, so that it cannot pass for our own lines.
pub fn print_conversation(asked: &[Entry], answered: &[Entry]) -> Result<()> {
    let sides = [(Role::Requester, asked), (Role::Provider, answered)];
    let mut entries: Vec<_> =
        sides.iter().flat_map(|(by, log)| log.iter().map(move |entry| (by, entry))).collect();
    entries.sort_by_key(|(_, entry)| entry.time);
    for (by, entry) in entries {
        let what = match (entry.body.kind, entry.body.state) {
            (Kind::Cancel, _) => ": cancel".into(),
            (Kind::Payment, _) => {
                Note::of(&entry.body).map(|note| format!(": {}", note.status)).unwrap_or_default()
            }
            (_, Some(state)) => format!(": {state}"),
            _ => String::new(),
        };
        output::line("")?;
        output::line(format_args!("{:.0}  {by} {}{what}", entry.time, entry.seq))?;
        for part in entry.body.parts() {
            part.as_text()
                .into_iter()
                .flat_map(str::lines)
                .try_for_each(|line| output::line(format_args!("  | {line}")))?;
            if let Some(file) = &part.file {
                let name = part.filename.as_deref().unwrap_or_default();
                output::line(format_args!("  file of {} bytes: {name}", file.size))?;
            }
        }
    }
    Ok(())
}

fn wait(context: &Context, agent: &Agent, task: &Dossier, waiting: &Waiting) -> Result<u8> {
    send::prepare_directory(waiting)?;
    let TaskView { id, role, state, .. } = task.view();
    if state.is_final() && task.is_settled() {
        return send::conclude(context, task, waiting, None);
    }
    send::wait(context, agent, launch::started(agent)?, id, role, waiting)
}

/// Another peer's task may have come a moment ago, and would get the answer.
fn check_only_open_task(agent: &Agent) -> Result<()> {
    let mut open = 0;
    agent.list_tasks(50, |task| {
        open += u32::from(task.role == Role::Provider && !task.state.is_final());
        Ok(())
    })?;
    if open > 1 {
        return Err(
            Reason::TaskNotFound.error("several tasks are open, so `last` may not be the one that you mean")
        );
    }
    Ok(())
}

fn reply(
    context: &Context,
    agent: &Agent,
    task: TaskView,
    content: &Content,
    state: Option<ReplyState>,
) -> Result<()> {
    let (mut client, message) = (launch::started(agent)?, send::message(agent, content)?);
    if message.parts.is_empty() && state.is_none() {
        return Err(Reason::Usage
            .error("there is nothing to say")
            .hint("Give TEXT, --args, --file or --state."));
    }
    // An agent that has hired itself gives a state to speak as the provider.
    let role = if task.peer == agent.id() && state.is_some() { Role::Provider } else { task.role };
    let body = match (role, state) {
        (Role::Requester, None) => Body::message(message),
        (_, state) => Body::reply(state.map_or(State::InputRequired, State::from), message),
    };
    client.say(task.id, role, body)?;
    if role == Role::Provider && state.is_none() && !context.json {
        output::note("The task stays open. To end it, reply with --state completed.");
    }
    print_state(context, agent, &task)
}

fn cancel(context: &Context, agent: &Agent, task: TaskView) -> Result<()> {
    let mut client = launch::started(agent)?;
    if task.state != State::Canceled {
        client.say(task.id, task.role, Body::cancel())?;
        client.wait(task.id, task.role, true, Some(Instant::now() + CANCEL_PATIENCE), |_| {})?;
    }
    print_state(context, agent, &task)
}

fn print_state(context: &Context, agent: &Agent, task: &TaskView) -> Result<()> {
    let now = agent.task(&task.id.to_string())?.view();
    if context.json {
        return output::json(&now);
    }
    if now.cancel_requested && !now.state.is_final() {
        output::note("The provider has been asked to stop, and has not answered yet.");
    }
    output::line(format_args!("{} {}", now.id, now.state))
}
