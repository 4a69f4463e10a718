//! What a program gets in place of the server's response.

use std::error::Error as _;

use hyper::header::{CONNECTION, HeaderValue};
use hyper::{Response, StatusCode};
use proxenos_net::Body;
use proxenos_proto::{Error, Reason};

use crate::front;

pub(super) enum Failure {
    /// A response of the gate's own says why.
    Refused(Error),
    /// The server dropped the request, and so does the gate: in HTTP/2 with this code, in HTTP/1 with the
    /// connection.
    Dropped(h2::Reason),
}

impl Failure {
    /// A client sends a request again if it met the end of a kept connection, but not if it got a 502.
    pub fn to_pass_on(error: &hyper::Error, is_kept_http1: bool) -> Option<Failure> {
        let reason = match error.source().and_then(|cause| cause.downcast_ref::<h2::Error>()) {
            // Only the streams that the server has not begun end with its GOAWAY (RFC 9113, section 8.7).
            Some(cause) if cause.is_remote() && cause.is_go_away() => h2::Reason::REFUSED_STREAM,
            Some(cause) if cause.is_remote() => cause.reason()?,
            None if is_kept_http1 && !error.is_parse() => h2::Reason::CANCEL,
            _ => return None,
        };
        Some(Failure::Dropped(reason))
    }
}

impl From<Error> for Failure {
    fn from(error: Error) -> Failure {
        Failure::Refused(error)
    }
}

pub(super) fn refusal(error: Error) -> Response<Body> {
    let status = match error.reason {
        Reason::UpstreamUnreachable | Reason::ProxyFailed | Reason::ResponseUnreadable => {
            StatusCode::BAD_GATEWAY
        }
        Reason::StoreUnavailable | Reason::JournalDamaged => StatusCode::SERVICE_UNAVAILABLE,
        _ => StatusCode::FORBIDDEN,
    };
    let mut response = front::line(status, &error);
    response.headers_mut().insert(CONNECTION, HeaderValue::from_static("close"));
    response
}
