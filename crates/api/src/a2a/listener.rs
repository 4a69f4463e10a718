//! The port on 127.0.0.1, for clients outside any sandbox, and the checks that guard it.

use std::convert::Infallible;
use std::io::{self, Read, Write};
use std::net::Ipv4Addr;
use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use hyper::body::Incoming;
use hyper::header::{AUTHORIZATION, HOST};
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper::{Request, Response, StatusCode};
use hyper_util::rt::{TokioIo, TokioTimer};
use proxenos_net::{Body, body};
use proxenos_node::control::Place;
use proxenos_proto::{Because, Error, Reason, Result};
use serde::Deserialize;
use serde_json::json;
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::watch;
use tokio::task::{AbortHandle, JoinSet};
use tokio::time::{sleep, timeout};

use super::call::Route;
use super::refusal::Refusal;
use super::{Interface, access};

/// On the socket for agents: asks the node for its port.
pub const PORT_PATH: &str = "/a2a";
/// Below those that Linux gives to outgoing connections, one of which could otherwise take ours.
const PORTS: Range<u16> = 20_000..32_768;
const MAX_CONNECTIONS: usize = 512;
const MAX_HEAD_BYTES: usize = 64 << 10;
/// For a request's head. It is also how long an idle connection is kept.
const HEAD_TIME: Duration = Duration::from_secs(120);
const RETRY: Duration = Duration::from_secs(2);
/// How long a command waits for the node to tell its port.
const PORT_TIME: Duration = Duration::from_secs(60);

/// The open port. Dropping this closes it, with all of its connections.
pub struct Listening {
    port: u16,
    accepting: AbortHandle,
}

#[derive(Deserialize)]
#[serde(rename_all = "snake_case")]
enum PortAnswer {
    Port(u16),
    Error(Error),
}

/// The port on which the node at `place` listens, or why it cannot.
pub fn listening_port(place: &Place) -> Result<u16> {
    let ask = || -> io::Result<PortAnswer> {
        let (mut socket, mut response) = (place.connect_as_agent()?, String::new());
        socket.set_read_timeout(Some(PORT_TIME))?;
        socket.write_all(format!("GET {PORT_PATH} HTTP/1.0\r\n\r\n").as_bytes())?;
        socket.read_to_string(&mut response)?;
        Ok(serde_json::from_str(response.split_once("\r\n\r\n").unwrap_or_default().1)?)
    };
    match ask().because(Reason::NodeUnavailable, "cannot ask the node for its port")? {
        PortAnswer::Port(port) => Ok(port),
        PortAnswer::Error(error) => Err(error),
    }
}

impl Interface {
    /// Answers [`listening_port`].
    pub async fn tell_port(self: &Arc<Self>) -> Result<Response<Body>> {
        let port = self.listen().await?.ok_or_else(|| Reason::Unauthenticated.error("there is no token"))?;
        Ok(Response::new(body::full(json!({ "port": port }).to_string())))
    }

    pub(super) async fn keep_listening(self: Arc<Self>) {
        let (mut refreshes, mut reported) = (self.node.refreshes(), None);
        loop {
            let fault = self.listen().await.err();
            if let Some(error) = fault.as_ref().filter(|_| fault != reported) {
                (self.node.log)(&format!("{error}. {}", error.hint));
            }
            reported = fault;
            let _ =
                timeout(if reported.is_some() { RETRY } else { Duration::MAX }, refreshes.changed()).await;
        }
    }

    /// Opens, moves or closes the port, as the store says.
    async fn listen(self: &Arc<Self>) -> Result<Option<u16>> {
        let (agent, mut listening) = (&self.node.agent, self.listening.lock().await);
        let (is_wanted, stored) = (access::has_tokens(agent)?, access::port(agent)?);
        listening.take_if(|open| !is_wanted || Some(open.port) != stored);
        if is_wanted && listening.is_none() {
            let (listener, port) = match stored {
                Some(port) => (bind(port).await?, port),
                None => {
                    let (listener, port) = bind_any().await?;
                    access::set_port(agent, port).await?;
                    (listener, port)
                }
            };
            let accepting = tokio::spawn(self.clone().accept(listener, port)).abort_handle();
            *listening = Some(Listening { port, accepting });
        }
        Ok(listening.as_ref().map(|open| open.port))
    }

    async fn accept(self: Arc<Self>, listener: TcpListener, port: u16) {
        let mut connections = JoinSet::new();
        loop {
            tokio::select! {
                Some(_) = connections.join_next() => {}
                accepted = listener.accept(), if connections.len() < MAX_CONNECTIONS => match accepted {
                    Ok((stream, _)) => drop(connections.spawn(self.clone().attend(stream, port))),
                    Err(_) => sleep(RETRY).await,
                }
            }
        }
    }

    /// Serves one connection, until the token that it showed last is revoked.
    async fn attend(self: Arc<Self>, stream: TcpStream, port: u16) {
        let _ = stream.set_nodelay(true);
        let (shown, mut refreshes) = (watch::Sender::new(None::<String>), self.node.refreshes());
        let service = service_fn(|request| async {
            let mut route = Route::of(&request);
            let admitted = self.admit(&request, &mut route, port).and_then(|(token, origin)| {
                shown.send_replace(Some(token));
                Ok((self.node.session(None)?, origin))
            });
            Ok::<_, Infallible>(match admitted {
                Ok((session, origin)) => self.handle_at(session, &origin, route, request).await,
                Err(refusal) => refusal.response(&route.dialect()),
            })
        });
        let is_revoked = |token: &str| !matches!(access::peer_of(&self.node.agent, token), Ok(Some(_)));
        let revoked = async {
            while refreshes.changed().await.is_ok() && !shown.borrow().as_deref().is_some_and(is_revoked) {}
        };
        let mut http = http1::Builder::new();
        http.timer(TokioTimer::new()).header_read_timeout(HEAD_TIME).max_buf_size(MAX_HEAD_BYTES);
        tokio::select! {
            _ = http.serve_connection(TokioIo::new(stream), service) => {}
            () = revoked => {}
        }
    }

    /// Checks `Host` and the token. Returns the token, and our origin as the client names it.
    fn admit(
        &self,
        request: &Request<Incoming>,
        route: &mut Route,
        port: u16,
    ) -> Result<(String, String), Refusal> {
        let refuse = |status, why: &str| Refusal::guard(status, Reason::Unauthenticated.error(why));
        let header =
            |name| request.headers().get(name).and_then(|value| value.to_str().ok()).unwrap_or_default();
        let host = header(HOST).to_ascii_lowercase();
        if !matches!(host.strip_suffix(&format!(":{port}")), Some("127.0.0.1" | "localhost")) {
            return Err(refuse(StatusCode::MISDIRECTED_REQUEST, &format!("Host must be 127.0.0.1:{port}")));
        }
        let (scheme, token) = header(AUTHORIZATION).split_once(' ').unwrap_or_default();
        let (agent, token) = (&self.node.agent, token.trim());
        let peer = access::peer_of(agent, token)?.filter(|_| scheme.eq_ignore_ascii_case("bearer"));
        // A client that resolves the card's path against the base URL loses the peer from it.
        match peer.filter(|&peer| route.peer.is_empty() || agent.resolve(&route.peer) == Ok(peer)) {
            Some(peer) => route.peer = peer.to_string(),
            None => {
                let why = "this needs `Authorization: Bearer`, with the token that `proxenos a2a url` gives for this peer";
                return Err(refuse(StatusCode::UNAUTHORIZED, why));
            }
        }
        Ok((token.into(), format!("http://{host}")))
    }
}

impl Drop for Listening {
    fn drop(&mut self) {
        self.accepting.abort();
    }
}

async fn bind(port: u16) -> Result<TcpListener> {
    let bound = TcpListener::bind((Ipv4Addr::LOCALHOST, port)).await;
    bound
        .because(Reason::PortUnavailable, format_args!("the A2A interface cannot listen on 127.0.0.1:{port}"))
        .map_err(|error| {
            error.hint(
            "Free the port, or move with `proxenos a2a url PEER --port PORT`. Whoever holds it may have been \
             sent your tokens: see `proxenos a2a revoke`.",
        )
        })
}

async fn bind_any() -> Result<(TcpListener, u16)> {
    let start = u16::from_le_bytes(proxenos_store::random()?);
    for port in PORTS.cycle().skip(start.into()).take(100) {
        if let Ok(listener) = bind(port).await {
            return Ok((listener, port));
        }
    }
    Err(Reason::PortUnavailable.error("the A2A interface found no free port on 127.0.0.1"))
}
