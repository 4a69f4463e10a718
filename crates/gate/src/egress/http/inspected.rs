//! The start of a connection to an inspected host, where the gate takes the server's place in TLS.

use std::os::fd::AsFd;
use std::sync::Arc;

use proxenos_proto::host::{Host, Target};
use proxenos_proto::{Error, Reason};
use rustls::server::{Acceptor, ClientHello};
use tokio::net::TcpStream;
use tokio_rustls::LazyConfigAcceptor;

use super::{Session, Tls, Version};
use crate::egress::{Gate, hello, tunnel};

/// The type of the TLS record that a hello is in. No HTTP request starts so.
const HANDSHAKE: u8 = 22;

pub(in crate::egress) async fn serve(gate: Arc<Gate>, client: TcpStream, target: Target) {
    let Some(inspector) = gate.inspector.clone() else {
        gate.refuse(&target, Reason::NotEnforceable).await;
        return tunnel::reset(&client);
    };
    let mut first = [0];
    let (Ok(1), Ok(twin)) = (client.peek(&mut first).await, client.as_fd().try_clone_to_owned()) else {
        return;
    };
    let _ = client.set_nodelay(true);
    let mut session = Session::new(gate.clone(), target.clone(), Some(inspector.clone()));
    let is_tls = match target.port {
        80 => false,
        443 if !target.host.is_loopback() => true,
        _ => first == [HANDSHAKE],
    };
    if !is_tls {
        return session.serve(client, twin).await;
    }

    let mut acceptor = LazyConfigAcceptor::new(Acceptor::default(), client);
    let Ok(handshake) = (&mut acceptor).await else {
        gate.refuse(&target, Reason::SniMismatch).await;
        return;
    };
    let Some(name) = name_in(&handshake.client_hello(), &target) else {
        gate.refuse(&target, Reason::SniMismatch).await;
        return hello::deny(handshake.io).await;
    };
    // The server chooses first, so that both sides speak one version and nothing has to be translated.
    let offered = versions_in(&handshake.client_hello());
    let version = match session.dial(Some((&name, &offered))).await {
        Ok(server) => session.server.get_mut().insert(server).version(),
        Err(error) => {
            session.failure = Some(error).into();
            offered[offered.len() - 1]
        }
    };
    session.tls = Some(Tls { name, version });
    let protocol = is_offered(version, &handshake.client_hello()).then(|| version.protocol());
    let config = match inspector.authority().impersonate(&target.host, protocol) {
        Ok(config) => config,
        Err(error) => return drop(gate.refuse(&target, error).await),
    };
    match handshake.into_stream(config).await {
        Ok(client) => session.serve(client, twin).await,
        Err(error) => drop(gate.refuse(&target, distrust(&error)).await),
    }
}

/// The name that the server must prove, if the hello is for `target`. A hello names no address.
fn name_in(hello: &ClientHello, target: &Target) -> Option<Host> {
    match (hello.server_name(), &target.host) {
        (Some(name), host) => name.parse().ok().filter(|name| name == host),
        (None, Host::Ip(_)) => Some(target.host.clone()),
        (None, host) => host.is_loopback().then_some(Host::Ip(std::net::Ipv4Addr::LOCALHOST.into())),
    }
}

/// Never empty: a client that offers neither is taken to speak HTTP/1.
fn versions_in(hello: &ClientHello) -> Vec<Version> {
    let mut offered = vec![Version::Http2, Version::Http1];
    offered.retain(|version| is_offered(*version, hello));
    if offered.is_empty() { vec![Version::Http1] } else { offered }
}

fn is_offered(version: Version, hello: &ClientHello) -> bool {
    hello.alpn().into_iter().flatten().any(|name| name == version.protocol())
}

fn distrust(error: &std::io::Error) -> Error {
    Reason::InspectionRejected.error(format!("the program broke off TLS with the gate: {error}"))
}
