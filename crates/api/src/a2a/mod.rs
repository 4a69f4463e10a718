//! The A2A interface: each peer appears as an A2A server at `/a2a/PEER`.
//!
//! A request is read as a [`Call`](call::Call) whatever its binding and version, done by an
//! [`Endpoint`](operations::Endpoint), and answered in the [`Dialect`](dialect::Dialect) that it came in.

pub mod access;
mod call;
mod card;
mod dialect;
mod listener;
mod operations;
mod push;
mod refusal;
mod render;
mod room;
mod stream;
mod webhooks;
mod x402;

use std::sync::Arc;

use hyper::body::Incoming;
use hyper::header::ORIGIN;
use hyper::{Request, Response, StatusCode};
use proxenos_net::Body;
use proxenos_node::{Node, Session};
use proxenos_proto::Reason;
use tokio::sync::{Mutex, watch};

use self::call::{Call, Route};
use self::dialect::Dialect;
pub(crate) use self::listener::PORT_PATH;
pub use self::listener::listening_port;
use self::operations::Endpoint;
use self::refusal::Refusal;
use self::room::Room;

/// What the calls to one node share.
pub(crate) struct Interface {
    node: Arc<Node>,
    room: Room,
    /// Apart, so that no sandbox can starve the callers outside.
    runs_room: Room,
    listening: Mutex<Option<listener::Listening>>,
    /// Signals that a webhook has been removed or replaced.
    webhook_gone: watch::Sender<()>,
}

impl Interface {
    /// Listens on loopback whenever there is a token, and takes up the notifications that are still owed.
    pub fn start(node: Arc<Node>) -> Arc<Interface> {
        let (listening, webhook_gone) = Default::default();
        let interface =
            Arc::new(Interface { node, room: Room::new(), runs_room: Room::new(), listening, webhook_gone });
        tokio::spawn(interface.clone().keep_listening());
        interface.resume_pushing();
        interface
    }

    /// Answers a request under `/a2a/`, from a client that reaches us at `origin`.
    pub async fn handle(
        self: &Arc<Self>,
        session: Session,
        origin: &str,
        request: Request<Incoming>,
    ) -> Response<Body> {
        let route = Route::of(&request);
        self.handle_at(session, origin, route, request).await
    }

    async fn handle_at(
        self: &Arc<Self>,
        session: Session,
        origin: &str,
        route: Route,
        request: Request<Incoming>,
    ) -> Response<Body> {
        let mut dialect = route.dialect();
        let activated = x402::activated(request.headers());
        let answer = self.answer(session, origin, route, request, &mut dialect).await;
        let mut response = answer.unwrap_or_else(|refusal| refusal.response(&dialect));
        response.headers_mut().extend(activated);
        response
    }

    fn room_of(&self, session: &Session) -> &Room {
        if session.run().is_some() { &self.runs_room } else { &self.room }
    }

    /// `dialect` is kept up to date with what is learnt of the request, for a refusal to be written in.
    async fn answer(
        self: &Arc<Self>,
        session: Session,
        origin: &str,
        route: Route,
        request: Request<Incoming>,
        dialect: &mut Dialect,
    ) -> Result<Response<Body>, Refusal> {
        if request.headers().contains_key(ORIGIN) {
            let error = Reason::Unauthenticated.error("a request with an Origin comes from a web page");
            return Err(Refusal::guard(StatusCode::FORBIDDEN, error));
        }
        let (call, share) = Call::read(&route, request, self.room_of(&session), dialect).await?;
        let peer = match call {
            Call::Send { .. } => session.hire(&route.peer).await?,
            _ => session.resolve(&route.peer)?,
        };
        let endpoint = Endpoint { interface: self.clone(), session, peer, dialect: dialect.clone() };
        Box::pin(endpoint.perform(call, share, origin)).await
    }
}
