//! The keys that envelopes are sealed to: one for each day, and one for each side of a task.

use std::fmt;

use hpke::{Deserializable, Kem as _, Serializable};
use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use crate::bytes::{Base64, Id, Secret};
use crate::identity::AgentId;
use crate::signed::Signable;
use crate::version::V1;

pub(super) type Kem = hpke::kem::XWing;
const SECONDS_PER_DAY: i64 = 86_400;

/// A public X-Wing key, and the name by which its owner finds the private half.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct SealingKey {
    /// What an envelope calls it.
    pub id: Id,
    pub(super) key: Box<Base64<1216>>,
}

/// The private half.
#[derive(Debug, Clone)]
pub struct OpeningKey(pub Secret);

/// The same, ready for use. To make it ready takes as long as to make a key pair, so one that is used again is kept.
#[derive(Clone)]
pub struct ExpandedKey {
    id: Id,
    pub(super) private: Box<<Kem as hpke::Kem>::PrivateKey>,
}

/// A UTC day, counted from 1970-01-01.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Day(pub u32);

/// The key for first letters to an agent on one day.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct DayKey {
    /// The format.
    pub v: V1,
    /// Whose it is.
    pub agent: AgentId,
    /// When it is for.
    pub day: Day,
    /// The key.
    pub key: SealingKey,
}

impl Signable for DayKey {
    const KIND: &str = "day-key";
    const IS_REPEATED: bool = true;
}

impl OpeningKey {
    /// What an envelope calls it.
    pub fn id(&self) -> Id {
        self.0.name("key-id", &[])
    }

    /// The public half.
    pub fn public(&self) -> SealingKey {
        self.expand().public()
    }

    /// The key as it opens envelopes.
    pub fn expand(&self) -> ExpandedKey {
        let private = Deserializable::from_bytes(&*self.0.derive("x-wing", &[]).0);
        ExpandedKey { id: self.id(), private: Box::new(private.expect("any 32 bytes are an X-Wing key")) }
    }
}

impl ExpandedKey {
    /// What an envelope calls it.
    pub fn id(&self) -> Id {
        self.id
    }

    /// The public half.
    pub fn public(&self) -> SealingKey {
        SealingKey { id: self.id, key: Box::new(Base64(Kem::sk_to_pk(&self.private).to_bytes().into())) }
    }
}

impl fmt::Debug for ExpandedKey {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "ExpandedKey({})", self.id)
    }
}

impl Day {
    /// The day on which `time` falls.
    pub fn of(time: Timestamp) -> Day {
        Day(time.as_second().div_euclid(SECONDS_PER_DAY).try_into().unwrap_or_default())
    }

    /// The moment at which the next day begins.
    pub fn end(self) -> Timestamp {
        Timestamp::from_second((i64::from(self.0) + 1) * SECONDS_PER_DAY).unwrap_or(Timestamp::MAX)
    }
}

impl fmt::Display for Day {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        (self.end() - jiff::SignedDuration::from_secs(1)).strftime("%F").fmt(f)
    }
}
