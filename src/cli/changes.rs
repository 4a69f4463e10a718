//! The commands for what a run under review wrote.

use clap::Subcommand;

#[derive(Subcommand)]
#[command(defer = true)]
pub enum Changes {
    /// Show what a run with --review has changed
    Diff {
        /// The start of its id, or `last`
        run: String,
        /// List the paths, without their content
        #[arg(long)]
        names: bool,
    },
    /// Make a run's changes in your files
    Apply {
        /// The start of its id, or `last`
        run: String,
        /// Where you have changed a path too, keep yours, and apply the rest
        #[arg(long)]
        keep_mine: bool,
        /// Where you have changed a path too, take the run's
        #[arg(long, conflicts_with = "keep_mine")]
        overwrite: bool,
    },
    /// Drop a run's changes
    Discard {
        /// The start of its id, or `last`
        run: String,
    },
}
