//! Takes a secret out of a response that echoes it.

use std::collections::BTreeSet;
use std::sync::Arc;

use bytes::Bytes;
use hyper::HeaderMap;
use hyper::header::HeaderValue;
use memchr::memmem::Finder;

const MASK: u8 = b'*';
/// How common JSON encoders, and URLs, write the signs of a base64 key.
const ENCODINGS: [&[(&str, &str)]; 5] = [
    &[],
    &[("/", r"\/")],
    &[("=", r"\u003d")],
    &[("+", r"\u002B")],
    &[("/", "%2F"), ("+", "%2B"), ("=", "%3D")],
];

/// Overwrites a secret with as many asterisks, so that lengths stay true. Clone one for each response.
#[derive(Clone, Default)]
pub struct Redactor {
    /// The secret, as it is and as each encoder writes it.
    spellings: Arc<[Finder<'static>]>,
    /// The end of the stream so far, if it could be the start of the secret.
    held: Vec<u8>,
}

impl Redactor {
    /// Anything shorter is a placeholder such as `EMPTY`, and turns up in honest text.
    pub const MIN_SECRET_BYTES: usize = 8;

    /// With no secret, it changes nothing.
    pub fn new(secret: Option<&str>) -> Redactor {
        Redactor::of_all(secret)
    }

    /// The same for several.
    pub fn of_all<'a>(secrets: impl IntoIterator<Item = &'a str>) -> Redactor {
        let secrets = secrets.into_iter().filter(|secret| secret.len() >= Redactor::MIN_SECRET_BYTES);
        let encoded = |secret: &str| {
            ENCODINGS
                .map(|signs| signs.iter().fold(secret.to_owned(), |text, (from, to)| text.replace(from, to)))
        };
        let spellings: BTreeSet<_> = secrets.flat_map(encoded).collect();
        Redactor {
            spellings: spellings.iter().map(|text| Finder::new(text).into_owned()).collect(),
            held: Vec::new(),
        }
    }

    /// Redacts each header's value.
    pub fn headers(&self, headers: &mut HeaderMap) {
        for value in headers.values_mut() {
            if let Some(masked) = self.masked(value.as_bytes()) {
                *value = HeaderValue::from_bytes(&masked).unwrap_or(HeaderValue::from_static(""));
            }
        }
    }

    /// Redacts a body that is all there.
    pub fn whole(&self, body: Bytes) -> Bytes {
        self.masked(&body).map_or(body, Into::into)
    }

    /// Redacts the next chunk of a stream. Only a word that the chunk ends in is held back.
    pub fn push(&mut self, chunk: Bytes) -> Bytes {
        let spellings = || self.spellings.iter().map(Finder::needle);
        let Some(longest) = spellings().map(<[u8]>::len).max() else { return chunk };
        let mut chunk =
            self.whole(if self.held.is_empty() { chunk } else { [&self.held[..], &chunk].concat().into() });
        // By the kind of byte, not by a match: a delay would tell a guesser that it has the first bytes right.
        let could_be_part = |byte: &&u8| {
            byte.is_ascii_alphanumeric()
                || b"-_".contains(byte)
                || spellings().any(|text| text.contains(byte))
        };
        let safe = chunk.len() - chunk.iter().rev().take(longest - 1).take_while(could_be_part).count();
        self.held = chunk.split_off(safe).into();
        chunk
    }

    /// What was still held back when the stream ended.
    pub fn finish(&mut self) -> Bytes {
        std::mem::take(&mut self.held).into()
    }

    fn masked(&self, bytes: &[u8]) -> Option<Vec<u8>> {
        let mut masked = None::<Vec<u8>>;
        for finder in self.spellings.iter() {
            for start in finder.find_iter(bytes) {
                masked.get_or_insert_with(|| bytes.to_vec())[start..][..finder.needle().len()].fill(MASK);
            }
        }
        masked
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_secret_is_found_however_the_stream_is_cut() {
        let text = b"sk-sk-secret and sk-secret, not sk-sec";
        for size in 1..=text.len() {
            let mut redactor = Redactor::new(Some("sk-secret"));
            let mut seen: Vec<u8> =
                text.chunks(size).flat_map(|chunk| redactor.push(Bytes::from_static(chunk))).collect();
            seen.extend(redactor.finish());
            assert_eq!(seen, b"sk-********* and *********, not sk-sec", "chunks of {size}");
        }
    }

    #[test]
    fn a_right_guess_is_delayed_no_more_than_a_wrong_one() {
        let passed = |guess: &'static str| Redactor::new(Some("sk-secret")).push(guess.into());
        assert_eq!((passed("is sk-s"), passed("is sk-x")), ("is ".into(), "is ".into()));
    }

    #[test]
    fn an_encoded_secret_is_found_too() {
        let redactor = Redactor::new(Some("ab/cd+ef="));
        for text in [r"ab\/cd+ef=", r"ab/cd\u002Bef=", r"ab/cd+ef\u003d", "ab%2Fcd%2Bef%3D"] {
            assert_eq!(redactor.whole(text.into()), "*".repeat(text.len()));
        }
    }

    #[test]
    fn a_whole_event_is_not_held_back() {
        assert_eq!(Redactor::new(Some("sk-secret")).push("data: sk\n\n".into()), "data: sk\n\n");
    }
}
