//! Takes a secret out of a response that echoes it.

use std::collections::BTreeSet;
use std::sync::Arc;

use bytes::Bytes;
use hyper::HeaderMap;
use hyper::header::HeaderValue;

use crate::spelling::Spellings;

const MASK: u8 = b'*';

/// Overwrites a secret with as many asterisks, so that lengths stay true. Clone one for each response.
#[derive(Clone, Default)]
pub struct Redactor {
    secrets: Arc<[Spellings]>,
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
        let secrets = BTreeSet::from_iter(secrets).into_iter().map(Spellings::of).collect();
        Redactor { secrets, held: Vec::new() }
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
        let Some(longest) = self.secrets.iter().map(Spellings::longest).max() else { return chunk };
        let mut chunk =
            self.whole(if self.held.is_empty() { chunk } else { [&self.held[..], &chunk].concat().into() });
        // By the kind of byte, not by a match: a delay would tell a guesser that it has the first bytes right.
        let could_be_part = |byte: &&u8| self.secrets.iter().any(|secret| secret.may_have(**byte));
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
        for found in self.secrets.iter().flat_map(|secret| secret.find_in(bytes)) {
            masked.get_or_insert_with(|| bytes.to_vec())[found].fill(MASK);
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
    fn each_sign_may_be_escaped_in_its_own_way_and_cut_anywhere() {
        for text in [
            r#"@p"a\ss w/o&rd<"#,
            r#"@p\"a\\ss w\/o\u0026rd\u003C"#,
            "%40p%22a%5Css+w/o%26rd%3c",
            "%2540p%2522a%255Css%2520w%252Fo%2526rd%253C",
            r"&#64;p&quot;a\ss w&#x2F;o&amp;rd&lt;",
        ] {
            let sent = Bytes::from(format!("({text})"));
            for size in 1..=sent.len() {
                let mut redactor = Redactor::new(Some(r#"@p"a\ss w/o&rd<"#));
                let mut seen: Vec<u8> =
                    sent.chunks(size).flat_map(|chunk| redactor.push(sent.slice_ref(chunk))).collect();
                seen.extend(redactor.finish());
                assert_eq!(seen, format!("({})", "*".repeat(text.len())).as_bytes(), "{text} by {size}");
            }
        }
    }

    #[test]
    fn a_near_miss_is_left_alone_and_hides_no_hit() {
        let masked = |secret, text: &'static str| Redactor::new(Some(secret)).whole(text.into());
        assert_eq!(masked("ababab/c", "abababab/c ababab/d"), "ab******** ababab/d");
        assert_eq!(masked("!@#$^&()", "a !%40#$^&() b"), "a ********** b");
    }

    #[test]
    fn a_whole_event_is_not_held_back() {
        assert_eq!(Redactor::new(Some("sk-secret")).push("data: sk\n\n".into()), "data: sk\n\n");
    }
}
