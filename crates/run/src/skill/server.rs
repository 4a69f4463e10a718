//! The local server behind a `service` or `a2a` skill, with its token and its open connections.

use std::net::Ipv4Addr;

use bytes::Bytes;
use hyper::body::Incoming;
use hyper::header::{AUTHORIZATION, HeaderValue};
use hyper::{Request, Response};
use proxenos_net::local::{Listener, Trust};
use proxenos_net::{Redactor, Unanswered, Upstream};
use proxenos_policy::{Address, Endpoint};
use proxenos_proto::host::{Host, Target};
use proxenos_proto::{Because, Error, Reason, Result};

use crate::{Caller, gates};

/// A server that is checked on each new connection. Nothing is dialled until the first request.
#[derive(Clone)]
pub struct Server {
    /// The path and query that the Agentfile gives.
    pub path: String,
    /// Masks the token, in answers that echo it.
    pub redactor: Redactor,
    upstream: Upstream,
    bearer: Option<HeaderValue>,
}

impl Server {
    /// Fails if the token is not among `caller`'s variables, or a user or group is unknown.
    pub fn new(endpoint: &Endpoint, caller: &Caller) -> Result<Server> {
        let trust = Trust::new(endpoint.expected_user.as_deref(), endpoint.socket_group.as_deref())?;
        let (upstream, path) = match &endpoint.address {
            Address::Unix { socket, path } => {
                let named = Target { host: Host::Ip(Ipv4Addr::LOCALHOST.into()), port: 80 };
                (Upstream::checked(Listener::Unix(socket.clone(), trust), false, named), path.clone())
            }
            Address::Tcp(url) => {
                let listener = Listener::Tcp(caller.dialer(), url.target.clone(), trust);
                let query = url.uri.query().map(|query| format!("?{query}")).unwrap_or_default();
                (
                    Upstream::checked(listener, url.is_tls(), url.target.clone()),
                    [url.uri.path(), &query].concat(),
                )
            }
        };
        let token = endpoint.secret_ref.as_ref().map(|name| gates::secret(name, caller)).transpose()?;
        let bearer = token.as_ref().map(|token| HeaderValue::try_from(format!("Bearer {token}"))).transpose();
        let bearer = bearer.because(Reason::CredentialMissing, "the token")?;
        Ok(Server { path, redactor: Redactor::new(token.as_deref()), upstream, bearer })
    }

    /// Sends `request` once, with the token. It gives up on `stop`.
    pub async fn send(
        &self,
        mut request: Request<Bytes>,
        stop: impl Future<Output = Error>,
    ) -> Result<Response<Incoming>, Unanswered> {
        request.headers_mut().extend(self.bearer.clone().map(|bearer| (AUTHORIZATION, bearer)));
        self.upstream.send_until(request, stop).await
    }
}
