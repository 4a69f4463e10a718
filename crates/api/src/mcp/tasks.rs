//! `send`, `wait`, `reply`, `pay`, `cancel` and `list`.

use std::time::Duration;

use proxenos_net::off_thread;
use proxenos_node::{Decider, Filter, Followed, Request, Session};
use proxenos_proto::Result;
use proxenos_proto::wire::{Body, Role, State};
use serde::Deserialize;
use serde_json::value::RawValue;
use serde_json::{Value, json};
use tokio::time::{Instant, timeout};

use super::content::{File, Staged};
use super::result::Fault;
use super::{misuse, report};

/// Clients give up on a call after a minute or so.
const USUAL_PATIENCE: Duration = Duration::from_secs(30);
const MAX_PATIENCE_SECONDS: f64 = 300.0;
/// How long `cancel` waits for the provider's word.
const CANCEL_PATIENCE: Duration = Duration::from_secs(3);
const USUAL_LISTED: u32 = 10;
const MAX_LISTED: u32 = 20;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Send {
    peer: String,
    text: Option<String>,
    skill: Option<String>,
    args: Option<Box<RawValue>>,
    files: Option<Vec<File>>,
    context_id: Option<String>,
    key: Option<String>,
    max_price_usd: Option<Box<RawValue>>,
    timeout_seconds: Option<f64>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Wait {
    id: String,
    timeout_seconds: Option<f64>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Reply {
    id: String,
    text: Option<String>,
    args: Option<Box<RawValue>>,
    files: Option<Vec<File>>,
    state: Option<State>,
    timeout_seconds: Option<f64>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Cancel {
    id: String,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct List {
    role: Option<Role>,
    state: Option<State>,
    peer: Option<String>,
    context_id: Option<String>,
    limit: Option<u32>,
    cursor: Option<String>,
}

pub async fn send(session: &Session, call: Send) -> Result<Value, Fault> {
    let Send { peer, text, skill, args, files, context_id, key, max_price_usd, timeout_seconds } = call;
    let max_price = max_price_usd.map_or(Ok(None), |limit| crate::amount(&limit));
    let max_price = max_price.map_err(|fault| misuse(format!("`max_price_usd`: {fault}")))?;
    let (patience, peer) = (patience(timeout_seconds)?, session.hire(&peer).await?);
    let (skill, context, key) = (given(skill), given(context_id), given(key));
    let staged = Staged::new(session.agent(), text, args, files).await?;
    if staged.is_empty() && skill.is_none() {
        return Err(misuse("there is nothing to send: give `text`, `args`, `files` or `skill`").into());
    }
    // A caller that has keys has chosen which calls are the same.
    let may_rejoin = key.is_none();
    let request = Request { peer, skill, context, message: staged.into_message(), key, max_price };
    let sent = session.send(request, may_rejoin).await.map_err(Fault::Quoting)?;
    let report = settle(session.follow(&sent.id.to_string())?, patience).await?;
    sent.answered();
    Ok(report)
}

pub async fn wait(session: &Session, call: Wait) -> Result<Value> {
    let (task, patience, began) =
        (session.follow(&call.id)?, patience(call.timeout_seconds)?, Instant::now());
    // It is not the caller's turn, and an answer at once would have it ask again and again.
    if task.state() == State::InputRequired && task.dossier()?.decider() == Some(Decider::Person) {
        let _ = timeout(patience, task.decided()).await;
    }
    settle(task, patience.saturating_sub(began.elapsed())).await
}

pub async fn pay(session: &Session, call: Wait) -> Result<Value> {
    let (task, patience) = (session.follow(&call.id)?, patience(call.timeout_seconds)?);
    if task.role() == Role::Provider {
        return Err(misuse("only a task's requester can pay"));
    }
    session.pay(&task).await?;
    settle(task, patience).await
}

pub async fn reply(session: &Session, call: Reply) -> Result<Value> {
    let Reply { id, text, args, files, state, timeout_seconds } = call;
    let (patience, task) = (patience(timeout_seconds)?, session.follow(&id)?);
    match (task.role(), state) {
        (Role::Requester, Some(_)) => return Err(misuse("only a task's provider can give a `state`")),
        (_, Some(state @ (State::Submitted | State::AuthRequired | State::Canceled))) => {
            return Err(misuse(format!("a reply cannot make a task {state}")));
        }
        _ => {}
    }
    let staged = Staged::new(session.agent(), text, args, files).await?;
    if staged.is_empty() && state.is_none() {
        return Err(misuse("there is nothing to say: give `text`, `args`, `files` or `state`"));
    }
    let message = staged.into_message();
    if task.role() == Role::Requester {
        let sent = session.follow_up(&task, Body::message(message)).await?;
        return settle(task, patience).await.inspect(|_| sent.answered());
    }
    session.say(&task, Body::reply(state.unwrap_or(State::InputRequired), message)).await?;
    // A provider that says `working` has not asked for anything.
    settle(task, if state == Some(State::Working) { Duration::ZERO } else { patience }).await
}

pub async fn cancel(session: &Session, call: Cancel) -> Result<Value> {
    let task = session.follow(&call.id)?;
    if task.state() != State::Canceled {
        session.say(&task, Body::cancel()).await?;
        let _ = timeout(CANCEL_PATIENCE, task.ended()).await;
    }
    settle(task, Duration::ZERO).await
}

pub fn list(session: &Session, call: List) -> Result<Value> {
    let listed = session.list(&Filter {
        role: call.role,
        peer: given(call.peer).map(|peer| session.resolve_to_look(&peer)).transpose()?,
        context: given(call.context_id),
        state: call.state,
        cursor: given(call.cursor),
        limit: call.limit.unwrap_or(USUAL_LISTED).clamp(1, MAX_LISTED),
        ..Filter::default()
    })?;
    Ok(json!({
        "tasks": listed.tasks.iter().map(report::brief).collect::<Vec<_>>(),
        "total": listed.total,
        "truncated": listed.next.is_some(),
        "next_cursor": listed.next,
    }))
}

/// The task once it has ended or waits for us, or else as it is when `patience` runs out.
async fn settle(task: Followed, patience: Duration) -> Result<Value> {
    if !patience.is_zero() {
        let _ = timeout(patience, task.settled()).await;
    }
    off_thread(move || Ok(report::full(&task.dossier()?))).await
}

fn patience(seconds: Option<f64>) -> Result<Duration> {
    let Some(seconds) = seconds else { return Ok(USUAL_PATIENCE) };
    Duration::try_from_secs_f64(seconds.min(MAX_PATIENCE_SECONDS))
        .map_err(|_| misuse("`timeout_seconds` is below zero"))
}

/// Some models fill every field of a schema. An empty `key` must not make all their tasks one.
fn given(text: Option<String>) -> Option<String> {
    text.filter(|text| !text.is_empty())
}
