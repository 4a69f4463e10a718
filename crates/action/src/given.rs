//! What a run was given, in the policy's own terms, so that an Agentfile can be learned from its journal.

use std::collections::BTreeMap;
use std::ops::Not;
use std::path::{Path, PathBuf};

use proxenos_policy::{
    Credential, Filesystem, Header, HostRule, Model, Pattern, Policy, Preset, Prices, Provider, Publish,
    Redirect, RequestRule, Sandbox,
};
use proxenos_proto::host::Target;
use proxenos_proto::name::Name;
use serde::{Deserialize, Serialize};

/// Part of a run's first record. What has its default is left out.
#[derive(Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Given {
    /// Where it was started.
    pub directory: PathBuf,
    /// The Agentfile that it had.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub agentfile: Option<String>,
    /// Whether a person was asked about other hosts.
    #[serde(skip_serializing_if = "Not::not")]
    pub ask: bool,
    /// Whether what it wrote was held for review.
    #[serde(skip_serializing_if = "Not::not")]
    pub review: bool,
    /// Whether it could use the user's ssh-agent.
    #[serde(skip_serializing_if = "Not::not")]
    pub ssh_agent: bool,
    /// The coding agent that it was set up for.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub preset: Option<Preset>,
    /// Its named home.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub home: Option<Name>,
    /// Its paths as they were named, unless it had only its directory.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub filesystem: Option<Paths>,
    /// The rules whose hosts may be internal.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub allow_internal: Vec<HostRule>,
    /// The targets that are dialled elsewhere.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub connect_to: Vec<Redirect>,
    /// Its published ports.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub publish: Vec<Publish>,
    /// Its rules for requests.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub request_rules: Vec<RequestRule>,
    /// Where its variables come from.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub variables: Vec<Variable>,
    /// Where its model APIs are.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub model_apis: Vec<ModelApi>,
    /// The size of its scratch space.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub disk_mb: Option<u64>,
    /// Its limit on processes.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub max_processes: Option<u32>,
}

/// A [`Filesystem`], with the working directory among its paths.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct Paths {
    /// Shared and writable.
    pub write: Vec<PathBuf>,
    /// Shared and read-only.
    pub read: Vec<PathBuf>,
    /// Hidden.
    pub deny: Vec<PathBuf>,
}

/// A [`Credential`], which is names only.
#[derive(Debug, Serialize, Deserialize)]
pub struct Variable {
    /// The variable inside.
    pub name: String,
    /// The variable on the host.
    pub secret_ref: String,
    /// If any, only these hosts get the value.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub hosts: Vec<HostRule>,
    /// The header in which they get it, unless that is the usual one.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub header: Option<Header>,
}

/// A [`Model`].
#[derive(Debug, Serialize, Deserialize)]
pub struct ModelApi {
    /// The API's dialect.
    pub provider: Provider,
    /// Where it is.
    pub target: Target,
    /// Its base URL, unless that has a part that could be a secret.
    pub url: Option<String>,
    /// The host's variable that holds the key.
    pub secret_ref: String,
    /// The models that may be called. Empty means all.
    pub allow: Vec<String>,
    /// The policy's own prices.
    pub prices: BTreeMap<String, Prices>,
}

impl Given {
    /// What `policy` gives a run in `directory`.
    pub fn of(policy: &Policy, directory: &Path, agentfile: Option<&Path>) -> Given {
        let (sandbox, usual) = (&policy.sandbox, Sandbox::default());
        let variable = |Credential { name, secret_ref, hosts, header }| Variable {
            name,
            secret_ref,
            hosts,
            header: Some(header).filter(|header| *header != Header::default()),
        };
        Given {
            directory: directory.into(),
            agentfile: agentfile.map(|path| path.display().to_string()),
            ask: sandbox.network.ask,
            review: sandbox.review,
            ssh_agent: sandbox.ssh_agent,
            preset: policy.preset,
            home: sandbox.home.clone(),
            filesystem: (sandbox.filesystem != usual.filesystem)
                .then(|| paths(&sandbox.filesystem, directory)),
            allow_internal: sandbox.network.allow_internal.clone(),
            connect_to: sandbox.network.connect_to.clone(),
            publish: sandbox.network.publish.clone(),
            request_rules: sandbox.network.requests.clone(),
            variables: policy.credentials.iter().cloned().map(variable).collect(),
            model_apis: policy.models.iter().map(model_api).collect(),
            disk_mb: Some(sandbox.disk_mb).filter(|mb| *mb != usual.disk_mb),
            max_processes: Some(sandbox.max_processes).filter(|most| *most != usual.max_processes),
        }
    }
}

fn paths(filesystem: &Filesystem, directory: &Path) -> Paths {
    let Filesystem { workdir, mut write, read, deny, .. } = filesystem.clone();
    // A path may lead there by a link or by `..`, and being listed as read-only must not end in a write.
    let is_directory = |path: &PathBuf| path.canonicalize().is_ok_and(|real| real == directory);
    if workdir && !write.iter().chain(&read).any(is_directory) {
        write.insert(0, directory.into());
    }
    Paths { write, read, deny }
}

fn model_api(model: &Model) -> ModelApi {
    // Some gateways take their key in the URL.
    let is_word = |segment: &str| segment.len() <= 12;
    let is_plain = model.url.uri.query().is_none() && model.url.uri.path().split('/').all(is_word);
    ModelApi {
        provider: model.provider,
        target: model.url.target.clone(),
        url: is_plain.then(|| model.url.to_string()),
        secret_ref: model.secret_ref.clone(),
        allow: model.allow.iter().map(|(Pattern::Exact(name) | Pattern::Glob(name))| name.clone()).collect(),
        prices: model.prices.clone(),
    }
}
