//! The Agentfile, and the decisions that follow from it. No I/O, no clock.

mod a2a;
mod address;
mod bypass;
mod check;
mod credential;
pub mod device;
mod file;
mod flags;
mod gates;
mod image;
mod inspection;
mod network;
mod policy;
mod preset;
mod problem;
mod request;
mod sandbox;
mod skill;
mod yaml;

use std::path::PathBuf;

pub use a2a::{A2a, Listen, Peer};
pub use address::{HostRule, Publish, Redirect};
pub use credential::{Credential, CredentialFor, Header, VariableName};
pub use flags::Flags;
pub use gates::{
    GateRule, HumanGates, McpServer, Meter, Model, OnTimeout, Pattern, Prices, Pricing, Provider, Spending,
    Transport,
};
pub use image::{Digest, Named, Reference};
pub use network::{Egress, Network, Route};
pub use policy::{Dialect, Identity, Policy};
pub use preset::Preset;
pub use problem::{Problem, Problems};
pub use proxenos_proto::url::Url;
pub use request::{Method, PathPattern, RequestRule};
pub use sandbox::{Filesystem, Isolation, Sandbox, SandboxKind};
pub use skill::{Address, Backend, Chat, Delegation, Endpoint, InboundPolicy, Quota, Skill};

/// The size of the largest Agentfile.
pub const MAX_BYTES: usize = 1 << 20;

/// The short Agentfile that a new project starts with.
pub const TEMPLATE: &str = include_str!("template.yaml");

/// Where an Agentfile came from.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Origin {
    /// What errors call the file.
    pub name: String,
    /// The absolute directory where relative paths start.
    pub dir: PathBuf,
    /// What `~` stands for.
    pub home: PathBuf,
}

/// Reads an Agentfile in either dialect.
pub fn parse(bytes: &[u8], origin: &Origin) -> Result<Policy, Problems> {
    let text = yaml::decode(bytes).map_err(|problem| Problems::new(&origin.name, "", vec![problem]))?;
    let read = || {
        let root = yaml::load(&text).map_err(|problem| vec![problem])?;
        let (dialect, file) = file::read(&root)?;
        check::policy(dialect, file, origin)
    };
    read().map_err(|problems| Problems::new(&origin.name, &text, problems))
}

/// The Agentfile's JSON Schema, for editors.
pub fn schema() -> serde_json::Value {
    // Draft 7 is the newest that the common YAML editors understand in full.
    schemars::generate::SchemaSettings::draft07()
        .into_generator()
        .into_root_schema_for::<file::Agentfile>()
        .into()
}
