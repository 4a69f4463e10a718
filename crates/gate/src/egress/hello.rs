//! Reads the server name from the TLS hello that opens a connection. Nothing is decrypted.

use proxenos_proto::host::Domain;
use rustls::server::Acceptor;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;

const MAX_HELLO_BYTES: usize = 32 << 10;
/// A fatal `access_denied` alert (RFC 8446, section 6), which clients report by name.
const ACCESS_DENIED: [u8; 7] = [21, 3, 3, 0, 2, 2, 49];

pub(super) struct Hello {
    /// All that was read, to be passed on.
    pub bytes: Vec<u8>,
    /// `None` if it names no server, or is not a TLS hello.
    pub server_name: Option<Domain>,
}

/// `None` if the client left before it had sent a whole hello.
pub(super) async fn read(client: &mut (impl AsyncRead + Unpin)) -> Option<Hello> {
    let mut acceptor = Acceptor::default();
    let mut bytes = Vec::with_capacity(2048);
    while bytes.len() < MAX_HELLO_BYTES {
        let seen = bytes.len();
        client.read_buf(&mut bytes).await.ok().filter(|&length| length > 0)?;
        let mut fresh = &bytes[seen..];
        while !fresh.is_empty() {
            let server_name = match acceptor.read_tls(&mut fresh).map(|_| acceptor.accept()) {
                Ok(Ok(None)) => continue,
                Ok(Ok(Some(accepted))) => {
                    accepted.client_hello().server_name().and_then(|name| name.parse().ok())
                }
                _ => None,
            };
            return Some(Hello { bytes, server_name });
        }
    }
    Some(Hello { bytes, server_name: None })
}

pub(super) async fn deny(mut client: TcpStream) {
    let _ = client.write_all(&ACCESS_DENIED).await;
}
