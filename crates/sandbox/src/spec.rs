//! What a sandbox is made of: plain data, with every policy question already answered.

use std::ffi::OsString;
use std::net::{Ipv4Addr, SocketAddr};
use std::path::PathBuf;

use serde::{Deserialize, Serialize};

/// Where the supervisor answers DNS inside every sandbox.
pub const GATE_ADDRESS: Ipv4Addr = Ipv4Addr::new(127, 64, 0, 1);

/// The host name inside every sandbox.
pub const HOSTNAME: &str = "proxenos";

/// One sandbox. Its root has `/proc` and `/dev`.
#[derive(Clone, Serialize, Deserialize)]
pub struct Spec {
    /// The program and its arguments. A bare name is looked up in the `PATH` of `environment`.
    pub command: Vec<String>,
    /// The program's whole environment.
    pub environment: Vec<(String, OsString)>,
    /// Where the program starts.
    pub directory: PathBuf,
    /// What the root starts as.
    pub root: Root,
    /// What the root holds, applied in order.
    pub mounts: Vec<Mount>,
    /// The TCP addresses inside whose connections go to the supervisor.
    pub captured: Vec<SocketAddr>,
    /// A second name for one of them.
    pub alias: Option<Alias>,
    /// The ports inside that the supervisor connects to.
    pub published: Vec<u16>,
    /// What the program may use up.
    pub limits: Limits,
}

/// A Unix socket inside, whose connections go on to a captured address.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Alias {
    /// Where it is made.
    pub path: PathBuf,
    /// Where it leads.
    pub address: SocketAddr,
}

/// The bottom of a sandbox's files. No part of a path here may be a link.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub enum Root {
    /// Nothing, and read-only.
    Empty,
    /// A tree of the host. Changes to it go to scratch.
    Image(PathBuf),
    /// A tree of the host, which gets the changes.
    Tree(PathBuf),
    /// Whatever a container's engine has made of its image.
    Container,
}

/// The numbers of a user and a group.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct Account {
    /// The user's.
    pub uid: u32,
    /// The group's.
    pub gid: u32,
}

/// One entry of the sandbox's root.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Mount {
    /// The absolute path inside. No part of it but the last may be a link.
    pub at: PathBuf,
    /// What appears there.
    pub source: Source,
}

/// What a [`Mount`] shows.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub enum Source {
    /// A file or tree of the host. No part of `path` may be a link.
    Host {
        /// The path on the host.
        path: PathBuf,
        /// Whether writes reach the host.
        writable: bool,
    },
    /// The host's directory at the same path, under an overlay. No part of a path may be a link.
    Staged {
        /// The host's directory that gets the writes.
        upper: PathBuf,
        /// An empty one beside it, for the kernel.
        work: PathBuf,
    },
    /// What the host has at the same path, read-only. Links are followed, so only root may control it.
    System,
    /// The host's device at the same path.
    Device,
    /// An empty, writable directory that ends with the run.
    Scratch,
    /// An empty directory, unless one is there already.
    Directory,
    /// A read-only file with this content.
    File(String),
    /// The same, for content that is not text.
    Binary(Vec<u8>),
    /// A symbolic link.
    Link(PathBuf),
    /// Covers what is there, so that it cannot be opened, linked, moved or removed.
    Hidden,
    /// Keeps what is there from being moved, removed or replaced.
    Pinned {
        /// Whether its content is frozen too.
        read_only: bool,
    },
}

/// Bounds on what the sandbox as a whole may use.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Limits {
    /// Memory, scratch files included.
    pub memory_bytes: Option<u64>,
    /// All scratch directories together.
    pub scratch_bytes: u64,
    /// Processes and threads.
    pub processes: u32,
    /// A directory inside, and the bytes of its files that no listing shows: those that were removed while open.
    pub removed_files: Option<(String, u64)>,
}
