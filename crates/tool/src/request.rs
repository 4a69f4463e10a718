//! An HTTP request from the agent: checked, read to its end, and cut down to what MCP needs.

use bytes::Bytes;
use data_encoding::HEXLOWER;
use http_body_util::BodyExt;
use hyper::body::Incoming;
use hyper::header::{CONNECTION, CONTENT_TYPE, HeaderName, UPGRADE};
use hyper::http::request::Parts;
use hyper::{HeaderMap, Method, StatusCode};
use proxenos_gate::front::check_origin;
use proxenos_net::heading::is_compressed;
use proxenos_proto::reason::Because;
use proxenos_proto::{Reason, Result};

use crate::PATH;
use crate::memory::{MAX_REQUEST_BYTES, Memory};
use crate::message::{Id, Message};
use crate::mirror::{self, VERSION};
use crate::refusal::Refusal;

pub const SESSION: &str = "mcp-session-id";
/// The first revision that has no sessions.
pub const STATELESS_REVISION: &str = "2026-07-28";
/// With `Mcp-*`, all that a server gets. Others could override the method, the path or the caller.
const PASSED: [&str; 7] =
    ["accept", "authorization", "baggage", "last-event-id", "traceparent", "tracestate", "user-agent"];

/// A request in good form. Whether its call may run is yet to be decided.
pub struct Screened {
    pub method: Method,
    pub headers: HeaderMap,
    /// A POST has one, and nothing else does.
    pub message: Option<Message>,
}

impl Screened {
    pub async fn read(head: Parts, body: Incoming, memory: &Memory) -> Result<Screened, Refusal> {
        check_target(&head)?;
        check_framing(&head)?;
        let headers = passed_headers(&head.headers).map_err(Refusal::of_headers)?;
        let bytes = read_body(body, memory).await?;
        let (headers, message) = match head.method {
            Method::POST => (headers, Some(Message::screen(bytes)?)),
            _ if bytes.is_empty() => (mirror::without_mirrors(&headers), None),
            _ => return Err(Reason::RequestMalformed.error("only a POST may have a body").into()),
        };
        Ok(Screened { method: head.method, headers, message })
    }

    pub fn id(&self) -> Option<&Id> {
        self.message.as_ref()?.id.as_ref()
    }

    pub fn tool(&self) -> Option<&str> {
        self.message.as_ref()?.tool.as_deref()
    }

    pub fn session(&self) -> Option<&str> {
        self.headers.get(SESSION)?.to_str().ok()
    }

    /// Whether it follows 2026-07-28 or later, where there are no sessions and hanging up cancels.
    pub fn is_stateless(&self) -> bool {
        let is_declared = self.message.as_ref().is_some_and(|message| message.version.is_some());
        let is_handshake = self.message.as_ref().is_some_and(|message| message.is("initialize"));
        let is_recent = self.headers.get(VERSION).is_some_and(|it| *it >= *STATELESS_REVISION);
        (is_declared && self.session().is_none()) || (is_recent && !is_handshake)
    }
}

/// A session id that nobody can guess.
pub fn new_session_id() -> Result<String> {
    let mut random = [0; 16];
    getrandom::fill(&mut random).because(Reason::SandboxFailed, "making a session id")?;
    Ok(HEXLOWER.encode(&random))
}

fn check_target(head: &Parts) -> Result<(), Refusal> {
    let refuse = |status, fault: &str| {
        let hint = format!("Send GET, POST or DELETE to {PATH} itself.");
        Err(Refusal::new(status, Reason::PathNotAllowed.error(fault).hint(hint)))
    };
    if ![Method::GET, Method::POST, Method::DELETE].contains(&head.method) {
        return refuse(StatusCode::METHOD_NOT_ALLOWED, "MCP does not use this HTTP method");
    }
    match head.uri.path().strip_prefix(PATH) {
        Some("" | "/") if head.uri.query().is_none() => {}
        Some(_) => return refuse(StatusCode::BAD_REQUEST, "the endpoint takes no further path and no query"),
        None => return refuse(StatusCode::NOT_FOUND, "there is nothing at this path"),
    }
    check_origin(&head.headers).map_err(|foreign| Refusal::new(StatusCode::FORBIDDEN, foreign))
}

fn check_framing(head: &Parts) -> Result<(), Refusal> {
    let refuse = |status, fault| Err(Refusal::new(status, Reason::RequestMalformed.error(fault)));
    let words = |name: HeaderName, separator: u8| {
        let values = head.headers.get_all(name).into_iter();
        let words = values.flat_map(move |value| value.as_bytes().split(move |&byte| byte == separator));
        words.map(|word| word.trim_ascii().to_ascii_lowercase())
    };
    if head.headers.contains_key(UPGRADE) || words(CONNECTION, b',').any(|word| word == b"upgrade") {
        return refuse(StatusCode::BAD_REQUEST, "the connection cannot be upgraded");
    }
    if is_compressed(&head.headers) {
        return refuse(StatusCode::UNSUPPORTED_MEDIA_TYPE, "the body must not be compressed");
    }
    // In UTF-7, which some servers decode, the same bytes are another message.
    let plain: [&[u8]; 3] = [b"application/json", b"charset=utf-8", b"charset=\"utf-8\""];
    if head.method == Method::POST && words(CONTENT_TYPE, b';').any(|word| !plain.contains(&&*word)) {
        return refuse(StatusCode::UNSUPPORTED_MEDIA_TYPE, "the body must be `application/json`, in UTF-8");
    }
    Ok(())
}

fn passed_headers(all: &HeaderMap) -> Result<HeaderMap> {
    let mut passed = HeaderMap::new();
    for (name, value) in all {
        let is_mcp = name.as_str().starts_with("mcp-");
        if is_mcp && (passed.contains_key(name) || value.to_str().is_err()) {
            return Err(mirror::mismatch(name.as_str(), "is repeated, or is not ASCII"));
        }
        // CGI and its heirs take `_` for `-`.
        let is_alias = name.as_str().contains('_') && !name.as_str().starts_with(mirror::PARAM);
        if (is_mcp && !is_alias) || PASSED.contains(&name.as_str()) {
            passed.append(name, value.clone());
        }
    }
    Ok(passed)
}

async fn read_body(mut body: Incoming, memory: &Memory) -> Result<Bytes> {
    let (mut buffer, mut length) = (memory.buffer(), 0);
    while let Some(frame) = body.frame().await {
        let data = frame.because(Reason::RequestMalformed, "the body broke off")?.into_data();
        let data = data.unwrap_or_default();
        length += data.len();
        // Most clients send all before they listen, and would see a reset instead of the refusal.
        match length {
            ..=MAX_REQUEST_BYTES => buffer.push(&data)?,
            _ if length > 4 * MAX_REQUEST_BYTES => break,
            _ => {}
        }
    }
    if length > MAX_REQUEST_BYTES {
        return Err(
            Reason::RequestTooLarge.error(format!("the body is over {} MiB", MAX_REQUEST_BYTES >> 20))
        );
    }
    Ok(buffer.take())
}
