//! Messages, artifacts and parts.

use proxenos_proto::wire::{self, FileRef};
use proxenos_proto::{Reason, Result, present};
use serde::{Deserialize, Deserializer, Serialize};
use serde_json::value::RawValue;

use crate::metadata::{self, Metadata};
use crate::protojson::{self, non_empty, or_default};

/// Stores the bytes of a `raw` part, for an entry to name.
pub trait Stage: FnMut(&[u8]) -> Result<FileRef> {}
impl<F: FnMut(&[u8]) -> Result<FileRef>> Stage for F {}

/// Gives the bytes of a file that an entry names.
pub trait Read: FnMut(&FileRef) -> Result<Vec<u8>> {}
impl<F: FnMut(&FileRef) -> Result<Vec<u8>>> Read for F {}

/// Who wrote a message.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize)]
pub enum Role {
    /// It does not say.
    #[default]
    #[serde(rename = "ROLE_UNSPECIFIED")]
    Unspecified,
    /// The client.
    #[serde(rename = "ROLE_USER")]
    User,
    /// The server.
    #[serde(rename = "ROLE_AGENT")]
    Agent,
}

/// One turn of a conversation.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct Message {
    /// Its author's name for it.
    #[serde(alias = "message_id", deserialize_with = "or_default")]
    pub message_id: String,
    /// Its conversation.
    #[serde(alias = "context_id", deserialize_with = "non_empty", skip_serializing_if = "Option::is_none")]
    pub context_id: Option<String>,
    /// Its task.
    #[serde(alias = "task_id", deserialize_with = "non_empty", skip_serializing_if = "Option::is_none")]
    pub task_id: Option<String>,
    /// Who wrote it.
    pub role: Role,
    /// Its content.
    #[serde(deserialize_with = "or_default")]
    pub parts: Vec<Part>,
    /// Whatever its author attached.
    #[serde(deserialize_with = "metadata::object", skip_serializing_if = "Option::is_none")]
    pub metadata: Metadata,
    /// The extensions that it uses.
    #[serde(deserialize_with = "or_default", skip_serializing_if = "Vec::is_empty")]
    pub extensions: Vec<String>,
    /// Earlier tasks that it refers to.
    #[serde(alias = "reference_task_ids", deserialize_with = "or_default")]
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub reference_task_ids: Vec<String>,
}

/// One output of a task.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct Artifact {
    /// Its name within the task.
    #[serde(alias = "artifact_id", deserialize_with = "or_default")]
    pub artifact_id: String,
    /// Its name for people.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub name: Option<String>,
    /// What it is.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub description: Option<String>,
    /// Its content.
    #[serde(deserialize_with = "or_default")]
    pub parts: Vec<Part>,
    /// Whatever its author attached.
    #[serde(deserialize_with = "metadata::object", skip_serializing_if = "Option::is_none")]
    pub metadata: Metadata,
    /// The extensions that it uses.
    #[serde(deserialize_with = "or_default", skip_serializing_if = "Vec::is_empty")]
    pub extensions: Vec<String>,
}

/// A piece of content: one of `text`, `raw`, `url` and `data`.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct Part {
    /// Text.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub text: Option<String>,
    /// Bytes.
    #[serde(with = "protojson::bytes", skip_serializing_if = "Option::is_none")]
    pub raw: Option<Vec<u8>>,
    /// A link. It is passed on, and never fetched.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub url: Option<String>,
    /// Any JSON value, `null` included.
    #[serde(deserialize_with = "present", skip_serializing_if = "Option::is_none")]
    pub data: Option<Box<RawValue>>,
    /// The name that its author gave it. It is not safe as a path.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub filename: Option<String>,
    /// Its media type.
    #[serde(alias = "media_type", skip_serializing_if = "Option::is_none")]
    pub media_type: Option<String>,
    /// Whatever its author attached.
    #[serde(deserialize_with = "metadata::object", skip_serializing_if = "Option::is_none")]
    pub metadata: Metadata,
}

impl Message {
    /// The message as an entry holds it. Its role, task and context follow from that entry.
    pub fn into_wire(self, stage: &mut impl Stage) -> Result<wire::Message> {
        Ok(wire::Message {
            message_id: Some(self.message_id).filter(|id| !id.is_empty()),
            parts: self.parts.into_iter().map(|part| part.into_wire(stage)).collect::<Result<_>>()?,
            metadata: self.metadata,
            extensions: self.extensions,
            reference_task_ids: self.reference_task_ids,
        })
    }

    /// An entry's message, without the node's own keys. The caller names its task and context, and gives it an id
    /// if it has none.
    pub fn from_wire(message: &wire::Message, role: Role, read: &mut impl Read) -> Result<Message> {
        Ok(Message {
            message_id: message.message_id.clone().unwrap_or_default(),
            context_id: None,
            task_id: None,
            role,
            parts: message.parts.iter().map(|part| Part::from_wire(part, read)).collect::<Result<_>>()?,
            metadata: metadata::foreign(&message.metadata),
            extensions: message.extensions.clone(),
            reference_task_ids: message.reference_task_ids.clone(),
        })
    }
}

impl Artifact {
    /// The artifact as an entry holds it.
    pub fn into_wire(self, stage: &mut impl Stage) -> Result<wire::Artifact> {
        let Artifact { artifact_id, name, description, parts, metadata, extensions } = self;
        let parts = parts.into_iter().map(|part| part.into_wire(stage)).collect::<Result<_>>()?;
        Ok(wire::Artifact { artifact_id, name, description, parts, metadata, extensions })
    }

    /// An entry's artifact, without the node's own keys.
    pub fn from_wire(artifact: &wire::Artifact, read: &mut impl Read) -> Result<Artifact> {
        Ok(Artifact {
            artifact_id: artifact.artifact_id.clone(),
            name: artifact.name.clone(),
            description: artifact.description.clone(),
            parts: artifact.parts.iter().map(|part| Part::from_wire(part, read)).collect::<Result<_>>()?,
            metadata: metadata::foreign(&artifact.metadata),
            extensions: artifact.extensions.clone(),
        })
    }
}

impl Part {
    /// The part as an entry holds it.
    pub fn into_wire(self, stage: &mut impl Stage) -> Result<wire::Part> {
        let Part { text, raw, url, data, filename, media_type, metadata } = self;
        let others = [text.is_some(), raw.is_some(), url.is_some()].into_iter().filter(|&is| is).count();
        // Some writers give every field, with `null` for those that are not set.
        let data = data.filter(|data| others == 0 || data.get() != "null");
        if others + usize::from(data.is_some()) != 1 {
            return Err(Reason::MessageMalformed.error("a part has exactly one of text, raw, url and data"));
        }
        let file = raw.map(|bytes| stage(&bytes)).transpose()?;
        Ok(wire::Part { text, data, url, file, filename, media_type, metadata })
    }

    /// An entry's part. Whatever a peer put there, this has exactly one kind of content.
    pub fn from_wire(part: &wire::Part, read: &mut impl Read) -> Result<Part> {
        let about = Part {
            filename: part.filename.clone(),
            media_type: part.media_type.clone(),
            metadata: metadata::foreign(&part.metadata),
            ..Part::default()
        };
        Ok(match part {
            wire::Part { file: Some(file), .. } => Part { raw: Some(read(file)?), ..about },
            wire::Part { text: None, data: Some(data), .. } => Part { data: Some(data.clone()), ..about },
            wire::Part { text: None, url: Some(url), .. } => Part { url: Some(url.clone()), ..about },
            wire::Part { text, .. } => Part { text: Some(text.clone().unwrap_or_default()), ..about },
        })
    }
}

impl<'de> Deserialize<'de> for Role {
    fn deserialize<D: Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
        let roles = [("ROLE_USER", Role::User), ("ROLE_AGENT", Role::Agent)];
        protojson::enumeration(from, "ROLE_UNSPECIFIED", &roles).map(Option::unwrap_or_default)
    }
}
