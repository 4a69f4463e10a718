//! Choosing a monitor, and what it is given.

use std::fs::File;
use std::os::unix::fs::MetadataExt;
use std::time::SystemTime;

use serde_json::{Value, json};

use super::*;
use crate::host::check_device;
use crate::machine::Boot;
use crate::{Guest, Machine, Monitor, firecracker, qemu};

const QEMU: &str = "qemu-system-x86_64";

/// A package that is prepared, with QEMU and a guest's program.
fn ready() -> Package {
    let package = Package::new();
    package.install(QEMU);
    package.write("program", "a program");
    package.prepare().unwrap();
    package
}

fn machine(package: &Package, is_emulated: bool, libraries: &[PathBuf]) -> Machine {
    let guest =
        Guest { program: &package.root.join("program"), libraries, memory_mb: 512, tsc_khz: Some(99) };
    package.host(is_emulated).unwrap().machine(&guest).unwrap()
}

fn file(machine: &Machine, inside: &str) -> PathBuf {
    machine.files.iter().find(|(path, _)| path == Path::new(inside)).unwrap().1.clone()
}

fn option<'a>(machine: &'a Machine, name: &str) -> &'a str {
    &machine.command[machine.command.iter().position(|word| word == name).unwrap() + 1]
}

/// The name, type and content of each entry in a cpio archive.
fn entries(archive: &[u8]) -> Vec<(&str, usize, &[u8])> {
    let (mut entries, mut rest) = (Vec::new(), archive);
    while !rest.is_empty() {
        let fields = str::from_utf8(&rest[..110]).unwrap().strip_prefix("070701").unwrap();
        let field = |index: usize| usize::from_str_radix(&fields[index * 8..][..8], 16).unwrap();
        let (name, content) = (&rest[110..][..field(11) - 1], &rest[(110 + field(11)).next_multiple_of(4)..]);
        entries.push((str::from_utf8(name).unwrap(), field(1) >> 12, &content[..field(6)]));
        rest = &content[field(6).next_multiple_of(4)..];
    }
    entries
}

#[test]
fn firecracker_is_chosen_where_it_is_installed_and_can_boot_the_kernel() {
    let package = Package::new();
    package.write("bin/firecracker", "not a program");
    assert_refused(package.host(false), "neither firecracker nor qemu", "qemu-system-x86");
    package.install("firecracker");
    assert_refused(package.host(true), "only QEMU can emulate", "qemu-system-x86");
    assert_refused(package.host(false), "no guest kernel", "proxenos vm prepare");
    assert!(!package.root.join("home").exists());

    package.write("boot/vmlinuz", bzimage(b"BZh9"));
    package.prepare().unwrap();
    assert_refused(package.host(false), "firecracker cannot boot the guest kernel", "ELF vmlinux");
    package.install(QEMU);
    assert_eq!(package.host(false).unwrap().monitor, Monitor::Qemu);

    package.write("boot/vmlinuz", vmlinux(true));
    package.prepare().unwrap();
    assert_eq!(package.host(false).unwrap().monitor, Monitor::Firecracker);
    assert_eq!(package.host(true).unwrap().monitor, Monitor::Qemu);
}

#[test]
fn no_monitor_is_taken_from_a_relative_directory() {
    let package = ready();
    let to_root: PathBuf = std::env::current_dir().unwrap().iter().map(|_| "..").collect();
    let relative = to_root.join(package.root.strip_prefix("/").unwrap()).join("bin");
    assert!(relative.join(QEMU).exists());
    assert_refused(
        Host::find(&package.root.join("home"), [relative].into_iter(), true),
        "not on PATH",
        "QEMU",
    );
}

#[test]
fn without_kvm_each_way_on_is_named() {
    let missing = Package::new().root.join("kvm");
    for fix in ["group `kvm`", "--emulate", "security boundary", "--accept-isolation network"] {
        assert_refused(check_device(&missing), "needs KVM", fix);
    }
}

#[test]
fn the_initramfs_holds_the_program_its_libraries_and_the_modules() {
    let package = ready();
    let program = executable(1, &[7; 5001]);
    package.write("program", [&program[..], b"symbols"].concat());
    package.write("lib/libc.so.6.1", "library");
    std::os::unix::fs::symlink("libc.so.6.1", package.root.join("lib/libc.so.6")).unwrap();
    let machine = machine(&package, true, &[package.root.join("bin/../lib/libc.so.6")]);
    let archive = fs::read(file(&machine, "/boot/initramfs")).unwrap();
    let (entries, root) = (entries(&archive), package.root.strip_prefix("/").unwrap().display());

    let (device, directory, regular) = (2, 4, 8);
    for entry in [
        ("proxenos-guest", regular, &program[..]),
        (&format!("{root}/lib/libc.so.6"), regular, b"library"),
        (&format!("{root}/bin"), directory, b""),
        ("modules/00-virtio_ring.ko", regular, &module(VERSION, "")),
        ("modules/04-fuse.ko", regular, &module(VERSION, "")),
        ("dev/console", device, b""),
        ("proc", directory, b""),
        ("sys", directory, b""),
    ] {
        assert!(entries.contains(&entry), "{}", entry.0);
    }
    let loader_cache = entries.iter().find(|entry| entry.0 == "etc/ld.so.cache");
    assert_eq!(loader_cache.map(|entry| entry.2.to_vec()), fs::read("/etc/ld.so.cache").ok());
    for (index, (name, ..)) in entries.iter().enumerate() {
        let is_made = |(parent, _)| entries[..index].contains(&(parent, directory, b""));
        assert!(name.rsplit_once('/').is_none_or(is_made), "{name} comes before its directory");
    }
    assert_eq!(entries.last().unwrap().0, "TRAILER!!!");
}

#[test]
fn runs_at_the_same_time_share_one_initramfs() {
    let package = ready();
    let build = || file(&machine(&package, true, &[]), "/boot/initramfs").metadata().unwrap().ino();
    let inodes =
        std::thread::scope(|scope| [(); 6].map(|()| scope.spawn(build)).map(|run| run.join().unwrap()));
    assert_eq!(inodes, [build(); 6]);
    assert_eq!(package.cached("initramfs-"), 1);
}

#[test]
fn what_was_given_out_stays_for_a_while_and_then_goes() {
    let package = ready();
    package.prepare().unwrap();
    assert_eq!(package.cached("kernel-"), 1);

    let first = machine(&package, true, &[]);
    package.write("program", "another program");
    machine(&package, true, &[]);
    package.prepare().unwrap();
    machine(&package, true, &[]);
    assert_eq!((package.cached("kernel-"), package.cached("initramfs-")), (2, 3));
    assert!(first.files.iter().all(|(_, path)| path.exists()));

    package.write("home/vm/.left-by-a-crash", "");
    for entry in fs::read_dir(package.root.join("home/vm")).unwrap() {
        File::open(entry.unwrap().path()).unwrap().set_modified(SystemTime::UNIX_EPOCH).unwrap();
    }
    let last = machine(&package, true, &[]);
    assert_eq!(["kernel-", "initramfs-", "."].map(|prefix| package.cached(prefix)), [1, 1, 0]);
    assert!(last.files.iter().all(|(_, path)| path.exists()));
}

#[test]
fn only_an_emulated_guest_trades_its_hardening_for_speed() {
    let package = ready();
    let (emulated, accelerated) = (machine(&package, true, &[]), machine(&package, false, &[]));
    assert_eq!([option(&emulated, "-accel"), option(&emulated, "-smp")], ["tcg", "1"]);
    assert_eq!(fs::read(file(&emulated, "/boot/kernel")).unwrap(), vmlinux(true));
    assert!(option(&emulated, "-append").contains(" tsc_early_khz=99 "));

    assert_eq!(option(&accelerated, "-accel"), "kvm");
    assert!(file(&accelerated, "/boot/kernel").ends_with("bzImage"));
    assert_eq!(
        option(&accelerated, "-append"),
        "console=ttyS0 quiet panic=-1 random.trust_cpu=on pci=off swiotlb=noforce \
         rdinit=/proxenos-guest reboot=t PROXENOS_LINK=serial"
    );
    for machine in [emulated, accelerated] {
        assert!(option(&machine, "-sandbox").starts_with("on,") && option(&machine, "-nic") == "none");
        assert!(option(&machine, "-m").trim_end_matches('M').parse::<u64>().unwrap() > 512);
    }
}

#[test]
fn an_emulated_guest_is_told_the_rate_of_its_clock_even_if_the_caller_does_not_know_it() {
    assert_eq!(qemu::tsc_khz_in("cpu MHz\t\t: 800.000\nbogomips\t: 4890.80\n"), Some(2_445_400));
    let boot = Boot { processors: 1, memory_mb: 640, kernel_line: "quiet".into() };
    assert!(option(&qemu::emulated("/usr/bin/qemu", &boot, None), "-append").contains(" tsc_early_khz="));
}

#[test]
fn a_monitor_outside_usr_brings_its_own_files_and_no_others() {
    let package = ready();
    package.write("share/qemu/bios-microvm.bin", "");
    package.write("share/proxenos/keys", "");
    let inside = |machine: Machine| machine.files.into_iter().map(|(inside, _)| inside).collect::<Vec<_>>();
    let expected = ["lib", "share/qemu", "bin/qemu-system-x86_64", "/boot/kernel", "/boot/initramfs"];
    assert_eq!(inside(machine(&package, true, &[])), expected.map(|path| package.root.join(path)));

    let in_usr = Host { executable: "/usr/bin/env".into(), ..package.host(true).unwrap() };
    let guest = Guest { program: Path::new("/proc/self/exe"), libraries: &[], memory_mb: 1, tsc_khz: None };
    assert_eq!(inside(in_usr.machine(&guest).unwrap()), ["/boot/kernel", "/boot/initramfs"].map(Path::new));

    let firecracker = package.install("firecracker");
    let machine = machine(&package, false, &[]);
    assert!(file(&machine, "/boot/kernel").ends_with("vmlinux"));
    assert_eq!(inside(machine), [firecracker, "/boot/kernel".into(), "/boot/initramfs".into()]);
}

/// This very configuration is a valid `FullVmConfiguration` in Firecracker's API schema, version 1.17.0-dev.
/// Validate it again if it changes.
#[test]
fn firecracker_gets_the_configuration_that_was_validated() {
    let boot = Boot { processors: 3, memory_mb: 640, kernel_line: "quiet".into() };
    let Machine { command, texts, .. } = firecracker::machine("/usr/bin/firecracker", &boot);
    assert_eq!(command, ["/usr/bin/firecracker", "--no-api", "--config-file", texts[0].0.to_str().unwrap()]);
    assert_eq!(
        serde_json::from_str::<Value>(&texts[0].1).unwrap(),
        json!({
            "boot-source": {
                "kernel_image_path": "/boot/kernel",
                "initrd_path": "/boot/initramfs",
                "boot_args": "quiet reboot=k i8042.noaux i8042.nomux i8042.dumbkbd PROXENOS_LINK=vsock"
            },
            "drives": [],
            "machine-config": { "vcpu_count": 2, "mem_size_mib": 640 },
            "vsock": { "guest_cid": 3, "uds_path": "/vm/link" }
        })
    );
}
