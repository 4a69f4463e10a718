//! The formats and checked types that every other crate shares. No I/O, no clock, no randomness.

pub mod host;
pub mod key;
pub mod money;
pub mod name;
pub mod reason;
pub mod text;

pub use reason::{Error, Reason, Result};
