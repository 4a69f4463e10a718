//! Setting and removing one key of a JSON or TOML text, and touching no other byte.
//!
//! The libraries parse, and say where things are. The text is then spliced and not printed anew,
//! because their printers change line endings, the order of dotted keys, or a one-line object.

mod braces;
mod json;
mod toml;

use std::ops::Range;

use serde_json::Value;

const BOM: char = '\u{feff}';

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Syntax {
    Json { comments: bool, trailing_commas: bool },
    Toml,
}

/// What a key is to hold.
#[derive(Clone)]
pub enum Field {
    Exactly(Value),
    /// A number that the user may have raised.
    AtLeast(u64),
    /// These keys, beside any others.
    Table(Vec<(&'static str, Field)>),
}

/// Why a text cannot be read or edited.
pub struct Fault {
    pub line: usize,
    pub cause: String,
}

/// A text that parses.
#[derive(Clone)]
pub struct Document {
    syntax: Syntax,
    has_bom: bool,
    text: String,
    root: Node,
}

/// A key and its value.
#[derive(Clone)]
struct Node {
    key: String,
    /// Where the key starts.
    start: usize,
    /// The value, or a TOML table's header.
    span: Range<usize>,
    shape: Shape,
    members: Vec<Node>,
}

#[derive(Clone, PartialEq)]
enum Shape {
    /// Anything but a table.
    Leaf(Value),
    Braces,
    /// A TOML table under a `[header]`.
    Section,
    /// A table with no text of its own: the `a` of `a.b`, or a JSON text without a value.
    Implied,
}

/// A part of the text, and what takes its place.
type Splice = (Range<usize>, String);

impl Document {
    pub fn parse(syntax: Syntax, mut text: String) -> Result<Document, Fault> {
        let has_bom = text.starts_with(BOM);
        if has_bom {
            text.remove(0);
        }
        let root = match syntax {
            Syntax::Json { comments, trailing_commas } => json::parse(&text, comments, trailing_commas)?,
            Syntax::Toml => toml::parse(&text)?,
        };
        Ok(Document { syntax, has_bom, text, root })
    }

    pub fn into_text(self) -> String {
        if self.has_bom { format!("{BOM}{}", self.text) } else { self.text }
    }

    pub fn value(&self) -> Value {
        self.root.value()
    }

    /// The line and the value of the key at `path`.
    pub fn get(&self, path: &[&str]) -> Result<Option<(usize, Value)>, Fault> {
        let (node, depth) = self.descend(path)?;
        Ok((depth == path.len()).then(|| (line_number(&self.text, node.start), node.value())))
    }

    /// Changes what differs from `field` at `path`, and adds what is missing.
    pub fn set(self, path: &[&'static str], field: &Field) -> Result<Document, Fault> {
        let (node, depth) = self.descend(path)?;
        if let Some((key, below)) = path[depth..].split_first() {
            let nested = below.iter().rfold(field.clone(), |inner, key| Field::Table(vec![(key, inner)]));
            let splices = match self.syntax {
                Syntax::Json { .. } => json::insert(&self.text, &self.root, node, key, &nested),
                Syntax::Toml => toml::insert(&self.text, node, &path[..depth], key, &nested),
            };
            return self.spliced(splices, path, true);
        }
        let text = match (field, &node.shape) {
            (Field::Exactly(wanted), Shape::Leaf(value)) if value == wanted => return Ok(self),
            (Field::AtLeast(least), Shape::Leaf(value)) if value.as_f64() >= Some(*least as f64) => {
                return Ok(self);
            }
            (Field::Table(fields), _) => {
                let set = |document: Document, (key, field): &(_, _)| {
                    document.set(&[path, &[*key]].concat(), field)
                };
                return fields.iter().try_fold(self, set);
            }
            _ => field.on_one_line(self.syntax),
        };
        self.spliced(vec![(node.span.clone(), text)], path, true)
    }

    /// Removes the key at `path`, and a JSON object that held nothing else.
    pub fn remove(self, path: &[&str]) -> Result<Document, Fault> {
        let (node, depth) = self.descend(path)?;
        let Some((_, above)) = path.split_last().filter(|_| depth == path.len()) else { return Ok(self) };
        let (parent, _) = self.descend(above)?;
        let splices = match parent.shape {
            Shape::Braces => braces::remove(&self.text, parent, node),
            _ => toml::remove(&self.text, node),
        };
        let edited = self.spliced(splices, path, false)?;
        let is_emptied =
            edited.syntax != Syntax::Toml && &edited.text[edited.descend(above)?.0.span.clone()] == "{}";
        if is_emptied { edited.remove(above) } else { Ok(edited) }
    }

    /// The fault of an edit at `path` that did not come out as meant.
    pub fn too_unusual(&self, path: &[&str]) -> Fault {
        let place = self.descend(path).map_or(0, |(node, _)| node.start);
        Fault::at(&self.text, place, format!("`{}` cannot be edited safely in this layout", path.join(".")))
    }

    /// The last node that exists on `path`, and how many keys lead to it.
    fn descend(&self, path: &[&str]) -> Result<(&Node, usize), Fault> {
        let mut node = &self.root;
        for (depth, key) in path.iter().enumerate() {
            if let Shape::Leaf(_) = node.shape {
                let name = if depth == 0 { "the file".into() } else { format!("`{}`", node.key) };
                let table = if self.syntax == Syntax::Toml { "a table" } else { "an object" };
                return Err(Fault::at(&self.text, node.start, format!("{name} is not {table}")));
            }
            let mut named = node.members.iter().filter(|member| member.key == *key);
            match (named.next(), named.next()) {
                (None, _) => return Ok((node, depth)),
                (Some(only), None) => node = only,
                (_, Some(second)) => {
                    return Err(Fault::at(&self.text, second.start, format!("`{key}` is given twice")));
                }
            }
        }
        Ok((node, path.len()))
    }

    /// Applies `splices`, after which the text must parse, and have `path` or not.
    fn spliced(&self, mut splices: Vec<Splice>, path: &[&str], has_path: bool) -> Result<Document, Fault> {
        let is_crlf = self.text.split_once('\n').is_some_and(|(line, _)| line.ends_with('\r'));
        splices.sort_by_key(|(place, _)| place.start);
        let (mut text, mut done) = (String::new(), 0);
        for (place, new) in splices {
            text += &self.text[done..place.start.max(done)];
            text += &if is_crlf { new.replace('\n', "\r\n") } else { new };
            done = place.end.max(done);
        }
        text += &self.text[done..];
        let is_as_meant = |edited: &Document| edited.get(path).is_ok_and(|found| found.is_some() == has_path);
        let edited = Document::parse(self.syntax, text).ok().filter(is_as_meant);
        Ok(Document { has_bom: self.has_bom, ..edited.ok_or_else(|| self.too_unusual(path))? })
    }
}

impl Node {
    fn value(&self) -> Value {
        match &self.shape {
            Shape::Leaf(value) => value.clone(),
            _ => self.members.iter().map(|member| (member.key.clone(), member.value())).collect(),
        }
    }
}

impl Field {
    fn on_one_line(&self, syntax: Syntax) -> String {
        // A JSON string is a TOML string too, once this one more character is escaped.
        let scalar = |value: &Value| value.to_string().replace('\x7f', "\\u007f");
        match self {
            Field::Exactly(Value::Array(items)) => {
                format!("[{}]", items.iter().map(scalar).collect::<Vec<_>>().join(", "))
            }
            Field::Exactly(value) => scalar(value),
            Field::AtLeast(number) => number.to_string(),
            Field::Table(fields) => {
                let members: Vec<_> =
                    fields.iter().map(|(key, field)| field.as_member(key, syntax)).collect();
                format!("{{ {} }}", members.join(", "))
            }
        }
    }

    fn as_member(&self, key: &str, syntax: Syntax) -> String {
        match syntax {
            Syntax::Json { .. } => format!("\"{key}\": {}", self.on_one_line(syntax)),
            Syntax::Toml => format!("{key} = {}", self.on_one_line(syntax)),
        }
    }
}

impl Fault {
    fn at(text: &str, place: usize, cause: String) -> Fault {
        Fault { line: line_number(text, place), cause }
    }
}

fn line_number(text: &str, place: usize) -> usize {
    1 + text.bytes().take(place).filter(|byte| *byte == b'\n').count()
}

fn line_start(text: &str, place: usize) -> usize {
    text[..place].rfind('\n').map_or(0, |newline| newline + 1)
}

/// Where the line of `place` ends, before its line break.
fn line_end(text: &str, place: usize) -> usize {
    place + text[place..].lines().next().unwrap_or_default().len()
}

/// The white space before `place`, if its line has nothing else there.
fn indentation(text: &str, place: usize) -> Option<&str> {
    Some(&text[line_start(text, place)..place]).filter(|before| before.trim().is_empty())
}
