//! The commands that replace an identity's key.

use std::path::PathBuf;

use clap::{Args, Subcommand};
use proxenos_proto::url::Url;

use crate::passphrase::Source;

#[derive(Subcommand)]
#[command(defer = true)]
pub enum Keys {
    /// Move the recovery seed out of the home, into a file under a passphrase
    Protect {
        /// The recovery file to write. Keep it on another machine
        file: PathBuf,
        #[command(flatten)]
        seed: Seed,
    },
    /// Replace the key by plan. Tasks, runs and tokens go on
    Rotate(Seed),
    /// Declare the key stolen and replace it, in this home or an empty one
    Recover(Recover),
}

#[derive(Args)]
pub struct Seed {
    /// The recovery file that has the seed, once it is protected
    #[arg(long, value_name = "FILE")]
    pub recovery: Option<PathBuf>,
    #[command(flatten)]
    pub passphrase: Source,
}

#[derive(Args)]
pub struct Recover {
    /// What `identity protect` wrote [default: the seed in this home]
    pub file: Option<PathBuf>,
    /// A hub that the identity joined after the file was written
    #[arg(long, value_name = "URL")]
    pub hub: Vec<Url>,
    /// The key was destroyed, and nobody has it: old receipts then need no proof
    #[arg(long)]
    pub lost: bool,
    /// Go on even if no hub answers. If the key has changed since the file was written, this makes a fork
    #[arg(long)]
    pub offline: bool,
    #[command(flatten)]
    pub passphrase: Source,
}
