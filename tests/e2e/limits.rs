//! Limits on memory, scratch space, processes and time.

use serde_json::Value;

use crate::harness::{World, assert_has, scenario};

/// How `validate` says that the limit on `what` is kept.
fn method(world: &World, what: &str) -> String {
    let report: Value = world.proxenos("validate policy.yaml --json").json();
    report["enforced"][what].as_str().unwrap().into()
}

#[test]
fn memory_of_any_kind_counts_towards_the_limit() {
    scenario(&["python3"], |world| {
        for kind in ["heap", "tmpfs", "memfd"] {
            assert_eq!(world.inside("--memory 64", &format!("probe.py occupy {kind} 16")).ok(), "held");
            world.inside("--memory 64", &format!("probe.py occupy {kind} 128")).fails(124, "memory_limit");
            assert_eq!(world.recorded("terminated_by_limit", &["reason"]), ["memory_limit"], "{kind}");
        }
    });
}

#[test]
fn memory_counts_after_the_first_thread_has_ended() {
    scenario(&["python3"], |world| {
        world.inside("--memory 64", "probe.py occupy thread 128").start().fails(124, "memory_limit");
    });
}

#[test]
fn a_memory_limit_that_no_cgroup_keeps_is_called_best_effort() {
    scenario(&[], |world| {
        world.policy("sandbox: { memory_mb: 64 }");
        let (method, warnings) =
            (method(world, "memory"), world.inside("policy.yaml", "true").exits(0).stderr);
        assert_eq!(
            method,
            if warnings.contains("best effort") { "64 MiB (best effort)" } else { "64 MiB (cgroup)" }
        );
        let has_cgroups = ["/sys/fs/cgroup/memory", "/sys/fs/cgroup/init.scope"]
            .iter()
            .any(|path| rustix::fs::access(*path, rustix::fs::Access::WRITE_OK).is_ok());
        if world.is_root() && has_cgroups {
            assert_eq!(method, "64 MiB (cgroup)");
        }
    });
}

#[test]
fn node_starts_under_a_memory_limit() {
    scenario(&["node"], |world| assert_eq!(world.inside("--memory 256", "node -p 6*7").ok(), "42"));
}

#[test]
fn java_starts_under_a_memory_limit() {
    scenario(&["java"], |world| {
        assert_has(&world.inside("--memory 256", "java -version").exits(0).stderr, "version")
    });
}

#[test]
fn home_and_tmp_share_one_cap_on_scratch_space() {
    scenario(&[], |world| {
        world.policy("sandbox: { disk_mb: 8 }");
        let run = world
            .inside("policy.yaml", "head -c 5M /dev/zero >/tmp/a; echo fits; head -c 5M /dev/zero >~/b")
            .exits(1);
        assert_eq!(run.stdout, "fits\n");
        assert_has(&run.stderr, "No space left");
    });
}

#[test]
fn processes_are_limited() {
    scenario(&["python3"], |world| {
        world.policy("sandbox: { max_processes: 20 }");
        assert_eq!(world.inside("policy.yaml", "probe.py fork 10").ok(), "forked");
        let too_many = world.inside("policy.yaml", "probe.py fork 40");
        if method(world, "processes").contains("best effort") {
            too_many.fails(124, "process_limit");
        } else {
            assert_eq!(too_many.start().ends(0).stdout, "EAGAIN\n");
        }
    });
}

#[test]
fn the_time_limit_ends_even_a_program_that_ignores_the_signal() {
    scenario(&[], |world| {
        world.inside("--timeout 0.3", "trap '' TERM; read line").fails(124, "time_limit");
        assert_eq!(world.recorded("terminated_by_limit", &["reason", "exit_code"]), ["time_limit 124"]);
    });
}

#[test]
fn of_a_flag_and_the_file_the_lower_limit_holds() {
    scenario(&[], |world| {
        world.policy("sandbox: { memory_mb: 100 }\nlimits: { max_duration_seconds: 900 }");
        world.inside("policy.yaml --memory 200 --timeout 600.5", "true").ok();
        assert_eq!(world.recorded("run_started", &["memory_mb", "max_duration_seconds"]), ["100 600.5"]);
    });
}
