//! The settings that name an OpenTelemetry collector.

use std::fmt;
use std::str::FromStr;

use http::{HeaderName, HeaderValue};
use percent_encoding::percent_decode_str;
use proxenos_proto::serde_as_string;
use proxenos_proto::text::Invalid;
use proxenos_proto::url::Url;

const LOGS_PATH: &str = "/v1/logs";
const MAX_URL_BYTES: usize = 2048;
const MAX_HEADERS: usize = 32;
const MAX_HEADER_BYTES: usize = 8 << 10;
/// They describe the request's body or its connection.
const RESERVED: [&str; 7] = [
    "accept-encoding",
    "connection",
    "content-encoding",
    "content-length",
    "content-type",
    "host",
    "transfer-encoding",
];

/// Where a collector takes logs. It is written with or without the `/v1/logs` at its end.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Collector(Url);

/// What goes with each request, written as in `OTEL_EXPORTER_OTLP_HEADERS`. The values are never shown.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Headers(Vec<(HeaderName, HeaderValue)>);

serde_as_string!(Collector, Headers);

impl Collector {
    /// With its whole path.
    pub fn url(&self) -> &Url {
        &self.0
    }
}

impl FromStr for Collector {
    type Err = Invalid;

    fn from_str(text: &str) -> Result<Self, Invalid> {
        // The URL is shown and recorded.
        if text.contains(['?', '#']) {
            return Err(Invalid("the URL has a query or a fragment; a token goes in `otlp_headers`".into()));
        }
        if text.len() > MAX_URL_BYTES {
            return Err(Invalid(format!("the URL is over {MAX_URL_BYTES} bytes")));
        }
        let whole = text.trim().parse::<Url>()?.to_string();
        let base = whole.trim_end_matches('/');
        format!("{}{LOGS_PATH}", base.strip_suffix(LOGS_PATH).unwrap_or(base)).parse().map(Collector)
    }
}

impl fmt::Display for Collector {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

impl Headers {
    /// Each name, with its value.
    pub fn pairs(&self) -> &[(HeaderName, HeaderValue)] {
        &self.0
    }
}

impl FromStr for Headers {
    type Err = Invalid;

    fn from_str(text: &str) -> Result<Self, Invalid> {
        let pairs = text.split(',').map(str::trim).filter(|pair| !pair.is_empty());
        let headers = pairs.map(header).collect::<Result<Vec<_>, _>>()?;
        if !(1..=MAX_HEADERS).contains(&headers.len()) || text.len() > MAX_HEADER_BYTES {
            return Err(Invalid(format!("give 1 to {MAX_HEADERS} headers, in {MAX_HEADER_BYTES} bytes")));
        }
        Ok(Headers(headers))
    }
}

impl fmt::Display for Headers {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0.iter().map(|(name, _)| format!("{name}=***")).collect::<Vec<_>>().join(","))
    }
}

/// No error quotes `pair`, since it may be all secret.
fn header(pair: &str) -> Result<(HeaderName, HeaderValue), Invalid> {
    let malformed = || Invalid("write NAME=VALUE on one line, with commas between several".into());
    let (name, value) = pair.split_once('=').ok_or_else(malformed)?;
    let value: Vec<_> = percent_decode_str(value.trim()).collect();
    // A token in base64 that was given without its name would pass for one, and be shown.
    if value.iter().all(|&byte| byte == b'=') {
        return Err(malformed());
    }
    let name: HeaderName = name.trim().parse().map_err(|_| malformed())?;
    let mut value = HeaderValue::from_bytes(&value).map_err(|_| malformed())?;
    value.set_sensitive(true);
    if RESERVED.contains(&name.as_str()) {
        return Err(Invalid(format!("the header `{name}` cannot be set")));
    }
    Ok((name, value))
}
