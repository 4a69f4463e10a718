//! The rates that callers are held to. They start again with the node.

use std::collections::{HashMap, VecDeque};

use jiff::{SignedDuration, Timestamp};
use proxenos_proto::identity::AgentId;
use proxenos_proto::wire::{Body, Day, Entry};

use crate::machine::Load;

/// Past this many in an hour, refusals and dropped mail are only counted.
const RECORDS_PER_HOUR: u32 = 1000;

/// What an entry costs besides its text: its rows and records, and a share of the task's.
const ENTRY_OVERHEAD: u64 = 8 << 10;

/// A caller and a skill.
type Key = (AgentId, Option<String>);

#[derive(Default)]
pub struct Meter {
    /// The last minute's tasks that some rate applies to, with whether a stranger sent them.
    recent: VecDeque<(Timestamp, Key, bool)>,
    per_caller: HashMap<Key, u32>,
    strangers: u32,
    /// A day, and the bytes stored on it.
    strangers_bytes: (u32, u64),
    /// How much of that is the files of each open task.
    files: HashMap<i64, u64>,
    /// An hour, and the refusals in it.
    recorded: (i64, u32),
    unrecorded: u64,
}

/// What something takes on disk.
#[derive(Debug, Clone, Copy)]
pub struct Cost {
    pub rows: u64,
    pub files: u64,
}

impl Cost {
    /// By its exact text, which may hold fields that we skip.
    pub fn of(entry: &Entry) -> Cost {
        Cost { rows: ENTRY_OVERHEAD + entry.text().len() as u64, files: entry.body.file_bytes() }
    }

    /// The same for an entry that is yet to be written.
    pub fn of_body(body: &Body) -> Cost {
        let text = serde_json::to_vec(body).map_or(0, |text| text.len() as u64);
        Cost { rows: ENTRY_OVERHEAD + text, files: body.file_bytes() }
    }

    pub fn total(self) -> u64 {
        self.rows + self.files
    }
}

impl Meter {
    /// Whether a refusal gets a record of its own. If not, it is counted.
    pub fn may_record(&mut self, now: Timestamp) -> bool {
        let hour = now.as_second() / 3600;
        self.recorded = (hour, if self.recorded.0 == hour { self.recorded.1.saturating_add(1) } else { 1 });
        self.unrecorded += u64::from(self.recorded.1 > RECORDS_PER_HOUR);
        self.recorded.1 <= RECORDS_PER_HOUR
    }

    pub fn take_unrecorded(&mut self) -> u64 {
        std::mem::take(&mut self.unrecorded)
    }

    /// Forgets what is too old to count, and adds the rest to `load`.
    pub fn load(&mut self, now: Timestamp, load: Load) -> Load {
        let is_old = |(time, ..): &mut (Timestamp, _, _)| {
            time.duration_until(now).abs() >= SignedDuration::from_mins(1)
        };
        while let Some((_, key, is_stranger)) = self.recent.pop_front_if(is_old) {
            self.strangers -= u32::from(is_stranger);
            if let Some(count) = self.per_caller.remove(&key).filter(|&count| count > 1) {
                self.per_caller.insert(key, count - 1);
            }
        }
        if self.strangers_bytes.0 != Day::of(now).0 {
            self.strangers_bytes = (Day::of(now).0, 0);
        }
        Load { strangers_recent: self.strangers, strangers_bytes: self.strangers_bytes.1, ..load }
    }

    /// The caller's tasks in the last minute.
    pub fn recent(&self, key: &Key) -> u32 {
        self.per_caller.get(key).copied().unwrap_or(0)
    }

    /// Counts what a stranger's task has added to the disk.
    pub fn count_stored(&mut self, task: i64, cost: Cost) {
        self.strangers_bytes.1 += cost.total();
        if cost.files > 0 {
            *self.files.entry(task).or_default() += cost.files;
        }
    }

    /// Counts a stranger's files, if there is room for them.
    pub fn reserve(&mut self, now: Timestamp, task: i64, files: u64) -> bool {
        let has_room = self.load(now, Load::default()).has_room(files);
        self.count_stored(task, Cost { rows: 0, files: if has_room { files } else { 0 } });
        has_room
    }

    /// Gives back the room of some of a task's files.
    pub fn give_back(&mut self, task: i64, bytes: u64) {
        let Some(counted) = self.files.get_mut(&task) else { return };
        self.strangers_bytes.1 = self.strangers_bytes.1.saturating_sub(bytes.min(*counted));
        *counted = counted.saturating_sub(bytes);
    }

    /// Gives back the room of all of them, unless they are kept.
    pub fn release_files(&mut self, task: i64, are_kept: bool) {
        self.give_back(task, if are_kept { 0 } else { u64::MAX });
        self.files.remove(&task);
    }

    pub fn count(&mut self, now: Timestamp, key: Key, is_stranger: bool) {
        *self.per_caller.entry(key.clone()).or_default() += 1;
        self.strangers += u32::from(is_stranger);
        self.recent.push_back((now, key, is_stranger));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn files_that_are_gone_give_their_room_back_once() {
        let (mut meter, now) = (Meter::default(), Timestamp::UNIX_EPOCH);
        [1, 2].into_iter().for_each(|task| meter.count_stored(task, Cost { rows: 10, files: 1000 }));
        [(1, false), (1, false), (2, true)]
            .into_iter()
            .for_each(|(task, are_kept)| meter.release_files(task, are_kept));
        assert_eq!(meter.load(now, Load::default()).strangers_bytes, 1020);
        assert_eq!(meter.load(now + SignedDuration::from_hours(24), Load::default()).strangers_bytes, 0);
    }

    #[test]
    fn a_callers_rate_looks_back_one_minute() {
        let (mut meter, now, key) =
            (Meter::default(), Timestamp::UNIX_EPOCH, (AgentId::from_bytes([1; 32]), None));
        [0, 30]
            .into_iter()
            .for_each(|second| meter.count(now + SignedDuration::from_secs(second), key.clone(), true));
        let load = meter.load(now + SignedDuration::from_secs(60), Load::default());
        assert_eq!((load.strangers_recent, meter.recent(&key)), (1, 1));
    }
}
