//! How far a valid journal is proven to be complete, by what its witnesses hold.

use std::collections::BTreeMap;

use jiff::Timestamp;
use serde::Serialize;

use super::{EpochStarted, Verified};
use crate::checkpoint::Checkpoint;
use crate::history::{Anchor, History};
use crate::hub::{Testimony, Witnessed};
use crate::identity::AgentId;
use crate::merkle::Hash;
use crate::url::Url;
use crate::{Error, Reason, Result};

/// What came of asking one witness.
#[derive(Debug, Clone)]
pub struct Answer {
    /// Where it was asked.
    pub url: Url,
    /// What it holds.
    pub testimony: Result<Testimony>,
}

/// A valid journal, with all that the reader knows beside it.
pub struct Case<'a> {
    /// The journal.
    pub journal: &'a Verified,
    /// Whether it is the one in its home, which has no excuse for being behind.
    pub is_stored: bool,
    /// Whether the identity has left the reader's home, which then lacks its later epochs.
    pub has_moved: bool,
    /// The signer's key history in the reader's home.
    pub history_at_home: Option<&'a History>,
    /// What the reader's witnesses say.
    pub answers: &'a [Answer],
    /// The witnesses whose cosignatures in the export count.
    pub trusted: &'a [AgentId],
    /// The root over the first records of this epoch in the signer's home, if the reader has that.
    pub root_at_home: &'a dyn Fn(u64) -> Option<Hash>,
    /// How the later epochs in that home began.
    pub epochs_at_home: &'a [EpochStarted],
}

/// What the witnesses prove.
#[derive(Debug, Default, Serialize)]
pub struct Completeness {
    /// The records that a trusted witness has cosigned.
    pub witnessed: u64,
    /// The witnessed records of earlier epochs that the journal declares lost.
    pub lost: u64,
    /// Each witness that was asked, or whose cosignature came with the journal.
    pub witnesses: Vec<Witness>,
    /// What else the reader must know: other epochs, other homes, and stolen keys.
    pub remarks: Vec<String>,
}

/// One witness's part.
#[derive(Debug, Default, Serialize)]
pub struct Witness {
    /// Its id, if it answered or cosigned.
    pub id: Option<AgentId>,
    /// Where it was asked. Without this, the cosignature came with the journal.
    pub url: Option<Url>,
    /// Whether the reader has a reason to believe it.
    pub trusted: bool,
    /// The records of this journal that it has cosigned.
    pub cosigned: u64,
    /// When, by its clock.
    pub time: Option<Timestamp>,
    /// Why it gave no answer.
    pub error: Option<Error>,
}

impl Case<'_> {
    /// Fails if a witness holds a head that the journal should have, and has not.
    pub fn judge(&self) -> Result<Completeness> {
        let (mut found, mut faults) = (Completeness::default(), Vec::new());
        self.journal.started.iter().for_each(|started| found.remark(started.describe()));
        faults.extend(self.history_at_home.and_then(|history| self.check_key(history, &mut found).err()));
        for Answer { url, testimony } in self.answers {
            let mut witness = Witness { url: Some(url.clone()), trusted: true, ..Witness::default() };
            match testimony {
                Ok(testimony) => faults.extend(self.hear(url, testimony, &mut witness, &mut found)),
                // No hub can make that up, since it takes the seed.
                Err(error) if error.reason == Reason::HistoryForked => faults.push(error.clone()),
                Err(error) => witness.error = Some(error.clone()),
            }
            found.witnesses.push(witness);
        }
        // That an export is old must not hide that it is forked.
        if let Some(fault) = faults.into_iter().min_by_key(|fault| fault.reason == Reason::ExportOutdated) {
            return Err(fault);
        }
        found.lost = self.count_lost()?;
        if found.lost > 0 {
            found.remark(format!("Witnessed records of earlier epochs that are lost: {}.", found.lost));
        }
        for Witnessed { head, witness: id, time, .. } in &self.journal.cosigned {
            if !found.witnesses.iter().any(|other| other.id == Some(*id) && other.cosigned >= head.size) {
                let (trusted, cosigned, time) = (self.trusted.contains(id), head.size, Some(*time));
                found.witnesses.push(Witness {
                    id: Some(*id),
                    trusted,
                    cosigned,
                    time,
                    ..Witness::default()
                });
            }
        }
        let trusted = found.witnesses.iter().filter(|witness| witness.trusted);
        found.witnessed = trusted.map(|witness| witness.cosigned).max().unwrap_or(0);
        Ok(found)
    }

    fn hear(
        &self,
        url: &Url,
        testimony: &Testimony,
        witness: &mut Witness,
        found: &mut Completeness,
    ) -> Vec<Error> {
        let (journal, mut faults) = (self.journal, Vec::new());
        witness.id = Some(testimony.witness);
        if testimony.history.forks_from(&journal.history) {
            faults.push(Reason::HistoryForked.error(format!("the witness {url} holds another key history")));
        }
        faults.extend(self.check_key(&testimony.history, found).err());
        if let Some((epoch, _)) = &testimony.conflict {
            found.remark(format!("Two homes have signed for epoch {epoch}, as {url} shows."));
        }
        for Witnessed { head, key, time, .. } in &testimony.heads {
            let Checkpoint { epoch, size, root, .. } = *head;
            let is_declared =
                self.epochs_at_home.iter().any(|later| later.witnessed.contains(&head.anchor()));
            let is_at_home = self.epochs_at_home.iter().any(|later| later.epoch >= epoch);
            if epoch == journal.epoch && self.root_at(size) == Some(root) {
                (witness.cosigned, witness.time) = (witness.cosigned, witness.time).max((size, Some(*time)));
            } else if key.is_stolen {
                found.remark(format!(
                    "{url} holds {size} records of epoch {epoch} under a key since declared stolen."
                ));
            } else if epoch == journal.epoch && self.is_stored && is_declared {
                found.remark(format!("{url} holds {size} records of this epoch. This home lost some, as a later epoch declares."));
            } else if epoch == journal.epoch {
                faults.push(self.mismatch(url, head));
            } else if epoch > journal.epoch && self.is_stored && !is_at_home && !self.has_moved {
                let message =
                    format!("the witness {url} has cosigned epoch {epoch}, which this home does not have");
                faults.push(Reason::JournalRolledBack.error(message));
            } else {
                found.remark(format!(
                    "This is epoch {}. {url} also holds {size} records of epoch {epoch}.",
                    journal.epoch
                ));
            }
        }
        faults
    }

    /// A key that was replaced vouches for nothing after the head at which it was.
    fn check_key(&self, latest: &History, found: &mut Completeness) -> Result<()> {
        let Some(end) = latest.retirement(self.journal.key) else { return Ok(()) };
        let Anchor { epoch, size, .. } = end.anchor;
        if (self.journal.epoch, self.journal.records) > (epoch, size) {
            let message =
                format!("the key that signed this was replaced earlier, at record {size} of epoch {epoch}");
            return Err(Reason::KeyReplaced.error(message));
        }
        if end.is_stolen {
            found.remark(
                "The key that signed this has since been declared stolen: a thief may have written it.",
            );
        }
        Ok(())
    }

    /// Holds the witnesses' heads of earlier epochs against where the next epoch says that they ended.
    /// It fails on a loss that no epoch declares.
    fn count_lost(&self) -> Result<u64> {
        let at_home = self.epochs_at_home.iter().filter(|_| self.is_stored);
        let starts: Vec<_> = self.journal.started.iter().chain(at_home).collect();
        let testimonies = self.answers.iter().flat_map(|answer| &answer.testimony);
        let heads = testimonies.flat_map(|it| &it.heads).filter(|held| !held.key.is_stolen);
        let mut lost = BTreeMap::new();
        for head in heads.map(|held| held.head.anchor()).filter(|head| head.epoch < self.journal.epoch) {
            let follows = |start: &&&EpochStarted| {
                head.epoch < start.epoch && start.previous.is_none_or(|previous| previous.epoch <= head.epoch)
            };
            let Some(EpochStarted { previous, .. }) = starts.iter().find(follows) else { continue };
            let kept = previous.filter(|kept| kept.epoch == head.epoch);
            let count = match kept {
                Some(kept) if kept.size > head.size || kept == head => continue,
                _ => head.size.saturating_sub(kept.map_or(0, |kept| kept.size)).max(1),
            };
            // An epoch that has no journal before it declares all of that lost.
            if previous.is_some() && !starts.iter().any(|start| start.witnessed.contains(&head)) {
                let Anchor { epoch, size, .. } = head;
                let message = format!(
                    "a witness holds {size} records of epoch {epoch}, whose loss no later epoch declares"
                );
                return Err(Reason::JournalRolledBack.error(message));
            }
            lost.entry(head.epoch).and_modify(|most| *most = count.max(*most)).or_insert(count);
        }
        Ok(lost.values().fold(0, |sum, &count| sum.saturating_add(count)))
    }

    fn root_at(&self, size: u64) -> Option<Hash> {
        let noted = || self.journal.roots.iter().find(|(at, _)| *at == size).map(|(_, root)| *root);
        if self.is_stored {
            (self.root_at_home)(size).filter(|_| size <= self.journal.records)
        } else {
            noted()
        }
    }

    fn mismatch(&self, url: &Url, held: &Checkpoint) -> Error {
        let (Verified { records, root, .. }, size) = (self.journal, held.size);
        // The home's journal links the two heads, if it has the witness's.
        let is_linked = (self.root_at_home)(size) == Some(held.root);
        if size <= *records || (is_linked && (self.root_at_home)(*records) != Some(*root)) {
            let upto = size.min(*records);
            let message =
                format!("the journal up to record {upto} is not the one that the witness {url} has cosigned");
            return Reason::JournalForked.error(message);
        }
        let gap = format!("it ends at record {records}, and the witness {url} has cosigned {size}");
        match (self.is_stored, is_linked) {
            (true, _) => Reason::JournalRolledBack.error(format!("the journal was rolled back: {gap}")),
            (false, true) => {
                Reason::ExportOutdated.error(format!("the export is a true but older copy: {gap}"))
            }
            (false, false) => {
                Reason::ExportOutdated.error(format!("the export is valid, but not the latest: {gap}"))
            }
        }
    }
}

impl Completeness {
    fn remark(&mut self, remark: impl Into<String>) {
        let remark = remark.into();
        self.remarks.extend((!self.remarks.contains(&remark)).then_some(remark));
    }
}

impl EpochStarted {
    fn describe(&self) -> String {
        let place = |head: &Anchor| (head.epoch, head.size);
        let kept = self.previous.as_ref().map_or("none of the journal before".into(), |head| {
            format!("{} records of epoch {}", head.size, head.epoch)
        });
        let ahead = self
            .witnessed
            .iter()
            .map(place)
            .max()
            .filter(|held| Some(*held) > self.previous.as_ref().map(place));
        let lost = ahead.map(|(epoch, size)| format!(", where a witness held {size} of epoch {epoch}"));
        format!("Epoch {} began in a home that had {kept}{}.", self.epoch, lost.unwrap_or_default())
    }
}
