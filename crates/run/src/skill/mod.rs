//! One task of a skill: in a fresh sandbox for `run`, else by way of a model or a local server.
//!
//! A node hosts many of these on one thread, so whatever can take long is awaited or done on another.

mod chat;
mod names;
mod server;
mod stdout;
mod tree;
mod workspace;

use std::convert::Infallible;
use std::future::{pending, ready};
use std::pin::pin;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

pub use chat::{Answer, Question};
pub use names::create_unique;
use proxenos_net::off_thread;
use proxenos_policy::Policy;
use proxenos_proto::{Because, Error, Reason, Result};
pub use proxenos_sandbox::{Launched, Spare};
use proxenos_sandbox::{Mount, Source};
use proxenos_store::{Identity, Store};
pub use server::Server;
pub use stdout::Stdout;
use tokio::io::AsyncWriteExt;
use tokio::net::unix::pipe;
pub use workspace::Workspace;

use crate::child::{self, Pipes};
use crate::supervise::{Additions, EXIT_LIMIT};
use crate::{Caller, Control, Outcome, Plan, Prepared};

const INPUTS: &str = "/proxenos/in";
const OUTPUTS: &str = "/proxenos/out";
const CONVERSATION: &str = "/proxenos/conversation.jsonl";
const MEASURE_INTERVAL: Duration = Duration::from_millis(50);

/// A task for a skill's program.
pub struct Job {
    /// The skill's own policy.
    pub policy: Arc<Policy>,
    /// Its `directory` is the Agentfile's.
    pub caller: Caller,
    /// What the program can read on its standard input.
    pub stdin: Vec<u8>,
    /// What it can read in the file that `PROXENOS_CONVERSATION` names.
    pub conversation: Vec<u8>,
    /// More variables for the program.
    pub variables: Vec<(String, String)>,
    /// The size of its files and its standard output together.
    pub max_output_bytes: u64,
}

/// A job whose sandbox is being built. Nothing is recorded yet, and nothing of the program runs.
pub struct PreparedJob {
    // Dropped in this order: the workspace goes once nothing can write in it.
    prepared: Prepared,
    pipes: Pipes,
    stdin: Vec<u8>,
    workspace: Workspace,
}

/// How a job went.
#[derive(Debug)]
pub struct Finished {
    /// Its run. It succeeded if the exit code is 0 and there is no error.
    pub outcome: Outcome,
    /// What it printed, or nothing if that was too much.
    pub stdout: Stdout,
    /// The end of its error output, unescaped. It is for the provider, not for the requester.
    pub last_words: String,
}

impl Job {
    /// The first reason for which the skill cannot run here, or else the warnings about it.
    pub fn check(policy: &Policy, caller: &Caller) -> Result<Vec<String>> {
        let policy = child::with_named_files(policy.clone(), &caller.directory);
        Plan::obstacles(&policy, caller).into_iter().try_for_each(Err)?;
        let mut warnings = Plan::new(&policy, caller)?.warnings();
        // Not an error, since a named home may hold it.
        let hosts = policy.sandbox.command.first().filter(|_| policy.sandbox.image.is_none());
        let missing = hosts.filter(|name| child::locate(name, caller).is_none());
        warnings.extend(missing.map(|name| format!("the host has no program `{name}`")));
        Ok(warnings)
    }

    /// Checks all that can be checked, and sets the sandbox building in the background.
    pub fn prepare(self, workspace: &Workspace, launched: Launched) -> Result<PreparedJob> {
        let Job { policy, caller, stdin, conversation, mut variables, max_output_bytes } = self;
        let policy = child::with_named_files(Arc::unwrap_or_clone(policy), &caller.directory);
        let mount =
            |at: &str, path, writable| Mount { at: at.into(), source: Source::Host { path, writable } };
        let mounts = vec![
            mount(INPUTS, workspace.inputs(), false),
            mount(OUTPUTS, workspace.out(), true),
            mount(CONVERSATION, workspace.write_conversation(&conversation)?, false),
        ];
        let paths =
            [("PROXENOS_IN", INPUTS), ("PROXENOS_OUT", OUTPUTS), ("PROXENOS_CONVERSATION", CONVERSATION)];
        variables.extend(paths.map(|(name, path)| (name.into(), path.into())));

        let (pipes, stdio) = Pipes::new().because(Reason::SandboxFailed, "cannot make a skill's pipes")?;
        let removed_files = Some((OUTPUTS.into(), max_output_bytes));
        let prepared = Prepared::with(
            policy.into(),
            caller,
            stdio,
            Additions { mounts, variables, removed_files, launched: Some(launched) },
        )?;
        Ok(PreparedJob { prepared, pipes, stdin, workspace: workspace.lend(max_output_bytes) })
    }
}

impl PreparedJob {
    /// Records the run and sees it through, or ends it on `stop`. After an error it certainly did not start.
    pub async fn run(
        self,
        store: Store,
        identity: Identity,
        stop: impl Future<Output = ()> + Send,
    ) -> Result<Finished> {
        let PreparedJob { workspace, stdin, pipes: Pipes { input, mut output, log }, prepared } = self;
        let mut stop = pin!(stop);
        tokio::select! {
            biased;
            () = &mut stop => return Err(Reason::Stopped.error("the task was stopped before it began")),
            () = ready(()) => {}
        }

        let ((control, operator), fault) = (child::unattended(), OnceLock::new());
        let kill_for = |error: Error| _ = control.send(Control::Kill(fault.get_or_init(|| error).reason));
        let attend = async {
            let stop = async {
                stop.await;
                let _ = control.send(Control::Cancel);
            };
            tokio::join!(feed(input, stdin), stop, async { kill_for(overflow(&workspace).await) });
            pending::<Infallible>().await
        };
        let stdout = async { stdout::capture(&mut output, &workspace).await.map_err(kill_for) };
        let run =
            async { tokio::join!(prepared.run(store, identity, operator), stdout, child::last_words(log)) };
        let (outcome, stdout, last_words) = tokio::select! {
            ended = run => ended,
            never = attend => match never {},
        };

        let mut outcome = outcome?;
        // A quick program ends before it is first measured.
        if let Some(fault) = fault.into_inner().or_else(|| workspace.measure().err()) {
            outcome.errors.retain(|error| error.reason != fault.reason);
            outcome.errors.push(fault);
            outcome.exit_code = EXIT_LIMIT;
        }
        let stdout = stdout.unwrap_or(Stdout::Text(String::new()));
        Ok(Finished { outcome, stdout, last_words })
    }
}

async fn feed(mut input: pipe::Sender, bytes: Vec<u8>) {
    // A program need not read it all.
    let _ = input.write_all(&bytes).await;
}

/// Returns once the program has written too much.
async fn overflow(workspace: &Workspace) -> Error {
    loop {
        tokio::time::sleep(MEASURE_INTERVAL).await;
        let workspace = workspace.share();
        if let Err(error) = off_thread(move || workspace.measure()).await {
            return error;
        }
    }
}
