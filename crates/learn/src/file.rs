//! The sections of the learned file. What restricted the run is kept, whether or not it was met.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use proxenos_action::{ModelApi, Paths, Variable};
use proxenos_policy::{Dialect, Isolation, Model, Origin, Prices, Reference};
use proxenos_proto::name::Name;
use proxenos_store::RunInfo;

use crate::network;
use crate::trace::Trace;
use crate::yaml::Node;

pub fn agentfile(trace: &Trace, run: &RunInfo, origin: &Origin, command: &[String]) -> Node {
    let (start, given) = (&trace.start, &trace.start.given);
    let models =
        given.model_apis.iter().filter_map(|api| model(trace, api, trace.models.get(&api.provider)?));
    let spending = [
        ("max_per_run_usd", Node::optional(start.max_per_run_usd)),
        ("max_per_day_usd", Node::optional(start.max_per_day_usd)),
        ("max_per_month_usd", Node::optional(start.max_per_month_usd)),
    ];
    let seconds = Node::optional(start.max_duration_seconds.map(f64::ceil));
    // Caps on the day and the month are an identity's.
    let identity = Node::optional(Some(&run.identity).filter(|name| **name != Name::default()));
    Node::map([
        ("apiVersion", Node::text(Dialect::Proxenos)),
        ("identity", Node::map([("name", identity)])),
        ("sandbox", sandbox(trace, origin, command)),
        ("credentials", Node::List(given.variables.iter().map(credential).collect())),
        ("models", Node::List(models.collect())),
        ("spending", Node::map(spending)),
        ("limits", Node::map([("max_duration_seconds", seconds)])),
    ])
}

fn sandbox(trace: &Trace, origin: &Origin, command: &[String]) -> Node {
    let (start, given) = (&trace.start, &trace.start.given);
    let image = start.image.as_ref().and_then(|image| image.parse::<Reference>().ok());
    let isolation = start.isolation_required.unwrap_or(start.isolation_achieved);
    let only_directory = || Paths { write: vec![given.directory.clone()], ..Paths::default() };
    let Paths { write, read, deny } = given.filesystem.clone().unwrap_or_else(only_directory);
    let written = |paths: Vec<PathBuf>| paths.into_iter().map(|path| shortened(&path, origin));
    let shown = |paths| written(paths).map(|path| path.display().to_string());
    // An empty `write` says something: without the key, the working directory would be writable.
    let filesystem = [
        ("write", Node::row(shown(write))),
        ("read", Node::row_if_any(shown(read))),
        ("deny", Node::row_if_any(shown(deny))),
    ];
    Node::map([
        ("command", Node::row_if_any(command)),
        ("image", Node::optional(image.map(|image| image.resolved(|path| shortened(path, origin))))),
        ("isolation", Node::optional(Some(isolation).filter(|level| *level == Isolation::Kernel))),
        ("home", Node::optional(given.home.as_ref())),
        ("ssh_agent", if given.ssh_agent { Node::Inline("true".into()) } else { Node::NOTHING }),
        ("memory_mb", Node::optional(start.memory_mb)),
        ("disk_mb", Node::optional(given.disk_mb)),
        ("max_processes", Node::optional(given.max_processes)),
        ("filesystem", Node::map(filesystem)),
        ("network", network::section(trace)),
    ])
}

/// `path` as it still holds when the project has moved, or is someone else's.
fn shortened(path: &Path, origin: &Origin) -> PathBuf {
    match (path.strip_prefix(&origin.dir), path.strip_prefix(&origin.home)) {
        (Ok(rest), _) if rest.as_os_str().is_empty() => ".".into(),
        (Ok(rest), _) if rest.to_string_lossy().starts_with(['~', '$']) => Path::new(".").join(rest),
        (Ok(rest), _) => rest.into(),
        (_, Ok(rest)) => Path::new("~").join(rest),
        _ => path.into(),
    }
}

fn credential(Variable { name, secret_ref, hosts, header }: &Variable) -> Node {
    Node::map([
        ("name", Node::text(name)),
        ("secret_ref", Node::optional(Some(secret_ref).filter(|source| *source != name))),
        ("hosts", Node::row_if_any(hosts)),
        ("header", Node::optional(header.as_ref())),
    ])
}

/// `None` if the journal lacks its URL: the provider's own would be sent a key that is meant for another.
fn model(trace: &Trace, api: &ModelApi, called: &BTreeSet<String>) -> Option<Node> {
    let (usual, url) = (Model::usual(api.provider), api.url.as_ref()?);
    // The program chose the names, and one with a `*` would be a pattern here.
    let named: Vec<_> = called.iter().filter(|name| !name.contains('*') && !name.is_empty()).collect();
    // A list would close the API's host to a program that also went there directly.
    let can_narrow = !named.is_empty() && !trace.targets.contains(&api.target);
    Some(Node::map([
        ("provider", Node::text(api.provider)),
        ("url", Node::optional(Some(url).filter(|url| **url != usual.url.to_string()))),
        ("secret_ref", Node::optional(Some(&api.secret_ref).filter(|name| **name != usual.secret_ref))),
        ("allow", if can_narrow { Node::row(named) } else { Node::row_if_any(&api.allow) }),
        ("prices", Node::map(api.prices.iter().map(|(name, each)| (name, prices(each))))),
    ]))
}

fn prices(&Prices { input, output, cache_read, cache_write }: &Prices) -> Node {
    let unless_usual = |price| Node::optional(Some(price).filter(|price| *price != input));
    Node::map([
        ("input", Node::text(input)),
        ("output", Node::text(output)),
        ("cache_read", unless_usual(cache_read)),
        ("cache_write", unless_usual(cache_write)),
    ])
}
