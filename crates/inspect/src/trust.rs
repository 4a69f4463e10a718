//! The authorities that a sandbox trusts, in the two forms that programs read.

use data_encoding::BASE64;
use ring::digest::{SHA1_FOR_LEGACY_USE_ONLY, digest};
use rustls::pki_types::CertificateDer;
use rustls::pki_types::pem::PemObject;

use crate::Authority;

const PEM_LINE: usize = 64;
const JKS_MAGIC: u32 = 0xfeed_feed;
const JKS_VERSION: u32 = 2;
const JKS_TRUSTED_CERTIFICATE: u32 = 2;
/// That of every JDK's own store. It guards nothing.
const JKS_PASSWORD: &str = "changeit";

/// A run's authority, and then others, each once.
pub struct TrustStore(Vec<CertificateDer<'static>>);

impl TrustStore {
    /// Trusts `authority` alone.
    pub fn new(authority: &Authority) -> TrustStore {
        TrustStore(vec![authority.certificate().clone()])
    }

    /// Adds the certificates in `pem`, and nothing else of it: such a file may hold a key too.
    pub fn add(&mut self, pem: &[u8]) {
        for certificate in CertificateDer::pem_slice_iter(pem).flatten() {
            if !self.0.contains(&certificate) {
                self.0.push(certificate);
            }
        }
    }

    /// As a PEM bundle.
    pub fn pem(&self) -> String {
        let mut text = String::new();
        for certificate in &self.0 {
            text += "-----BEGIN CERTIFICATE-----\n";
            for line in certificate.chunks(PEM_LINE / 4 * 3) {
                BASE64.encode_append(line, &mut text);
                text.push('\n');
            }
            text += "-----END CERTIFICATE-----\n";
        }
        text
    }

    /// As a JKS key store, which every version of Java reads without being told a password.
    pub fn java(&self) -> Vec<u8> {
        let text = |text: &str| [&(text.len() as u16).to_be_bytes(), text.as_bytes()].concat();
        let mut store = [JKS_MAGIC, JKS_VERSION, self.0.len() as u32].map(u32::to_be_bytes).concat();
        for (alias, certificate) in self.0.iter().enumerate() {
            let created_at = 0u64;
            store.extend(JKS_TRUSTED_CERTIFICATE.to_be_bytes());
            store.extend(text(&alias.to_string()));
            store.extend(created_at.to_be_bytes());
            store.extend(text("X.509"));
            store.extend((certificate.len() as u32).to_be_bytes());
            store.extend_from_slice(certificate);
        }
        let password: Vec<_> = JKS_PASSWORD.encode_utf16().flat_map(u16::to_be_bytes).collect();
        // The format's own salt.
        let checksum =
            digest(&SHA1_FOR_LEGACY_USE_ONLY, &[&password, &b"Mighty Aphrodite"[..], &store].concat());
        store.extend(checksum.as_ref());
        store
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_bundle_gives_its_certificates_once_and_never_its_key() {
        let store = || TrustStore::new(&Authority::new(["a.test".parse().unwrap()].iter()).unwrap());
        let (mut ours, theirs) = (store(), store().pem());
        let expected = ours.pem() + &theirs;
        let key = "-----BEGIN PRIVATE KEY-----\nAAAA\n-----END PRIVATE KEY-----\n";
        ours.add(format!("# A comment\n{theirs}{key}{theirs}").as_bytes());
        assert_eq!(ours.pem(), expected);
    }
}
