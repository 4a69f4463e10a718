//! An HTTP/1.1 client for one server that the operator has named. It never retries what may have been sent.

use std::future::pending;
use std::pin::{Pin, pin};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use bytes::Bytes;
use http_body_util::Full;
use hyper::body::Incoming;
use hyper::client::conn::http1::{self, SendRequest};
use hyper::header::{self, HeaderName, HeaderValue};
use hyper::{HeaderMap, Request, Response, Uri, Version};
use hyper_util::rt::TokioIo;
use proxenos_proto::host::Target;
use proxenos_proto::{Because, Error, Reason, Result, locked};
use tokio::io::{AsyncRead, AsyncWrite, DuplexStream};
use tokio::sync::mpsc::UnboundedSender;

use crate::tap::Tap;
use crate::{Dialer, tls};

/// A request that meets a connection just as the server closes it has an unknown outcome, and costs
/// its hold. So idle connections are given up well before servers do: local ones after 5 seconds.
const PLAIN_IDLE: Duration = Duration::from_secs(1);
const TLS_IDLE: Duration = Duration::from_secs(20);
const MAX_IDLE: usize = 64;
const PIPE_BYTES: usize = 64 << 10;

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
    way: Way,
    is_tls: bool,
    /// As the URL names it, for `Host` and the certificate.
    named: Target,
    idle: Mutex<Vec<(Connection, Instant)>>,
    is_touched: AtomicBool,
}

enum Way {
    Dialled(Arc<Dialer>, Target),
    Inside(UnboundedSender<DuplexStream>),
    #[cfg(target_os = "linux")]
    Checked(crate::local::Listener),
}

struct Connection {
    sender: SendRequest<Full<Bytes>>,
    tap: Tap,
}

impl Upstream {
    /// The server `named` in a URL, reached at `dialled`. It may be internal.
    pub fn new(dialer: Arc<Dialer>, is_tls: bool, named: Target, dialled: Target) -> Upstream {
        Upstream::by(Way::Dialled(dialer, dialled), is_tls, named)
    }

    /// A server in this process, which is handed its end of each connection.
    pub fn inside(server: UnboundedSender<DuplexStream>, named: Target) -> Upstream {
        Upstream::by(Way::Inside(server), false, named)
    }

    /// A server that is sent nothing on a connection until it has been seen to be `listener`.
    #[cfg(target_os = "linux")]
    pub fn checked(listener: crate::local::Listener, is_tls: bool, named: Target) -> Upstream {
        Upstream::by(Way::Checked(listener), is_tls, named)
    }

    /// Sends `request` to this server, whatever host it names, and with a true `Host` and length.
    /// Dropping the future or the response's body closes the connection.
    pub async fn send(&self, request: Request<Bytes>) -> Result<Response<Incoming>, Unanswered> {
        self.send_until(request, pending()).await
    }

    /// The same, but gives up with the error of `stop` if that comes before the response's head.
    pub async fn send_until(
        &self,
        request: Request<Bytes>,
        stop: impl Future<Output = Error>,
    ) -> Result<Response<Incoming>, Unanswered> {
        let (request, mut stop) = (self.0.address(request), pin!(stop));
        loop {
            let reused = self.0.reuse().await;
            let is_fresh = reused.is_none();
            let opened =
                async { if let Some(reused) = reused { Ok(reused) } else { self.0.connect().await } };
            let opened = tokio::select! {
                biased;
                error = &mut stop => Err(error),
                opened = opened => opened,
            };
            let mut connection = opened.map_err(Unanswered::unsent)?;
            connection.tap.reset();
            self.0.is_touched.store(true, Ordering::SeqCst);
            let failure = tokio::select! {
                biased;
                answer = connection.sender.send_request(request.clone()) => match answer {
                    Ok(response) => {
                        tokio::spawn(self.0.clone().keep(connection));
                        return Ok(response);
                    }
                    Err(failure) => failure,
                },
                error = &mut stop => return Err(Unanswered { error, was_sent: connection.tap.shut() }),
            };
            let was_sent = connection.tap.shut();
            if was_sent || is_fresh {
                let error =
                    Reason::UpstreamUnreachable.error(format!("no answer from {}: {failure}", self.0.named));
                return Err(Unanswered { error, was_sent });
            }
        }
    }

    /// Whether no request so far has come as far as a connection.
    pub fn is_untouched(&self) -> bool {
        !self.0.is_touched.load(Ordering::SeqCst)
    }

    fn by(way: Way, is_tls: bool, named: Target) -> Upstream {
        Upstream(Arc::new(Server { way, is_tls, named, idle: Mutex::default(), is_touched: false.into() }))
    }
}

impl Unanswered {
    /// The server has certainly heard nothing.
    pub fn unsent(error: Error) -> Unanswered {
        Unanswered { error, was_sent: false }
    }

    /// The server may have acted on the request.
    pub fn sent(error: Error) -> Unanswered {
        Unanswered { error, was_sent: true }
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

    /// Boxed, or else each crate that sends a request would get its own copy of TLS and HTTP.
    fn connect(&self) -> Pin<Box<dyn Future<Output = Result<Connection>> + Send + '_>> {
        Box::pin(async { self.open(self.stream().await?).await })
    }

    async fn stream(&self) -> Result<Box<dyn Stream>> {
        Ok(match &self.way {
            Way::Dialled(dialer, target) => Box::new(dialer.connect(target).await?),
            Way::Inside(server) => {
                let (ours, theirs) = tokio::io::duplex(PIPE_BYTES);
                server.send(theirs).because(Reason::UpstreamUnreachable, "it has stopped")?;
                Box::new(ours)
            }
            #[cfg(target_os = "linux")]
            Way::Checked(listener) => match listener.connect().await? {
                crate::local::Stream::Unix(stream) => Box::new(stream),
                crate::local::Stream::Tcp(stream) => Box::new(stream),
            },
        })
    }

    async fn open(&self, stream: Box<dyn Stream>) -> Result<Connection> {
        let (stream, tap) = Tap::on(stream);
        let opened = async {
            if self.is_tls {
                speak_http(tls::connect(stream, &self.named.host, &[]).await?).await
            } else {
                speak_http(stream).await
            }
        };
        let sender = opened
            .await
            .because(Reason::UpstreamUnreachable, format_args!("cannot talk to {}", self.named))?;
        Ok(Connection { sender, tap })
    }

    /// Once the response has been read, keeps the connection for the next request.
    async fn keep(self: Arc<Self>, mut connection: Connection) {
        if connection.sender.ready().await.is_ok() && locked(&self.idle).len() < MAX_IDLE {
            locked(&self.idle).push((connection, Instant::now()));
        }
    }

    /// A caller can be back with its next request before [`Server::keep`] has had its turn.
    async fn reuse(&self) -> Option<Connection> {
        if locked(&self.idle).is_empty() {
            tokio::task::yield_now().await;
        }
        self.take_idle()
    }

    fn take_idle(&self) -> Option<Connection> {
        let (mut idle, limit) = (locked(&self.idle), if self.is_tls { TLS_IDLE } else { PLAIN_IDLE });
        idle.retain(|(connection, since)| connection.sender.is_ready() && since.elapsed() < limit);
        idle.pop().map(|(connection, _)| connection)
    }
}

type Cause = Box<dyn std::error::Error + Send + Sync>;

trait Stream: AsyncRead + AsyncWrite + Send + Unpin + 'static {}

impl<S: AsyncRead + AsyncWrite + Send + Unpin + 'static> Stream for S {}

async fn speak_http(stream: impl Stream) -> Result<SendRequest<Full<Bytes>>, Cause> {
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

#[cfg(test)]
#[cfg(target_os = "linux")]
mod tests {
    use std::io::{BufRead, BufReader, Write};
    use std::net::Shutdown;
    use std::os::unix::net::{UnixListener, UnixStream};

    use super::*;
    use crate::local::{Listener, Trust};

    const ANSWER: &[u8] = b"HTTP/1.1 204 No Content\r\n\r\n";

    /// The path of the next request.
    fn take(stream: &UnixStream) -> String {
        let lines = BufReader::new(stream).lines().map(Result::unwrap);
        let head: Vec<_> = lines.take_while(|line| !line.is_empty()).collect();
        head[0].split(' ').nth(1).unwrap().into()
    }

    #[tokio::test]
    async fn a_request_moves_to_a_new_connection_only_if_no_byte_of_it_was_written() {
        let directory = tempfile::tempdir().unwrap();
        let path = directory.path().join("s");
        let listener = UnixListener::bind(&path).unwrap();
        let server = std::thread::spawn(move || {
            // The first connection looks healthy, but fails the next write.
            let mut first = listener.accept().unwrap().0;
            let one = take(&first);
            first.shutdown(Shutdown::Read).and_then(|()| first.write_all(ANSWER)).unwrap();
            let mut second = listener.accept().unwrap().0;
            let two = take(&second);
            second.write_all(ANSWER).unwrap();
            // With the listener gone, a repeat would be reported as never sent.
            drop(listener);
            [one, two, take(&second)]
        });
        let listener = Listener::Unix(path, Trust::new(None, None).unwrap());
        let upstream = Upstream::checked(listener, false, "localhost:80".parse().unwrap());
        let send = async |path| upstream.send(Request::post(path).body(Bytes::new()).unwrap()).await;
        for path in ["/1", "/2"] {
            send(path).await.unwrap();
            while locked(&upstream.0.idle).is_empty() {
                tokio::task::yield_now().await;
            }
            // However slow this machine is.
            locked(&upstream.0.idle)[0].1 += TLS_IDLE;
        }
        assert!(send("/3").await.unwrap_err().was_sent);
        assert_eq!(server.join().unwrap(), ["/1", "/2", "/3"]);
        assert!(!send("/4").await.unwrap_err().was_sent);
    }

    #[tokio::test]
    async fn a_request_right_after_an_answer_takes_the_same_connection() {
        let (server, mut dialled) = tokio::sync::mpsc::unbounded_channel();
        let upstream = Upstream::inside(server, "localhost:80".parse().unwrap());
        let ask_twice = async {
            for _ in 0..2 {
                upstream.send(Request::new(Bytes::new())).await.unwrap();
            }
        };
        let answer = async {
            let stream = TokioIo::new(dialled.recv().await.unwrap());
            let empty =
                hyper::service::service_fn(async |_| Response::builder().body(Full::<Bytes>::default()));
            tokio::spawn(hyper::server::conn::http1::Builder::new().serve_connection(stream, empty));
            dialled.recv().await
        };
        tokio::select! {
            () = ask_twice => {}
            _ = answer => panic!("it dialled again"),
        }
    }
}
