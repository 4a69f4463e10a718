//! Metadata: a JSON object, kept as its exact text. Keys under `proxenos.` and `x402.` are the local node's alone.

use std::collections::BTreeMap;

use serde::de::Error;
use serde::{Deserialize, Deserializer};
use serde_json::value::{RawValue, to_raw_value};

/// An object's exact text, if there is one.
pub type Metadata = Option<Box<RawValue>>;

const RESERVED: [&str; 2] = ["proxenos.", "x402."];

/// Its members. What is not an object has none.
pub fn members(metadata: &Metadata) -> BTreeMap<String, &RawValue> {
    metadata.as_ref().and_then(|text| serde_json::from_str(text.get()).ok()).unwrap_or_default()
}

/// What may be shown of a peer's metadata: all of it, unless it is no object or claims one of our keys.
pub fn foreign(metadata: &Metadata) -> Metadata {
    let text = metadata.as_ref()?;
    let mut members: BTreeMap<String, &RawValue> = serde_json::from_str(text.get()).ok()?;
    let count = members.len();
    members.retain(|key, _| !is_reserved(key));
    if members.len() == count { Some(text.clone()) } else { to_raw_value(&members).ok() }
}

/// One object with the members of all. Of two with one key, the later holds.
pub fn merged<'a>(all: impl IntoIterator<Item = &'a Metadata>) -> Metadata {
    let members: BTreeMap<_, _> = all.into_iter().flat_map(members).collect();
    to_raw_value(&members).ok().filter(|_| !members.is_empty())
}

/// Some readers match keys in any case.
fn is_reserved(key: &str) -> bool {
    RESERVED.iter().any(|ours| key.get(..ours.len()).is_some_and(|start| start.eq_ignore_ascii_case(ours)))
}

pub(crate) fn object<'de, D: Deserializer<'de>>(from: D) -> Result<Metadata, D::Error> {
    match Metadata::deserialize(from)? {
        Some(text) if !text.get().starts_with('{') => Err(D::Error::custom("metadata must be an object")),
        metadata => Ok(metadata),
    }
}
