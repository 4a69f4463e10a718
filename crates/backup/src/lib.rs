//! Backups of a home, and identities that move to another one.
//!
//! Both are an archive of a home: an export is one of a home with a single identity. What arrives is unpacked,
//! checked and brought up to date in a staging place, and only then takes effect, in one step.
#![cfg(target_os = "linux")]

mod archive;
mod check;
mod copy;
mod home;
mod identity;
mod rows;
mod staging;
mod swap;

pub use crate::copy::Contents;
pub use crate::home::{Restored, Target, back_up};
pub use crate::identity::{Imported, export, import};
use proxenos_proto::Result;
use proxenos_store::{Identity, Store};

/// Gives an identity that has come out of an archive its new epoch. It must keep no clone of the store.
pub trait Resume<T>: FnMut(&Store, Identity) -> Result<T> {}

impl<T, F: FnMut(&Store, Identity) -> Result<T>> Resume<T> for F {}
