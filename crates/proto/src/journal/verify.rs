//! Verifying a journal in one pass and constant memory.

use std::collections::BTreeSet;
use std::io::BufRead;

use super::fault::{Fault, altered, missing};
use super::{Chain, EpochStarted, Head, HeadLine, KeyRotated, Record};
use crate::checkpoint::Checkpoint;
use crate::history::{History, MAX_EVENTS};
use crate::hub::Witnessed;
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
    /// The kept head, which is of this epoch or is cited by its first record.
    pub kept: Option<Checkpoint>,
    /// The root over the records.
    pub root: Hash,
    /// The signer's key history.
    pub history: History,
    /// How the epoch began, unless it is the first.
    pub started: Option<EpochStarted>,
    /// The root at each size that was given to [`Verifier::noting`], and that the journal has.
    pub roots: Vec<(u64, Hash)>,
    /// The cosignatures that came with it. They are sound, but anyone can be a witness.
    pub cosigned: Vec<Witnessed>,
}

/// Takes an export line by line.
#[derive(Debug, Default)]
pub struct Verifier {
    expect: Expect,
    lines: u64,
    chain: Chain,
    /// The identity that the first record names.
    subject: Option<AgentId>,
    started: Option<EpochStarted>,
    /// The sizes whose roots are still to be noted, the smallest last.
    sizes: Vec<u64>,
    roots: Vec<(u64, Hash)>,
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

    /// Has it note the root at each of these sizes on its way.
    #[must_use]
    pub fn noting(mut self, sizes: impl IntoIterator<Item = u64>) -> Self {
        self.sizes = BTreeSet::from_iter(sizes).range(1..).rev().copied().collect();
        self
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
        let Head { checkpoint: Checkpoint { id: signer, epoch, root, .. }, history, cosigned } = head;
        let cosigned = cosigned.ok_or_else(|| {
            let message = format!("line {}: a cosignature is false, or is not of this journal", records + 1);
            Reason::SignatureInvalid.error(message)
        })?;
        let (key, started, roots) = (history.key(), self.started, self.roots);
        Ok(Verified { records, signer, key, epoch, kept, root, history, started, roots, cosigned })
    }

    fn fail(&mut self, error: Error) -> Error {
        self.fault = Some(Fault::Certain(error.clone()));
        error
    }

    fn accept(&mut self, record: &Record, line: &[u8]) -> Hash {
        if record.seq == 1 {
            (self.subject, self.started) = (record.subject(), EpochStarted::of(record));
        }
        if record.event == KeyRotated::NAME && self.rotations.len() < MAX_EVENTS {
            self.rotations.push((self.chain.size(), self.chain.root()));
        }
        let subtree = self.chain.push(line);
        if self.expect.head.as_ref().is_some_and(|kept| kept.checkpoint.size == record.seq) {
            self.kept_root = Some(self.chain.root());
        }
        if let Some(size) = self.sizes.pop_if(|size| *size == record.seq) {
            self.roots.push((size, self.chain.root()));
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

    fn check_extends(&self, head: &Head, kept: &Head) -> Result<Checkpoint> {
        let (now, then) = (head.checkpoint, kept.checkpoint);
        let message = if now.id != then.id || now.epoch < then.epoch {
            format!("the kept head is from another journal, {}/{}", then.id, then.epoch)
        } else if !head.history.extends(&kept.history) {
            "the key history does not extend the kept head's".into()
        } else if now.epoch > then.epoch {
            return self.check_cites(then);
        } else if now.size < then.size {
            format!("the journal ends at record {}, but the kept head covers {}", now.size, then.size)
        } else if self.kept_root != Some(then.root) {
            format!("the journal up to record {} is not the one that the kept head covers", then.size)
        } else {
            return Ok(then);
        };
        Err(Reason::HeadMismatch.error(message))
    }

    /// A later epoch has none of the kept head's records, so it can only say that it follows that very head.
    fn check_cites(&self, kept: Checkpoint) -> Result<Checkpoint> {
        self.started.iter().any(|started| started.previous == Some(kept.anchor())).then_some(kept).ok_or_else(
            || {
                let Checkpoint { epoch, size, .. } = kept;
                Reason::HeadMismatch
                    .error(format!(
                        "this later epoch does not follow the kept head, {size} records of epoch {epoch}"
                    ))
                    .hint(format!(
                        "Verify that epoch against it: `proxenos audit export --epoch {epoch}` writes it."
                    ))
            },
        )
    }
}
