//! Git's configuration files, as git-config(1) describes them under "Syntax".

use std::iter::Peekable;
use std::ops::Range;
use std::str::CharIndices;

/// The settings of one file, in order.
#[derive(Debug, Default)]
pub struct GitConfig(pub(super) Vec<Setting>);

#[derive(Debug)]
pub(super) struct Setting {
    pub key: Key,
    pub value: String,
    /// Where its name and value are in the text.
    pub span: Range<usize>,
}

/// Only the subsection keeps its case.
#[derive(Debug, Clone, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Key {
    pub section: String,
    pub subsection: Option<String>,
    pub name: String,
}

type Cursor<'a> = Peekable<CharIndices<'a>>;

impl GitConfig {
    /// `None` if git would not take it either.
    pub fn parse(text: &str) -> Option<GitConfig> {
        let (mut cursor, mut heading, mut settings) =
            (text.char_indices().peekable(), Key::default(), Vec::new());
        while let Some(&(start, first)) = cursor.peek() {
            match first {
                ' ' | '\t' | '\r' | '\n' | '\u{feff}' => _ = cursor.next(),
                '#' | ';' => _ = take(&mut cursor, |c| c != '\n'),
                '[' => heading = read_heading(&mut cursor)?,
                _ if first.is_ascii_alphabetic() => {
                    let name =
                        take(&mut cursor, |c| c.is_ascii_alphanumeric() || c == '-').to_ascii_lowercase();
                    take(&mut cursor, is_blank);
                    let value = match cursor.next_if(|(_, c)| *c != '\n') {
                        None => "true".into(),
                        Some((_, '=')) => read_value(&mut cursor)?,
                        Some(_) => return None,
                    };
                    let span = start..cursor.peek().map_or(text.len(), |(end, _)| *end);
                    settings.push(Setting { key: Key { name, ..heading.clone() }, value, span });
                }
                _ => return None,
            }
        }
        Some(GitConfig(settings))
    }

    /// The values of `name` in `section`, and in all of its subsections. Both are in lower case.
    pub fn all(&self, section: &str, name: &str) -> impl Iterator<Item = &str> {
        let found = self.0.iter().filter(move |it| it.key.section == section && it.key.name == name);
        found.map(|setting| setting.value.as_str())
    }

    pub(super) fn values(&self, key: &Key) -> Vec<&str> {
        self.0.iter().filter(|setting| setting.key == *key).map(|setting| setting.value.as_str()).collect()
    }
}

impl Key {
    /// The lines that set it. Neither the subsection nor the value may hold a control character.
    pub fn lines(&self, value: &str) -> (String, String) {
        let quoted = |text: &str| format!("\"{}\"", text.replace('\\', r"\\").replace('"', "\\\""));
        let subsection =
            self.subsection.as_ref().map(|name| format!(" {}", quoted(name))).unwrap_or_default();
        let value = if value.contains(['"', '\\', '#', ';', ' ']) { quoted(value) } else { value.into() };
        (format!("[{}{subsection}]\n", self.section), format!("\t{} = {value}\n", self.name))
    }
}

impl std::fmt::Display for Key {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let parts = [Some(&self.section), self.subsection.as_ref(), Some(&self.name)];
        f.write_str(&parts.into_iter().flatten().map(String::as_str).collect::<Vec<_>>().join("."))
    }
}

fn is_blank(c: char) -> bool {
    matches!(c, ' ' | '\t' | '\r')
}

fn take(cursor: &mut Cursor, is_wanted: impl Fn(char) -> bool) -> String {
    std::iter::from_fn(|| cursor.next_if(|(_, c)| is_wanted(*c))).map(|(_, c)| c).collect()
}

fn read_heading(cursor: &mut Cursor) -> Option<Key> {
    cursor.next();
    let section = take(cursor, |c| c.is_ascii_alphanumeric() || matches!(c, '-' | '.')).to_ascii_lowercase();
    let mut key = match section.split_once('.') {
        Some((section, rest)) => {
            Key { section: section.into(), subsection: Some(rest.into()), ..Key::default() }
        }
        None => Key { section, ..Key::default() },
    };
    if !take(cursor, is_blank).is_empty() {
        cursor.next_if(|(_, c)| *c == '"')?;
        let subsection = key.subsection.take().map(|start| start + ".");
        let subsection = key.subsection.insert(subsection.unwrap_or_default());
        loop {
            match cursor.next()?.1 {
                '"' => break,
                '\n' => return None,
                '\\' => subsection.push(cursor.next()?.1),
                other => subsection.push(other),
            }
        }
    }
    cursor.next_if(|(_, c)| *c == ']').map(|_| key)
}

fn read_value(cursor: &mut Cursor) -> Option<String> {
    take(cursor, is_blank);
    let (mut value, mut solid, mut is_quoted) = (String::new(), 0, false);
    while let Some((_, next)) = cursor.next_if(|(_, c)| *c != '\n') {
        match next {
            '#' | ';' if !is_quoted => _ = take(cursor, |c| c != '\n'),
            '"' => is_quoted = !is_quoted,
            '\\' => {
                cursor.next_if(|(_, c)| *c == '\r');
                value.extend(match cursor.next()?.1 {
                    '\n' => None,
                    'n' => Some('\n'),
                    't' => Some('\t'),
                    'b' => Some('\u{8}'),
                    plain @ ('"' | '\\') => Some(plain),
                    _ => return None,
                });
                solid = value.len();
            }
            _ => {
                value.push(next);
                solid = if is_blank(next) && !is_quoted { solid } else { value.len() };
            }
        }
    }
    value.truncate(solid);
    (!is_quoted).then_some(value)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_form_of_a_setting_is_read() {
        let text =
            "\u{feff}# c\r\n[Core] Bare\r\n[remote \"O\\\"x\"]\n url = \"a #\"b \\\n c ; d\n[a.B]k=\\n";
        let read = GitConfig::parse(text).unwrap().0.into_iter().map(|it| format!("{}={}", it.key, it.value));
        assert_eq!(read.collect::<Vec<_>>(), ["core.bare=true", "remote.O\"x.url=a #b  c", "a.b.k=\n"]);
    }

    #[test]
    fn what_git_refuses_is_refused() {
        for text in ["[core", "[a \"b\nc\"]", "[a]\nk = \"open", "[a]\nk = \\q", "[a]\n1 = 2", "[a]\nk v"] {
            assert!(GitConfig::parse(text).is_none(), "{text}");
        }
    }
}
