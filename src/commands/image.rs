//! `image`, and fetching the images that a policy names.

use std::sync::Mutex;

use indicatif::{HumanBytes, ProgressBar};
use proxenos_image::{Cache, Fetch, Image, Listed, Progress, Reference};
use proxenos_net::Engine;
use proxenos_policy::SandboxKind;
use proxenos_proto::{Result, locked};
use serde_json::json;

use super::progress;
use crate::cli;
use crate::context::{Context, absolute};
use crate::output;

pub fn image(context: &Context, action: cli::Image) -> Result<()> {
    let cache = Cache::new(context.store()?.home());
    match action {
        cli::Image::List => list(context, &cache.list()?),
        cli::Image::Prune => {
            let removed = cache.prune()?;
            let (count, bytes) = (removed.len(), HumanBytes(removed.iter().map(|image| image.bytes).sum()));
            output::note(format_args!("Removed {count}, of {bytes}. Left: {}.", cache.list()?.len()));
            list(context, &removed)
        }
        cli::Image::Pull { image } => {
            let reference = from_here(image)?;
            let Image { id, digest, .. } = fetch_into(&cache, None, &reference, true)?;
            if context.json {
                return output::json(&json!({ "name": reference.to_string(), "id": id, "digest": digest }));
            }
            output::line(digest)
        }
    }
}

/// Brings each image to where its backend needs it. They stay there for as long as the result is kept.
pub fn fetch(
    context: &Context,
    images: impl Iterator<Item = (Reference, SandboxKind)>,
) -> Result<Vec<Image>> {
    let fetch = |(reference, kind)| {
        let into = (kind == SandboxKind::Docker).then(|| Engine::require(variable)).transpose()?;
        fetch_into(&Cache::new(context.store()?.home()), into.as_ref(), &reference, false)
    };
    images.map(fetch).collect()
}

/// With its path taken from the working directory.
pub fn from_here(reference: Reference) -> Result<Reference> {
    let here = absolute(".")?;
    Ok(reference.resolved(|path| here.join(path).components().collect()))
}

fn fetch_into(
    cache: &Cache,
    into: Option<&Engine>,
    reference: &Reference,
    is_refresh: bool,
) -> Result<Image> {
    let shown = Mutex::new(None::<(&str, ProgressBar)>);
    let progress = |Progress { doing, done, total }| {
        let mut shown = locked(&shown);
        shown.take_if(|(step, _)| *step != doing);
        shown.get_or_insert_with(|| (doing, progress::bar(doing, total))).1.set_position(done);
    };
    Fetch { cache, into, variable: &variable, is_refresh, progress: &progress }.image(reference)
}

fn variable(name: &str) -> Option<String> {
    std::env::var(name).ok().filter(|value| !value.is_empty())
}

fn list(context: &Context, images: &[Listed]) -> Result<()> {
    if context.json || images.is_empty() {
        return images.iter().try_for_each(output::json);
    }
    let row = |image: &Listed| {
        let (id, size) = (image.id.0.to_string()[..12].into(), HumanBytes(image.bytes).to_string());
        let place = if image.in_engine { "docker" } else { "cache" };
        [id, size, place.into(), format!("{:.0}", image.fetched), image.names.join(", ")]
    };
    output::listing(["IMAGE", "SIZE", "IN", "FETCHED", "NAMES"], images.iter().map(row))
}
