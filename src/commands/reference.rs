//! `completions` and `man`: the command line's grammar, for shells and for `man`.

use std::path::Path;

use clap::CommandFactory;
use clap_complete::Shell;
use proxenos_proto::{Because, Reason, Result};

use crate::cli::Cli;
use crate::output::{self, Stdout};

pub fn completions(shell: Shell) -> Result<()> {
    // The generator panics on a write that fails.
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut Cli::command(), env!("CARGO_BIN_NAME"), &mut script);
    output::verbatim(script)
}

pub fn man(directory: Option<&Path>) -> Result<()> {
    match directory {
        Some(directory) => std::fs::create_dir_all(directory)
            .and_then(|()| clap_mangen::generate_to(Cli::command(), directory))
            .because(Reason::FileUnwritable, format_args!("cannot write to {}", directory.display())),
        None => clap_mangen::Man::new(Cli::command().disable_help_subcommand(true))
            .render(&mut Stdout)
            .because(Reason::FileUnwritable, "cannot write to standard output"),
    }
}
