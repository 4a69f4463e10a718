//! Leaving an image's files to a Docker engine, and noting what a run must know of them.

use std::io::{self, Read, Write};

use proxenos_proto::Result;
use serde_json::json;
use tar::{Builder, Header};

use super::{Job, Parts, Progress};
use crate::Digest;
use crate::cache::{Shelf, loaded_name, unwritable};
use crate::docker::{Docker, Inspected};
use crate::layer;
use crate::tally::Tally;

impl Job<'_> {
    /// Uses one of the user's own images as it is.
    pub fn borrow(&self, docker: Docker, own: Inspected) -> Result<Digest> {
        let (cache, Inspected { id, size, config, platform }) = (self.fetch.cache, own);
        platform.check()?;
        let accounts = docker.accounts(&id.to_string(), &cache.container_name())?;
        let config = config.unwrap_or_default().config(&accounts)?;
        cache
            .note(&self.turn, (Shelf::Borrowed, id), &docker.engine.socket, size, config)
            .map_err(unwritable)?;
        Ok(id)
    }

    /// The engine runs as root, and sees nothing of an image until all of it has passed the checks.
    pub(super) fn load(&self, docker: Docker, parts: Parts) -> Result<()> {
        let (cache, name, mut tally) = (self.fetch.cache, loaded_name(parts.id), Tally::default());
        let sizes = self.each_layer("checking", &parts, |layer, size, content| {
            tally.walk(layer, size, content, |_, _| Ok(()))
        })?;
        docker.load(|out| self.write_archive(out, &parts, &sizes))?;
        let note = || {
            let config =
                parts.document.settings().config(&docker.accounts(&name, &cache.container_name())?)?;
            let (place, socket) = ((Shelf::Loaded, parts.id), &docker.engine.socket);
            cache.note(&self.turn, place, socket, tally.bytes, config).map_err(unwritable)
        };
        // Without a note, `prune` would not find it.
        note().inspect_err(|_| _ = docker.remove(&name))
    }

    /// As `docker save` would, with plain layers of these `sizes`: the one form that every engine loads.
    fn write_archive(&self, out: &mut dyn Write, parts: &Parts, sizes: &[u64]) -> io::Result<()> {
        let mut archive = Builder::new(out);
        let mut add = |name: &str, size: u64, content: &mut dyn Read| {
            let mut header = Header::new_gnu();
            header.set_size(size);
            header.set_mode(0o644);
            archive.append_data(&mut header, name, content.take(size))
        };
        let mut progress = Progress { doing: "loading", done: 0, total: sizes.iter().sum() };
        let layers: Vec<_> = (0..sizes.len()).map(|index| format!("{index}.tar")).collect();
        for (index, (name, &size)) in layers.iter().zip(sizes).enumerate() {
            let (stored, _) = (parts.open)(index).map_err(io::Error::other)?;
            add(name, size, &mut self.reported(layer::decompressed(stored)?, &mut progress))?;
        }
        let config = format!("{}.json", parts.id.0);
        add(&config, parts.config.len() as u64, &mut &*parts.config)?;
        // It comes last, so that an archive that is cut short loads nothing.
        let manifest = json!([{ "Config": config, "RepoTags": [loaded_name(parts.id)], "Layers": layers }]);
        let manifest = manifest.to_string();
        add("manifest.json", manifest.len() as u64, &mut manifest.as_bytes())?;
        archive.finish()
    }
}
