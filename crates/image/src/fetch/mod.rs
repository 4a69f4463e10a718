//! Bringing an image into the cache or into a Docker engine, from wherever its name leads.

mod load;
mod pull;

use std::fs::File;
use std::io::{self, Read, Take};
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::time::Duration;

use proxenos_net::Engine;
use proxenos_policy::Named;
use proxenos_proto::merkle::Hash;
use proxenos_proto::version::V1;
use proxenos_proto::{Because, Error, Reason, Result};
use tokio::runtime::Runtime;

use crate::cache::{Shelf, Tag, Turn, unwritable};
use crate::config::{Accounts, Document};
use crate::docker::{Docker, Inspected};
use crate::http::{SILENCE, blocking};
use crate::layer::Hashed;
use crate::manifest::check_digest;
use crate::source::{Bundle, Contents};
use crate::unpack::Tree;
use crate::{Cache, Digest, Image, Reference, Root};

/// How long an engine may take to say whether it has an image, if the cache has that from its registry.
const ENGINE_TIME: Duration = Duration::from_secs(3);
const MAX_DOWNLOAD: u64 = 64 << 30;

/// How to fetch.
pub struct Fetch<'a> {
    /// Where to keep it.
    pub cache: &'a Cache,
    /// The engine that is to hold its files. Without one, they are unpacked in the cache.
    pub into: Option<&'a Engine>,
    /// The user's variables: for proxies, Docker's socket and its credentials.
    pub variable: &'a (dyn Fn(&str) -> Option<String> + Sync),
    /// Whether to ask the registry even for a name that is known here.
    pub is_refresh: bool,
    /// Hears how far it has come.
    pub progress: &'a (dyn Fn(Progress) + Sync),
}

/// How far one step has come.
#[derive(Debug, Clone, Copy)]
pub struct Progress {
    /// Which step: `pulling`, `copying`, `unpacking`, `checking` or `loading`.
    pub doing: &'static str,
    /// Its bytes so far.
    pub done: u64,
    /// Its bytes in all.
    pub total: u64,
}

enum Origin<'a> {
    Registry(&'a Named),
    Engine(Docker<'a>, Box<Inspected>),
    Disk(&'a Path),
}

/// A fetch that has its turn.
struct Job<'a> {
    fetch: &'a Fetch<'a>,
    runtime: &'a Runtime,
    into: Option<Docker<'a>>,
    turn: Turn,
}

/// An image whose layers are on this machine, and are yet to be checked.
struct Parts<'a> {
    id: Digest,
    config: &'a [u8],
    document: Document,
    open: &'a dyn Fn(usize) -> Result<Stored>,
}

/// Where an image has been put.
struct Placed {
    shelf: Shelf,
    id: Digest,
    /// Its manifest's, if it came with one.
    digest: Option<Digest>,
}

/// A layer, and the digest that it should have as it is stored.
type Stored = (Take<File>, Option<Digest>);

/// Reports what is read through it.
struct Reported<'a, R> {
    inner: R,
    progress: &'a mut Progress,
    tell: &'a dyn Fn(Progress),
}

impl Fetch<'_> {
    /// The image that `reference` names now. A name that the cache knows is not looked up at its registry again.
    ///
    /// It blocks, on a thread of its own, so it can be called from anywhere.
    pub fn image(&self, reference: &Reference) -> Result<Image> {
        blocking(|runtime| self.fetch(runtime, reference))
            .map_err(|error| Error { message: format!("the image {reference}: {error}"), ..error })
    }

    fn fetch(&self, runtime: &Runtime, reference: &Reference) -> Result<Image> {
        let (into, local) =
            (self.into.map(|engine| Docker::new(engine, runtime)), Engine::find(self.variable));
        let origin = match reference {
            Reference::Named(named) if self.is_refresh => Origin::Registry(named),
            Reference::Named(named) => self.origin(runtime, local.as_ref(), named)?,
            Reference::Oci(path) | Reference::DockerArchive(path) => Origin::Disk(path),
        };
        let stamp = origin.stamp()?;
        if let Some(image) = self.cached(into, reference, stamp.as_ref())? {
            return Ok(image);
        }
        let job = Job { fetch: self, runtime, into, turn: self.cache.turn()? };
        if let Some(image) = self.cached(into, reference, stamp.as_ref())? {
            return Ok(image);
        }
        let Placed { shelf, id, digest } = match origin {
            Origin::Registry(named) => job.pull(named)?,
            Origin::Engine(docker, own) if into.is_some() => {
                Placed { id: own.id, shelf: job.borrow(docker, *own)?, digest: None }
            }
            Origin::Engine(docker, own) => job.read(&job.save(docker, &own)?)?,
            Origin::Disk(path) => job.read(&Bundle::open(path, job.turn.work.path())?)?,
        };
        let digest = digest.or(reference.digest()).unwrap_or(id);
        let tag = Tag { v: V1, name: reference.to_string(), shelf, id, digest, stamp };
        self.cache.set_tag(&job.turn, &tag).map_err(unwritable)?;
        // The name has moved for the other backends too.
        if let Some(old) =
            self.cache.tag(reference, into.is_none()).filter(|old| self.is_refresh && old.id != id)
        {
            self.cache.remove_tag(&job.turn, &old).map_err(unwritable)?;
        }
        self.cache
            .open(&tag)
            .ok_or_else(|| Reason::ImageUnavailable.error("it cannot be opened in the cache"))
    }

    /// What a Docker engine has under the name comes first, as that is where a local build is.
    fn origin<'o>(
        &'o self,
        runtime: &'o Runtime,
        local: Option<&'o Engine>,
        named: &'o Named,
    ) -> Result<Origin<'o>> {
        let Some(engine) = self.into.or(local) else { return Ok(Origin::Registry(named)) };
        let docker = Docker::new(engine, runtime);
        let is_pulled =
            self.cache.tag(&Reference::Named(named.clone()), false).is_some_and(|tag| tag.stamp.is_none());
        let can_do_without = self.into.is_none() && is_pulled;
        match docker.within(if can_do_without { ENGINE_TIME } else { SILENCE }).inspect(&named.to_string()) {
            Ok(own) => Ok(own.map_or(Origin::Registry(named), |own| Origin::Engine(docker, own.into()))),
            Err(error) if self.into.is_some() => Err(error),
            Err(error) if can_do_without || error.reason == Reason::SandboxUnavailable => {
                Ok(Origin::Registry(named))
            }
            // It runs, and may have a local build. What a registry has under that name may be a stranger's.
            Err(error) => Err(error.hint("To take it from its registry instead: proxenos image pull")),
        }
    }

    /// What `reference` led to last time, if that still holds.
    fn cached(
        &self,
        into: Option<Docker>,
        reference: &Reference,
        stamp: Option<&String>,
    ) -> Result<Option<Image>> {
        let is_current = |tag: &Tag| tag.stamp.as_ref() == stamp || stamp.is_none() && into.is_none();
        let tag = self.cache.tag(reference, into.is_some()).filter(|tag| !self.is_refresh && is_current(tag));
        let image = tag.and_then(|tag| self.cache.open(&tag));
        match (into, &image) {
            (Some(docker), Some(Image { root: Root::InEngine(name), .. })) => {
                Ok(docker.inspect(name)?.and(image))
            }
            _ => Ok(image),
        }
    }
}

impl Job<'_> {
    fn save(&self, docker: Docker, own: &Inspected) -> Result<Bundle> {
        let mut progress = Progress { doing: "copying", done: 0, total: own.size };
        let mut saved = self.reported(docker.save(own.id)?.take(MAX_DOWNLOAD), &mut progress);
        let mut file = tempfile::tempfile_in(self.turn.work.path()).map_err(unwritable)?;
        let copied = io::copy(&mut saved, &mut file).and_then(|_| Bundle::of_tar(file));
        copied.because(Reason::ImageUnavailable, "copying it from the Docker engine")
    }

    fn read(&self, bundle: &Bundle) -> Result<Placed> {
        let Contents { digest, config, layers } = bundle.contents()?;
        let open = |index: usize| Ok((bundle.member(&layers[index].0)?, layers[index].1));
        let parts = Parts::new(&config, layers.len(), &open)?;
        let id = parts.id;
        Ok(Placed { shelf: self.find(id)?.map_or_else(|| self.deliver(parts), Ok)?, id, digest })
    }

    /// Where the image is, if it is where it is wanted already.
    fn find(&self, id: Digest) -> Result<Option<Shelf>> {
        match self.into {
            Some(docker) => self.find_in(docker, id),
            None => Ok(self.fetch.cache.has(Shelf::Unpacked, id).then_some(Shelf::Unpacked)),
        }
    }

    fn deliver(&self, parts: Parts) -> Result<Shelf> {
        match self.into {
            Some(docker) => self.load(docker, parts).map(|()| Shelf::Loaded),
            None => self.unpack(parts).map(|()| Shelf::Unpacked),
        }
    }

    fn unpack(&self, parts: Parts) -> Result<()> {
        let root = self.turn.root().map_err(unwritable)?;
        let mut tree = Tree::create(&root).map_err(unwritable)?;
        self.each_layer("unpacking", &parts, |layer, size, content| tree.apply(layer, size, content))?;
        let bytes = tree.finish().map_err(unwritable)?;
        let config = parts.document.settings().config(&Accounts::in_tree(&root)?)?;
        self.fetch.cache.keep(&self.turn, parts.id, bytes, config).map_err(unwritable)
    }

    /// Gives `apply` each layer as it is stored, with its size and the digest of its content.
    fn each_layer<T>(
        &self,
        doing: &'static str,
        parts: &Parts,
        mut apply: impl FnMut(&mut dyn Read, u64, Digest) -> Result<T>,
    ) -> Result<Vec<T>> {
        let layers = parts.document.layers();
        let total = (0..layers.len()).map(|index| Ok((parts.open)(index)?.0.limit())).sum::<Result<_>>()?;
        let mut progress = Progress { doing, done: 0, total };
        let each = |(index, &content)| {
            let (file, stored) = (parts.open)(index)?;
            let (size, mut file) = (file.limit(), Hashed::new(self.reported(file, &mut progress)));
            let applied = apply(&mut file, size, content);
            // Damage is told as that, and not as whatever the damaged layer seemed to say.
            stored.map(|wanted| check_digest(file.finish().map_err(unwritable)?, wanted)).transpose()?;
            applied
        };
        layers.iter().enumerate().map(each).collect()
    }

    fn reported<'r, R: Read>(&'r self, inner: R, progress: &'r mut Progress) -> Reported<'r, R> {
        Reported { inner, progress, tell: self.fetch.progress }
    }
}

impl<'a> Parts<'a> {
    fn new(config: &'a [u8], layers: usize, open: &'a dyn Fn(usize) -> Result<Stored>) -> Result<Parts<'a>> {
        Ok(Parts {
            id: Digest(Hash::of(&[config])),
            config,
            document: Document::parse(config, layers)?,
            open,
        })
    }
}

impl Origin<'_> {
    fn stamp(&self) -> Result<Option<String>> {
        let path = match self {
            Origin::Registry(_) => return Ok(None),
            Origin::Engine(_, own) => return Ok(Some(own.id.to_string())),
            Origin::Disk(path) if path.join("index.json").exists() => path.join("index.json"),
            Origin::Disk(path) if path.is_dir() => path.join("manifest.json"),
            Origin::Disk(path) => path.into(),
        };
        let found = path
            .metadata()
            .because(Reason::ImageUnavailable, format_args!("cannot read {}", path.display()))?;
        Ok(Some(format!("{} {} {}.{}", found.ino(), found.len(), found.ctime(), found.ctime_nsec())))
    }
}

impl<R: Read> Read for Reported<'_, R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let length = self.inner.read(buffer)?;
        self.progress.done += length as u64;
        (self.tell)(*self.progress);
        Ok(length)
    }
}
