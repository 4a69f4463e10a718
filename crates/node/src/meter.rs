//! The rates that callers are held to. They start again with the node.

use std::collections::{HashMap, VecDeque};

use jiff::{SignedDuration, Timestamp};
use proxenos_proto::identity::AgentId;
use proxenos_proto::wire::Day;

use crate::machine::Load;

/// Past this many in an hour, refusals and dropped mail are only counted.
const RECORDS_PER_HOUR: u32 = 1000;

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
    /// An hour, and the refusals in it.
    recorded: (i64, u32),
    unrecorded: u64,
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

    pub fn count_bytes(&mut self, strangers_bytes: u64) {
        self.strangers_bytes.1 += strangers_bytes;
    }

    pub fn count(&mut self, now: Timestamp, key: Key, is_stranger: bool) {
        *self.per_caller.entry(key.clone()).or_default() += 1;
        self.strangers += u32::from(is_stranger);
        self.recent.push_back((now, key, is_stranger));
    }
}
