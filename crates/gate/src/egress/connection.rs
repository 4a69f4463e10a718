//! One captured connection: check that it is what it claims, get a permit, dial, relay.

use std::collections::HashMap;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use proxenos_action::{Attempt, Connect, Lookup, Permit, Protocol};
use proxenos_net::{Dialer, Path};
use proxenos_proto::host::{Host, Target};
use proxenos_proto::{Error, Reason, Result};
use tokio::io::AsyncWriteExt;
use tokio::net::TcpStream;
use tokio::sync::OnceCell;

use super::{Gate, hello, http, locked, tunnel};

/// How long a look-up on the host is reused.
const PATH_LIFETIME: Duration = Duration::from_secs(30);

pub(super) async fn serve(gate: Arc<Gate>, mut client: TcpStream) {
    let Ok(address) = client.local_addr() else { return };
    let target = gate.capture().target_at(address);
    if let Err(reason) = gate.actions.policy().sandbox.network.route(&target) {
        gate.refuse(&target, reason).await;
        return tunnel::reset(&client);
    }
    if gate.actions.policy().inspects(&target) {
        return http::serve_inspected(gate, client, target).await;
    }
    // Many names share one server, so what the server reads as the name must be the name that was allowed.
    let opening = match (&target.host, target.port) {
        (host, _) if host.is_loopback() => Vec::new(),
        (Host::Name(_), 80) => return http::serve(gate, client, target).await,
        (Host::Name(name), 443) => match hello::read(&mut client).await {
            Some(hello) if hello.server_name.as_ref() == Some(name) => hello.bytes,
            Some(_) => {
                gate.refuse(&target, Reason::SniMismatch).await;
                return hello::deny(client).await;
            }
            None => return,
        },
        _ => Vec::new(),
    };
    let Ok(permit) = gate.permit(&target).await else { return tunnel::reset(&client) };
    match dial(&permit, &opening).await {
        Ok(server) => tunnel::relay(&gate, &client, &server).await,
        Err(error) => {
            gate.refuse(&target, error).await;
            tunnel::reset(&client);
        }
    }
}

/// Resets a connection that there is no room for, and returns the recording of that.
pub(super) fn turn_away(gate: Arc<Gate>, client: &TcpStream) -> impl Future<Output = ()> + use<> {
    tunnel::reset(client);
    let target = client.local_addr().map(|address| gate.capture().target_at(address));
    async move {
        if let Ok(target) = target {
            gate.refuse(&target, Reason::GateFull).await;
        }
    }
}

async fn dial(permit: &Permit<Connect>, opening: &[u8]) -> Result<TcpStream> {
    let mut server = permit.path.connect().await?;
    server.write_all(opening).await.or(Err(Reason::UpstreamUnreachable))?;
    Ok(server)
}

impl Gate {
    /// Finds where `target` leads, and asks to connect there.
    pub(super) async fn permit(&self, target: &Target) -> Result<Permit<Connect>> {
        let dial = self.actions.policy().sandbox.network.route(target)?.dial;
        let consent = tokio::select! {
            biased;
            consent = self.actions.consent(target) => consent?,
            () = self.program_ended() => return Err(self.refuse(target, Reason::HostNotAllowed).await),
        };
        let path = match dial.host {
            Host::Ip(_) => self.locate(target, &dial).await?,
            Host::Name(_) => {
                let look_up = async || {
                    let permit = self
                        .actions
                        .admit(Lookup { target: target.clone(), consent: consent.clone() })
                        .await?;
                    self.locate(&permit.target, &dial).await
                };
                self.paths.recent(target).get_or_try_init(look_up).await?.clone()
            }
        };
        self.actions.admit(Connect { target: target.clone(), path, consent }).await
    }

    /// Records that a connection to `target` was refused, or failed.
    pub(super) async fn refuse(&self, target: &Target, cause: impl Into<Error>) -> Error {
        self.actions.refuse(Attempt::network(target, Protocol::Tcp), cause).await
    }

    async fn locate(&self, target: &Target, dial: &Target) -> Result<Path> {
        match self.paths.dialer.locate(dial).await {
            Ok(path) => Ok(path),
            Err(error) => Err(self.refuse(target, error).await),
        }
    }
}

/// The dialer, and what it found lately. Connections that arrive together share one look-up.
pub(super) struct Paths {
    dialer: Arc<Dialer>,
    found: Mutex<Found>,
}

struct Found {
    since: Instant,
    paths: HashMap<Target, Arc<OnceCell<Path>>>,
}

impl Paths {
    pub fn new(dialer: Arc<Dialer>) -> Paths {
        Paths { dialer, found: Mutex::new(Found { since: Instant::now(), paths: HashMap::new() }) }
    }

    fn recent(&self, target: &Target) -> Arc<OnceCell<Path>> {
        let mut found = locked(&self.found);
        if found.since.elapsed() > PATH_LIFETIME {
            *found = Found { since: Instant::now(), paths: HashMap::new() };
        }
        found.paths.entry(target.clone()).or_default().clone()
    }
}
