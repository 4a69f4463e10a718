//! A server that speaks Streamable HTTP itself.

use std::collections::VecDeque;

use bytes::Bytes;
use http_body_util::BodyExt;
use hyper::body::Incoming;
use hyper::header::{self, HeaderValue};
use hyper::{Request, StatusCode, Uri};
use proxenos_gate::front;
use proxenos_net::sse::{Parser, Piece};
use proxenos_net::{Upstream, heading};
use proxenos_proto::{Because, Reason, Result};

use crate::memory::{MAX_ANSWER_BYTES, Memory, Share};
use crate::reply::{Cleared, Content, Events, Failure, Reply};

pub struct HttpServer {
    upstream: Upstream,
    endpoint: Uri,
    authorization: Option<HeaderValue>,
    memory: Memory,
}

/// A response's events, each in the bytes that it came in.
pub struct Stream {
    /// `None` once it has ended.
    body: Option<Incoming>,
    parser: Parser,
    /// Stands for the unfinished event in `parser`.
    share: Option<Share>,
    ready: VecDeque<Result<Bytes>>,
    /// What has arrived and is not yet parsed.
    unread: Bytes,
    memory: Memory,
}

/// Parsing goes by steps of this size, so that one read of tiny events does not become a long queue.
const STEP_BYTES: usize = 16 << 10;

impl HttpServer {
    pub fn new(upstream: Upstream, endpoint: Uri, token: Option<&str>, memory: Memory) -> Result<HttpServer> {
        let mut authorization = token
            .map(|token| HeaderValue::try_from(format!("Bearer {token}")))
            .transpose()
            .because(Reason::CredentialMissing, "an MCP server's token cannot be sent in a header")?;
        authorization.iter_mut().for_each(|value| value.set_sensitive(true));
        Ok(HttpServer { upstream, endpoint, authorization, memory })
    }

    pub async fn send(&self, request: Cleared<'_>) -> Result<Reply, Failure> {
        let response = self.upstream.send(self.outgoing(&request)).await;
        let response = response.map_err(|it| Failure { refusal: it.error.into(), was_sent: it.was_sent })?;
        let (head, body) = response.into_parts();
        let (status, mut headers) = (head.status, head.headers);

        if status == StatusCode::SWITCHING_PROTOCOLS || status.is_redirection() {
            let fault = format!("the server answered {status}, which is neither followed nor passed on");
            return Err(Failure::sent(Reason::ResponseInvalid.error(fault)));
        }
        heading::screen(&mut headers).map_err(Failure::sent)?;
        headers.remove(header::LOCATION);

        let content = if status.is_success() && heading::is_event_stream(&headers) {
            Content::Events(Events::Http(Stream::new(body, self.memory.clone())))
        } else {
            Content::Whole(self.read_whole(body).await.map_err(Failure::sent)?)
        };
        Ok(Reply { status, headers, content })
    }

    fn outgoing(&self, request: &Cleared) -> Request<Bytes> {
        let mut outgoing =
            Request::new(request.message.as_ref().map(|it| it.bytes.clone()).unwrap_or_default());
        *outgoing.method_mut() = request.method.clone();
        *outgoing.uri_mut() = self.endpoint.clone();
        let headers = outgoing.headers_mut();
        headers.clone_from(&request.headers);
        headers.insert(header::ACCEPT_ENCODING, HeaderValue::from_static("identity"));
        if request.message.is_some() {
            headers.insert(header::CONTENT_TYPE, front::JSON);
        }
        if let Some(authorization) = &self.authorization {
            headers.insert(header::AUTHORIZATION, authorization.clone());
        }
        outgoing
    }

    async fn read_whole(&self, mut body: Incoming) -> Result<Bytes> {
        let mut buffer = self.memory.buffer();
        while let Some(chunk) = next_chunk(&mut body).await? {
            if buffer.len() + chunk.len() > MAX_ANSWER_BYTES {
                return Err(too_large());
            }
            buffer.push(&chunk)?;
        }
        Ok(buffer.take())
    }
}

impl Stream {
    fn new(body: Incoming, memory: Memory) -> Stream {
        let parser = Parser::new(MAX_ANSWER_BYTES);
        Stream { body: Some(body), parser, share: None, ready: VecDeque::new(), unread: Bytes::new(), memory }
    }

    pub async fn next(&mut self) -> Result<Option<Bytes>> {
        while self.ready.is_empty()
            && let Some(body) = &mut self.body
        {
            if !self.unread.is_empty() {
                self.parse_some()?;
            } else if let Some(chunk) = next_chunk(body).await? {
                self.unread = chunk;
            } else {
                // Some clients act on an event that lacks its blank line, so it is checked like any other.
                self.body = None;
                let rest = self.parser.unfinished().0;
                self.ready.extend((!rest.is_empty()).then(|| self.memory.keep(rest)));
            }
        }
        self.ready.pop_front().transpose()
    }

    fn parse_some(&mut self) -> Result<()> {
        self.share = None;
        self.parser.feed(&self.unread.split_to(self.unread.len().min(STEP_BYTES)), |piece| {
            self.ready.push_back(match piece {
                Piece::Event(event) => self.memory.keep(event.0),
                Piece::Oversized(_) => Err(too_large()),
            });
        });
        self.share = Some(self.memory.claim(self.parser.unfinished().0.len())?);
        Ok(())
    }
}

async fn next_chunk(body: &mut Incoming) -> Result<Option<Bytes>> {
    let frame =
        body.frame().await.transpose().because(Reason::UpstreamUnreachable, "the answer broke off")?;
    Ok(frame.map(|frame| frame.into_data().unwrap_or_default()))
}

fn too_large() -> proxenos_proto::Error {
    Reason::ResponseInvalid.error(format!("a message from the server is over {} MiB", MAX_ANSWER_BYTES >> 20))
}
