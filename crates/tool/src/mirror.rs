//! The `Mcp-*` headers that repeat a part of the body.
//!
//! The gate decides on the body. A router behind it may go by these, so they must say the same.

use data_encoding::BASE64;
use hyper::HeaderMap;
use proxenos_proto::{Error, Reason, Result};

use crate::catalog::Mirror;
use crate::json::Json;
use crate::message::Message;

pub const VERSION: &str = "mcp-protocol-version";
const METHOD: &str = "mcp-method";
const NAME: &str = "mcp-name";
pub const PARAM: &str = "mcp-param-";
const MAX_SEARCH_DEPTH: usize = 8;

/// Checks each header that is present. If `must_be_complete`, none may be missing either.
pub fn check(
    headers: &HeaderMap,
    message: &Message,
    mirrors: &[Mirror],
    must_be_complete: bool,
) -> Result<()> {
    let compare = |name: &str, expected: Option<&str>| match (value(headers, name)?, expected) {
        (Some(found), _) if Some(found.as_str()) != expected => Err(mismatch(name, "differs from the body")),
        (None, Some(_)) if must_be_complete => Err(mismatch(name, "is missing")),
        _ => Ok(()),
    };
    if message.version.is_some() {
        compare(VERSION, message.version.as_deref())?;
    }
    compare(METHOD, message.method.as_deref())?;
    if !must_be_complete && !headers.keys().any(|name| name == NAME || name.as_str().starts_with(PARAM)) {
        return Ok(());
    }

    let params = message.json()?.at(&["params"])?;
    let within = |key: &str| params.map_or(Ok(None), |params| params.at(&[key]));
    let subject = match message.method.as_deref() {
        Some("tools/call" | "prompts/get") => Some("name"),
        Some("resources/read") => Some("uri"),
        Some("tasks/get" | "tasks/update" | "tasks/cancel") => Some("taskId"),
        _ => None,
    };
    // An extension may name anything among its parameters.
    match (subject, value(headers, NAME)?) {
        (Some(key), _) => compare(NAME, within(key)?.and_then(Json::string).as_deref())?,
        (None, Some(name)) if !params.is_some_and(|params| contains(params, &name, 1)) => {
            return Err(mismatch(NAME, "differs from the body"));
        }
        (None, _) => {}
    }
    check_arguments(headers, within("arguments")?, mirrors, must_be_complete)
}

/// For a request with no body, where there is nothing to repeat.
pub fn without_mirrors(headers: &HeaderMap) -> HeaderMap {
    let is_mirror = |name: &str| name == METHOD || name == NAME || name.starts_with(PARAM);
    let others = headers.iter().filter(|(name, _)| !is_mirror(name.as_str()));
    others.map(|(name, value)| (name.clone(), value.clone())).collect()
}

fn check_arguments(
    headers: &HeaderMap,
    arguments: Option<Json>,
    mirrors: &[Mirror],
    must_be_complete: bool,
) -> Result<()> {
    let argument = |mirror: &Mirror| arguments.map_or(Ok(None), |arguments| arguments.at(&mirror.path));
    for name in headers.keys().map(|name| name.as_str()) {
        let Some(suffix) = name.strip_prefix(PARAM) else { continue };
        let found = value(headers, name)?.unwrap_or_default();
        let agrees = match mirrors.iter().find(|mirror| mirror.header == suffix) {
            Some(mirror) => argument(mirror)?.is_some_and(|argument| contains(argument, &found, 0)),
            // Only the tool's schema says which argument it repeats, but it must repeat one.
            None => arguments.is_some_and(|arguments| contains(arguments, &found, MAX_SEARCH_DEPTH)),
        };
        if !agrees {
            return Err(mismatch(name, "differs from the body"));
        }
    }
    for mirror in mirrors.iter().filter(|_| must_be_complete) {
        let name = format!("{PARAM}{}", mirror.header);
        if argument(mirror)?.is_some_and(|argument| !argument.is_null()) && !headers.contains_key(&name) {
            return Err(mismatch(&name, "is missing"));
        }
    }
    Ok(())
}

/// Whether `json` is `text`, or has it as a value within `depth` objects.
fn contains(json: Json, text: &str, depth: usize) -> bool {
    if json.is_object() {
        return depth > 0 && json.members().any(|(_, value)| contains(value, text, depth - 1));
    }
    match json.string() {
        Some(string) => string == text,
        None => without_zero_fraction(json.text()) == without_zero_fraction(text),
    }
}

fn without_zero_fraction(number: &str) -> &str {
    number
        .split_once('.')
        .filter(|(_, fraction)| fraction.bytes().all(|b| b == b'0'))
        .map_or(number, |it| it.0)
}

/// The header's one value, out of the Base64 wrapping that names and arguments may have.
fn value(headers: &HeaderMap, name: &str) -> Result<Option<String>> {
    let Some(value) = headers.get(name) else { return Ok(None) };
    let text = value.to_str().map_err(|_| mismatch(name, "is not ASCII"))?;
    let wrapped = text.strip_prefix("=?base64?").and_then(|rest| rest.strip_suffix("?="));
    let Some(wrapped) = wrapped.filter(|_| name != VERSION && name != METHOD) else {
        return Ok(Some(text.into()));
    };
    let decoded = BASE64.decode(wrapped.as_bytes()).ok().and_then(|bytes| String::from_utf8(bytes).ok());
    decoded.map(Some).ok_or_else(|| mismatch(name, "is not valid Base64 of UTF-8"))
}

pub fn mismatch(header: &str, fault: &str) -> Error {
    Reason::RequestMalformed.error(format!("the header `{header}` {fault}"))
}

#[cfg(test)]
mod tests {
    use hyper::header::HeaderName;

    use super::*;

    fn passes(headers: &[(&'static str, &str)], must_be_complete: bool) -> bool {
        let call = r#"{"jsonrpc":"2.0","id":1,"method":"tools/call",
            "params":{"name":"é","arguments":{"region":"us","other":"eu","at":{"n":42}}}}"#;
        let headers =
            headers.iter().map(|(name, value)| (HeaderName::from_static(name), value.parse().unwrap()));
        let mirrors = [Mirror { header: "zone".into(), path: vec!["region".into()] }];
        check(&headers.collect(), &Message::screen(call.into()).unwrap(), &mirrors, must_be_complete).is_ok()
    }

    #[test]
    fn headers_that_agree_pass_and_none_may_be_missing_if_asked() {
        let all = [(METHOD, "tools/call"), (NAME, "=?base64?w6k=?="), ("mcp-param-zone", "us")];
        assert!(passes(&all, true));
        assert!(passes(&[("mcp-param-unknown", "42.0")], false));
        assert!(!passes(&all[1..], true) && !passes(&all[..2], true));
    }

    #[test]
    fn headers_that_differ_are_refused() {
        for header in [
            (METHOD, "ping"),
            (NAME, "pay"),
            (NAME, "=?base64?w6k?="),
            ("mcp-param-zone", "eu"),
            ("mcp-param-unknown", "asia"),
        ] {
            assert!(!passes(&[header], false), "{header:?}");
        }
    }
}
