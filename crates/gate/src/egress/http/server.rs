//! The gate's own connection to an HTTP server.

use futures_util::future::Either;
use hyper::body::Incoming;
use hyper::client::conn::{TrySendError, http1, http2};
use hyper::header::PROXY_AUTHORIZATION;
use hyper::{Request, Response, Uri};
use hyper_util::rt::{TokioExecutor, TokioIo};
use proxenos_action::{Connect, Permit};
use proxenos_inspect::Outgoing;
use proxenos_net::{Proxy, tls};
use proxenos_proto::host::{Host, Target};
use proxenos_proto::{Because, Reason, Result};
use tokio::io::{AsyncRead, AsyncWrite, BufReader};
use tokio::task::JoinSet;

use super::{MAX_BUFFER_BYTES, MAX_STREAMS, Version};

/// How far a server may be ahead of the program, in one response over HTTP/2.
const WINDOW_BYTES: u32 = 2 << 20;

pub(super) struct Server {
    requests: Requests,
    /// Set if the connection ends at a proxy rather than at the server.
    proxy: Option<Proxy>,
    is_used: bool,
    /// Drives the connection for as long as this value lives.
    _driver: JoinSet<hyper::Result<()>>,
}

enum Requests {
    Http1(http1::SendRequest<Outgoing>),
    Http2(http2::SendRequest<Outgoing>),
}

/// A response, or else the request itself if none of it was sent.
pub(super) type Answer = Result<Response<Incoming>, TrySendError<Request<Outgoing>>>;

impl Server {
    /// Connects in clear text.
    pub async fn plain(permit: Permit<Connect>) -> Result<Server> {
        let (stream, proxy) = permit.path.connect_for_http().await?;
        let server = Server::over(stream, Version::Http1).await;
        Ok(Server { proxy: proxy.cloned(), ..server.because(Reason::UpstreamUnreachable, &permit.target)? })
    }

    /// Connects to a server that proves to be `name`, and lets it choose among `versions`.
    pub async fn secure(permit: Permit<Connect>, name: &Host, versions: &[Version]) -> Result<Server> {
        // TLS would read each record in several small pieces.
        let stream = BufReader::with_capacity(MAX_BUFFER_BYTES, permit.path.connect().await?);
        let protocols: Vec<_> = versions.iter().map(|version| version.protocol()).collect();
        let attempt = format!("cannot talk to {}", permit.target);
        let stream =
            tls::connect(stream, name, &protocols).await.because(Reason::UpstreamUnreachable, &attempt)?;
        let is_http2 = stream.protocol() == Some(Version::Http2.protocol());
        let version = if is_http2 { Version::Http2 } else { Version::Http1 };
        if !versions.contains(&version) {
            return Err(Reason::UpstreamUnreachable.error(format!("{attempt}: it does not speak HTTP/2")));
        }
        Server::over(stream, version).await.because(Reason::UpstreamUnreachable, attempt)
    }

    pub fn version(&self) -> Version {
        match self.requests {
            Requests::Http1(_) => Version::Http1,
            Requests::Http2(_) => Version::Http2,
        }
    }

    pub fn is_proxy(&self) -> bool {
        self.proxy.is_some()
    }

    /// Whether it has carried a request. One for TLS is made before the first arrives.
    pub fn is_used(&self) -> bool {
        self.is_used
    }

    /// Waits until it can take a request, and says whether it ever will.
    pub async fn is_open(&mut self) -> bool {
        match &mut self.requests {
            Requests::Http1(requests) => requests.ready().await.is_ok(),
            Requests::Http2(requests) => requests.ready().await.is_ok(),
        }
    }

    /// The answer can be awaited while further requests are sent.
    pub fn send(
        &mut self,
        mut request: Request<Outgoing>,
        target: &Target,
    ) -> Result<impl Future<Output = Answer> + use<>> {
        if let Some(proxy) = &self.proxy {
            let path = request.uri().path_and_query().map_or("/", |path| path.as_str());
            let authority = if target.port == 80 { target.host.to_string() } else { target.to_string() };
            let url = Uri::builder().scheme("http").authority(authority).path_and_query(path);
            *request.uri_mut() = url.build().or(Err(Reason::HostMismatch))?;
            request
                .headers_mut()
                .extend(proxy.authorization.clone().map(|value| (PROXY_AUTHORIZATION, value)));
        }
        self.is_used = true;
        Ok(match &mut self.requests {
            Requests::Http1(requests) => Either::Left(requests.try_send_request(request)),
            Requests::Http2(requests) => Either::Right(requests.try_send_request(request)),
        })
    }

    async fn over(
        stream: impl AsyncRead + AsyncWrite + Send + Unpin + 'static,
        version: Version,
    ) -> hyper::Result<Server> {
        let (stream, mut driver) = (TokioIo::new(stream), JoinSet::new());
        let requests = match version {
            Version::Http1 => {
                let (requests, connection) = http1::Builder::new()
                    .preserve_header_case(true)
                    .max_buf_size(MAX_BUFFER_BYTES)
                    .handshake(stream)
                    .await?;
                driver.spawn(connection.with_upgrades());
                Requests::Http1(requests)
            }
            Version::Http2 => {
                let (requests, connection) = http2::Builder::new(TokioExecutor::new())
                    .max_header_list_size(MAX_BUFFER_BYTES as u32)
                    .initial_stream_window_size(WINDOW_BYTES)
                    // With less, the responses that the program is not yet reading would stall the others.
                    .initial_connection_window_size(WINDOW_BYTES * MAX_STREAMS)
                    .handshake(stream)
                    .await?;
                driver.spawn(connection);
                Requests::Http2(requests)
            }
        };
        Ok(Server { requests, proxy: None, is_used: false, _driver: driver })
    }
}
