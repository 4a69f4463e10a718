//! `run`: from an Agentfile and flags to a supervised program.

use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::path::PathBuf;
use std::sync::Arc;

use proxenos_policy::{Flags, Model, Provider};
use proxenos_proto::{Because, Reason, Result};
use proxenos_run::{Operator, Plan, Prepared};
use proxenos_sandbox::without_terminal_stops;
use proxenos_telemetry::Export;
use rustix::process::Signal;

use super::{changes, image, network, signals, summary};
use crate::agentfile::{self, Agentfile};
use crate::cli::Run;
use crate::context::{Context, absolute};
use crate::output::{self, Failure};
use crate::runtime::{block_on, dialer, raise_descriptor_limit};

pub fn run(context: &Context, arguments: Run) -> Result<u8, Failure> {
    let file = choose_file(context, &arguments)?;
    // A file's own command belongs in the file's directory, like its other paths.
    let directory = match &file {
        Some(file) if arguments.command.is_empty() => file.directory.clone(),
        _ => absolute(".")?,
    };
    let (mut policy, path) = file.map(|file| (file.policy, file.path)).unwrap_or_default();
    let (quiet, emulate) = (arguments.quiet, arguments.emulate);
    policy.add(flags(arguments)?)?;
    let warn = if quiet { |_: &str| {} } else { |text: &str| without_terminal_stops(|| output::warn(text)) };
    policy.warnings.iter().for_each(|warning| warn(warning));

    let mut caller = context.caller(directory, path);
    caller.variables.extend(emulate.then(|| (proxenos_run::EMULATE.into(), "1".into())));
    // Nothing is fetched for a run that cannot start.
    if policy.images().next().is_some() {
        Plan::obstacles(&policy, &caller).into_iter().try_for_each(Err)?;
    }
    let _images = image::fetch(context, policy.images())?;

    // An interrupted run's commits must be back before this one sees the repository.
    if proxenos_stage::has_abandoned(&context.state) {
        context.store()?;
    }
    raise_descriptor_limit();
    let (policy, mut export) = (Arc::new(policy), None);
    let outcome = block_on(async {
        let controls = signals::listen().because(Reason::SandboxFailed, "cannot listen for signals")?;
        let mut prepared = Prepared::new(policy.clone(), caller, standard_streams()?)?;
        // The store opens while the sandbox is being built.
        let (store, identity) = (context.store()?.clone(), context.identity_for(&policy)?);
        // The terminal is the program's, so trouble is told only at the end.
        export = Some(Export::start(store.clone(), dialer(), |_| {})?);
        if !policy.hires().is_empty() {
            prepared =
                prepared.hiring_through(network::node_of_run(context, identity.clone(), policy.clone())?);
        }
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
    if let Some(error) = export.and_then(Export::finish) {
        warn(&format!("{error} [{}]", error.reason));
    }
    let outcome = outcome?;
    if !quiet {
        outcome.settled.iter().for_each(|settled| changes::tell(outcome.run, settled));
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

fn choose_file(context: &Context, arguments: &Run) -> Result<Option<Agentfile>, Failure> {
    if let Some(named) = &arguments.file
        && !named.exists()
        && arguments.command.is_empty()
        && named.extension().is_none()
    {
        let message = format!("there is no Agentfile `{}`", named.display());
        let hint = format!("A command goes after `--`: proxenos run -- {}", named.display());
        return Err(Reason::FileUnreadable.error(message).hint(hint).into());
    }
    agentfile::choose(context, arguments.file.as_deref(), arguments.no_file)
}

fn flags(arguments: Run) -> Result<Flags> {
    let paths = |paths: Vec<PathBuf>| paths.into_iter().map(absolute).collect::<Result<_>>();
    let Run { command, allow, allow_internal, connect_to, publish, home, timeout, memory, .. } = arguments;
    Ok(Flags {
        read: paths(arguments.read)?,
        write: paths(arguments.write)?,
        deny: paths(arguments.deny)?,
        env: well_formed(arguments.env)?,
        credentials: well_formed(arguments.credential)?,
        image: arguments.image.map(image::from_here).transpose()?,
        review: arguments.review,
        ssh_agent: arguments.ssh_agent,
        backend: arguments.backend,
        accept_isolation: arguments.accept_isolation,
        memory_mb: memory,
        models: arguments.model.into_iter().map(model).collect::<Result<_>>()?,
        budget: arguments.budget,
        ask: arguments.ask,
        preset: arguments.preset,
        command,
        allow,
        allow_internal,
        connect_to,
        publish,
        home,
        timeout,
    })
}

fn well_formed<T>(values: Vec<Result<T, String>>) -> Result<Vec<T>> {
    values.into_iter().map(|value| value.map_err(|why| Reason::Usage.error(why))).collect()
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
