//! What one side has committed, which is all that outlives a crash. It follows `commit` and `outbox`.

use jiff::Timestamp;
use proxenos_proto::wire::{Effect, Entry, Letter, Role, Transcript};
use proxenos_proto::{Reason, Result};

use crate::machine::fixtures::{entry, letter};
use crate::machine::{Dispatch, Event, Facts, ReceiptCheck, Store, Task};

#[derive(Default)]
pub struct Disk {
    pub task: Option<Task>,
    pub ours: Vec<Entry>,
    pub theirs: Vec<Entry>,
    pub records: Vec<Facts>,
    pub receipt: Option<Receipt>,
    pub settlements: u32,
    /// Why the request must never run.
    pub refusal: Option<Reason>,
}

/// What a receipt says, without its signature.
#[derive(Debug, Clone)]
pub struct Receipt {
    facts: Facts,
    pub asked: Transcript,
    answered: Transcript,
}

/// A letter, and what sealing would have put in it.
#[derive(Clone)]
pub struct Mail {
    pub letter: Letter,
    pub receipt: Option<Receipt>,
    pub has_reply_key: bool,
}

impl Disk {
    /// Takes a step. `receipt` is the one that came with the event's letter.
    pub fn commit(&mut self, event: Event, receipt: Option<&Receipt>, now: Timestamp) -> Result<()> {
        let (task, effects) = self.task.as_ref().ok_or(Reason::TaskNotFound)?.step(event, now)?;
        let facts = self.task.insert(task).facts.clone();
        for effect in effects {
            match effect {
                Store::Keep(entry) => self.theirs.push(entry),
                Store::Write(seq, body) => self.ours.push(entry(seq, now, *body)),
                Store::Record(facts) => self.records.push(facts),
                Store::IssueReceipt(given) => {
                    assert_eq!(self.records.last(), Some(&facts), "a receipt names the record of the end");
                    let (asked, answered) =
                        (transcript(&self.theirs, given), transcript(&self.ours, u32::MAX));
                    let earlier = self.receipt.replace(Receipt { facts: facts.clone(), asked, answered });
                    assert!(earlier.is_none(), "a task has one receipt");
                }
                Store::Settle(..) => self.settlements += 1,
                Store::CheckReceipt(last) => {
                    let Some(receipt) = receipt else { continue };
                    self.commit(self.check(receipt, &last), None, now)?;
                }
            }
        }
        Ok(())
    }

    /// The letter for `dispatch`, which is cut down to `room` entries.
    pub fn compose(&self, dispatch: &mut Dispatch, room: usize, now: Timestamp) -> Mail {
        let task = self.task.as_ref().unwrap();
        let entries: Vec<_> =
            dispatch.entries.clone().take(room).map(|seq| self.ours[seq as usize - 1].clone()).collect();
        let last = entries.last().map(|last| last.seq);
        dispatch.entries = *dispatch.entries.start()..=last.unwrap_or(*dispatch.entries.end());
        let is_last = task.role() == Role::Provider && last == Some(task.exchange.written);
        Mail {
            letter: Letter { ask: dispatch.ask, ..letter(task.role(), now, dispatch.seen, entries) },
            receipt: self.receipt.clone().filter(|_| is_last),
            has_reply_key: task.exchange.acked == 0,
        }
    }

    fn check(&self, Receipt { facts, asked, answered }: &Receipt, last: &Entry) -> Event {
        let effect = facts.effect.unwrap_or(Effect::Unverified);
        let is_true = (Some(facts.state), Some(effect), &facts.reason)
            == (last.body.state, last.body.effect, &last.body.reason)
            && asked.count > 0
            && *asked == transcript(&self.ours, asked.count)
            && *answered == transcript(&self.theirs, last.seq);
        if is_true {
            Event::ReceiptChecked(ReceiptCheck::Verified, asked.count)
        } else {
            Event::ReceiptChecked(ReceiptCheck::Mismatch, 0)
        }
    }
}

fn transcript(log: &[Entry], count: u32) -> Transcript {
    Transcript::of(log.iter().take(count as usize).map(Entry::hash))
}
