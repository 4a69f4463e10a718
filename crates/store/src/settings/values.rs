//! The types of the settings' values, and how each is written.

use std::fmt;
use std::net::SocketAddr;
use std::str::FromStr;

use proxenos_proto::identity::AgentId;
use proxenos_proto::text::Invalid;
use proxenos_proto::{serde_as_string, words};

const MAX_DAYS: u32 = 36_500;

/// How long content is kept.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Retention {
    /// This many days, and at least one.
    Days(u32),
    /// Until the operator says otherwise.
    Forever,
}

/// A `postgres://` URL. Its login and its options are never shown.
#[derive(Clone, PartialEq, Eq)]
pub struct Database(String);

serde_as_string!(Retention, Database);

words! {
    /// Whether a part of the product may be used.
    #[derive(Default)]
    pub enum Switch {
        /// It may.
        #[default]
        On = "on",
        /// It may not.
        Off = "off",
    }
}

impl Default for Retention {
    fn default() -> Self {
        Retention::Days(30)
    }
}

impl FromStr for Retention {
    type Err = Invalid;

    fn from_str(text: &str) -> Result<Self, Invalid> {
        match text.strip_suffix('d').and_then(|days| days.parse().ok()) {
            Some(days @ 1..=MAX_DAYS) => Ok(Retention::Days(days)),
            _ if text == "forever" => Ok(Retention::Forever),
            _ => Err(Invalid(format!(
                "`{text}` is neither a number of days from 1d to {MAX_DAYS}d nor `forever`"
            ))),
        }
    }
}

impl fmt::Display for Retention {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Retention::Days(days) => write!(f, "{days}d"),
            Retention::Forever => f.write_str("forever"),
        }
    }
}

impl Database {
    /// All of it, with its password.
    pub fn url(&self) -> &str {
        &self.0
    }
}

impl FromStr for Database {
    type Err = Invalid;

    fn from_str(text: &str) -> Result<Self, Invalid> {
        // Otherwise nobody could tell where a password ends.
        let is_clear = text.split_once('?').is_none_or(|(_, options)| !options.contains('@'));
        match text.split_once("://") {
            Some(("postgres" | "postgresql", _)) if is_clear => Ok(Database(text.into())),
            _ => Err(Invalid("give a postgres:// URL".into())),
        }
    }
}

impl fmt::Display for Database {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let url = self.0.split_once('?').map_or(&*self.0, |(url, _)| url);
        match url.rsplit_once('@') {
            Some((_, place)) => write!(f, "postgres://***@{place}"),
            None => f.write_str(url),
        }
    }
}

impl fmt::Debug for Database {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

pub fn address(text: &str) -> Result<SocketAddr, Invalid> {
    text.parse()
        .map_err(|_| Invalid(format!("`{text}` is not an IP address and a port, such as 0.0.0.0:7440")))
}

/// Ids with commas or white space between them. A repeated one counts once.
pub fn ids(text: &str) -> Result<Vec<AgentId>, Invalid> {
    let mut ids = Vec::new();
    for word in text.split(|c: char| c == ',' || c.is_whitespace()).filter(|word| !word.is_empty()) {
        let id = word.parse()?;
        if !ids.contains(&id) {
            ids.push(id);
        }
    }
    Ok(ids)
}
