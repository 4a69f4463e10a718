//! Single values, each parsed from its source text, whether or not that was quoted.

use std::str::FromStr;
use std::time::Duration;

use proxenos_proto::host::{Host, Target};
use proxenos_proto::key::DidKey;
use proxenos_proto::money::Usd;
use proxenos_proto::name::Name;
use proxenos_proto::text::Invalid;
use schemars::{Schema, SchemaGenerator, json_schema};

use super::gates::Channel;
use super::section::closest;
use super::shape::{Reader, Shape};
use super::{Capability, Kind};
use crate::address::WEB_PORTS;
use crate::device::{Broker, Format, Number, WordOrder};
use crate::yaml::{Node, Value};
use crate::{
    Address, Dialect, Header, HostRule, InboundPolicy, Isolation, Listen, Method, OnTimeout, PathPattern,
    Provider, Publish, Url, VariableName,
};

/// A whole number. Its range depends on the field and the dialect, so it is checked later.
pub(crate) struct Integer(pub i64);

/// The name of a server, peer or skill.
pub(crate) struct Id(pub String);

/// A duration with a unit, such as `15m`, or `0`.
pub(crate) struct Period(pub Duration);

/// Makes shapes of types that parse from text, given the JSON types for editors and a hint.
macro_rules! scalars {
    ($($type:ty: $json:tt, $hint:literal;)+) => {$(
        impl Shape for $type {
            fn read(node: &Node, reader: &mut Reader) -> Option<Self> {
                text(node, reader)?.parse().map_or_else(|why| reader.fail(node.place, format!("{why}"), $hint), Some)
            }

            fn schema(_: &mut SchemaGenerator) -> Schema {
                json_schema!({ "type": $json })
            }
        }
    )+};
}

scalars! {
    String: ["string", "number", "boolean"], "Quote the text.";
    Integer: "integer", "Write digits only. The key's name gives the unit.";
    Usd: ["string", "number"], "Write dollars with no sign or symbol, such as 0.50.";
    Name: "string", "Choose a short name, such as `reviewer`.";
    Id: "string", "Choose a short name, such as `web-search`.";
    Period: ["string", "integer"], "Write it like 90s, 15m, 2h or 7d.";
    DidKey: "string", "Copy the whole key from its owner.";
    VariableName: "string", "Write the variable's name, such as GITHUB_TOKEN, with no `$`.";
    Header: "string", "Write the name alone, such as X-Api-Key.";
    Method: "string", "Write it like GET. Leave `methods` out to allow any.";
    PathPattern: "string", "Write it like /repos/acme/** or /v1/*/status.";
    Target: "string", "Write HOST:PORT, such as 127.0.0.1:8443.";
    Listen: "string", "Write HOST:PORT, or :PORT for every address.";
    Publish: ["integer", "string"], "Write PORT or HOST_PORT:PORT.";
    Address: "string", "Write it like unix:///run/app.sock or http://127.0.0.1:8080/path.";
    Number: "number", "Write it like 20, -5 or 0.1.";
    Broker: "string", "Write it like mqtt://127.0.0.1:1883 or mqtts://broker.example.";
    Url: "string", "Write it like https://example.com/path.";
}

/// Makes shapes of the enums that `words!` defines.
macro_rules! choices {
    ($($type:ty),+) => {$(
        impl Shape for $type {
            fn read(node: &Node, reader: &mut Reader) -> Option<Self> {
                let text = text(node, reader)?;
                text.parse().map_or_else(|Invalid(why)| reader.fail(node.place, why, word_hint(text, Self::WORDS)), Some)
            }

            fn schema(_: &mut SchemaGenerator) -> Schema {
                json_schema!({ "enum": Self::WORDS })
            }
        }
    )+};
}

choices!(
    Capability,
    Channel,
    Dialect,
    Format,
    InboundPolicy,
    Isolation,
    Kind,
    OnTimeout,
    Provider,
    WordOrder
);

/// What to say about `typed`, which is not among `words`.
pub(crate) fn word_hint(typed: &str, words: &[&str]) -> String {
    match closest(typed, words.iter().copied()) {
        Some(word) => format!("Did you mean `{word}`?"),
        None => format!("Write `{}`.", words.join("` or `")),
    }
}

pub(super) fn text<'a>(node: &'a Node, reader: &mut Reader) -> Option<&'a str> {
    match &node.value {
        Value::Text(text) => Some(text),
        _ => {
            reader.mismatch(node, "a single value", "Quote a value that has `: `, or starts with `[` or `{`.")
        }
    }
}

impl Shape for bool {
    fn read(node: &Node, reader: &mut Reader) -> Option<Self> {
        let text = text(node, reader)?;
        match text.to_ascii_lowercase().as_str() {
            "true" | "yes" | "y" | "on" => Some(true),
            "false" | "no" | "n" | "off" => Some(false),
            _ => reader.fail(
                node.place,
                format!("`{text}` is neither true nor false"),
                "Write `true` or `false`.",
            ),
        }
    }

    fn schema(_: &mut SchemaGenerator) -> Schema {
        json_schema!({ "type": "boolean" })
    }
}

impl Shape for HostRule {
    fn read(node: &Node, reader: &mut Reader) -> Option<Self> {
        let text = text(node, reader)?;
        let rule: HostRule = match text.parse() {
            Ok(rule) => rule,
            Err(Invalid(why)) => {
                return reader.fail(node.place, why, "Write a host like api.example.com or .example.com.");
            }
        };
        let beyond_constle = match &rule {
            _ if reader.dialect == Dialect::Proxenos => return Some(rule),
            HostRule { port: Some(port), .. } if !WEB_PORTS.contains(port) => "a port other than 80 and 443",
            HostRule { host: Host::Ip(ip), .. } if ip.is_ipv6() => "an IPv6 address",
            _ if text.contains('*') => "`*` (a leading dot covers subdomains)",
            _ => return Some(rule),
        };
        let hint = format!("Change the entry, or use `apiVersion: {}`.", Dialect::Proxenos);
        reader.fail(node.place, format!("`{text}`: a Constle file cannot list {beyond_constle}"), hint)
    }

    fn schema(_: &mut SchemaGenerator) -> Schema {
        json_schema!({ "type": "string" })
    }
}

impl FromStr for Integer {
    type Err = Invalid;

    fn from_str(text: &str) -> Result<Self, Invalid> {
        let invalid = |why: &str| Err(Invalid(format!("`{text}` {why}")));
        let number = text.replace('_', "");
        let digits = number.strip_prefix(['-', '+']).unwrap_or(&number);
        if digits.is_empty() || !digits.bytes().all(|b| b.is_ascii_digit()) {
            return invalid("is not a whole number");
        }
        if digits.len() > 1 && digits.starts_with('0') {
            return invalid("has a leading zero, which some YAML readers take for octal");
        }
        number.parse().map(Integer).or_else(|_| invalid("is too large"))
    }
}

impl FromStr for Id {
    type Err = Invalid;

    fn from_str(text: &str) -> Result<Self, Invalid> {
        if text.is_empty() || !text.bytes().all(|b| matches!(b, b'a'..=b'z' | b'0'..=b'9' | b'_' | b'-')) {
            return Err(Invalid(format!(
                "`{text}` is not an id: use lower-case letters, digits, `_` and `-`"
            )));
        }
        Ok(Id(text.into()))
    }
}

impl FromStr for Period {
    type Err = Invalid;

    fn from_str(text: &str) -> Result<Self, Invalid> {
        if text == "0" {
            return Ok(Period(Duration::ZERO));
        }
        // Any `u16` of days can be added to a clock.
        let in_unit = |(unit, seconds): (char, u64)| {
            let count: u16 = text.strip_suffix(unit)?.parse().ok()?;
            Some(Period(Duration::from_secs(u64::from(count) * seconds)))
        };
        let period = [('s', 1), ('m', 60), ('h', 3600), ('d', 86_400)].into_iter().find_map(in_unit);
        period.ok_or_else(|| Invalid(format!("`{text}` is not a number up to 65535 with a unit")))
    }
}
