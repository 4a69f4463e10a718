//! An MCP server for a fixed list of tools. It reads messages as strictly as the gate does, and keeps no
//! sessions, so a client outlives its restart.

mod http;
mod stdio;

use hyper::StatusCode;
use proxenos_proto::{Error, Reason};
use serde_json::value::RawValue;
use serde_json::{Value, json};

pub use self::http::HttpEndpoint;
pub use self::stdio::serve_stdio;
use crate::json::Json;
use crate::message::{Id, Message};
use crate::refusal::{INVALID_PARAMS, METHOD_NOT_FOUND, Refusal, UNSUPPORTED_VERSION};
use crate::request::STATELESS_REVISION;

/// The revisions that begin with `initialize`, the newest first.
const HANDSHAKE_REVISIONS: [&str; 3] = ["2025-11-25", "2025-06-18", "2025-03-26"];
const SERVER_INFO_KEY: &str = "io.modelcontextprotocol/serverInfo";
const LIST_TTL_MS: u64 = 3_600_000;

/// What a server offers.
pub struct Offer {
    /// What a model is told about the tools as a whole.
    pub instructions: &'static str,
    /// The tools, as `tools/list` shows them.
    pub tools: Vec<Value>,
}

/// A call of one of the offered tools.
pub struct Call {
    /// Its name.
    pub tool: String,
    /// An object, if there are any.
    pub arguments: Option<Box<RawValue>>,
}

/// A message that is owed an answer.
struct Asked<'a> {
    message: &'a Message,
    id: &'a Id,
    is_stateless: bool,
}

enum Step {
    Answer(Answer),
    Call(Call),
}

struct Answer {
    status: StatusCode,
    text: String,
}

impl Offer {
    /// Answers all but a call of a tool.
    fn consider(&self, asked: &Asked) -> Step {
        let Asked { message, is_stateless, .. } = *asked;
        if let Some(version) = message.version.as_deref().filter(|version| *version != STATELESS_REVISION) {
            return Step::Answer(asked.unsupported(version));
        }
        if is_stateless && let Err(fault) = message.check_stateless_meta() {
            return Step::Answer(asked.refused(StatusCode::BAD_REQUEST, INVALID_PARAMS, fault));
        }
        Step::Answer(match (message.method.as_deref().unwrap_or_default(), is_stateless) {
            ("initialize", false) => asked.answered(json!({
                "protocolVersion": agreed_revision(message),
                "capabilities": { "tools": {} },
                "serverInfo": server_info(),
                "instructions": self.instructions,
            })),
            ("ping", false) => asked.answered(json!({})),
            ("server/discover", true) => asked.listed(json!({
                "supportedVersions": revisions(),
                "capabilities": { "tools": {} },
                "instructions": self.instructions,
            })),
            ("tools/list", _) => asked.listed(json!({ "tools": self.tools })),
            ("tools/call", _) => match self.call(message) {
                Ok(call) => return Step::Call(call),
                Err(error) => asked.refused(StatusCode::OK, INVALID_PARAMS, error),
            },
            (method, _) => {
                let unknown = Reason::RequestMalformed.error(format!("there is no method `{method}`"));
                // An older client takes 404 for the end of its session.
                let status = if is_stateless { StatusCode::NOT_FOUND } else { StatusCode::OK };
                asked.refused(status, METHOD_NOT_FOUND, unknown.hint("This server has only tools."))
            }
        })
    }

    fn call(&self, message: &Message) -> Result<Call, Error> {
        let tool = message.tool.clone().unwrap_or_default();
        if !self.tools.iter().any(|offered| offered["name"] == tool) {
            return Err(Reason::Usage.error(format!("there is no tool `{tool}`")).hint("See `tools/list`."));
        }
        Ok(Call { tool, arguments: message.arguments()? })
    }
}

impl Asked<'_> {
    fn answered(&self, mut result: Value) -> Answer {
        if let Some(result) = result.as_object_mut().filter(|_| self.is_stateless) {
            result.insert("resultType".into(), "complete".into());
            result.insert("_meta".into(), json!({ SERVER_INFO_KEY: server_info() }));
        }
        self.with(StatusCode::OK, "result", &result)
    }

    fn listed(&self, mut result: Value) -> Answer {
        if self.is_stateless {
            result["ttlMs"] = LIST_TTL_MS.into();
            result["cacheScope"] = "public".into();
        }
        self.answered(result)
    }

    fn refused(&self, status: StatusCode, code: i32, error: Error) -> Answer {
        Answer { status, text: Refusal::new(status, error).with_code(code).message(Some(self.id)) }
    }

    fn unsupported(&self, requested: &str) -> Answer {
        let error = json!({
            "code": UNSUPPORTED_VERSION,
            "message": "proxenos: that revision of MCP is not supported",
            "data": { "supported": revisions(), "requested": &requested[..requested.floor_char_boundary(64)] },
        });
        self.with(StatusCode::BAD_REQUEST, "error", &error)
    }

    fn with(&self, status: StatusCode, key: &str, value: &Value) -> Answer {
        Answer { status, text: format!(r#"{{"jsonrpc":"2.0","id":{},"{key}":{value}}}"#, self.id.json) }
    }
}

/// The client's revision if we have it, and else our newest, which the client may turn down.
fn agreed_revision(initialize: &Message) -> &'static str {
    let wanted = initialize.json().and_then(|json| json.at(&["params", "protocolVersion"]));
    let wanted = wanted.ok().flatten().and_then(Json::string).unwrap_or_default();
    HANDSHAKE_REVISIONS.into_iter().find(|known| *known == wanted).unwrap_or(HANDSHAKE_REVISIONS[0])
}

fn revisions() -> Vec<&'static str> {
    [STATELESS_REVISION].into_iter().chain(HANDSHAKE_REVISIONS).collect()
}

fn server_info() -> Value {
    json!({ "name": "proxenos", "version": env!("CARGO_PKG_VERSION") })
}
