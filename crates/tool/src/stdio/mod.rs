//! A stdio server, presented as a Streamable HTTP server of whichever revisions it speaks.

mod link;
mod pool;
mod routes;

use std::pin::Pin;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use hyper::header::{ALLOW, CACHE_CONTROL, CONTENT_TYPE, HeaderValue};
use hyper::{Method, StatusCode};
use link::{Lines, Link};
use pool::Pool;
use proxenos_gate::front;
use proxenos_proto::{Reason, Result};
use routes::Line;
use tokio::net::unix::pipe;

use crate::answer::event_of;
use crate::json::Json;
use crate::memory::Memory;
use crate::message::Message;
use crate::refusal::{
    HEADER_MISMATCH, INVALID_PARAMS, INVALID_REQUEST, METHOD_NOT_FOUND, PARSE_ERROR, Refusal,
    UNSUPPORTED_VERSION,
};
use crate::reply::{Cleared, Content, Events, Failure, Reply};
use crate::request::SESSION;

/// After so long a silence a stream gets a comment, lest the client give up on it.
const KEEP_ALIVE: Duration = Duration::from_secs(15);

/// Starts a fresh server in a sandbox of its own.
pub type Launcher = Box<dyn Fn() -> Pin<Box<dyn Future<Output = Result<Process>> + Send>> + Send + Sync>;

/// A running stdio server. Whoever launched it ends it once `input` is dropped.
pub struct Process {
    /// Its standard input.
    pub input: pipe::Sender,
    /// Its standard output.
    pub output: pipe::Receiver,
}

pub struct StdioServer {
    pool: Pool,
    memory: Memory,
}

/// A server's lines as events.
pub struct Stream {
    first: Option<Line>,
    lines: Lines,
    memory: Memory,
}

impl StdioServer {
    pub fn new(launcher: Launcher, memory: Memory) -> StdioServer {
        StdioServer { pool: Pool::new(launcher, memory.clone()), memory }
    }

    pub async fn send(&self, request: Cleared<'_>) -> Result<Reply, Failure> {
        match (&request.message, request.session()) {
            (Some(message), _) if request.is_stateless() => self.post_stateless(message).await,
            (Some(message), None) if message.is("initialize") && message.id.is_some() => {
                self.initialize(message).await
            }
            (Some(message), Some(session)) => self.post(&self.session(session)?, message).await,
            (Some(_), None) => {
                let fault = "the request has no `Mcp-Session-Id`, and no protocol version in `_meta`";
                Err(Failure::unsent(Reason::RequestMalformed.error(fault).hint("Send `initialize` first.")))
            }
            (None, None) => {
                let mut reply = Reply::empty(StatusCode::METHOD_NOT_ALLOWED);
                reply.headers.insert(ALLOW, HeaderValue::from_static("POST"));
                Ok(reply)
            }
            (None, Some(session)) if request.method == Method::GET => {
                Ok(self.stream(None, self.session(session)?.listen().map_err(Failure::unsent)?))
            }
            (None, Some(session)) => {
                self.session(session)?.close();
                Ok(Reply::empty(StatusCode::OK))
            }
        }
    }

    pub fn close(&self) {
        self.pool.close();
    }

    fn session(&self, session: &str) -> Result<Arc<Link>, Failure> {
        self.pool.find(Some(session)).ok_or_else(|| {
            let ended = Reason::SessionEnded.error("the session has ended");
            Failure::unsent(Refusal::new(StatusCode::NOT_FOUND, ended.hint("Send `initialize` again.")))
        })
    }

    async fn initialize(&self, message: &Message) -> Result<Reply, Failure> {
        let (session, link) = self.pool.new_session().await.map_err(Failure::unsent)?;
        let mut reply = self.post(&link, message).await?;
        if error_code(&reply).is_some() {
            link.close();
        } else if let Ok(session) = session.parse() {
            reply.headers.insert(SESSION, session);
        }
        Ok(reply)
    }

    async fn post_stateless(&self, message: &Message) -> Result<Reply, Failure> {
        check_stateless(message).map_err(Failure::unsent)?;
        let link = self.pool.shared().await.map_err(Failure::unsent)?;
        let mut reply = self.post(&link, message).await?;
        let code = error_code(&reply);
        // Over HTTP, 2026-07-28 gives these errors a status.
        match code {
            Some(METHOD_NOT_FOUND) => reply.status = StatusCode::NOT_FOUND,
            Some(PARSE_ERROR | INVALID_REQUEST | UNSUPPORTED_VERSION..=HEADER_MISMATCH) => {
                reply.status = StatusCode::BAD_REQUEST
            }
            _ => {}
        }
        // An older server, which the client will now ask for a session. This process is of no use.
        if message.is("server/discover") && code == Some(METHOD_NOT_FOUND) && link.idle_since().is_some() {
            link.close();
        }
        Ok(reply)
    }

    async fn post(&self, link: &Arc<Link>, message: &Message) -> Result<Reply, Failure> {
        let Some(id) = &message.id else {
            link.tell(message).map_err(Failure::unsent)?;
            return Ok(Reply::empty(StatusCode::ACCEPTED));
        };
        let mut lines = link.request(message, id).map_err(Failure::unsent)?;
        let first = tokio::time::timeout(KEEP_ALIVE, lines.next()).await.unwrap_or(Ok(None));
        match first.map_err(Failure::sent)? {
            Some(Line { bytes, is_response: true }) => {
                let content = Content::Whole(bytes.slice_ref(bytes.trim_ascii_end()));
                let mut reply = Reply { content, ..Reply::empty(StatusCode::OK) };
                reply.headers.insert(CONTENT_TYPE, front::JSON);
                Ok(reply)
            }
            first => Ok(self.stream(first, lines)),
        }
    }

    fn stream(&self, first: Option<Line>, lines: Lines) -> Reply {
        let events = Events::Stdio(Stream { first, lines, memory: self.memory.clone() });
        let mut reply = Reply { content: Content::Events(events), ..Reply::empty(StatusCode::OK) };
        reply.headers.insert(CONTENT_TYPE, HeaderValue::from_static("text/event-stream"));
        reply.headers.insert(CACHE_CONTROL, HeaderValue::from_static("no-cache"));
        reply
    }
}

impl Stream {
    pub async fn next(&mut self) -> Result<Option<Bytes>> {
        let line = match self.first.take() {
            Some(first) => Some(first),
            None => match tokio::time::timeout(KEEP_ALIVE, self.lines.next()).await {
                Ok(line) => line?,
                Err(_) => return Ok(Some(Bytes::from_static(b":\n\n"))),
            },
        };
        let event = |line: Line| {
            let message = link::one_line(String::from_utf8_lossy(&line.bytes).trim_end());
            self.memory.keep(event_of(&message))
        };
        line.map(event).transpose()
    }
}

/// A server of both eras keeps to the one that it sees first, so one request in the older form
/// would spoil the shared process for every client.
fn check_stateless(message: &Message) -> Result<(), Refusal> {
    if message.id.is_some() {
        message.check_stateless_meta().map_err(|fault| Refusal::from(fault).with_code(INVALID_PARAMS))?;
    }
    if message.is("initialize") {
        let fault = Reason::RequestMalformed.error("this revision has no `initialize`");
        return Err(Refusal::new(StatusCode::NOT_FOUND, fault).with_code(METHOD_NOT_FOUND));
    }
    Ok(())
}

fn error_code(reply: &Reply) -> Option<i32> {
    let Content::Whole(bytes) = &reply.content else { return None };
    Json::parse(bytes).ok()?.at(&["error", "code"]).ok()??.text().parse().ok()
}
