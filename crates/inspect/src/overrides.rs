//! The conventions by which a request asks to be taken for another.

use std::collections::BTreeSet;

use http_body_util::Either;
use hyper::body::Body;
use hyper::header::{CONTENT_TYPE, HeaderName};
use hyper::{HeaderMap, Method, Request};
use percent_encoding::percent_decode;
use proxenos_net::body::read_bounded;
use proxenos_net::heading::is_compressed;
use proxenos_proto::{Reason, Result};

use crate::Outgoing;

const MAX_FORM_BYTES: usize = 1 << 20;
/// Each is decided and recorded. An honest request has one.
const MAX_METHODS: usize = 4;
const METHOD_HEADERS: [&str; 3] = ["x-http-method-override", "x-http-method", "x-method-override"];
/// As [`is_method_field`] reduces them: `_method`, `$httpMethod`, and the first header as a field.
const METHOD_FIELDS: [&str; 3] = ["_method", "$httpmethod", "x-http-method-override"];
/// Servers take these for the word of a proxy in front of them.
const REDIRECTIONS: [&str; 11] = [
    "forwarded",
    "x-forwarded-host",
    "x-forwarded-prefix",
    "x-forwarded-server",
    "x-forwarded-uri",
    "x-host",
    "x-http-host-override",
    "x-original-host",
    "x-original-uri",
    "x-original-url",
    "x-rewrite-url",
];

/// Removes the headers that name another host or path.
pub(crate) fn remove_redirections(headers: &mut HeaderMap) {
    let found: Vec<_> = headers.keys().filter(|name| is_among(name, &REDIRECTIONS)).cloned().collect();
    for name in found {
        headers.remove(name);
    }
}

/// The methods that the headers and the query of `request` name.
pub(crate) fn in_head<B>(request: &Request<B>) -> Result<BTreeSet<String>> {
    let headers = request.headers().iter().filter(|(name, _)| is_among(name, &METHOD_HEADERS));
    let query = request.uri().query().unwrap_or_default();
    few(headers.map(|(_, value)| method(value.as_bytes())).chain(in_fields(query.as_bytes())))
}

/// Whether a server could read the body of `request` as an URL-encoded form. Some do if it has no type.
pub(crate) fn has_form(request: &Request<Outgoing>) -> bool {
    let types = request.headers().get_all(CONTENT_TYPE).iter();
    let types: Vec<_> = types.map(|value| String::from_utf8_lossy(value.as_bytes()).to_lowercase()).collect();
    let is_form = |kind: &String| kind.contains("x-www-form-urlencoded") || !kind.contains('/');
    request.method() == Method::POST
        && !request.body().is_end_stream()
        && (types.is_empty() || types.iter().any(is_form))
}

/// The methods that the form in `request` names. It is then held whole.
pub(crate) async fn in_form(request: &mut Request<Outgoing>) -> Result<BTreeSet<String>> {
    if is_compressed(request.headers()) {
        let error = Reason::RequestMalformed.error("a compressed form cannot be searched for `_method`");
        return Err(error.hint("Send it uncompressed, or give the path a rule with no `methods`."));
    }
    let form = read_bounded(request.body_mut(), MAX_FORM_BYTES).await?;
    *request.body_mut() = Either::Right(form.clone().into());
    few(in_fields(&form))
}

fn few(named: impl Iterator<Item = String>) -> Result<BTreeSet<String>> {
    let mut methods = BTreeSet::new();
    for method in named.filter(|method| !method.is_empty()) {
        methods.insert(method);
        if methods.len() > MAX_METHODS {
            return Err(Reason::RequestMalformed.error(format!("it names over {MAX_METHODS} other methods")));
        }
    }
    Ok(methods)
}

fn in_fields(fields: &[u8]) -> impl Iterator<Item = String> {
    fields.split(|byte| b"&;".contains(byte)).filter_map(|field| {
        let mut halves =
            field.splitn(2, |&byte| byte == b'=').map(|half| Vec::from_iter(percent_decode(half)));
        let (name, value) = (halves.next()?, halves.next()?);
        is_method_field(&name).then(|| method(&value))
    })
}

/// PHP drops leading spaces, ends a name at a NUL and reads a dot as `_`. Others allow brackets.
fn is_method_field(name: &[u8]) -> bool {
    let name = String::from_utf8_lossy(name).to_lowercase().replace('.', "_");
    let name = name.trim_start_matches([' ', '+', '[', ']']).split(['\0', '[', ']']).next();
    name.is_some_and(|name| METHOD_FIELDS.contains(&name))
}

/// To a CGI program, `_` and `-` in a header's name are the same.
fn is_among(name: &HeaderName, names: &[&str]) -> bool {
    names.contains(&name.as_str().replace('_', "-").as_str())
}

fn method(value: &[u8]) -> String {
    String::from_utf8_lossy(value).trim().to_uppercase()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_method_field_is_found_in_any_spelling() {
        for fields in [
            "_method=DELETE",
            "a=b&%5Fmethod=d%65lete",
            "a=b;_METHOD=DELETE",
            "+.method=DELETE",
            "[_method]=DELETE",
            "_method[]=DELETE",
            "%24httpMethod=DELETE",
        ] {
            assert_eq!(Vec::from_iter(in_fields(fields.as_bytes())), ["DELETE"], "{fields}");
        }
        assert_eq!(in_fields(b"method=a&payment_method=b&c=_method&_method").count(), 0);
    }
}
