//! MCP servers that are programs. Each process is a run of its own, which inherits nothing from the agent's.

use std::os::fd::OwnedFd;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use proxenos_action::{Actions, Refused};
use proxenos_net::Drain;
use proxenos_policy::{McpServer, Policy};
use proxenos_proto::name::RunId;
use proxenos_proto::{Because, Reason, Result, locked};
use proxenos_sandbox::{Signal, closed};
use proxenos_store::{Identity, Store};
use proxenos_tool::{Launcher, Process};
use tokio::io::unix::AsyncFd;
use tokio::net::unix::pipe;
use tokio::sync::watch;

use crate::child::{self, Pipes};
use crate::{Caller, Control, Outcome, Prepared};

/// How long a server has to end by itself once its input is closed.
const EXIT_GRACE: Duration = Duration::from_millis(500);
/// Longer than any run takes to stop.
const PATIENCE: Duration = Duration::from_secs(10);
/// How many of the servers' refusals are kept for the summary.
const MAX_REFUSED: usize = 100;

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
    let directory = caller.agentfile_directory();
    let policy = child::with_named_files(agent.of_server(server)?, directory);
    let others_write = agent.writable_paths(&caller.directory).collect();
    Some((policy, Caller { directory: directory.into(), others_write, ..caller.clone() }))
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
        std::mem::take(&mut locked(&self.0.refused))
    }
}

impl Shared {
    fn launch(self: Arc<Self>, server: &McpServer) -> Result<Process> {
        let (policy, caller) =
            child_of(self.actions.policy(), &self.caller, server).ok_or(Reason::CommandMissing)?;
        let connect = || -> std::io::Result<_> {
            let (pipes, stdio) = Pipes::new()?;
            Ok((pipes, proxenos_sandbox::watch(stdio[0].try_clone()?)?, stdio))
        };
        let (Pipes { input, output, log }, hang_up, stdio) =
            connect().because(Reason::SandboxFailed, "cannot make a server's pipes")?;
        let prepared =
            Prepared::new(Arc::new(policy), Caller { parent: Some(self.parent), ..caller }, stdio)?;
        self.runs.spawn(self.clone().supervise(server.id.clone(), prepared, hang_up, log));
        Ok(Process { input, output })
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
            let (control, operator) = child::unattended();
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
                    child::last_words(log)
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
                let mut all = locked(&self.refused);
                for mut refused in refused {
                    if !all.iter().any(|known| known.attempt == refused.attempt) && all.len() < MAX_REFUSED {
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
