//! The three ways to write an answer: HTTP+JSON, and JSON-RPC of either version.

use bytes::Bytes;
use hyper::Response;
use hyper::header::{CONTENT_TYPE, HeaderValue};
use proxenos_a2a::{Event, PushConfig, PushConfigs, Task, legacy, rpc};
use proxenos_net::{Body, body};
use serde::Serialize;
use serde_json::{Value, json};

/// The media type of HTTP+JSON, and of push notifications.
pub const A2A_JSON: &str = "application/a2a+json";
pub const JSON: &str = "application/json";

/// How a request was written, and so how it is answered.
#[derive(Debug, Clone)]
pub enum Dialect {
    Rest,
    Rpc { id: Value, is_legacy: bool },
}

impl Dialect {
    pub fn is_legacy(&self) -> bool {
        matches!(self, Dialect::Rpc { is_legacy: true, .. })
    }

    pub fn task(&self, task: Task) -> Vec<u8> {
        if self.is_legacy() { self.event(Event::Task(task), false) } else { self.result(task) }
    }

    pub fn event(&self, event: Event, is_last: bool) -> Vec<u8> {
        if self.is_legacy() { self.result(legacy::Event::new(event, is_last)) } else { self.result(event) }
    }

    pub fn config(&self, config: PushConfig) -> Vec<u8> {
        if self.is_legacy() { self.result(legacy::PushConfig::from(config)) } else { self.result(config) }
    }

    pub fn configs(&self, configs: Vec<PushConfig>) -> Vec<u8> {
        if self.is_legacy() {
            return self.result(configs.into_iter().map(legacy::PushConfig::from).collect::<Vec<_>>());
        }
        self.result(PushConfigs { configs })
    }

    pub fn nothing(&self) -> Vec<u8> {
        self.result(if self.is_legacy() { Value::Null } else { json!({}) })
    }

    /// A result that is the same in both versions.
    pub fn result(&self, result: impl Serialize) -> Vec<u8> {
        match self {
            Dialect::Rest => to_json(&result),
            Dialect::Rpc { id, .. } => Dialect::envelope(id, Ok(result)),
        }
    }

    pub fn envelope<T: Serialize>(id: &Value, outcome: Result<T, rpc::Fault>) -> Vec<u8> {
        to_json(&rpc::Response::new(id.clone(), outcome))
    }

    pub fn respond(&self, json: Bytes) -> Response<Body> {
        response(if matches!(self, Dialect::Rest) { A2A_JSON } else { JSON }, body::full(json))
    }
}

pub fn response(media_type: &'static str, body: Body) -> Response<Body> {
    let mut response = Response::new(body);
    response.headers_mut().insert(CONTENT_TYPE, HeaderValue::from_static(media_type));
    response
}

pub fn to_json(value: &impl Serialize) -> Vec<u8> {
    serde_json::to_vec(value).expect("the protocol's objects have only strings as keys")
}
