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

use crate::cache::{Shelf, Tag, Turn, loaded_name, unwritable};
use crate::config::{Accounts, Document};
use crate::docker::{Docker, Inspected};
use crate::http::blocking;
use crate::layer::Hashed;
use crate::manifest::check_digest;
use crate::source::{Bundle, Contents};
use crate::unpack::Tree;
use crate::{Cache, Digest, Image, Reference};

/// An engine that takes longer to say whether it has an image is passed over.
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
        let (shelf, (id, digest)) = match origin {
            Origin::Registry(named) => (job.shelf(), job.pull(named)?),
            Origin::Engine(docker, own) if into.is_some() => {
                (Shelf::Borrowed, (job.borrow(docker, *own)?, None))
            }
            Origin::Engine(docker, own) => (job.shelf(), job.read(&job.save(docker, &own)?)?),
            Origin::Disk(path) => (job.shelf(), job.read(&Bundle::open(path, job.turn.work.path())?)?),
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
        let own = match self.into {
            Some(_) => docker.inspect(&named.to_string())?,
            None => docker.within(ENGINE_TIME).inspect(&named.to_string()).unwrap_or_default(),
        };
        Ok(own.map_or(Origin::Registry(named), |own| Origin::Engine(docker, own.into())))
    }

    /// What `reference` led to last time, if that still holds.
    fn cached(
        &self,
        into: Option<Docker>,
        reference: &Reference,
        stamp: Option<&String>,
    ) -> Result<Option<Image>> {
        let is_current = |tag: &Tag| tag.stamp.as_ref() == stamp || stamp.is_none() && into.is_none();
        let Some(tag) =
            self.cache.tag(reference, into.is_some()).filter(|tag| !self.is_refresh && is_current(tag))
        else {
            return Ok(None);
        };
        let image = self.cache.open(&tag);
        match into.filter(|_| tag.shelf == Shelf::Loaded) {
            Some(docker) => Ok(docker.inspect(&loaded_name(tag.id))?.and(image)),
            None => Ok(image),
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

    /// Returns its id, and its manifest's digest.
    fn read(&self, bundle: &Bundle) -> Result<(Digest, Option<Digest>)> {
        let Contents { digest, config, layers } = bundle.contents()?;
        let open = |index: usize| Ok((bundle.member(&layers[index].0)?, layers[index].1));
        let parts = Parts::new(&config, layers.len(), &open)?;
        let id = parts.id;
        if !self.has(id)? {
            self.deliver(parts)?;
        }
        Ok((id, digest))
    }

    fn shelf(&self) -> Shelf {
        if self.into.is_some() { Shelf::Loaded } else { Shelf::Unpacked }
    }

    /// Whether the image is where it is wanted already.
    fn has(&self, id: Digest) -> Result<bool> {
        let is_known = self.fetch.cache.has(self.shelf(), id);
        match self.into {
            Some(docker) if is_known => Ok(docker.inspect(&loaded_name(id))?.is_some()),
            _ => Ok(is_known),
        }
    }

    fn deliver(&self, parts: Parts) -> Result<()> {
        match self.into {
            Some(docker) => self.load(docker, parts),
            None => self.unpack(parts),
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
