//! Port 80 and inspected hosts: every request is parsed, checked against the host that was dialled, and
//! written out anew.
//!
//! Writing it anew leaves the server no second way to read where one request ends.

mod failure;
mod inspected;
mod server;

use std::os::fd::{AsFd, OwnedFd};
use std::sync::{Arc, Mutex};

use bytes::Bytes;
use failure::{Failure, refusal};
use http_body_util::{BodyExt, Either};
use hyper::body::{Body, Incoming};
use hyper::header::{HOST, UPGRADE};
use hyper::server::conn::{http1, http2};
use hyper::service::service_fn;
use hyper::upgrade::OnUpgrade;
use hyper::{Method, Request, Response, StatusCode};
use hyper_util::rt::{TokioExecutor, TokioIo};
pub(super) use inspected::serve as serve_inspected;
use proxenos_inspect::{Admitted, Inspector, Outgoing, Scrubbed, Scrubber, websocket};
use proxenos_net::Redactor;
use proxenos_proto::host::{Host, Target};
use proxenos_proto::{Error, Reason, Result};
use server::Server;
use tokio::io::{AsyncRead, AsyncWrite, AsyncWriteExt};
use tokio::net::TcpStream;

use super::{Gate, locked, tunnel};

const MAX_BUFFER_BYTES: usize = 128 << 10;
const MAX_STREAMS: u32 = 100;

type Relayed = Either<Incoming, Scrubbed>;
type AnyError = Box<dyn std::error::Error + Send + Sync>;

/// One connection of the program's.
struct Session {
    gate: Arc<Gate>,
    target: Target,
    /// Present if the target is inspected.
    inspector: Option<Arc<Inspector>>,
    tls: Option<Tls>,
    server: tokio::sync::Mutex<Option<Server>>,
    /// Why the server could not be had, which the first request is told. The next one tries again.
    failure: Mutex<Option<Error>>,
    upgrade: Mutex<Option<Upgrade>>,
}

/// What was agreed on both sides of an encrypted session.
struct Tls {
    name: Host,
    version: Version,
}

#[derive(Clone, Copy, PartialEq)]
enum Version {
    Http1,
    Http2,
}

/// Both sides of a switch to WebSocket, once the server has agreed.
struct Upgrade {
    client: OnUpgrade,
    server: OnUpgrade,
    redactor: Option<Redactor>,
}

pub(super) async fn serve(gate: Arc<Gate>, client: TcpStream, target: Target) {
    let Ok(twin) = client.as_fd().try_clone_to_owned() else { return tunnel::reset(&client) };
    Session::new(gate, target, None).serve(client, twin).await;
}

impl Session {
    fn new(gate: Arc<Gate>, target: Target, inspector: Option<Arc<Inspector>>) -> Session {
        let (server, failure, upgrade) = Default::default();
        Session { gate, target, inspector, tls: None, server, failure, upgrade }
    }

    /// `twin` is the socket under `client`. Hyper closes its own on any error, and to an HTTP/1.0 client a
    /// close is the body's proper end.
    async fn serve(self, client: impl AsyncRead + AsyncWrite + Send + Unpin + 'static, twin: OwnedFd) {
        let (session, client) = (Arc::new(self), TokioIo::new(client));
        let service = service_fn(|request| session.clone().answer(request));
        let served = if session.is_http2() {
            http2::Builder::new(TokioExecutor::new())
                .auto_date_header(false)
                .max_concurrent_streams(MAX_STREAMS)
                .max_header_list_size(MAX_BUFFER_BYTES as u32)
                .serve_connection(client, service)
                .await
        } else {
            http1::Builder::new()
                .preserve_header_case(true)
                .auto_date_header(false)
                .half_close(true)
                .max_buf_size(MAX_BUFFER_BYTES)
                .serve_connection(client, service)
                .with_upgrades()
                .await
        };
        match served {
            Err(error) if error.is_parse() => {
                drop(session.gate.refuse(&session.target, Reason::HostMismatch).await)
            }
            Err(_) => tunnel::reset(&twin),
            Ok(()) => {}
        }
        drop(twin);
        let upgrade = locked(&session.upgrade).take();
        if let Some(upgrade) = upgrade {
            upgrade.relay().await;
        }
    }

    fn is_http2(&self) -> bool {
        self.tls.as_ref().is_some_and(|tls| tls.version == Version::Http2)
    }

    async fn answer(
        self: Arc<Self>,
        request: Request<Incoming>,
    ) -> Result<Response<impl Body<Data = Bytes, Error = AnyError>>, h2::Error> {
        let slot = if self.is_http2() { self.gate.streams.clone().acquire_owned().await.ok() } else { None };
        let response = match self.forward(request.map(Either::Left)).await {
            Ok(response) => response.map(Either::Left),
            Err(Failure::Refused(error)) => refusal(error).map(Either::Right),
            Err(Failure::Dropped(reason)) => return Err(reason.into()),
        };
        // The slot is taken for as long as the body lives.
        Ok(response.map(|body| body.map_err(move |error| (error, &slot).0)))
    }

    async fn forward(&self, mut request: Request<Outgoing>) -> Result<Response<Relayed>, Failure> {
        if let Some(failure) = locked(&self.failure).take() {
            return Err(failure.into());
        }
        let is_tls = self.tls.is_some();
        if !is_for(&request, &self.target, is_tls, self.inspector.is_some()) {
            return Err(self.gate.refuse(&self.target, Reason::HostMismatch).await.into());
        }
        // After a switch to HTTP/2 or TLS, further requests could name any host.
        let is_websocket = request
            .headers()
            .get_all(UPGRADE)
            .iter()
            .map(|name| name.as_bytes().eq_ignore_ascii_case(b"websocket"))
            .eq([true]);
        if !is_websocket {
            request.headers_mut().remove(UPGRADE);
        }
        let client_side = is_websocket.then(|| hyper::upgrade::on(&mut request));

        let admitted = match &self.inspector {
            Some(inspector) => {
                Some(inspector.admit(&self.gate.actions, &self.target, is_tls, &mut request).await?)
            }
            None => None,
        };
        let mut response = self.send(request).await?;
        if response.status() == StatusCode::SWITCHING_PROTOCOLS {
            let redactor = admitted.as_ref().and_then(|it| it.scrubber.as_ref()).map(Scrubber::redactor);
            *locked(&self.upgrade) = client_side.map(|client| Upgrade {
                client,
                server: hyper::upgrade::on(&mut response),
                redactor,
            });
        }
        let Some(Admitted { attempt, scrubber: Some(scrubber), .. }) = admitted else {
            return Ok(response.map(Either::Left));
        };
        match scrubber.scrub(response) {
            Ok(response) => Ok(response.map(Either::Right)),
            Err(error) => Err(self.gate.actions.refuse(attempt, error).await.into()),
        }
    }

    /// Uses the connection of the last request, or a new one if the server has closed that.
    async fn send(&self, mut request: Request<Outgoing>) -> Result<Response<Incoming>, Failure> {
        loop {
            let mut last = self.server.lock().await;
            let is_reused = if let Some(server) = &mut *last { server.is_open().await } else { false };
            let server = match &mut *last {
                Some(server) if is_reused => server,
                closed => {
                    let tls = self.tls.as_ref().map(|tls| (&tls.name, std::slice::from_ref(&tls.version)));
                    closed.insert(self.dial(tls).await?)
                }
            };
            // A request that was addressed to a proxy carries the proxy's password.
            let may_move = is_reused && !server.is_proxy();
            let is_kept = server.is_used();
            let answer = server.send(request, &self.target)?;
            drop(last);
            match answer.await {
                Ok(response) => return Ok(response),
                Err(mut failure) => match failure.take_message().filter(|_| may_move) {
                    Some(unsent) => request = unsent,
                    None => return Err(self.unanswered(&failure.into_error(), is_kept).await),
                },
            }
        }
    }

    async fn unanswered(&self, error: &hyper::Error, is_kept: bool) -> Failure {
        if let Some(dropped) = Failure::to_pass_on(error, is_kept && !self.is_http2()) {
            return dropped;
        }
        let cause = Reason::UpstreamUnreachable.error(format!("{}: {error}", self.target));
        self.gate.refuse(&self.target, cause).await.into()
    }

    async fn dial(&self, tls: Option<(&Host, &[Version])>) -> Result<Server> {
        let permit = self.gate.permit(&self.target).await?;
        let dialled = match tls {
            Some((name, versions)) => Server::secure(permit, name, versions).await,
            None => Server::plain(permit).await,
        };
        match dialled {
            Ok(server) => Ok(server),
            Err(error) => Err(self.gate.refuse(&self.target, error).await),
        }
    }
}

impl Version {
    /// Its name in ALPN.
    fn protocol(self) -> &'static [u8] {
        match self {
            Version::Http1 => b"http/1.1",
            Version::Http2 => b"h2",
        }
    }
}

impl Upgrade {
    async fn relay(self) {
        let Ok((client, server)) = tokio::try_join!(self.client, self.server) else { return };
        let (mut client, mut server) = (TokioIo::new(client), TokioIo::new(server));
        let Some(redactor) = self.redactor else {
            return drop(tokio::io::copy_bidirectional(&mut client, &mut server).await);
        };
        let ((mut from_client, to_client), (from_server, mut to_server)) =
            (tokio::io::split(client), tokio::io::split(server));
        let outward = async {
            tokio::io::copy(&mut from_client, &mut to_server).await?;
            to_server.shutdown().await
        };
        let _ = tokio::try_join!(outward, websocket::relay(from_server, to_client, redactor));
    }
}

/// Whether every place in which a request can name a host names `target`.
fn is_for<B>(request: &Request<B>, target: &Target, is_tls: bool, is_inspected: bool) -> bool {
    let (scheme, usual_port) = if is_tls { ("https", 443) } else { ("http", 80) };
    let names_target = |authority: &str| {
        // A shared server may take a name with a final dot for another tenant's.
        let is_dotted = authority.ends_with('.') || authority.contains(".:");
        let is_same = |host: Host| host == target.host || (host.is_loopback() && target.host.is_loopback());
        !(is_inspected && is_dotted)
            && Host::with_optional_port(authority)
                .is_ok_and(|(host, port)| is_same(host) && port.unwrap_or(usual_port) == target.port)
    };
    let (url, headers) = (request.uri(), request.headers().get_all(HOST));
    let hosts = headers.iter().count();
    let may_lack_host = request.version() == hyper::Version::HTTP_2 && url.authority().is_some();
    request.method() != Method::CONNECT
        && (hosts == 1 || (hosts == 0 && may_lack_host))
        && headers.iter().all(|value| value.to_str().is_ok_and(names_target))
        && url.authority().is_none_or(|authority| names_target(authority.as_str()))
        && url.scheme_str().is_none_or(|named| named == scheme)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn passes(method: &str, uri: &str, hosts: &[&str]) -> bool {
        let request = hosts
            .iter()
            .fold(Request::builder().method(method).uri(uri), |request, host| request.header(HOST, *host));
        is_for(&request.body(()).unwrap(), &"a.test:80".parse().unwrap(), false, false)
    }

    #[test]
    fn any_spelling_of_the_host_passes() {
        assert!(passes("GET", "/", &["A.Test.:80"]));
        assert!(passes("GET", "http://a.test/x", &["a.test"]));
    }

    #[test]
    fn a_second_host_anywhere_fails() {
        assert!(!passes("GET", "/", &[]));
        assert!(!passes("GET", "/", &["a.test", "b.test"]));
        assert!(!passes("GET", "/", &["a.test:8080"]));
        assert!(!passes("GET", "http://b.test/", &["a.test"]));
        assert!(!passes("GET", "http://a.test@b.test/", &["a.test"]));
        assert!(!passes("CONNECT", "a.test:80", &["a.test"]));
    }

    #[test]
    fn http2_names_an_inspected_host_exactly_and_once() {
        let passes = |uri: &str, host: Option<&str>| {
            let request = Request::builder().version(hyper::Version::HTTP_2).uri(uri);
            let request = host.into_iter().fold(request, |request, host| request.header(HOST, host));
            is_for(&request.body(()).unwrap(), &"a.test:443".parse().unwrap(), true, true)
        };
        assert!(passes("https://a.test/", None) && passes("https://a.test:443/", Some("a.test")));
        assert!(!passes("https://b.test/", Some("a.test")) && !passes("https://a.test/", Some("b.test")));
        assert!(!passes("/", None) && !passes("http://a.test/", None) && !passes("https://a.test./", None));
    }
}
