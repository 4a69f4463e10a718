//! The way to a Docker engine on this machine.

use std::convert::Infallible;
use std::path::{Path, PathBuf};
use std::time::Duration;

use bytes::Bytes;
use http_body_util::Full;
use hyper::body::{Body, Incoming};
use hyper::client::conn::http1;
use hyper::{Method, Request, Response, header};
use hyper_util::rt::TokioIo;
use proxenos_proto::{Because, Reason, Result};
use tokio::net::UnixStream;
use tokio::time::timeout;

const USUAL_SOCKET: &str = "/var/run/docker.sock";

/// An engine's socket. Whether anything answers there is not known.
#[derive(Debug, Clone)]
pub struct Engine {
    /// Its path.
    pub socket: PathBuf,
}

impl Engine {
    /// The engine that `DOCKER_HOST` names, or else the user's own or the system's. One on another machine is none.
    pub fn find(variable: impl Fn(&str) -> Option<String>) -> Option<Engine> {
        let socket = match variable("DOCKER_HOST") {
            Some(host) => host.strip_prefix("unix://")?.into(),
            None => {
                let own =
                    variable("XDG_RUNTIME_DIR").map(|directory| Path::new(&directory).join("docker.sock"));
                own.into_iter().chain([USUAL_SOCKET.into()]).find(|path| path.exists())?
            }
        };
        Some(Engine { socket })
    }

    /// The same, where nothing else will do.
    pub fn require(variable: impl Fn(&str) -> Option<String>) -> Result<Engine> {
        Engine::find(variable).filter(|engine| engine.socket.exists()).ok_or_else(|| {
            Reason::SandboxUnavailable.error("there is no Docker engine on this machine").hint(
                "Start one, or name its socket in DOCKER_HOST as unix://PATH. The native backend needs none.",
            )
        })
    }

    /// Fails unless it says that it is well, within `patience`.
    pub async fn ping(&self, patience: Duration) -> Result<()> {
        let unwell = |cause: String| {
            Reason::SandboxUnavailable
                .error(format!("the Docker engine at {} {cause}", self.socket.display()))
        };
        let answer = timeout(patience, self.call(Method::GET, "/_ping", Bytes::new())).await;
        let status = answer.map_err(|_| unwell("does not answer".into()))??.status();
        if status.is_success() { Ok(()) } else { Err(unwell(format!("answers {status}"))) }
    }

    /// Makes one call of the engine's API, on a connection of its own.
    pub async fn call(&self, method: Method, path: &str, json: Bytes) -> Result<Response<Incoming>> {
        self.send(method, path, "application/json", Full::new(json)).await
    }

    /// The same with any body, of this media type.
    pub async fn send<B>(&self, method: Method, path: &str, kind: &str, body: B) -> Result<Response<Incoming>>
    where
        B: Body<Data = Bytes, Error = Infallible> + Send + 'static,
    {
        let call = async {
            let request = Request::builder().method(method).uri(path).header(header::HOST, "docker");
            let request = request.header(header::CONTENT_TYPE, kind).body(body)?;
            let (mut sender, connection) =
                http1::handshake(TokioIo::new(UnixStream::connect(&self.socket).await?)).await?;
            tokio::spawn(connection);
            Ok::<_, Box<dyn std::error::Error + Send + Sync>>(sender.send_request(request).await?)
        };
        call.await.because(
            Reason::SandboxUnavailable,
            format_args!("the Docker engine at {}", self.socket.display()),
        )
    }
}
