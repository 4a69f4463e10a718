//! Messages, artifacts and parts, with A2A 1.0's fields. Data and metadata keep their exact text.

use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;

use super::FileRef;
use crate::present;

/// One turn of a conversation. Its role, task and context follow from the entry that holds it.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct Message {
    /// Its author's name for it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub message_id: Option<String>,
    /// Its content.
    pub parts: Vec<Part>,
    /// Whatever its author attached.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub metadata: Option<Box<RawValue>>,
    /// The A2A extensions that it uses.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub extensions: Vec<String>,
    /// Earlier tasks that it refers to.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub reference_task_ids: Vec<String>,
}

/// One output of a task.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct Artifact {
    /// Its name within the task.
    pub artifact_id: String,
    /// Its name for people.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub name: Option<String>,
    /// What it is.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub description: Option<String>,
    /// Its content.
    pub parts: Vec<Part>,
    /// Whatever its author attached.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub metadata: Option<Box<RawValue>>,
    /// The A2A extensions that it uses.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub extensions: Vec<String>,
}

/// A piece of content: one of `text`, `data`, `url` and `file`.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct Part {
    /// Text.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub text: Option<String>,
    /// Any JSON value, `null` included.
    #[serde(skip_serializing_if = "Option::is_none", deserialize_with = "present")]
    pub data: Option<Box<RawValue>>,
    /// A link. It is passed on as text, and never fetched.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub url: Option<String>,
    /// Bytes, which travel beside the letter. A2A's `raw` becomes this.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub file: Option<FileRef>,
    /// The name that its author gave it. It is not safe as a path.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub filename: Option<String>,
    /// Its media type.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub media_type: Option<String>,
    /// Whatever its author attached.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub metadata: Option<Box<RawValue>>,
}

impl Message {
    /// A message of these parts.
    pub fn of(parts: Vec<Part>) -> Message {
        Message { parts, ..Message::default() }
    }
}

impl Artifact {
    /// The one artifact of work that names none.
    pub fn result(parts: Vec<Part>) -> Artifact {
        Artifact { artifact_id: "result".into(), parts, ..Artifact::default() }
    }
}

impl Part {
    /// A piece of text.
    pub fn text(text: impl Into<String>) -> Part {
        Part { text: Some(text.into()), ..Part::default() }
    }

    /// A JSON value.
    pub fn data(data: Box<RawValue>) -> Part {
        Part { data: Some(data), ..Part::default() }
    }

    /// A named file.
    pub fn file(name: String, file: FileRef) -> Part {
        Part { file: Some(file), filename: Some(name), ..Part::default() }
    }

    /// Its text, JSON or link. A file has none.
    pub fn as_text(&self) -> Option<&str> {
        self.text.as_deref().or(self.data.as_deref().map(RawValue::get)).or(self.url.as_deref())
    }
}
