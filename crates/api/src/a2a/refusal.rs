//! Our reasons, as A2A's errors and HTTP's statuses.

use hyper::header::{HeaderValue, RETRY_AFTER, WWW_AUTHENTICATE};
use hyper::{Response, StatusCode};
use proxenos_a2a::ErrorKind;
use proxenos_net::Body;
use proxenos_proto::{Error, Reason};

use super::dialect::Dialect;

/// Why a request is not served.
pub struct Refusal {
    error: proxenos_a2a::Error,
    /// The status in either binding. Without one, JSON-RPC has 200 and HTTP+JSON has that of the kind.
    status: Option<StatusCode>,
}

impl Refusal {
    /// One of the protocol's own errors.
    pub fn new(kind: ErrorKind, cause: Error) -> Refusal {
        Refusal { error: kind.of(cause), status: None }
    }

    /// A request that is not let in.
    pub fn guard(status: StatusCode, cause: Error) -> Refusal {
        Refusal::new(ErrorKind::InvalidRequest, cause).with(status)
    }

    pub fn invalid(why: impl Into<String>) -> Refusal {
        Refusal::new(ErrorKind::InvalidParams, Reason::RequestMalformed.error(why))
    }

    pub fn with(self, status: StatusCode) -> Refusal {
        Refusal { status: Some(status), ..self }
    }

    pub fn response(&self, dialect: &Dialect) -> Response<Body> {
        let mut response = dialect.respond(self.json(dialect).into());
        *response.status_mut() = match dialect {
            Dialect::Rest => self.rest_status(),
            Dialect::Rpc { .. } => self.status.unwrap_or(StatusCode::OK),
        };
        response.headers_mut().extend(match self.status {
            Some(StatusCode::UNAUTHORIZED) => Some((WWW_AUTHENTICATE, HeaderValue::from_static("Bearer"))),
            Some(StatusCode::SERVICE_UNAVAILABLE) => Some((RETRY_AFTER, HeaderValue::from_static("1"))),
            _ => None,
        });
        response
    }

    pub fn json(&self, dialect: &Dialect) -> Vec<u8> {
        match dialect {
            Dialect::Rest => self.error.to_status(self.rest_status().as_u16()).to_string().into(),
            Dialect::Rpc { id, .. } => Dialect::envelope::<()>(id, Err(self.error.to_rpc())),
        }
    }

    fn rest_status(&self) -> StatusCode {
        self.status.or(self.error.kind.http_status().try_into().ok()).unwrap_or(StatusCode::BAD_REQUEST)
    }
}

impl From<Error> for Refusal {
    fn from(cause: Error) -> Refusal {
        match cause.reason {
            Reason::TaskNotFound | Reason::ContentExpired => Refusal::new(ErrorKind::TaskNotFound, cause),
            Reason::TaskEnded | Reason::PaymentRequired => {
                Refusal::new(ErrorKind::UnsupportedOperation, cause)
            }
            Reason::PeerNotAllowed | Reason::PeerDenied | Reason::ApprovalPending => {
                Refusal::guard(StatusCode::FORBIDDEN, cause)
            }
            Reason::RequestTooLarge | Reason::MessageTooLarge | Reason::FilesTooLarge => {
                Refusal::guard(StatusCode::PAYLOAD_TOO_LARGE, cause)
            }
            Reason::RequestMalformed
            | Reason::MessageMalformed
            | Reason::InvalidPayload
            | Reason::KeyReused
            | Reason::PeerUnknown
            | Reason::Usage => Refusal::new(ErrorKind::InvalidParams, cause),
            Reason::GateFull
            | Reason::HubUnreachable
            | Reason::NodeUnavailable
            | Reason::RateLimited
            | Reason::StoreUnavailable => {
                Refusal::new(ErrorKind::Internal, cause).with(StatusCode::SERVICE_UNAVAILABLE)
            }
            _ => Refusal::new(ErrorKind::Internal, cause),
        }
    }
}
