//! What Constle leaves on disk: its identities, its approvers' keys and its audit logs.

mod approver;
mod identity;
mod log;

pub use crate::approver::{create_approver, read_approver};
pub use crate::identity::{Imported, identities};
pub use crate::log::{VerifiedLog, is_log, verify_log};
