//! The host's variables that a sandbox is given.

use std::fmt;
use std::str::FromStr;

use proxenos_proto::host::Target;
use proxenos_proto::serde_as_string;
use proxenos_proto::text::Invalid;

use crate::address::HostRule;
use crate::policy::Dialect;

const PROXY_VARIABLES: [&str; 5] = ["HTTP_PROXY", "HTTPS_PROXY", "FTP_PROXY", "ALL_PROXY", "NO_PROXY"];
/// A secret in one of these would steer the request, or not arrive.
const STRUCTURAL_HEADERS: [&str; 8] = [
    "host",
    "connection",
    "content-length",
    "transfer-encoding",
    "te",
    "trailer",
    "upgrade",
    "accept-encoding",
];

/// A variable inside, filled from one on the host.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Credential {
    /// The variable inside.
    pub name: String,
    /// The variable on the host.
    pub secret_ref: String,
    /// If any, only these hosts get the value, and the agent sees a placeholder.
    pub hosts: Vec<HostRule>,
    /// The one header in which the placeholder becomes the value.
    pub header: Header,
}

/// A credential and a host that gets its value. Written `NAME@HOST`.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct CredentialFor {
    /// The variable.
    pub name: VariableName,
    /// The host.
    pub host: HostRule,
}

/// The name of an HTTP header that can carry a secret, in lower case.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Header(String);

/// The name of an environment variable.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub struct VariableName(String);

serde_as_string!(Header, VariableName);

impl Credential {
    /// The host's variable `name`, passed in as it is.
    pub(crate) fn plain(name: &VariableName) -> Credential {
        let (name, secret_ref) = (name.to_string(), name.to_string());
        Credential { name, secret_ref, hosts: Vec::new(), header: Header::default() }
    }

    /// What the program sees, if the value stays outside. It is the same in every run, so that a login
    /// which was saved in a named home goes on working.
    pub fn placeholder(&self) -> Option<String> {
        (!self.hosts.is_empty()).then(|| format!("proxenos-{}-placeholder", self.name))
    }

    /// Whether `target` is one of its hosts.
    pub fn is_for(&self, target: &Target) -> bool {
        self.hosts.iter().any(|host| host.allows(target))
    }
}

impl FromStr for CredentialFor {
    type Err = Invalid;

    fn from_str(text: &str) -> Result<Self, Invalid> {
        // The text is not quoted, since a slip of the shell makes it the secret itself.
        let invalid = || Invalid("write NAME@HOST, with the variable's name and no `$`".into());
        let (name, host) = text.rsplit_once('@').ok_or_else(invalid)?;
        Ok(CredentialFor { name: name.parse().map_err(|_| invalid())?, host: host.parse()? })
    }
}

impl Header {
    /// The name as text.
    pub fn as_str(&self) -> &str {
        &self.0
    }
}

impl Default for Header {
    fn default() -> Self {
        Header("authorization".into())
    }
}

impl fmt::Display for Header {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&self.0)
    }
}

impl FromStr for Header {
    type Err = Invalid;

    fn from_str(text: &str) -> Result<Self, Invalid> {
        let name = text.to_ascii_lowercase();
        if name.is_empty() || !name.bytes().all(|b| b.is_ascii_alphanumeric() || b == b'-' || b == b'_') {
            return Err(Invalid(format!("`{text}` is not a header's name")));
        }
        if STRUCTURAL_HEADERS.contains(&name.as_str()) || name.starts_with("proxy-") {
            return Err(Invalid(format!("the header `{text}` cannot carry a credential")));
        }
        Ok(Header(name))
    }
}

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
