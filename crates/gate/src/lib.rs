//! The gates between a sandbox and the world. Each asks the action path before it lets anything through.
#![cfg(target_os = "linux")]

pub mod egress;
pub mod front;

/// The wait after a failed `accept`, such as for lack of descriptors.
const ACCEPT_BACKOFF: std::time::Duration = std::time::Duration::from_millis(50);
