//! The egress gate: answers the sandbox's DNS, takes its connections, and passes on those that are allowed.

mod capture;
mod connection;
mod dns;
mod hello;
mod http;
mod publish;
mod question;
mod refused;
mod tunnel;

use std::sync::{Arc, Mutex, MutexGuard};
use std::time::Duration;
use std::{io, net};

pub use capture::Capture;
use connection::Paths;
use proxenos_action::Actions;
use proxenos_inspect::Inspector;
use proxenos_net::Dialer;
use proxenos_proto::locked;
use proxenos_sandbox::Sockets;
pub use publish::Published;
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::{Semaphore, watch};
use tokio::task::JoinSet;
use tunnel::Pipes;

use crate::front;

const MAX_CONNECTIONS: usize = 4096;
/// Inspected HTTP/2 requests, each of which can hold megabytes that nobody reads. More wait.
const MAX_STREAMS: usize = 256;
/// How long what a program sent just before it ended may take to leave.
const FLUSH_TIMEOUT: Duration = Duration::from_secs(1);

/// A running gate. Dropping it cuts every connection.
pub struct EgressGate {
    tasks: JoinSet<()>,
    ended: watch::Sender<bool>,
}

/// What the gate's tasks share.
struct Gate {
    actions: Arc<Actions>,
    capture: Mutex<Capture>,
    /// Present if the policy inspects any host.
    inspector: Option<Arc<Inspector>>,
    paths: Paths,
    pipes: Pipes,
    slots: Arc<Semaphore>,
    streams: Arc<Semaphore>,
    ended: watch::Receiver<bool>,
}

impl EgressGate {
    /// Serves `sockets`, which the sandbox bound as `capture` asked.
    pub fn start(
        actions: Arc<Actions>,
        dialer: Arc<Dialer>,
        capture: Capture,
        inspector: Option<Inspector>,
        sockets: Sockets,
        published: Vec<Published>,
    ) -> io::Result<EgressGate> {
        let (ended, has_ended) = watch::channel(false);
        let gate = Arc::new(Gate {
            actions,
            capture: Mutex::new(capture),
            inspector: inspector.map(Arc::new),
            paths: Paths::new(dialer),
            pipes: Pipes::default(),
            slots: Arc::new(Semaphore::new(MAX_CONNECTIONS)),
            streams: Arc::new(Semaphore::new(MAX_STREAMS)),
            ended: has_ended,
        });
        let mut tasks = JoinSet::new();
        tasks.spawn(dns::serve_datagrams(gate.clone(), tokio::net::UdpSocket::from_std(sockets.dns)?));
        tasks.spawn(gate.clone().accept(sockets.dns_stream, dns::serve_stream)?);
        for watcher in [sockets.tcp_refusals, sockets.udp_refusals] {
            tasks.spawn(refused::record(gate.clone(), proxenos_sandbox::watch(watcher)?));
        }
        for listener in sockets.captured {
            tasks.spawn(gate.clone().accept(listener, connection::serve)?);
        }
        let inside = Arc::new(sockets.inside);
        for Published { ports, listener } in published {
            let inside = inside.clone();
            tasks.spawn(
                gate.clone().accept(listener, move |gate, client| {
                    publish::serve(gate, client, ports, inside.clone())
                })?,
            );
        }
        Ok(EgressGate { tasks, ended })
    }

    /// Once the program has ended, deals with what it left in the sockets.
    pub async fn finish(mut self) {
        self.ended.send_replace(true);
        let _ =
            tokio::time::timeout(FLUSH_TIMEOUT, async { while self.tasks.join_next().await.is_some() {} })
                .await;
        self.tasks.shutdown().await;
    }
}

impl Gate {
    /// Serves each connection to `listener`, until the program has ended and none is left.
    fn accept<S, F>(
        self: Arc<Gate>,
        listener: net::TcpListener,
        serve: S,
    ) -> io::Result<impl Future<Output = ()>>
    where
        S: Fn(Arc<Gate>, TcpStream) -> F,
        F: Future<Output = ()> + Send + 'static,
    {
        let listener = TcpListener::from_std(listener)?;
        Ok(async move {
            let mut connections = JoinSet::new();
            let admit = |connections: &mut JoinSet<()>, client: TcpStream| {
                let Ok(slot) = self.slots.clone().try_acquire_owned() else {
                    return drop(connections.spawn(connection::turn_away(self.clone(), &client)));
                };
                let served = serve(self.clone(), client);
                connections.spawn(async move {
                    served.await;
                    drop(slot);
                });
            };
            let mut ended = std::pin::pin!(self.program_ended());
            loop {
                tokio::select! {
                    client = front::accept(&listener) => admit(&mut connections, client),
                    Some(_) = connections.join_next() => {}
                    () = &mut ended => break,
                }
            }
            // The runtime may not have heard of the last arrivals yet, so ask the kernel itself.
            let flags = rustix::net::SocketFlags::CLOEXEC | rustix::net::SocketFlags::NONBLOCK;
            while let Ok(client) = rustix::net::accept_with(&listener, flags) {
                TcpStream::from_std(client.into())
                    .into_iter()
                    .for_each(|client| admit(&mut connections, client));
            }
            connections.join_all().await;
        })
    }

    async fn program_ended(&self) {
        let _ = self.ended.clone().wait_for(|ended| *ended).await;
    }

    fn capture(&self) -> MutexGuard<'_, Capture> {
        locked(&self.capture)
    }
}
