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
    annotations: Option<Annotations>,
}

#[derive(Debug, Clone, Deserialize)]
struct Annotations {
    #[serde(rename = "org.opencontainers.image.ref.name")]
    name: Option<String>,
}

/// What is left out or empty fits any machine, as it does under Docker.
#[derive(Debug, Clone, Default, Deserialize)]
#[serde(default)]
pub struct Platform {
    // An engine writes them with capitals.
    #[serde(alias = "Os")]
    os: String,
    #[serde(alias = "Architecture")]
    architecture: String,
    variant: Option<String>,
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

impl Descriptor {
    fn name(&self) -> Option<&str> {
        self.annotations.as_ref()?.name.as_deref()
    }
}

impl Platform {
    pub fn check(&self) -> Result<()> {
        let Platform { os, architecture, .. } = self;
        if !["", "linux"].contains(&os.as_str()) || !["", our_architecture()].contains(&architecture.as_str())
        {
            let message = format!("it is for {os}/{architecture}, and this is linux/{}", our_architecture());
            return Err(Reason::ImageInvalid.error(message));
        }
        Ok(())
    }

    /// Whether it needs more than the oldest processors of its architecture have.
    fn is_demanding(&self) -> bool {
        !matches!(self.variant.as_deref(), None | Some("" | "v1" | "v8"))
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

/// The first of the plainest builds for this machine. Entries with no platform, or with a name, are
/// images and not builds of one, so there must be no choice among those.
pub fn choose(listed: &[Descriptor]) -> Result<&Descriptor> {
    let fits = |entry: &&Descriptor| entry.platform.as_ref().is_none_or(|platform| platform.check().is_ok());
    let rank = |entry: &&Descriptor| entry.platform.as_ref().map_or(2, |it| u8::from(it.is_demanding()));
    let Some(best) = listed.iter().filter(fits).min_by_key(rank) else {
        return Err(Reason::ImageInvalid.error(format!("it has no build for linux/{}", our_architecture())));
    };
    let is_rival = |other: &Descriptor| {
        other.digest != best.digest && (best.platform.is_none() || other.name() != best.name())
    };
    if listed.iter().filter(fits).any(is_rival) {
        return Err(Reason::ImageInvalid.error("it holds more than one image").hint("Save one by itself."));
    }
    Ok(best)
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

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    /// Each word is `OS/ARCHITECTURE/VARIANT` or `any`, and then perhaps `=NAME`. Returns the chosen one's place.
    fn chosen(words: &str) -> Option<u64> {
        let entry = |(index, word): (usize, &str)| {
            let (platform, name) = word.split_once('=').map_or((word, None), |(it, name)| (it, Some(name)));
            let platform = match platform.replace("ours", our_architecture()).split('/').collect::<Vec<_>>()[..]
            {
                [os, architecture, variant] => {
                    json!({ "os": os, "architecture": architecture, "variant": variant })
                }
                _ => Value::Null,
            };
            let annotations = json!({ "org.opencontainers.image.ref.name": name });
            json!({ "digest": format!("sha256:{index:064}"), "size": index, "platform": platform, "annotations": annotations })
        };
        let listed: Vec<Descriptor> =
            serde_json::from_value(words.split(' ').enumerate().map(entry).collect()).unwrap();
        choose(&listed).ok().map(|entry| entry.size)
    }

    #[test]
    fn the_plainest_build_for_this_machine_is_chosen_and_never_one_of_several_images() {
        for (words, wanted) in [
            ("linux/s390x/ windows/ours/ linux/ours/ unknown/unknown/", Some(2)),
            ("linux/ours/v3 linux/ours/ linux/ours/", Some(1)),
            ("linux/ours/v3", Some(0)),
            ("unknown/unknown/ any=a", Some(1)),
            ("linux/s390x/ unknown/unknown/", None),
            ("any any", None),
            ("linux/ours/=a linux/ours/=b", None),
        ] {
            assert_eq!(chosen(words), wanted, "{words}");
        }
    }

    #[test]
    fn a_manifest_must_be_the_one_that_its_index_names() {
        let index = json!({ "manifests": [{ "digest": Digest(Hash::of(&[b"{}"])), "size": 2 }] }).to_string();
        let found = Manifest::find(index.into(), |_| Ok("{ }".into()));
        assert_eq!(found.err().map(|error| error.reason), Some(Reason::DigestMismatch));
    }
}
