//! Bytes to a bounded tree of YAML nodes, each of which knows its place and keeps its source text.

use std::borrow::Cow;
use std::collections::{HashMap, HashSet};
use std::rc::Rc;

use granit_parser::{ErrorKind, Event, Marker, Parser, ScalarStyle, ScanError, StrInput, Tag};

use crate::MAX_BYTES;
use crate::problem::{Place, Problem};

const MAX_DEPTH: usize = 32;
/// Counted with aliases expanded, so that whoever walks the tree does bounded work.
const MAX_VALUES: usize = 20_000;
/// A long text counts as one more value for each so many bytes.
const BYTES_PER_VALUE: usize = 128;

/// A value and where it is written. Aliases share their anchor's content.
#[derive(Debug, Clone)]
pub(crate) struct Node {
    pub place: Place,
    pub value: Value,
}

/// Scalars stay text: only the field that takes one knows whether `0.50` is money or a version.
#[derive(Debug, Clone)]
pub(crate) enum Value {
    Null,
    Text(Rc<str>),
    List(Rc<[Node]>),
    /// With distinct keys, and merge keys resolved.
    Map(Rc<[Entry]>),
}

/// A key, its place, and its value.
#[derive(Debug, Clone)]
pub(crate) struct Entry {
    pub key: Rc<str>,
    pub place: Place,
    pub node: Node,
}

/// Decodes UTF-8, or UTF-16 that starts with a byte order mark.
pub(crate) fn decode(bytes: &[u8]) -> Result<Cow<'_, str>, Problem> {
    const RESAVE: &str = "Save the file as UTF-8.";
    if bytes.len() > MAX_BYTES {
        return Err(Problem::at(
            Place::START,
            "the file is larger than 1 MiB",
            "Check that this is the Agentfile.",
        ));
    }
    let utf16 = |bytes: &[u8], unit: fn([u8; 2]) -> u16| {
        let (pairs, odd) = bytes.as_chunks();
        let text: Result<String, _> = char::decode_utf16(pairs.iter().copied().map(unit)).collect();
        let text = text.ok().filter(|_| odd.is_empty());
        text.ok_or_else(|| Problem::at(Place::START, "the file is damaged UTF-16", RESAVE))
    };
    let text: Cow<str> = match bytes {
        [0xff, 0xfe, rest @ ..] => utf16(rest, u16::from_le_bytes)?.into(),
        [0xfe, 0xff, rest @ ..] => utf16(rest, u16::from_be_bytes)?.into(),
        [0xef, 0xbb, 0xbf, rest @ ..] | rest => str::from_utf8(rest).map(Cow::from).map_err(|error| {
            let valid = String::from_utf8_lossy(&rest[..error.valid_up_to()]);
            Problem::at(end_of(&valid), "the file is not UTF-8 text", RESAVE)
        })?,
    };
    // The scanner would take a NUL for the end of the file, and drop the rest.
    match text.find('\0') {
        Some(nul) => Err(Problem::at(end_of(&text[..nul]), "the file has a NUL byte", RESAVE)),
        None => Ok(text),
    }
}

/// Parses the one document. An empty file gives null.
pub(crate) fn load(text: &str) -> Result<Node, Problem> {
    let mut loader = Loader { text, events: Parser::new_from_str(text), anchors: HashMap::new(), values: 0 };
    let mut root = None;
    loop {
        match loader.next()? {
            (Event::StreamEnd { .. }, _) => {
                return Ok(root.unwrap_or(Node { place: Place::START, value: Value::Null }));
            }
            (Event::DocumentStart { .. }, place) if root.is_some() => {
                return Err(Problem::at(
                    place,
                    "a second YAML document starts here",
                    "Keep one agent in each file.",
                ));
            }
            (event, place) if event.is_node() => root = Some(loader.node(event, place, 0)?),
            _ => {}
        }
    }
}

struct Loader<'a> {
    text: &'a str,
    events: Parser<'a, StrInput<'a>>,
    /// Each finished anchor, and how many values it expands to.
    anchors: HashMap<usize, (Value, usize)>,
    values: usize,
}

impl<'a> Loader<'a> {
    fn next(&mut self) -> Result<(Event<'a>, Place), Problem> {
        match self.events.next() {
            Some(Ok((event, span))) => Ok((event, place_of(&span.start))),
            Some(Err(error)) => Err(syntax_problem(&error, self.text)),
            None => Err(Problem::at(end_of(self.text), "the file ends early", "Check that it is complete.")),
        }
    }

    fn node(&mut self, event: Event<'a>, place: Place, depth: usize) -> Result<Node, Problem> {
        if depth > MAX_DEPTH {
            return Err(too_deep(place));
        }
        if event.tag().is_some_and(|tag| !is_harmless(tag)) {
            return Err(Problem::at(
                place,
                "YAML tags are not supported",
                "Quote a value that starts with `!`.",
            ));
        }
        let (anchor, before) = (event.anchor_id(), self.values);
        let (value, cost) = match event {
            Event::Alias { anchor_id, .. } => self.anchors.get(&anchor_id).cloned().ok_or_else(|| {
                Problem::at(place, "this alias is inside its own anchor", "Write the value out.")
            })?,
            Event::Scalar { value, .. } if value.contains('\0') => {
                return Err(Problem::at(place, "this text has a NUL character", "Remove the `\\0`."));
            }
            Event::Scalar { value, style, tag, .. } => {
                let is_null = matches!(style, ScalarStyle::Plain { .. })
                    && matches!(&*value, "" | "~" | "null" | "Null" | "NULL")
                    && !tag.is_some_and(|tag| tag.is_yaml_core_schema_tag("str"));
                let cost = 1 + value.len() / BYTES_PER_VALUE;
                (if is_null { Value::Null } else { Value::Text(value.into()) }, cost)
            }
            Event::SequenceStart { .. } => (Value::List(self.children(depth)?.into()), 1),
            _ => (Value::Map(entries(&self.children(depth)?)?.into()), 1),
        };
        self.values += cost;
        if self.values > MAX_VALUES {
            let message = format!("the file has more than {MAX_VALUES} values, with its aliases expanded");
            return Err(Problem::at(place, message, "Use fewer entries and aliases."));
        }
        if let Some(anchor) = anchor {
            self.anchors.insert(anchor, (value.clone(), self.values - before));
        }
        Ok(Node { place, value })
    }

    fn children(&mut self, depth: usize) -> Result<Vec<Node>, Problem> {
        let mut nodes = Vec::new();
        loop {
            match self.next()? {
                (Event::SequenceEnd { .. } | Event::MappingEnd { .. }, _) => return Ok(nodes),
                (event, place) if event.is_node() => nodes.push(self.node(event, place, depth + 1)?),
                _ => {}
            }
        }
    }
}

/// Pairs keys with values. A mapping's own keys win over merged ones, and earlier merges over later.
fn entries(nodes: &[Node]) -> Result<Vec<Entry>, Problem> {
    let (mut entries, mut seen, mut merged) = (Vec::new(), HashSet::new(), &[][..]);
    for [Node { place, value: key }, node] in nodes.as_chunks().0 {
        let Value::Text(key) = key else {
            return Err(Problem::at(
                *place,
                "a key must be text",
                "Quote the key, or a value that has `{` or `[`.",
            ));
        };
        if !seen.insert(key) {
            return Err(Problem::at(*place, format!("duplicate key `{key}`"), "Join the two into one."));
        }
        match (&**key, &node.value) {
            ("<<", Value::List(sources)) => merged = sources,
            ("<<", _) => merged = std::slice::from_ref(node),
            _ => entries.push(Entry { key: key.clone(), place: *place, node: node.clone() }),
        }
    }
    for source in merged {
        let Value::Map(inherited) = &source.value else {
            return Err(Problem::at(source.place, "`<<` merges only mappings", "Write `<<: *anchor`."));
        };
        entries.extend(inherited.iter().filter(|entry| seen.insert(&entry.key)).cloned());
    }
    Ok(entries)
}

/// Whether the tag leaves the text as it is written, unlike `!!binary` or an application's own.
fn is_harmless(tag: &Tag) -> bool {
    ["str", "int", "float", "bool", "null", "seq", "map"].iter().any(|name| tag.is_yaml_core_schema_tag(name))
}

fn syntax_problem(error: &ScanError, text: &str) -> Problem {
    let place = place_of(error.marker());
    if matches!(error.kind(), ErrorKind::RecursionLimitExceeded) {
        return too_deep(place);
    }
    let line = text.lines().nth(place.line - 1).unwrap_or_default();
    if line[..line.len() - line.trim_start().len()].contains('\t') {
        return Problem::at(place, "this line is indented with a tab", "Indent with spaces.");
    }
    let hint = match line.chars().nth(place.column - 1) {
        Some('*') => "YAML reads a leading `*` as an alias. Quote the value, as in \"*.example.com\".",
        _ => "Check the indentation, quotes and brackets on this line and the one before.",
    };
    Problem::at(place, format!("invalid YAML: {}", error.info()), hint)
}

fn too_deep(place: Place) -> Problem {
    Problem::at(
        place,
        format!("values are nested more than {MAX_DEPTH} deep"),
        "No field needs that many levels.",
    )
}

fn place_of(marker: &Marker) -> Place {
    Place { line: marker.line().max(1), column: marker.col() + 1 }
}

fn end_of(text: &str) -> Place {
    let last = text.rsplit('\n').next().unwrap_or_default();
    Place { line: text.matches('\n').count() + 1, column: last.chars().count() + 1 }
}
