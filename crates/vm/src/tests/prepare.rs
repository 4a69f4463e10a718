//! Finding, checking and keeping a kernel and its modules.

use super::*;
use crate::kernel::Kernel;
use crate::{Monitor, check_architecture, installed};

fn loads(prepared: &Prepared, monitor: Monitor) -> String {
    prepared.modules(monitor).unwrap().join(" ").replace(".ko", "")
}

#[test]
fn modules_come_after_what_they_depend_on_unless_they_are_built_in() {
    let package = Package::new();
    let prepared = package.prepare().unwrap();
    assert_eq!(prepared.version, VERSION);
    assert_eq!(loads(&prepared, Monitor::Qemu), "virtio_ring virtio virtio_mmio virtio_console fuse");
    assert_eq!(
        loads(&prepared, Monitor::Firecracker),
        "virtio_ring virtio virtio_mmio vsock vmw_vsock_virtio_transport fuse"
    );
    package.write(
        format!("lib/modules/{VERSION}/modules.builtin"),
        "kernel/fs/fuse.ko\nkernel/virtio-ring.ko\n",
    );
    assert_eq!(loads(&package.prepare().unwrap(), Monitor::Qemu), "virtio virtio_mmio virtio_console");
}

#[test]
fn modules_that_depend_on_each_other_are_each_taken_once() {
    let package = Package::new();
    package.write(module_path("virtio_ring.ko"), module(VERSION, "virtio"));
    assert_eq!(package.prepare().unwrap().modules(Monitor::Qemu).unwrap().len(), 5);
}

#[test]
fn packed_modules_are_unpacked() {
    for (program, file) in [("gzip", "fuse.ko.gz"), ("xz", "fuse.ko.xz"), ("zstd", "fuse.ko.zst")] {
        let (package, fuse) = (Package::new(), module(VERSION, "vsock"));
        let Some(packed) = packed(program, &fuse) else { continue };
        package.remove(module_path("fuse.ko"));
        package.write(module_path(file), &packed);
        assert!(loads(&package.prepare().unwrap(), Monitor::Qemu).ends_with("vsock fuse"));
        package.write(module_path(file), &packed[..packed.len() / 2]);
        assert_refused(package.prepare(), &format!("`{program}` cannot unpack"), "damaged");
    }
}

#[test]
fn the_vmlinux_is_taken_out_of_a_bzimage_in_each_format() {
    let (package, elf) = (Package::new(), vmlinux(true));
    let size = (elf.len() as u32).to_le_bytes();
    for (command, appended) in [("gzip", &[][..]), ("xz", &size), ("zstd", &size), ("lz4 -l", &size)] {
        let Some(packed) = packed(command, &elf) else { continue };
        let path = package.write("boot/vmlinuz", bzimage(&[&packed, appended].concat()));
        assert_eq!(Kernel::read(&path).unwrap().vmlinux.unwrap(), elf, "{command}");
    }
}

#[test]
fn what_only_one_monitor_needs_stops_only_that_one() {
    let only = |usable, unusable, package: Package, cause, fix| {
        let prepared = package.prepare().unwrap();
        assert!(prepared.modules(usable).is_ok());
        assert_refused(prepared.modules(unusable), cause, fix);
    };
    let with_kernel = |kernel| {
        let package = Package::new();
        package.write("boot/vmlinuz", kernel);
        package
    };
    let (qemu, firecracker) = (Monitor::Qemu, Monitor::Firecracker);
    only(qemu, firecracker, with_kernel(bzimage(b"BZh9")), "packed with none of", "ELF vmlinux");
    only(qemu, firecracker, with_kernel(bzimage(&packed("gzip", b"x").unwrap())), "no ELF", "ELF vmlinux");
    only(firecracker, qemu, with_kernel(vmlinux(false)), "no PVH entry", "bzImage");
    let package = Package::new();
    package.remove(module_path("vsock.ko"));
    only(qemu, firecracker, package, "the module vsock is not in", "linux-modules-extra");

    let package = with_kernel(vmlinux(false));
    package.remove(module_path("vsock.ko"));
    assert_refused(package.prepare(), "no PVH entry", "bzImage");
}

#[test]
fn a_file_that_is_cut_short_or_for_another_processor_is_refused() {
    let package = Package::new();
    let (kernel, fuse) = (bzimage(b"a payload"), module(VERSION, ""));
    for length in 0..0x110 {
        package.write(module_path("fuse.ko"), &fuse[..length]);
        package.write("boot/vmlinuz", &kernel);
        assert_refused(package.prepare(), "fuse.ko is not a kernel module", "package again");
    }
    let changed = |mut bytes: Vec<u8>, offset: usize, value| {
        bytes[offset] = value;
        bytes
    };
    let (for_i386, for_arm) = (changed(kernel.clone(), 0x236, 0), changed(vmlinux(true), 0x12, 183));
    let with_a_path_for_a_version = changed(kernel.clone(), 0x301, b'/');
    let cut = (0..kernel.len()).map(|length| kernel[..length].to_vec());
    for bytes in cut.chain([for_i386, for_arm, with_a_path_for_a_version, executable(1, b"a program")]) {
        package.write("boot/vmlinuz", bytes);
        assert_refused(package.prepare(), "not a Linux kernel for x86-64", "bzImage");
    }
}

#[test]
fn modules_of_another_version_are_refused_even_if_none_is_needed() {
    let package = Package::new();
    package.write(module_path("fuse.ko"), module("5.4.0", ""));
    assert_refused(package.prepare(), "is for Linux 5.4.0, and the kernel is 6.99.0-test", "--modules");
    package.write(
        format!("lib/modules/{VERSION}/modules.builtin"),
        "fuse.ko\nvirtio_mmio.ko\nvirtio_console.ko",
    );
    assert_refused(package.prepare(), "is for Linux 5.4.0", "--modules");
}

#[test]
fn the_running_kernel_is_preferred_to_the_newest() {
    let package = Package::new();
    assert_refused(installed::kernel(&package.root, "6.9.1"), "no kernel", "linux-image-cloud-amd64");
    let [running, newest, _] = ["6.9.1", "6.10.0-2", "0-rescue-77"]
        .map(|version| package.write(format!("boot/vmlinuz-{version}"), ""));
    assert_eq!(installed::kernel(&package.root, "6.9.1").unwrap(), running);
    assert_eq!(installed::kernel(&package.root, "7.0.0").unwrap(), newest);
    let among_modules = package.write("usr/lib/modules/6.10.0-11/vmlinuz", "");
    assert_eq!(installed::kernel(&package.root, "7.0.0").unwrap(), among_modules);
}

#[test]
fn modules_are_found_wherever_a_package_has_them() {
    let package = Package::new();
    let in_boot = package.root.join("boot/vmlinuz");
    assert_refused(installed::modules(&in_boot, "6.98"), "modules of Linux 6.98", "linux-modules-6.98");
    let among_modules = package.write("usr/lib/modules/6.98/vmlinuz", "");
    for kernel in [&in_boot, &among_modules] {
        assert_eq!(installed::modules(kernel, "6.98").unwrap(), among_modules.parent().unwrap());
    }
}

#[test]
fn another_architecture_is_refused_by_name() {
    assert_refused(check_architecture("aarch64"), "this machine is aarch64", "--accept-isolation");
}
