//! The `proxenos` command: arguments in, output out. The logic lives in the crates.

mod agentfile;
mod cli;
mod commands;
mod context;
mod input;
mod output;
mod passphrase;
mod runtime;

use std::process::ExitCode;

use clap::Parser;
use clap::error::ErrorKind;
use proxenos_proto::Reason;

use crate::cli::Cli;
use crate::context::Context;

fn main() -> ExitCode {
    #[cfg(target_os = "linux")]
    proxenos_sandbox::become_init_if_asked();

    let Cli { identity, json, command } = Cli::try_parse().unwrap_or_else(|error| exit_with_usage(&error));
    let failure = command.failure_code();
    match Context::new(identity, json).map_err(Into::into).and_then(|context| command.execute(&context)) {
        Ok(code) => code.into(),
        Err(error) => {
            output::report(&error, json);
            if error.error.reason == Reason::Usage { 2 } else { failure }.into()
        }
    }
}

fn exit_with_usage(error: &clap::Error) -> ! {
    let has = |wanted: &str| std::env::args_os().take_while(|word| word != "--").any(|word| word == wanted);
    if !(has("--json") && error.use_stderr()) {
        let _ = error.print();
        if error.kind() == ErrorKind::UnknownArgument && has("run") {
            output::note("A command goes after `--`: proxenos run [FLAGS] -- COMMAND...");
        }
        std::process::exit(error.exit_code());
    }
    let text = error.to_string();
    let message = text.split("\n\n").next().unwrap_or_default().trim_start_matches("error: ");
    output::report(&Reason::Usage.error(message).into(), true);
    std::process::exit(error.exit_code())
}
