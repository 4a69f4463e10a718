//! Mappings with fixed keys. One declaration gives the type, its reader and its schema.

use schemars::{Schema, SchemaGenerator, json_schema};

use super::shape::{Reader, Shape};
use crate::policy::Dialect;
use crate::problem::{MAX_PROBLEMS, Place};
use crate::yaml::{Entry, Node, Value};

/// Declares sections. `key in Proxenos` is a key of that dialect alone. Keys under `dropping` have
/// their shape checked, and are not kept.
macro_rules! sections {
    ($(
        #[doc = $about:literal]
        struct $name:ident { $(#[doc = $doc:literal] $key:ident $(in $only:ident)?: $type:ty,)* }
        $(dropping { $(#[doc = $dropped_doc:literal] $dropped:ident $(in $dropped_only:ident)?: $dropped_type:ty,)* })?
    )+) => {$(
        #[doc = $about]
        pub(crate) struct $name { $(#[doc = $doc] pub $key: $type,)* }

        const _: () = {
            use schemars::{JsonSchema, Schema, SchemaGenerator};
            use $crate::file::section::{Key, Section, object_schema};
            use $crate::file::shape::{Reader, Shape};
            use $crate::{problem::Place, yaml::Node};

            const KEYS: &[Key] = &[
                $(Key::new::<$type>(stringify!($key), $doc)$(.only($crate::Dialect::$only))?,)*
                $($(Key::new::<$dropped_type>(stringify!($dropped), $dropped_doc)
                    $(.only($crate::Dialect::$dropped_only))?,)*)?
            ];

            impl Shape for $name {
                fn read(node: &Node, reader: &mut Reader) -> Option<Self> {
                    let mut section = Section::open(node, KEYS, reader)?;
                    $(let $key = section.get(stringify!($key));)*
                    $($(section.get::<$dropped_type>(stringify!($dropped));)*)?
                    Some($name { $($key: $key?,)* })
                }

                fn absent(_place: Place) -> Option<Self> {
                    Some($name { $($key: Shape::absent(_place)?,)* })
                }

                fn schema(generator: &mut SchemaGenerator) -> Schema {
                    generator.subschema_for::<Self>()
                }
            }

            impl JsonSchema for $name {
                fn schema_name() -> std::borrow::Cow<'static, str> {
                    stringify!($name).into()
                }

                fn json_schema(generator: &mut SchemaGenerator) -> Schema {
                    object_schema($about, KEYS, generator)
                }
            }
        };
    )+};
}
pub(super) use sections;

/// One key of a section.
pub(super) struct Key {
    name: &'static str,
    doc: &'static str,
    only: Option<Dialect>,
    is_required: fn() -> bool,
    schema: fn(&mut SchemaGenerator) -> Schema,
}

/// A section that is being read.
pub(super) struct Section<'a> {
    place: Place,
    known: Vec<&'a Entry>,
    reader: &'a mut Reader,
}

impl Key {
    pub const fn new<T: Shape>(name: &'static str, doc: &'static str) -> Self {
        Key { name, doc, only: None, is_required: || T::absent(Place::START).is_none(), schema: T::schema }
    }

    pub const fn only(self, dialect: Dialect) -> Self {
        Key { only: Some(dialect), ..self }
    }

    fn is_in(&self, dialect: Dialect) -> bool {
        self.only.is_none_or(|only| only == dialect)
    }
}

impl<'a> Section<'a> {
    /// Reports every key of `node` that is not among `keys`.
    pub fn open(node: &'a Node, keys: &[Key], reader: &'a mut Reader) -> Option<Self> {
        let dialect = reader.dialect;
        let accepted = || keys.iter().filter(|key| key.is_in(dialect)).map(|key| key.name);
        let listing = || format!("The keys here are {}.", accepted().collect::<Vec<_>>().join(", "));
        let Value::Map(entries) = &node.value else {
            return reader.mismatch(node, "`key: value`", &listing());
        };
        let (known, unknown): (Vec<_>, Vec<_>) =
            entries.iter().partition(|entry| accepted().any(|name| name == &*entry.key));
        for Entry { key, place, .. } in unknown.into_iter().take(MAX_PROBLEMS) {
            let hint = if keys.iter().any(|other| other.name == &**key) {
                format!("Constle has no such key. It needs `apiVersion: {}`.", Dialect::Proxenos)
            } else if let Some(name) = closest(key, accepted()) {
                format!("Did you mean `{name}`? {}", listing())
            } else {
                listing()
            };
            reader.fail::<()>(*place, format!("unknown key `{key}` in {}", reader.here()), hint);
        }
        Some(Section { place: node.place, known, reader })
    }

    pub fn get<T: Shape>(&mut self, key: &'static str) -> Option<T> {
        let entry = self.known.iter().find(|entry| &*entry.key == key);
        let place = entry.map_or(self.place, |entry| entry.place);
        let default = match entry.map(|entry| (&entry.node, &entry.node.value)) {
            None => T::absent(place),
            Some((_, Value::Null)) => T::null(place),
            Some((_, Value::Text(text))) if text.is_empty() && self.reader.dialect == Dialect::Constle => {
                T::absent(place)
            }
            Some((node, _)) => {
                self.reader.path.push(key);
                let value = T::read(node, self.reader);
                self.reader.path.pop();
                return value;
            }
        };
        default.or_else(|| {
            let message = format!("`{key}` is missing in {}", self.reader.here());
            self.reader.fail(place, message, format!("Add `{key}:` with a value."))
        })
    }
}

pub(super) fn object_schema(about: &str, keys: &[Key], generator: &mut SchemaGenerator) -> Schema {
    let mut properties = serde_json::Map::new();
    for key in keys {
        let mut schema = (key.schema)(generator);
        schema.insert("description".into(), key.doc.trim().into());
        properties.insert(key.name.into(), schema.into());
    }
    let required: Vec<_> = keys.iter().filter(|key| (key.is_required)()).map(|key| key.name).collect();
    let mut schema = json_schema!({
        "description": about.trim(),
        "type": ["object", "null"],
        "properties": properties,
        "additionalProperties": false,
    });
    if !required.is_empty() {
        schema.insert("type".into(), "object".into());
        schema.insert("required".into(), required.into());
    }
    schema
}

/// The word that `typed` is most likely a slip for.
pub(super) fn closest<'a>(typed: &str, words: impl Iterator<Item = &'a str>) -> Option<&'a str> {
    let (typed, limit) = (typed.to_ascii_lowercase(), (typed.len() / 2).min(3));
    let similar = words.filter(|word| word.len().abs_diff(typed.len()) <= limit);
    let scored = similar.map(|word| (strsim::levenshtein(&typed, &word.to_ascii_lowercase()), word));
    scored.filter(|(distance, _)| *distance <= limit).min().map(|(_, word)| word)
}
