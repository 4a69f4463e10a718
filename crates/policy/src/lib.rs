//! The Agentfile, and the decisions that follow from it. No I/O, no clock.

mod address;
mod credential;
mod flags;
mod gates;
mod network;
mod policy;
mod problem;
mod sandbox;

use std::path::PathBuf;

pub use address::{HostRule, Publish, Redirect, Url};
pub use credential::{Credential, VariableName};
pub use flags::Flags;
pub use gates::{
    GateRule, HumanGates, McpServer, Meter, Model, OnTimeout, Pattern, Prices, Pricing, Provider, Spending,
    Transport,
};
pub use network::{Egress, Network, Route};
pub use policy::{Dialect, Identity, Policy};
pub use problem::{Problem, Problems};
pub use sandbox::{Filesystem, Isolation, Sandbox};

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
pub fn parse(_bytes: &[u8], origin: &Origin) -> Result<Policy, Problems> {
    let problem = Problem::at(problem::Place::START, "Agentfiles are not read yet", "Use flags.");
    Err(Problems::new(&origin.name, "", vec![problem]))
}

/// The Agentfile's JSON Schema, for editors.
pub fn schema() -> serde_json::Value {
    serde_json::Value::Bool(true)
}

/// Defines an enum whose values are written as fixed words.
macro_rules! keywords {
    ($(#[$meta:meta])* $vis:vis enum $name:ident { $($(#[$each:meta])* $variant:ident = $word:literal,)+ }) => {
        $(#[$meta])*
        #[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
        $vis enum $name { $($(#[$each])* $variant,)+ }

        impl $name {
            const WORDS: &[&str] = &[$($word),+];
        }

        impl std::str::FromStr for $name {
            type Err = proxenos_proto::text::Invalid;

            fn from_str(text: &str) -> Result<Self, Self::Err> {
                match text {
                    $($word => Ok(Self::$variant),)+
                    _ => Err(proxenos_proto::text::Invalid(format!(
                        "`{text}` is not one of {}",
                        Self::WORDS.join(", ")
                    ))),
                }
            }
        }

        impl std::fmt::Display for $name {
            fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
                f.pad(Self::WORDS[*self as usize])
            }
        }

        proxenos_proto::serde_as_string!($name);
    };
}
pub(crate) use keywords;
