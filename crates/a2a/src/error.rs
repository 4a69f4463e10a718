//! A2A's errors, and how each binding writes them (specification, sections 5.4, 9.5 and 11.6).

use serde_json::{Value, json};

use crate::rpc;

const ERROR_INFO: &str = "type.googleapis.com/google.rpc.ErrorInfo";

macro_rules! kinds {
    ($($kind:ident $code:literal $http:literal $status:literal $reason:literal)*) => {
        /// What went wrong, in the protocol's words.
        #[derive(Debug, Clone, Copy, PartialEq, Eq)]
        pub enum ErrorKind {
            $(#[doc = $reason] $kind,)*
        }

        impl ErrorKind {
            /// The kind with this JSON-RPC code.
            pub fn from_code(code: i64) -> Option<ErrorKind> {
                [$(ErrorKind::$kind),*].into_iter().find(|kind| kind.row().0 == code)
            }

            /// Its JSON-RPC code, HTTP status, gRPC status and `ErrorInfo` reason.
            const fn row(self) -> (i64, u16, &'static str, &'static str) {
                match self {
                    $(ErrorKind::$kind => ($code, $http, $status, $reason),)*
                }
            }
        }
    };
}

kinds! {
    Parse -32700 400 "INVALID_ARGUMENT" "INVALID_REQUEST"
    InvalidRequest -32600 400 "INVALID_ARGUMENT" "INVALID_REQUEST"
    MethodNotFound -32601 404 "NOT_FOUND" "METHOD_NOT_FOUND"
    InvalidParams -32602 400 "INVALID_ARGUMENT" "INVALID_PARAMS"
    Internal -32603 500 "INTERNAL" "INTERNAL_ERROR"
    TaskNotFound -32001 404 "NOT_FOUND" "TASK_NOT_FOUND"
    TaskNotCancelable -32002 400 "FAILED_PRECONDITION" "TASK_NOT_CANCELABLE"
    PushNotificationNotSupported -32003 400 "FAILED_PRECONDITION" "PUSH_NOTIFICATION_NOT_SUPPORTED"
    UnsupportedOperation -32004 400 "FAILED_PRECONDITION" "UNSUPPORTED_OPERATION"
    ContentTypeNotSupported -32005 400 "INVALID_ARGUMENT" "CONTENT_TYPE_NOT_SUPPORTED"
    InvalidAgentResponse -32006 500 "INTERNAL" "INVALID_AGENT_RESPONSE"
    ExtendedAgentCardNotConfigured -32007 400 "FAILED_PRECONDITION" "EXTENDED_AGENT_CARD_NOT_CONFIGURED"
    ExtensionSupportRequired -32008 400 "FAILED_PRECONDITION" "EXTENSION_SUPPORT_REQUIRED"
    VersionNotSupported -32009 400 "FAILED_PRECONDITION" "VERSION_NOT_SUPPORTED"
}

/// A refusal, with both A2A's name for it and ours.
#[derive(Debug, Clone)]
pub struct Error {
    /// A2A's.
    pub kind: ErrorKind,
    /// Ours, with what happened and the next step.
    pub cause: proxenos_proto::Error,
}

impl ErrorKind {
    /// An error of this kind.
    pub fn of(self, cause: proxenos_proto::Error) -> Error {
        Error { kind: self, cause }
    }

    /// Its status in the HTTP+JSON binding.
    pub const fn http_status(self) -> u16 {
        self.row().1
    }
}

impl Error {
    /// As JSON-RPC writes it.
    pub fn to_rpc(&self) -> rpc::Fault {
        rpc::Fault { code: self.kind.row().0, message: self.cause.message.clone(), data: self.details() }
    }

    /// As HTTP+JSON writes it, in a response of status `http`: a `google.rpc.Status`.
    pub fn to_status(&self, http: u16) -> Value {
        let status = match http {
            401 => "UNAUTHENTICATED",
            403 => "PERMISSION_DENIED",
            503 => "UNAVAILABLE",
            _ => self.kind.row().2,
        };
        let (message, details) = (&self.cause.message, self.details());
        json!({ "error": { "code": http, "status": status, "message": message, "details": details } })
    }

    fn details(&self) -> Value {
        let metadata = json!({ "proxenos.reason": self.cause.reason, "proxenos.hint": self.cause.hint });
        let reason = self.kind.row().3;
        json!([{ "@type": ERROR_INFO, "reason": reason, "domain": "a2a-protocol.org", "metadata": metadata }])
    }
}
