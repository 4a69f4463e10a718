//! Port 80: every request is parsed, checked against the host that was dialled, and written out anew.
//!
//! Writing it anew leaves the server no second way to read where one request ends.

use std::convert::Infallible;
use std::os::fd::AsFd;
use std::sync::{Arc, Mutex};

use bytes::Bytes;
use http_body_util::{Either, Full};
use hyper::body::Incoming;
use hyper::client::conn::http1::SendRequest;
use hyper::header::{CONNECTION, CONTENT_TYPE, HOST, HeaderValue, PROXY_AUTHORIZATION, UPGRADE};
use hyper::service::service_fn;
use hyper::upgrade::OnUpgrade;
use hyper::{Method, Request, Response, StatusCode, Uri};
use hyper_util::rt::TokioIo;
use proxenos_action::{Connect, Permit};
use proxenos_net::Proxy;
use proxenos_proto::host::{Host, Target};
use proxenos_proto::reason::Because;
use proxenos_proto::{Error, Reason, Result};
use tokio::net::TcpStream;
use tokio::task::JoinSet;

use super::{Gate, locked, tunnel};

const MAX_BUFFER_BYTES: usize = 128 << 10;

type Body = Either<Incoming, Full<Bytes>>;

struct Session {
    gate: Arc<Gate>,
    target: Target,
    server: Mutex<Option<Server>>,
    /// Both sides of a switch to WebSocket, once the server has agreed.
    upgrade: Mutex<Option<(OnUpgrade, OnUpgrade)>>,
}

struct Server {
    requests: SendRequest<Incoming>,
    /// Set if the connection ends at a proxy rather than at the server.
    proxy: Option<Proxy>,
    /// Drives the connection for as long as this value lives.
    _driver: JoinSet<hyper::Result<()>>,
}

pub(super) async fn serve(gate: Arc<Gate>, client: TcpStream, target: Target) {
    let session = Arc::new(Session { gate, target, server: Mutex::default(), upgrade: Mutex::default() });
    // Hyper closes its socket on any error, and to an HTTP/1.0 client a close is the body's proper end.
    let Ok(twin) = client.as_fd().try_clone_to_owned() else { return tunnel::reset(&client) };
    let served = hyper::server::conn::http1::Builder::new()
        .preserve_header_case(true)
        .auto_date_header(false)
        .half_close(true)
        .max_buf_size(MAX_BUFFER_BYTES)
        .serve_connection(TokioIo::new(client), service_fn(|request| session.clone().answer(request)))
        .with_upgrades()
        .await;
    match served {
        Err(error) if error.is_parse() => {
            drop(session.gate.refuse(&session.target, Reason::HostMismatch).await)
        }
        Err(_) => tunnel::reset(&twin),
        Ok(()) => {}
    }
    drop(twin);
    let upgrade = locked(&session.upgrade).take();
    if let Some((client, server)) = upgrade
        && let Ok((client, server)) = tokio::try_join!(client, server)
    {
        let _ = tokio::io::copy_bidirectional(&mut TokioIo::new(client), &mut TokioIo::new(server)).await;
    }
}

impl Session {
    async fn answer(self: Arc<Self>, request: Request<Incoming>) -> Result<Response<Body>, Infallible> {
        Ok(self.forward(request).await.map_or_else(refusal, |response| response.map(Either::Left)))
    }

    async fn forward(&self, mut request: Request<Incoming>) -> Result<Response<Incoming>> {
        if !is_for(&request, &self.target) {
            return Err(self.gate.refuse(&self.target, Reason::HostMismatch).await);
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

        let mut server = self.server().await?;
        if let Some(proxy) = &server.proxy {
            let path = request.uri().path_and_query().map_or("/", |path| path.as_str());
            let url =
                Uri::builder().scheme("http").authority(self.target.host.to_string()).path_and_query(path);
            *request.uri_mut() = url.build().or(Err(Reason::HostMismatch))?;
            request
                .headers_mut()
                .extend(proxy.authorization.clone().map(|value| (PROXY_AUTHORIZATION, value)));
        }
        let mut response =
            server.requests.send_request(request).await.because(Reason::UpstreamUnreachable, &self.target)?;
        if response.status() == StatusCode::SWITCHING_PROTOCOLS {
            *locked(&self.upgrade) =
                client_side.map(|client_side| (client_side, hyper::upgrade::on(&mut response)));
        }
        *locked(&self.server) = Some(server);
        Ok(response)
    }

    /// The connection of the last request, or a new one if the server has closed that.
    async fn server(&self) -> Result<Server> {
        let last = locked(&self.server).take();
        if let Some(mut server) = last
            && server.requests.ready().await.is_ok()
        {
            return Ok(server);
        }
        match Server::dial(self.gate.permit(&self.target).await?).await {
            Ok(server) => Ok(server),
            Err(error) => Err(self.gate.refuse(&self.target, error).await),
        }
    }
}

impl Server {
    async fn dial(permit: Permit<Connect>) -> Result<Server> {
        let (stream, proxy) = permit.path.connect_for_http().await?;
        let (requests, connection) = hyper::client::conn::http1::Builder::new()
            .preserve_header_case(true)
            .max_buf_size(MAX_BUFFER_BYTES)
            .handshake(TokioIo::new(stream))
            .await
            .because(Reason::UpstreamUnreachable, &permit.target)?;
        let mut driver = JoinSet::new();
        driver.spawn(connection.with_upgrades());
        Ok(Server { requests, proxy: proxy.cloned(), _driver: driver })
    }
}

/// Whether every place in which a request can name a host names `target`.
fn is_for<B>(request: &Request<B>, target: &Target) -> bool {
    let names_target = |authority: &str| {
        Host::with_optional_port(authority)
            .is_ok_and(|(host, port)| host == target.host && port.unwrap_or(80) == target.port)
    };
    let headers = request.headers().get_all(HOST).iter().map(|value| value.to_str().is_ok_and(names_target));
    request.method() != Method::CONNECT
        && headers.eq([true])
        && request.uri().authority().is_none_or(|authority| names_target(authority.as_str()))
}

fn refusal(error: Error) -> Response<Body> {
    let text = format!("proxenos: {} [{}]\n", error.message, error.reason);
    let mut response = Response::new(Either::Right(text.into()));
    *response.status_mut() = match error.reason {
        Reason::UpstreamUnreachable | Reason::ProxyFailed => StatusCode::BAD_GATEWAY,
        Reason::StoreUnavailable | Reason::JournalDamaged => StatusCode::SERVICE_UNAVAILABLE,
        _ => StatusCode::FORBIDDEN,
    };
    response.headers_mut().insert(CONTENT_TYPE, HeaderValue::from_static("text/plain; charset=utf-8"));
    response.headers_mut().insert(CONNECTION, HeaderValue::from_static("close"));
    response
}

#[cfg(test)]
mod tests {
    use super::*;

    fn passes(method: &str, uri: &str, hosts: &[&str]) -> bool {
        let request = hosts
            .iter()
            .fold(Request::builder().method(method).uri(uri), |request, host| request.header(HOST, *host));
        is_for(&request.body(()).unwrap(), &"a.test:80".parse().unwrap())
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
}
