//! Accepts connections, bounds their number, and ends those that stall.

use std::collections::HashMap;
use std::convert::Infallible;
use std::net::{IpAddr, Ipv6Addr};
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper_util::rt::{TokioIo, TokioTimer};
use proxenos_proto::merkle::Hash;
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use tokio::io::{AsyncRead, AsyncWrite, DuplexStream};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::Notify;
use tokio::sync::mpsc::UnboundedReceiver;
use tokio::task::{self, JoinSet};
use tokio::time::{sleep, timeout};
use tokio_rustls::TlsAcceptor;

use super::Service;
use crate::limits::{EXCHANGE_TIMEOUT, HEAD_TIMEOUT, MAX_BUFFER, MAX_CONNECTIONS, MAX_VISITS};
use crate::tables::mail::Account;

/// Descriptors that are kept for the database.
const RESERVED_DESCRIPTORS: u64 = 128;
pub const ACCEPT_BACKOFF: Duration = Duration::from_millis(50);
/// How long the requests under way have, once the hub is told to stop.
const STOP_PATIENCE: Duration = Duration::from_secs(10);

/// The other end of a connection.
pub struct Client {
    /// For IPv6, its /64, which is what one subscriber has.
    pub address: IpAddr,
    /// An internal address may be a proxy that speaks for everyone, so it is not limited as one caller.
    pub is_public: bool,
    /// Whether it is the node in which this hub runs.
    pub is_host: bool,
    has_asked: Notify,
    is_unwanted: Notify,
}

/// The connections that are open, by their tasks.
#[derive(Default)]
struct Census {
    addresses: HashMap<task::Id, IpAddr>,
    counts: HashMap<IpAddr, usize>,
}

pub async fn serve(
    socket: TcpListener,
    tls: Option<TlsAcceptor>,
    service: &Arc<Service>,
    stop: impl Future<Output = ()>,
) {
    let max = if service.host.is_some() { MAX_VISITS.min(max_connections() / 2) } else { max_connections() };
    let mut stop = pin!(stop);
    let (mut connections, mut census) = (JoinSet::new(), Census::default());
    loop {
        let accepted = tokio::select! {
            // Further connections wait in the listener's queue.
            accepted = socket.accept(), if connections.len() < max => accepted,
            Some(ended) = connections.join_next_with_id() => {
                census.remove(ended.map_or_else(|error| error.id(), |(id, ())| id));
                continue;
            }
            () = &mut stop => break,
        };
        let Ok((stream, from)) = accepted else {
            sleep(ACCEPT_BACKOFF).await;
            continue;
        };
        let client = Client::at(from.ip());
        if !client.is_public || census.count(client.address) < max / 4 {
            let address = client.address;
            census.add(
                connections.spawn(attend(stream, tls.clone(), service.clone(), client.into())).id(),
                address,
            );
        }
    }
    drop(socket);
    service.is_stopping.send_replace(true);
    let _ = timeout(STOP_PATIENCE, async { while connections.join_next().await.is_some() {} }).await;
    connections.shutdown().await;
}

/// The host's connections pass no socket, so visitors can neither crowd them out nor pose as one.
pub async fn serve_host(streams: &mut UnboundedReceiver<DuplexStream>, service: &Arc<Service>) -> Infallible {
    let mut connections = JoinSet::new();
    while let Some(stream) = streams.recv().await {
        while connections.try_join_next().is_some() {}
        let client = Client { is_host: true, ..Client::at(Ipv6Addr::LOCALHOST.into()) };
        connections.spawn(speak_http(stream, service.clone(), client.into()));
    }
    std::future::pending().await
}

impl Client {
    pub fn at(address: IpAddr) -> Client {
        let is_public = !proxenos_net::is_internal(address.to_canonical());
        let address = match address.to_canonical() {
            IpAddr::V6(address) => Ipv6Addr::from_bits(address.to_bits() >> 64 << 64).into(),
            address => address,
        };
        Client { address, is_public, is_host: false, has_asked: Notify::new(), is_unwanted: Notify::new() }
    }

    /// What stands for it where it proves no identity.
    pub fn account(&self) -> Option<Account> {
        self.is_public.then(|| Hash::of(&[self.address.to_string().as_bytes()]).0)
    }

    pub fn hang_up(&self) {
        self.is_unwanted.notify_one();
    }
}

impl Census {
    fn count(&self, address: IpAddr) -> usize {
        self.counts.get(&address).copied().unwrap_or(0)
    }

    fn add(&mut self, task: task::Id, address: IpAddr) {
        self.addresses.insert(task, address);
        *self.counts.entry(address).or_default() += 1;
    }

    fn remove(&mut self, task: task::Id) {
        let Some(address) = self.addresses.remove(&task) else { return };
        match self.count(address) {
            0 | 1 => self.counts.remove(&address),
            count => self.counts.insert(address, count - 1),
        };
    }
}

async fn attend(stream: TcpStream, tls: Option<TlsAcceptor>, service: Arc<Service>, client: Arc<Client>) {
    let _ = stream.set_nodelay(true);
    let Some(tls) = tls else { return speak_http(stream, service, client).await };
    // Boxed, so that a plain connection does not carry the size of a TLS session.
    Box::pin(async move {
        if let Ok(Ok(stream)) = timeout(HEAD_TIMEOUT, tls.accept(stream)).await {
            speak_http(stream, service, client).await;
        }
    })
    .await;
}

async fn speak_http(stream: impl AsyncRead + AsyncWrite + Unpin, service: Arc<Service>, client: Arc<Client>) {
    let answer = service_fn(|request| {
        client.has_asked.notify_one();
        let (service, client) = (service.clone(), client.clone());
        async move { Ok::<_, Infallible>(service.answer(request, client).await) }
    });
    let mut connection = pin!(
        http1::Builder::new()
            .timer(TokioTimer::new())
            .header_read_timeout(HEAD_TIMEOUT)
            .max_buf_size(MAX_BUFFER)
            // Otherwise an answer may be copied into a buffer that no lease covers.
            .writev(true)
            .serve_connection(TokioIo::new(stream), answer)
    );
    let (mut stopping, mut is_stopping) = (pin!(service.stopping()), false);
    loop {
        tokio::select! {
            _ = &mut connection => return,
            () = client.has_asked.notified() => {}
            () = client.is_unwanted.notified() => return,
            () = sleep(EXCHANGE_TIMEOUT) => return,
            () = &mut stopping, if !is_stopping => {
                is_stopping = true;
                connection.as_mut().graceful_shutdown();
            }
        }
    }
}

/// Raises the limit on descriptors as far as is needed and allowed.
fn max_connections() -> usize {
    let (Rlimit { current, maximum }, wanted) =
        (getrlimit(Resource::Nofile), MAX_CONNECTIONS as u64 + RESERVED_DESCRIPTORS);
    if current.is_some_and(|current| current < wanted) {
        let _ = setrlimit(
            Resource::Nofile,
            Rlimit { current: Some(maximum.unwrap_or(wanted).min(wanted)), maximum },
        );
    }
    let allowed = getrlimit(Resource::Nofile).current.unwrap_or(wanted).min(wanted);
    allowed.saturating_sub(RESERVED_DESCRIPTORS).max(allowed / 2) as usize
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_public_subscriber_is_one_caller_and_an_internal_address_is_none() {
        let account = |address: &str| Client::at(address.parse().unwrap()).account();
        assert_eq!(["127.0.0.1", "::1", "10.0.0.7", "::ffff:127.0.0.1"].map(account), [None; 4]);
        assert_eq!(account("2a00:1:2:3::4"), account("2a00:1:2:3:ffff::5"));
        assert_ne!(account("2a00:1:2:3::4"), account("2a00:1:2:4::4"));
        assert_eq!(account("::ffff:11.0.0.1"), account("11.0.0.1"));
        assert_ne!(account("11.0.0.1"), account("11.0.0.2"));
    }
}
