//! The `service` backend: the arguments are posted to a local server, and its JSON answer is the result.

use std::pin::pin;

use bytes::Bytes;
use hyper::StatusCode;
use proxenos_net::Unanswered;
use proxenos_policy::Endpoint;
use proxenos_proto::wire::Part;
use proxenos_proto::{Because, Reason, Result};
use serde_json::json;

use super::{Report, Turn, server};
use crate::view;

/// It must fit one entry.
const MAX_ANSWER_BYTES: usize = 3 << 20;

pub async fn call(turn: Turn<'_>, endpoint: &Endpoint) -> Result<Report> {
    let arguments = match arguments(&turn) {
        Ok(arguments) => arguments,
        Err(error) => return Ok(Report::refusal(error)),
    };
    turn.begin().await?;
    Ok(post(&turn, endpoint, arguments)
        .await
        .map_or_else(|unanswered| turn.fell_short(unanswered), Report::completed))
}

fn arguments(turn: &Turn) -> Result<Bytes> {
    turn.check_no_files()?;
    let said = turn.parts().filter(|part| part.as_text().is_some_and(|text| !text.trim().is_empty()));
    match (turn.parts().find_map(|part| part.data.as_deref()), said.count()) {
        (None, _) => Ok(json!({"text": view::text(turn.parts()).unwrap_or_default()}).to_string().into()),
        (Some(only), 1) => Ok(Bytes::copy_from_slice(only.get().as_bytes())),
        _ => Err(Reason::InputUnsupported.error("the task has more than its one set of arguments")),
    }
}

async fn post(turn: &Turn<'_>, endpoint: &Endpoint, arguments: Bytes) -> Result<Vec<Part>, Unanswered> {
    let service = turn.service.server(turn.skill).map_err(Unanswered::unsent)?;
    let request = server::post(&service.path, &turn.node.agent, &turn.live.head).body(arguments);
    let request = request.because(Reason::SkillUnavailable, "its URL").map_err(Unanswered::unsent)?;
    let mut halted = pin!(turn.halted(endpoint.time_limit));
    let response = service.send(request, &mut halted).await?;
    if response.status() == StatusCode::ACCEPTED {
        return Err(Unanswered::sent(
            Reason::SkillUnanswered.error("it answered 202: the work is not done yet"),
        ));
    }
    let answer = tokio::select! {
        biased;
        answer = server::read(service, response, MAX_ANSWER_BYTES) => answer,
        error = halted => Err(error),
    };
    answer.and_then(|answer| result(&answer)).map_err(Unanswered::sent)
}

fn result(answer: &[u8]) -> Result<Vec<Part>> {
    if answer.is_empty() {
        return Ok(Vec::new());
    }
    let json = serde_json::from_slice(answer).because(Reason::SkillUnanswered, "its answer is not JSON")?;
    Ok(vec![Part::data(json)])
}
