//! What a server says, on its way to the agent: read, with tools filtered and the token taken out.

use bytes::Bytes;
use proxenos_net::sse::Event;
use proxenos_proto::money::Usd;
use proxenos_proto::{Reason, Result};

use crate::json::{Json, quoted};
use crate::message::Id;
use crate::{ToolGate, bill};

/// Bytes that the agent may see.
pub struct Passed {
    pub bytes: Bytes,
    /// Set if they are a response, and not a notification or a request.
    pub answer: Option<Answer>,
}

pub struct Answer {
    pub id: Option<Id>,
    /// What a call that got this answer cost, if that is known.
    pub cost: Result<Option<Usd>>,
    pub lists_tools: bool,
}

impl ToolGate {
    /// A body that is all there. One that need not be a message, such as an error page, may be anything.
    pub(crate) fn pass_whole(&self, bytes: Bytes, must_be_message: bool) -> Result<Passed> {
        let (changed, answer) = self.read(&bytes, must_be_message)?;
        let bytes = changed.map_or(Ok(bytes), |text| self.memory.keep(text))?;
        Ok(Passed { bytes: self.redacted(bytes)?, answer })
    }

    pub(crate) fn pass_event(&self, bytes: Bytes) -> Result<Passed> {
        let data = Event(&bytes).data();
        let (changed, answer) = self.read(&data, data.contains(&b'{'))?;
        let changed = changed.map(|data| self.memory.keep(with_data(Event(&bytes), &data)));
        Ok(Passed { bytes: self.redacted(changed.unwrap_or(Ok(bytes))?)?, answer })
    }

    /// Returns the message's new text, if it has to change.
    fn read(&self, bytes: &[u8], must_be_message: bool) -> Result<(Option<String>, Option<Answer>)> {
        let is_checked = self.catalog.is_filtered() || self.pricing.is_some();
        let invalid = |fault: &str| Reason::ResponseInvalid.error(format!("the server's answer is {fault}"));
        let message = match Json::parse(bytes) {
            Ok(message) if message.is_object() => message,
            _ if must_be_message && is_checked => return Err(invalid("not one JSON object")),
            Ok(other) => return Ok((self.without_escaped_token(other), None)),
            Err(_) => return Ok((None, None)),
        };
        let [id, result, error] = match message.pick(["id", "result", "error"]) {
            Ok(fields) => fields,
            Err(fault) if is_checked => return Err(invalid(&format!("ambiguous: {fault}"))),
            Err(_) => [None; 3],
        };
        let edits = result.map_or(Ok(None), |result| self.filter_tools(result))?;
        let answer = result.or(error).map(|_| Answer {
            id: id.and_then(Id::read),
            cost: bill::cost(self.pricing.as_ref(), message, result),
            lists_tools: edits.is_some(),
        });
        let filtered = edits.filter(|edits| !edits.is_empty()).map(|edits| message.replacing(edits));
        let current = filtered.as_ref().map_or(Ok(message), |text| Json::parse(text.as_bytes()))?;
        Ok((self.without_escaped_token(current).or(filtered), answer))
    }

    fn filter_tools<'a>(&self, result: Json<'a>) -> Result<Option<Vec<(Json<'a>, String)>>> {
        let Some(listed) = self.catalog.read(result)? else { return Ok(None) };
        if listed.is_last_page {
            for rule in self.catalog.take_unmatched() {
                self.actions.notify(format!("the approval rule `{rule}` matches no tool of `{}`", self.id));
            }
        }
        Ok(Some(listed.edits))
    }

    /// JSON may write any character as `\u…`, and the redactor knows that only of signs.
    fn without_escaped_token(&self, message: Json) -> Option<String> {
        let redactor = self.redactor.as_ref()?;
        let escaped = message.strings().filter(|string| string.text().contains('\\'));
        let edits: Vec<_> = escaped
            .filter_map(|string| {
                let text = Bytes::from(string.string()?.into_owned());
                let masked = redactor.whole(text.clone());
                (masked != text).then(|| (string, quoted(&String::from_utf8_lossy(&masked))))
            })
            .collect();
        (!edits.is_empty()).then(|| message.replacing(edits))
    }

    fn redacted(&self, bytes: Bytes) -> Result<Bytes> {
        match self.redactor.as_ref().map(|redactor| redactor.whole(bytes.clone())) {
            Some(masked) if masked.as_ptr() != bytes.as_ptr() => self.memory.keep(masked),
            _ => Ok(bytes),
        }
    }
}

/// An event for a message that is on one line.
pub fn event_of(message: &str) -> String {
    format!("event: message\ndata: {message}\n\n")
}

fn with_data(event: Event, data: &str) -> Vec<u8> {
    let others = event.fields().filter(|(name, _)| *name != b"data");
    let fields = others.chain(data.lines().map(|line| (&b"data"[..], line.as_bytes())));
    let mut parts: Vec<&[u8]> = fields.flat_map(|(name, value)| [name, b": ", value, b"\n"]).collect();
    parts.push(b"\n");
    parts.concat()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn new_data_keeps_an_event_s_other_fields() {
        let event = Event(b"id: 7\r\ndata: old\r\nretry:5\r\n\r\n");
        assert_eq!(with_data(event, "{\n}"), b"id: 7\nretry: 5\ndata: {\ndata: }\n\n");
    }
}
