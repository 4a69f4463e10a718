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

use std::sync::{Mutex, MutexGuard, PoisonError};

pub use reason::{Because, Error, Reason, Result};
use serde::{Deserialize, Deserializer};

/// Locks `mutex`, which must guard nothing that a panic could leave half changed.
pub fn locked<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

/// For `deserialize_with`: a field that is `null` is there, and does not pass for an absent one.
pub fn present<'de, D: Deserializer<'de>, T: Deserialize<'de>>(from: D) -> Result<Option<T>, D::Error> {
    T::deserialize(from).map(Some)
}
