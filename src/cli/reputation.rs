//! The grammar of `review` and `endorse`.

use std::path::PathBuf;

use clap::{Args, Subcommand, value_parser};
use proxenos_proto::hub::MAX_LIST_DAYS;

#[derive(Args)]
pub struct Review {
    /// The start of the task's id, or `last`
    pub task: String,
    /// From 1, the worst, to 5
    #[arg(value_parser = value_parser!(u8).range(1..=5))]
    pub rating: u8,
    /// Up to 500 characters, for anyone to read
    pub text: Option<String>,
}

#[derive(Subcommand)]
#[command(defer = true)]
pub enum Endorse {
    /// Put an agent on your list, or change its label
    Add {
        /// Its id or local name
        peer: String,
        /// What you say of it, in up to 64 bytes
        label: String,
        #[command(flatten)]
        term: Term,
    },
    /// Take an agent off your list
    Remove {
        /// Its id or local name
        peer: String,
        #[command(flatten)]
        term: Term,
    },
    /// Replace your list with a file's
    Set {
        /// One `ID LABEL` on each line; `-` is standard input
        file: PathBuf,
        #[command(flatten)]
        term: Term,
    },
    /// Sign your list anew, and send it to your hubs
    Renew(Term),
    /// Show your list, or another publisher's
    List {
        /// Its id or local name
        publisher: Option<String>,
    },
}

#[derive(Args)]
pub struct Term {
    /// For how long the list is good from now [default: as long as the last one, or 90]
    #[arg(long, value_parser = value_parser!(u32).range(1..=i64::from(MAX_LIST_DAYS)))]
    pub days: Option<u32>,
}
