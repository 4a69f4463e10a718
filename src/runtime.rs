//! What a process needs before it serves: an event loop, its signals, a dialer, and enough descriptors.

use proxenos_net::Dialer;
use proxenos_proto::{Because, Reason, Result};
use rustix::process::{Resource, Rlimit};
use tokio::signal::unix::{SignalKind, signal};

/// Enough for the gate's most connections.
const DESCRIPTORS: u64 = 65_536;

/// Runs `work` on this thread, and does not wait for a look-up that it leaves behind.
pub fn block_on<T>(work: impl Future<Output = Result<T>>) -> Result<T> {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build();
    let runtime = runtime.because(Reason::SandboxFailed, "cannot start the event loop")?;
    let outcome = runtime.block_on(work);
    runtime.shutdown_background();
    outcome
}

/// Catches `SIGTERM` and `SIGINT` from now on. The future is ready once either has come.
pub fn stop_signal() -> std::io::Result<impl Future<Output = ()>> {
    let (mut terminate, mut interrupt) = (signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?);
    Ok(async move {
        tokio::select! {
            _ = terminate.recv() => {}
            _ = interrupt.recv() => {}
        }
    })
}

/// Keeps to the proxy and the certificates that this process's variables name.
pub fn dialer() -> Dialer {
    Dialer::new(|name| std::env::var(name).ok())
}

pub fn raise_descriptor_limit() {
    let Rlimit { current, maximum } = rustix::process::getrlimit(Resource::Nofile);
    let wanted = Some(maximum.unwrap_or(DESCRIPTORS).min(DESCRIPTORS));
    if current.is_some() && current < wanted {
        // With fewer, connections wait in the listeners' queues.
        let _ = rustix::process::setrlimit(Resource::Nofile, Rlimit { current: wanted, maximum });
    }
}
