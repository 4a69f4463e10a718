//! The `v` that every signed or hashed JSON object carries.

use serde::Deserialize;

use crate::{Reason, Result};

pub const CURRENT: u32 = 1;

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
