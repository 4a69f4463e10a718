//! The documents that lead from an image's name to its layers, in OCI's form and in Docker's.

use proxenos_proto::merkle::Hash;
use proxenos_proto::{Because, Reason, Result};
use serde::Deserialize;
use serde::de::DeserializeOwned;

use crate::Digest;

/// The size of the largest manifest or configuration.
pub const MAX_DOCUMENT: u64 = 4 << 20;
const MAX_NESTING: usize = 4;

/// Names content by its digest.
#[derive(Debug, Clone, Deserialize)]
pub struct Descriptor {
    pub digest: Digest,
    pub size: u64,
    platform: Option<Platform>,
}

#[derive(Debug, Clone, Deserialize)]
pub struct Platform {
    // An engine writes them with capitals.
    #[serde(alias = "Os")]
    os: String,
    #[serde(alias = "Architecture")]
    architecture: String,
}

/// One image, for this machine.
pub struct Manifest {
    pub config: Descriptor,
    pub layers: Vec<Descriptor>,
}

/// A manifest, or an index of them.
#[derive(Deserialize)]
struct Document {
    config: Option<Descriptor>,
    layers: Option<Vec<Descriptor>>,
    manifests: Option<Vec<Descriptor>>,
}

impl Manifest {
    /// Follows `text` down to this machine's manifest. `read` gets the text of another document.
    pub fn find(mut text: Vec<u8>, mut read: impl FnMut(Digest) -> Result<Vec<u8>>) -> Result<Manifest> {
        for _ in 0..MAX_NESTING {
            match parse(&text, "its manifest")? {
                Document { config: Some(config), layers, .. } => {
                    return Ok(Manifest { config, layers: layers.unwrap_or_default() });
                }
                Document { manifests: Some(listed), .. } => {
                    let chosen = choose(&listed)?.digest;
                    text = read(chosen).and_then(|text| checked(text, chosen))?;
                }
                _ => {
                    return Err(
                        Reason::ImageInvalid.error("its manifest is of a kind that Docker no longer writes")
                    );
                }
            }
        }
        Err(Reason::ImageInvalid.error(format!("its indexes are nested more than {MAX_NESTING} deep")))
    }
}

impl Platform {
    pub fn check(&self) -> Result<()> {
        let Platform { os, architecture } = self;
        if os != "linux" || architecture != our_architecture() {
            let message = format!("it is for {os}/{architecture}, and this is linux/{}", our_architecture());
            return Err(Reason::ImageInvalid.error(message));
        }
        Ok(())
    }
}

/// `text`, if that has the digest `wanted`.
pub fn checked(text: Vec<u8>, wanted: Digest) -> Result<Vec<u8>> {
    check_digest(Digest(Hash::of(&[&text])), wanted).map(|()| text)
}

pub fn check_digest(found: Digest, wanted: Digest) -> Result<()> {
    if found != wanted {
        return Err(Reason::DigestMismatch.error(format!("what should be {wanted} is {found}")));
    }
    Ok(())
}

pub fn parse<T: DeserializeOwned>(text: &[u8], what: &str) -> Result<T> {
    serde_json::from_slice(text).because(Reason::ImageInvalid, what)
}

/// The first that is for this machine. If none names a platform, there must be just one.
pub fn choose(listed: &[Descriptor]) -> Result<&Descriptor> {
    if listed.iter().any(|entry| entry.platform.is_some()) {
        let fits =
            |entry: &&Descriptor| entry.platform.as_ref().is_some_and(|platform| platform.check().is_ok());
        let none = || Reason::ImageInvalid.error(format!("it has no build for linux/{}", our_architecture()));
        return listed.iter().find(fits).ok_or_else(none);
    }
    match listed {
        [first, rest @ ..] if rest.iter().all(|other| other.digest == first.digest) => Ok(first),
        _ => Err(Reason::ImageInvalid.error(format!("it holds {} images, and not one", listed.len()))),
    }
}

/// As Go names it.
fn our_architecture() -> &'static str {
    match std::env::consts::ARCH {
        "x86_64" => "amd64",
        "aarch64" => "arm64",
        "x86" => "386",
        "powerpc64" => "ppc64le",
        other => other,
    }
}
