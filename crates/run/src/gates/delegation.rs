//! The way from a sandbox to the node's socket for agents. It says which run calls, and the node applies
//! that run's policy.

use std::net::SocketAddr;
use std::os::unix::net::UnixStream;
use std::sync::Arc;

use http_body_util::BodyExt;
use hyper::body::Incoming;
use hyper::client::conn::http1;
use hyper::{Request, Response, StatusCode, Uri};
use hyper_util::rt::TokioIo;
use proxenos_gate::front;
use proxenos_net::{Body, body, strip_hop_by_hop};
use proxenos_proto::name::RunId;
use proxenos_proto::{Because, Error, Reason, Result};
use serde_json::json;
use tokio::task::spawn_blocking;

/// Set by a run's supervisor on all that it forwards. Without it, the caller is outside any sandbox.
pub const RUN_HEADER: &str = "proxenos-run";
const MCP_PATH: &str = proxenos_tool::PATH;
const A2A_PATH: &str = "/a2a";
const INTERNAL_ERROR: i32 = -32603;

/// A way to the node's socket for agents.
#[derive(Clone)]
pub struct NodeSocket(Arc<dyn Fn(Option<RunId>) -> Result<UnixStream> + Send + Sync>);

impl NodeSocket {
    /// `connect` is called for each request, with the run that makes it. It may block, to start the node.
    pub fn new(connect: impl Fn(Option<RunId>) -> Result<UnixStream> + Send + Sync + 'static) -> NodeSocket {
        NodeSocket(Arc::new(connect))
    }

    /// Sends `request` in the name of `run`, whatever it says itself. It has a connection of its own, so
    /// dropping the future or the response's body is a hang-up that the node sees.
    pub async fn send<B>(&self, run: Option<RunId>, mut request: Request<B>) -> Result<Response<Incoming>>
    where
        B: hyper::body::Body<Data: Send, Error: std::error::Error + Send + Sync> + Send + 'static,
    {
        const ATTEMPT: &str = "cannot reach the node";
        strip_hop_by_hop(request.headers_mut());
        request.headers_mut().remove(RUN_HEADER);
        if let Some(run) = run {
            let name = run.to_string().try_into().because(Reason::NodeUnavailable, ATTEMPT)?;
            request.headers_mut().insert(RUN_HEADER, name);
        }
        let connect = self.0.clone();
        let stream =
            spawn_blocking(move || connect(run)).await.because(Reason::NodeUnavailable, ATTEMPT)??;
        let stream = stream.set_nonblocking(true).and_then(|()| tokio::net::UnixStream::from_std(stream));
        let stream = TokioIo::new(stream.because(Reason::NodeUnavailable, ATTEMPT)?);
        let (mut sender, connection) =
            http1::handshake(stream).await.because(Reason::NodeUnavailable, ATTEMPT)?;
        tokio::spawn(connection);
        sender.send_request(request).await.map_err(|_| {
            let lost = Reason::NodeUnavailable.error("the node ended before it answered");
            lost.hint("Its tasks are kept. Call again: the same request joins the task that it started.")
        })
    }
}

/// The variables that lead clients to the front at `address`.
pub(super) fn variables(address: SocketAddr) -> [(String, String); 2] {
    [("PROXENOS_MCP_URL", MCP_PATH), ("PROXENOS_A2A_URL", A2A_PATH)]
        .map(|(name, path)| (name.into(), format!("http://{address}{path}")))
}

/// Answers one request from inside.
pub(super) async fn handle(node: NodeSocket, run: RunId, mut request: Request<Incoming>) -> Response<Body> {
    let is_routed = |path: &str| {
        path == MCP_PATH || path.strip_prefix(A2A_PATH).is_some_and(|rest| rest.starts_with('/'))
    };
    let Some(target) = request.uri().path_and_query().filter(|target| is_routed(target.path())) else {
        let nothing = Reason::PathNotAllowed.error("there is nothing at this path");
        return refusal(
            StatusCode::NOT_FOUND,
            &nothing.hint("Use PROXENOS_MCP_URL or PROXENOS_A2A_URL/PEER."),
        );
    };
    *request.uri_mut() = Uri::from(target.clone());
    if let Err(foreign) = front::check_origin(request.headers()) {
        return refusal(StatusCode::FORBIDDEN, &foreign);
    }
    match node.send(Some(run), request).await {
        Ok(mut response) => {
            strip_hop_by_hop(response.headers_mut());
            response.map(relay)
        }
        Err(error) => refusal(StatusCode::SERVICE_UNAVAILABLE, &error),
    }
}

/// Passes a body on as it comes. If either side breaks off, so does the other.
fn relay(mut from_node: Incoming) -> Body {
    let (to_agent, body) = body::channel();
    tokio::spawn(async move {
        loop {
            let frame = tokio::select! {
                frame = from_node.frame() => frame,
                () = to_agent.closed() => return,
            };
            match frame {
                Some(Ok(frame)) => drop(to_agent.send(frame.into_data().unwrap_or_default()).await),
                Some(Err(_)) => return,
                None => return to_agent.finish().await,
            }
        }
    });
    body
}

/// A JSON-RPC error, which clients of both protocols can read.
fn refusal(status: StatusCode, Error { reason, message, hint }: &Error) -> Response<Body> {
    let error = json!({
        "code": INTERNAL_ERROR,
        "message": format!("proxenos: {message} [{reason}]"),
        "data": { "reason": reason, "hint": hint },
    });
    front::json(status, json!({ "jsonrpc": "2.0", "id": null, "error": error }).to_string())
}
