//! The sandbox's resolver. It answers from the policy alone, and never asks anyone.

use std::net::SocketAddr;
use std::sync::Arc;

use proxenos_action::{Attempt, Protocol};
use proxenos_proto::Reason;
use proxenos_proto::host::Domain;
use rustix::net::RecvFlags;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpStream, UdpSocket};

use super::Gate;
use super::question::Question;

const MAX_QUESTION_BYTES: usize = 1232;

pub(super) async fn serve_datagrams(gate: Arc<Gate>, socket: UdpSocket) {
    let mut buffer = [0; MAX_QUESTION_BYTES];
    let mut ended = std::pin::pin!(gate.program_ended());
    loop {
        let (length, client): (usize, SocketAddr) = tokio::select! {
            received = socket.recv_from(&mut buffer) => match received {
                Ok(received) => received,
                Err(_) => continue,
            },
            () = &mut ended => break,
        };
        if let Some(answer) = answer(&gate, &buffer[..length]).await {
            let _ = socket.send_to(&answer, client).await;
        }
    }
    // Questions whose asker did not wait still belong in the journal.
    while let Ok((length, _)) = rustix::net::recv(&socket, &mut buffer, RecvFlags::empty()) {
        answer(&gate, &buffer[..length]).await;
    }
}

pub(super) async fn serve_stream(gate: Arc<Gate>, mut client: TcpStream) {
    let mut buffer = [0; MAX_QUESTION_BYTES];
    let mut exchange = async || {
        let question = buffer.get_mut(..client.read_u16().await.ok()?.into())?;
        client.read_exact(question).await.ok()?;
        let answer = answer(&gate, question).await?;
        client.write_all(&[&u16::try_from(answer.len()).ok()?.to_be_bytes()[..], &answer].concat()).await.ok()
    };
    while exchange().await.is_some() {}
}

async fn answer(gate: &Gate, message: &[u8]) -> Option<Vec<u8>> {
    let question = Question::parse(message)?;
    let address = question.host.parse::<Domain>().or(Err(Reason::HostNotAllowed)).and_then(|name| {
        // Inside, `localhost` is the sandbox itself, whatever the policy says.
        if name.as_str() != "localhost" {
            gate.actions.policy().sandbox.network.knows(&name)?;
        }
        gate.capture().address_of(&name)
    });
    // Servers look up the name of each client, which is no attempt to reach anything.
    if let Err(reason) = address
        && !question.is_reverse()
    {
        let attempt = Attempt::Network { host: question.host.clone(), port: None, protocol: Protocol::Dns };
        gate.actions.refuse(attempt, reason).await;
    }
    question.reply(address.ok())
}
