//! Keeps the two logs in step, over mail that may be lost, repeated, reordered or late.
//!
//! Entries are taken only in order. Each letter says how many its sender has, and one that asks is
//! answered with all the rest (go-back-N). So the log is the outbox, and also the replay record.

use std::ops::RangeInclusive;

use jiff::{SignedDuration, Timestamp};
use proxenos_proto::wire::{Body, Entry, Letter};
use proxenos_proto::{Reason, Result};
use serde::{Deserialize, Serialize};

use super::Delivery;

/// The most that one side can say in one task, besides its files.
const MAX_LOG_BYTES: u64 = 64 << 20;
/// What an entry costs at least, which bounds their number.
const MIN_ENTRY_BYTES: u64 = 1024;
/// How long an acknowledgement waits for an answer that it could travel with.
const ACK_DELAY: SignedDuration = SignedDuration::from_millis(100);

/// Counts of entries: for ours, `acked ≤ posted ≤ sendable ≤ written`; for the peer's, `fetched ≤ read`.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Exchange {
    /// Ours that are stored.
    pub written: u32,
    /// Those whose files a hub has.
    pub sendable: u32,
    /// Those that a hub has ever taken.
    posted: u32,
    /// Those that the next letter leaves out.
    handed: u32,
    /// Those that the peer has signed for.
    pub acked: u32,
    /// The peer's that are stored.
    pub read: u32,
    /// Those whose files are here.
    fetched: u32,
    /// What the peer's entries count for.
    pub read_bytes: u64,
    /// How many more bytes of files the peer may send.
    file_room: u64,
    /// Whether the peer's next entry is more than it may send. Asking for it again would never end.
    is_full: bool,
    /// When the next letter is due.
    due: Option<Timestamp>,
    /// Counts the causes for a letter, so that one in flight settles only those before it.
    causes: u32,
    /// Whether the next letter asks for an answer.
    ask: bool,
    /// When the peer signed its latest letter. An earlier one is no sign of life, and asks for nothing.
    peer_clock: Option<Timestamp>,
    /// Whether we have stopped uploading.
    has_given_up: bool,
    /// Whether our last entry may not leave yet.
    pub(super) is_withheld: bool,
}

/// A letter to send.
#[derive(Debug, Clone, PartialEq)]
pub struct Dispatch {
    /// Our entries that it carries. The sender may end this early, if they do not fit.
    pub entries: RangeInclusive<u32>,
    /// What it acknowledges.
    pub seen: u32,
    /// Whether it asks for an answer.
    pub ask: bool,
    /// Whether it only asks for the proof of the receipt, or brings it.
    pub is_for_proof: bool,
    /// Whether it asks for the files of the entries after `seen`.
    pub lacks: bool,
    causes: u32,
}

/// What a letter brought.
pub(super) struct News {
    /// Whether it shows that the peer is alive.
    pub is_fresh: bool,
    /// The entries that follow those we have.
    pub entries: Vec<Entry>,
}

impl Dispatch {
    /// A letter with no entries, which nothing waits for and nobody repeats.
    pub fn note(seen: u32, lacks: bool) -> Dispatch {
        Dispatch {
            entries: RangeInclusive::new(1, 0),
            seen,
            ask: false,
            lacks,
            is_for_proof: false,
            causes: 0,
        }
    }
}

impl Exchange {
    pub(super) fn new(file_room: u64) -> Exchange {
        Exchange { file_room, ..Exchange::default() }
    }

    /// The letter that is owed, and when.
    pub fn letter(&self) -> Option<(Timestamp, Dispatch)> {
        let Exchange { handed, read: seen, ask, causes, .. } = *self;
        Some((
            self.due?,
            Dispatch { entries: handed + 1..=self.offered(), ask, causes, ..Dispatch::note(seen, false) },
        ))
    }

    /// A letter with no entries, which is no part of the exchange.
    pub fn proof_letter(&self) -> Dispatch {
        let Exchange { written, read: seen, causes, .. } = *self;
        Dispatch { entries: written + 1..=written, is_for_proof: true, causes, ..Dispatch::note(seen, false) }
    }

    /// Whether a hub has taken some of the entries of `letter` before.
    pub fn is_repeat(&self, letter: &Dispatch) -> bool {
        *letter.entries.start() <= self.posted
    }

    /// Whether the peer signed `letter` after all others that we have. A hub can replay those.
    pub fn is_fresh(&self, letter: &Letter) -> bool {
        Some(letter.sent) > self.peer_clock
    }

    /// Our entries that wait for their files to reach a hub.
    pub fn to_upload(&self) -> Option<RangeInclusive<u32>> {
        (!self.has_given_up && self.sendable < self.written).then(|| self.sendable + 1..=self.written)
    }

    /// The peer's entries whose files may not be here yet.
    pub fn to_fetch(&self) -> Option<RangeInclusive<u32>> {
        (self.fetched < self.read).then(|| self.fetched + 1..=self.read)
    }

    /// Whether a hub has taken entries of ours that the peer has not signed for.
    pub(super) fn is_unacknowledged(&self) -> bool {
        self.acked < self.posted
    }

    pub(super) fn is_idle(&self) -> bool {
        self.due.is_none() && !self.is_withheld && self.to_upload().is_none() && self.to_fetch().is_none()
    }

    pub(super) fn delivery(&self) -> Delivery {
        match self.written {
            written if self.acked == written => Delivery::Delivered,
            written if self.posted == written => Delivery::QueuedAtHub,
            _ => Delivery::Pending,
        }
    }

    /// Counts an entry of ours, and returns its number.
    pub(super) fn write(&mut self, body: &Body, is_urgent: bool, now: Timestamp) -> u32 {
        let can_go = self.sendable == self.written && body.files().next().is_none();
        self.written += 1;
        self.has_given_up = false;
        if can_go {
            self.sendable = self.written;
            self.owe(if is_urgent { now } else { now + ACK_DELAY });
        }
        self.written
    }

    /// Keeps all that we wrote from leaving until [`Exchange::uploaded`].
    pub(super) fn hold_back(&mut self) {
        (self.sendable, self.due) = (0, None);
    }

    /// Keeps the entry that was written last from leaving until [`Exchange::disclose`].
    pub(super) fn withhold_last(&mut self) {
        self.is_withheld = true;
    }

    pub(super) fn disclose(&mut self, now: Timestamp) {
        self.is_withheld = false;
        self.owe(now);
    }

    pub(super) fn uploaded(&mut self, count: u32, now: Timestamp) {
        if self.to_upload().is_some_and(|waiting| waiting.contains(&count)) {
            self.sendable = count;
            self.owe(now);
        }
    }

    pub(super) fn fetched(&mut self, count: u32) {
        self.fetched = self.fetched.max(count.min(self.read));
    }

    pub(super) fn handed(&mut self, letter: &Dispatch) {
        let (first, last) = (*letter.entries.start(), *letter.entries.end());
        self.posted = self.posted.max(last);
        // Otherwise the peer has asked for earlier entries since.
        if first <= self.handed + 1 {
            self.handed = self.handed.max(last);
        }
        if letter.causes == self.causes && self.handed == self.offered() {
            (self.due, self.ask) = (None, false);
        }
    }

    /// Takes what a letter says about the logs. The caller then takes each of the new entries.
    pub(super) fn hear(&mut self, letter: &Letter, now: Timestamp) -> News {
        let is_fresh = self.is_fresh(letter);
        self.peer_clock = self.peer_clock.max(Some(letter.sent));
        self.acked = self.acked.max(letter.seen.min(self.offered()));
        (self.posted, self.handed) = (self.posted.max(self.acked), self.handed.max(self.acked));
        if is_fresh && letter.ask {
            // That is less than it once signed for, if it has been restored.
            self.handed = self.acked.min(letter.seen);
            self.owe(now);
        }
        let has_gap = letter.entries.first().is_some_and(|first| first.seq - 1 > self.read);
        if is_fresh && has_gap && !self.is_full {
            self.ask(now);
        }
        let new = letter.entries.iter().filter(|entry| !has_gap && entry.seq > self.read);
        News { is_fresh, entries: new.cloned().collect() }
    }

    /// Counts the peer's next entry, unless that would be more than it may send.
    pub(super) fn take(&mut self, entry: &Entry) -> Result<(), Reason> {
        let read_bytes = self.read_bytes + MIN_ENTRY_BYTES.max(entry.text().len() as u64);
        let file_bytes = entry.body.file_bytes();
        let is_too_long = read_bytes > MAX_LOG_BYTES;
        self.is_full = is_too_long || file_bytes > self.file_room;
        if self.is_full {
            return Err(if is_too_long { Reason::MessageTooLarge } else { Reason::FilesTooLarge });
        }
        self.file_room -= file_bytes;
        if self.fetched == self.read && entry.body.files().next().is_none() {
            self.fetched += 1;
        }
        (self.read, self.read_bytes) = (self.read + 1, read_bytes);
        Ok(())
    }

    /// Owes the peer word of what we have.
    pub(super) fn acknowledge(&mut self, now: Timestamp) {
        self.owe(now + ACK_DELAY);
    }

    /// Owes the peer a letter that it must answer.
    pub(super) fn ask(&mut self, now: Timestamp) {
        self.ask = true;
        self.owe(now);
    }

    /// Has the next letter carry all that the peer has not signed for.
    pub(super) fn rewind(&mut self) {
        self.handed = self.acked;
    }

    pub(super) fn stop_sending(&mut self) {
        (self.due, self.ask, self.has_given_up) = (None, false, true);
    }

    /// How many of our entries may leave.
    fn offered(&self) -> u32 {
        self.sendable.min(self.written - u32::from(self.is_withheld))
    }

    fn owe(&mut self, when: Timestamp) {
        self.causes = self.causes.wrapping_add(1);
        self.due = Some(self.due.map_or(when, |due| due.min(when)));
    }
}
