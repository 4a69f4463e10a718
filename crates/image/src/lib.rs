//! OCI images: fetched from a registry, a Docker engine or an archive, checked, and unpacked into a cache or
//! loaded into an engine.
//!
//! An image is outside input. Nothing of it is written beyond its own directory, and that gets its place in
//! the cache only once every layer has matched its digest.
#![cfg(target_os = "linux")]

mod cache;
mod config;
mod docker;
mod fetch;
mod http;
mod layer;
mod manifest;
mod registry;
mod source;
mod tally;
mod unpack;

pub use cache::{Cache, Image, Listed, Root};
pub use config::{Config, User};
pub use fetch::{Fetch, Progress};
pub use proxenos_net::Engine;
pub use proxenos_policy::{Digest, Reference};
