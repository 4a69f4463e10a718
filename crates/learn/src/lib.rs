//! Learns an Agentfile from the journal of a run: what it used, within the limits that it had.
//!
//! The file grants nothing that the run did not have. What it was refused is only ever a comment.

mod file;
mod network;
mod notes;
mod trace;
mod yaml;

use proxenos_policy::Origin;
use proxenos_proto::{Reason, Result};
use proxenos_store::{RunInfo, Store};

use crate::trace::Trace;

/// An Agentfile that is known to be valid.
pub struct Learned {
    /// Its content.
    pub text: String,
    /// Whether the run was started in the file's own directory.
    pub is_local: bool,
    /// The command line that repeats the run, as far as the journal knows it.
    pub invocation: String,
}

/// The Agentfile for `run`, to be written at `origin`. The journal holds no arguments, so the file has a
/// command only if one is given here.
pub fn learn(store: &Store, run: &RunInfo, origin: &Origin, command: &[String]) -> Result<Learned> {
    let trace = Trace::read(store, run)?;
    let invocation = notes::invocation(&trace, command);
    let text = [
        yaml::comment(&format!("What run {} used. Run it with: {invocation}", run.run)),
        yaml::document(&file::agentfile(&trace, run, origin, command)),
        notes::left_out(&trace),
    ]
    .concat();
    proxenos_policy::parse(text.as_bytes(), origin).map_err(|problems| {
        let cause = proxenos_proto::Error::from(problems);
        Reason::AgentfileInvalid
            .error(format!("what run {} used makes no valid Agentfile: {cause}", run.run))
            .hint("Start from `proxenos init`, and read the run with `proxenos audit --run RUN`.")
    })?;
    Ok(Learned { text, is_local: trace.start.given.directory == origin.dir, invocation })
}
