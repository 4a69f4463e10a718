//! The name of an image.

use std::fmt;
use std::path::{Path, PathBuf};
use std::str::FromStr;

use proxenos_proto::merkle::Hash;
use proxenos_proto::serde_as_string;
use proxenos_proto::text::Invalid;

const DOCKER_HUB: &str = "docker.io";
const MAX_NAME: usize = 255;
const MAX_TAG: usize = 128;

/// Where an image comes from.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Reference {
    /// A local Docker engine, or else a registry.
    Named(Named),
    /// `oci:PATH`: an OCI layout, as a directory or a tar file.
    Oci(PathBuf),
    /// `docker-archive:PATH`: what `docker save` writes.
    DockerArchive(PathBuf),
}

/// `[REGISTRY/]REPOSITORY[:TAG][@DIGEST]`, with Docker's defaults filled in.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Named {
    /// A host, and perhaps a port.
    pub registry: String,
    /// The path within it.
    pub repository: String,
    /// It counts only if there is no digest.
    pub tag: String,
    /// The manifest that is meant.
    pub digest: Option<Digest>,
}

/// `sha256:` and 64 hex digits.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub struct Digest(pub Hash);

serde_as_string!(Digest);

impl Reference {
    /// The manifest that it pins, if it does.
    pub fn digest(&self) -> Option<Digest> {
        if let Reference::Named(named) = self { named.digest } else { None }
    }

    /// Its archive or directory.
    pub fn path(&self) -> Option<&Path> {
        if let Reference::Oci(path) | Reference::DockerArchive(path) = self { Some(path) } else { None }
    }

    /// The same, with its path as `resolve` makes it.
    #[must_use]
    pub fn resolved(self, resolve: impl FnOnce(&Path) -> PathBuf) -> Reference {
        match self {
            Reference::Oci(path) => Reference::Oci(resolve(&path)),
            Reference::DockerArchive(path) => Reference::DockerArchive(resolve(&path)),
            named => named,
        }
    }
}

impl Named {
    /// Whether it is on Docker Hub, whose API and credentials go by other names.
    pub fn is_on_docker_hub(&self) -> bool {
        self.registry == DOCKER_HUB
    }
}

impl FromStr for Reference {
    type Err = Invalid;

    fn from_str(text: &str) -> Result<Self, Invalid> {
        match text.trim().split_once(':') {
            Some(("oci" | "oci-archive" | "docker-archive", "")) => {
                Err(Invalid(format!("`{text}` names no path")))
            }
            Some(("oci" | "oci-archive", path)) => Ok(Reference::Oci(path.into())),
            Some(("docker-archive", path)) => Ok(Reference::DockerArchive(path.into())),
            _ => text.trim().parse().map(Reference::Named),
        }
    }
}

impl FromStr for Named {
    type Err = Invalid;

    fn from_str(text: &str) -> Result<Self, Invalid> {
        let invalid = |why: &str| Invalid(format!("`{text}` is not the name of an image: {why}"));
        let (name, digest) = text.split_once('@').map_or((text, None), |(name, digest)| (name, Some(digest)));
        let digest = digest.map(str::parse).transpose().map_err(|Invalid(why)| invalid(&why))?;
        let (name, tag) =
            name.rsplit_once(':').filter(|(_, tag)| !tag.contains('/')).unwrap_or((name, "latest"));
        let is_registry = |first: &str| first.contains(['.', ':']) || first.eq_ignore_ascii_case("localhost");
        let (registry, path) =
            name.split_once('/').filter(|(first, _)| is_registry(first)).unwrap_or((DOCKER_HUB, name));
        let registry = match registry.to_ascii_lowercase().as_str() {
            "index.docker.io" => DOCKER_HUB.into(),
            other => other.to_owned(),
        };

        let is_word = |word: &str, more: &str, is_letter: fn(&char) -> bool| {
            let is_plain = |c: char| is_letter(&c) || c.is_ascii_digit();
            word.starts_with(is_plain) && word.chars().all(|c| is_plain(c) || more.contains(c))
        };
        if format!("https://{registry}").parse::<proxenos_proto::url::Url>().is_err()
            || registry.contains(['?', '#'])
        {
            return Err(invalid("its registry is not a host"));
        }
        if path.len() > MAX_NAME
            || !path.split('/').all(|part| is_word(part, "._-", char::is_ascii_lowercase))
        {
            return Err(invalid("a repository has lower-case letters, digits, `.`, `_`, `-` and `/`"));
        }
        if tag.len() > MAX_TAG || !is_word(tag, ".-", |&c| c.is_ascii_alphabetic() || c == '_') {
            return Err(invalid("a tag has up to 128 letters, digits, `.`, `_` and `-`"));
        }
        let is_official = registry == DOCKER_HUB && !path.contains('/');
        let repository = if is_official { format!("library/{path}") } else { path.into() };
        Ok(Named { registry, repository, tag: tag.into(), digest })
    }
}

impl FromStr for Digest {
    type Err = Invalid;

    fn from_str(text: &str) -> Result<Self, Invalid> {
        let hash = text.strip_prefix("sha256:").and_then(|digits| digits.parse().ok());
        hash.map(Digest).ok_or_else(|| Invalid("a digest is `sha256:` and 64 lower-case hex digits".into()))
    }
}

impl fmt::Display for Reference {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Reference::Named(named) => named.fmt(f),
            Reference::Oci(path) => write!(f, "oci:{}", path.display()),
            Reference::DockerArchive(path) => write!(f, "docker-archive:{}", path.display()),
        }
    }
}

impl fmt::Display for Named {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}/{}", self.registry, self.repository)?;
        match self.digest {
            Some(digest) => write!(f, "@{digest}"),
            None => write!(f, ":{}", self.tag),
        }
    }
}

impl fmt::Display for Digest {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "sha256:{}", self.0)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn names_get_dockers_defaults() {
        let digest = format!("sha256:{}", "a".repeat(64));
        for (given, whole) in [
            ("python:3.12-slim", "docker.io/library/python:3.12-slim"),
            ("acme/agent", "docker.io/acme/agent:latest"),
            ("index.docker.io/busybox", "docker.io/library/busybox:latest"),
            ("LOCALHOST:5000/a/b_c:V1", "localhost:5000/a/b_c:V1"),
            (&format!("r.example/a:1@{digest}"), &format!("r.example/a@{digest}")),
            ("oci-archive:a:b.tar", "oci:a:b.tar"),
        ] {
            assert_eq!(given.parse::<Reference>().unwrap().to_string(), whole);
        }
    }

    #[test]
    fn nothing_that_could_change_a_request_is_a_name() {
        for bad in
            ["", "-x", "Python", "a/../b", "a//b", "a:", "a:b?c", "a b", "r.example?/a", "a@sha256:1", "oci:"]
        {
            assert!(bad.parse::<Reference>().is_err(), "{bad}");
        }
    }
}
