//! MCP servers that are programs. Each process is a run of its own, which inherits nothing from the agent's.

use std::os::fd::OwnedFd;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, PoisonError};
use std::time::Duration;

use proxenos_action::{Actions, Refused};
use proxenos_net::Drain;
use proxenos_policy::{McpServer, Policy};
use proxenos_proto::name::RunId;
use proxenos_proto::{Because, Reason, Result};
use proxenos_sandbox::Signal;
use proxenos_store::{Identity, Store};
use proxenos_tool::{Launcher, Process};
use tokio::io::AsyncReadExt;
use tokio::io::unix::AsyncFd;
use tokio::net::unix::pipe;
use tokio::sync::mpsc::unbounded_channel;
use tokio::sync::watch;

use crate::{Caller, Control, Operator, Outcome, Prepared};

/// How long a server has to end by itself once its input is closed.
const EXIT_GRACE: Duration = Duration::from_millis(500);
/// Longer than any run takes to stop.
const PATIENCE: Duration = Duration::from_secs(10);
/// How much of a failed server's error output is shown.
const LAST_WORDS_BYTES: usize = 400;

/// The servers that one run has started.
pub(crate) struct Servers(Arc<Shared>);

struct Shared {
    store: Store,
    identity: Identity,
    parent: RunId,
    caller: Arc<Caller>,
    actions: Arc<Actions>,
    runs: Drain,
    is_over: watch::Sender<bool>,
    refused: Mutex<Vec<Refused>>,
}

/// The policy and circumstances of a stdio server, or `None` for any other.
pub(crate) fn child_of(agent: &Policy, caller: &Caller, server: &McpServer) -> Option<(Policy, Caller)> {
    let mut policy = agent.of_server(server)?;
    let directory = caller.agentfile.as_ref().and_then(|file| file.parent()).unwrap_or(&caller.directory);
    // A script that the command names is needed, whatever else is shared.
    policy.sandbox.filesystem.read.extend(files_named(&policy.sandbox.command, directory));
    let others_write = agent.writable_paths(&caller.directory).collect();
    Some((policy, Caller { directory: directory.into(), others_write, ..caller.clone() }))
}

/// The program of a server, and the files that its command names.
pub(crate) fn code_of(server: &Policy, caller: &Caller) -> impl Iterator<Item = PathBuf> {
    let command = &server.sandbox.command;
    let in_path = |name| {
        caller.search_path().map(|entry| caller.directory.join(entry).join(name)).find(|file| file.is_file())
    };
    command.first().and_then(in_path).into_iter().chain(files_named(command, &caller.directory))
}

fn files_named(command: &[String], directory: &Path) -> impl Iterator<Item = PathBuf> {
    command.iter().map(|word| directory.join(word)).filter(|path| path.is_file())
}

impl Servers {
    pub fn new(
        store: Store,
        identity: Identity,
        parent: RunId,
        caller: Arc<Caller>,
        actions: Arc<Actions>,
    ) -> Servers {
        let (runs, is_over, refused) = Default::default();
        Servers(Arc::new(Shared { store, identity, parent, caller, actions, runs, is_over, refused }))
    }

    pub fn launcher(&self, server: &McpServer) -> Launcher {
        let (shared, server) = (self.0.clone(), server.clone());
        Box::new(move || Box::pin(std::future::ready(shared.clone().launch(&server))))
    }

    /// Ends the servers that are left, and returns what they were refused.
    pub async fn finish(self) -> Vec<Refused> {
        self.0.is_over.send_replace(true);
        self.0.runs.finish(PATIENCE).await;
        std::mem::take(&mut self.0.refused.lock().unwrap_or_else(PoisonError::into_inner))
    }
}

impl Shared {
    fn launch(self: Arc<Self>, server: &McpServer) -> Result<Process> {
        let (policy, caller) =
            child_of(self.actions.policy(), &self.caller, server).ok_or(Reason::CommandMissing)?;
        let connect = || -> std::io::Result<_> {
            let ((stdin, input), (output, stdout), (log, stderr)) =
                (std::io::pipe()?, std::io::pipe()?, std::io::pipe()?);
            let process = Process {
                input: pipe::Sender::from_owned_fd(input.into())?,
                output: pipe::Receiver::from_owned_fd(output.into())?,
            };
            let hang_up = proxenos_sandbox::watch(stdin.try_clone()?.into())?;
            Ok((
                process,
                hang_up,
                pipe::Receiver::from_owned_fd(log.into())?,
                [stdin.into(), stdout.into(), stderr.into()],
            ))
        };
        let (process, hang_up, log, stdio) =
            connect().because(Reason::SandboxFailed, "cannot make a server's pipes")?;
        let prepared =
            Prepared::new(Arc::new(policy), Caller { parent: Some(self.parent), ..caller }, stdio)?;
        self.runs.spawn(self.clone().supervise(server.id.clone(), prepared, hang_up, log));
        Ok(process)
    }

    /// Boxed, since a run's future holds those of its servers.
    fn supervise(
        self: Arc<Self>,
        id: String,
        prepared: Prepared,
        hang_up: AsyncFd<OwnedFd>,
        log: pipe::Receiver,
    ) -> std::pin::Pin<Box<dyn Future<Output = ()> + Send>> {
        Box::pin(async move {
            let (control, controls) = unbounded_channel();
            let operator =
                Operator { controls, suspend: |_| {}, interrupted: |_| {}, warn: |_| {}, tell: |_| {} };
            let stop_when_unwanted = async {
                let mut is_over = self.is_over.subscribe();
                tokio::select! {
                    () = closed(&hang_up) => {}
                    _ = is_over.wait_for(|is_over| *is_over) => {}
                }
                tokio::time::sleep(EXIT_GRACE).await;
                let _ = control.send(Control::Terminate(Signal::TERM));
                std::future::pending().await
            };
            let run = async {
                tokio::join!(
                    prepared.run(self.store.clone(), self.identity.clone(), operator),
                    last_words(log)
                )
            };
            let (outcome, last_words) = tokio::select! {
                ended = run => ended,
                never = stop_when_unwanted => never,
            };
            self.report(&id, outcome, &last_words);
        })
    }

    fn report(&self, id: &str, outcome: Result<Outcome>, last_words: &str) {
        let trouble = match outcome {
            Err(error) => error.message,
            Ok(Outcome { exit_code, errors, refused, .. }) => {
                let mut all = self.refused.lock().unwrap_or_else(PoisonError::into_inner);
                for mut refused in refused {
                    if !all.iter().any(|known| known.attempt == refused.attempt) && all.len() < 100 {
                        refused.server = Some(id.into());
                        all.push(refused);
                    }
                }
                match errors.into_iter().next() {
                    Some(error) if error.reason == Reason::Stopped => return,
                    Some(error) => error.message,
                    None if exit_code == 0 => return,
                    None => format!("it exited with code {exit_code}: {last_words}"),
                }
            }
        };
        self.actions.notify(format!("the server `{id}` failed: {trouble}"));
    }
}

/// Returns once the pipe that `reader` reads has no writer. It reads nothing.
async fn closed(reader: &AsyncFd<OwnedFd>) {
    while let Ok(mut readiness) = reader.readable().await {
        if readiness.ready().is_read_closed() {
            return;
        }
        readiness.clear_ready();
    }
}

async fn last_words(mut log: pipe::Receiver) -> String {
    let mut tail = Vec::with_capacity(16 << 10);
    while log.read_buf(&mut tail).await.is_ok_and(|length| length > 0) {
        tail.drain(..tail.len().saturating_sub(LAST_WORDS_BYTES));
    }
    String::from_utf8_lossy(&tail).split_whitespace().collect::<Vec<_>>().join(" ")
}
