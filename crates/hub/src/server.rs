//! A hub from its settings to its end.

use std::net::SocketAddr;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use proxenos_proto::identity::AgentId;
use proxenos_proto::url::Url;
use proxenos_proto::{Because, Error, Reason, Result};
use tokio::net::{TcpListener, TcpSocket};
use tokio_rustls::TlsAcceptor;

use crate::db::{Database, Listener, Location};
use crate::http::{self, Service};
use crate::identity::{KeyFile, Keys};
use crate::limits::{DEFAULT_MAX_MEMBERS, DEFAULT_MAX_STORAGE_MB};
use crate::sweep;
use crate::tables::membership::Door;
use crate::tables::totals::Capacity;

/// After a restart, every member comes back at once.
const BACKLOG: u32 = 4096;

/// How to serve a hub.
#[derive(Clone)]
pub struct Settings {
    /// Where to listen. Port 0 takes a free one.
    pub listen: SocketAddr,
    /// Where to answer probes and show metrics.
    pub admin_listen: Option<SocketAddr>,
    /// Whether anyone may join.
    pub open: bool,
    /// Where its state is.
    pub database: Location,
    /// Its key, or the seed of all its keys. It is made for a new hub.
    pub key_file: PathBuf,
    /// Without these, it speaks plain HTTP.
    pub tls: Option<TlsFiles>,
    /// The bound on all that it stores, in MiB.
    pub max_storage_mb: u64,
    /// From this many members on, an open hub waits for its operator as a closed one does.
    pub max_members: u64,
    /// Is told of the hub's own trouble. It never gets anything from a request.
    pub report: fn(&Error),
}

/// PEM files.
#[derive(Debug, Clone)]
pub struct TlsFiles {
    /// The certificate, and then its chain.
    pub certificates: PathBuf,
    /// Its private key.
    pub key: PathBuf,
}

/// A hub that is ready to serve. Connections queue up until it does.
pub struct Hub {
    service: Arc<Service>,
    changes: Listener,
    socket: TcpListener,
    admin: Option<(TcpListener, SocketAddr)>,
    tls: Option<TlsAcceptor>,
    url: Url,
}

impl Settings {
    /// A closed hub that keeps its database and key in `home`.
    pub fn new(home: &Path, listen: SocketAddr) -> Settings {
        Settings {
            listen,
            admin_listen: None,
            open: false,
            database: Location::in_home(home),
            key_file: KeyFile::path_in(home),
            tls: None,
            max_storage_mb: DEFAULT_MAX_STORAGE_MB,
            max_members: DEFAULT_MAX_MEMBERS,
            report: |_| {},
        }
    }
}

impl Hub {
    /// Takes the address, and opens or makes the database and the key.
    pub async fn bind(settings: Settings) -> Result<Hub> {
        let Settings {
            listen,
            admin_listen,
            open,
            database,
            key_file,
            tls,
            max_storage_mb,
            max_members,
            report,
        } = settings;
        let tls = tls.as_ref().map(http::tls_acceptor).transpose()?;
        let (socket, address) = bind(listen, "--listen")?;
        let admin = admin_listen.map(|address| bind(address, "--admin-listen")).transpose()?;
        let scheme = if tls.is_some() { "https" } else { "http" };
        let url = format!("{scheme}://{address}").parse().because(Reason::Usage, "--listen")?;

        let (database, changes) = Database::serve(&database).await?;
        let keys = Keys::establish(&database, key_file).await?;
        let door =
            Door { is_open: open, max_members, capacity: Capacity(max_storage_mb.saturating_mul(1 << 20)) };
        Ok(Hub {
            service: Arc::new(Service::new(database, keys, door, report)),
            changes,
            socket,
            admin,
            tls,
            url,
        })
    }

    /// Its id.
    pub fn id(&self) -> AgentId {
        self.service.id
    }

    /// Where it listens.
    pub fn url(&self) -> &Url {
        &self.url
    }

    /// Where it answers probes.
    pub fn admin_address(&self) -> Option<SocketAddr> {
        self.admin.as_ref().map(|&(_, address)| address)
    }

    /// Serves until `stop` is ready, and then answers the requests that are under way.
    pub async fn serve(self, stop: impl Future<Output = ()>) {
        let Hub { service, changes, socket, admin, tls, .. } = self;
        tokio::select! {
            () = http::serve(socket, tls, &service, stop) => {}
            never = http::serve_admin(admin.map(|(socket, _)| socket), &service) => match never {},
            never = service.keys.follow(&service.database, service.report) => match never {},
            never = http::federate(&service) => match never {},
            never = changes => match never {},
            never = sweep::forever(&service.database, service.report) => match never {},
        }
    }
}

pub(crate) fn bind(address: SocketAddr, flag: &str) -> Result<(TcpListener, SocketAddr)> {
    listen(address)
        .because(Reason::PortUnavailable, format_args!("cannot listen on {address}"))
        .map_err(|error| error.hint(format!("Free the port, or choose another with `{flag}`.")))
}

fn listen(address: SocketAddr) -> std::io::Result<(TcpListener, SocketAddr)> {
    let socket = if address.is_ipv4() { TcpSocket::new_v4() } else { TcpSocket::new_v6() }?;
    socket.set_reuseaddr(true)?;
    socket.bind(address)?;
    let address = socket.local_addr()?;
    Ok((socket.listen(BACKLOG)?, address))
}
