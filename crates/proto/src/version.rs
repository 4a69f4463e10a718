//! The `v` that every signed or hashed JSON object carries.

use serde::{Deserialize, Deserializer, Serialize, Serializer};

use crate::{Reason, Result};

pub(crate) const CURRENT: u32 = 1;

/// A `v` that is 1. Any other fails to parse.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct V1;

impl Serialize for V1 {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_u32(CURRENT)
    }
}

impl<'de> Deserialize<'de> for V1 {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        match u32::deserialize(deserializer)? {
            CURRENT => Ok(V1),
            other => Err(serde::de::Error::custom(format_args!("format {other} is not known"))),
        }
    }
}

/// Refuses an object from a later version, whose other fields may have any shape.
pub fn refuse_newer(json: &[u8], what: &str) -> Result<()> {
    #[derive(Deserialize)]
    struct Versioned {
        v: u32,
    }

    match serde_json::from_slice(json) {
        Ok(Versioned { v }) if v > CURRENT => {
            Err(Reason::FormatTooNew.error(format!("{what} is in format {v}, and only {CURRENT} is known")))
        }
        _ => Ok(()),
    }
}
