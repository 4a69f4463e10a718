//! Adds Proxenos to a coding agent's MCP servers, and takes it out again.
//!
//! The settings belong to the user and to the agent, which may be running. So only the entry's own
//! bytes are edited, and a file is replaced only if it still is what was read.

mod agent;
mod edit;
mod entry;
mod file;
#[cfg(test)]
mod tests;
mod undo;

use std::ffi::OsString;
use std::path::{Path, PathBuf};

use proxenos_proto::name::Name;
use proxenos_proto::{Reason, Result};
use serde::Serialize;

pub use crate::agent::Agent;
use crate::entry::Entry;
use crate::file::{Settings, Written};
use crate::undo::Undo;

/// How often an edit is made, if the file keeps changing under it.
const ATTEMPTS: usize = 5;

/// One agent's settings, and the Proxenos that they are to start.
pub struct Wiring {
    agent: Agent,
    /// The files that the agent reads, the one that wins first.
    files: Vec<PathBuf>,
    program: PathBuf,
    state: PathBuf,
}

/// What an entry starts.
#[derive(Debug, PartialEq, Eq)]
pub struct Wired {
    /// The executable.
    pub program: PathBuf,
    /// Its `PROXENOS_HOME`.
    pub state: Option<PathBuf>,
    /// Its `PROXENOS_AS`.
    pub identity: Option<String>,
}

/// What was done to a file.
#[derive(Debug, PartialEq, Eq)]
pub struct Outcome {
    /// The file, as the agent names it.
    pub file: PathBuf,
    /// What became of the entry.
    pub change: Change,
}

/// What became of an entry.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Change {
    /// There was none.
    Added,
    /// There was an older one.
    Updated,
    /// It is gone.
    Removed,
    /// All was as wanted, and the file was not touched.
    Unchanged,
}

impl Wiring {
    /// Finds the settings of the user who has this `home` and these variables. `program` is the
    /// executable and `state` is `PROXENOS_HOME`, both absolute.
    pub fn new(
        agent: Agent,
        home: &Path,
        variable: impl Fn(&str) -> Option<OsString>,
        program: PathBuf,
        state: PathBuf,
    ) -> Result<Wiring> {
        Ok(Wiring { agent, files: agent.files(home, variable)?, program, state })
    }

    /// The entry that the agent goes by, if it has one.
    pub fn wired(&self) -> Result<Option<Wired>> {
        let file = self.file()?;
        Ok(self.entry(file, Settings::read(file)?.text())?.into_wired())
    }

    /// Makes the agent start `proxenos mcp` as `identity`.
    pub fn wire(&self, identity: &Name) -> Result<Outcome> {
        let fields = self.agent.fields(&self.program, &self.state, identity)?;
        self.change(self.file()?, |settings, entry| {
            let wired = entry.with(&fields)?;
            let change = if !entry.exists() {
                let bare = self.entry(&settings.path, &wired)?.without()?;
                self.undo().remember(settings, &bare)?;
                Change::Added
            } else if wired == settings.text() {
                Change::Unchanged
            } else {
                Change::Updated
            };
            Ok((change, Some(wired)))
        })
    }

    /// Removes the entry from each file that has it. If none has, the one outcome says so.
    pub fn unwire(&self) -> Result<Vec<Outcome>> {
        let mut files = self.files_with_entry()?;
        if files.is_empty() {
            files.push(self.file()?);
        }
        let remove = |settings: &Settings, entry: &Entry| match entry.exists() {
            true => Ok((Change::Removed, self.undo().restore(settings, entry.without()?))),
            false => Ok((Change::Unchanged, None)),
        };
        files.into_iter().map(|file| self.change(file, remove)).collect()
    }

    /// Gives `file` the content that `edit` returns, where `None` deletes it.
    fn change(
        &self,
        file: &Path,
        edit: impl Fn(&Settings, &Entry) -> Result<(Change, Option<String>)>,
    ) -> Result<Outcome> {
        for _ in 0..ATTEMPTS {
            let settings = Settings::read(file)?;
            let (change, text) = edit(&settings, &self.entry(file, settings.text())?)?;
            if change == Change::Unchanged
                || settings.replace(text.as_deref(), self.agent.lock(file))? == Written::Done
            {
                return Ok(Outcome { file: file.into(), change });
            }
        }
        Err(Reason::FileUnwritable
            .error(format!("{} keeps being changed by another program", file.display()))
            .hint(format!("Close {}, and try again.", self.agent)))
    }

    /// The file whose entry counts, else the first that exists, else the usual one.
    fn file(&self) -> Result<&Path> {
        let existing = || self.files.iter().map(PathBuf::as_path).find(|file| file.exists());
        let found = self.files_with_entry()?.first().copied().or_else(existing);
        Ok(found.unwrap_or(&self.files[self.agent.usual_file()]))
    }

    fn files_with_entry(&self) -> Result<Vec<&Path>> {
        let mut found = Vec::new();
        for file in &self.files {
            if self.entry(file, Settings::read(file)?.text())?.exists() {
                found.push(file.as_path());
            }
        }
        Ok(found)
    }

    fn entry<'a>(&self, file: &'a Path, text: &str) -> Result<Entry<'a>> {
        Entry::find(self.agent, &self.program, file, text)
    }

    fn undo(&self) -> Undo {
        Undo(self.state.join("wiring").join(self.agent.name()))
    }
}
