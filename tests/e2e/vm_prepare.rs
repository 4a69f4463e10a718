//! `vm prepare`, on a distribution's kernel.

use std::path::{Path, PathBuf};

use serde_json::json;

use crate::harness::{World, assert_has, assert_lacks, guest_kernel, have, scenario};

const PREPARE: &str = "vm prepare --kernel package/boot/vmlinuz";

fn kernel() -> Option<PathBuf> {
    guest_kernel().filter(|_| have(&["lz4", "qemu-system-x86_64"]))
}

/// Makes `package/`, which has the kernel and the modules that matter. Returns their version.
fn unpack(world: &World, kernel: &Path) -> String {
    let script = r#"version=${KERNEL##*/vmlinuz-}; to=$PWD/package/lib/modules/$version
        mkdir -p package/boot "$to"; cp "$KERNEL" package/boot/vmlinuz
        cd "${KERNEL%/*}/../lib/modules/$version"
        find . \( -name modules.builtin -o -name '*virtio*.ko*' -o -name 'vsock.ko*' -o -name 'fuse.ko*' \) \
            -exec cp {} "$to" \;
        echo "$version""#;
    world.host(script).env("KERNEL", kernel).ok()
}

fn contents(world: &World) -> String {
    world.host("cd ../state/vm; find . -type f | sort | xargs cksum").ok()
}

#[test]
fn a_kernel_and_its_modules_are_copied_into_the_home() {
    let Some(kernel) = kernel() else { return };
    scenario(&[], |world| {
        let prepared = world.proxenos("vm prepare --json --kernel").arg(&kernel).json();
        let version = prepared["version"].as_str().unwrap();
        assert!(kernel.ends_with(format!("vmlinuz-{version}")));
        assert_has(&prepared["loads"]["qemu"].to_string(), r#""virtio_console.ko","fuse.ko"]"#);
        assert_has(&prepared["loads"]["firecracker"].to_string(), "vmw_vsock_virtio_transport.ko");
        let has_kvm = world.host("if test -c /dev/kvm && (: <> /dev/kvm); then echo yes; fi").ok() == "yes";
        assert_eq!(prepared["kvm"], has_kvm);

        let said = world.proxenos("vm prepare --kernel").arg(&kernel).exits(0);
        assert_has(&said.stdout, &format!("Linux {version}"));
        assert_eq!(said.stdout.contains("qemu, only with --emulate\nKVM      not usable"), !has_kvm);
        assert_eq!(said.stderr.contains("group `kvm`"), !has_kvm);
        assert_eq!(world.host("cd ../state/vm; head -qc 4 */vmlinux | tail -c +2").ok(), "ELF");
        assert_eq!(world.host("find ../state/vm -perm /077").ok(), "");
    });
}

#[test]
fn an_elf_kernel_with_packed_modules_from_elsewhere_is_taken() {
    let Some(kernel) = kernel().filter(|_| have(&["zstd"])) else { return };
    let world = World::new();
    let version = unpack(&world, &kernel);
    let first = world.proxenos(PREPARE).arg("--json").json();
    world
        .host("cp ../state/vm/*/vmlinux .; mv package/lib/modules/* modules; zstd -q --rm modules/*.ko")
        .ok();
    let second = world.proxenos("vm prepare --json --kernel vmlinux --modules modules").json();
    assert_eq!([&second["version"], &second["loads"]], [&json!(version), &first["loads"]]);
    world.host("zstd -dc modules/fuse.ko.zst | cmp - ../state/vm/*/fuse.ko").ok();
    assert_lacks(&contents(&world), "bzImage");
}

#[test]
fn missing_programs_are_named_and_stop_only_what_needs_them() {
    let Some(kernel) = kernel() else { return };
    let world = World::new();
    unpack(&world, &kernel);
    let prepared = world.proxenos(PREPARE).arg("--json").env("PATH", world.root.join("bin")).json();
    assert!(prepared["loads"]["qemu"].is_array());
    assert!(prepared["loads"]["firecracker"].is_null() && prepared["monitor"].is_null());
    let faults = prepared["faults"].to_string();
    assert_has(&faults, "firecracker cannot boot the guest kernel: cannot run `lz4`");
    assert_has(&faults, "Install QEMU");
}

#[test]
fn each_failure_names_its_cause_and_its_fix_and_leaves_the_old_kernel() {
    let Some(kernel) = kernel() else { return };
    scenario(&[], |world| {
        let version = unpack(world, &kernel);
        world.proxenos(PREPARE).ok();
        let before = contents(world);
        let refused = |change: &str, flags: &str, reason: &str, parts: [&str; 2]| {
            world.host(change).ok();
            let said = world.proxenos(&format!("{PREPARE} {flags}")).fails(1, reason);
            parts.iter().for_each(|part| assert_has(&said, part));
        };
        let (unavailable, unreadable) = ("sandbox_unavailable", "file_unreadable");
        refused("true", "--modules none", unreadable, ["none: No such file", "/lib/modules/"]);
        let other = "sed -i 's/vermagic=./vermagic=0/' package/lib/modules/*/fuse.ko";
        refused(other, "", unavailable, ["fuse.ko is for Linux 0.", &format!("modules of {version}")]);
        let missing = "rm package/lib/modules/*/fuse.ko";
        refused(missing, "", unavailable, ["module fuse is not in", "linux-modules-extra"]);
        refused("cp /bin/sh package/boot/vmlinuz", "", unavailable, ["not a Linux kernel", "bzImage"]);
        if !world.is_root() {
            refused("chmod 0 package/boot/vmlinuz", "", unreadable, ["Permission denied", "sudo cat"]);
        }
        refused("rm -f package/boot/vmlinuz", "", unreadable, ["No such file", "--kernel"]);
        assert_eq!(contents(world), before);
    });
}

#[test]
fn a_backup_leaves_the_kernel_out_and_a_restore_leaves_it_in_place() {
    let Some(kernel) = kernel() else { return };
    let world = World::new();
    let unlocked = |words| world.proxenos(words).env("PROXENOS_PASSPHRASE", "twelve letters or more");
    world.proxenos("identity create one").ok();
    world.proxenos("vm prepare --kernel").arg(&kernel).ok();
    let before = contents(&world);
    unlocked("backup copy").ok();
    unlocked("restore copy --replace").ok();
    assert_eq!(contents(&world), before);
    unlocked("restore copy").env("PROXENOS_HOME", world.root.join("other")).ok();
    assert!(world.exists("../other/store.db") && !world.exists("../other/vm"));
}
