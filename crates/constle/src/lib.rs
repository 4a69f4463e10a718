//! What Constle leaves on disk: its identities, to import, and its audit logs, to verify.

mod approval;
mod identity;
mod log;

pub use crate::identity::{Imported, identities};
pub use crate::log::{VerifiedLog, is_log, verify_log};
