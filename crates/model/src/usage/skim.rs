//! Picks a few fields out of JSON of any size, in pieces of any size, in bounded memory.
//!
//! It looks only at the top level and inside the wrappers that providers put there. So nothing that the
//! agent or the model wrote, such as metadata or a tool's arguments, is ever taken for usage.

use std::mem::take;

const MAX_KEY_BYTES: usize = 16;
const MAX_VALUE_BYTES: usize = 64 << 10;

/// A field of interest.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Field {
    Usage,
    /// The usage in a `message` or `response` that an event carries.
    WrappedUsage,
    ServiceTier,
    Type,
    Error,
    Choices,
}

/// Reads one document, a list of them, or a series.
#[derive(Default)]
pub(super) struct Skimmer {
    depth: usize,
    /// The depth of a document's own members: 1, or 2 within a list.
    top: usize,
    is_in_wrapper: bool,
    is_in_string: bool,
    is_escaped: bool,
    /// The start of the last string, which is a key if a colon follows.
    string: Vec<u8>,
    /// The field being gathered, and its depth.
    field: Option<(Field, usize)>,
    value: Vec<u8>,
}

impl Skimmer {
    /// Gives `found` each field that `bytes` completes, with its JSON. A value over the limit is cut short.
    pub fn feed(&mut self, mut bytes: &[u8], found: &mut impl FnMut(Field, &[u8])) {
        while let Some(&byte) = bytes.first() {
            let was_gathering = self.field.is_some();
            let length = if self.is_in_string {
                self.in_string(bytes)
            } else {
                self.punctuation(byte, found);
                1
            };
            if was_gathering && self.field.is_some() {
                append(&mut self.value, &bytes[..length], MAX_VALUE_BYTES);
            }
            bytes = &bytes[length..];
        }
    }

    /// Forgets a document that broke off, and keeps the buffers.
    pub fn reset(&mut self) {
        self.value.clear();
        *self =
            Skimmer { string: take(&mut self.string), value: take(&mut self.value), ..Skimmer::default() };
    }

    /// Whether every document so far has ended.
    pub fn is_between_documents(&self) -> bool {
        self.depth == 0
    }

    /// Returns how many bytes it took.
    fn in_string(&mut self, bytes: &[u8]) -> usize {
        if take(&mut self.is_escaped) {
            return 1;
        }
        let end = memchr::memchr2(b'"', b'\\', bytes);
        append(&mut self.string, &bytes[..end.unwrap_or(bytes.len())], MAX_KEY_BYTES);
        let Some(end) = end else { return bytes.len() };
        if bytes[end] == b'\\' {
            self.is_escaped = true;
            // So that a key with an escape in it is none of ours.
            append(&mut self.string, b"\\", MAX_KEY_BYTES);
        } else {
            self.is_in_string = false;
        }
        end + 1
    }

    fn punctuation(&mut self, byte: u8, found: &mut impl FnMut(Field, &[u8])) {
        if matches!(byte, b',' | b'}')
            && let Some((field, _)) = self.field.take_if(|(_, depth)| *depth == self.depth)
        {
            found(field, self.value.trim_ascii());
            self.value.clear();
        }
        match byte {
            b'{' | b'[' => {
                if self.depth == 0 {
                    self.top = if byte == b'[' { 2 } else { 1 };
                }
                self.depth += 1;
            }
            _ if self.depth == 0 => {}
            b'}' | b']' => self.depth -= 1,
            b'"' => {
                self.is_in_string = true;
                self.string.clear();
            }
            b':' if self.field.is_none() => self.field = self.key().map(|field| (field, self.depth)),
            _ => {}
        }
    }

    fn key(&mut self) -> Option<Field> {
        let is_top = self.depth == self.top;
        if is_top {
            self.is_in_wrapper = matches!(&self.string[..], b"message" | b"response");
        } else if !(self.is_in_wrapper && self.depth == self.top + 1) {
            return None;
        }
        match &self.string[..] {
            b"usage" | b"usageMetadata" => Some(if is_top { Field::Usage } else { Field::WrappedUsage }),
            b"service_tier" => Some(Field::ServiceTier),
            b"type" if is_top => Some(Field::Type),
            b"error" if is_top => Some(Field::Error),
            b"choices" if is_top => Some(Field::Choices),
            _ => None,
        }
    }
}

fn append(buffer: &mut Vec<u8>, bytes: &[u8], limit: usize) {
    buffer.extend_from_slice(&bytes[..bytes.len().min(limit.saturating_sub(buffer.len()))]);
}
