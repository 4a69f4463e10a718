//! JSON that is read in place, so that what passes the gate keeps its bytes.
//!
//! The other side has a parser of its own. Some take the first of two equal keys and some the last,
//! and Go's ignores case. So a key that could be found in two ways is an error here.

use std::borrow::Cow;
use std::collections::HashSet;
use std::iter;

use proxenos_proto::reason::Because;
use proxenos_proto::{Reason, Result};
use serde_json::value::RawValue;

/// What `serde_json` takes too, so whoever reads a call's arguments later can parse them.
const MAX_DEPTH: usize = 127;
const MAX_OPEN_KEYS: usize = 131_072;

/// One valid JSON value, with no white space around it.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Json<'a>(&'a str);

impl<'a> Json<'a> {
    /// Checks the syntax alone: a number may have any size.
    pub fn parse(bytes: &'a [u8]) -> Result<Json<'a>> {
        let value: &RawValue = serde_json::from_slice(bytes).because(Reason::RequestMalformed, "not JSON")?;
        Ok(Json(value.get()))
    }

    pub fn text(self) -> &'a str {
        self.0
    }

    pub fn is_object(self) -> bool {
        self.0.starts_with('{')
    }

    pub fn is_array(self) -> bool {
        self.0.starts_with('[')
    }

    pub fn is_null(self) -> bool {
        self.0 == "null"
    }

    /// `None` also for half a surrogate pair, which parsers mend in different ways.
    pub fn string(self) -> Option<Cow<'a, str>> {
        let inner = self.0.strip_prefix('"')?.strip_suffix('"')?;
        if inner.contains('\\') {
            serde_json::from_str(self.0).ok().map(Cow::Owned)
        } else {
            Some(inner.into())
        }
    }

    /// The keys and values, if this is an object.
    pub fn members(self) -> impl Iterator<Item = (Json<'a>, Json<'a>)> {
        let mut parts = self.parts('{');
        iter::from_fn(move || parts.next().zip(parts.next()))
    }

    /// The elements, if this is an array.
    pub fn elements(self) -> impl Iterator<Item = Json<'a>> {
        self.parts('[')
    }

    /// The values of these keys, in one pass. A repeat or another spelling of one is an error.
    pub fn pick<const N: usize>(self, names: [&str; N]) -> Result<[Option<Json<'a>>; N]> {
        let mut found = [None; N];
        for (key, value) in self.members() {
            let Some(key) = key.string() else { continue };
            for (name, slot) in names.iter().zip(&mut found) {
                if folded(&key).eq(folded(name)) && (slot.replace(value).is_some() || key != *name) {
                    let fault = format!("the key `{name}` is repeated, or spelled in another way");
                    return Err(Reason::RequestMalformed.error(fault));
                }
            }
        }
        Ok(found)
    }

    /// The value that these keys lead to.
    pub fn at(self, path: &[impl AsRef<str>]) -> Result<Option<Json<'a>>> {
        path.iter().try_fold(Some(self), |value, key| match value {
            Some(value) => value.pick([key.as_ref()]).map(|[found]| found),
            None => Ok(None),
        })
    }

    /// Every string at any depth, keys included.
    pub fn strings(self) -> impl Iterator<Item = Json<'a>> {
        Tokens(self.0).filter(|token| token.starts_with('"')).map(Json)
    }

    /// Checks that no object, at any depth, has two keys that some parser takes for the same.
    pub fn check_keys(self) -> Result<()> {
        let refuse = |fault: &str| Err(Reason::RequestMalformed.error(fault));
        let (mut open, mut open_keys, mut previous) = (Vec::<HashSet<String>>::new(), 0, "");
        for token in Tokens(self.0) {
            match token {
                "{" | "[" if open.len() == MAX_DEPTH => return refuse("the JSON is nested too deeply"),
                "{" | "[" => open.push(HashSet::new()),
                "}" | "]" => open_keys -= open.pop().map_or(0, |keys| keys.len()),
                ":" if open_keys == MAX_OPEN_KEYS => return refuse("the JSON has too many keys"),
                ":" => {
                    let Some(key) = Json(previous).string() else { return refuse("a key is not Unicode") };
                    if !open.last_mut().is_some_and(|keys| keys.insert(folded(&key).collect())) {
                        return refuse("two keys of one object are equal, or differ only in case");
                    }
                    open_keys += 1;
                }
                _ => {}
            }
            previous = token;
        }
        Ok(())
    }

    /// The text with some values replaced. They must be parts of this one that do not overlap.
    pub fn replacing(self, mut edits: Vec<(Json<'a>, String)>) -> String {
        edits.sort_by_key(|(old, _)| old.0.as_ptr());
        let (mut text, mut done) = (String::with_capacity(self.0.len()), 0);
        for (old, new) in edits {
            let start = old.0.as_ptr().addr() - self.0.as_ptr().addr();
            text.extend([&self.0[done..start], &new]);
            done = start + old.0.len();
        }
        text + &self.0[done..]
    }

    fn parts(self, opening: char) -> impl Iterator<Item = Json<'a>> {
        let mut tokens = Tokens(self.0.strip_prefix(opening).unwrap_or_default());
        iter::from_fn(move || {
            let rest = tokens.0.trim_start_matches([' ', '\t', '\r', '\n', ',', ':']);
            tokens = Tokens(rest);
            let mut depth = 0_usize;
            loop {
                match tokens.next()? {
                    "{" | "[" => depth += 1,
                    "}" | "]" => depth = depth.checked_sub(1)?,
                    _ => {}
                }
                if depth == 0 {
                    return Some(Json(&rest[..rest.len() - tokens.0.len()]));
                }
            }
        })
    }
}

/// `text` as a JSON string.
pub fn quoted(text: &str) -> String {
    serde_json::Value::from(text).to_string()
}

/// `text` as the laxest parser sees it: without case, so `ſ` is `s`, and cut at a NUL as in C.
pub fn folded(text: &str) -> impl Iterator<Item = char> {
    text.chars().take_while(|&c| c != '\0').map(|c| {
        let mut upper = c.to_uppercase();
        let upper = if upper.len() == 1 { upper.next().unwrap_or(c) } else { c };
        upper.to_lowercase().next().unwrap_or(c)
    })
}

/// The tokens of text that is known to be valid.
struct Tokens<'a>(&'a str);

impl<'a> Iterator for Tokens<'a> {
    type Item = &'a str;

    fn next(&mut self) -> Option<&'a str> {
        let text = self.0.trim_ascii_start();
        let bytes = text.as_bytes();
        let length = match bytes.first()? {
            b'{' | b'}' | b'[' | b']' | b',' | b':' => 1,
            b'"' => {
                let mut end = 1;
                while *bytes.get(end)? != b'"' {
                    end += if bytes[end] == b'\\' { 2 } else { 1 };
                }
                end + 1
            }
            _ => bytes.iter().position(|byte| b",]} \t\r\n".contains(byte)).unwrap_or(bytes.len()),
        };
        let (token, rest) = text.split_at_checked(length)?;
        self.0 = rest;
        Some(token)
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;
    use serde_json::Value;

    use super::*;

    fn json(text: &str) -> Json<'_> {
        Json::parse(text.as_bytes()).unwrap()
    }

    #[test]
    fn keys_that_some_parser_confuses_are_refused() {
        for text in [
            r#"{"a":1,"a":2}"#,
            r#"{"a":1,"\u0061":2}"#,
            r#"[{"x":{"task":1,"taſK":2}}]"#,
            r#"{"k":1,"\u212a":2}"#,
            r#"{"a":1,"a\u0000b":2}"#,
            r#"{"\ud800":1}"#,
        ] {
            assert!(json(text).check_keys().is_err(), "{text}");
        }
        json(r#"{"a":{"a":1e999},"b":[{"a":"a"},{"a":"\":"}]}"#).check_keys().unwrap();
    }

    #[test]
    fn depth_and_width_are_bounded() {
        let nested = |depth| "[".repeat(depth) + &"]".repeat(depth);
        json(&nested(MAX_DEPTH)).check_keys().unwrap();
        serde_json::from_str::<Value>(&nested(MAX_DEPTH)).unwrap();
        assert!(json(&nested(1_000_000)).check_keys().is_err());
        let keys: Vec<_> = (0..=MAX_OPEN_KEYS).map(|key| format!("\"{key}\":0")).collect();
        assert!(json(&format!("{{{}}}", keys.join(","))).check_keys().is_err());
    }

    #[test]
    fn an_edit_leaves_the_other_bytes() {
        let whole = json(r#"{ "a" : 1.50, "b":[ 2 ] ,"c":"\u0041"}"#);
        let [a, b] = whole.pick(["a", "b"]).unwrap().map(Option::unwrap);
        let edited = whole.replacing(vec![(b, "[]".into()), (a, "7".into())]);
        assert_eq!(edited, r#"{ "a" : 7, "b":[] ,"c":"\u0041"}"#);
    }

    fn rebuilt(json: Json) -> Value {
        match json.text().as_bytes()[0] {
            b'{' => json.members().map(|(key, value)| (key.string().unwrap(), rebuilt(value))).collect(),
            b'[' => json.elements().map(rebuilt).collect(),
            _ => json.text().parse().unwrap(),
        }
    }

    fn values() -> impl Strategy<Value = Value> {
        const TEXT: &str = r#"[\\"{}\[\],: aé\n]{0,6}"#;
        let leaf = prop_oneof![Just(Value::Null), any::<i32>().prop_map_into(), TEXT.prop_map_into()];
        leaf.prop_recursive(4, 40, 5, |inner| {
            prop_oneof![
                prop::collection::vec(inner.clone(), 0..5).prop_map_into(),
                prop::collection::vec((TEXT, inner), 0..5).prop_map(Value::from_iter),
            ]
        })
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default() })]

        #[test]
        fn it_reads_what_a_full_parser_reads(value in values()) {
            for text in [format!("{value}"), format!(" {value:#}\r\n")] {
                prop_assert_eq!(&rebuilt(json(&text)), &value);
            }
        }
    }
}
