//! Leaving an image's files to a Docker engine, and noting what a run must know of them.

use std::io::{self, Read, Write};
use std::path::Path;

use proxenos_proto::Result;
use serde_json::json;
use tar::{Builder, Entry, EntryType, Header};

use super::{Job, Parts, Progress};
use crate::Digest;
use crate::cache::{Shelf, loaded_name, unwritable};
use crate::docker::{Docker, Inspected};
use crate::layer::{self, Hashed};
use crate::manifest::check_digest;
use crate::tally::{Tally, climbs_out, leads_out, relative};

impl Job<'_> {
    /// Where the image is, if the engine has it.
    pub fn find_in(&self, docker: Docker, id: Digest) -> Result<Option<Shelf>> {
        if docker.inspect(&loaded_name(id))?.is_some() {
            return Ok(self.fetch.cache.has(Shelf::Loaded, id).then_some(Shelf::Loaded));
        }
        // The user's own may have no name. If it got ours, it would go with that.
        docker
            .inspect(&id.to_string())?
            .filter(|own| own.id == id)
            .map(|own| self.borrow(docker, own))
            .transpose()
    }

    /// Uses one of the user's own images as it is.
    pub fn borrow(&self, docker: Docker, own: Inspected) -> Result<Shelf> {
        let (cache, Inspected { id, size, config, platform }) = (self.fetch.cache, own);
        platform.check()?;
        let accounts = docker.accounts(&id.to_string(), &cache.container_name())?;
        let config = config.unwrap_or_default().config(&accounts)?;
        cache
            .note(&self.turn, (Shelf::Borrowed, id), &docker.engine.socket, size, config)
            .map_err(unwritable)?;
        Ok(Shelf::Borrowed)
    }

    /// The engine runs as root, and sees nothing of an image until all of it has passed the checks.
    pub fn load(&self, docker: Docker, parts: Parts) -> Result<()> {
        let (cache, name, mut tally) = (self.fetch.cache, loaded_name(parts.id), Tally::default());
        let sizes = self.each_layer("checking", &parts, |layer, size, content| {
            tally.walk(layer, size, content, check_link)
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
            let mut content =
                Hashed::new(self.reported(layer::decompressed(stored)?.take(size), &mut progress));
            add(name, size, &mut content)?;
            // This is a second reading, and an archive may lie where an agent can write.
            check_digest(content.finish()?, parts.document.layers()[index]).map_err(io::Error::other)?;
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

/// As much as can be told of a link from its own entry. The engine confines the rest.
fn check_link(name: &Path, entry: &mut Entry<&mut dyn Read>) -> io::Result<()> {
    let target = entry.link_name()?.unwrap_or_default();
    match entry.header().entry_type() {
        EntryType::Symlink if climbs_out(name.parent().unwrap_or(name), &target) => Err(leads_out()),
        EntryType::Link => relative(&target).map(drop),
        _ => Ok(()),
    }
}

#[cfg(test)]
mod tests {
    use std::fs::{self, File};

    use proxenos_proto::merkle::Hash;

    use super::*;
    use crate::{Cache, Fetch};

    #[test]
    fn a_layer_that_changes_after_its_check_gives_an_archive_with_no_manifest() {
        let home = tempfile::tempdir().unwrap();
        let (cache, layer) = (Cache::new(home.path()), home.path().join("layer"));
        let fetch =
            Fetch { cache: &cache, into: None, variable: &|_| None, is_refresh: false, progress: &|_| () };
        let runtime = tokio::runtime::Builder::new_current_thread().build().unwrap();
        let job = Job { fetch: &fetch, runtime: &runtime, into: None, turn: cache.turn().unwrap() };
        let config = json!({ "rootfs": { "diff_ids": [Digest(Hash::of(&[b"checked"]))] } }).to_string();
        let open = |_| Ok((File::open(&layer).unwrap().take(7), None));
        let parts = Parts::new(config.as_bytes(), 1, &open).unwrap();
        for (content, loads) in [("checked", true), ("swapped", false), ("cut", false)] {
            fs::write(&layer, content).unwrap();
            let mut archive = Vec::new();
            assert_eq!(job.write_archive(&mut archive, &parts, &[7]).is_ok(), loads, "{content}");
            assert_eq!(String::from_utf8_lossy(&archive).contains("manifest.json"), loads, "{content}");
        }
    }
}
