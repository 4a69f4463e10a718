//! Messages, artifacts and parts in 0.3.

use serde::{Deserialize, Serialize};
use serde_json::json;
use serde_json::value::{RawValue, to_raw_value};

use super::Kind;
use crate::metadata::{self, Metadata};
use crate::protojson::{self, non_empty, or_default};

/// In 0.3 data is an object. The official SDKs wrap any other value as `{"value": ...}`, and set this key.
const WRAPPED: &str = "data_part_compat";

#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Message {
    #[serde(skip_deserializing)]
    kind: Option<Kind>,
    #[serde(default)]
    message_id: String,
    #[serde(default, deserialize_with = "non_empty", skip_serializing_if = "Option::is_none")]
    context_id: Option<String>,
    #[serde(default, deserialize_with = "non_empty", skip_serializing_if = "Option::is_none")]
    task_id: Option<String>,
    role: Role,
    parts: Vec<Part>,
    #[serde(default, deserialize_with = "metadata::object", skip_serializing_if = "Option::is_none")]
    metadata: Metadata,
    #[serde(default, deserialize_with = "or_default", skip_serializing_if = "Vec::is_empty")]
    extensions: Vec<String>,
    #[serde(default, deserialize_with = "or_default", skip_serializing_if = "Vec::is_empty")]
    reference_task_ids: Vec<String>,
}

#[derive(Debug, Serialize)]
pub struct Artifact {
    #[serde(rename = "artifactId")]
    id: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    name: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    description: Option<String>,
    parts: Vec<Part>,
    #[serde(skip_serializing_if = "Option::is_none")]
    metadata: Metadata,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    extensions: Vec<String>,
}

#[derive(Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
enum Role {
    User,
    Agent,
}

#[derive(Debug, Default, Serialize, Deserialize)]
#[serde(default)]
struct Part {
    #[serde(skip_deserializing)]
    kind: Option<Kind>,
    #[serde(skip_serializing_if = "Option::is_none")]
    text: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    file: Option<File>,
    #[serde(skip_serializing_if = "Option::is_none")]
    data: Option<Box<RawValue>>,
    #[serde(deserialize_with = "metadata::object", skip_serializing_if = "Option::is_none")]
    metadata: Metadata,
}

#[derive(Debug, Default, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
struct File {
    #[serde(with = "protojson::bytes", skip_serializing_if = "Option::is_none")]
    bytes: Option<Vec<u8>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    uri: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    name: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    mime_type: Option<String>,
}

#[derive(Serialize, Deserialize)]
struct Wrapper {
    value: Box<RawValue>,
}

impl From<Message> for crate::Message {
    fn from(old: Message) -> Self {
        crate::Message {
            message_id: old.message_id,
            context_id: old.context_id,
            task_id: old.task_id,
            role: if old.role == Role::User { crate::Role::User } else { crate::Role::Agent },
            parts: old.parts.into_iter().map(Into::into).collect(),
            metadata: old.metadata,
            extensions: old.extensions,
            reference_task_ids: old.reference_task_ids,
        }
    }
}

impl From<crate::Message> for Message {
    fn from(new: crate::Message) -> Self {
        Message {
            kind: Some(Kind::Message),
            message_id: new.message_id,
            context_id: new.context_id,
            task_id: new.task_id,
            role: if new.role == crate::Role::User { Role::User } else { Role::Agent },
            parts: new.parts.into_iter().map(Into::into).collect(),
            metadata: new.metadata,
            extensions: new.extensions,
            reference_task_ids: new.reference_task_ids,
        }
    }
}

impl From<crate::Artifact> for Artifact {
    fn from(new: crate::Artifact) -> Self {
        let crate::Artifact { artifact_id: id, name, description, parts, metadata, extensions } = new;
        Artifact {
            id,
            name,
            description,
            parts: parts.into_iter().map(Into::into).collect(),
            metadata,
            extensions,
        }
    }
}

impl From<Part> for crate::Part {
    fn from(Part { text, file, data, metadata, .. }: Part) -> Self {
        let File { bytes: raw, uri: url, name: filename, mime_type: media_type } = file.unwrap_or_default();
        let (data, metadata) = unwrapped(data.as_deref(), &metadata).unwrap_or((data, metadata));
        crate::Part { text, raw, url, data, filename, media_type, metadata }
    }
}

impl From<crate::Part> for Part {
    fn from(crate::Part { text, raw, url, data, filename, media_type, metadata }: crate::Part) -> Self {
        let part = |kind, metadata| Part { kind: Some(kind), metadata, ..Part::default() };
        match data {
            Some(value) if !value.get().starts_with('{') => {
                let metadata = metadata::merged([&metadata, &to_raw_value(&json!({ WRAPPED: true })).ok()]);
                Part { data: to_raw_value(&Wrapper { value }).ok(), ..part(Kind::Data, metadata) }
            }
            Some(_) => Part { data, ..part(Kind::Data, metadata) },
            None if text.is_some() => Part { text, ..part(Kind::Text, metadata) },
            None => {
                let file = File { bytes: raw, uri: url, name: filename, mime_type: media_type };
                Part { file: Some(file), ..part(Kind::File, metadata) }
            }
        }
    }
}

fn unwrapped(data: Option<&RawValue>, metadata: &Metadata) -> Option<(Option<Box<RawValue>>, Metadata)> {
    let mut rest = metadata::members(metadata);
    rest.remove(WRAPPED).filter(|flag| flag.get() == "true")?;
    let Wrapper { value } = serde_json::from_str(data?.get()).ok()?;
    Some((Some(value), to_raw_value(&rest).ok().filter(|_| !rest.is_empty())))
}
