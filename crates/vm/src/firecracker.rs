//! Firecracker's command line and configuration.

use serde_json::json;

use crate::machine::{Boot, INITRAMFS, KERNEL};
use crate::{LINK_VARIABLE, Machine};

/// The Unix socket on which Firecracker listens. The host connects there, and sends `CONNECT 1\n`.
pub const VSOCK_PATH: &str = "/vm/link";
/// The vsock port on which the guest listens.
pub const VSOCK_PORT: u32 = 1;

pub const MODULES: &[&str] = &["virtio_mmio", "vmw_vsock_virtio_transport", "fuse"];
const CONFIGURATION: &str = "/boot/firecracker.json";
/// The lowest that a guest may have. It means nothing beyond this monitor.
const GUEST_CID: u32 = 3;
/// Firecracker's keyboard controller can do nothing but reset the machine, which ends the monitor.
const KEYBOARD: &str = "reboot=k i8042.noaux i8042.nomux i8042.dumbkbd";

pub fn machine(program: &str, boot: &Boot) -> Machine {
    let configuration = json!({
        "boot-source": {
            "kernel_image_path": KERNEL,
            "initrd_path": INITRAMFS,
            "boot_args": format!("{} {KEYBOARD} {LINK_VARIABLE}=vsock", boot.kernel_line),
        },
        // The file must have this list, though the API's schema does not say so.
        "drives": [],
        // The schema asks for 1 or an even number.
        "machine-config": { "vcpu_count": (boot.processors & !1).max(1), "mem_size_mib": boot.memory_mb },
        "vsock": { "guest_cid": GUEST_CID, "uds_path": VSOCK_PATH },
    });
    Machine {
        command: [program, "--no-api", "--config-file", CONFIGURATION].map(String::from).into(),
        // Its releases are linked statically.
        files: vec![(program.into(), program.into())],
        texts: vec![(CONFIGURATION.into(), configuration.to_string())],
    }
}
