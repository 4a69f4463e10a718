//! The tools over stdio. Only a call goes to the node, so a client can connect and list them without one.

use std::io;

use hyper::Request;
use hyper::header::{CONTENT_TYPE, HOST};
use proxenos_net::body;
use proxenos_proto::{Because, Reason, Result};
use proxenos_run::NodeSocket;
use proxenos_tool::endpoint::{Call, serve_stdio};
use rustix::event::{PollFd, PollFlags, poll};
use rustix::io::retry_on_intr;
use serde_json::Value;
use tokio::task::spawn_blocking;

use super::{OFFER, result};

/// Above the largest page of a file, which is there twice and escaped.
const MAX_ANSWER_BYTES: usize = 4 << 20;

/// Serves this process's standard streams, until the client has gone or has had all its answers.
pub async fn bridge(node: NodeSocket) {
    let run = |call| {
        let node = node.clone();
        async move { forward(&node, call).await.unwrap_or_else(|error| result::failure(&error)) }
    };
    // A call whose client has died must be dropped, for the retry to join its task.
    let client_gone = spawn_blocking(|| {
        retry_on_intr(|| poll(&mut [PollFd::new(&io::stdout(), PollFlags::empty())], None))
    });
    tokio::select! {
        () = serve_stdio(&OFFER, io::stdin(), io::stdout(), run) => {}
        _ = client_gone => {}
    }
}

async fn forward(node: &NodeSocket, Call { tool, arguments }: Call) -> Result<Value> {
    const ATTEMPT: &str = "cannot read the node's answer";
    let arguments = arguments.as_ref().map_or("{}", |arguments| arguments.get());
    let params = format!(r#"{{"name":{},"arguments":{arguments}}}"#, Value::from(tool));
    let request = Request::post(proxenos_tool::PATH)
        .header(HOST, "localhost")
        .header(CONTENT_TYPE, "application/json")
        .body(body::full(format!(r#"{{"jsonrpc":"2.0","id":0,"method":"tools/call","params":{params}}}"#)))
        .because(Reason::NodeUnavailable, "cannot ask the node")?;
    let answer = body::read_bounded(node.send(None, request).await?.into_body(), MAX_ANSWER_BYTES).await;
    let answer = answer.because(Reason::NodeUnavailable, ATTEMPT)?;
    let mut answer: Value = serde_json::from_slice(&answer).because(Reason::NodeUnavailable, ATTEMPT)?;
    answer.get_mut("result").map(Value::take).ok_or_else(|| {
        let error = &answer["error"];
        let reason = serde_json::from_value(error["data"]["reason"].clone());
        reason.unwrap_or(Reason::NodeUnavailable).error(error["message"].as_str().unwrap_or(ATTEMPT))
    })
}
