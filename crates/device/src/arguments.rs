//! What a caller sends: nothing or `{}` to read, and a value, bare or as `{"value": ...}`, to write.

use proxenos_proto::{Reason, Result, present};
use serde::Deserialize;
use serde_json::value::RawValue;

/// Any other key is refused, since a caller who names a register or a topic expects it to count.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Arguments {
    #[serde(default, deserialize_with = "present")]
    value: Option<Box<RawValue>>,
}

/// The value to write, if there is one.
pub fn value(arguments: &str) -> Result<Option<String>> {
    let text = trimmed(arguments);
    let unusable = || {
        Reason::ValueRefused.error(
            r#"the arguments must be {} to read, or {"value": ...} with a number, a string, true or false"#,
        )
    };
    match text.as_bytes().first() {
        None => Ok(None),
        Some(b'{') => {
            let Arguments { value } = serde_json::from_str(text).map_err(|_| unusable())?;
            value.map(|value| scalar(value.get()).ok_or_else(unusable)).transpose()
        }
        Some(_) => scalar(text).map(Some).ok_or_else(unusable),
    }
}

/// Whether `arguments` are a value with no object around it.
pub fn is_bare(arguments: &str) -> bool {
    trimmed(arguments).chars().next().is_some_and(|first| first != '{')
}

/// Without a byte-order mark and white space around it.
pub fn trimmed(text: &str) -> &str {
    text.trim_start_matches('\u{feff}').trim()
}

/// A JSON string without its quotes, or other text as it is, unless that is `null`, a list or an object.
pub fn scalar(json: &str) -> Option<String> {
    match json.as_bytes().first()? {
        b'"' => serde_json::from_str(json).ok(),
        b'{' | b'[' => None,
        _ => (json != "null").then(|| json.into()),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_task_reads_writes_or_is_refused() {
        for read in ["", " \r\n", "{}", "\u{feff}{ }"] {
            assert_eq!(value(read), Ok(None));
        }
        for write in ["1.50", "\u{feff}1.50\r\n", r#""1.50""#, r#"{"value": 1.50 }"#, r#"{"value":"1.50"}"#] {
            assert_eq!(value(write), Ok(Some("1.50".into())));
        }
        let objects = [r#"{"value":null}"#, r#"{"value":[1]}"#, r#"{"value":1,"value":2}"#, r#"{"valeu":1}"#];
        for bad in objects.into_iter().chain(["null", "[1]", "{", "\"open"]) {
            assert_eq!(value(bad).unwrap_err().reason, Reason::ValueRefused, "{bad}");
        }
    }
}
