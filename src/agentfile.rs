//! Finding, reading and confirming Agentfiles.

use std::fs::File;
use std::io::Read;
use std::path::{Path, PathBuf};

use proxenos_approval::Rules;
use proxenos_policy::{MAX_BYTES, Origin, Policy};
use proxenos_proto::{Because, Reason, Result};
use sha2::{Digest, Sha256};

use crate::context::Context;
use crate::output::Failure;

/// The Agentfile that is used without being named.
pub const DEFAULT: &str = "agent.yaml";

pub struct Agentfile {
    pub policy: Policy,
    /// Where its relative paths start.
    pub directory: PathBuf,
    /// `None` if it came from a pipe.
    pub path: Option<PathBuf>,
    bytes: Vec<u8>,
}

/// Reads `./agent.yaml`, if there is one.
pub fn find(context: &Context) -> Result<Option<Agentfile>, Failure> {
    let path = Path::new(DEFAULT);
    if path.symlink_metadata().is_err() {
        return Ok(None);
    }
    // Reading a pipe that a program left here would never end.
    if !path.is_file() {
        return Err(Reason::FileUnreadable.error(format!("{DEFAULT} is not a regular file")).into());
    }
    read(context, path).map(Some)
}

/// The file that is named, or else the one that is found, once the operator has confirmed that one.
#[cfg(target_os = "linux")]
pub fn choose(context: &Context, named: Option<&Path>, no_file: bool) -> Result<Option<Agentfile>, Failure> {
    if let Some(named) = named {
        return read(context, named).map(Some);
    }
    let found = if no_file { None } else { find(context)? };
    // A program, or whoever wrote this repository, may have put it there.
    if let Some(file) = &found
        && !file.is_trusted(context)?
    {
        crate::commands::confirm(context, file)?;
    }
    Ok(found)
}

pub fn read(context: &Context, named: &Path) -> Result<Agentfile, Failure> {
    let mut bytes = Vec::new();
    let read = File::open(named).and_then(|file| file.take(MAX_BYTES as u64 + 1).read_to_end(&mut bytes));
    read.because(Reason::FileUnreadable, format_args!("cannot read {}", named.display()))?;

    let parent = named.parent().filter(|parent| named.is_file() && !parent.as_os_str().is_empty());
    let directory = parent
        .unwrap_or(Path::new("."))
        .canonicalize()
        .because(Reason::FileUnreadable, "cannot locate the Agentfile")?;
    let path = named.file_name().filter(|_| named.is_file()).map(|name| directory.join(name));
    let origin =
        Origin { name: named.display().to_string(), dir: directory.clone(), home: context.home.clone() };
    let policy = proxenos_policy::parse(&bytes, &origin)?;
    policy.human_gates.as_ref().map(Rules::compile).transpose()?;
    Ok(Agentfile { policy, directory, path, bytes })
}

impl Agentfile {
    /// The copy that a node keeps.
    #[cfg(target_os = "linux")]
    pub fn setup(self, context: &Context) -> proxenos_node::Setup {
        let Agentfile { bytes, path, directory, .. } = self;
        proxenos_node::Setup { bytes, path, directory, home: context.home.clone() }
    }

    fn digest(&self) -> [u8; 32] {
        Sha256::digest(&self.bytes).into()
    }

    /// Whether the operator has confirmed this content at this path.
    pub fn is_trusted(&self, context: &Context) -> Result<bool> {
        self.path.as_ref().map_or(Ok(false), |path| context.store()?.is_trusted(path, &self.digest()))
    }

    pub fn trust(&self, context: &Context) -> Result<()> {
        let path =
            self.path.as_ref().ok_or_else(|| Reason::Usage.error("only a regular file can be confirmed"))?;
        context.store()?.trust(path, &self.digest())
    }
}
