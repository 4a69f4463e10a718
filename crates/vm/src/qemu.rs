//! QEMU's command line.

use std::path::Path;

use crate::machine::{Boot, INITRAMFS, KERNEL};
use crate::{LINK_VARIABLE, Machine};

pub const MODULES: &[&str] = &["virtio_mmio", "virtio_console", "fuse"];

/// With `erms` or `fsrm` the kernel copies by `rep movsb`, which is emulated a byte at a time.
const EMULATED_CPU: &str = "max,-erms,-fsrm,-la57";
/// Work that takes an emulator long and gives this guest nothing.
const EMULATED_LINE: &str = "mitigations=off init_on_alloc=0 cryptomgr.notests";

pub fn accelerated(program: &str, boot: &Boot) -> Machine {
    machine(program, boot, "kvm", "host", &boot.kernel_line)
}

pub fn emulated(program: &str, boot: &Boot, tsc_khz: Option<u64>) -> Machine {
    // A kernel that has to measure the rate often fails to, and then hangs.
    let rate = tsc_khz.or_else(|| tsc_khz_in(&std::fs::read_to_string("/proc/cpuinfo").ok()?));
    let rate = rate.map(|rate| format!(" tsc_early_khz={rate}")).unwrap_or_default();
    machine(program, boot, "tcg", EMULATED_CPU, &format!("{} {EMULATED_LINE}{rate}", boot.kernel_line))
}

/// Unlike `cpu MHz`, which follows the load, BogoMIPS are twice the time stamp counter's rate in MHz.
pub fn tsc_khz_in(cpuinfo: &str) -> Option<u64> {
    let (_, value) = cpuinfo.lines().find(|line| line.starts_with("bogomips"))?.split_once(':')?;
    Some((value.trim().parse::<f64>().ok()? * 500.0).round() as u64)
}

fn machine(program: &str, boot: &Boot, accelerator: &str, cpu: &str, kernel_line: &str) -> Machine {
    let options = [
        ["-M", "microvm"],
        ["-accel", accelerator],
        ["-cpu", cpu],
        ["-smp", &boot.processors.to_string()],
        ["-m", &format!("{}M", boot.memory_mb)],
        ["-display", "none"],
        ["-nic", "none"],
        ["-sandbox", "on,obsolete=deny,elevateprivileges=deny,spawn=deny,resourcecontrol=deny"],
        // Not `stdio`, which would read from the link.
        ["-chardev", "file,id=console,path=/proc/self/fd/1,append=on"],
        ["-serial", "chardev:console"],
        ["-chardev", "socket,id=link,fd=0"],
        // Port 0 is kept for a console, and each further one costs the guest two queues.
        ["-device", "virtio-serial-device,max_ports=2"],
        ["-device", "virtserialport,chardev=link"],
        ["-kernel", KERNEL],
        ["-initrd", INITRAMFS],
        // This machine has no keyboard controller, so it is reset by a triple fault.
        ["-append", &format!("{kernel_line} reboot=t {LINK_VARIABLE}=serial")],
    ]
    .map(|option| option.map(String::from));
    let start = [program, "-nodefaults", "-no-user-config", "-no-reboot"].map(String::from);
    let command = start.into_iter().chain(options.into_iter().flatten()).collect();

    // It finds its libraries and firmware from where it is.
    let prefix = Path::new(program).parent().filter(|bin| bin.ends_with("bin")).and_then(Path::parent);
    let parts =
        prefix.into_iter().flat_map(|prefix| ["lib", "lib64", "share/qemu"].map(|part| prefix.join(part)));
    let own =
        parts.chain([program.into()]).filter_map(|path| Some((path.clone(), path.canonicalize().ok()?)));
    Machine { command, files: own.collect(), texts: Vec::new() }
}
