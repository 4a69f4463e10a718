//! The operator's listener, for probes, metrics and the operator's view. It changes nothing, and asks for no login.

use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use hyper::header::HOST;
use hyper::http::request::Parts;
use hyper::http::uri::Authority;
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper::{HeaderMap, Method, Response, StatusCode};
use hyper_util::rt::TokioIo;
use proxenos_net::Body;
use proxenos_pages::{HTML, check_origin};
use proxenos_proto::host::Host;
use tokio::net::{TcpListener, TcpStream};
use tokio::task::JoinSet;
use tokio::time::{sleep, timeout};

use super::connections::ACCEPT_BACKOFF;
use super::metrics::Metrics;
use super::pages::{self, Asset};
use super::{Service, answer};
use crate::limits::MAX_BUFFER;
use crate::tables::totals::{self, Totals};

const MAX_CONNECTIONS: usize = 32;
const CONNECTION_TIMEOUT: Duration = Duration::from_secs(10);
const DATABASE_TIMEOUT: Duration = Duration::from_secs(2);
const TEXT: &str = "text/plain; version=0.0.4; charset=utf-8";

pub async fn serve_admin(socket: Option<TcpListener>, service: &Arc<Service>) -> Infallible {
    let Some(socket) = socket else { return std::future::pending().await };
    let mut connections = JoinSet::new();
    loop {
        tokio::select! {
            accepted = socket.accept(), if connections.len() < MAX_CONNECTIONS => match accepted {
                Ok((stream, _)) => drop(connections.spawn(attend(stream, service.clone()))),
                Err(_) => sleep(ACCEPT_BACKOFF).await,
            },
            Some(_) = connections.join_next() => {}
        }
    }
}

/// A connection carries one request, so that one deadline bounds it.
async fn attend(stream: TcpStream, service: Arc<Service>) {
    let is_near = stream.peer_addr().is_ok_and(|peer| peer.ip().to_canonical().is_loopback());
    let answer = service_fn(async |request| {
        let (head, _) = request.into_parts();
        Ok::<_, Infallible>(match (head.method.as_str(), head.uri.path()) {
            ("GET" | "HEAD", path) if path == "/" || Asset::at(path).is_some() => {
                service.view(&head, is_near).await
            }
            (_, path) => service.probe(&head.method, path).await,
        })
    });
    let connection = http1::Builder::new()
        .keep_alive(false)
        .max_buf_size(MAX_BUFFER)
        .serve_connection(TokioIo::new(stream), answer);
    let _ = timeout(CONNECTION_TIMEOUT, connection).await;
}

/// The name in `Host` shows that no page has had its own name rebound. Any port will do, as with `ssh -L`.
fn is_direct(headers: &HeaderMap) -> bool {
    let authority = headers.get(HOST).and_then(|host| Authority::try_from(host.as_bytes()).ok());
    let host = authority.and_then(|authority| authority.host().parse::<Host>().ok());
    let is_proxied =
        ["forwarded", "x-forwarded-for", "x-real-ip"].iter().any(|name| headers.contains_key(*name));
    host.is_some_and(|host| host.is_loopback()) && !is_proxied && check_origin(headers, false).is_ok()
}

impl Service {
    /// The probes may be open to a cluster, but this names agents, so it is for this machine alone.
    async fn view(&self, request: &Parts, is_near: bool) -> Response<Body> {
        if !(is_near && is_direct(&request.headers)) {
            let text = "the operator's view is served only to this machine, as localhost\n";
            return answer::response(StatusCode::FORBIDDEN, TEXT, text.into());
        }
        if let Some(asset) = Asset::at(request.uri.path()) {
            return pages::respond(StatusCode::OK, asset.media_type(), asset.bytes());
        }
        match self.operator_page().await {
            Ok(page) => pages::respond(StatusCode::OK, HTML, page.into()),
            Err(error) => self.refusal_page(&self.for_caller(error)),
        }
    }

    async fn probe(&self, method: &Method, path: &str) -> Response<Body> {
        let (status, text) = match (method.as_str(), path) {
            ("GET" | "HEAD", "/healthz") => (StatusCode::OK, "alive\n".into()),
            ("GET" | "HEAD", "/readyz") => match self.hindrance().await {
                None => (StatusCode::OK, "ready\n".into()),
                Some(cause) => (StatusCode::SERVICE_UNAVAILABLE, format!("{cause}\n")),
            },
            ("GET" | "HEAD", "/metrics") => {
                let (totals, waiting_agents) = (self.totals().await, self.database.bell().listeners());
                (StatusCode::OK, Metrics { requests: &self.requests, waiting_agents, totals }.to_string())
            }
            _ => (StatusCode::NOT_FOUND, "there are /, /healthz, /readyz and /metrics\n".into()),
        };
        answer::response(status, TEXT, text.into())
    }

    /// Why this replica should get no requests.
    async fn hindrance(&self) -> Option<&'static str> {
        if *self.is_stopping.borrow() {
            Some("draining")
        } else if self.keys.signer().is_err() {
            Some("the key file lacks the current key")
        } else {
            self.totals().await.is_none().then_some("the database does not answer")
        }
    }

    async fn totals(&self) -> Option<Totals> {
        timeout(DATABASE_TIMEOUT, self.database.read(totals::read)).await.ok()?.ok()
    }
}
