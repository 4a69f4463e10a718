//! The interfaces through which agents hire others. They act through a [`Session`], which grants nothing.
#![cfg(target_os = "linux")]

pub mod a2a;
mod mcp;

use std::convert::Infallible;
use std::sync::Arc;

use hyper::body::Incoming;
use hyper::header::{CONTENT_TYPE, HOST, HeaderValue};
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper::{Request, Response, StatusCode};
use hyper_util::rt::TokioIo;
use proxenos_net::{Body, body};
use proxenos_node::control::Listener;
use proxenos_node::{Node, Session};
use proxenos_proto::money::Usd;
use proxenos_proto::{Because, Error, Reason, Result};
use proxenos_run::RUN_HEADER;
use serde_json::json;
use serde_json::value::RawValue;

pub use self::mcp::bridge;

/// This bounds a request's headers too.
const MAX_BUFFER_BYTES: usize = 128 << 10;

/// Serves the node's socket for agents, and the A2A interface, until it is dropped.
pub async fn serve(node: Arc<Node>, agents: Listener) -> Infallible {
    let a2a = a2a::Interface::start(node.clone());
    loop {
        let (stream, node, a2a) = (agents.accept().await, node.clone(), a2a.clone());
        let service = service_fn(move |request| {
            let (node, a2a) = (node.clone(), a2a.clone());
            async move {
                Ok::<_, Infallible>(route(&node, &a2a, request).await.unwrap_or_else(|error| refusal(&error)))
            }
        });
        tokio::spawn(
            http1::Builder::new()
                .max_buf_size(MAX_BUFFER_BYTES)
                .serve_connection(TokioIo::new(stream), service),
        );
    }
}

async fn route(
    node: &Arc<Node>,
    a2a: &Arc<a2a::Interface>,
    request: Request<Incoming>,
) -> Result<Response<Body>> {
    let header =
        |name: &str| request.headers().get(name).map(|value| String::from_utf8_lossy(value.as_bytes()));
    let run = header(RUN_HEADER)
        .map(|run| run.parse())
        .transpose()
        .because(Reason::RequestMalformed, RUN_HEADER)?;
    let session: Session = node.session(run)?;
    match request.uri().path() {
        "/mcp" => Ok(mcp::handle(session, request).await),
        a2a::PORT_PATH if session.run().is_none() => a2a.tell_port().await,
        path if path.starts_with("/a2a/") => {
            let origin = format!("http://{}", header(HOST.as_str()).unwrap_or_default());
            Ok(a2a.handle(session, &origin, request).await)
        }
        _ => Err(Reason::PathNotAllowed.into()),
    }
}

/// Dollars as a caller wrote them, in a string or not, and never by way of a float. Blank is none.
fn amount(json: &RawValue) -> Result<Option<Usd>, String> {
    let text = serde_json::from_str(json.get()).unwrap_or(Some(json.get())).filter(|text| !text.is_empty());
    text.map(str::parse::<Usd>).transpose().map_err(|fault| fault.to_string())
}

fn refusal(error: &Error) -> Response<Body> {
    let mut response = Response::new(body::full(json!({ "error": error }).to_string()));
    *response.status_mut() = match error.reason {
        Reason::PathNotAllowed => StatusCode::NOT_FOUND,
        Reason::StoreUnavailable => StatusCode::SERVICE_UNAVAILABLE,
        _ => StatusCode::FORBIDDEN,
    };
    response.headers_mut().insert(CONTENT_TYPE, HeaderValue::from_static("application/json"));
    response
}
