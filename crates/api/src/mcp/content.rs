//! What a caller says: text, JSON, and files given by their content.

use data_encoding::{BASE64, BASE64_NOPAD};
use proxenos_net::off_thread;
use proxenos_node::{Agent, Files};
use proxenos_proto::wire::{MAX_FILES, Message, Part};
use proxenos_proto::{Reason, Result};
use serde::Deserialize;
use serde_json::value::RawValue;

use super::misuse;

const MAX_NAME_BYTES: usize = 255;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct File {
    name: String,
    text: Option<String>,
    base64: Option<String>,
    media_type: Option<String>,
}

/// A message whose files are in the home. They are removed if it is dropped unsent.
pub struct Staged {
    files: Files,
    parts: Vec<Part>,
}

impl Staged {
    pub async fn new(
        agent: &Agent,
        text: Option<String>,
        args: Option<Box<RawValue>>,
        files: Option<Vec<File>>,
    ) -> Result<Staged> {
        let (parts, files) =
            (text.map(Part::text).into_iter().chain(args.map(Part::data)), files.unwrap_or_default());
        let mut staged = Staged { files: agent.files.clone(), parts: parts.collect() };
        match files.len() {
            0 => Ok(staged),
            1..=MAX_FILES => {
                off_thread(move || files.into_iter().try_for_each(|file| staged.add(file)).map(|()| staged))
                    .await
            }
            _ => Err(Reason::FilesTooLarge.error(format!("a message has at most {MAX_FILES} files"))),
        }
    }

    pub fn is_empty(&self) -> bool {
        self.parts.is_empty()
    }

    /// From here on, whoever takes the message sees to its files.
    pub fn into_message(mut self) -> Message {
        Message::of(std::mem::take(&mut self.parts))
    }

    fn add(&mut self, File { name, text, base64, media_type }: File) -> Result<()> {
        if !(1..=MAX_NAME_BYTES).contains(&name.len()) {
            return Err(misuse(format!("a file's `name` has 1 to {MAX_NAME_BYTES} bytes")));
        }
        let bytes = match (text, base64) {
            (Some(text), None) => text.into_bytes(),
            (None, Some(encoded)) => {
                decode(encoded).ok_or_else(|| misuse(format!("`{name}` is not base64")))?
            }
            _ => return Err(misuse(format!("`{name}` needs exactly one of `text` and `base64`"))),
        };
        let file = self.files.stage(&bytes[..], |_| {})?;
        self.parts.push(Part { media_type, ..Part::file(name, file) });
        Ok(())
    }
}

impl Drop for Staged {
    fn drop(&mut self) {
        self.files.unstage(self.parts.iter().filter_map(|part| part.file.as_ref()));
    }
}

/// Takes it with line breaks too, as the `base64` program writes it, and without padding.
fn decode(mut encoded: String) -> Option<Vec<u8>> {
    encoded.retain(|c| !c.is_ascii_whitespace());
    let encoding = if encoded.ends_with('=') { BASE64 } else { BASE64_NOPAD };
    encoding.decode(encoded.as_bytes()).ok()
}
