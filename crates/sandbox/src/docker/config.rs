//! The description of a container, as the engine's `/containers/create` takes it.

use std::path::{Path, PathBuf};

use serde_json::{Value, json};

use super::Request;
use super::binds::{Bind, Binds};
use crate::HOSTNAME;

/// For the init, until it has captured the network and become the program's user. The program has none.
const CAPABILITIES: [&str; 9] = [
    "NET_ADMIN",
    "NET_RAW",
    "NET_BIND_SERVICE",
    "CHOWN",
    "FOWNER",
    "DAC_OVERRIDE",
    "SETUID",
    "SETGID",
    "SETPCAP",
];

pub fn describe(
    Request { container, limits, variables, .. }: &Request,
    binds: &Binds,
    command: &[String],
) -> Value {
    let mount = |(at, bind): (&PathBuf, &Bind)| match bind {
        Bind::Host { path, writable, .. } => bind_mount(at, path, *writable),
        Bind::Own(path) => bind_mount(at, path, false),
        Bind::Scratch => json!({
            "Type": "tmpfs", "Target": at.to_string_lossy(), "TmpfsOptions": { "SizeBytes": limits.scratch_bytes, "Mode": 0o1777 },
        }),
    };
    json!({
        "Image": container.image,
        "Entrypoint": command,
        "Cmd": [],
        "User": "0:0",
        "WorkingDir": "/",
        "Hostname": HOSTNAME,
        // A name without a value takes the image's away. The loader would obey `LD_PRELOAD`.
        "Env": variables,
        // The engine would run the image's check as it runs the init.
        "Healthcheck": { "Test": ["NONE"] },
        "Labels": { "proxenos": "run" },
        "HostConfig": {
            "NetworkMode": "none",
            "IpcMode": "private",
            "UsernsMode": "host",
            "Init": false,
            "AutoRemove": true,
            "LogConfig": { "Type": "none" },
            "CapDrop": ["ALL"],
            "CapAdd": CAPABILITIES,
            "SecurityOpt": ["no-new-privileges"],
            "Memory": limits.memory_bytes,
            "MemorySwap": limits.memory_bytes,
            // The runtime's own threads count while it starts the init.
            "PidsLimit": limits.processes.saturating_add(1).max(8),
            "Mounts": binds.0.iter().map(mount).collect::<Vec<_>>(),
        },
    })
}

fn bind_mount(at: &Path, path: &Path, writable: bool) -> Value {
    json!({
        "Type": "bind", "Source": path.to_string_lossy(), "Target": at.to_string_lossy(), "ReadOnly": !writable,
        // Before version 25, what is mounted below a read-only path would stay writable.
        "BindOptions": { "NonRecursive": !writable },
    })
}
