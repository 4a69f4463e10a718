//! Published ports: connections from the host's loopback to a server inside.

use std::net::{Ipv4Addr, Ipv6Addr, TcpListener};
use std::sync::Arc;

use proxenos_action::{Inbound, Permit};
use proxenos_policy::Publish;
use proxenos_proto::reason::Because;
use proxenos_proto::{Reason, Result};
use proxenos_sandbox::Inside;
use tokio::net::TcpStream;

use super::{Gate, tunnel};

/// A port of the host's loopback that is held for a run.
pub struct Published {
    pub(super) ports: Publish,
    pub(super) listener: TcpListener,
}

impl Published {
    /// Takes the host's port.
    pub fn bind(ports: Publish) -> Result<Published> {
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, ports.host))
            .and_then(|listener| listener.set_nonblocking(true).map(|()| listener))
            .because(Reason::PortUnavailable, format_args!("cannot listen on 127.0.0.1:{}", ports.host))?;
        Ok(Published { ports, listener })
    }
}

pub(super) async fn serve(gate: Arc<Gate>, client: TcpStream, ports: Publish, inside: Arc<Inside>) {
    let connected = async { connect(gate.actions.admit(Inbound(ports)).await.ok()?, &inside).await };
    match connected.await {
        Some(server) => {
            let _ = (client.set_nodelay(true), server.set_nodelay(true));
            tunnel::relay(&gate, &server, &client).await;
        }
        None => tunnel::reset(&client),
    }
}

async fn connect(permit: Permit<Inbound>, inside: &Inside) -> Option<TcpStream> {
    let port = permit.0.inside;
    match inside.connect((Ipv4Addr::LOCALHOST, port).into()).await {
        Ok(server) => Some(server),
        Err(_) => inside.connect((Ipv6Addr::LOCALHOST, port).into()).await.ok(),
    }
}
