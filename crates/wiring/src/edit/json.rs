//! JSON, with or without comments.

use jsonc_parser::common::Ranged;
use jsonc_parser::{CollectOptions, ParseOptions, ast};

use super::{Fault, Field, Node, Shape, Splice, Syntax, braces, indentation};

const PLAIN: Syntax = Syntax::Json { comments: false, trailing_commas: false };

pub fn parse(text: &str, allow_comments: bool, allow_trailing_commas: bool) -> Result<Node, Fault> {
    let options = ParseOptions {
        allow_comments,
        allow_trailing_commas,
        allow_bare_decimal_point_numbers: false,
        allow_extended_string_escapes: false,
        allow_hexadecimal_numbers: false,
        allow_loose_object_property_names: false,
        allow_missing_commas: false,
        allow_non_finite_numbers: false,
        allow_single_quoted_strings: false,
        allow_unary_plus_numbers: false,
    };
    // JavaScript writes half a surrogate pair when it cuts a string, and the parser refuses that.
    // It is shown other escapes of the same length; the file keeps its own.
    let masked = text.replace("\\ud", "\\uf").replace("\\uD", "\\uF");
    let parsed = jsonc_parser::parse_to_ast(&masked, &CollectOptions::default(), &options)
        .map_err(|error| Fault::at(text, error.range().start, error.kind().to_string()))?;
    Ok(match parsed.value {
        Some(value) => node(String::new(), value.start(), value),
        None => Node { key: String::new(), start: 0, span: 0..0, shape: Shape::Implied, members: Vec::new() },
    })
}

/// Adds `key` to `object`, laid out like its neighbours.
pub fn insert(text: &str, root: &Node, object: &Node, key: &str, field: &Field) -> Vec<Splice> {
    let step = root.members.first().and_then(|first| indentation(text, first.start)).unwrap_or("  ");
    if object.shape == Shape::Implied {
        let gap = if text.is_empty() || text.ends_with('\n') { "" } else { "\n" };
        let member = on_lines(key, field, step, step);
        return vec![(text.len()..text.len(), format!("{gap}{{\n{step}{member}\n}}\n"))];
    }
    let indent = match object.members.last() {
        Some(last) => indentation(text, last.start).map(String::from),
        None => indentation(text, object.start).map(|outer| format!("{outer}{step}")),
    };
    let member = match &indent {
        Some(indent) => on_lines(key, field, indent, step),
        None => field.as_member(key, PLAIN),
    };
    braces::append(text, object, &member, indent.as_deref())
}

fn node(key: String, start: usize, value: ast::Value) -> Node {
    let span = value.start()..value.end();
    let member = |member: ast::ObjectProp| node(member.name.into_string(), member.range.start, member.value);
    let (shape, members) = match value {
        ast::Value::Object(object) => (Shape::Braces, object.properties.into_iter().map(member).collect()),
        other => (Shape::Leaf(other.into()), Vec::new()),
    };
    Node { key, start, span, shape, members }
}

fn on_lines(key: &str, field: &Field, indent: &str, step: &str) -> String {
    let Field::Table(fields) = field else { return field.as_member(key, PLAIN) };
    let inner = format!("{indent}{step}");
    let line = |(key, field): &(&str, Field)| format!("{inner}{}", on_lines(key, field, &inner, step));
    format!("\"{key}\": {{\n{}\n{indent}}}", fields.iter().map(line).collect::<Vec<_>>().join(",\n"))
}
