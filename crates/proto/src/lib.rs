//! The formats and checked types that every other crate shares. No I/O, no clock, no randomness.

pub mod approval;
pub mod bytes;
pub mod checkpoint;
pub mod history;
pub mod host;
pub mod hub;
pub mod identity;
pub mod journal;
pub mod key;
pub mod lines;
pub mod merkle;
pub mod money;
pub mod name;
pub mod note;
pub mod payment;
pub mod reason;
pub mod signed;
pub mod socks;
pub mod text;
pub mod url;
pub mod version;
pub mod wire;

pub use reason::{Because, Error, Reason, Result};
