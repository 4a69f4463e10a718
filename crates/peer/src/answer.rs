//! The gate's HTTP responses, to the agent and to its peers.

use bytes::Bytes;
use hyper::header::{CONTENT_TYPE, HeaderValue};
use hyper::{Response, StatusCode};
use proxenos_net::{Body, body};
use proxenos_proto::Error;
use proxenos_proto::text::Escaped;

pub type Answer = Response<Body>;

pub const JSON: HeaderValue = HeaderValue::from_static("application/json");
const TEXT: HeaderValue = HeaderValue::from_static("text/plain; charset=utf-8");

/// A 200. The values of `headers` are names, keys and ids, all of which a header can hold.
pub fn json(content: impl Into<Bytes>, headers: &[(&'static str, &str)]) -> Answer {
    let mut answer = with(StatusCode::OK, JSON, content.into());
    for &(name, value) in headers {
        if let Ok(value) = value.try_into() {
            answer.headers_mut().insert(name, value);
        }
    }
    answer
}

pub fn no_content() -> Answer {
    let mut answer = Response::new(body::full(Bytes::new()));
    *answer.status_mut() = StatusCode::NO_CONTENT;
    answer
}

/// One line of text, which ends in the reason code.
pub fn refusal(status: StatusCode, error: &Error) -> Answer {
    with(status, TEXT, format!("proxenos: {} [{}]\n", Escaped(&error.message), error.reason).into())
}

fn with(status: StatusCode, media_type: HeaderValue, content: Bytes) -> Answer {
    let mut answer = Response::new(body::full(content));
    *answer.status_mut() = status;
    answer.headers_mut().insert(CONTENT_TYPE, media_type);
    answer
}
