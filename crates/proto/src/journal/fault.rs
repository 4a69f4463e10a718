//! Naming the damage. One bad line proves that a journal is invalid; the lines after it say why.

use serde::Deserialize;
use serde::de::IgnoredAny;

use super::{Chain, Record};
use crate::merkle::Hash;
use crate::{Error, Reason, version};

/// A line that does not continue the chain, and what is still to be learnt about it.
#[derive(Debug)]
pub(super) enum Fault {
    /// The line was edited, unless the next one vouches for `leaf`. Then the cause is `if_intact`.
    Doubted { number: u64, leaf: Hash, if_intact: Error },
    /// The line holds a later record. Its own was moved if it still comes, and removed if not.
    Skipped { number: u64, found: u64 },
    /// The line stops short. The file was cut if nothing follows.
    Torn { number: u64 },
    /// Nothing that follows can change the verdict.
    Certain(Error),
}

impl Fault {
    /// The fault in `record`, if it is not the next one of `chain`.
    pub fn in_record(chain: &Chain, record: &Record, line: &[u8]) -> Option<Fault> {
        let (number, found) = (chain.size() + 1, record.seq);
        Some(match (found == number, record.prev == chain.last()) {
            (true, true) => return None,
            (true, false) if number > 1 => {
                Fault::Doubted { number, leaf: Hash::leaf(line), if_intact: altered(number - 1) }
            }
            (true, false) | (false, true) => Fault::Certain(altered(number)),
            (false, false) if found > number => Fault::Skipped { number, found },
            (false, false) => {
                Fault::Certain(Reason::RecordReordered.error(format!("line {number} repeats record {found}")))
            }
        })
    }

    /// The fault in a line that is neither a record nor a checkpoint.
    pub fn in_other(number: u64, line: &[u8]) -> Fault {
        if let Err(if_intact) = version::refuse_newer(line, &format!("line {number}")) {
            return Fault::Doubted { number, leaf: Hash::leaf(line), if_intact };
        }
        match serde_json::from_slice::<IgnoredAny>(line) {
            Err(error) if error.is_eof() => Fault::Torn { number },
            _ => Fault::Certain(malformed(number)),
        }
    }

    /// The verdict, if this later line settles it.
    pub fn given(&self, later: u64, line: &[u8]) -> Option<Error> {
        #[derive(Deserialize)]
        struct Link {
            prev: Hash,
        }

        match self {
            Fault::Doubted { number, leaf, if_intact } => Some(match serde_json::from_slice(line) {
                Ok(Link { prev }) if prev != *leaf => altered(*number),
                _ => if_intact.clone(),
            }),
            Fault::Skipped { number, found } => (Record::read(line)?.seq == *number).then(|| {
                let message =
                    format!("line {number} holds record {found}; record {number} is on line {later}");
                Reason::RecordReordered.error(message)
            }),
            Fault::Torn { number } => Some(malformed(*number)),
            Fault::Certain(error) => Some(error.clone()),
        }
    }

    /// The verdict when no later line has settled it.
    pub fn at_end(self) -> Error {
        match self {
            Fault::Doubted { if_intact: error, .. } | Fault::Certain(error) => error,
            Fault::Skipped { number, found } => missing(number, found - 1),
            Fault::Torn { number } => Reason::JournalCut
                .error(format!("the journal is cut off at line {number}, with no checkpoint")),
        }
    }
}

pub(super) fn altered(seq: u64) -> Error {
    Reason::RecordAltered.error(format!("record {seq} (line {seq}) was changed after it was written"))
}

pub(super) fn missing(first: u64, last: u64) -> Error {
    let more = if last > first { format!(", and so is each one up to {last}") } else { String::new() };
    Reason::RecordMissing.error(format!("record {first} is missing from line {first}{more}"))
}

fn malformed(number: u64) -> Error {
    Reason::RecordMalformed.error(format!("line {number} is neither a record nor a checkpoint"))
}
