//! The journal's records, and the chain and tree that they form. `docs/journal.md` has the formats.

mod completeness;
mod events;
mod fault;
mod head;
#[cfg(test)]
mod tests;
mod verify;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use serde_json::value::{RawValue, to_raw_value};
use serde_json::{Map, Value};

pub use self::completeness::{Answer, Case, Completeness, Witness};
pub use self::events::{Cause, EpochStarted, IdentityCreated, KeyRotated};
pub use self::head::{Countersigned, Head, HeadLine};
pub use self::verify::{Expect, Verified, Verifier, verify};
use crate::identity::AgentId;
use crate::lines::MAX_LINE;
use crate::merkle::{Frontier, Hash};
use crate::name::RunId;
use crate::{Because, Reason, Result, version};

/// Something that happened. Its serialised form, an object, is the record's `details`.
pub trait Event: Serialize {
    /// The record's `event`, in snake case.
    fn name(&self) -> &'static str;
}

/// One line of a journal.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Record<'a> {
    v: u32,
    /// Its place, from 1. In an export this is also its line number.
    pub seq: u64,
    /// When it was written, by the signer's clock.
    pub time: Timestamp,
    /// What happened.
    pub event: &'a str,
    /// The run that it belongs to.
    pub run: Option<RunId>,
    /// The event's own fields.
    #[serde(borrow)]
    pub details: &'a RawValue,
    /// The leaf hash of the line before.
    pub prev: Hash,
}

/// The growing end of a journal.
#[derive(Debug, Clone, Default)]
pub struct Chain {
    tree: Frontier,
    last: Option<Hash>,
}

impl<'a> Record<'a> {
    /// Reads one line. This checks its shape, and not its place in a journal.
    pub fn parse(line: &'a str) -> Result<Self> {
        Record::read(line.as_bytes()).ok_or_else(|| {
            let newer = version::refuse_newer(line.as_bytes(), "a record").err();
            newer.unwrap_or_else(|| Reason::RecordMalformed.into())
        })
    }

    /// Its details as `key=value` words, without those that are empty. They are outside text.
    pub fn details_in_words(&self) -> String {
        let details: Map<String, Value> = serde_json::from_str(self.details.get()).unwrap_or_default();
        let is_word = |text: &str| !text.is_empty() && !text.contains([' ', '"']);
        let pairs = details.iter().filter_map(|(key, value)| match value {
            Value::Null => None,
            Value::Array(items) if items.is_empty() => None,
            Value::String(text) if is_word(text) => Some(format!("{key}={text}")),
            other => Some(format!("{key}={other}")),
        });
        pairs.collect::<Vec<_>>().join(" ")
    }

    /// The identity that it names, if it is the first of a journal.
    pub fn subject(&self) -> Option<AgentId> {
        #[derive(Deserialize)]
        struct Subject {
            id: AgentId,
        }

        serde_json::from_str(self.details.get()).ok().map(|Subject { id }| id)
    }

    fn read(line: &'a [u8]) -> Option<Self> {
        let record: Record = serde_json::from_str(str::from_utf8(line).ok()?).ok()?;
        (record.v == version::CURRENT).then_some(record)
    }
}

impl Chain {
    /// Takes up a journal from its last line and the tree over all lines before that one.
    pub fn resume(before: Frontier, last_line: &[u8]) -> Chain {
        let mut chain = Chain { tree: before, last: None };
        chain.push(last_line);
        chain
    }

    /// The line that would record `event` next.
    pub fn next_line(&self, time: Timestamp, run: Option<RunId>, event: &impl Event) -> Result<String> {
        let name = event.name();
        let details = &to_raw_value(event).because(Reason::RecordMalformed, name)?;
        let (v, seq, prev) = (version::CURRENT, self.size() + 1, self.last());
        let record = Record { v, seq, time, event: name, run, details, prev };
        let line = serde_json::to_string(&record).because(Reason::RecordMalformed, name)?;
        // Either would make every later export fail to verify.
        if line.len() > MAX_LINE || line.contains('\n') {
            let message = format!("the `{name}` record does not fit on one line of {MAX_LINE} bytes");
            return Err(Reason::RecordMalformed.error(message).hint("Use shorter names and arguments."));
        }
        Ok(line)
    }

    /// Adds a line, and returns the hash of the largest complete subtree that ends at it.
    pub fn push(&mut self, line: &[u8]) -> Hash {
        self.tree.push(*self.last.insert(Hash::leaf(line)))
    }

    /// The number of records.
    pub const fn size(&self) -> u64 {
        self.tree.size()
    }

    /// The root of the tree over them.
    pub fn root(&self) -> Hash {
        self.tree.root()
    }

    /// What the next line has as its `prev`.
    pub fn last(&self) -> Hash {
        self.last.unwrap_or(Hash::ZERO)
    }
}
