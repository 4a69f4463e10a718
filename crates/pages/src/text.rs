//! Outside text on a page: it cannot be markup, hide a part of itself, or reorder the words around it.

use std::borrow::Cow;
use std::fmt::Write;

use maud::{Escaper, Render};
use proxenos_proto::text::Escaped;

/// Outside text within a line.
#[derive(Debug, Clone, Copy)]
pub struct Text<'a>(pub &'a str);

/// Outside text of many lines, whole. Long lines wrap, so nothing is out of sight.
#[derive(Debug, Clone, Copy)]
pub struct Block<'a>(pub &'a str);

impl Render for Text<'_> {
    fn render_to(&self, out: &mut String) {
        out.push_str("<bdi>");
        spell(self.0, out);
        out.push_str("</bdi>");
    }
}

impl Render for Block<'_> {
    fn render_to(&self, out: &mut String) {
        // A parser drops a line break that comes right after the tag, so the text's own first one is kept.
        out.push_str("<pre class=\"block\">");
        for line in self.0.lines() {
            out.push('\n');
            for (index, piece) in line.split('\t').enumerate() {
                out.push_str(if index > 0 { "\t" } else { "" });
                spell(piece, out);
            }
        }
        out.push_str("</pre>");
    }
}

/// Outside text for an attribute or a title, where no markup can set the escapes apart.
pub fn plain(text: &str) -> String {
    Escaped(text).to_string()
}

/// At most `most` characters of `text`, and an ellipsis if there are more.
pub fn clipped(text: &str, most: usize) -> Cow<'_, str> {
    text.char_indices().nth(most).map_or(text.into(), |(end, _)| format!("{}…", &text[..end]).into())
}

fn spell(text: &str, out: &mut String) {
    if text.bytes().all(|byte| matches!(byte, b' '..=b'~')) {
        return text.render_to(out);
    }
    let (mut shown, mut is_in_span) = (String::new(), false);
    for piece in text.split_inclusive(|_| true) {
        shown.clear();
        // Writing to a string cannot fail.
        let _ = write!(shown, "{}", Escaped(piece));
        if is_in_span != (shown != piece) {
            is_in_span = !is_in_span;
            out.push_str(if is_in_span { "<span class=\"unseen\">" } else { "</span>" });
        }
        let _ = Escaper::new(out).write_str(&shown);
    }
    out.push_str(if is_in_span { "</span>" } else { "" });
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn markup_stays_text_and_invisibles_are_spelled_out() {
        assert_eq!(
            Text("<b a=\"1\">&\u{202e}\u{7f}é\n").render().0,
            r#"<bdi>&lt;b a=&quot;1&quot;&gt;&amp;<span class="unseen">\u202e\u007f</span>é<span class="unseen">\u000a</span></bdi>"#
        );
    }

    #[test]
    fn a_block_keeps_its_lines_and_tabs_but_no_lone_carriage_return() {
        assert_eq!(
            Block("\na\tb\r\n</pre>\rc").render().0,
            "<pre class=\"block\">\n\na\tb\n&lt;/pre&gt;<span class=\"unseen\">\\u000d</span>c</pre>"
        );
    }

    #[test]
    fn text_is_clipped_between_characters() {
        assert_eq!([clipped("東京都", 2), clipped("東京", 2)], ["東京…", "東京"]);
    }
}
