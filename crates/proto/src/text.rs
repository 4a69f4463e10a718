//! Outside text as data: escaping it for a terminal, and checked types that travel as strings.

use std::fmt::{self, Write};

/// Shows text on one line of a terminal, with every character that could act or hide spelled out.
#[derive(Debug, Clone, Copy)]
pub struct Escaped<'a>(pub &'a str);

impl fmt::Display for Escaped<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.chars().try_for_each(|c| {
            if is_visible(c) {
                return f.write_char(c);
            }
            // JSON's own escape, so that escaped JSON is still the same JSON.
            c.encode_utf16(&mut [0; 2]).iter().try_for_each(|unit| write!(f, "\\u{unit:04x}"))
        })
    }
}

/// The start of `text`: at most `bytes` of it, and no part of a character.
pub fn clip(text: &str, bytes: usize) -> &str {
    &text[..text.floor_char_boundary(bytes)]
}

/// `1 task`, `2 tasks`: a `number` as it is to be shown, and a noun that takes an s.
pub fn counted(number: impl fmt::Display, noun: &str) -> String {
    let number = number.to_string();
    format!("{number} {noun}{}", if number == "1" { "" } else { "s" })
}

fn is_visible(c: char) -> bool {
    match c {
        ' '..='~' => true,
        '\0'..='\u{a0}' => false,
        // Letters and symbols by category, but drawn as blanks.
        '\u{115f}' | '\u{1160}' | '\u{2800}' | '\u{3164}' | '\u{ffa0}' => false,
        // The standard library's table of controls, format characters, separators and combining marks.
        _ => c.escape_debug().len() == 1,
    }
}

/// Gives a type with `FromStr` and `Display` the matching `Serialize` and `Deserialize`.
#[macro_export]
macro_rules! serde_as_string {
    ($($type:ty),+) => {$(
        impl serde::Serialize for $type {
            fn serialize<S: serde::Serializer>(&self, serializer: S) -> std::result::Result<S::Ok, S::Error> {
                serializer.collect_str(self)
            }
        }

        impl<'de> serde::Deserialize<'de> for $type {
            fn deserialize<D: serde::Deserializer<'de>>(deserializer: D) -> std::result::Result<Self, D::Error> {
                <String as serde::Deserialize>::deserialize(deserializer)?.parse().map_err(serde::de::Error::custom)
            }
        }
    )+};
}

/// Defines an enum whose values are written as fixed words.
#[macro_export]
macro_rules! words {
    ($(#[$meta:meta])* $vis:vis enum $name:ident { $($(#[$each:meta])* $variant:ident = $word:literal,)+ }) => {
        $(#[$meta])*
        #[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
        $vis enum $name { $($(#[$each])* $variant,)+ }

        impl $name {
            /// Each value's word, in order.
            pub const WORDS: &[&str] = &[$($word),+];

            /// This value's word.
            pub const fn as_str(self) -> &'static str {
                Self::WORDS[self as usize]
            }
        }

        impl std::str::FromStr for $name {
            type Err = $crate::text::Invalid;

            /// Takes the word in any case.
            fn from_str(text: &str) -> std::result::Result<Self, Self::Err> {
                match text {
                    $(_ if text.eq_ignore_ascii_case($word) => Ok(Self::$variant),)+
                    _ => Err($crate::text::Invalid(format!("`{text}` is not one of {}", Self::WORDS.join(", ")))),
                }
            }
        }

        impl std::fmt::Display for $name {
            fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
                f.pad(self.as_str())
            }
        }

        $crate::serde_as_string!($name);
    };
}

/// Why a piece of text is not a value of a checked type. It says what would be.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[error("{0}")]
pub struct Invalid(pub String);

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn controls_and_invisibles_are_spelled_out() {
        let shown = Escaped("a\x1b[2J\r\n\u{9b}\u{202e}\u{200b}\u{3164}\u{e0041}").to_string();
        assert_eq!(shown, r"a\u001b[2J\u000d\u000a\u009b\u202e\u200b\u3164\udb40\udc41");
    }

    #[test]
    fn ordinary_text_is_kept() {
        let text = r#"café 東京 "quoted" C:\dir"#;
        assert_eq!(Escaped(text).to_string(), text);
    }
}
