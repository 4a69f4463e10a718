//! The host's port for `a2a.listen`. Anyone may connect, so connections are bounded in number and in time.

use std::convert::Infallible;
use std::net::{self, Ipv4Addr, Ipv6Addr};
use std::sync::Arc;
use std::time::Duration;

use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper_util::rt::{TokioIo, TokioTimer};
use proxenos_gate::front;
use proxenos_policy::Listen;
use proxenos_proto::{Because, Reason, Result};
use tokio::net::{TcpListener, TcpStream};
use tokio::task::JoinSet;
use tokio::time::timeout;

use crate::PeerGate;
use crate::inbound::{BODY_TIMEOUT, REPLY_TIMEOUT};

/// Further connections wait in the listener's queue.
const MAX_CONNECTIONS: usize = 256;
const MAX_HEAD_BYTES: usize = 16 << 10;
const HEAD_TIMEOUT: Duration = Duration::from_secs(10);
const WRITE_TIMEOUT: Duration = Duration::from_secs(30);

pub fn bind(listen: &Listen) -> Result<TcpListener> {
    let bound = match listen.host {
        Some(_) => net::TcpListener::bind(listen.to_string()),
        // The first takes IPv4 too. The second is for a host without IPv6.
        None => {
            net::TcpListener::bind((Ipv6Addr::UNSPECIFIED, listen.port)).or_else(|cause| match cause.kind() {
                std::io::ErrorKind::AddrInUse => Err(cause),
                _ => net::TcpListener::bind((Ipv4Addr::UNSPECIFIED, listen.port)),
            })
        }
    };
    bound
        .and_then(|socket| socket.set_nonblocking(true).and_then(|()| TcpListener::from_std(socket)))
        .because(Reason::PortUnavailable, format_args!("cannot listen on {listen}"))
        .map_err(|error| error.hint("Free the port, or change `a2a.listen`."))
}

/// Takes connections until the run ends, and then waits for those that are open.
pub async fn serve(gate: Arc<PeerGate>, socket: TcpListener) {
    let mut connections = JoinSet::new();
    loop {
        let stream = tokio::select! {
            stream = front::accept(&socket), if connections.len() < MAX_CONNECTIONS => stream,
            Some(_) = connections.join_next() => continue,
            _ = gate.ended() => break,
        };
        connections.spawn(converse(gate.clone(), stream));
    }
    drop(socket);
    while connections.join_next().await.is_some() {}
}

/// A connection carries one request, so that one deadline bounds it.
async fn converse(gate: Arc<PeerGate>, stream: TcpStream) {
    let service = service_fn(|request| {
        let answer = gate.clone().receive(request);
        async move { Ok::<_, Infallible>(answer.await) }
    });
    let connection = http1::Builder::new()
        .keep_alive(false)
        .timer(TokioTimer::new())
        .header_read_timeout(HEAD_TIMEOUT)
        .max_buf_size(MAX_HEAD_BYTES)
        .serve_connection(TokioIo::new(stream), service);
    let _ = timeout(HEAD_TIMEOUT + BODY_TIMEOUT + REPLY_TIMEOUT + WRITE_TIMEOUT, connection).await;
}
