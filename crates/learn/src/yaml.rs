//! Writes YAML in which outside text can be nothing but a value or a comment.

use std::fmt::{Display, Write};

use proxenos_proto::text::Escaped;

/// A value. One that is empty is left out, together with its key.
pub enum Node {
    /// Written as it is, after its key.
    Inline(String),
    /// An item on each line.
    List(Vec<Node>),
    Map(Vec<(String, Node)>),
}

impl Node {
    pub const NOTHING: Node = Node::List(Vec::new());

    pub fn text(value: impl Display) -> Node {
        Node::Inline(scalar(&value.to_string()))
    }

    pub fn optional(value: Option<impl Display>) -> Node {
        value.map_or(Node::NOTHING, Node::text)
    }

    /// A list on one line, which is written even if it is empty.
    pub fn row(items: impl IntoIterator<Item: Display>) -> Node {
        let items: Vec<_> = items.into_iter().map(|item| scalar(&item.to_string())).collect();
        Node::Inline(format!("[{}]", items.join(", ")))
    }

    pub fn row_if_any(items: impl IntoIterator<Item: Display>) -> Node {
        let mut items = items.into_iter().peekable();
        if items.peek().is_some() { Node::row(items) } else { Node::NOTHING }
    }

    pub fn map(entries: impl IntoIterator<Item = (impl Display, Node)>) -> Node {
        Node::Map(entries.into_iter().map(|(key, value)| (scalar(&key.to_string()), value)).collect())
    }

    /// A value with a comment after it.
    pub fn remarked(value: impl Display, remark: &str) -> Node {
        Node::Inline(format!("{}  # {}", scalar(&value.to_string()), Escaped(remark)))
    }

    fn lines(&self) -> Vec<String> {
        match self {
            Node::Inline(text) => vec![text.clone()],
            Node::List(items) => items.iter().flat_map(|item| indented("- ", item.lines())).collect(),
            Node::Map(entries) => entries.iter().flat_map(|(key, value)| entry(key, value)).collect(),
        }
    }
}

pub fn document(root: &Node) -> String {
    root.lines().into_iter().map(|line| line + "\n").collect()
}

/// One line, whatever `text` holds.
pub fn comment(text: &str) -> String {
    format!("# {}\n", Escaped(text))
}

fn entry(key: &str, value: &Node) -> Vec<String> {
    match (value, value.lines()) {
        (Node::Inline(text), _) => vec![format!("{key}: {text}")],
        (_, lines) if lines.is_empty() => lines,
        (_, lines) => [format!("{key}:")].into_iter().chain(indented("  ", lines)).collect(),
    }
}

fn indented(first: &str, lines: Vec<String>) -> impl Iterator<Item = String> {
    let margins = [first].into_iter().chain(std::iter::repeat("  "));
    margins.zip(lines).map(|(margin, line)| format!("{margin}{line}"))
}

fn scalar(text: &str) -> String {
    let is_plain = text.chars().all(|c| c.is_ascii_alphanumeric() || "._/-".contains(c))
        && !matches!(text.to_ascii_lowercase().as_str(), "" | "-" | "null");
    if is_plain {
        return text.into();
    }
    let mut quoted = String::from('"');
    for c in text.chars() {
        match c {
            '"' | '\\' => quoted.extend(['\\', c]),
            _ if Escaped(c.encode_utf8(&mut [0; 4])).to_string().chars().eq([c]) => quoted.push(c),
            _ => _ = write!(quoted, "\\U{:08x}", u32::from(c)),
        }
    }
    quoted + "\""
}

#[cfg(test)]
mod tests {
    use proxenos_policy::Origin;

    use super::*;

    #[test]
    fn any_text_is_read_back_as_it_was_and_adds_nothing() {
        let words = [
            "sh",
            "",
            "-",
            "-c",
            "---",
            "~",
            "Null",
            "a, b]",
            "# x",
            "*a",
            "\"\\",
            "é東",
            "x\nspending: {}",
            "\r\u{85}\u{2028}\x1b\u{feff}\u{e0041}",
        ];
        let sandbox = Node::map([("command", Node::row(words))]);
        let root = Node::map([("apiVersion", Node::text("proxenos/v1")), ("sandbox", sandbox)]);
        let text = words.map(comment).concat() + &document(&root);
        assert_eq!(text.lines().count(), words.len() + 3);
        let origin = Origin { name: "a".into(), dir: "/a".into(), home: "/h".into() };
        assert_eq!(proxenos_policy::parse(text.as_bytes(), &origin).unwrap().sandbox.command, words);
    }
}
