//! A2A 1.0 over JSON-RPC, to the one server that the Agentfile names.

use std::collections::VecDeque;
use std::future::pending;

use bytes::Bytes;
use http_body_util::BodyExt;
use hyper::body::Incoming;
use hyper::header::{ACCEPT, HeaderValue};
use hyper::{Request, Response, Uri};
use proxenos_a2a::rpc::{self, Method};
use proxenos_a2a::{
    AgentCard, CARD_PATH, ErrorKind, Event, Interface, SendRequest, Task, TaskRef, VERSION, VERSION_HEADER,
};
use proxenos_net::sse::{Parser, Piece};
use proxenos_net::{Unanswered, heading};
use proxenos_proto::{Because, Error, Reason, Result};
use proxenos_run::skill::Server;
use serde::Serialize;
use serde::de::{DeserializeOwned, IgnoredAny};

use crate::Agent;
use crate::tables::tasks::Head;
use crate::work::server;

const MAX_CARD_BYTES: usize = 1 << 20;
/// One answer, or one event of a stream, with its files in base64.
const MAX_ANSWER_BYTES: usize = 32 << 20;
const EVENT_STREAM: &str = "text/event-stream";

/// An agent whose card has been read, for one task.
pub struct Client<'a> {
    server: &'a Server,
    agent: &'a Agent,
    head: &'a Head,
    path: String,
    tenant: String,
    can_stream: bool,
}

/// What an agent says to one message.
pub struct Events<'a> {
    server: &'a Server,
    /// Until all of it has been read.
    response: Option<Response<Incoming>>,
    /// If it is a stream.
    parser: Option<Parser>,
    ready: VecDeque<Result<Event>>,
}

#[derive(Serialize)]
struct Params<'a, P> {
    #[serde(skip_serializing_if = "str::is_empty")]
    tenant: &'a str,
    #[serde(flatten)]
    rest: P,
}

impl<'a> Client<'a> {
    /// Reads the card. Of the URL in it only the path is used, so no card can lead to another server.
    pub async fn find(server: &'a Server, agent: &'a Agent, head: &'a Head) -> Result<Client<'a>> {
        const CARD: &str = "the agent's card";
        let (base, query) = server.path.split_at(server.path.find('?').unwrap_or(server.path.len()));
        let request = Request::get([base.trim_end_matches('/'), CARD_PATH, query].concat());
        let request = request
            .header(VERSION_HEADER, VERSION)
            .body(Bytes::new())
            .because(Reason::SkillUnavailable, CARD)?;
        let response = server.send(request, pending()).await.map_err(|unanswered| unanswered.error)?;
        let card =
            server::read(server, response, MAX_CARD_BYTES).await.because(Reason::SkillUnavailable, CARD)?;
        let card: AgentCard = serde_json::from_slice(&card).because(Reason::SkillUnavailable, CARD)?;

        let is_spoken = |it: &Interface| {
            it.protocol_binding == "JSONRPC" && it.protocol_version.split('.').next() == Some("1")
        };
        let interface = card.supported_interfaces.into_iter().find(is_spoken);
        let Interface { url, tenant, .. } = interface.ok_or_else(|| {
            Reason::SkillUnavailable.error(format!("{CARD} offers no JSON-RPC of A2A {VERSION}"))
        })?;
        let url: Uri = url.parse().because(Reason::SkillUnavailable, CARD)?;
        let query = url.query().map_or(query.into(), |own| format!("?{own}"));
        Ok(Client {
            server,
            agent,
            head,
            path: [url.path(), &query].concat(),
            tenant,
            can_stream: card.capabilities.streaming,
        })
    }

    pub async fn send(
        &self,
        mut request: SendRequest,
        stop: impl Future<Output = Error>,
    ) -> Result<Events<'a>, Unanswered> {
        // A new task must be named soon, or it could not be canceled. One that waits for input would
        // be returned as it is, before the agent has seen the message.
        request.configuration.return_immediately = !self.can_stream && request.message.task_id.is_none();
        let method = if self.can_stream { Method::Stream } else { Method::Send };
        let extensions =
            HeaderValue::try_from(request.message.extensions.join(",")).ok().filter(|list| !list.is_empty());
        let mut request = self.request(method, request).map_err(Unanswered::unsent)?;
        if let Some(extensions) = extensions {
            request.headers_mut().insert("a2a-extensions", extensions);
        }
        let response = self.server.send(request, stop).await?;
        let is_stream = response.status().is_success() && heading::is_event_stream(response.headers());
        let parser = is_stream.then(|| Parser::new(MAX_ANSWER_BYTES));
        Ok(Events { server: self.server, response: Some(response), parser, ready: VecDeque::new() })
    }

    pub async fn get(&self, id: &str) -> Result<Task> {
        self.call(Method::Get, TaskRef { id: id.into(), history_length: Some(0), metadata: None }).await
    }

    pub async fn cancel(&self, id: &str) -> Result<()> {
        self.call::<IgnoredAny>(Method::Cancel, TaskRef { id: id.into(), ..TaskRef::default() })
            .await
            .map(drop)
    }

    async fn call<T: DeserializeOwned>(&self, method: Method, task: TaskRef) -> Result<T> {
        let response = self.server.send(self.request(method, task)?, pending()).await;
        let response = response.map_err(|unanswered| unanswered.error)?;
        result(&server::read(self.server, response, MAX_ANSWER_BYTES).await?)
    }

    fn request(&self, method: Method, rest: impl Serialize) -> Result<Request<Bytes>> {
        let call = rpc::Request::new(method, Params { tenant: &self.tenant, rest });
        let body = serde_json::to_vec(&call).because(Reason::SkillUnavailable, "the request")?;
        server::post(&self.path, self.agent, self.head)
            .header(VERSION_HEADER, VERSION)
            .header(ACCEPT, if method == Method::Stream { EVENT_STREAM } else { "application/json" })
            .body(body.into())
            .because(Reason::SkillUnavailable, "the agent's URL")
    }
}

impl Events<'_> {
    pub fn is_stream(&self) -> bool {
        self.parser.is_some()
    }

    /// `None` once the answer has ended, or its stream has broken off.
    pub async fn next(&mut self) -> Option<Result<Event>> {
        let Events { server, response, parser, ready } = self;
        let Some(parser) = parser else {
            return Some(
                server::read(server, response.take()?, MAX_ANSWER_BYTES)
                    .await
                    .and_then(|answer| result(&answer)),
            );
        };
        while ready.is_empty() {
            let chunk = response.as_mut()?.frame().await?.ok()?.into_data().unwrap_or_default();
            parser.feed(&chunk, |piece| match piece {
                Piece::Event(event) => {
                    let data = server.redactor.whole(event.data().into_owned().into());
                    ready.extend((!data.is_empty()).then(|| result(&data)));
                }
                Piece::Oversized(_) => {
                    let message =
                        format!("the agent sent an event of more than {} MiB", MAX_ANSWER_BYTES >> 20);
                    ready.push_back(Err(Reason::MessageTooLarge.error(message)));
                }
            });
        }
        ready.pop_front()
    }
}

fn result<T: DeserializeOwned>(answer: &[u8]) -> Result<T> {
    let response: rpc::Response<T> =
        serde_json::from_slice(answer).because(Reason::SkillUnanswered, "the agent's answer")?;
    let Some(fault) = response.error else {
        return response
            .result
            .ok_or_else(|| Reason::SkillUnanswered.error("the agent's answer has no result"));
    };
    let reason = match ErrorKind::from_code(fault.code) {
        Some(ErrorKind::ContentTypeNotSupported) => Reason::InputUnsupported,
        _ => Reason::SkillFailed,
    };
    Err(reason.error(format!(
        "the agent answered with error {}: {}",
        fault.code,
        server::excerpt(fault.message.as_bytes())
    )))
}
