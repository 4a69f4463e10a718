//! Members between braces, with commas: JSON's objects and TOML's inline tables.

use super::{Node, Splice, indentation, line_end, line_start};

/// Adds `member` after the last one, on a line of its own if there is an `indent`.
pub fn append(text: &str, table: &Node, member: &str, indent: Option<&str>) -> Vec<Splice> {
    let close = table.span.end - 1;
    let last = table.members.iter().map(end_of).max();
    let has_trailing_comma = last.is_some_and(|last| comma_after(text, last).is_some());
    let comma = if has_trailing_comma { "," } else { "" };
    // After any comment, so that it stays with what it describes.
    let filled = text[..close].trim_end().len();
    let end = line_end(text, filled);
    let (place, new) = match indent {
        Some(indent) if end < close => (end, format!("\n{indent}{member}{comma}")),
        Some(indent) if last.is_none() => {
            (close, format!("\n{indent}{member}\n{}", margin(text, table.span.start)))
        }
        Some(indent) => (filled, format!("\n{indent}{member}{comma}")),
        None => (if end < close { close } else { filled }, format!(" {member}{comma}")),
    };
    let separator = last.filter(|_| !has_trailing_comma).map(|last| (last..last, ",".into()));
    separator.into_iter().chain([(place..place, new)]).collect()
}

/// Removes `member` and one comma. Comments around it stay.
pub fn remove(text: &str, table: &Node, member: &Node) -> Vec<Splice> {
    let (start, end) = (member.start, end_of(member));
    let previous = table.members.iter().map(end_of).filter(|other| *other <= start).max();
    let own_comma = comma_after(text, end);
    let comma = own_comma.or_else(|| comma_after(text, previous?));
    let end = if own_comma == Some(end) { end + 1 } else { end };
    let inside = table.span.start + 1..table.span.end - 1;
    let is_blank = |from, to| text[from..to].trim().is_empty();
    let place = if is_blank(inside.start, start) && is_blank(end, inside.end) {
        inside
    } else if indentation(text, start).is_some() && is_blank(end, line_end(text, end)) {
        text[..line_start(text, start) - 1].trim_end_matches('\r').len()..end
    } else {
        text[..start].trim_end_matches([' ', '\t']).len()..end
    };
    comma.map(|comma| comma..comma + 1).into_iter().chain([place]).map(|gone| (gone, String::new())).collect()
}

/// The white space that starts the line of `place`.
pub fn margin(text: &str, place: usize) -> &str {
    let line = &text[line_start(text, place)..place];
    &line[..line.len() - line.trim_start().len()]
}

/// The table that a dotted key implies ends where its last value does.
fn end_of(member: &Node) -> usize {
    member.members.iter().map(end_of).fold(member.span.end, usize::max)
}

/// Where the comma is, if only white space and comments lie between `place` and one.
fn comma_after(text: &str, place: usize) -> Option<usize> {
    let mut rest = text[place..].trim_start();
    while rest.starts_with(['/', '#']) {
        let (_, after) =
            rest.strip_prefix("/*").map_or(rest.split_once('\n'), |body| body.split_once("*/"))?;
        rest = after.trim_start();
    }
    rest.starts_with(',').then(|| text.len() - rest.len())
}
