//! The server side of TLS.

use std::sync::Arc;

use proxenos_proto::{Because, Reason, Result};
use rustls::ServerConfig;
use rustls::pki_types::pem::{self, PemObject};
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use tokio_rustls::TlsAcceptor;

use crate::TlsFiles;

pub fn tls_acceptor(TlsFiles { certificates, key }: &TlsFiles) -> Result<TlsAcceptor> {
    let chain = CertificateDer::pem_file_iter(certificates)
        .and_then(Iterator::collect::<Result<Vec<_>, _>>)
        .and_then(|chain| if chain.is_empty() { Err(pem::Error::NoItemsFound) } else { Ok(chain) })
        .because(
            Reason::FileUnreadable,
            format_args!("reading certificates from {}", certificates.display()),
        )?;
    let private = PrivateKeyDer::from_pem_file(key)
        .because(Reason::FileUnreadable, format_args!("reading a private key from {}", key.display()))?;
    #[expect(deprecated, reason = "the other provider adds tens of milliseconds to a start")]
    let provider = rustls::crypto::ring::default_provider();
    let config = ServerConfig::builder_with_provider(provider.into())
        .with_safe_default_protocol_versions()
        .and_then(|builder| builder.with_no_client_auth().with_single_cert(chain, private))
        .because(Reason::KeyUnusable, format_args!("using {} for {}", key.display(), certificates.display()))
        .map_err(|error| error.hint("Give the certificate's own private key."))?;
    Ok(Arc::new(config).into())
}
