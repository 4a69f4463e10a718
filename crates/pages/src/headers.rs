//! The headers that every page is sent with, and the checks on those of a request to a loopback port.

use std::net::SocketAddr;

use hyper::header::{CONTENT_TYPE, HOST, HeaderValue, ORIGIN};
use hyper::{HeaderMap, Response, StatusCode};

/// The type of a page.
pub const HTML: &str = "text/html; charset=utf-8";
/// The type of a stylesheet.
pub const CSS: &str = "text/css; charset=utf-8";
/// The type of a script.
pub const JAVASCRIPT: &str = "text/javascript; charset=utf-8";
/// The type of the icon.
pub const SVG: &str = "image/svg+xml";

const ALWAYS: [(&str, &str); 7] = [
    (
        "content-security-policy",
        "default-src 'none'; style-src 'self'; script-src 'self'; img-src 'self'; connect-src 'self'; \
         form-action 'self'; base-uri 'none'; frame-ancestors 'none'",
    ),
    ("x-frame-options", "DENY"),
    ("x-content-type-options", "nosniff"),
    ("referrer-policy", "no-referrer"),
    ("cross-origin-opener-policy", "same-origin"),
    ("cross-origin-resource-policy", "same-origin"),
    ("cache-control", "no-store"),
];

/// A response that runs no inline script or style, cannot be framed or stored, and names itself to nobody.
pub fn response<B>(status: StatusCode, content_type: &'static str, body: B) -> Response<B> {
    let mut response = Response::new(body);
    *response.status_mut() = status;
    let headers = response.headers_mut();
    headers.insert(CONTENT_TYPE, HeaderValue::from_static(content_type));
    for (name, value) in ALWAYS {
        headers.insert(name, HeaderValue::from_static(value));
    }
    response
}

/// Whether `Host` is `address` or `localhost` at its port. Any other name may have been rebound to loopback.
pub fn is_loopback_host(headers: &HeaderMap, address: SocketAddr) -> bool {
    let host = only(headers, HOST.as_str()).unwrap_or_default().to_ascii_lowercase();
    let names = [address.to_string(), format!("localhost:{}", address.port())];
    names.iter().any(|name| *name == host || name.strip_suffix(":80") == Some(&host))
}

/// Fails, saying why, if a page of another origin made the request. Another port is another origin.
///
/// A request that `changes` something must show that it comes from one of our own pages.
pub fn check_origin(headers: &HeaderMap, changes: bool) -> Result<(), &'static str> {
    let own = format!("http://{}", only(headers, HOST.as_str()).unwrap_or_default());
    match (only(headers, ORIGIN.as_str()), only(headers, "sec-fetch-site")) {
        (_, Some(site)) if site != "same-origin" && site != "none" => Err("another site made this request"),
        (Some(origin), _) if origin.eq_ignore_ascii_case(&own) => Ok(()),
        // Under `no-referrer`, a browser sends that origin with our own forms, as the Fetch standard says.
        (Some("null"), Some("same-origin")) => Ok(()),
        (Some(_), _) => Err("another origin made this request"),
        (None, _) if changes => Err("the request does not say which origin made it"),
        (None, _) => Ok(()),
    }
}

/// A header that is repeated, or is not text, reads as empty, which matches nothing.
fn only<'a>(headers: &'a HeaderMap, name: &str) -> Option<&'a str> {
    let mut values = headers.get_all(name).iter();
    let first = values.next()?;
    Some(first.to_str().ok().filter(|_| values.next().is_none()).unwrap_or_default())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn headers(pairs: &[(&'static str, &str)]) -> HeaderMap {
        let given = pairs.iter().filter(|(_, value)| !value.is_empty());
        given.map(|(name, value)| (name.parse().unwrap(), value.parse().unwrap())).collect()
    }

    #[test]
    fn only_our_own_address_is_a_host() {
        for (address, host, is_ours) in [
            ("127.0.0.1:81", "127.0.0.1:81", true),
            ("127.0.0.1:81", "LocalHost:81", true),
            ("[::1]:80", "[::1]", true),
            ("127.0.0.1:81", "127.0.0.1", false),
            ("127.0.0.1:81", "localhost:82", false),
            ("127.0.0.1:81", "rebound.test:81", false),
            ("127.0.0.1:81", "", false),
        ] {
            assert_eq!(
                is_loopback_host(&headers(&[("host", host)]), address.parse().unwrap()),
                is_ours,
                "{host}"
            );
        }
    }

    #[test]
    fn only_our_own_pages_change_anything() {
        for (origin, site, reads, changes) in [
            ("http://localhost:81", "", true, true),
            ("null", "same-origin", true, true),
            ("", "none", true, false),
            ("", "", true, false),
            ("null", "", false, false),
            ("null", "same-site", false, false),
            ("", "same-site", false, false),
            ("http://localhost:82", "", false, false),
        ] {
            let sent = headers(&[("host", "localhost:81"), ("origin", origin), ("sec-fetch-site", site)]);
            let allowed = [false, true].map(|changes| check_origin(&sent, changes).is_ok());
            assert_eq!(allowed, [reads, changes], "{origin} {site}");
        }
    }
}
