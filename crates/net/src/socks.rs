//! Tunnels through a SOCKS5 proxy (RFC 1928). Names go to the proxy as they are, so none is resolved here.

use std::io;
use std::net::IpAddr;

use proxenos_proto::host::{Host, Target};
use proxenos_proto::socks::Socks5;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;

use crate::dial::{connect_any, resolve};

const VERSION: u8 = 5;
const NO_LOGIN: u8 = 0;
const PASSWORD: u8 = 2;
/// Of the exchange in RFC 1929.
const PASSWORD_VERSION: u8 = 1;
const CONNECT: u8 = 1;
const IPV4: u8 = 1;
const NAME: u8 = 3;
const IPV6: u8 = 4;

pub async fn tunnel(Socks5 { proxy, login }: &Socks5, target: &Target) -> io::Result<TcpStream> {
    let mut stream = connect_any(&resolve(&proxy.host).await?, proxy.port).await?;
    // Only one method is offered, since Tor keeps circuits apart by the login.
    let method = if login.is_some() { PASSWORD } else { NO_LOGIN };
    match ask(&mut stream, &[VERSION, 1, method]).await? {
        [VERSION, chosen] if chosen == method => {}
        [VERSION, _] if login.is_some() => return Err(io::Error::other("it takes no user and password")),
        [VERSION, _] => return Err(io::Error::other("it wants a user and password")),
        _ => return Err(not_socks()),
    }
    if let Some((user, password)) = login {
        let request = [vec![PASSWORD_VERSION], counted(user)?, counted(password)?].concat();
        if !matches!(ask(&mut stream, &request).await?, [_, 0]) {
            return Err(io::Error::other("it refused the user and password"));
        }
    }
    let (kind, address) = match &target.host {
        Host::Ip(IpAddr::V4(address)) => (IPV4, address.octets().into()),
        Host::Ip(IpAddr::V6(address)) => (IPV6, address.octets().into()),
        Host::Name(name) => (NAME, counted(name.as_str())?),
    };
    let request = [&[VERSION, CONNECT, 0, kind][..], &address, &target.port.to_be_bytes()].concat();
    // The answer ends with the address and port that the proxy bound, which must not be taken for data.
    let bound = match ask(&mut stream, &request).await? {
        [VERSION, 0, _, IPV4] => 4,
        [VERSION, 0, _, IPV6] => 16,
        [VERSION, 0, _, NAME] => stream.read_u8().await?.into(),
        [VERSION, code @ 1..=u8::MAX, ..] => return Err(refusal(code)),
        _ => return Err(not_socks()),
    };
    stream.read_exact(&mut vec![0; bound + 2]).await?;
    Ok(stream)
}

async fn ask<const N: usize>(stream: &mut TcpStream, request: &[u8]) -> io::Result<[u8; N]> {
    let mut answer = [0; N];
    stream.write_all(request).await?;
    stream.read_exact(&mut answer).await.map(|_| answer)
}

fn counted(text: &str) -> io::Result<Vec<u8>> {
    let length = u8::try_from(text.len()).map_err(io::Error::other)?;
    Ok([&[length], text.as_bytes()].concat())
}

fn refusal(code: u8) -> io::Error {
    io::Error::other(match code {
        2 => "its rules do not allow that".into(),
        3 | 4 => "it finds no way there".into(),
        5 => "the connection was refused".into(),
        6 => "it gave up waiting".into(),
        _ => format!("it failed with code {code}"),
    })
}

fn not_socks() -> io::Error {
    io::Error::other("its answer is not SOCKS5")
}
