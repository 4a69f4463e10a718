//! ProtoJSON's ways: `null` and `""` mean absent, and an enum is a name or a number.

use std::fmt::Display;
use std::str::FromStr;

use serde::de::Error;
use serde::{Deserialize, Deserializer, Serializer};

pub fn is_default<T: Default + PartialEq>(value: &T) -> bool {
    *value == T::default()
}

pub fn or_default<'de, D: Deserializer<'de>, T: Default + Deserialize<'de>>(from: D) -> Result<T, D::Error> {
    Option::deserialize(from).map(Option::unwrap_or_default)
}

pub fn non_empty<'de, D: Deserializer<'de>>(from: D) -> Result<Option<String>, D::Error> {
    Option::<String>::deserialize(from).map(|text| text.filter(|text| !text.is_empty()))
}

/// A number or a truth value, which may come in quotes. From a query string it always does.
pub fn scalar<'de, D, T>(from: D) -> Result<Option<T>, D::Error>
where
    D: Deserializer<'de>,
    T: FromStr<Err: Display>,
{
    text(from)?
        .map(|text| text.parse().map_err(|why| D::Error::custom(format!("`{text}`: {why}"))))
        .transpose()
}

/// One of `values`, which are numbered from 1. Number 0 is called `unspecified`, and is `None`.
pub fn enumeration<'de, D: Deserializer<'de>, T: Copy>(
    from: D,
    unspecified: &str,
    values: &[(&str, T)],
) -> Result<Option<T>, D::Error> {
    let Some(text) = text(from)?.filter(|text| text != unspecified && text != "0") else { return Ok(None) };
    let found =
        values.iter().zip(1..).find(|((name, _), number)| *name == text || text.parse() == Ok(*number));
    found.map(|((_, value), _)| Some(*value)).ok_or_else(|| {
        let names: Vec<_> = values.iter().map(|(name, _)| *name).collect();
        D::Error::custom(format!("`{text}` is not one of {}", names.join(", ")))
    })
}

fn text<'de, D: Deserializer<'de>>(from: D) -> Result<Option<String>, D::Error> {
    Ok(match serde_json::Value::deserialize(from)? {
        serde_json::Value::Null => None,
        serde_json::Value::String(text) => Some(text).filter(|text| !text.is_empty()),
        other => Some(other.to_string()),
    })
}

/// A task's state.
pub mod state {
    use proxenos_proto::wire::State;

    use super::*;

    const NAMES: [(&str, State); 8] = [
        ("TASK_STATE_SUBMITTED", State::Submitted),
        ("TASK_STATE_WORKING", State::Working),
        ("TASK_STATE_COMPLETED", State::Completed),
        ("TASK_STATE_FAILED", State::Failed),
        ("TASK_STATE_CANCELED", State::Canceled),
        ("TASK_STATE_INPUT_REQUIRED", State::InputRequired),
        ("TASK_STATE_REJECTED", State::Rejected),
        ("TASK_STATE_AUTH_REQUIRED", State::AuthRequired),
    ];
    const UNSPECIFIED: &str = "TASK_STATE_UNSPECIFIED";

    pub fn serialize<S: Serializer>(state: &State, to: S) -> Result<S::Ok, S::Error> {
        to.serialize_str(NAMES.iter().find(|(_, each)| each == state).map_or(UNSPECIFIED, |(name, _)| name))
    }

    pub fn deserialize<'de, D: Deserializer<'de>>(from: D) -> Result<State, D::Error> {
        optional(from)?.ok_or_else(|| D::Error::custom("a status has no state"))
    }

    pub fn optional<'de, D: Deserializer<'de>>(from: D) -> Result<Option<State>, D::Error> {
        enumeration(from, UNSPECIFIED, &NAMES)
    }
}

/// Bytes: written as padded base64, and read in either alphabet, padded or not.
pub mod bytes {
    use data_encoding::{BASE64, BASE64_NOPAD, BASE64URL_NOPAD};

    use super::*;

    pub fn serialize<S: Serializer>(bytes: &Option<Vec<u8>>, to: S) -> Result<S::Ok, S::Error> {
        to.serialize_str(&BASE64.encode(bytes.as_deref().unwrap_or_default()))
    }

    pub fn deserialize<'de, D: Deserializer<'de>>(from: D) -> Result<Option<Vec<u8>>, D::Error> {
        let decode = |text: String| {
            let text = text.trim_end_matches('=').as_bytes();
            BASE64_NOPAD.decode(text).or_else(|_| BASE64URL_NOPAD.decode(text))
        };
        let bytes = Option::deserialize(from)?.map(decode).transpose();
        bytes.map_err(|_| D::Error::custom("a part's bytes are not base64"))
    }
}
