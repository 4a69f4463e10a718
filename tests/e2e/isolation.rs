//! What else the host has: variables, descriptors, processes, sockets and privileges.

use std::os::linux::net::SocketAddrExt;
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::os::unix::net::{SocketAddr, UnixListener};
use std::path::Path;

use crate::harness::{World, assert_has, assert_lacks, have, is_root, require, scenario};

#[test]
fn an_undeclared_variable_is_nowhere_inside() {
    scenario(&[], |world| {
        let search = |flags| {
            world
                .inside(flags, "env; cat /proc/*/environ /proc/*/cmdline || true")
                .env("TOKEN", "s3cret")
                .ok()
        };
        let found = search("");
        assert_lacks(&found, "s3cret");
        assert_lacks(&found, "PROXENOS_HOME");
        assert_has(&search("--env TOKEN"), "TOKEN=s3cret");
        assert_lacks(&world.proxenos("audit export").ok(), "s3cret");
    });
}

#[test]
fn a_descriptor_that_the_caller_left_open_is_not_inherited() {
    scenario(&[], |world| {
        world.write("../private", "s3cret");
        let probe = "sh -c 'cat <&7; cat /proc/1/fd/7; true' 7<../private";
        let inside = world.host(&format!("proxenos run -- {probe}")).ok();
        assert_eq!(inside, "");
        assert_eq!(world.host("sh -c 'cat <&7' 7<../private").ok(), "s3cret");
        assert_eq!(world.inside("", "ls /proc/$$/fd; true").ok(), "0\n1\n2");
    });
}

#[test]
fn a_process_of_the_host_can_be_neither_seen_nor_signalled() {
    scenario(&[], |world| {
        let neighbour = world.command("cat").start();
        let probe =
            format!("test ! -e /proc/{0} || echo seen; ! kill -0 {0} || echo signalled", neighbour.id());
        assert_eq!(world.host(&probe).ok(), "seen\nsignalled");
        assert_eq!(world.inside("", &probe).ok(), "");
    });
}

fn listen(path: &Path) -> UnixListener {
    let listener = UnixListener::bind(path).unwrap();
    std::fs::set_permissions(path, PermissionsExt::from_mode(0o777)).unwrap();
    listener
}

#[test]
fn the_hosts_unix_sockets_are_out_of_reach_by_path_and_by_abstract_name() {
    scenario(&["python3"], |world| {
        let name = world.root.display().to_string();
        let _by_name = UnixListener::bind_addr(&SocketAddr::from_abstract_name(&name).unwrap()).unwrap();
        let _by_path = listen(&world.path("../agent.sock"));
        let probe = format!("probe.py unix ../agent.sock; probe.py unix @{name}");
        assert_eq!(world.host(&probe).ok(), "connected\nconnected");
        assert_eq!(world.inside("", &probe).ok(), "ENOENT\nECONNREFUSED");
        world.inside("--write ../agent.sock", "true").fails(125, "path_refused");
    });
}

#[test]
fn a_hosts_socket_in_the_project_is_out_of_reach_or_validate_says_that_it_is_not() {
    scenario(&["python3"], |world| {
        let (_listener, probe) = (listen(&world.path("dev.sock")), "probe.py unix dev.sock");
        assert_eq!(world.host(probe).ok(), "connected");
        world.policy("");
        let is_admitted = world.proxenos("validate policy.yaml").ok().contains("stays reachable");
        assert_eq!(world.inside("", probe).ok(), if is_admitted { "connected" } else { "EACCES" });
    });
}

#[test]
fn a_nested_user_namespace_cannot_be_made() {
    scenario(&["unshare"], |world| {
        world.host("unshare -U true").ok();
        assert_has(&world.inside("", "unshare -U true").exits(1).stderr, "Operation not permitted");
    });
}

#[test]
fn the_program_cannot_type_into_a_terminal() {
    scenario(&["python3", "setsid"], |world| {
        let outside = world.host("probe.py type_ahead").start_on_terminal().exits(0).stdout;
        // A kernel can forbid it to everyone, and then answers with another error than the filter's.
        assert!(["typed", "EIO"].contains(&outside.trim()), "{outside}");
        assert_eq!(
            world.inside("", "probe.py type_ahead").start_on_terminal().exits(0).stdout.trim(),
            "EPERM"
        );
    });
}

#[test]
fn the_program_has_no_capabilities_and_cannot_gain_any() {
    scenario(&[], |world| {
        let status = world.inside("", "cat /proc/self/status").ok();
        for set in ["CapInh", "CapPrm", "CapEff", "CapBnd", "CapAmb"] {
            assert_has(&status, &format!("{set}:\t0000000000000000"));
        }
        assert_has(&status, "NoNewPrivs:\t1");
        assert_has(&status, "Seccomp:\t2");
    });
}

#[test]
fn roots_program_cannot_leave_a_set_id_file() {
    if !require(is_root(), "root") {
        return;
    }
    let world = World::new();
    world.write("empty", "");
    let set_id_bits = || world.path("empty").metadata().unwrap().mode() & 0o6000;
    for mode in ["u+s", "g+s"] {
        world.inside("", &format!("chmod {mode} empty")).exits(1);
    }
    if have(&crate::harness::images::TOOLS) {
        // Whatever user it appears as, its files are root's.
        world.busybox_layer();
        world.image("app", serde_json::json!({ "User": "app" }), &["busybox"]);
        world.inside("--image oci:../images/app", "chmod u+s empty").exits(1);
    }
    world.inside("", "chmod 600 empty").ok();
    assert_eq!(set_id_bits(), 0);
    world.host("chmod u+s empty").ok();
    assert_eq!(set_id_bits(), 0o4000);
}

#[test]
fn where_user_namespaces_are_forbidden_the_cause_and_the_fix_are_given() {
    scenario(&["unshare"], |world| {
        // The setting belongs to the new namespace, and the host's stays as it is.
        let forbidden = world.host("echo 0 >/proc/sys/user/max_user_namespaces; proxenos run -- touch ran");
        let error = forbidden.under("unshare -r").fails(125, "sandbox_unavailable");
        assert_has(&error, "user.max_user_namespaces is 0");
        assert_has(&error, "sudo sysctl -w user.max_user_namespaces=");
        assert!(!world.exists("ran") && world.runs().is_empty());
    });
}
