//! The HTTP server behind which the model, tool and peer gates wait, inside the sandbox's network.

use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;
use std::{io, net};

use bytes::Bytes;
use hyper::body::Incoming;
use hyper::header::{CONTENT_TYPE, HOST, HeaderValue, ORIGIN};
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper::{HeaderMap, Request, Response, StatusCode, Uri};
use hyper_util::rt::TokioIo;
use proxenos_net::{Body, body};
use proxenos_proto::text::Escaped;
use proxenos_proto::{Error, Reason, Result};
use tokio::net::{TcpListener, TcpStream};
use tokio::task::JoinSet;

/// JSON, as a `Content-Type`.
pub const JSON: HeaderValue = HeaderValue::from_static("application/json");
const TEXT: HeaderValue = HeaderValue::from_static("text/plain; charset=utf-8");

/// The wait after a failed `accept`, such as for lack of descriptors.
const ACCEPT_BACKOFF: Duration = Duration::from_millis(50);
/// Further connections wait in the listener's queue.
const MAX_CONNECTIONS: usize = 1024;
/// This bounds a request's headers too.
const MAX_BUFFER_BYTES: usize = 128 << 10;

/// Answers each request with `handle`, until it is dropped. When a client hangs up, its answer is dropped.
pub fn serve<H, F>(listener: net::TcpListener, handle: H) -> io::Result<impl Future<Output = ()> + Send>
where
    H: Fn(Request<Incoming>) -> F + Send + Sync + 'static,
    F: Future<Output = Response<Body>> + Send + 'static,
{
    let (listener, handle) = (TcpListener::from_std(listener)?, Arc::new(handle));
    Ok(async move {
        let mut connections = JoinSet::new();
        loop {
            let client = tokio::select! {
                client = accept(&listener), if connections.len() < MAX_CONNECTIONS => client,
                Some(_) = connections.join_next() => continue,
            };
            let handle = handle.clone();
            let service = service_fn(move |request| {
                let response = handle(request);
                async move { Ok::<_, Infallible>(response.await) }
            });
            connections.spawn(
                http1::Builder::new()
                    .max_buf_size(MAX_BUFFER_BYTES)
                    .serve_connection(TokioIo::new(client), service),
            );
        }
    })
}

/// The next connection, however many attempts that takes. Dropping the future loses none.
pub async fn accept(listener: &TcpListener) -> TcpStream {
    loop {
        match listener.accept().await {
            Ok((client, _)) => return client,
            Err(_) => tokio::time::sleep(ACCEPT_BACKOFF).await,
        }
    }
}

/// Fails if a web page that is not on the loopback sent the request. The gates take no password, and a page in a
/// browser that the agent drives must not spend its money or speak in its name.
pub fn check_origin(headers: &HeaderMap) -> Result<()> {
    let is_local = |value: &HeaderValue| {
        let uri = Uri::try_from(value.as_bytes()).unwrap_or_default();
        matches!(uri.host(), Some("127.0.0.1" | "localhost" | "[::1]"))
    };
    // An image or a link makes a GET that has no `Origin`.
    let is_embedded = !headers.contains_key(ORIGIN)
        && headers.get("sec-fetch-site").is_some_and(|site| site == "cross-site");
    if is_embedded || ![HOST, ORIGIN].iter().flat_map(|name| headers.get_all(name)).all(is_local) {
        let foreign = Reason::RequestMalformed.error("`Host`, or the page that sent it, is not the loopback");
        return Err(foreign.hint("Send it from a program, to the address in the gate's variable."));
    }
    Ok(())
}

/// A response with no body.
pub fn empty(status: StatusCode) -> Response<Body> {
    response(status, HeaderMap::new(), body::full(""))
}

/// A response whose body is JSON.
pub fn json(status: StatusCode, text: impl Into<Bytes>) -> Response<Body> {
    response(status, HeaderMap::from_iter([(CONTENT_TYPE, JSON)]), body::full(text))
}

/// A refusal as one line of text, which ends in the reason code.
pub fn line(status: StatusCode, error: &Error) -> Response<Body> {
    let line = format!("proxenos: {} [{}]\n", Escaped(&error.message), error.reason);
    response(status, HeaderMap::from_iter([(CONTENT_TYPE, TEXT)]), body::full(line))
}

/// A response of these parts alone. A server's own reason phrase, say, could echo a key.
pub fn response(status: StatusCode, headers: HeaderMap, body: Body) -> Response<Body> {
    let mut response = Response::new(body);
    (*response.status_mut(), *response.headers_mut()) = (status, headers);
    response
}

#[cfg(test)]
mod tests {
    use super::*;

    fn passes(lines: &[&str]) -> bool {
        let headers = lines.iter().map(|line| line.split_once(": ").unwrap());
        check_origin(&headers.map(|(name, value)| (name.parse().unwrap(), value.parse().unwrap())).collect())
            .is_ok()
    }

    #[tokio::test]
    async fn a_refusal_stays_on_one_line() {
        let refusal = line(StatusCode::FORBIDDEN, &Reason::PathNotAllowed.error("a\n\u{9b}b"));
        let text = body::read_bounded(refusal.into_body(), 100).await.unwrap();
        assert_eq!(text, "proxenos: a\\u000a\\u009bb [path_not_allowed]\n");
    }

    #[test]
    fn programs_and_local_pages_pass_and_no_other_page() {
        assert!(passes(&["host: 127.0.0.1:28400"]) && passes(&["sec-fetch-site: none"]));
        assert!(passes(&["origin: http://localhost:3000", "sec-fetch-site: cross-site"]));
        for line in
            ["host: page.test", "origin: http://page.test", "origin: null", "sec-fetch-site: cross-site"]
        {
            assert!(!passes(&[line]), "{line}");
        }
    }
}
