//! The client side of TLS, for the servers that the gates call.

use std::io;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::Duration;

use proxenos_proto::host::Host;
use rustls::pki_types::ServerName;
use rustls::{ClientConfig, RootCertStore};
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio::sync::OnceCell;
use tokio_rustls::TlsConnector;
use tokio_rustls::client::TlsStream;

const HANDSHAKE_TIMEOUT: Duration = Duration::from_secs(30);

/// A TLS stream that may end without `close_notify`, as many servers' do. HTTP's own framing shows a cut.
pub struct Stream<S>(TlsStream<S>);

/// Opens TLS to a server whose certificate must be valid for `host`, offering `protocols` by ALPN.
pub async fn connect<S: AsyncRead + AsyncWrite + Unpin>(
    stream: S,
    host: &Host,
    protocols: &[&[u8]],
) -> io::Result<Stream<S>> {
    let name = match host {
        Host::Name(name) => ServerName::try_from(name.to_string()).map_err(io::Error::other)?,
        Host::Ip(address) => (*address).into(),
    };
    let connector = connector().await?.with_alpn(protocols.iter().map(|name| name.to_vec()).collect());
    match tokio::time::timeout(HANDSHAKE_TIMEOUT, connector.connect(name, stream)).await? {
        // What `openssl req -x509` makes by default. The error has no variant of its own.
        Err(error) if error.to_string().contains("CaUsedAsEndEntity") => Err(io::Error::other(
            "its certificate is an authority's; make one with `basicConstraints=CA:FALSE`",
        )),
        outcome => outcome.map(Stream),
    }
}

/// Trusts the host's certificate authorities, or those in `SSL_CERT_FILE` and `SSL_CERT_DIR`.
async fn connector() -> io::Result<&'static TlsConnector> {
    static CONNECTOR: OnceCell<TlsConnector> = OnceCell::const_new();
    let load = async || {
        let mut roots = RootCertStore::empty();
        roots.add_parsable_certificates(
            tokio::task::spawn_blocking(rustls_native_certs::load_native_certs).await?.certs,
        );
        if roots.is_empty() {
            return Err(io::Error::other(
                "no certificate authority was found; install ca-certificates, or set SSL_CERT_FILE",
            ));
        }
        #[expect(deprecated, reason = "the other provider adds tens of milliseconds to a start")]
        let provider = rustls::crypto::ring::default_provider();
        let config =
            ClientConfig::builder_with_provider(provider.into()).with_safe_default_protocol_versions();
        Ok(Arc::new(config.map_err(io::Error::other)?.with_root_certificates(roots).with_no_client_auth())
            .into())
    };
    CONNECTOR.get_or_try_init(load).await
}

impl<S> Stream<S> {
    /// The protocol that the server chose, if it chose one.
    pub fn protocol(&self) -> Option<&[u8]> {
        self.0.get_ref().1.alpn_protocol()
    }
}

impl<S: AsyncRead + AsyncWrite + Unpin> AsyncRead for Stream<S> {
    fn poll_read(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        match Pin::new(&mut self.0).poll_read(context, buffer) {
            Poll::Ready(Err(error)) if error.kind() == io::ErrorKind::UnexpectedEof => Poll::Ready(Ok(())),
            outcome => outcome,
        }
    }
}

impl<S: AsyncRead + AsyncWrite + Unpin> AsyncWrite for Stream<S> {
    fn poll_write(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        Pin::new(&mut self.0).poll_write(context, bytes)
    }

    fn poll_flush(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.0).poll_flush(context)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.0).poll_shutdown(context)
    }
}
