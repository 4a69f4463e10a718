//! JSON that has only one reading, and edits that leave the rest of it as it was.
//!
//! Servers disagree about repeated keys, about case, and about whether `"5"` or `5.0` is a number. The
//! gate must read what the server will, so it refuses all of those.

use std::borrow::Cow;
use std::cell::Cell;
use std::collections::BTreeMap;
use std::fmt;

use proxenos_proto::{Because, Error, Reason, Result};
use serde::de::{self, DeserializeSeed, MapAccess, SeqAccess, Visitor};
use serde_json::value::{RawValue, to_raw_value};

/// Bounds the memory of the tree. `serde_json` bounds its depth, at 128.
const MAX_VALUES: usize = 1_000_000;

/// A value, which borrows from the request where it can.
pub(crate) enum Json<'a> {
    Null,
    Bool(bool),
    Integer(i64),
    Float,
    Text(Cow<'a, str>),
    List(Vec<Json<'a>>),
    Object(Members<'a>),
}

type Members<'a> = Vec<(Cow<'a, str>, Json<'a>)>;

/// The keys that lead to a value.
pub(crate) type Path = &'static [&'static str];

impl<'a> Json<'a> {
    /// Reads a request's body, which must be an object.
    pub fn parse(body: &'a [u8]) -> Result<Json<'a>> {
        let mut source = serde_json::Deserializer::from_slice(body);
        let parsed =
            Reader(&Cell::new(0)).deserialize(&mut source).and_then(|json| source.end().map(|()| json));
        match parsed.because(Reason::RequestMalformed, "the body is not usable JSON")? {
            object @ Json::Object(_) => Ok(object),
            _ => Err(malformed("the body", "an object")),
        }
    }

    /// The member `name`, or null. A `camelCase` name may also be in `snake_case`, as Gemini allows.
    pub fn get(&self, name: &str) -> Result<&Json<'a>> {
        if !matches!(self, Json::Object(_) | Json::Null) {
            return Err(malformed(&format!("what holds `{name}`"), "an object"));
        }
        let mut alike = self.members().filter(|(key, _)| folded(key).eq(folded(name)));
        match (alike.next(), alike.next()) {
            (None, _) => Ok(&Json::Null),
            (Some((key, value)), None) if is_spelling(key, name) => Ok(value),
            _ => Err(malformed(&format!("`{name}`"), "given once, in its usual spelling")),
        }
    }

    pub fn has(&self, name: &str) -> Result<bool> {
        Ok(!matches!(self.get(name)?, Json::Null))
    }

    pub fn text(&self, name: &str) -> Result<Option<&str>> {
        match self.get(name)? {
            Json::Null => Ok(None),
            Json::Text(text) => Ok(Some(text)),
            _ => Err(malformed(&format!("`{name}`"), "a string")),
        }
    }

    pub fn integer(&self, name: &str) -> Result<Option<i64>> {
        match self.get(name)? {
            Json::Null => Ok(None),
            Json::Integer(integer) => Ok(Some(*integer)),
            _ => Err(malformed(&format!("`{name}`"), "an integer")),
        }
    }

    pub fn is_true(&self, name: &str) -> Result<bool> {
        match self.get(name)? {
            Json::Null => Ok(false),
            Json::Bool(value) => Ok(*value),
            _ => Err(malformed(&format!("`{name}`"), "true or false")),
        }
    }

    /// The items of the list `name`. A lone value is a list of one, as it is to Gemini.
    pub fn list(&self, name: &str) -> Result<&[Json<'a>]> {
        Ok(match self.get(name)? {
            Json::Null => &[],
            Json::List(items) => items,
            lone => std::slice::from_ref(lone),
        })
    }

    /// The keys that have a value and are not among `known`, which are separated by spaces.
    pub fn other_keys(&self, known: &'static str) -> impl Iterator<Item = &str> {
        let given = self.members().filter(|(_, value)| !matches!(value, Json::Null)).map(|(key, _)| key);
        given.filter(move |key| !known.split(' ').any(|name| is_spelling(key, name)))
    }

    /// Shows `each` every value at any depth, with its key if it has one.
    pub fn walk(&self, each: &mut impl FnMut(&str, &Json<'a>)) {
        let items = if let Json::List(items) = self { &items[..] } else { &[] };
        for (key, value) in self.members().chain(items.iter().map(|item| ("", item))) {
            each(key, value);
            value.walk(each);
        }
    }

    /// About how long it is when written out, erring on the long side.
    pub fn size(&self) -> u64 {
        let own = |value: &Json| if let Json::Text(text) = value { text.len() + 8 } else { 24 };
        let mut size = own(self);
        self.walk(&mut |key, value| size += key.len() + own(value));
        size as u64
    }

    fn members(&self) -> impl Iterator<Item = (&str, &Json<'a>)> {
        let members = if let Json::Object(members) = self { &members[..] } else { &[] };
        members.iter().map(|(key, value)| (key.as_ref(), value))
    }
}

/// Writes `object` anew with each of `settings`. Other values keep their bytes.
pub(crate) fn edit(
    object: &[u8],
    settings: &[(Path, serde_json::Value)],
) -> serde_json::Result<Box<RawValue>> {
    let members: Option<BTreeMap<String, Cow<RawValue>>> = serde_json::from_slice(object)?;
    let mut members = members.unwrap_or_default();
    for (path, value) in settings {
        let Some((name, rest)) = path.split_first() else { continue };
        let key = members.keys().find(|key| is_spelling(key, name)).map_or(*name, String::as_str).to_owned();
        let value = match rest {
            [] => to_raw_value(value)?,
            _ => {
                edit(members.get(&key).map_or("null", |old| old.get()).as_bytes(), &[(rest, value.clone())])?
            }
        };
        members.insert(key, Cow::Owned(value));
    }
    to_raw_value(&members)
}

fn malformed(what: &str, must_be: &str) -> Error {
    Reason::RequestMalformed.error(format!("{what} must be {must_be}"))
}

fn is_spelling(key: &str, name: &str) -> bool {
    let snake = name.bytes().flat_map(|byte| {
        byte.is_ascii_uppercase().then_some(b'_').into_iter().chain([byte.to_ascii_lowercase()])
    });
    key == name || key.bytes().eq(snake)
}

/// A key as the most lenient parser sees it. Go's also takes the long s and the Kelvin sign for letters.
fn folded(key: &str) -> impl Iterator<Item = char> {
    key.chars().take_while(|&letter| letter != '\0').filter_map(|letter| match letter {
        '_' | '-' => None,
        '\u{17f}' => Some('s'),
        '\u{212a}' => Some('k'),
        _ => Some(letter.to_ascii_lowercase()),
    })
}

/// Builds the tree, and counts its values.
#[derive(Clone, Copy)]
struct Reader<'c>(&'c Cell<usize>);

impl<'a> DeserializeSeed<'a> for Reader<'_> {
    type Value = Json<'a>;

    fn deserialize<D: de::Deserializer<'a>>(self, source: D) -> Result<Json<'a>, D::Error> {
        if self.0.replace(self.0.get() + 1) == MAX_VALUES {
            return Err(de::Error::custom(format_args!("it has over {MAX_VALUES} keys and values")));
        }
        source.deserialize_any(self)
    }
}

impl<'a> Visitor<'a> for Reader<'_> {
    type Value = Json<'a>;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("JSON")
    }

    fn visit_unit<E>(self) -> Result<Json<'a>, E> {
        Ok(Json::Null)
    }

    fn visit_bool<E>(self, value: bool) -> Result<Json<'a>, E> {
        Ok(Json::Bool(value))
    }

    fn visit_i64<E>(self, value: i64) -> Result<Json<'a>, E> {
        Ok(Json::Integer(value))
    }

    fn visit_u64<E>(self, value: u64) -> Result<Json<'a>, E> {
        Ok(value.try_into().map_or(Json::Float, Json::Integer))
    }

    fn visit_f64<E>(self, _: f64) -> Result<Json<'a>, E> {
        Ok(Json::Float)
    }

    fn visit_borrowed_str<E>(self, text: &'a str) -> Result<Json<'a>, E> {
        Ok(Json::Text(text.into()))
    }

    fn visit_str<E>(self, text: &str) -> Result<Json<'a>, E> {
        Ok(Json::Text(text.to_owned().into()))
    }

    fn visit_seq<A: SeqAccess<'a>>(self, mut source: A) -> Result<Json<'a>, A::Error> {
        let items = std::iter::from_fn(|| source.next_element_seed(self).transpose());
        items.collect::<Result<_, _>>().map(Json::List)
    }

    fn visit_map<A: MapAccess<'a>>(self, mut source: A) -> Result<Json<'a>, A::Error> {
        let mut members = Members::new();
        while let Some(Json::Text(key)) = source.next_key_seed(self)? {
            members.push((key, source.next_value_seed(self)?));
        }
        members.sort_unstable_by(|a, b| a.0.cmp(&b.0));
        match members.windows(2).find(|pair| pair[0].0 == pair[1].0) {
            Some(pair) => Err(de::Error::custom(format_args!("the key `{:.64}` is repeated", pair[0].0))),
            None => Ok(Json::Object(members)),
        }
    }
}
