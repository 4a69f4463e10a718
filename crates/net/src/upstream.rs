//! An HTTP/1.1 client for one server that the operator has named. It never retries what may have been sent.

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use bytes::Bytes;
use http_body_util::Full;
use hyper::body::Incoming;
use hyper::client::conn::http1::{self, SendRequest};
use hyper::header::{self, HeaderName, HeaderValue};
use hyper::{HeaderMap, Request, Response, Uri, Version};
use hyper_util::rt::TokioIo;
use proxenos_proto::host::Target;
use proxenos_proto::{Because, Error, Reason, Result};
use tokio::io::{AsyncRead, AsyncWrite};

use crate::{Dialer, tls};

/// A request that meets a connection just as the server closes it has an unknown outcome, and costs
/// its hold. So idle connections are given up well before servers do: local ones after 5 seconds.
const PLAIN_IDLE: Duration = Duration::from_secs(1);
const TLS_IDLE: Duration = Duration::from_secs(20);
const MAX_IDLE: usize = 64;

/// One server. Nothing is loaded or dialled until the first request.
#[derive(Clone)]
pub struct Upstream(Arc<Server>);

/// Why a request got no response.
#[derive(Debug)]
pub struct Unanswered {
    /// What went wrong.
    pub error: Error,
    /// If false, it is certain that the server got no byte of the request.
    pub was_sent: bool,
}

struct Server {
    dialer: Arc<Dialer>,
    is_tls: bool,
    /// As the URL names it, for `Host` and the certificate.
    named: Target,
    dialled: Target,
    idle: Mutex<Vec<(Connection, Instant)>>,
}

type Connection = SendRequest<Full<Bytes>>;

impl Upstream {
    /// The server `named` in a URL, reached at `dialled`. It may be internal.
    pub fn new(dialer: Arc<Dialer>, is_tls: bool, named: Target, dialled: Target) -> Upstream {
        Upstream(Arc::new(Server { dialer, is_tls, named, dialled, idle: Mutex::default() }))
    }

    /// Sends `request` to this server, whatever host it names, and with a true `Host` and length.
    /// Dropping the future or the response's body closes the connection.
    pub async fn send(&self, request: Request<Bytes>) -> Result<Response<Incoming>, Unanswered> {
        let mut request = self.0.address(request);
        loop {
            let reused = self.0.take_idle();
            let is_fresh = reused.is_none();
            let mut connection = match reused {
                Some(connection) => connection,
                None => self.0.connect().await.map_err(|error| Unanswered { error, was_sent: false })?,
            };
            let mut failure = match connection.try_send_request(request).await {
                Ok(response) => {
                    tokio::spawn(self.0.clone().keep(connection));
                    return Ok(response);
                }
                Err(failure) => failure,
            };
            match failure.take_message() {
                Some(unsent) if !is_fresh => request = unsent,
                unsent => {
                    let message = format!("no answer from {}: {}", self.0.named, failure.error());
                    return Err(Unanswered {
                        error: Reason::UpstreamUnreachable.error(message),
                        was_sent: unsent.is_none(),
                    });
                }
            }
        }
    }
}

impl Server {
    fn address(&self, request: Request<Bytes>) -> Request<Full<Bytes>> {
        let mut request = request.map(Full::new);
        *request.uri_mut() = request.uri().path_and_query().cloned().map(Uri::from).unwrap_or_default();
        *request.version_mut() = Version::HTTP_11;
        let is_default = self.named.port == if self.is_tls { 443 } else { 80 };
        let host = if is_default { self.named.host.to_string() } else { self.named.to_string() };
        let headers = request.headers_mut();
        strip_hop_by_hop(headers);
        for stale in [header::HOST, header::CONTENT_LENGTH, header::EXPECT] {
            headers.remove(stale);
        }
        headers.extend(HeaderValue::try_from(host).map(|host| (header::HOST, host)));
        request
    }

    async fn connect(&self) -> Result<Connection> {
        let stream = self.dialer.locate(&self.dialled).await?.connect().await?;
        let opened = async {
            if self.is_tls {
                speak_http(tls::connect(stream, &self.named.host).await?).await
            } else {
                speak_http(stream).await
            }
        };
        opened.await.because(Reason::UpstreamUnreachable, format_args!("cannot talk to {}", self.named))
    }

    /// Once the response has been read, keeps the connection for the next request.
    async fn keep(self: Arc<Self>, mut connection: Connection) {
        if connection.ready().await.is_ok() && self.idle().len() < MAX_IDLE {
            self.idle().push((connection, Instant::now()));
        }
    }

    fn take_idle(&self) -> Option<Connection> {
        let (mut idle, limit) = (self.idle(), if self.is_tls { TLS_IDLE } else { PLAIN_IDLE });
        idle.retain(|(connection, since)| connection.is_ready() && since.elapsed() < limit);
        idle.pop().map(|(connection, _)| connection)
    }

    fn idle(&self) -> MutexGuard<'_, Vec<(Connection, Instant)>> {
        self.idle.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

type Cause = Box<dyn std::error::Error + Send + Sync>;

async fn speak_http(
    stream: impl AsyncRead + AsyncWrite + Send + Unpin + 'static,
) -> Result<Connection, Cause> {
    let (connection, driver) = http1::handshake(TokioIo::new(stream)).await?;
    tokio::spawn(driver);
    Ok(connection)
}

/// Removes the headers that are about one connection, and not about the message (RFC 9110, section 7.6.1).
pub fn strip_hop_by_hop(headers: &mut HeaderMap) {
    let listed = headers
        .get_all(header::CONNECTION)
        .iter()
        .flat_map(|value| value.as_bytes().split(|&byte| byte == b','));
    let listed: Vec<_> = listed.filter_map(|name| HeaderName::from_bytes(name.trim_ascii()).ok()).collect();
    let always = [
        "connection",
        "keep-alive",
        "proxy-authenticate",
        "proxy-authorization",
        "proxy-connection",
        "te",
        "trailer",
        "transfer-encoding",
        "upgrade",
    ];
    for name in listed.iter().map(HeaderName::as_str).chain(always) {
        headers.remove(name);
    }
}
