//! What the `service` and `a2a` backends share: the head of a request, and the reading of an answer.

use bytes::Bytes;
use hyper::body::Incoming;
use hyper::header::CONTENT_TYPE;
use hyper::http::request::Builder;
use hyper::{Request, Response};
use proxenos_net::{body, heading};
use proxenos_proto::{Reason, Result};
use proxenos_run::skill::Server;

use super::conversation;
use crate::Agent;
use crate::tables::tasks::Head;

/// How much of a server's error is kept.
const ERROR_BYTES: usize = 400;

/// The start of a POST of JSON that says whose task it is about.
pub fn post(path: &str, agent: &Agent, head: &Head) -> Builder {
    Request::post(path)
        .header(CONTENT_TYPE, "application/json")
        .header("x-proxenos-caller", head.peer.to_string())
        .header("x-proxenos-task", head.id.to_string())
        .header("x-proxenos-conversation", conversation::id(agent, head))
        .header("x-proxenos-skill", head.skill.as_deref().unwrap_or_default())
}

/// The body of a successful response, without the token. The error is `SkillFailed` if the server reports one.
pub async fn read(server: &Server, response: Response<Incoming>, limit: usize) -> Result<Bytes> {
    let (head, body) = response.into_parts();
    let body = body::read_bounded(body, limit).await.map(|body| server.redactor.whole(body));
    let reason = match head.status.as_u16() {
        200..300 => return body,
        _ if heading::is_lost(head.status) => Reason::SkillUnanswered,
        _ => Reason::SkillFailed,
    };
    Err(reason.error(format!("it answered {}: {}", head.status, excerpt(&body.unwrap_or_default()))))
}

pub fn excerpt(said: &[u8]) -> String {
    String::from_utf8_lossy(&said[..said.len().min(ERROR_BYTES)]).trim().into()
}
