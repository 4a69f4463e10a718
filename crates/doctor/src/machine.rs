//! What this machine gives a sandbox, and which backends it has.

use std::time::Duration;

use proxenos_net::Engine;
use proxenos_policy::Policy;
use proxenos_run::Caller;
use proxenos_sandbox::{Enforcement, Landlock, Method};
use proxenos_vm::Host;

use crate::finding::{Check, Finding, flaw};
use crate::variable;

const ENGINE_PATIENCE: Duration = Duration::from_secs(5);

pub async fn examine(caller: &Caller) -> Vec<Finding> {
    let mut limited = Policy::default();
    limited.sandbox.memory_mb = Some(64);
    let mut findings = match proxenos_run::probe(&limited).await {
        Ok(enforcement) => vec![walls(), limits(enforcement)],
        Err(error) => vec![Check::Sandbox.fail(error)],
    };
    findings.extend([docker(caller).await, microvm(caller)]);
    findings
}

fn walls() -> Finding {
    match proxenos_sandbox::landlock() {
        Landlock::FilesAndSockets => Check::Sandbox.ok("namespaces, seccomp and Landlock work"),
        Landlock::Files => Check::Sandbox.info(flaw(
            "namespaces, seccomp and Landlock work, but a host's socket inside a shared path stays reachable",
            "Keep sockets out of the paths that you share, or use a newer kernel.",
        )),
        Landlock::Absent => Check::Sandbox.warn(flaw(
            "namespaces and seccomp work, but the kernel has no Landlock for a second wall",
            "Add `landlock` to the kernel's `lsm=` parameter.",
        )),
    }
}

fn limits(Enforcement { memory, processes }: Enforcement) -> Finding {
    let weak = match (memory == Some(Method::BestEffort), processes == Method::BestEffort) {
        (false, false) => return Check::Limits.ok("the kernel keeps the limits on memory and processes"),
        (true, true) => "limits on memory and processes are",
        (true, false) => "limit on memory is",
        (false, true) => "limit on processes is",
    };
    Check::Limits.warn(flaw(
        format!("no cgroup can be had here, so the {weak} best effort: a burst can go over"),
        "Start Proxenos in a scope of your own: systemd-run --user --scope proxenos run ...",
    ))
}

async fn docker(caller: &Caller) -> Finding {
    let Some(engine) = Engine::find(|name| variable(caller, name)) else {
        return Check::Backends.info(flaw(
            "there is no Docker engine on this machine",
            "Only `--backend docker` needs one. Start it, or name its socket in DOCKER_HOST as unix://PATH.",
        ));
    };
    match engine.ping(ENGINE_PATIENCE).await {
        Ok(()) => Check::Backends.ok(format!("the Docker engine at {} answers", engine.socket.display())),
        Err(error) => Check::Backends.warn(
            error.hint("Only `--backend docker` needs it. Start it, and see that you may use its socket."),
        ),
    }
}

fn microvm(caller: &Caller) -> Finding {
    let search_path = variable(caller, "PATH").unwrap_or_default();
    match Host::find(&caller.state, std::env::split_paths(&search_path), false) {
        Ok(host) => Check::Backends.ok(format!("a microVM has KVM, {} and a kernel", host.monitor.as_str())),
        Err(error) => Check::Backends
            .info(flaw(format!("`isolation: kernel` would be refused: {}", error.message), error.hint)),
    }
}
