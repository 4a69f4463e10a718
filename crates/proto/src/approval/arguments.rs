//! A call's arguments, read once for the digest, the screen and the conditions, so that all three agree.

use std::collections::BTreeMap;

use serde_json::value::RawValue;

use crate::{Because, Reason, Result};

const MAX_DEPTH: usize = 64;
const MAX_VALUES: usize = 250_000;

/// JSON with its numbers as they were written, which `serde_json::Value` would round.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Json<'a> {
    /// A number, `true`, `false` or `null`.
    Literal(&'a str),
    /// A string, unescaped.
    Text(String),
    /// An array.
    List(Vec<Json<'a>>),
    /// An object, in the order of its keys' bytes.
    Object(BTreeMap<String, Json<'a>>),
}

/// Walks text that serde has already found to be well formed.
struct Reader<'a> {
    rest: &'a str,
    values: usize,
}

impl<'a> Json<'a> {
    /// Reads arguments. Absent ones are `{}`. What two parsers could read differently is refused.
    pub fn arguments(raw: Option<&'a RawValue>) -> Result<Json<'a>> {
        Reader { rest: raw.map_or("{}", RawValue::get), values: 0 }.value(0)
    }

    /// Constle's canonical form: no white space, sorted keys, and strings as Go writes them.
    pub fn canonical(&self) -> String {
        let mut text = String::new();
        self.write(&mut text, None);
        text
    }

    /// The same with a value on each line. It is not yet escaped for a terminal.
    pub fn indented(&self) -> String {
        let mut text = String::new();
        self.write(&mut text, Some(0));
        text
    }

    fn write(&self, out: &mut String, depth: Option<usize>) {
        match self {
            Json::Literal(text) => out.push_str(text),
            Json::Text(text) => out.push_str(&quote(text)),
            Json::List(items) => write_members(out, depth, ['[', ']'], items.iter().map(|item| (None, item))),
            Json::Object(members) => {
                write_members(out, depth, ['{', '}'], members.iter().map(|(key, value)| (Some(key), value)));
            }
        }
    }
}

impl<'a> Reader<'a> {
    fn value(&mut self, depth: usize) -> Result<Json<'a>> {
        self.values += 1;
        if depth > MAX_DEPTH || self.values > MAX_VALUES {
            let message = format!("the arguments have over {MAX_VALUES} values or {MAX_DEPTH} levels");
            return Err(Reason::RequestTooLarge.error(message));
        }
        if self.take('[') {
            let mut items = Vec::new();
            while !self.take(']') {
                items.push(self.value(depth + 1)?);
            }
            Ok(Json::List(items))
        } else if self.take('{') {
            let mut members = BTreeMap::new();
            while !self.take('}') {
                if members.insert(self.text()?, self.value(depth + 1)?).is_some() {
                    return Err(Reason::RequestMalformed.error("the arguments repeat a key"));
                }
            }
            Ok(Json::Object(members))
        } else if self.rest.starts_with('"') {
            self.text().map(Json::Text)
        } else {
            let end = self.rest.find(|c| is_filler(c) || c == ']' || c == '}');
            let literal;
            (literal, self.rest) = self.rest.split_at(end.unwrap_or(self.rest.len()));
            Ok(Json::Literal(literal))
        }
    }

    /// Fails on half a surrogate pair, which one parser drops, another replaces and a third keeps.
    fn text(&mut self) -> Result<String> {
        let mut strings = serde_json::Deserializer::from_str(self.rest).into_iter();
        let text = strings.next().ok_or(Reason::RequestMalformed)?;
        let text = text.because(Reason::RequestMalformed, "a string in the arguments is not Unicode")?;
        self.rest = &self.rest[strings.byte_offset()..];
        Ok(text)
    }

    fn take(&mut self, bracket: char) -> bool {
        self.rest = self.rest.trim_start_matches(is_filler);
        self.rest.strip_prefix(bracket).map(|rest| self.rest = rest).is_some()
    }
}

/// A JSON string. Go escapes the two line separators as well.
pub(super) fn quote(text: &str) -> String {
    serde_json::Value::from(text).to_string().replace('\u{2028}', r"\u2028").replace('\u{2029}', r"\u2029")
}

fn is_filler(c: char) -> bool {
    matches!(c, ',' | ':' | ' ' | '\t' | '\r' | '\n')
}

fn write_members<'a>(
    out: &mut String,
    depth: Option<usize>,
    [open, close]: [char; 2],
    members: impl ExactSizeIterator<Item = (Option<&'a String>, &'a Json<'a>)>,
) {
    let new_line = |out: &mut String, depth: Option<usize>| {
        out.extend(depth.map(|depth| format!("\n{}", "  ".repeat(depth))));
    };
    let (inner, is_empty) = (depth.map(|depth| depth + 1), members.len() == 0);
    out.push(open);
    for (index, (key, value)) in members.enumerate() {
        out.extend((index > 0).then_some(','));
        new_line(out, inner);
        out.extend(key.map(|key| quote(key) + if depth.is_some() { ": " } else { ":" }));
        value.write(out, inner);
    }
    new_line(out, depth.filter(|_| !is_empty));
    out.push(close);
}

#[cfg(test)]
mod tests {
    use super::*;

    fn canonical(text: &str) -> Result<String, Reason> {
        let raw: &RawValue = serde_json::from_str(text).unwrap();
        Json::arguments(Some(raw)).map(|json| json.canonical()).map_err(|error| error.reason)
    }

    #[test]
    fn keys_are_sorted_numbers_kept_and_strings_written_anew() {
        let text =
            r#"{ "é" : [ 1.50 , 1e999, -0, {"b":null,"B":[ ]} ], "\u007a": "\u003c\/\u2028\u001B,]" }"#;
        let expected = r#"{"z":"</\u2028\u001b,]","é":[1.50,1e999,-0,{"B":[],"b":null}]}"#;
        assert_eq!(canonical(text).unwrap(), expected);
        assert_eq!(Json::arguments(None).unwrap().canonical(), "{}");
    }

    #[test]
    fn the_indented_form_has_a_value_on_each_line() {
        let raw: &RawValue = serde_json::from_str(r#"{"b":[1,{}],"a":"x\ny"}"#).unwrap();
        let expected = "{\n  \"a\": \"x\\ny\",\n  \"b\": [\n    1,\n    {}\n  ]\n}";
        assert_eq!(Json::arguments(Some(raw)).unwrap().indented(), expected);
    }

    #[test]
    fn ambiguous_and_endless_arguments_are_refused() {
        assert_eq!(canonical(r#"{"a":1,"\u0061":2}"#), Err(Reason::RequestMalformed));
        assert_eq!(canonical(r#"["\ud800"]"#), Err(Reason::RequestMalformed));
        assert_eq!(canonical(&("[".repeat(100) + &"]".repeat(100))), Err(Reason::RequestTooLarge));
        assert_eq!(canonical(&format!("[{}0]", "0,".repeat(MAX_VALUES))), Err(Reason::RequestTooLarge));
    }
}
