//! The HTTP server behind which the model and tool gates wait, inside the sandbox's network.

use std::convert::Infallible;
use std::sync::Arc;
use std::{io, net};

use hyper::body::Incoming;
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper::{Request, Response};
use hyper_util::rt::TokioIo;
use proxenos_net::Body;
use tokio::net::TcpListener;
use tokio::task::JoinSet;

use crate::ACCEPT_BACKOFF;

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
            let accepted = tokio::select! {
                accepted = listener.accept(), if connections.len() < MAX_CONNECTIONS => accepted,
                Some(_) = connections.join_next() => continue,
            };
            let Ok((client, _)) = accepted else {
                tokio::time::sleep(ACCEPT_BACKOFF).await;
                continue;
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
