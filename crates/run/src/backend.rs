//! Which kind of sandbox a policy gets here, and what that kind needs.

use std::os::fd::OwnedFd;
use std::path::{Path, PathBuf};
use std::time::Duration;

use proxenos_image::{Cache, Image};
use proxenos_net::Engine;
use proxenos_policy::{Sandbox, SandboxKind};
use proxenos_proto::{Reason, Result};
use proxenos_sandbox::{
    Account, Container, Launched, Limits, Monitor, Mount, Preparing, Root, Source, Spec, Vsock,
};
use proxenos_vm::{Guest, Host, Machine, VSOCK_PATH, VSOCK_PORT};

use crate::Caller;
use crate::layout::Layout;

/// Set to 1, it asks for a virtual machine without KVM.
pub const EMULATE: &str = "PROXENOS_EMULATE";
/// What a machine's programs get if the policy sets no limit. A machine must have some size.
const MACHINE_MEMORY_MB: u64 = 2048;
const BOOT_TIME: Duration = Duration::from_secs(30);
const EMULATED_BOOT_TIME: Duration = Duration::from_secs(120);

/// A backend that this host has.
pub(crate) enum Backend {
    Native,
    Docker(Engine),
    Machine(Host),
}

impl Backend {
    /// The one that `sandbox` needs. This starts nothing.
    pub fn find(sandbox: &Sandbox, caller: &Caller) -> Result<Backend> {
        let (kind, needed) = (sandbox.kind(), sandbox.needed_isolation());
        if needed > kind.isolation() {
            let given = kind.isolation();
            let message =
                format!("the policy needs `isolation: {needed}`, and the {kind} backend gives `{given}`");
            let hint = format!("Leave out --backend, or pass `--accept-isolation {given}`.");
            return Err(Reason::IsolationTooWeak.error(message).hint(hint));
        }
        match kind {
            SandboxKind::Native => Ok(Backend::Native),
            SandboxKind::Docker if sandbox.image.is_none() => {
                let error = Reason::NotEnforceable.error("the docker backend runs only images");
                Err(error.hint("Name one with --image, or leave out --backend."))
            }
            SandboxKind::Docker => Engine::require(|name| caller.text(name)).map(Backend::Docker),
            SandboxKind::Microvm => {
                let found = Host::find(&caller.state, caller.search_path(), wants_emulation(caller));
                found.map(Backend::Machine).map_err(|cause| match sandbox.chosen_kind {
                    Some(_) => cause,
                    None => Reason::IsolationTooWeak
                        .error(format!("the policy needs `isolation: {needed}`, but {cause}"))
                        .hint(cause.hint),
                })
            }
        }
    }

    /// The virtual machine's host, if it is that.
    pub fn machine(&self) -> Option<&Host> {
        if let Backend::Machine(host) = self { Some(host) } else { None }
    }

    /// Sets `spec` building. `early` is a native init that is already under way.
    pub fn prepare(
        &self,
        spec: Spec,
        image: Option<&Image>,
        caller: &Caller,
        stdio: [OwnedFd; 3],
        early: Option<Launched>,
    ) -> Result<Preparing> {
        let account = image.map(|image| Account { uid: image.config.user.uid, gid: image.config.user.gid });
        match (self, account) {
            (Backend::Native, Some(account)) => Launched::appearing_as(account)?.prepare(spec, stdio),
            (Backend::Native, None) => early.map_or_else(Launched::new, Ok)?.prepare(spec, stdio),
            (Backend::Machine(host), _) => {
                Preparing::in_machine(monitor(host, &spec.limits, caller)?, account, spec, stdio)
            }
            (Backend::Docker(engine), _) => {
                let (Some(proxenos_image::Root::InEngine(image)), Some(account)) =
                    (image.map(|it| &it.root), account)
                else {
                    return Err(Reason::ImageUnavailable.error("the Docker engine does not have the image"));
                };
                let (engine, staging) = (engine.socket.clone(), caller.state.join("containers"));
                Preparing::in_container(
                    Container { engine, image: image.clone(), account, staging },
                    spec,
                    stdio,
                )
            }
        }
    }
}

/// Where the backend of `sandbox` is weaker than what that declares.
pub(crate) fn warning(sandbox: &Sandbox, caller: &Caller) -> Option<&'static str> {
    match sandbox.kind() {
        SandboxKind::Docker if sandbox.disk_mb != Sandbox::default().disk_mb => {
            Some("Docker cannot refuse a write to the image, so `disk_mb` is best effort")
        }
        SandboxKind::Microvm if wants_emulation(caller) => {
            Some("the machine is emulated, which QEMU does not count as a security boundary")
        }
        _ => None,
    }
}

fn wants_emulation(caller: &Caller) -> bool {
    caller.variable(EMULATE).is_some_and(|value| value == "1")
}

/// The image of `sandbox`, if it is where its backend needs it.
pub(crate) fn image_of(sandbox: &Sandbox, caller: &Caller) -> Option<Image> {
    let (cache, reference) = (Cache::new(&caller.state), sandbox.image.as_ref()?);
    if sandbox.kind() == SandboxKind::Docker {
        cache.find_in_engine(reference)
    } else {
        cache.find(reference)
    }
}

pub(crate) fn root_of(image: Option<&Image>) -> Root {
    image.map_or(Root::Empty, |image| {
        image.root.unpacked().map_or(Root::Container, |tree| Root::Image(tree.into()))
    })
}

/// A sandbox with the system's programs and the guest's kernel, and nothing of the user's.
fn monitor(host: &Host, limits: &Limits, caller: &Caller) -> Result<Monitor> {
    let Machine { command, files, texts } = host.machine(&Guest {
        program: Path::new("/proc/self/exe"),
        libraries: &proxenos_sandbox::libraries(),
        memory_mb: limits.memory_bytes.map_or(MACHINE_MEMORY_MB, |bytes| bytes >> 20),
        tsc_khz: host.is_emulated.then(proxenos_sandbox::cycles_khz).flatten(),
    })?;
    let is_firecracker = host.monitor == proxenos_vm::Monitor::Firecracker;
    let vsock = is_firecracker.then(|| Vsock { path: VSOCK_PATH.into(), port: VSOCK_PORT });
    let own = (files.into_iter().map(|(at, path)| (at, Source::Host { path, writable: false })))
        .chain(texts.into_iter().map(|(at, text)| (at, Source::File(text))))
        .chain(Path::new(VSOCK_PATH).parent().map(|at| (at.into(), Source::Scratch)))
        .chain((!host.is_emulated).then(|| (PathBuf::from("/dev/kvm"), Source::Device)));
    let mut mounts = Layout::system_alone(caller)?.mounts();
    mounts.extend(own.map(|(at, source)| Mount { at, source }));
    let limits = Limits { memory_bytes: None, scratch_bytes: 1 << 20, processes: 256, removed_files: None };
    let spec = Spec {
        command,
        environment: Vec::new(),
        directory: "/".into(),
        root: Root::Empty,
        mounts,
        captured: Vec::new(),
        alias: None,
        published: Vec::new(),
        limits,
    };
    Ok(Monitor { spec, vsock, patience: if host.is_emulated { EMULATED_BOOT_TIME } else { BOOT_TIME } })
}
