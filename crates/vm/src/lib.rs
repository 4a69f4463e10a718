//! What a microVM boots from, and the command that starts its monitor. Nothing here starts one.
//!
//! The guest has no disk and no network device. Its initramfs holds one program, which is PID 1, and one
//! byte stream leads to the host.
#![cfg(target_os = "linux")]

mod cache;
mod compression;
mod elf;
mod firecracker;
mod host;
mod initramfs;
mod installed;
mod kernel;
mod machine;
mod modules;
mod prepare;
mod qemu;
#[cfg(test)]
mod tests;

pub use firecracker::{VSOCK_PATH, VSOCK_PORT};
pub use host::{Host, Monitor, check_kvm};
pub use initramfs::{GUEST_MODULES, GUEST_PROGRAM};
pub use machine::{Guest, LINK_VARIABLE, Machine};
pub use prepare::{Prepared, prepare};

use proxenos_proto::{Error, Reason, Result};

fn unavailable(message: impl Into<String>, hint: impl Into<String>) -> Error {
    Reason::SandboxUnavailable.error(message).hint(hint.into())
}

fn check_architecture(architecture: &str) -> Result<()> {
    if architecture == "x86_64" {
        return Ok(());
    }
    let message = format!("a microVM needs x86-64, and this machine is {architecture}");
    Err(unavailable(message, "Run without one: `--accept-isolation network`."))
}
