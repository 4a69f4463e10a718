//! Verifying a journal in one pass and constant memory.

use std::io::BufRead;

use serde::Deserialize;

use super::fault::{Fault, altered, missing};
use super::{Chain, Head, HeadLine, KeyRotated, Record};
use crate::checkpoint::Checkpoint;
use crate::history::MAX_EVENTS;
use crate::identity::{AgentId, Did};
use crate::key::DidKey;
use crate::merkle::Hash;
use crate::{Error, Reason, Result, lines};

/// What the reader knows from elsewhere.
#[derive(Debug, Clone, Default)]
pub struct Expect {
    /// Who must have signed.
    pub did: Option<Did>,
    /// An earlier state, which the journal must extend.
    pub head: Option<Head>,
}

/// What a valid journal proves.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Verified {
    /// The number of records.
    pub records: u64,
    /// The identity that signed them.
    pub signer: AgentId,
    /// The key that it signed with.
    pub key: DidKey,
    /// Which of its journals this is.
    pub epoch: u32,
    /// How many of the records the kept head covers.
    pub kept: Option<u64>,
}

/// Takes an export line by line.
#[derive(Debug, Default)]
pub struct Verifier {
    expect: Expect,
    lines: u64,
    chain: Chain,
    /// The identity that the first record names.
    subject: Option<AgentId>,
    /// The root at the kept head's size.
    kept_root: Option<Hash>,
    /// Size and root before each change of key. The history that cites them comes last.
    rotations: Vec<(u64, Hash)>,
    head: Option<HeadLine>,
    fault: Option<Fault>,
}

/// Verifies a whole export.
pub fn verify(input: impl BufRead, expect: Expect) -> Result<Verified> {
    let mut verifier = Verifier::new(expect);
    lines::for_each(input, |_, line| verifier.feed(line).map(drop))?;
    verifier.finish()
}

impl Verifier {
    /// A verifier that has seen nothing yet.
    pub fn new(expect: Expect) -> Self {
        Verifier { expect, ..Verifier::default() }
    }

    /// Takes the next line, without its ending. Only [`Verifier::finish`] says that all is well.
    ///
    /// For a record that continues the chain, returns what [`Chain::push`] did.
    pub fn feed(&mut self, line: &[u8]) -> Result<Option<Hash>> {
        self.lines += 1;
        if line.trim_ascii().is_empty() && (self.fault.is_some() || self.head.is_some()) {
            return Ok(None);
        }
        if let Some(fault) = &self.fault {
            return fault.given(self.lines, line).map_or(Ok(None), |error| Err(self.fail(error)));
        }
        let record = Record::read(line);
        if self.head.is_some() {
            let reason = if record.is_some() { Reason::RecordReordered } else { Reason::RecordMalformed };
            return Err(self.fail(reason.error(format!("line {} comes after the checkpoint", self.lines))));
        }
        let Some(record) = record else {
            self.head = HeadLine::read(line);
            self.fault = self.head.is_none().then(|| Fault::in_other(self.lines, line));
            return Ok(None);
        };
        self.fault = Fault::in_record(&self.chain, &record, line);
        Ok(self.fault.is_none().then(|| self.accept(&record, line)))
    }

    /// Checks the checkpoint against all that came before it.
    pub fn finish(mut self) -> Result<Verified> {
        if let Some(fault) = self.fault {
            return Err(fault.at_end());
        }
        let records = self.chain.size();
        let line = self.head.take().ok_or_else(|| {
            Reason::JournalCut.error(match records {
                0 => "the journal is empty".into(),
                _ => format!("the journal ends after record {records} (line {records}), with no checkpoint"),
            })
        })?;
        let prev = line.prev;
        let head = line
            .verify()
            .map_err(|error| Error { message: format!("line {}: {error}", records + 1), ..error })?;
        self.check_records(&head.checkpoint, prev)?;
        self.check_signer(&head)?;
        self.check_rotations(&head)?;
        let kept = self.expect.head.as_ref().map(|kept| self.check_extends(&head, kept)).transpose()?;
        let Checkpoint { id: signer, epoch, .. } = head.checkpoint;
        Ok(Verified { records, signer, key: head.history.key(), epoch, kept })
    }

    fn fail(&mut self, error: Error) -> Error {
        self.fault = Some(Fault::Certain(error.clone()));
        error
    }

    fn accept(&mut self, record: &Record, line: &[u8]) -> Hash {
        #[derive(Deserialize)]
        struct Subject {
            id: AgentId,
        }

        if record.seq == 1 {
            self.subject = serde_json::from_str(record.details.get()).ok().map(|Subject { id }| id);
        }
        if record.event == KeyRotated::NAME && self.rotations.len() < MAX_EVENTS {
            self.rotations.push((self.chain.size(), self.chain.root()));
        }
        let subtree = self.chain.push(line);
        if self.expect.head.as_ref().is_some_and(|kept| kept.checkpoint.size == record.seq) {
            self.kept_root = Some(self.chain.root());
        }
        subtree
    }

    fn check_records(&self, signed: &Checkpoint, prev: Hash) -> Result<()> {
        let size = self.chain.size();
        if size < signed.size {
            return Err(missing(size + 1, signed.size));
        }
        let message = match (signed.root == self.chain.root(), prev == self.chain.last()) {
            _ if size > signed.size => {
                format!("record {0} (line {0}) was added after the checkpoint was signed", signed.size + 1)
            }
            (true, true) => return Ok(()),
            (false, false) => return Err(altered(size)),
            (true, false) => format!("line {} was changed: its `prev` is wrong", size + 1),
            (false, true) => format!("a record up to line {size} was changed, and the later links rewritten"),
        };
        Err(Reason::RecordAltered.error(message))
    }

    fn check_signer(&self, head: &Head) -> Result<()> {
        let signer = head.checkpoint.id;
        let message = match self.expect.did {
            Some(did) if !head.history.is_named_by(did) => format!("the signer is {signer}, and not {did}"),
            _ if self.subject != Some(signer) => {
                format!("the signer is {signer}, whom record 1 does not name")
            }
            _ => return Ok(()),
        };
        Err(Reason::SignerMismatch.error(message))
    }

    fn check_rotations(&self, head: &Head) -> Result<()> {
        let anchors = head.history.anchors().filter(|anchor| anchor.epoch == head.checkpoint.epoch);
        if anchors.map(|anchor| (anchor.size, anchor.root)).eq(self.rotations.iter().copied()) {
            return Ok(());
        }
        Err(Reason::HistoryInvalid.error("the key history and the journal disagree about a change of key"))
    }

    fn check_extends(&self, head: &Head, kept: &Head) -> Result<u64> {
        let (now, then) = (head.checkpoint, kept.checkpoint);
        let message = if (now.id, now.epoch) != (then.id, then.epoch) {
            format!("the kept head is from another journal, {}/{}", then.id, then.epoch)
        } else if now.size < then.size {
            format!("the journal ends at record {}, but the kept head covers {}", now.size, then.size)
        } else if self.kept_root != Some(then.root) {
            format!("the journal up to record {} is not the one that the kept head covers", then.size)
        } else if !head.history.extends(&kept.history) {
            "the key history does not extend the kept head's".into()
        } else {
            return Ok(then.size);
        };
        Err(Reason::HeadMismatch.error(message))
    }
}
