//! The file that holds an identity's seed, under a passphrase.

use std::fs::{self, File};
use std::io::{self, Read, Write};
use std::path::{Path, PathBuf};

use proxenos_node::{Agent, Kit};
use proxenos_passphrase::{Kind, Passphrase, Reader, Writer, explain};
use proxenos_proto::{Because, Reason, Result};
use proxenos_store::{NewFile, sync_directory};
use tempfile::NamedTempFile;
use zeroize::Zeroizing;

use crate::output;
use crate::passphrase::Source;

/// More than the longest key history takes.
const MAX_KIT: usize = 4 << 20;

/// A recovery file, and its passphrase.
pub struct RecoveryFile {
    path: PathBuf,
    passphrase: Passphrase,
}

impl RecoveryFile {
    /// Writes `kit` to a new file, durably.
    pub fn create(path: &Path, source: &Source, kit: &Kit) -> Result<RecoveryFile> {
        let file = RecoveryFile { path: path.into(), passphrase: source.choose()? };
        file.write(kit, NewFile::create(path)?)?.keep().map(|()| file)
    }

    /// Whether `path` starts as one does.
    pub fn is_at(path: &Path) -> bool {
        path.is_file() && open(path).and_then(|file| Kind::Seed.check(file)).is_ok()
    }

    /// Asks for the passphrase only if the file looks right.
    pub fn open(path: &Path, source: &Source) -> Result<RecoveryFile> {
        Kind::Seed.check(open(path)?)?;
        Ok(RecoveryFile { path: path.into(), passphrase: source.of(path)? })
    }

    pub fn read(&self) -> Result<Kit> {
        let reader = Reader::new(open(&self.path)?, Kind::Seed, &self.passphrase)?;
        let mut json = Zeroizing::new(Vec::with_capacity(MAX_KIT));
        let read = reader.take(MAX_KIT as u64).read_to_end(&mut json);
        read.map_err(|error| explain(error, Reason::FileUnreadable, "cannot read the recovery file"))?;
        // The parser's complaint could quote a seed.
        serde_json::from_slice(&json).map_err(|_| {
            Reason::FileDamaged.error("the file holds no recovery seed that this version can read")
        })
    }

    /// Gives the file the latest history and hubs. An older one still works with a hub, so a failure only warns.
    pub fn renew(&self, kit: &Kit, agent: &Agent) {
        let attempt = || -> Result<(), Box<dyn std::error::Error>> {
            let path = fs::canonicalize(&self.path)?;
            let directory = path.parent().unwrap_or(&path);
            let draft = self.write(&kit.renewed(agent)?, NamedTempFile::new_in(directory)?)?;
            draft.as_file().sync_all()?;
            draft.persist(&path)?;
            Ok(sync_directory(directory)?)
        };
        if let Err(cause) = attempt() {
            output::warn(&format!(
                "{} still works, but lacks the latest key history: {cause}",
                self.path.display()
            ));
        }
    }

    fn write<W: Write>(&self, kit: &Kit, output: W) -> Result<W> {
        let mut writer = Writer::new(output, Kind::Seed, &self.passphrase)?;
        let written =
            serde_json::to_writer(&mut writer, kit).map_err(io::Error::from).and_then(|()| writer.finish());
        written.because(Reason::FileUnwritable, format_args!("cannot write {}", self.path.display()))
    }
}

fn open(path: &Path) -> Result<File> {
    File::open(path).because(Reason::FileUnreadable, format_args!("cannot read {}", path.display()))
}
