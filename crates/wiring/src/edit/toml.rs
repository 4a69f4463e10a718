//! TOML, where a table may be a section, a run of dotted keys, or inline.

use serde_json::Value;
use toml_edit::{Item, TableLike};

use super::{Fault, Field, Node, Shape, Splice, Syntax, braces, indentation, line_end, line_start};

pub fn parse(text: &str) -> Result<Node, Fault> {
    let document = toml_edit::Document::parse(text)
        .map_err(|error| Fault::at(text, error.span().unwrap_or_default().start, error.message().into()))?;
    let members = members(text, document.as_table());
    Ok(Node { key: String::new(), start: 0, span: 0..0, shape: Shape::Implied, members })
}

/// Adds `key` to `table`, which is at `path`.
pub fn insert(text: &str, table: &Node, path: &[&str], key: &str, field: &Field) -> Vec<Splice> {
    let member = field.as_member(key, Syntax::Toml);
    if table.shape == Shape::Braces {
        let indent = table.members.last().and_then(|last| indentation(text, last.start));
        return braces::append(text, table, &member, indent);
    }
    let neighbour =
        table.members.iter().rfind(|member| matches!(member.shape, Shape::Leaf(_) | Shape::Braces));
    let (place, new) = match (field, neighbour) {
        (Field::Table(fields), _) => {
            let gap = match text {
                "" => "",
                _ if text.ends_with('\n') => "\n",
                _ => "\n\n",
            };
            (text.len(), format!("{gap}{}", section(&[path, &[key]].concat(), fields)))
        }
        // What stands before the neighbour's key is its indentation, and the dotted keys of its table.
        (_, Some(Node { start, span, .. })) => {
            (line_end(text, span.end), format!("\n{}{member}", &text[line_start(text, *start)..*start]))
        }
        (_, None) => (line_end(text, table.span.end), format!("\n{member}")),
    };
    vec![(place..place, new)]
}

/// Removes the lines of `node` wherever they are, and the empty line above each header.
pub fn remove(text: &str, node: &Node) -> Vec<Splice> {
    let mut start = line_start(text, node.start);
    let end = text[node.span.end..].find('\n').map_or(text.len(), |newline| node.span.end + newline + 1);
    let below = node.members.iter().flat_map(|member| remove(text, member));
    match node.shape {
        Shape::Leaf(_) | Shape::Braces => vec![(start..end, String::new())],
        Shape::Implied => below.collect(),
        Shape::Section => {
            let above = line_start(text, start.saturating_sub(1));
            if matches!(&text[above..start], "\n" | "\r\n") {
                start = above;
            }
            below.chain([(start..end, String::new())]).collect()
        }
    }
}

fn section(path: &[&str], fields: &[(&str, Field)]) -> String {
    if let [(key, Field::Table(fields))] = fields {
        return section(&[path, &[key]].concat(), fields);
    }
    let lines = fields.iter().map(|(key, field)| field.as_member(key, Syntax::Toml) + "\n");
    format!("[{}]\n{}", path.join("."), lines.collect::<String>())
}

fn members(text: &str, table: &dyn TableLike) -> Vec<Node> {
    let node = |(key, item): (&str, &Item)| {
        let span = item.span().unwrap_or_default();
        let shape = match item {
            Item::Table(table) if table.is_implicit() || table.is_dotted() => Shape::Implied,
            Item::Table(_) => Shape::Section,
            Item::Value(toml_edit::Value::InlineTable(table)) if table.is_dotted() => Shape::Implied,
            Item::Value(toml_edit::Value::InlineTable(_)) => Shape::Braces,
            Item::Value(value) => Shape::Leaf(leaf(text, value)),
            Item::ArrayOfTables(tables) => Shape::Leaf(
                tables
                    .iter()
                    .map(|table| members(text, table).iter().map(Node::value).collect::<Value>())
                    .collect(),
            ),
            Item::None => Shape::Leaf(Value::Null),
        };
        let start = match table.key(key).and_then(toml_edit::Key::span) {
            Some(key) if shape != Shape::Section => key.start,
            _ => span.start,
        };
        let members = item.as_table_like().map(|table| members(text, table)).unwrap_or_default();
        Node { key: key.into(), start, span, shape, members }
    };
    table.iter().map(node).collect()
}

fn leaf(text: &str, value: &toml_edit::Value) -> Value {
    match value {
        toml_edit::Value::String(string) => string.value().as_str().into(),
        toml_edit::Value::Integer(number) => (*number.value()).into(),
        toml_edit::Value::Float(number) => (*number.value()).into(),
        toml_edit::Value::Array(items) => items.iter().map(|item| leaf(text, item)).collect(),
        // The rest is only ever compared with itself.
        other => text[other.span().unwrap_or_default()].into(),
    }
}
