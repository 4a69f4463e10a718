//! Downloading an image from its registry. The layers that a broken pull got are used by the next.

use std::fs::{self, File};
use std::io::{self, Read};

use proxenos_policy::Named;
use proxenos_proto::merkle::Hash;
use proxenos_proto::{Because, Reason, Result};
use tempfile::NamedTempFile;

use super::{Job, MAX_DOWNLOAD, Parts, Placed, Progress};
use crate::Digest;
use crate::cache::unwritable;
use crate::http::read_document;
use crate::layer::Hashed;
use crate::manifest::{Descriptor, Manifest, check_digest, checked};
use crate::registry::Registry;

impl Job<'_> {
    pub fn pull(&self, named: &Named) -> Result<Placed> {
        let (cache, mut registry) =
            (self.fetch.cache, Registry::new(named, self.runtime, self.fetch.variable)?);
        let text = registry.manifest(&named.digest.map_or(named.tag.clone(), |digest| digest.to_string()))?;
        let digest = Digest(Hash::of(&[&text]));
        named.digest.map(|wanted| check_digest(digest, wanted)).transpose()?;
        let Manifest { config, layers } =
            Manifest::find(text, |digest| registry.manifest(&digest.to_string()))?;
        let id = config.digest;
        let placed = |shelf| Placed { shelf, id, digest: Some(digest) };
        if let Some(shelf) = self.find(id)? {
            return Ok(placed(shelf));
        }
        let config = checked(read_document(registry.blob(id)?)?, id)?;
        // What a layer may grow to goes by the size that it has, and not by what the manifest claims.
        let open = |index: usize| {
            let digest = layers[index].digest;
            let file =
                File::open(cache.blob(digest)).and_then(|file| file.metadata().map(|it| file.take(it.len())));
            Ok((file.map_err(unwritable)?, Some(digest)))
        };
        let parts = Parts::new(&config, layers.len(), &open)?;
        let total = layers.iter().fold(0, |total: u64, layer| total.saturating_add(layer.size));
        if total > MAX_DOWNLOAD {
            return Err(
                Reason::ImageTooLarge.error(format!("its layers have more than {} GiB", MAX_DOWNLOAD >> 30))
            );
        }
        let mut progress = Progress { doing: "pulling", done: 0, total };
        layers.iter().try_for_each(|layer| self.download(&mut registry, layer, &mut progress))?;
        let delivered = self.deliver(parts);
        layers.iter().for_each(|layer| _ = fs::remove_file(cache.blob(layer.digest)));
        delivered.map(placed)
    }

    fn download(&self, registry: &mut Registry, layer: &Descriptor, progress: &mut Progress) -> Result<()> {
        let path = self.fetch.cache.blob(layer.digest);
        if path.exists() {
            progress.done += layer.size;
            return Ok(());
        }
        let mut file = NamedTempFile::new_in(self.turn.work.path()).map_err(unwritable)?;
        let mut content = Hashed::new(self.reported(registry.blob(layer.digest)?.take(layer.size), progress));
        let found = io::copy(&mut content, &mut file).and_then(|_| content.finish());
        check_digest(found.because(Reason::ImageUnavailable, "downloading a layer")?, layer.digest)?;
        file.as_file().sync_data().and_then(|()| Ok(file.persist(path).map(drop)?)).map_err(unwritable)
    }
}
