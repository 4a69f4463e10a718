//! Finds a secret in text, however JSON, a URL or HTML has escaped its signs.
//!
//! Encoders disagree on which signs to escape, so each sign may be written in its own way.

use std::iter::successors;
use std::ops::Range;

use memchr::memmem::Finder;

const ENTITIES: [(u8, &str); 5] =
    [(b'"', "&quot;"), (b'&', "&amp;"), (b'\'', "&apos;"), (b'<', "&lt;"), (b'>', "&gt;")];

/// All the ways to write one secret.
pub(crate) struct Spellings {
    /// Its longest word, which every spelling has as it is.
    anchor: Finder<'static>,
    /// From the anchor backwards.
    before: Vec<Piece>,
    after: Vec<Piece>,
    longest: usize,
    /// The bytes besides letters and digits that a spelling can have.
    signs: Vec<u8>,
}

/// The ways to write a word, or one sign.
type Piece = Vec<Vec<u8>>;

impl Spellings {
    pub fn of(secret: &str) -> Spellings {
        let parts = Vec::from_iter(secret.as_bytes().chunk_by(|a, b| is_plain(*a) && is_plain(*b)));
        let pieces = Vec::from_iter(parts.iter().copied().map(piece));
        let words = parts.iter().enumerate().filter(|(_, part)| is_plain(part[0]));
        let (before, anchor, after) = match words.max_by_key(|(_, word)| word.len()) {
            Some((at, word)) => (&pieces[..at], *word, &pieces[at + 1..]),
            None => (&[][..], &[][..], &pieces[..]),
        };
        let mut signs = Vec::from_iter(pieces.iter().flatten().flatten().chain(b"-_").copied());
        signs.retain(|byte| !byte.is_ascii_alphanumeric());
        signs.sort_unstable();
        signs.dedup();
        Spellings {
            anchor: Finder::new(anchor).into_owned(),
            before: before.iter().rev().cloned().collect(),
            after: after.into(),
            longest: pieces.iter().filter_map(|piece| piece.iter().map(Vec::len).max()).sum(),
            signs,
        }
    }

    /// The length of the longest.
    pub fn longest(&self) -> usize {
        self.longest
    }

    /// Whether `byte` is of a kind that they have. It tells nothing about the secret's letters and digits.
    pub fn may_have(&self, byte: u8) -> bool {
        byte.is_ascii_alphanumeric() || self.signs.contains(&byte)
    }

    /// Where in `text` the secret is. The places may overlap.
    pub fn find_in(&self, text: &[u8]) -> impl Iterator<Item = Range<usize>> {
        let next = |from: usize| Some(from + self.anchor.find(text.get(from..)?)?);
        successors(next(0), move |at| next(at + 1)).filter_map(|at| {
            let (front, back) = (&text[..at], &text[at + self.anchor.needle().len()..]);
            let start = left_over(front, &self.before, |text, way| text.strip_suffix(way))?;
            Some(start..text.len() - left_over(back, &self.after, |text, way| text.strip_prefix(way))?)
        })
    }
}

/// No encoder escapes these.
fn is_plain(byte: u8) -> bool {
    byte.is_ascii_alphanumeric() || b"-_.".contains(&byte)
}

fn piece(part: &[u8]) -> Piece {
    let sign = part[0];
    if is_plain(sign) {
        return vec![part.into()];
    }
    let in_hex = |digits: String| {
        [format!("%{digits}"), format!("%25{digits}"), format!(r"\u00{digits}"), format!("&#x{digits};")]
    };
    let entity = ENTITIES.iter().find(|(known, _)| *known == sign).map(|(_, name)| name.to_string());
    let escaped = ([format!("{sign:02x}"), format!("{sign:02X}")].into_iter().flat_map(in_hex))
        .chain([format!("&#{sign};"), format!("&#{sign:03};")])
        .chain(entity)
        .chain((sign == b' ').then(|| "+".into()));
    escaped.map(String::into_bytes).chain([vec![sign], vec![b'\\', sign]]).collect()
}

/// The fewest bytes of `text` that remain once `strip` has taken each of `pieces` off it.
fn left_over<'a>(
    text: &'a [u8],
    pieces: &[Piece],
    strip: fn(&'a [u8], &[u8]) -> Option<&'a [u8]>,
) -> Option<usize> {
    // An escape can begin with the sign that it stands for, so there may be several readings.
    let mut rests = vec![text];
    for piece in pieces {
        rests = rests.iter().flat_map(|rest| piece.iter().filter_map(|way| strip(rest, way))).collect();
        rests.sort_by_key(|rest| rest.len());
        rests.dedup_by_key(|rest| rest.len());
        rests.first()?;
    }
    rests.first().map(|rest| rest.len())
}
