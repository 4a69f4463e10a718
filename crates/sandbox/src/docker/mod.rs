//! The Docker backend: the engine builds the root and keeps the limits, and the same init runs inside.
//!
//! The container has no network, and its description holds no secret. The [`keeper`] makes it, hands the
//! supervisor's channel to its first process over a mounted socket, and removes it when either side ends.

mod binds;
mod config;
pub(crate) mod keeper;
mod loader;
mod staged;

use std::path::{Component, Path, PathBuf};
use std::time::Duration;

use proxenos_proto::{Reason, Result};
use serde::{Deserialize, Serialize};

use crate::{Account, Limits, Mount, Source};

/// The file name of the executable inside.
pub(crate) const INIT: &str = "proxenos-container";
/// The socket beside it.
pub(crate) const SOCKET: &str = "socket";

/// How long the engine may take over a call, and the init to connect.
const PATIENCE: Duration = Duration::from_secs(60);

/// Where and as whom a sandbox runs on Docker.
#[derive(Clone, Serialize, Deserialize)]
pub struct Container {
    /// The engine's socket.
    pub engine: PathBuf,
    /// The engine's name for the image.
    pub image: String,
    /// The image's user. It is used only if nothing of the host is shared: files there need the host's user.
    pub account: Account,
    /// A private directory of the host, for what is mounted inside.
    pub staging: PathBuf,
}

/// Refuses a volume that would hide some of the host's files, or have the engine make directories among them.
pub(crate) fn check_volume(volume: &Path, mounts: &[Mount]) -> Result<()> {
    let is_host = |mount: &&Mount| matches!(mount.source, Source::Host { .. });
    let is_plain = !volume.components().any(|part| part == Component::ParentDir);
    if mounts.iter().filter(is_host).any(|mount| !is_plain || volume.starts_with(&mount.at)) {
        let message = format!("the image has a volume at {}, within a path of the host", volume.display());
        return Err(Reason::PathRefused
            .error(message)
            .hint("Use the native backend, which needs no volumes."));
    }
    Ok(())
}

/// What the keeper is told: all of a spec that the engine may know.
#[derive(Serialize, Deserialize)]
pub(crate) struct Request {
    pub container: Container,
    pub mounts: Vec<Mount>,
    pub limits: Limits,
    /// The names of the program's variables, and so of all the image's.
    pub variables: Vec<String>,
}

/// What the init is told, with the channel.
#[derive(Serialize, Deserialize)]
pub(crate) struct Greeting {
    /// `None` is whoever owns the socket.
    pub account: Option<Account>,
    /// The device and inode that each path must lead to. The engine mounts by name, and follows links.
    pub expected: Vec<(PathBuf, (u64, u64))>,
    /// The image's volumes that no mount has replaced.
    pub volumes: Vec<PathBuf>,
}
