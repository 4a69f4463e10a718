//! The way to the user's ssh-agent (draft-ietf-sshm-ssh-agent). Only listing keys and signing pass.

use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use data_encoding::BASE64_NOPAD;
use proxenos_action::{Action, Actions, Attempt, ListKeys, Permit, Sign};
use proxenos_proto::{Because, Reason, Result};
use sha2::{Digest, Sha256};
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream, UnixStream};
use tokio::task::JoinSet;

/// The host's variable, and the program's.
pub(crate) const VARIABLE: &str = "SSH_AUTH_SOCK";
/// Where the init listens for the gate. Every backend has scratch there.
pub(super) const SOCKET: &str = "/dev/shm/ssh-agent";

/// OpenSSH's own bound.
const MAX_MESSAGE_BYTES: u32 = 256 << 10;
const MAX_CLIENTS: usize = 32;
const MAX_NAME_CHARACTERS: usize = 64;

const FAILURE: u8 = 5;
const REQUEST_IDENTITIES: u8 = 11;
const SIGN_REQUEST: u8 = 13;
const EXTENSION: u8 = 27;
/// RFC 4252, section 7.
const USERAUTH_REQUEST: u8 = 50;

/// Serves `listener`, for the agent at the host's path `agent`.
pub(super) fn serve(
    listener: std::net::TcpListener,
    actions: Arc<Actions>,
    agent: PathBuf,
) -> io::Result<impl Future<Output = ()>> {
    let listener = TcpListener::from_std(listener)?;
    Ok(async move {
        let mut clients = JoinSet::new();
        loop {
            tokio::select! {
                accepted = listener.accept(), if clients.len() < MAX_CLIENTS => match accepted {
                    Ok((client, _)) => _ = clients.spawn(attend(client, actions.clone(), agent.clone())),
                    // Out of descriptors, most likely.
                    Err(_) => tokio::time::sleep(Duration::from_millis(50)).await,
                },
                Some(_) = clients.join_next() => {}
            }
        }
    })
}

async fn attend(mut client: TcpStream, actions: Arc<Actions>, agent: PathBuf) -> io::Result<()> {
    loop {
        let request = receive(&mut client).await?;
        let answer = match (request.first().copied(), signature(&request)) {
            (Some(REQUEST_IDENTITIES), _) => pass(&actions, ListKeys {}, &agent, &[REQUEST_IDENTITIES]).await,
            (_, Some(sign)) => pass(&actions, sign, &agent, &request).await,
            // Every `ssh` offers one, and does without.
            (Some(EXTENSION), _) => Err(Reason::SshRequestRefused.into()),
            (request, _) => {
                let attempt = Attempt::SshAgent { request: request.unwrap_or_default() };
                Err(actions.refuse(attempt, Reason::SshRequestRefused).await)
            }
        };
        send(&mut client, &answer.unwrap_or_else(|_| vec![FAILURE])).await?;
    }
}

async fn pass<A: Action>(actions: &Actions, action: A, agent: &Path, request: &[u8]) -> Result<Vec<u8>> {
    let permit = actions.admit(action).await?;
    match ask(&permit, agent, request)
        .await
        .because(Reason::UpstreamUnreachable, "cannot reach your ssh-agent")
    {
        Ok(answer) => Ok(answer),
        Err(error) => Err(actions.refuse(permit.attempt(), error).await),
    }
}

async fn ask<A>(_: &Permit<A>, agent: &Path, request: &[u8]) -> io::Result<Vec<u8>> {
    let mut agent = UnixStream::connect(agent).await?;
    send(&mut agent, request).await?;
    receive(&mut agent).await
}

async fn receive(stream: &mut (impl AsyncRead + Unpin)) -> io::Result<Vec<u8>> {
    let length = stream.read_u32().await?;
    if length > MAX_MESSAGE_BYTES {
        return Err(io::ErrorKind::InvalidData.into());
    }
    let mut message = vec![0; length as usize];
    stream.read_exact(&mut message).await.map(|_| message)
}

async fn send(stream: &mut (impl AsyncWrite + Unpin), message: &[u8]) -> io::Result<()> {
    stream.write_all(&[&(message.len() as u32).to_be_bytes(), message].concat()).await
}

/// What `request` asks to have signed, if it is a well-formed request for that.
fn signature(request: &[u8]) -> Option<Sign> {
    let mut rest = request.strip_prefix(&[SIGN_REQUEST])?;
    let (key, data) = (string(&mut rest)?, string(&mut rest)?);
    let name = |bytes: &[u8]| String::from_utf8_lossy(bytes).chars().take(MAX_NAME_CHARACTERS).collect();
    let user = |mut data: &[u8]| {
        string(&mut data)?;
        string(&mut data.strip_prefix(&[USERAUTH_REQUEST])?).map(name)
    };
    Some(Sign {
        key: format!("SHA256:{}", BASE64_NOPAD.encode(&Sha256::digest(key))),
        user: user(data),
        namespace: data.strip_prefix(b"SSHSIG").and_then(|mut rest| string(&mut rest)).map(name),
    })
}

fn string<'a>(bytes: &mut &'a [u8]) -> Option<&'a [u8]> {
    let length = u32::from_be_bytes(bytes.split_off(..4)?.try_into().ok()?);
    bytes.split_off(..length as usize)
}
