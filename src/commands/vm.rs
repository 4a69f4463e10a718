//! `vm prepare`.

use proxenos_proto::{Error, Result};
use proxenos_vm::{Host, Monitor};
use serde_json::json;

use crate::cli;
use crate::context::{Context, absolute};
use crate::output;

pub fn vm(context: &Context, cli::Vm::Prepare { kernel, modules }: cli::Vm) -> Result<()> {
    let (kernel, modules) = (kernel.map(absolute).transpose()?, modules.map(absolute).transpose()?);
    let home = context.store()?.home();
    let prepared = proxenos_vm::prepare(home, kernel.as_deref(), modules.as_deref())?;

    let kvm = proxenos_vm::check_kvm();
    let search_path = std::env::var_os("PATH").unwrap_or_default();
    let host = Host::find(home, std::env::split_paths(&search_path), kvm.is_err());
    let [qemu, firecracker] = [Monitor::Qemu, Monitor::Firecracker].map(|monitor| prepared.modules(monitor));
    let mut faults: Vec<&Error> =
        [qemu.as_ref().err(), firecracker.as_ref().err(), host.as_ref().err(), kvm.as_ref().err()]
            .into_iter()
            .flatten()
            .collect();
    faults.dedup_by_key(|fault| &fault.message);
    let monitor = host.as_ref().ok().map(|host| host.monitor.as_str());

    if context.json {
        return output::json(&json!({
            "version": prepared.version,
            "kernel": prepared.kernel_source,
            "modules": prepared.modules_source,
            "loads": { "qemu": qemu.as_ref().ok(), "firecracker": firecracker.as_ref().ok() },
            "monitor": monitor,
            "kvm": kvm.is_ok(),
            "faults": faults,
        }));
    }
    faults.iter().for_each(|Error { message, hint, .. }| output::warn(&format!("{message}. {hint}")));
    let monitor = match (monitor, &kvm) {
        (None, _) => "none".into(),
        (Some(monitor), Ok(())) => monitor.into(),
        (Some(monitor), Err(_)) => format!("{monitor}, only with --emulate"),
    };
    output::facts([
        ("Kernel", format!("Linux {}, from {}", prepared.version, prepared.kernel_source)),
        ("Modules", format!("from {}", prepared.modules_source)),
        ("Monitor", monitor),
        ("KVM", if kvm.is_ok() { "usable" } else { "not usable" }.into()),
    ])
}
