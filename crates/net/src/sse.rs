//! Splits a stream of server-sent events (HTML standard, section 9.2.6), in bounded memory.

use std::borrow::Cow;

const BOM: &[u8] = "\u{feff}".as_bytes();

/// Takes a stream in chunks of any size.
pub struct Parser {
    limit: usize,
    /// The start of an event that an earlier chunk left unfinished.
    partial: Vec<u8>,
    is_oversized: bool,
    at_line_start: bool,
    after_carriage_return: bool,
}

/// A stretch of the stream. Put together in order, the pieces are the stream, byte for byte.
#[derive(Debug, PartialEq, Eq)]
pub enum Piece<'a> {
    /// A whole event or comment, with the blank line that ends it.
    Event(Event<'a>),
    /// A part of an event that is over the limit.
    Oversized(&'a [u8]),
}

/// The bytes of one event.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Event<'a>(pub &'a [u8]);

impl Parser {
    /// A parser that gathers events of up to `limit` bytes.
    pub fn new(limit: usize) -> Parser {
        Parser {
            limit,
            partial: Vec::new(),
            is_oversized: false,
            at_line_start: true,
            after_carriage_return: false,
        }
    }

    /// Gives `each` the pieces that `chunk` completes.
    pub fn feed(&mut self, mut chunk: &[u8], mut each: impl FnMut(Piece<'_>)) {
        while !chunk.is_empty() {
            let end = self.end_of_event(chunk);
            let part;
            (part, chunk) = chunk.split_at(end.unwrap_or(chunk.len()));
            if self.is_oversized || self.partial.len() + part.len() > self.limit {
                let earlier = std::mem::take(&mut self.partial);
                [&earlier, part]
                    .into_iter()
                    .filter(|bytes| !bytes.is_empty())
                    .for_each(|bytes| each(Piece::Oversized(bytes)));
                self.is_oversized = end.is_none();
            } else if end.is_none() {
                self.partial.extend_from_slice(part);
            } else if self.partial.is_empty() {
                each(Piece::Event(Event(part)));
            } else {
                self.partial.extend_from_slice(part);
                each(Piece::Event(Event(&std::mem::take(&mut self.partial))));
            }
        }
    }

    /// An event that has begun but not ended. If the stream ends here, clients discard it.
    pub fn unfinished(&self) -> Event<'_> {
        Event(&self.partial)
    }

    /// The place just after the next blank line.
    fn end_of_event(&mut self, chunk: &[u8]) -> Option<usize> {
        let mut at = usize::from(std::mem::take(&mut self.after_carriage_return) && chunk[0] == b'\n');
        while let Some(length) = memchr::memchr2(b'\r', b'\n', &chunk[at..]) {
            let is_blank = std::mem::replace(&mut self.at_line_start, true) && length == 0;
            at += length;
            self.after_carriage_return = chunk[at..] == *b"\r";
            at += if chunk[at..].starts_with(b"\r\n") { 2 } else { 1 };
            if is_blank {
                return Some(at);
            }
        }
        self.at_line_start &= at == chunk.len();
        None
    }
}

impl<'a> Event<'a> {
    /// Each line's name and value. A comment has an empty name.
    pub fn fields(self) -> impl Iterator<Item = (&'a [u8], &'a [u8])> {
        let mut rest = self.0.strip_prefix(BOM).unwrap_or(self.0);
        let lines = std::iter::from_fn(move || {
            let (line, after) = rest.split_at(memchr::memchr2(b'\r', b'\n', rest).unwrap_or(rest.len()));
            let had_more = !rest.is_empty();
            rest = after.get(1..).unwrap_or_default();
            had_more.then_some(line)
        });
        lines.filter(|line| !line.is_empty()).map(|line| {
            let (name, value) = line.split_at(memchr::memchr(b':', line).unwrap_or(line.len()));
            (name, value.strip_prefix(b": ").or(value.strip_prefix(b":")).unwrap_or(value))
        })
    }

    /// Its `data` lines, joined. Empty if it has none.
    pub fn data(self) -> Cow<'a, [u8]> {
        let lines = self.fields().filter(|(name, _)| *name == b"data").map(|(_, value)| Cow::Borrowed(value));
        let join = |mut all: Cow<'a, [u8]>, line: Cow<'a, [u8]>| {
            all.to_mut().push(b'\n');
            all.to_mut().extend_from_slice(&line);
            all
        };
        lines.reduce(join).unwrap_or_default()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn any_line_ending_and_any_cut_give_the_same_events() {
        for ending in ["\n", "\r\n", "\r"] {
            let stream = "\u{feff}data: a\ndata:b\n\n: note\n\nevent: x\ndata: far too long for the limit\n\ndata: c\n\n".replace('\n', ending);
            for size in 1..=stream.len() {
                let (mut parser, mut bytes, mut data) = (Parser::new(30), Vec::<u8>::new(), Vec::new());
                for chunk in stream.as_bytes().chunks(size) {
                    parser.feed(chunk, |piece| match piece {
                        Piece::Oversized(part) => bytes.extend(part),
                        Piece::Event(event) => {
                            bytes.extend(event.0);
                            data.push(String::from_utf8(event.data().into()).unwrap());
                        }
                    });
                }
                assert_eq!(data, ["a\nb", "", "c"], "{ending:?} in chunks of {size}");
                assert_eq!([&bytes, parser.unfinished().0].concat(), stream.as_bytes());
            }
        }
    }
}
