//! The `a2a` backend: a local A2A agent does the task as one of its own, a message of ours for each turn.

mod client;
mod question;
mod relay;

use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use proxenos_net::Unanswered;
use proxenos_policy::{Endpoint, Skill};
use proxenos_proto::wire::{Body, Effect, Kind, State};
use proxenos_proto::{Because, Reason, Result};
use tokio::sync::Notify;
use tokio::time::timeout;

use self::client::Client;
use self::question::Question;
use self::relay::Relay;
use super::{Report, Turn};
use crate::tables::papers::{self, Remote};
use crate::tables::tasks::Head;
use crate::{Node, Service};

/// How long a turn that must end still waits for the agent to name its task, and then to take the cancel.
/// Both together fit the time that a node has to close.
const GRACE: Duration = Duration::from_secs(1);
/// For a cancel that nobody waits for.
const PATIENCE: Duration = Duration::from_secs(30);

pub async fn hand_over(mut turn: Turn<'_>, endpoint: &Endpoint) -> Result<Report> {
    let papers = turn.node.agent.store.read(|sql| papers::read(sql, &turn.live.head))?;
    let mut remote = papers.remote.unwrap_or_default();
    // A message that follows this one has a turn of its own, if the agent asks for more.
    let next =
        turn.asked.iter().position(|entry| entry.seq > remote.answered && entry.body.kind == Kind::Message);
    turn.asked.truncate(next.map_or(0, |place| place + 1));
    let question = match Question::of(&turn, &remote).await {
        Ok(question) => question,
        Err(error) => return Ok(Report::refusal(error)),
    };
    turn.begin().await?;
    let report = match converse(&turn, endpoint, question, &mut remote).await {
        Ok(last) => Report::saying(last),
        Err(Unanswered { error, .. }) if error.reason == Reason::InputUnsupported => {
            Report::ending(State::Rejected, Effect::Unavailable, error.reason, error)
        }
        Err(unanswered) => turn.fell_short(unanswered),
    };
    Ok(Report { remote: Some(remote), ..report })
}

/// Cancels the agent's task if it has outlived ours, as it does when ours is called off between two turns.
pub fn release(node: &Arc<Node>, head: &Arc<Head>, service: &Service, skill: &Skill) -> Result<()> {
    let remote = node.agent.store.read(|sql| papers::read(sql, head))?.remote;
    let Some(remote) = remote.filter(|remote| remote.is_open) else { return Ok(()) };
    let (node, head, server) = (node.clone(), head.clone(), service.server(skill)?.clone());
    tokio::spawn(async move {
        let cancel = async { Client::find(&server, &node.agent, &head).await?.cancel(&remote.task).await };
        let canceled = timeout(PATIENCE, cancel).await.because(Reason::TimeLimit, "the agent");
        if let Err(error) = canceled.flatten() {
            (node.log)(&format!(
                "task {}: its A2A agent did not take the cancel [{}]",
                head.id, error.reason
            ));
        }
        let remote = Some(Remote { is_open: false, ..remote });
        let _ =
            node.agent.write(move |tx, _| papers::amend(tx, &head, |papers| papers.remote = remote)).await;
    });
    Ok(())
}

/// Passes on all that the agent says, but for the status that ends the turn, which it returns.
async fn converse(
    turn: &Turn<'_>,
    endpoint: &Endpoint,
    question: Question,
    remote: &mut Remote,
) -> Result<Body, Unanswered> {
    let server = turn.service.server(turn.skill).map_err(Unanswered::unsent)?;
    let mut halted = pin!(turn.halted(endpoint.time_limit));
    let found = tokio::select! {
        biased;
        error = &mut halted => Err(error),
        found = Client::find(server, &turn.node.agent, &turn.live.head) => found,
    };
    let (client, named) = (found.map_err(Unanswered::unsent)?, Notify::new());
    let mut halted = pin!(async {
        let error = halted.await;
        let _ = timeout(GRACE, named.notified()).await;
        error
    });
    let mut relay = Relay::new(turn, remote, question.references, &named);
    let ended = match client.send(question.request, &mut halted).await {
        Ok(events) => tokio::select! {
            biased;
            error = halted => Err(Unanswered::sent(error)),
            last = relay.follow(&client, events) => last.map_err(Unanswered::sent),
        },
        Err(unanswered) => Err(unanswered),
    };
    if ended.is_err() && remote.is_open {
        remote.is_open = timeout(GRACE, client.cancel(&remote.task)).await.is_err();
    }
    ended
}
