//! The `model` backend: a model answers, through the same gate and budget as any call.

use std::time::Duration;

use proxenos_model::{Dialogue, Exchange};
use proxenos_net::Unanswered;
use proxenos_policy::Chat;
use proxenos_proto::wire::{Part, State};
use proxenos_proto::{Reason, Result};
use proxenos_run::skill::{Answer, Question};

use super::conversation::{Conversation, Earlier};
use super::{Report, Turn};
use crate::view;

pub async fn ask(turn: Turn<'_>, chat: &Chat) -> Result<Report> {
    let question = match question(&turn) {
        Ok(question) => question,
        Err(error) => return Ok(Report::refusal(error)),
    };
    let earlier = Conversation::before(&turn)?.0.into_iter().filter_map(exchange).collect();
    let question = Question { chat, caller: &turn.service.caller, dialogue: Dialogue { earlier, question } };
    turn.begin().await?;
    let (agent, halted) = (&turn.node.agent, turn.halted(chat.policy.time_limit.unwrap_or(Duration::MAX)));
    Ok(match question.ask(agent.store.clone(), agent.identity.clone(), halted).await {
        Ok(Answer { text: Ok(text), .. }) => Report::completed(vec![Part::text(text)]),
        Ok(Answer { text: Err(error), was_sent }) => turn.fell_short(Unanswered { error, was_sent }),
        Err(error) => Report::not_started(error),
    })
}

fn question(turn: &Turn) -> Result<String> {
    turn.check_no_files()?;
    let text = view::text(turn.parts()).filter(|text| is_said(text));
    text.ok_or_else(|| Reason::InputUnsupported.error("the task has no text"))
}

fn exchange(earlier: Earlier) -> Option<Exchange> {
    let Earlier { state: State::Completed, request: question, result: Some(answer), .. } = earlier else {
        return None;
    };
    (is_said(&question) && is_said(&answer)).then_some(Exchange { question, answer })
}

/// Some APIs refuse a request that has a blank message anywhere in it.
fn is_said(text: &str) -> bool {
    !text.trim().is_empty()
}
