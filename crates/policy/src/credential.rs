//! The host's variables that a sandbox is given.

use std::fmt;
use std::str::FromStr;

use proxenos_proto::serde_as_string;
use proxenos_proto::text::Invalid;

use crate::address::HostRule;
use crate::policy::Dialect;

const PROXY_VARIABLES: [&str; 5] = ["HTTP_PROXY", "HTTPS_PROXY", "FTP_PROXY", "ALL_PROXY", "NO_PROXY"];

/// A variable inside, filled from one on the host.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Credential {
    /// The variable inside.
    pub name: String,
    /// The variable on the host.
    pub secret_ref: String,
    /// If any, only these hosts get the value, and the agent sees a placeholder.
    pub hosts: Vec<HostRule>,
}

/// The name of an environment variable.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub struct VariableName(String);

serde_as_string!(VariableName);

impl VariableName {
    /// The name as text.
    pub fn as_str(&self) -> &str {
        &self.0
    }

    /// Whether a credential of this name could pass for the sandbox's own settings.
    pub(crate) fn is_reserved(&self, dialect: Dialect) -> bool {
        let name = self.0.to_ascii_uppercase();
        PROXY_VARIABLES.contains(&name.as_str())
            || name.starts_with("CONSTLE_")
            || (dialect == Dialect::Proxenos && name.starts_with("PROXENOS_"))
    }
}

impl FromStr for VariableName {
    type Err = Invalid;

    fn from_str(text: &str) -> Result<Self, Invalid> {
        if let Some((name, _secret)) = text.split_once('=') {
            return Err(Invalid(format!(
                "`{name}=...` has a value: set it on the host, and give only its name"
            )));
        }
        let starts_well = text.starts_with(|c: char| !c.is_ascii_digit());
        if !starts_well || !text.bytes().all(|b| b.is_ascii_alphanumeric() || b == b'_') {
            return Err(Invalid(format!(
                "`{text}` is not a variable's name: use letters, digits and `_`, with no digit first"
            )));
        }
        Ok(VariableName(text.into()))
    }
}

impl fmt::Display for VariableName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&self.0)
    }
}
