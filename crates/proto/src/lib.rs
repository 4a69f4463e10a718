//! The formats and checked types that every other crate shares. No I/O, no clock, no randomness.

pub mod approval;
pub mod checkpoint;
pub mod history;
pub mod host;
pub mod identity;
pub mod journal;
pub mod key;
pub mod lines;
pub mod merkle;
pub mod money;
pub mod name;
pub mod note;
pub mod reason;
pub mod text;
mod version;

pub use reason::{Because, Error, Reason, Result};
