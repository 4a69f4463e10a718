//! Responses. A status of 5xx tells a client to try the same again later, so only passing trouble has one.

use bytes::Bytes;
use hyper::header::{self, HeaderValue};
use hyper::{Response, StatusCode};
use proxenos_net::{Body, body};
use proxenos_proto::hub::Refusal;
use proxenos_proto::text::clip;
use proxenos_proto::{Error, Reason};

use crate::tables::to_json;

pub const JSON: &str = "application/json";
pub const BINARY: &str = "application/octet-stream";
/// A parser's complaint can quote a request, or a peer's answer, at any length.
const MAX_MESSAGE: usize = 512;

pub fn success(media_type: &'static str, bytes: Bytes) -> Response<Body> {
    response(
        if bytes.is_empty() && media_type == JSON { StatusCode::NO_CONTENT } else { StatusCode::OK },
        media_type,
        bytes,
    )
}

/// `error`, short enough to be sent, stored or logged.
pub fn brief(error: Error) -> Error {
    Error { message: clip(&error.message, MAX_MESSAGE).into(), ..error }
}

pub fn refusal(error: Error) -> Response<Body> {
    let status = status(error.reason);
    let mut response = response(status, JSON, to_json(&Refusal::from(error)).unwrap_or_default().into());
    let extra = match status {
        StatusCode::TOO_MANY_REQUESTS | StatusCode::SERVICE_UNAVAILABLE => (header::RETRY_AFTER, "1"),
        StatusCode::UNAUTHORIZED => (header::WWW_AUTHENTICATE, "Proxenos"),
        _ => return response,
    };
    response.headers_mut().insert(extra.0, HeaderValue::from_static(extra.1));
    response
}

pub fn response(status: StatusCode, media_type: &'static str, bytes: Bytes) -> Response<Body> {
    let mut response = Response::new(body::full(bytes));
    *response.status_mut() = status;
    let headers = [
        (header::CONTENT_TYPE, media_type),
        (header::CACHE_CONTROL, "no-store"),
        (header::X_CONTENT_TYPE_OPTIONS, "nosniff"),
    ];
    response.headers_mut().extend(headers.map(|(name, value)| (name, HeaderValue::from_static(value))));
    response
}

pub fn status(reason: Reason) -> StatusCode {
    match reason {
        Reason::Unauthenticated | Reason::ClockSkew => StatusCode::UNAUTHORIZED,
        Reason::AdmissionPending | Reason::NotMember | Reason::PassInvalid => StatusCode::FORBIDDEN,
        Reason::PathNotAllowed | Reason::PeerUnknown | Reason::FileUnavailable => StatusCode::NOT_FOUND,
        Reason::HistoryForked | Reason::KeyReplaced | Reason::AlreadyExists | Reason::AlreadyReviewed => {
            StatusCode::CONFLICT
        }
        Reason::WitnessAhead | Reason::JournalForked => StatusCode::CONFLICT,
        Reason::HeadMismatch => StatusCode::UNPROCESSABLE_ENTITY,
        Reason::RequestTooLarge | Reason::MessageTooLarge | Reason::FilesTooLarge => {
            StatusCode::PAYLOAD_TOO_LARGE
        }
        Reason::RateLimited | Reason::MailboxFull | Reason::StorageFull => StatusCode::TOO_MANY_REQUESTS,
        Reason::HubUnreachable => StatusCode::SERVICE_UNAVAILABLE,
        _ => StatusCode::BAD_REQUEST,
    }
}
