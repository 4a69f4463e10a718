//! One numbered item of a side's log. Its exact bytes are kept, since receipts cover them.

use std::ops::Deref;
use std::sync::Arc;

use jiff::Timestamp;
use serde::{Deserialize, Deserializer, Serialize, Serializer};
use serde_json::value::{RawValue, to_raw_value};

use super::{Artifact, Code, Effect, FileRef, MAX_FILE, Message, Part, State, is_default};
use crate::bytes::Id;
use crate::merkle::Hash;
use crate::{Because, Reason, Result};

/// The size of the largest entry, as JSON. Anything larger travels as a file.
pub const MAX_ENTRY: usize = 4 << 20;
/// The most files that one entry names.
pub const MAX_FILES: usize = 257;
const MAX_NAME: usize = 256;

/// An entry that is within its limits.
#[derive(Debug, Clone)]
pub struct Entry(Arc<(Box<RawValue>, Fields)>);

/// What an entry says.
#[derive(Debug, Serialize, Deserialize)]
pub struct Fields {
    /// Its place in its author's log, from 1.
    pub seq: u32,
    /// When it was written.
    pub time: Timestamp,
    /// Keeps its hash from giving its content away.
    salt: Id,
    /// Its content.
    pub body: Body,
}

/// The kinds of entry.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Kind {
    /// The requester's words. The first is the request.
    #[default]
    Message,
    /// The requester asks the provider to stop.
    Cancel,
    /// The provider says how the task stands.
    Status,
    /// The provider adds to the result.
    Artifact,
    /// Either side's word on the price, as a [`crate::payment::Note`].
    Payment,
    /// From a later version. It is kept and counted, and has no effect.
    #[serde(other)]
    Unknown,
}

/// The content of an entry.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct Body {
    /// Which fields apply.
    pub kind: Kind,
    /// In a request: the skill that is asked for.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub skill: Option<String>,
    /// In a request: the conversation that the task belongs to.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub context: Option<String>,
    /// In a request: the id of the provider's day key, if its author had looked that up. Unlike `time`, it
    /// shows a provider that the request is no older than that key.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub key: Option<Id>,
    /// In a status: the new state.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub state: Option<State>,
    /// In a final status: what came of the work.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub effect: Option<Effect>,
    /// In a status: why.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub reason: Option<Code>,
    /// What its author says.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub message: Option<Message>,
    /// Parts of the result. Each replaces an earlier one with its id.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub artifacts: Vec<Artifact>,
    /// The artifacts add to those with their ids instead.
    #[serde(default, skip_serializing_if = "is_default")]
    pub append: bool,
    /// Nothing more will be added to them.
    #[serde(default, skip_serializing_if = "is_default")]
    pub last_chunk: bool,
    /// About the entry itself.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub metadata: Option<Box<RawValue>>,
}

impl Entry {
    /// Writes an entry. `salt` must be random.
    pub fn new(seq: u32, time: Timestamp, salt: Id, body: Body) -> Result<Entry> {
        let fields = Fields { seq, time, salt, body };
        Entry::checked(to_raw_value(&fields).because(Reason::MessageMalformed, "the message")?, fields)
    }

    /// Reads an entry from its exact text.
    pub fn parse(text: Box<RawValue>) -> Result<Entry> {
        let fields = serde_json::from_str(text.get()).because(Reason::MessageMalformed, "an entry")?;
        Entry::checked(text, fields)
    }

    /// Its exact text.
    pub fn text(&self) -> &str {
        self.0.0.get()
    }

    /// Its leaf in the tree over its log.
    pub fn hash(&self) -> Hash {
        Hash::leaf(self.text().as_bytes())
    }

    fn checked(text: Box<RawValue>, fields: Fields) -> Result<Entry> {
        let Fields { seq, body, .. } = &fields;
        if text.get().len() > MAX_ENTRY {
            return Err(
                Reason::MessageTooLarge.error(format!("a message holds at most {} MiB", MAX_ENTRY >> 20))
            );
        }
        if body.files().count() > MAX_FILES || body.files().any(|file| file.size > MAX_FILE) {
            let message = format!("a message has at most {MAX_FILES} files, of {} GiB each", MAX_FILE >> 30);
            return Err(Reason::FilesTooLarge.error(message));
        }
        let is_long = |name: &Option<String>| name.as_ref().is_some_and(|name| name.len() > MAX_NAME);
        let fault = match body.kind {
            _ if *seq == 0 => "entries are numbered from 1",
            _ if is_long(&body.skill) || is_long(&body.context) => "a skill or context has at most 256 bytes",
            Kind::Message if body.message.is_none() => "a message has no content",
            Kind::Payment if body.message.is_some() || !body.artifacts.is_empty() => "a payment has content",
            Kind::Status if body.state.is_none() => "a status has no state",
            _ => return Ok(Entry(Arc::new((text, fields)))),
        };
        Err(Reason::MessageMalformed.error(fault))
    }
}

impl Body {
    /// The requester's words.
    pub fn message(message: Message) -> Body {
        Body { message: Some(message), ..Body::default() }
    }

    /// The requester's wish that the task stop, with no word on why.
    pub fn cancel() -> Body {
        Body { kind: Kind::Cancel, ..Body::default() }
    }

    /// The provider's word on the task, with no content yet.
    pub fn status(state: State, effect: Option<Effect>, reason: Option<Reason>) -> Body {
        Body {
            kind: Kind::Status,
            state: Some(state),
            effect,
            reason: reason.map(Code::from),
            ..Body::default()
        }
    }

    /// The word of a provider's operator. What comes with `completed` is the result, and otherwise a message.
    pub fn reply(state: State, message: Message) -> Body {
        let reason = match state {
            State::Rejected => Some(Reason::OperatorRefused),
            State::Canceled => Some(Reason::TaskCanceled),
            _ => None,
        };
        let mut body = Body::status(state, None, reason);
        match state {
            _ if message.parts.is_empty() => {}
            State::Completed => body.artifacts.push(Artifact::result(message.parts)),
            _ => body.message = Some(message),
        }
        body
    }

    /// The parts of its message, and then of its artifacts.
    pub fn parts(&self) -> impl Iterator<Item = &Part> {
        let said = self.message.iter().flat_map(|message| &message.parts);
        said.chain(self.artifacts.iter().flat_map(|artifact| &artifact.parts))
    }

    /// The files that travel beside it.
    pub fn files(&self) -> impl Iterator<Item = &FileRef> {
        self.parts().filter_map(|part| part.file.as_ref())
    }

    /// The size of those files together.
    pub fn file_bytes(&self) -> u64 {
        self.files().fold(0, |sum, file| sum.saturating_add(file.size))
    }

    /// Whether it is a cancel that says nothing else, and so only takes back what was asked.
    pub fn is_bare_cancel(&self) -> bool {
        self.kind == Kind::Cancel
            && self.message.is_none()
            && self.artifacts.is_empty()
            && self.metadata.is_none()
    }
}

impl Deref for Entry {
    type Target = Fields;

    fn deref(&self) -> &Fields {
        &self.0.1
    }
}

impl Serialize for Entry {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        self.0.0.serialize(serializer)
    }
}

impl<'de> Deserialize<'de> for Entry {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        Entry::parse(Box::deserialize(deserializer)?).map_err(serde::de::Error::custom)
    }
}
