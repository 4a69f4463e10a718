//! A message from the agent, accepted only if every parser must read it as the gate does.

use std::borrow::Cow;

use bytes::Bytes;
use proxenos_proto::reason::Because;
use proxenos_proto::{Reason, Result};
use serde_json::value::RawValue;

use crate::json::{Json, folded};

const CALL: &str = "tools/call";
pub const CANCELLED: &str = "notifications/cancelled";
const VERSION_KEY: &str = "io.modelcontextprotocol/protocolVersion";
const CAPABILITIES_KEY: &str = "io.modelcontextprotocol/clientCapabilities";
const MAX_NAME_BYTES: usize = 256;
/// Beyond this, JavaScript takes neighbouring integers for the same.
const MAX_INTEGER_ID: u64 = (1 << 53) - 1;

/// A request, a notification, or a response to the server.
#[derive(Debug)]
pub struct Message {
    /// As it came.
    pub bytes: Bytes,
    /// A response has none.
    pub method: Option<String>,
    /// Only a request has one here.
    pub id: Option<Id>,
    /// The tool that a `tools/call` names.
    pub tool: Option<String>,
    /// The request that a cancellation names.
    pub cancels: Option<Id>,
    /// The revision that `_meta` declares, as requests do since 2026-07-28.
    pub version: Option<String>,
    /// Whether it asks to be run as a task of 2025-11-25.
    pub wants_task: bool,
}

/// The id of a request, or a progress token.
#[derive(Debug, Clone)]
pub struct Id {
    /// As it was written.
    pub json: String,
    /// The same for ids that a server may confuse: the Python SDK files `1` and `"1"` together.
    pub key: String,
}

impl Message {
    pub fn screen(bytes: Bytes) -> Result<Message> {
        let whole = Json::parse(&bytes)?;
        ensure(!whole.is_array(), "a batch is not accepted: send one message at a time")?;
        ensure(whole.is_object(), "the body is not a JSON object")?;
        whole.check_keys()?;
        let fields = whole.pick(["jsonrpc", "id", "method", "params", "result", "error"])?;
        ensure(fields.iter().flatten().count() == whole.members().count(), "a key is not JSON-RPC's")?;
        let [protocol, id, method, params, result, error] = fields;
        ensure(protocol.and_then(Json::string).as_deref() == Some("2.0"), "`jsonrpc` is not \"2.0\"")?;

        let mut message = Message {
            bytes: bytes.clone(),
            method: None,
            id: None,
            tool: None,
            cancels: None,
            version: None,
            wants_task: false,
        };
        let Some(method) = method else {
            let is_response = params.is_none() && result.is_some() != error.is_some();
            ensure(is_response, "it has no `method`, and is not a response")?;
            return Ok(message);
        };
        ensure(result.or(error).is_none(), "it is both a request and a response")?;
        let method = method_name(method)?;
        message.id = id.and_then(Id::read);
        ensure(message.id.is_some() == id.is_some(), "`id` is neither a short string nor a safe integer")?;
        if let Some(params) = params.filter(|params| !params.is_null()) {
            message.read_params(&method, params)?;
        }
        ensure(method != CALL || message.tool.is_some(), "the call names no tool")?;
        Ok(Message { method: Some(method), ..message })
    }

    pub fn is(&self, method: &str) -> bool {
        self.method.as_deref() == Some(method)
    }

    pub fn json(&self) -> Result<Json<'_>> {
        Json::parse(&self.bytes)
    }

    /// Checks that `_meta` has all that a request without a session must carry.
    pub fn check_stateless_meta(&self) -> Result<()> {
        let capabilities = self.json().and_then(|json| json.at(&["params", "_meta", CAPABILITIES_KEY]));
        let has_both =
            self.version.is_some() && capabilities.is_ok_and(|found| found.is_some_and(Json::is_object));
        ensure(has_both, "`_meta` lacks the protocol version or the client's capabilities")
    }

    /// A call's arguments, byte for byte.
    pub fn arguments(&self) -> Result<Option<Box<RawValue>>> {
        let arguments = self.json()?.at(&["params", "arguments"])?.filter(|arguments| !arguments.is_null());
        let owned = arguments.map(|arguments| RawValue::from_string(arguments.text().into()));
        owned.transpose().because(Reason::RequestMalformed, "`arguments`")
    }

    fn read_params(&mut self, method: &str, params: Json) -> Result<()> {
        ensure(params.is_object(), "`params` is not an object")?;
        let [name, arguments, meta, task, request] =
            params.pick(["name", "arguments", "_meta", "task", "requestId"])?;
        if let Some(meta) = meta {
            self.version = meta.at(&[VERSION_KEY])?.and_then(Json::string).map(Cow::into_owned);
        }
        if method == CANCELLED {
            self.cancels = request.and_then(Id::read);
        }
        if method == CALL {
            // Some servers would decode a string, and so run arguments that no rule has seen.
            ensure(
                arguments.is_none_or(|it| it.is_object() || it.is_null()),
                "`arguments` is not an object",
            )?;
            self.tool = name.map(tool_name).transpose()?;
            self.wants_task = task.is_some_and(|task| !task.is_null());
        }
        Ok(())
    }
}

impl Id {
    pub fn read(json: Json) -> Option<Id> {
        let key = match json.string() {
            Some(text) => text.trim().parse::<i64>().map_or_else(|_| text.to_string(), |it| it.to_string()),
            None => {
                json.text().parse::<i64>().ok().filter(|it| it.unsigned_abs() <= MAX_INTEGER_ID)?.to_string()
            }
        };
        (json.text().len() <= MAX_NAME_BYTES).then(|| Id { json: json.text().into(), key })
    }
}

fn method_name(json: Json) -> Result<String> {
    let name = json.string().unwrap_or_default();
    let is_plain = (1..=MAX_NAME_BYTES).contains(&name.len()) && name.bytes().all(|b| b.is_ascii_graphic());
    ensure(is_plain, "`method` is not a short string of visible ASCII")?;
    // A server that maps methods to paths or to functions may ignore case and separators.
    let is_like_call = folded(&name).filter(char::is_ascii_alphanumeric).eq("toolscall".chars());
    ensure(!is_like_call || name == CALL, "`method` is another spelling of `tools/call`")?;
    Ok(name.into())
}

fn tool_name(json: Json) -> Result<String> {
    let name = json.string().unwrap_or_default();
    ensure((1..=MAX_NAME_BYTES).contains(&name.len()), "the tool's name is empty, too long or not a string")?;
    // JavaScript's `trim` also takes a byte order mark.
    let is_plain = name.trim() == name && !name.contains(|c: char| c.is_control() || c == '\u{feff}');
    ensure(is_plain, "the tool's name has a control character, or white space at an end")?;
    Ok(name.into())
}

fn ensure(holds: bool, fault: &str) -> Result<()> {
    if holds { Ok(()) } else { Err(Reason::RequestMalformed.error(fault)) }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn screen(fields: &str) -> Result<Message> {
        Message::screen(format!(r#"{{"jsonrpc":"2.0",{fields}}}"#).into())
    }

    #[test]
    fn a_call_is_seen_through_escapes_and_keeps_its_arguments() {
        let call =
            r#""id":"7","m\u0065thod":"tools\/call","params":{"name":"\u0070ay","arguments":{ "n":1e999}}"#;
        let call = screen(call).unwrap();
        assert_eq!(call.arguments().unwrap().unwrap().get(), r#"{ "n":1e999}"#);
        assert_eq!((call.tool.unwrap(), call.id.unwrap().key), ("pay".into(), "7".into()));
    }

    #[test]
    fn responses_and_notifications_pass() {
        assert!(screen(r#""id":1,"result":{"method":"tools/call"}"#).unwrap().method.is_none());
        let cancel = screen(r#""method":"notifications/cancelled","params":{"requestId":4}"#).unwrap();
        assert_eq!(cancel.cancels.unwrap().json, "4");
    }

    #[test]
    fn what_could_be_read_in_two_ways_is_refused() {
        for fields in [
            r#""id":1,"Method":"tools/call","result":{}"#,
            r#""id":1,"method":"ping","paramſ":{}"#,
            r#""id":1,"method":"ping","me_thod":"tools/call""#,
            r#""id":1,"method":"tools/call","params":{"name":"a"},"result":{}"#,
            r#""id":1,"params":{"name":"a"},"result":{}"#,
            r#""id":1,"method":"Tools/Call""#,
            r#""id":1,"method":"/tools.call""#,
            r#""id":1,"method":"tools/call\u0000""#,
            r#""id":1,"method":["tools/call"]"#,
            r#""id":1,"method":"tools/call""#,
            r#""id":1,"method":"tools/call","params":["a"]"#,
            r#""id":1,"method":"tools/call","params":{"name":"a\u00a0"}"#,
            r#""id":1,"method":"tools/call","params":{"name":["a"]}"#,
            r#""id":1,"method":"tools/call","params":{"name":"a","Arguments":{}}"#,
            r#""id":1,"method":"tools/call","params":{"name":"a","arguments":"{}"}"#,
            r#""id":null,"method":"ping""#,
            r#""id":1.0,"method":"ping""#,
            r#""id":9007199254740993,"method":"ping""#,
        ] {
            assert_eq!(screen(fields).expect_err(fields).reason, Reason::RequestMalformed);
        }
    }
}
