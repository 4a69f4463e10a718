//! The operator's listener, for probes and metrics. It changes nothing, and asks for no login.

use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper::{Method, Response, StatusCode};
use hyper_util::rt::TokioIo;
use proxenos_net::Body;
use tokio::net::{TcpListener, TcpStream};
use tokio::task::JoinSet;
use tokio::time::{sleep, timeout};

use super::connections::ACCEPT_BACKOFF;
use super::metrics::Metrics;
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
    let answer = service_fn(|request| {
        let service = service.clone();
        async move { Ok::<_, Infallible>(service.probe(request.method(), request.uri().path()).await) }
    });
    let connection = http1::Builder::new()
        .keep_alive(false)
        .max_buf_size(MAX_BUFFER)
        .serve_connection(TokioIo::new(stream), answer);
    let _ = timeout(CONNECTION_TIMEOUT, connection).await;
}

impl Service {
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
            _ => (StatusCode::NOT_FOUND, "there are /healthz, /readyz and /metrics\n".into()),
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
