//! Bringing an image into the cache, from wherever its name leads.

use std::fs::{self, File};
use std::io::{self, Read, Take};
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::time::Duration;

use bytes::Bytes;
use hyper::{Method, StatusCode};
use proxenos_policy::Named;
use proxenos_proto::merkle::Hash;
use proxenos_proto::version::V1;
use proxenos_proto::{Because, Error, Reason, Result};
use serde::Deserialize;
use tempfile::NamedTempFile;
use tokio::runtime::{Builder, Runtime};
use tokio::time::timeout;

use crate::cache::{Tag, Turn};
use crate::config::Document;
use crate::http::{Download, read_document};
use crate::layer::Hashed;
use crate::manifest::{Descriptor, Manifest, check_digest, checked};
use crate::registry::Registry;
use crate::source::{Bundle, Contents};
use crate::unpack::Tree;
use crate::{Cache, Digest, Engine, Image, Reference};

/// An engine that takes longer to say whether it has an image is passed over.
const ENGINE_TIME: Duration = Duration::from_secs(3);
const MAX_DOWNLOAD: u64 = 64 << 30;

/// How to fetch.
pub struct Fetch<'a> {
    /// Where to keep it.
    pub cache: &'a Cache,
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
    /// Which step: `pulling`, `copying` or `unpacking`.
    pub doing: &'static str,
    /// Its bytes so far.
    pub done: u64,
    /// Its bytes in all.
    pub total: u64,
}

enum Origin<'a> {
    Registry(&'a Named),
    /// With its id for the image, and the size of that.
    Engine(Engine, Digest, u64),
    Disk(&'a Path),
}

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
        let fetched = std::thread::scope(|scope| scope.spawn(|| self.fetch(reference)).join());
        let fetched = fetched.unwrap_or_else(|panic| std::panic::resume_unwind(panic));
        fetched.map_err(|error| Error { message: format!("the image {reference}: {error}"), ..error })
    }

    fn fetch(&self, reference: &Reference) -> Result<Image> {
        let runtime = Builder::new_current_thread()
            .enable_all()
            .build()
            .because(Reason::ImageUnavailable, "starting")?;
        let origin = match reference {
            Reference::Named(named) => self.in_engine(&runtime, named).unwrap_or(Origin::Registry(named)),
            Reference::Oci(path) | Reference::DockerArchive(path) => Origin::Disk(path),
        };
        let stamp = origin.stamp()?;
        let is_current = |tag: &Tag| !self.is_refresh && (stamp.is_none() || tag.stamp == stamp);
        let cached = || self.cache.open(&self.cache.tag(reference).filter(is_current)?);
        if let Some(image) = cached() {
            return Ok(image);
        }
        let turn = self.cache.turn()?;
        if let Some(image) = cached() {
            return Ok(image);
        }
        let (id, digest) = match origin {
            Origin::Registry(named) => {
                self.pull(&turn, Registry::new(named, &runtime, self.variable)?, named)?
            }
            Origin::Engine(engine, id, size) => {
                self.load(&turn, &self.save(&turn, &runtime, &engine, id, size)?)?
            }
            Origin::Disk(path) => self.load(&turn, &Bundle::open(path, turn.work.path())?)?,
        };
        let digest = digest.or(reference.digest()).unwrap_or(id);
        let tag = Tag { v: V1, name: reference.to_string(), id, digest, stamp };
        self.cache.set_tag(&turn, &tag).map_err(unwritable)?;
        self.cache
            .open(&tag)
            .ok_or_else(|| Reason::ImageUnavailable.error("it cannot be opened in the cache"))
    }

    /// What a Docker engine has under the name. It comes first, as that is where a local build is.
    fn in_engine<'n>(&self, runtime: &Runtime, named: &Named) -> Option<Origin<'n>> {
        #[derive(Deserialize)]
        #[serde(rename_all = "PascalCase")]
        struct Inspected {
            id: Digest,
            size: u64,
        }

        let (engine, path) =
            (Engine::find(self.variable).filter(|_| !self.is_refresh)?, format!("/images/{named}/json"));
        let asked = async { timeout(ENGINE_TIME, engine.call(Method::GET, &path, Bytes::new())).await };
        let answer = runtime.block_on(asked).ok()?.ok().filter(|answer| answer.status() == StatusCode::OK)?;
        let text = read_document(Download::new(runtime, answer.into_body())).ok()?;
        serde_json::from_slice(&text).ok().map(|Inspected { id, size }| Origin::Engine(engine, id, size))
    }

    fn save(&self, turn: &Turn, runtime: &Runtime, engine: &Engine, id: Digest, size: u64) -> Result<Bundle> {
        let answer =
            runtime.block_on(engine.call(Method::GET, &format!("/images/{id}/get"), Bytes::new()))?;
        if answer.status() != StatusCode::OK {
            return Err(
                Reason::ImageUnavailable.error(format!("the Docker engine answered {}", answer.status()))
            );
        }
        let mut progress = Progress { doing: "copying", done: 0, total: size };
        let mut saved =
            self.reported(Download::new(runtime, answer.into_body()).take(MAX_DOWNLOAD), &mut progress);
        let mut file = tempfile::tempfile_in(turn.work.path()).map_err(unwritable)?;
        let copied = io::copy(&mut saved, &mut file).and_then(|_| Bundle::of_tar(file));
        copied.because(Reason::ImageUnavailable, "copying it from the Docker engine")
    }

    /// Returns its id, and its manifest's digest.
    fn load(&self, turn: &Turn, bundle: &Bundle) -> Result<(Digest, Option<Digest>)> {
        let Contents { digest, config, layers } = bundle.contents()?;
        let open = |index: usize| Ok((bundle.member(&layers[index].0)?, layers[index].1));
        Ok((self.unpack(turn, &config, layers.len(), open)?, digest))
    }

    /// The same, from a registry. The layers that a broken pull got are used by the next.
    fn pull(&self, turn: &Turn, mut registry: Registry, named: &Named) -> Result<(Digest, Option<Digest>)> {
        let text = registry.manifest(&named.digest.map_or(named.tag.clone(), |digest| digest.to_string()))?;
        let digest = Digest(Hash::of(&[&text]));
        named.digest.map(|wanted| check_digest(digest, wanted)).transpose()?;
        let Manifest { config, layers } =
            Manifest::find(text, |digest| registry.manifest(&digest.to_string()))?;
        let (id, config) =
            (config.digest, checked(read_document(registry.blob(config.digest)?)?, config.digest)?);
        if self.cache.has(id) {
            return Ok((id, Some(digest)));
        }
        Document::parse(&config, layers.len())?;
        let total = layers.iter().fold(0, |total: u64, layer| total.saturating_add(layer.size));
        if total > MAX_DOWNLOAD {
            return Err(
                Reason::ImageTooLarge.error(format!("its layers have more than {} GiB", MAX_DOWNLOAD >> 30))
            );
        }
        let mut progress = Progress { doing: "pulling", done: 0, total };
        layers.iter().try_for_each(|layer| self.download(turn, &mut registry, layer, &mut progress))?;
        let open = |index: usize| {
            let (digest, size) = (layers[index].digest, layers[index].size);
            Ok((File::open(self.cache.blob(digest)).map_err(unwritable)?.take(size), Some(digest)))
        };
        let unpacked = self.unpack(turn, &config, layers.len(), open);
        layers.iter().for_each(|layer| _ = fs::remove_file(self.cache.blob(layer.digest)));
        unpacked.map(|id| (id, Some(digest)))
    }

    fn download(
        &self,
        turn: &Turn,
        registry: &mut Registry,
        layer: &Descriptor,
        progress: &mut Progress,
    ) -> Result<()> {
        let path = self.cache.blob(layer.digest);
        if path.exists() {
            progress.done += layer.size;
            return Ok(());
        }
        let mut file = NamedTempFile::new_in(turn.work.path()).map_err(unwritable)?;
        let mut content = Hashed::new(self.reported(registry.blob(layer.digest)?.take(layer.size), progress));
        let found = io::copy(&mut content, &mut file).and_then(|_| content.finish());
        check_digest(found.because(Reason::ImageUnavailable, "downloading a layer")?, layer.digest)?;
        file.as_file().sync_data().and_then(|()| Ok(file.persist(path).map(drop)?)).map_err(unwritable)
    }

    /// Builds the image of `config`, unless the cache has it. `open` gives a layer, and its digest as it is stored.
    fn unpack(
        &self,
        turn: &Turn,
        config: &[u8],
        layers: usize,
        open: impl Fn(usize) -> Result<(Take<File>, Option<Digest>)>,
    ) -> Result<Digest> {
        let (id, document) = (Digest(Hash::of(&[config])), Document::parse(config, layers)?);
        if self.cache.has(id) {
            return Ok(id);
        }
        let total = (0..layers).map(|index| Ok(open(index)?.0.limit())).sum::<Result<_>>()?;
        let (root, mut progress) =
            (turn.root().map_err(unwritable)?, Progress { doing: "unpacking", done: 0, total });
        let mut tree = Tree::create(&root).map_err(unwritable)?;
        for (index, &content) in document.layers().iter().enumerate() {
            let (file, stored) = open(index)?;
            let (size, mut file) = (file.limit(), Hashed::new(self.reported(file, &mut progress)));
            let applied = tree.apply(&mut file, size, content);
            // Damage is told as that, and not as whatever the damaged layer seemed to say.
            stored.map(|wanted| check_digest(file.finish().map_err(unwritable)?, wanted)).transpose()?;
            applied?;
        }
        let (bytes, config) = (tree.bytes, document.config(&root)?);
        tree.finish().and_then(|()| self.cache.keep(turn, id, bytes, config)).map_err(unwritable)?;
        Ok(id)
    }

    fn reported<'r, R: Read>(&'r self, inner: R, progress: &'r mut Progress) -> Reported<'r, R> {
        Reported { inner, progress, tell: self.progress }
    }
}

impl Origin<'_> {
    fn stamp(&self) -> Result<Option<String>> {
        let path = match self {
            Origin::Registry(_) => return Ok(None),
            Origin::Engine(_, id, _) => return Ok(Some(id.to_string())),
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

fn unwritable(cause: io::Error) -> Error {
    Reason::FileUnwritable.error(format!("the cache: {cause}"))
}
