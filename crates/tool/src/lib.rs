//! The tool gate: an agent's only way to an MCP server.
//!
//! It speaks Streamable HTTP to the agent, and that or stdio to the server. A `tools/call` needs a
//! permit, lists show only the allowed tools, and the rest of MCP passes as it is.
#![cfg(unix)]

mod answer;
mod bill;
mod catalog;
pub mod endpoint;
mod exchange;
mod http;
mod json;
mod memory;
mod message;
mod meter;
mod mirror;
mod open;
mod refusal;
mod reply;
mod request;
mod stdio;

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use catalog::Catalog;
use exchange::Exchange;
use http::HttpServer;
use hyper::body::Incoming;
use hyper::{Method, Request, Response, StatusCode};
use memory::Memory;
use message::{CANCELLED, Message};
use open::{OpenRequests, Ticket};
use proxenos_action::{Actions, Attempt, Permit, ToolCall};
use proxenos_gate::front;
use proxenos_net::{Body, Drain, Redactor, Upstream};
use proxenos_policy::{McpServer, Pricing, Transport};
use proxenos_proto::{Reason, Result, locked};
use refusal::Refusal;
use reply::{Cleared, Failure, Reply};
use request::Screened;
use stdio::StdioServer;
pub use stdio::{Launcher, Process};
use tokio::sync::{oneshot, watch};

/// The endpoint's path, on the listener that the gate is served on.
pub const PATH: &str = "/mcp";

/// How long the end of a run waits for priced calls.
const FINISH_PATIENCE: Duration = Duration::from_secs(30);

/// The gate in front of one server.
pub struct ToolGate {
    actions: Arc<Actions>,
    id: String,
    server: Server,
    pricing: Option<Pricing>,
    catalog: Catalog,
    redactor: Option<Redactor>,
    open: Arc<OpenRequests>,
    memory: Memory,
    priced_calls: Drain,
    other_requests: Drain,
    is_finishing: watch::Sender<bool>,
    /// How often the agent has asked the server to drop a call or a session.
    interruptions: AtomicU64,
}

/// How the gate reaches its server.
pub enum Backend {
    /// At the policy's URL.
    Http {
        /// The client for that URL's host.
        upstream: Upstream,
        /// Sent as a bearer token, and kept from the agent.
        token: Option<String>,
    },
    /// Through processes that are started when they are needed.
    Stdio(Launcher),
}

enum Server {
    Http(HttpServer),
    Stdio(StdioServer),
}

impl ToolGate {
    /// Nothing is dialled or started until the first request.
    pub fn new(actions: Arc<Actions>, server: &McpServer, backend: Backend) -> Result<ToolGate> {
        let memory = Memory::new();
        let (reached, redactor) = match (backend, &server.transport) {
            (Backend::Http { upstream, token }, Transport::Http { url, .. }) => {
                let http = HttpServer::new(upstream, url.uri.clone(), token.as_deref(), memory.clone())?;
                (Server::Http(http), token.map(|token| Redactor::new(Some(&token))))
            }
            (Backend::Stdio(launcher), Transport::Stdio { .. }) => {
                (Server::Stdio(StdioServer::new(launcher, memory.clone())), None)
            }
            _ => return Err(Reason::NotEnforceable.error(format!("`{}` has another transport", server.id))),
        };
        Ok(ToolGate {
            id: server.id.clone(),
            server: reached,
            pricing: server.pricing.clone(),
            catalog: Catalog::new(server, actions.policy()),
            redactor,
            open: OpenRequests::new(server.pricing.is_some()),
            memory,
            priced_calls: Drain::default(),
            other_requests: Drain::default(),
            is_finishing: watch::Sender::new(false),
            interruptions: AtomicU64::default(),
            actions,
        })
    }

    /// Answers one request. Dropping the future, or the response's body, is the agent hanging up.
    pub async fn handle(self: Arc<Self>, request: Request<Incoming>) -> Response<Body> {
        let (head, body) = request.into_parts();
        let request = match Screened::read(head, body, &self.memory).await {
            Ok(request) => request,
            Err(refusal) => return self.refuse(None, refusal).await.response(None),
        };
        if let Some(message) = request.message.as_ref().filter(|message| message.is(CANCELLED)) {
            message.cancels.iter().for_each(|id| self.open.cancel(request.session(), id));
            // The call would stop with its usage untold. MCP lets a cancellation be ignored.
            if self.is_unbounded() && message.id.is_none() {
                return front::empty(StatusCode::ACCEPTED);
            }
        }
        let (ticket, permit) = match self.admit(&request).await {
            Ok(admitted) => admitted,
            Err(refusal) => return refusal.response(request.id()),
        };
        if request.method == Method::DELETE
            || request.message.as_ref().is_some_and(|message| message.is(CANCELLED))
        {
            self.interruptions.fetch_add(1, Ordering::Relaxed);
        }
        let (agent, response) = oneshot::channel();
        let id = request.id().cloned();
        let is_priced = permit.is_some() && self.pricing.is_some();
        let tasks = if is_priced { &self.priced_calls } else { &self.other_requests };
        tasks.spawn(Exchange::new(self.clone(), request, ticket, permit).run(agent));
        response.await.unwrap_or_else(|_| {
            let abandoned = Reason::UpstreamUnreachable.error("the request was given up before its answer");
            Refusal::of_call(abandoned).response(id.as_ref())
        })
    }

    /// Waits, for a bounded time, for the priced calls that are still being read. Then lets go of
    /// every connection and process.
    pub async fn finish(&self) {
        self.is_finishing.send_replace(true);
        self.priced_calls.finish(FINISH_PATIENCE).await;
        self.other_requests.finish(Duration::ZERO).await;
        if let Server::Stdio(server) = &self.server {
            server.close();
        }
    }

    async fn admit(&self, request: &Screened) -> Result<(Ticket, Option<Permit<ToolCall>>), Refusal> {
        let ticket = match self.enter(request) {
            Ok(ticket) => ticket,
            Err(refusal) => return Err(self.refuse(None, refusal).await),
        };
        let Some((message, tool)) = request.message.as_ref().zip(request.tool()) else {
            return Ok((ticket, None));
        };
        let call = match self.call(message, tool) {
            Ok(call) => call,
            Err(refusal) => return Err(self.refuse(Some(tool), refusal).await),
        };
        tokio::select! {
            biased;
            () = ticket.cancelled() => {
                let cancelled = Reason::CallCanceled.error("the client cancelled the call before it was sent");
                Err(Refusal::of_call(cancelled))
            }
            permit = self.actions.admit(call) => Ok((ticket, Some(permit.map_err(Refusal::of_call)?))),
        }
    }

    fn enter(&self, request: &Screened) -> Result<Ticket, Refusal> {
        if let Some(cause) = self.actions.aborted() {
            return Err(Refusal::new(StatusCode::FORBIDDEN, cause));
        }
        if let Some(message) = &request.message {
            let mirrors = request.tool().map(|tool| self.catalog.mirrors(tool)).unwrap_or_default();
            // A stdio server sees no headers, so the gate asks for them in its place.
            let is_ours = matches!(self.server, Server::Stdio(_));
            let must_be_complete = is_ours && request.is_stateless() && message.id.is_some();
            mirror::check(&request.headers, message, &mirrors, must_be_complete)
                .map_err(Refusal::of_headers)?;
        }
        Ok(self.open.enter(request.session(), request.id())?)
    }

    fn call(&self, message: &Message, tool: &str) -> Result<ToolCall, Refusal> {
        let Some(id) = &message.id else {
            let unanswerable = Reason::RequestMalformed.error("a call must have an `id`");
            return Err(Refusal::new(StatusCode::FORBIDDEN, unanswerable));
        };
        if self.catalog.dodges_approval(tool) {
            let fault = "the name differs only in case from one that needs approval";
            return Err(Refusal::of_call(Reason::ToolNotAllowed.error(fault).hint("Use the exact name.")));
        }
        if message.wants_task && self.is_unbounded() {
            let fault = "a task on a priced server needs `max_per_call_usd`";
            return Err(Refusal::of_call(Reason::CostUnbounded.error(fault)));
        }
        let (server, rpc_id) = (self.id.clone(), Some(id.json.clone()));
        Ok(ToolCall { server, tool: tool.into(), arguments: message.arguments()?, rpc_id })
    }

    async fn refuse(&self, tool: Option<&str>, refusal: Refusal) -> Refusal {
        self.actions.refuse(self.attempt(tool), refusal.error.clone()).await;
        refusal
    }

    fn attempt(&self, tool: Option<&str>) -> Attempt {
        Attempt::Tool { server: self.id.clone(), tool: tool.map(Into::into) }
    }
}

impl Server {
    async fn send(&self, request: Cleared<'_>) -> Result<Reply, Failure> {
        match self {
            Server::Http(server) => server.send(request).await,
            Server::Stdio(server) => server.send(request).await,
        }
    }
}
