//! The proof that a receipt was issued before its key was replaced.
//!
//! A thief can write any time and place into a receipt. It cannot get the receipt's hash into the journal to
//! which the next key has committed.

use serde::{Deserialize, Serialize};

use super::Receipt;
use crate::history::{Anchor, History};
use crate::journal::{EpochStarted, Record};
use crate::merkle::{Hash, inclusion};
use crate::signed::Signed;
use crate::{Error, Reason, Result};

/// Bounds a proof that a peer has us store.
const MAX_BYTES: usize = 256 << 10;

/// Leads from the anchor of a change of key down to a `receipt_issued` record. Each step but the last is an
/// `epoch_started`, whose `previous` is the head for the next.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Precedence(Vec<Step>);

/// A record, and its path to the root of a head.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
struct Step {
    line: String,
    path: Vec<Hash>,
}

/// A record's line, and what [`crate::journal::Chain::push`] returned for it.
pub type Stored = (String, Hash);

impl Precedence {
    /// Makes the proof from the provider's journals, where `record(epoch, seq)` looks one up. There is none if the
    /// key still signs, or if they lack the receipt.
    pub fn find(
        receipt: &Signed<Receipt>,
        provider: &History,
        mut record: impl FnMut(u32, u64) -> Option<Stored>,
    ) -> Option<Precedence> {
        let Receipt { key, journal: place, .. } = receipt.claimed().ok()?;
        let (mut head, mut steps) = (provider.retirement(key)?.anchor, Vec::new());
        while head.epoch > place.epoch {
            let step = Step::find(head, 1, &mut record)?;
            head = step.previous(head)?;
            steps.push(step);
        }
        steps.push(Step::find(head, place.seq.checked_add(1)?, &mut record)?);
        Some(Precedence(steps)).filter(|proof| proof.check(receipt, provider).is_ok())
    }

    /// Checks that the journal had `receipt` when its key was replaced.
    pub fn check(&self, receipt: &Signed<Receipt>, provider: &History) -> Result<()> {
        #[derive(Deserialize)]
        struct Issued {
            sha256: Hash,
        }

        let issued = || {
            let (last, earlier) = self.0.split_last()?;
            let anchor = provider.retirement(receipt.claimed().ok()?.key)?.anchor;
            let head = earlier.iter().try_fold(anchor, |head, step| step.previous(head))?;
            let record = last.record(head).filter(|record| record.event == "receipt_issued")?;
            serde_json::from_str(record.details.get()).ok().map(|Issued { sha256 }| sha256)
        };
        let size: usize = self.0.iter().map(|step| step.line.len() + size_of_val(&step.path[..])).sum();
        if size <= MAX_BYTES && issued() == Some(Hash::of(&[receipt.text().as_bytes()])) {
            return Ok(());
        }
        Err(unproven("its proof does not lead to the provider's journal"))
    }
}

impl Step {
    fn find(head: Anchor, seq: u64, record: &mut impl FnMut(u32, u64) -> Option<Stored>) -> Option<Step> {
        let (line, _) = record(head.epoch, seq)?;
        let hashes = |seq| {
            record(head.epoch, seq).map(|(line, subtree)| (Hash::leaf(line.as_bytes()), subtree)).ok_or(())
        };
        Some(Step { line, path: inclusion::path(seq, head.size, hashes).ok()? })
    }

    /// The record, if `head` covers it.
    fn record(&self, head: Anchor) -> Option<Record<'_>> {
        let (record, leaf) = (Record::parse(&self.line).ok()?, Hash::leaf(self.line.as_bytes()));
        inclusion::holds(leaf, record.seq, head.size, &self.path, head.root).then_some(record)
    }

    /// The end of the journal before that of `head`.
    fn previous(&self, head: Anchor) -> Option<Anchor> {
        let started = EpochStarted::of(&self.record(head).filter(|record| record.seq == 1)?)?;
        started.previous.filter(|previous| previous.epoch < head.epoch)
    }
}

pub(super) fn unproven(why: &str) -> Error {
    Reason::ReceiptUnproven.error(format!("the receipt's key has been replaced, and {why}"))
}
