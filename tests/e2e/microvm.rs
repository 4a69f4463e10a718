//! What only the microVM has: a kernel of its own, and a monitor that can fail. And the choice of a backend.

use rustix::process::Signal;
use serde_json::json;

use crate::harness::site::Site;
use crate::harness::{assert_has, comes_true, have, require, scenario};

const NEEDS_A_KERNEL: &str = "apiVersion: constle.dev/v1alpha1\nkind: AgentManifest\nidentity: { name: default }
capabilities: [spawn_subagent]\nsandbox: { image: 'oci:../images/busybox', command: [cat, /proc/sys/kernel/random/boot_id] }";

#[test]
fn a_capability_that_needs_a_kernel_gets_one_and_emulation_only_by_name() {
    Site::microvm(|site| {
        let world = site.world;
        world.write("constle.yaml", NEEDS_A_KERNEL);
        let hosts = world.read("/proc/sys/kernel/random/boot_id");
        let guest = world.proxenos("run constle.yaml --emulate").exits(0);
        assert_eq!(guest.stdout.len(), hosts.len());
        assert_ne!(guest.stdout, hosts);
        assert_has(&guest.stderr, "emulated");
        let facts = ["backend", "monitor", "emulated", "isolation_achieved"];
        assert_eq!(world.recorded("run_started", &facts), ["microvm qemu true kernel"]);

        let lacks_kvm = world.host("test -w /dev/kvm || echo lacks").ok() == "lacks";
        if require(lacks_kvm, "a user who may not use KVM") {
            assert_has(&world.proxenos("run constle.yaml").fails(125, "isolation_too_weak"), "--emulate");
            assert_has(
                &world.proxenos("run --backend microvm -- true").fails(125, "sandbox_unavailable"),
                "KVM",
            );
        }
    });
}

#[test]
fn a_weaker_backend_refuses_unless_that_is_accepted_and_recorded() {
    scenario(&crate::harness::images::TOOLS, |world| {
        world.busybox_layer();
        world.image("busybox", json!({}), &["busybox"]);
        world.write("constle.yaml", NEEDS_A_KERNEL);
        for backend in ["native", "docker"] {
            let refused = world.proxenos(&format!("run constle.yaml --backend {backend}"));
            assert_has(&refused.fails(125, "isolation_too_weak"), "--accept-isolation network");
        }
        assert_eq!(world.runs().len(), 0);
        assert_has(
            &world.proxenos("run constle.yaml --accept-isolation network").exits(0).stderr,
            "was accepted",
        );
        let facts = ["backend", "isolation_required", "isolation_accepted", "isolation_achieved"];
        assert_eq!(world.recorded("run_started", &facts), ["native kernel network network"]);

        world.policy("mcp: { servers: [{ id: s, command: [cat], sandbox: { isolation: kernel } }] }");
        world.inside("policy.yaml", "true").fails(125, "isolation_too_weak");
        world.inside("policy.yaml --accept-isolation network", "true").ok();
    });
}

#[test]
fn the_hosts_programs_run_in_it_too_and_see_only_loopback() {
    if !have(&["git"]) {
        return;
    }
    Site::microvm(|site| {
        let script = "git init -q made; cd made; echo x > f; git add f; git -c user.name=A -c user.email=a@a.test commit -qm first
            touch /usr/new 2>/dev/null || tail -n +3 /proc/net/dev | cut -d: -f1 | xargs";
        assert_eq!(site.run("-- sh -ec").arg(script).ok(), "lo");
        assert_eq!(site.world.host("git -C made fsck; git -C made log --format=%s").ok(), "first");
    });
}

#[test]
fn a_monitor_that_fails_ends_the_run_and_says_why() {
    Site::microvm(|site| {
        let world = site.world;
        let run = site.inside("", "echo ready; sleep 600").start().ready();
        let monitor = descendant(run.id(), "qemu-system").unwrap();
        // It sees nothing of the user's.
        assert!(!std::path::Path::new(&format!("/proc/{monitor}/root{}", world.project.display())).exists());
        rustix::process::kill_process(
            rustix::process::Pid::from_raw(monitor.cast_signed()).unwrap(),
            Signal::KILL,
        )
        .unwrap();
        assert_has(&run.fails(137, "sandbox_failed"), "virtual machine: it has ended");
        assert_eq!(site.remains(), "");

        world.write("../full", "exec \"$@\" > /dev/full");
        assert_has(
            &site.inside("", "echo lost").under("sh ../full").fails(137, "sandbox_failed"),
            "No space left",
        );

        world.write("../broken/qemu-system-x86_64", "#!/bin/sh\necho no such machine; exit 1\n");
        world.host("chmod +x ../broken/*").ok();
        let path = format!("{}/broken:{}", world.root.display(), world.search_path());
        assert_has(
            &site.inside("", "true").env("PATH", &path).fails(125, "sandbox_failed"),
            "no such machine",
        );

        world.write("../broken/qemu-system-x86_64", "#!/bin/sh\nexec sleep 600\n");
        let hanging = site.inside("", "true").env("PATH", path).start();
        assert!(comes_true(|| descendant(hanging.id(), "sleep").is_some()));
        hanging.signal(Signal::TERM);
        hanging.fails(125, "stopped_by_user");
        assert_eq!((site.remains().as_str(), world.runs().len()), ("", 2));
    });
}

/// The first process below `parent` whose name begins with `name`.
fn descendant(parent: u32, name: &str) -> Option<u32> {
    let read = |path: String| std::fs::read_to_string(path).unwrap_or_default();
    let threads = std::fs::read_dir(format!("/proc/{parent}/task")).ok()?.flatten();
    let children: String =
        threads.map(|thread| read(format!("{}/children", thread.path().display()))).collect();
    children.split_whitespace().flat_map(str::parse).find_map(|child: u32| {
        if read(format!("/proc/{child}/comm")).starts_with(name) {
            Some(child)
        } else {
            descendant(child, name)
        }
    })
}
