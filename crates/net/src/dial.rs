//! Finds the way to a target, and connects along exactly that way.

use std::io;
use std::net::{IpAddr, SocketAddr};
use std::time::Duration;

use proxenos_proto::host::{Host, Target};
use proxenos_proto::reason::Because;
use proxenos_proto::socks::Socks5;
use proxenos_proto::{Reason, Result};
use tokio::net::TcpStream;
use tokio::task::JoinSet;
use tokio::time::timeout;

use crate::proxy::{Proxies, Proxy};
use crate::socks;

const CONNECT_TIMEOUT: Duration = Duration::from_secs(30);
/// How long one address has before the next is tried beside it (RFC 8305).
const HEAD_START: Duration = Duration::from_millis(250);
/// Behind a proxy, the host often cannot resolve outside names at all.
const PROXIED_LOOKUP_TIMEOUT: Duration = Duration::from_secs(1);
const MAX_ADDRESSES: usize = 16;

/// Locates targets, with the host's proxy settings.
pub struct Dialer {
    proxies: Proxies,
    socks5: Box<dyn Fn() -> Result<Option<Socks5>> + Send + Sync>,
}

/// The way to one target. Check its addresses, then connect: no name is resolved a second time.
#[derive(Debug, Clone)]
pub struct Path {
    /// What is dialled.
    pub target: Target,
    /// Where it leads. Empty only if a proxy is left to resolve the name.
    pub addresses: Vec<IpAddr>,
    /// The proxy to go through.
    pub proxy: Option<Proxy>,
}

impl Dialer {
    /// Takes `HTTPS_PROXY`, `HTTP_PROXY`, `ALL_PROXY` and `NO_PROXY`, in either case, from `variable`.
    pub fn new(variable: impl Fn(&str) -> Option<String>) -> Dialer {
        Dialer { proxies: Proxies::new(variable), socks5: Box::new(|| Ok(None)) }
    }

    /// Has each connection of an [`Upstream`](crate::Upstream) go through the proxy that `setting` names at
    /// that moment, loopback included. If that fails, or `setting` does, nothing else is tried.
    pub fn through(self, setting: impl Fn() -> Result<Option<Socks5>> + Send + Sync + 'static) -> Dialer {
        Dialer { socks5: Box::new(setting), ..self }
    }

    pub(crate) async fn connect(&self, target: &Target) -> Result<TcpStream> {
        let Some(socks5) = (self.socks5)()? else { return self.locate(target).await?.connect().await };
        let failure = format!("cannot reach {target} through the SOCKS5 proxy {}", socks5.proxy);
        in_time(socks::tunnel(&socks5, target)).await.because(Reason::ProxyFailed, failure)
    }

    /// Finds the way to `target`. If it is a name, this asks the host's resolver.
    pub async fn locate(&self, target: &Target) -> Result<Path> {
        let proxy = self.proxies.for_target(target)?;
        let addresses = match proxy {
            None => resolve(&target.host)
                .await
                .because(Reason::UpstreamUnreachable, format_args!("cannot resolve {}", target.host))?,
            Some(_) => timeout(PROXIED_LOOKUP_TIMEOUT, resolve(&target.host))
                .await
                .ok()
                .and_then(Result::ok)
                .unwrap_or_default(),
        };
        Ok(Path { target: target.clone(), addresses, proxy })
    }
}

impl Path {
    /// Opens a byte stream to the target.
    pub async fn connect(&self) -> Result<TcpStream> {
        match &self.proxy {
            Some(proxy) => in_time(proxy.tunnel(&self.target))
                .await
                .because(Reason::ProxyFailed, format_args!("cannot reach {} through {proxy}", self.target)),
            None => in_time(connect_any(&self.addresses, self.target.port))
                .await
                .because(Reason::UpstreamUnreachable, format_args!("cannot reach {}", self.target)),
        }
    }

    /// Opens a stream for plain HTTP. Most proxies will not tunnel to port 80; the stream then ends
    /// at the proxy, which is returned with it, and takes requests by their whole URL.
    pub async fn connect_for_http(&self) -> Result<(TcpStream, Option<&Proxy>)> {
        match (self.connect().await, &self.proxy) {
            (Err(refusal), Some(proxy)) => {
                Ok((in_time(proxy.connect()).await.map_err(|_| refusal)?, Some(proxy)))
            }
            (outcome, _) => Ok((outcome?, None)),
        }
    }
}

async fn in_time<T>(attempt: impl Future<Output = io::Result<T>>) -> io::Result<T> {
    timeout(CONNECT_TIMEOUT, attempt).await?
}

pub(crate) async fn resolve(host: &Host) -> io::Result<Vec<IpAddr>> {
    let name = match host {
        Host::Ip(address) => return Ok(vec![*address]),
        Host::Name(name) => name.as_str(),
    };
    let found = tokio::net::lookup_host((name, 0)).await?;
    Ok(found.map(|address| address.ip().to_canonical()).take(MAX_ADDRESSES).collect())
}

pub(crate) async fn connect_any(addresses: &[IpAddr], port: u16) -> io::Result<TcpStream> {
    let connect = async move |address| {
        let stream = TcpStream::connect(SocketAddr::new(address, port)).await?;
        stream.set_nodelay(true)?;
        Ok(stream)
    };
    if let [only] = addresses {
        return connect(*only).await;
    }
    let mut waiting = addresses.iter();
    let mut attempts = JoinSet::new();
    let mut failure = io::ErrorKind::AddrNotAvailable.into();
    loop {
        if let Some(&address) = waiting.next() {
            attempts.spawn(async move { connect(address).await });
        }
        match timeout(HEAD_START, attempts.join_next()).await {
            Ok(Some(attempt)) => match attempt? {
                Ok(stream) => return Ok(stream),
                Err(error) => failure = error,
            },
            Ok(None) => return Err(failure),
            Err(_still_trying) => {}
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn a_dead_address_falls_through_to_the_next() {
        let server = tokio::net::TcpListener::bind("127.0.0.3:0").await.unwrap();
        let port = server.local_addr().unwrap().port();
        let [dead, live] = ["127.0.0.2", "127.0.0.3"].map(|address| address.parse().unwrap());
        assert_eq!(connect_any(&[dead, live], port).await.unwrap().peer_addr().unwrap().ip(), live);
        assert_eq!(
            connect_any(&[dead, dead], port).await.unwrap_err().kind(),
            io::ErrorKind::ConnectionRefused
        );
    }
}
