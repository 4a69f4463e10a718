//! The node's tables. Every row belongs to one identity.

pub mod clock;
pub mod entries;
pub mod expiry;
pub mod grants;
pub mod hubs;
pub mod papers;
pub mod refusals;
pub mod tasks;
pub mod wrapping;

use proxenos_proto::{Because, Reason, Result};
pub use proxenos_store::query::{all, one};
use serde::Serialize;
use serde::de::DeserializeOwned;

pub fn to_json(value: &impl Serialize) -> Result<String> {
    serde_json::to_string(value).because(Reason::StoreUnavailable, "writing to the store")
}

pub fn from_json<T: DeserializeOwned>(json: impl AsRef<[u8]>) -> Result<T> {
    serde_json::from_slice(json.as_ref()).because(Reason::StoreUnavailable, "reading the store")
}
