//! Reading typed values from the tree. Unlike serde, this goes on after a problem, so all are listed.

use std::ops::Deref;

use schemars::{Schema, SchemaGenerator, json_schema};

use crate::policy::Dialect;
use crate::problem::{MAX_PROBLEMS, Place, Problem};
use crate::yaml::{Node, Value};

/// A type that an Agentfile can hold.
pub(crate) trait Shape: Sized {
    /// Gives `None` only after reporting why.
    fn read(node: &Node, reader: &mut Reader) -> Option<Self>;

    /// What a missing key stands for, unless it is required. `place` is the enclosing section's.
    fn absent(_place: Place) -> Option<Self> {
        None
    }

    /// What a key with no value stands for.
    fn null(place: Place) -> Option<Self> {
        Self::absent(place)
    }

    fn schema(generator: &mut SchemaGenerator) -> Schema;
}

/// The state of one pass over a file.
pub(crate) struct Reader {
    pub dialect: Dialect,
    pub problems: Vec<Problem>,
    /// The keys that lead to the node being read.
    pub path: Vec<&'static str>,
}

/// A value with its place, for checks that need the whole file first.
pub(crate) struct At<T> {
    pub place: Place,
    pub value: T,
}

/// A mapping whose keys are the author's.
pub(crate) struct Map<K, V>(pub Vec<(At<K>, V)>);

/// A list for which being there matters, even with every entry commented out.
pub(crate) struct Listed<T>(pub Option<Vec<T>>);

/// Whether a well-formed `T` says anything at all.
pub(crate) struct Declared<T>(pub bool, std::marker::PhantomData<T>);

impl Reader {
    pub fn fail<T>(
        &mut self,
        place: Place,
        message: impl Into<String>,
        hint: impl Into<String>,
    ) -> Option<T> {
        if self.problems.len() < MAX_PROBLEMS {
            self.problems.push(Problem::at(place, message, hint));
        }
        None
    }

    pub fn mismatch<T>(&mut self, node: &Node, expected: &str, hint: &str) -> Option<T> {
        let found = match node.value {
            Value::Null => "nothing",
            Value::Text(_) => "a single value",
            Value::List(_) => "a list",
            Value::Map(_) => "a mapping",
        };
        self.fail(node.place, format!("expected {expected} in {}, found {found}", self.here()), hint)
    }

    pub fn here(&self) -> String {
        if self.path.is_empty() { "the Agentfile".into() } else { format!("`{}`", self.path.join(".")) }
    }
}

impl<T> Deref for At<T> {
    type Target = T;

    fn deref(&self) -> &T {
        &self.value
    }
}

impl<T: Shape> Shape for At<T> {
    fn read(node: &Node, reader: &mut Reader) -> Option<Self> {
        Some(At { place: node.place, value: T::read(node, reader)? })
    }

    fn absent(place: Place) -> Option<Self> {
        Some(At { place, value: T::absent(place)? })
    }

    fn schema(generator: &mut SchemaGenerator) -> Schema {
        T::schema(generator)
    }
}

impl<T: Shape> Shape for Option<T> {
    fn read(node: &Node, reader: &mut Reader) -> Option<Self> {
        T::read(node, reader).map(Some)
    }

    fn absent(_: Place) -> Option<Self> {
        Some(None)
    }

    fn schema(generator: &mut SchemaGenerator) -> Schema {
        T::schema(generator)
    }
}

impl<T: Shape> Shape for Vec<T> {
    fn read(node: &Node, reader: &mut Reader) -> Option<Self> {
        let Value::List(nodes) = &node.value else {
            return reader.mismatch(
                node,
                "a list",
                "Write `[one, two]`, or start each entry's line with `- `.",
            );
        };
        let read = |node: &Node| match (&node.value, reader.dialect) {
            (Value::Null, Dialect::Constle) => None,
            // Dropping it would turn `deny: [~]` into no rule at all.
            (Value::Null, Dialect::Proxenos) => {
                let message = format!("an entry of {} is empty", reader.here());
                Some(reader.fail(
                    node.place,
                    message,
                    "Remove it, or quote it: a bare `~` or `null` is no value.",
                ))
            }
            _ => Some(T::read(node, reader)),
        };
        all(nodes.iter().filter_map(read))
    }

    fn absent(_: Place) -> Option<Self> {
        Some(Vec::new())
    }

    fn schema(generator: &mut SchemaGenerator) -> Schema {
        json_schema!({ "type": ["array", "null"], "items": T::schema(generator) })
    }
}

impl<K: Shape, V: Shape> Shape for Map<K, V> {
    fn read(node: &Node, reader: &mut Reader) -> Option<Self> {
        let Value::Map(entries) = &node.value else {
            return reader.mismatch(node, "a mapping", "Write `key: value` on each line.");
        };
        // In our dialect nothing is dropped: a `connect_to` with no value would dial the real host.
        let keeps_null = reader.dialect == Dialect::Proxenos;
        let present = entries.iter().filter(|entry| keeps_null || !matches!(entry.node.value, Value::Null));
        let pairs = present.map(|entry| {
            let key = Node { place: entry.place, value: Value::Text(entry.key.clone()) };
            At::read(&key, reader).zip(V::read(&entry.node, reader))
        });
        all(pairs).map(Map)
    }

    fn absent(_: Place) -> Option<Self> {
        Some(Map(Vec::new()))
    }

    fn schema(generator: &mut SchemaGenerator) -> Schema {
        json_schema!({ "type": ["object", "null"], "additionalProperties": V::schema(generator) })
    }
}

impl<T: Shape> Shape for Listed<T> {
    fn read(node: &Node, reader: &mut Reader) -> Option<Self> {
        Shape::read(node, reader).map(Listed)
    }

    fn absent(_: Place) -> Option<Self> {
        Some(Listed(None))
    }

    fn null(_: Place) -> Option<Self> {
        Some(Listed(Some(Vec::new())))
    }

    fn schema(generator: &mut SchemaGenerator) -> Schema {
        Vec::<T>::schema(generator)
    }
}

impl<T: Shape> Shape for Declared<T> {
    fn read(node: &Node, reader: &mut Reader) -> Option<Self> {
        T::read(node, reader).map(|_| Declared(has_text(node), Default::default()))
    }

    fn absent(_: Place) -> Option<Self> {
        Some(Declared(false, Default::default()))
    }

    fn schema(generator: &mut SchemaGenerator) -> Schema {
        T::schema(generator)
    }
}

/// Like `collect`, but visits the items after a failed one too.
fn all<T>(items: impl Iterator<Item = Option<T>>) -> Option<Vec<T>> {
    let items: Vec<_> = items.collect();
    items.into_iter().collect()
}

fn has_text(node: &Node) -> bool {
    match &node.value {
        Value::Null => false,
        Value::Text(_) => true,
        Value::List(nodes) => nodes.iter().any(has_text),
        Value::Map(entries) => entries.iter().any(|entry| has_text(&entry.node)),
    }
}
