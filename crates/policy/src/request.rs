//! Which requests an inspected host may be sent.
//!
//! Servers disagree on what a path means. So a path is read in each way that is common, and a pattern
//! must match every reading. A path that any of them takes upwards matches no pattern.

use std::fmt;
use std::str::FromStr;

use percent_encoding::percent_decode_str;
use proxenos_proto::text::Invalid;
use proxenos_proto::{Reason, serde_as_string};
use serde::{Deserialize, Serialize};

use crate::address::HostRule;
use crate::gates::Pattern;

/// One for each proxy that might decode a path before the server does.
const MAX_DECODINGS: usize = 4;
/// What Unicode normalisation turns into dots and slashes.
const LOOKALIKES: [char; 7] = ['․', '‥', '…', '﹒', '．', '／', '＼'];

/// Requests that one host may be sent. A host with rules may be sent no others.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct RequestRule {
    /// Where it applies. It does not allow the host.
    pub host: HostRule,
    /// Empty for any.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub methods: Vec<Method>,
    /// Empty for any.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub paths: Vec<PathPattern>,
}

/// An HTTP method, in upper case.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Method(String);

/// A set of paths: `*` stands for text within a segment, and `**` for any number of segments.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct PathPattern {
    written: String,
    readings: [Vec<Pattern>; 3],
}

serde_as_string!(Method, PathPattern);

/// The segments of one path: as written, fully decoded, and without what servers cut off.
struct Readings([Vec<String>; 3]);

/// Decides a request by `rules`, which are all those of its host.
pub(crate) fn decide<'a>(
    rules: impl Iterator<Item = &'a RequestRule>,
    method: &str,
    path: &str,
) -> Result<(), Reason> {
    let readings = Readings::of(path);
    let mut verdict = Ok(());
    for rule in rules {
        verdict = verdict.and(Err(Reason::RequestNotAllowed));
        match &readings {
            _ if !rule.takes(method) => {}
            _ if rule.paths.is_empty() => return Ok(()),
            Some(path) if rule.paths.iter().any(|pattern| pattern.matches(path)) => return Ok(()),
            Some(_) => {}
            None => verdict = Err(Reason::PathAmbiguous),
        }
    }
    verdict
}

impl RequestRule {
    /// `HEAD` tells no more than `GET` does.
    fn takes(&self, method: &str) -> bool {
        let covers = |Method(listed): &Method| listed == method || (listed == "GET" && method == "HEAD");
        self.methods.is_empty() || self.methods.iter().any(covers)
    }
}

impl PathPattern {
    fn matches(&self, Readings(readings): &Readings) -> bool {
        self.readings.iter().zip(readings).all(|(pattern, segments)| {
            // Whether the parts so far can match the first n segments.
            let mut reached: Vec<_> = (0..=segments.len()).map(|count| count == 0).collect();
            for part in pattern {
                if matches!(part, Pattern::Glob(glob) if glob == "**") {
                    (1..reached.len()).for_each(|count| reached[count] |= reached[count - 1]);
                } else {
                    let further = segments.iter().zip(&reached).map(|(next, &is)| is && part.matches(next));
                    reached = [false].into_iter().chain(further).collect();
                }
            }
            reached[segments.len()]
        })
    }
}

impl Readings {
    /// `None` if the path could lead upwards, or cannot be read at all.
    fn of(path: &str) -> Option<Readings> {
        let path = path.strip_prefix('/')?;
        let is_escape = |rest: &str| rest.bytes().take(2).filter(u8::is_ascii_hexdigit).count() == 2;
        if !path.split('%').skip(1).all(is_escape) {
            return None;
        }
        let mut written = Vec::new();
        for segment in path.split_terminator('/') {
            let segment = decoded(segment)?;
            // npm writes `@scope/name` as one segment, and means two.
            let parts = if segment.starts_with('@') { 2 } else { 1 };
            written.extend(segment.splitn(parts, '/').map(String::from));
        }
        let plain = fully_decoded(path)?.replace('\\', "/");
        let is_dots = |segment: &str| {
            let name = segment.split([';', '?', '#']).next().unwrap_or_default();
            name.contains('.') && name.chars().all(|c| c == '.' || c.is_whitespace())
        };
        if plain.contains(char::is_control) || plain.contains(LOOKALIKES) || plain.split('/').any(is_dots) {
            return None;
        }
        let bare = plain.split(['?', '#']).take(1).flat_map(|path| path.split('/'));
        let bare = bare.filter_map(|segment| segment.split(';').next()).filter(|name| !name.is_empty());
        let bare = bare.map(Into::into).collect();
        Some(Readings([written, plain.split_terminator('/').map(Into::into).collect(), bare]))
    }
}

fn decoded(text: &str) -> Option<String> {
    percent_decode_str(text).decode_utf8().ok().map(Into::into)
}

fn fully_decoded(text: &str) -> Option<String> {
    let mut text = text.to_owned();
    for _ in 0..=MAX_DECODINGS {
        let next = decoded(&text)?;
        if next == text {
            return Some(text);
        }
        text = next;
    }
    None
}

impl FromStr for PathPattern {
    type Err = Invalid;

    fn from_str(text: &str) -> Result<Self, Invalid> {
        let invalid = |why: &str| Invalid(format!("`{text}` is not a path pattern: {why}"));
        if !text.starts_with('/') {
            return Err(invalid("it does not start with `/`"));
        }
        if text.contains(['?', '#']) {
            return Err(invalid("rules do not look at the query"));
        }
        if text.split('/').any(|segment| segment.contains("**") && segment != "**") {
            return Err(invalid("`**` must be a whole segment"));
        }
        let Readings(readings) =
            Readings::of(text).ok_or_else(|| invalid("it has a dot segment or a broken `%` escape"))?;
        let readings = readings.map(|segments| segments.into_iter().map(Pattern::Glob).collect());
        Ok(PathPattern { written: text.into(), readings })
    }
}

impl FromStr for Method {
    type Err = Invalid;

    fn from_str(text: &str) -> Result<Self, Invalid> {
        if text.is_empty() || !text.bytes().all(|b| b.is_ascii_alphabetic() || b == b'-') {
            return Err(Invalid(format!("`{text}` is not an HTTP method")));
        }
        Ok(Method(text.to_ascii_uppercase()))
    }
}

impl fmt::Display for Method {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

impl fmt::Display for PathPattern {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.written)
    }
}

impl fmt::Display for RequestRule {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let listed =
            |words: Vec<&str>, any: &str| if words.is_empty() { any.into() } else { words.join("|") };
        let methods = listed(self.methods.iter().map(|Method(name)| name.as_str()).collect(), "*");
        let paths = listed(self.paths.iter().map(|pattern| pattern.written.as_str()).collect(), "/**");
        write!(f, "{methods} {} {paths}", self.host)
    }
}
