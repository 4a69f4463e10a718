//! The gate's own answers: JSON-RPC errors that carry a reason code.

use hyper::header::{ALLOW, HeaderValue};
use hyper::{Response, StatusCode};
use proxenos_gate::front;
use proxenos_net::Body;
use proxenos_proto::{Error, Reason};
use serde_json::json;

use crate::message::Id;

// JSON-RPC's codes, then MCP's, then the gate's own.
pub const PARSE_ERROR: i32 = -32700;
pub const INVALID_REQUEST: i32 = -32600;
pub const METHOD_NOT_FOUND: i32 = -32601;
pub const INVALID_PARAMS: i32 = -32602;
pub const HEADER_MISMATCH: i32 = -32020;
pub const UNSUPPORTED_VERSION: i32 = -32022;
const REFUSED: i32 = -32001;

#[derive(Debug)]
pub struct Refusal {
    pub error: Error,
    status: StatusCode,
    code: i32,
}

impl Refusal {
    pub fn new(status: StatusCode, error: Error) -> Refusal {
        Refusal { error, status, code: REFUSED }
    }

    /// A well-formed call that may not run. Its status is 200, since clients take any other for a
    /// fault of the connection rather than of that call.
    pub fn of_call(error: Error) -> Refusal {
        Refusal::new(StatusCode::OK, error)
    }

    /// MCP gives this fault a code of its own, on which clients list the tools again.
    pub fn of_headers(error: Error) -> Refusal {
        Refusal { error, status: StatusCode::BAD_REQUEST, code: HEADER_MISMATCH }
    }

    /// Gives it the JSON-RPC code that a server would use.
    pub fn with_code(self, code: i32) -> Refusal {
        Refusal { code, ..self }
    }

    pub fn message(&self, id: Option<&Id>) -> String {
        let Error { reason, message, hint } = &self.error;
        let error = json!({
            "code": self.code,
            "message": format!("proxenos: {message} [{reason}]"),
            "data": { "reason": reason, "hint": hint },
        });
        format!(r#"{{"jsonrpc":"2.0","id":{},"error":{error}}}"#, id.map_or("null", |id| &id.json))
    }

    pub fn response(&self, id: Option<&Id>) -> Response<Body> {
        let mut response = front::json(self.status, self.message(id));
        if self.status == StatusCode::METHOD_NOT_ALLOWED {
            response.headers_mut().insert(ALLOW, HeaderValue::from_static("GET, POST, DELETE"));
        }
        response
    }
}

impl From<Error> for Refusal {
    fn from(error: Error) -> Refusal {
        let status = match error.reason {
            Reason::RequestMalformed | Reason::PathNotAllowed => StatusCode::BAD_REQUEST,
            Reason::RequestTooLarge => StatusCode::PAYLOAD_TOO_LARGE,
            Reason::GateFull => StatusCode::SERVICE_UNAVAILABLE,
            _ => StatusCode::BAD_GATEWAY,
        };
        Refusal::new(status, error)
    }
}
