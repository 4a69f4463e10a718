//! The gates between a sandbox and the world. Each asks the action path before it lets anything through.
#![cfg(target_os = "linux")]

pub mod egress;
