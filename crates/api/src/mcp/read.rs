//! `read_file`: a page of a peer's file, or of a task's text.

use data_encoding::BASE64;
use proxenos_net::off_thread;
use proxenos_node::{Dossier, Session};
use proxenos_proto::{Reason, Result};
use serde::Deserialize;
use serde_json::{Value, json};

use super::misuse;
use super::result::distrust;

const USUAL_PAGE_BYTES: usize = 16 << 10;
const MAX_PAGE_BYTES: usize = 256 << 10;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct ReadFile {
    id: String,
    name: Option<String>,
    index: Option<usize>,
    field: Option<Field>,
    offset: Option<u64>,
    length: Option<usize>,
    base64: Option<bool>,
}

#[derive(Clone, Copy, Deserialize)]
#[serde(rename_all = "lowercase")]
enum Field {
    Result,
    Message,
    Request,
}

pub async fn read_file(session: &Session, call: ReadFile) -> Result<Value> {
    let task = session.follow(&call.id)?;
    off_thread(move || page(&task.dossier()?, &call)).await
}

/// The key and value that carry `bytes`, and how many of them. Text ends with its last whole character,
/// unless nothing follows.
pub fn encode(bytes: &[u8], is_last: bool) -> (&'static str, Value, usize) {
    let text = match std::str::from_utf8(bytes) {
        Err(cut) if cut.error_len().is_none() && !is_last && cut.valid_up_to() > 0 => {
            std::str::from_utf8(&bytes[..cut.valid_up_to()])
        }
        whole => whole,
    };
    match text.ok().filter(|text| !text.contains(|c: char| c.is_control() && !"\n\r\t".contains(c))) {
        Some(text) => ("text", text.into(), text.len()),
        None => as_base64(bytes),
    }
}

fn as_base64(bytes: &[u8]) -> (&'static str, Value, usize) {
    ("base64", BASE64.encode(bytes).into(), bytes.len())
}

fn page(task: &Dossier, call: &ReadFile) -> Result<Value> {
    let (offset, length) =
        (call.offset.unwrap_or(0), call.length.unwrap_or(USUAL_PAGE_BYTES).clamp(1, MAX_PAGE_BYTES));
    let (size, bytes) = read(task, call, offset, length)?;
    if offset > size {
        return Err(misuse(format!("`offset` is past the end, which is at {size}")));
    }
    let (key, content, taken) = match call.base64 {
        Some(true) => as_base64(&bytes),
        _ => encode(&bytes, offset + bytes.len() as u64 == size),
    };
    let next = Some(offset + taken as u64).filter(|end| *end < size);
    let page = json!({ "size": size, "offset": offset, key: content, "truncated": next.is_some(), "next_offset": next });
    Ok(distrust(page, &[key]))
}

/// The size of what the call names, and its bytes from `offset`.
fn read(task: &Dossier, call: &ReadFile, offset: u64, length: usize) -> Result<(u64, Vec<u8>)> {
    let view = task.view();
    let missing =
        |what| Reason::Usage.error(format!("the task has no such {what}")).hint("See what `wait` shows.");
    let file = match (&call.name, call.index, call.field) {
        (None, None, Some(field)) => {
            let text = match field {
                Field::Result => view.result,
                Field::Message => view.message,
                Field::Request => view.request,
            };
            let text = text.ok_or_else(|| missing("text"))?;
            let rest = usize::try_from(offset).ok().and_then(|offset| text.as_bytes().get(offset..));
            return Ok((text.len() as u64, rest.unwrap_or_default().iter().copied().take(length).collect()));
        }
        (Some(name), None, None) => view.files.iter().rev().find(|file| file.name == *name),
        (None, Some(index), None) => view.files.get(index),
        _ => return Err(misuse("give exactly one of `name`, `index` and `field`")),
    };
    let file = file.ok_or_else(|| missing("file"))?;
    Ok((file.size, task.read_at(file, offset, length)?))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_page_of_text_ends_between_characters_and_other_bytes_are_base64() {
        let cut = &"aé".as_bytes()[..2];
        assert_eq!(encode(cut, false), ("text", json!("a"), 1));
        assert_eq!(encode(cut, true), ("base64", json!("YcM="), 2));
        assert_eq!(encode(&cut[1..], false), ("base64", json!("ww=="), 1));
        assert_eq!(encode(b"a\0", true).0, "base64");
    }
}
