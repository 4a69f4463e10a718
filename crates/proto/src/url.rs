//! The URLs of servers that an operator names.

use std::fmt;
use std::str::FromStr;

use http::Uri;

use crate::host::{Host, Target};
use crate::serde_as_string;
use crate::text::Invalid;

/// An `http` or `https` URL with a checked host, and no user name or password.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Url {
    /// The whole URL.
    pub uri: Uri,
    /// Its host, with its own port or its scheme's.
    pub target: Target,
}

serde_as_string!(Url);

impl Url {
    /// Whether it is an `https` URL.
    pub fn is_tls(&self) -> bool {
        self.uri.scheme_str() == Some("https")
    }
}

impl FromStr for Url {
    type Err = Invalid;

    fn from_str(text: &str) -> Result<Self, Invalid> {
        // The URL is not quoted, since it may hold a token.
        let invalid = |why: &str| Invalid(format!("this is not a usable URL: {why}"));
        let uri: Uri = text.parse().map_err(|cause| invalid(&format!("{cause}")))?;
        let (default_port, authority) = match (uri.scheme_str(), uri.authority()) {
            (Some("http"), Some(authority)) => (80, authority.as_str()),
            (Some("https"), Some(authority)) => (443, authority.as_str()),
            _ => return Err(invalid("it must start with http:// or https://")),
        };
        if authority.contains('@') {
            return Err(invalid("it has a user name or password"));
        }
        let (host, port) = Host::with_optional_port(authority)?;
        Ok(Url { target: Target { host, port: port.unwrap_or(default_port) }, uri })
    }
}

impl fmt::Display for Url {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.uri.fmt(f)
    }
}
