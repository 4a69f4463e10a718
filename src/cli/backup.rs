//! The grammar of `backup` and `restore`.

use std::path::PathBuf;

use clap::{ArgGroup, Args};

use crate::passphrase;

#[derive(Args)]
pub struct Write {
    /// The file to make. It must not exist
    pub file: PathBuf,
    #[command(flatten)]
    pub passphrase: passphrase::Source,
}

#[derive(Args)]
#[command(group = ArgGroup::new("what").required(true).args(["file", "in_place", "confirm"]))]
pub struct Restore {
    /// What `backup` wrote
    pub file: Option<PathBuf>,
    /// Set aside what the home holds now
    #[arg(long, conflicts_with_all = ["in_place", "confirm"])]
    pub replace: bool,
    /// Go on from the home as it is, after it was rolled back or copied by other means
    #[arg(long)]
    pub in_place: bool,
    /// Let restored identities spend again
    #[arg(long)]
    pub confirm: bool,
    #[command(flatten)]
    pub passphrase: passphrase::Source,
}
