//! The grammar of `telemetry`.

use clap::Subcommand;

#[derive(Subcommand)]
#[command(defer = true)]
pub enum Telemetry {
    /// Send the records that wait, now. Runs and nodes do so by themselves
    Send {
        /// Send every record, also those that were sent or skipped before
        #[arg(long)]
        again: bool,
    },
    /// Never send the records that wait now. They stay in the journal
    Skip,
}
