//! `completions` and `man`: the command line's grammar, for shells and for `man`.

use std::io;
use std::path::Path;

use clap::{Command, CommandFactory};
use clap_complete::Shell;
use clap_mangen::Man;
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
    let mut command = Cli::command().disable_help_subcommand(true);
    command.build();
    match directory {
        Some(directory) => std::fs::create_dir_all(directory)
            .and_then(|()| write_pages(&command, directory))
            .because(Reason::FileUnwritable, format_args!("cannot write to {}", directory.display())),
        None => page(&command)
            .render(&mut Stdout)
            .because(Reason::FileUnwritable, "cannot write to standard output"),
    }
}

fn write_pages(command: &Command, directory: &Path) -> io::Result<()> {
    page(command).generate_to(directory)?;
    let mut shown = command.get_subcommands().filter(|command| !command.is_hide_set());
    shown.try_for_each(|command| write_pages(command, directory))
}

/// Left alone, a subcommand's footer would be its own last word.
fn page(command: &Command) -> Man {
    Man::new(command.clone()).source(concat!(env!("CARGO_BIN_NAME"), " ", env!("CARGO_PKG_VERSION")))
}
