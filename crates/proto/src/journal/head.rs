//! An export's last line: the checkpoint, and the key history that says who may sign it.

use std::fmt;

use serde::{Deserialize, Serialize};

use crate::checkpoint::Checkpoint;
use crate::history::{History, SignedEvent};
use crate::hub::{Cosigned, Witnessed};
use crate::merkle::{Hash, consistency};
use crate::{Because, Reason, Result, lines, version};

/// The last line as it is written, with nothing checked.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct HeadLine {
    v: u32,
    checkpoint: String,
    history: Vec<SignedEvent>,
    /// Not signed. It only tells an edit of the last record from an edit of the one before.
    pub(super) prev: Hash,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    witnessed: Vec<Countersigned>,
}

/// A head that a witness has cosigned, as an export carries it.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Countersigned {
    /// The head.
    #[serde(flatten)]
    pub cosigned: Cosigned,
    /// The consistency proof from there to the export's checkpoint.
    pub proof: Vec<Hash>,
}

/// A checkpoint that the newest key of its identity's history has signed.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Head {
    pub(super) checkpoint: Checkpoint,
    pub(super) history: History,
    /// `None` if one is false, or is not of this journal.
    pub(super) cosigned: Option<Vec<Witnessed>>,
}

impl HeadLine {
    /// The line that follows the record whose leaf hash is `prev`.
    pub fn new(checkpoint: String, history: Vec<SignedEvent>, prev: Hash) -> Self {
        HeadLine { v: version::CURRENT, checkpoint, history, prev, witnessed: Vec::new() }
    }

    /// The same line, with these cosignatures.
    #[must_use]
    pub fn with(self, witnessed: Vec<Countersigned>) -> Self {
        HeadLine { witnessed, ..self }
    }

    pub(super) fn read(line: &[u8]) -> Option<Self> {
        serde_json::from_slice(line).ok().filter(|head: &HeadLine| head.v == version::CURRENT)
    }

    pub(super) fn verify(self) -> Result<Head> {
        let history = History::verify(self.history)?;
        let checkpoint = Checkpoint::open(&self.checkpoint, history.key()).ok_or_else(|| {
            Reason::SignatureInvalid.error(format!("the checkpoint is not signed by {}", history.key()))
        })?;
        if checkpoint.id != history.id() {
            let message = format!("the checkpoint is for {}, but {} signed it", checkpoint.id, history.id());
            return Err(Reason::SignerMismatch.error(message));
        }
        let check = |Countersigned { cosigned, proof }: &Countersigned| {
            let leads_here = |Witnessed { head, .. }: &Witnessed| {
                head.epoch == checkpoint.epoch
                    && consistency::holds((head.size, head.root), (checkpoint.size, checkpoint.root), proof)
            };
            cosigned.verify(&history).filter(leads_here)
        };
        let cosigned = self.witnessed.iter().map(check).collect();
        Ok(Head { checkpoint, history, cosigned })
    }
}

impl Head {
    /// Which of its identity's journals it is of.
    pub fn epoch(&self) -> u32 {
        self.checkpoint.epoch
    }

    /// Reads and checks the last line of `kept`: an earlier export, or just its end.
    pub fn parse(kept: &[u8]) -> Result<Head> {
        let text = lines::without_bom(kept).trim_ascii_end();
        let line = text.rsplit(|&byte| byte == b'\n').next().unwrap_or(text);
        version::refuse_newer(line, "the kept head")?;
        let head = HeadLine::read(line).ok_or_else(|| {
            let error = Reason::RecordMalformed.error("the kept head is not the last line of an export");
            error.hint("Keep one with `proxenos audit export | tail -n 1`.")
        })?;
        head.verify().because(Reason::SignatureInvalid, "the kept head")
    }
}

impl fmt::Display for HeadLine {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&serde_json::to_string(self).map_err(|_| fmt::Error)?)
    }
}
