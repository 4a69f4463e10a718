//! `run`: from an Agentfile and flags to a supervised program.

use std::io::{self, IsTerminal};
use std::os::fd::{AsFd, OwnedFd};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use proxenos_policy::{Flags, Model, Provider};
use proxenos_proto::{Because, Reason, Result};
use proxenos_run::{Operator, Prepared};
use proxenos_sandbox::without_terminal_stops;
use rustix::process::{Resource, Rlimit, Signal};

use super::validate::Report;
use super::{signals, summary};
use crate::agentfile::{self, Agentfile};
use crate::cli::{Backend, Run};
use crate::context::{Context, absolute};
use crate::output::{self, Failure};

/// Enough for the gate's most connections.
const DESCRIPTORS: u64 = 65_536;

pub fn run(context: &Context, arguments: Run) -> Result<u8, Failure> {
    if arguments.backend != Backend::Native {
        return Err(Reason::NotEnforceable
            .error("this version has only the native backend")
            .hint("Leave out --backend.")
            .into());
    }
    let file = choose_file(context, &arguments)?;
    // A file's own command belongs in the file's directory, like its other paths.
    let directory = match &file {
        Some(file) if arguments.command.is_empty() => file.directory.clone(),
        _ => absolute(".")?,
    };
    let (mut policy, path) = file.map(|file| (file.policy, file.path)).unwrap_or_default();
    let quiet = arguments.quiet;
    policy.add(flags(arguments)?)?;
    let warn = if quiet { |_: &str| {} } else { |text: &str| without_terminal_stops(|| output::warn(text)) };
    policy.warnings.iter().for_each(|warning| warn(warning));

    raise_descriptor_limit();
    let policy = Arc::new(policy);
    let outcome = block_on(async {
        let controls = signals::listen().because(Reason::SandboxFailed, "cannot listen for signals")?;
        let prepared = Prepared::new(policy.clone(), context.caller(directory, path), standard_streams()?)?;
        // The store opens while the sandbox is being built.
        let (store, identity) = (context.store()?.clone(), context.identity_for(&policy)?);
        prepared
            .run(
                store,
                identity,
                Operator {
                    controls,
                    suspend: signals::suspend,
                    interrupted: signals::note_interrupted,
                    warn,
                    tell: |text| without_terminal_stops(|| output::note(format_args!("proxenos: {text}"))),
                },
            )
            .await
    });
    // Nothing is left to watch, so the terminal may stop this process as it does any other.
    proxenos_sandbox::allow_terminal_stops();
    let outcome = outcome?;
    if !quiet {
        summary::print(&outcome);
    }
    for error in outcome.errors.into_iter().filter(|error| error.reason != Reason::Stopped) {
        output::report(&error.into(), context.json);
    }
    if outcome.exit_code == 128 + Signal::INT.as_raw() {
        signals::pass_on_interrupt();
    }
    Ok(u8::try_from(outcome.exit_code).unwrap_or(u8::MAX))
}

/// Runs `work` on this thread, and does not wait for a look-up that it leaves behind.
pub fn block_on<T>(work: impl Future<Output = Result<T>>) -> Result<T> {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build();
    let runtime = runtime.because(Reason::SandboxFailed, "cannot start the event loop")?;
    let outcome = runtime.block_on(work);
    runtime.shutdown_background();
    outcome
}

fn choose_file(context: &Context, arguments: &Run) -> Result<Option<Agentfile>, Failure> {
    if let Some(named) = &arguments.file {
        if !named.exists() && arguments.command.is_empty() && named.extension().is_none() {
            let message = format!("there is no Agentfile `{}`", named.display());
            let hint = format!("A command goes after `--`: proxenos run -- {}", named.display());
            return Err(Reason::FileUnreadable.error(message).hint(hint).into());
        }
        return agentfile::read(context, named).map(Some);
    }
    let found = if arguments.no_file { None } else { agentfile::find(context)? };
    // A program, or whoever wrote this repository, may have put it there.
    if let Some(file) = &found
        && !file.is_trusted(context)?
    {
        confirm(context, file)?;
    }
    Ok(found)
}

fn confirm(context: &Context, file: &Agentfile) -> Result<()> {
    let name = Path::new(agentfile::DEFAULT).display();
    if io::stdin().is_terminal() && io::stderr().is_terminal() {
        output::note(format_args!("{name} is new or has changed. It asks for:"));
        let report = Report::new(context, file);
        report.lines().iter().for_each(output::note);
        report.warnings.iter().for_each(|warning| output::warn(warning));
        let _ = rustix::termios::tcflush(io::stdin(), rustix::termios::QueueSelector::IFlush);
        output::note("Use it? [y/N]");
        let mut answer = String::new();
        if io::stdin().read_line(&mut answer).is_ok()
            && ["y", "yes"].contains(&answer.trim().to_lowercase().as_str())
        {
            return file.trust(context);
        }
    }
    Err(Reason::AgentfileUnconfirmed.error(format!("{name} is new or has changed, and is not confirmed")))
}

fn flags(arguments: Run) -> Result<Flags> {
    let paths = |paths: Vec<PathBuf>| paths.into_iter().map(absolute).collect::<Result<_>>();
    let Run { command, allow, allow_internal, connect_to, publish, home, timeout, memory, .. } = arguments;
    Ok(Flags {
        read: paths(arguments.read)?,
        write: paths(arguments.write)?,
        deny: paths(arguments.deny)?,
        env: arguments
            .env
            .into_iter()
            .map(|name| name.map_err(|why| Reason::Usage.error(why)))
            .collect::<Result<_>>()?,
        memory_mb: memory,
        models: arguments.model.into_iter().map(model).collect::<Result<_>>()?,
        budget: arguments.budget,
        command,
        allow,
        allow_internal,
        connect_to,
        publish,
        home,
        timeout,
    })
}

/// The API that the user's own SDK would call, since that is what their key is for.
fn model(provider: Provider) -> Result<Model> {
    let (usual, variable) = (Model::usual(provider), provider.base_url_variable());
    match std::env::var(variable).ok().filter(|url| !url.is_empty()) {
        Some(url) => Ok(Model { url: url.parse().because(Reason::Usage, variable)?, ..usual }),
        None => Ok(usual),
    }
}

fn standard_streams() -> Result<[OwnedFd; 3]> {
    let copy = |stream: &dyn AsFd| {
        stream.as_fd().try_clone_to_owned().because(Reason::SandboxFailed, "cannot pass a standard stream on")
    };
    Ok([copy(&io::stdin())?, copy(&io::stdout())?, copy(&io::stderr())?])
}

fn raise_descriptor_limit() {
    let Rlimit { current, maximum } = rustix::process::getrlimit(Resource::Nofile);
    let wanted = Some(maximum.unwrap_or(DESCRIPTORS).min(DESCRIPTORS));
    if current.is_some() && current < wanted {
        // With fewer, connections wait in the listeners' queues.
        let _ = rustix::process::setrlimit(Resource::Nofile, Rlimit { current: wanted, maximum });
    }
}
