//! The console: a home's runs, spending, approvals, tasks, peers and journals, as pages on a loopback port.
//!
//! Each page reads a bounded number of rows. What must read them all is worked out in the background.
#![cfg(target_os = "linux")]

mod answer;
mod background;
mod door;
mod form;
mod home;
mod pages;
mod proof;
mod routes;
mod visit;

use std::convert::Infallible;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::{Duration, Instant};

use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper_util::rt::{TokioIo, TokioTimer};
use proxenos_net::off_thread;
use proxenos_proto::name::Name;
use proxenos_proto::{Because, Error, Reason, Result};
use proxenos_store::Store;
use proxenos_store::settings::Switch;
use tokio::net::{TcpListener, TcpStream};
use tokio::task::JoinSet;
use tokio::time::sleep;

use crate::door::Door;
use crate::home::Home;

/// Further connections wait in the listener's queue.
const MAX_CONNECTIONS: usize = 128;
/// A browser sends the cookies of every other server on loopback too.
const MAX_HEAD_BYTES: usize = 64 << 10;
/// For a request's head. It is also how long an idle connection is kept.
const HEAD_TIME: Duration = Duration::from_secs(10);
const UPKEEP: Duration = Duration::from_secs(1);

/// A console that has its port.
pub struct Console {
    listener: TcpListener,
    door: Arc<Door>,
    home: Arc<Home>,
}

/// Gives out addresses that lead into a console.
pub struct Tickets(Arc<Door>);

impl Console {
    /// Takes `address`, which must be on loopback. Pages of one identity start with `usual`, or else the first.
    pub async fn bind(store: Store, address: SocketAddr, usual: Option<Name>) -> Result<Console> {
        if !address.ip().is_loopback() {
            let error =
                Reason::Usage.error(format!("the console listens only on loopback, and not on {address}"));
            return Err(error.hint("From another machine, forward the port: ssh -L PORT:127.0.0.1:PORT HOST"));
        }
        check_is_on(&store)?;
        let bound =
            TcpListener::bind(address).await.and_then(|listener| Ok((listener.local_addr()?, listener)));
        let (address, listener) = bound
            .because(Reason::PortUnavailable, format_args!("the console cannot listen on {address}"))
            .map_err(|error| error.hint("Free the port, or leave out --listen to take any."))?;
        Ok(Console { listener, door: Door::new(address)?.into(), home: Home::new(store, usual).into() })
    }

    /// The source of its addresses.
    pub fn tickets(&self) -> Tickets {
        Tickets(self.door.clone())
    }

    /// Serves until the settings turn it off.
    pub async fn serve(self) -> Error {
        tokio::select! {
            never = self.accept() => match never {},
            error = self.keep_up() => error,
        }
    }

    async fn accept(&self) -> Infallible {
        let mut connections = JoinSet::new();
        loop {
            tokio::select! {
                Some(_) = connections.join_next() => {}
                accepted = self.listener.accept(), if connections.len() < MAX_CONNECTIONS => match accepted {
                    Ok((stream, _)) => drop(connections.spawn(attend(self.door.clone(), self.home.clone(), stream))),
                    Err(_) => sleep(UPKEEP).await,
                }
            }
        }
    }

    /// A run whose supervisor was killed must not be shown as running for ever.
    async fn keep_up(&self) -> Error {
        loop {
            sleep(UPKEEP).await;
            let store = self.home.store.clone();
            let round =
                move || check_is_on(&store).and_then(|()| proxenos_action::record_abandoned_runs(&store));
            // The pages report a store that fails.
            if let Err(error @ Error { reason: Reason::ConsoleOff, .. }) = off_thread(round).await {
                return error;
            }
        }
    }
}

impl Tickets {
    /// An address that works once, in place of any that is still unused.
    pub fn issue(&self) -> Result<String> {
        self.0.issue(Instant::now())
    }
}

async fn attend(door: Arc<Door>, home: Arc<Home>, stream: TcpStream) {
    let _ = stream.set_nodelay(true);
    let service =
        service_fn(|request| async { Ok::<_, Infallible>(routes::respond(&door, &home, request).await) });
    let mut http = http1::Builder::new();
    http.timer(TokioTimer::new()).header_read_timeout(HEAD_TIME).max_buf_size(MAX_HEAD_BYTES);
    let _ = http.serve_connection(TokioIo::new(stream), service).await;
}

fn check_is_on(store: &Store) -> Result<()> {
    if store.settings(&Name::default())?.console == Switch::On {
        Ok(())
    } else {
        Err(Reason::ConsoleOff.into())
    }
}
