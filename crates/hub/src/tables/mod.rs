//! The hub's rules, each beside its queries. Every function runs inside a database job.

pub mod agents;
mod columns;
pub mod directory;
pub mod endorsements;
pub mod federation;
pub mod files;
pub mod heads;
pub mod histories;
pub mod incidents;
pub mod ledger;
pub mod mail;
pub mod membership;
pub mod quota;
pub mod reviews;
pub mod totals;

use proxenos_proto::{Because, Reason, Result};
use serde::Serialize;

pub fn to_json(value: &impl Serialize) -> Result<Vec<u8>> {
    serde_json::to_vec(value).because(Reason::MessageMalformed, "writing JSON")
}
