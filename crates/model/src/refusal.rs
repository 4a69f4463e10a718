//! A refusal in the shape of the provider's own errors, so that its SDK shows the message.

use hyper::header::HeaderValue;
use hyper::{Response, StatusCode};
use proxenos_gate::front;
use proxenos_net::Body;
use proxenos_policy::Provider;
use proxenos_proto::{Error, Reason};
use serde_json::json;

pub(crate) fn response(provider: Provider, error: &Error) -> Response<Body> {
    // The SDKs retry 408, 409, 429 and 5xx, which here is right only for a server out of reach.
    let (status, kind, google_kind) = match error.reason {
        Reason::RequestMalformed | Reason::PriceUnknown | Reason::CostUnbounded => {
            (StatusCode::BAD_REQUEST, "invalid_request_error", "INVALID_ARGUMENT")
        }
        Reason::RequestTooLarge => (StatusCode::PAYLOAD_TOO_LARGE, "request_too_large", "INVALID_ARGUMENT"),
        Reason::BudgetExhausted | Reason::BudgetBusy | Reason::CostAboveHold | Reason::RestoreUnconfirmed => {
            (StatusCode::PAYMENT_REQUIRED, "billing_error", "FAILED_PRECONDITION")
        }
        Reason::UpstreamUnreachable | Reason::ProxyFailed => {
            (StatusCode::BAD_GATEWAY, "api_error", "UNAVAILABLE")
        }
        Reason::ResponseInvalid => (StatusCode::FAILED_DEPENDENCY, "api_error", "INTERNAL"),
        _ => (StatusCode::FORBIDDEN, "permission_error", "PERMISSION_DENIED"),
    };
    let code = error.reason.code();
    let message = format!("proxenos: {} [{code}]. {}", error.message.trim_end_matches('.'), error.hint);
    let shaped = match provider {
        Provider::OpenAi => json!({"error": {"message": message, "type": kind, "param": null, "code": code}}),
        Provider::Anthropic => {
            json!({"type": "error", "error": {"type": kind, "message": message, "code": code}})
        }
        Provider::Gemini => json!({"error": {
            "code": status.as_u16(),
            "message": message,
            "status": google_kind,
            "details": [{"@type": "type.googleapis.com/google.rpc.ErrorInfo", "reason": code, "domain": "proxenos"}],
        }}),
    };
    let mut response = front::json(status, shaped.to_string());
    let headers = response.headers_mut();
    headers.insert("x-proxenos-reason", HeaderValue::from_static(code));
    if status.is_client_error() {
        headers.insert("x-should-retry", HeaderValue::from_static("false"));
    }
    response
}
