//! A call out: signed, posted once, and answered only by what the same peer signed for that very call.

use std::time::Duration;

use bytes::Bytes;
use hyper::header::CONTENT_TYPE;
use hyper::{Request, StatusCode};
use proxenos_action::{Action, Attempt, MessageId, PeerAttempt, PeerReceive, Permit};
use proxenos_gate::front::JSON;
use proxenos_net::body::read_bounded;
use proxenos_policy::Peer;
use proxenos_proto::{Because, Error, Reason, Result};
use tokio::time::sleep;

use crate::envelope::{Envelope, MAX_BYTES, Payload};
use crate::{CALL_PATH, Link, Outgoing, PeerGate};

const CALL_TIMEOUT: Duration = Duration::from_secs(120);

impl PeerGate {
    /// Calls the peer, and returns the body of its response. Each way in which that can end is recorded.
    pub(crate) async fn call(&self, link: &Link, body: Payload) -> Result<(Permit<PeerReceive>, Payload)> {
        let outgoing = self.seal(&link.peer, None, body).await?;
        let (id, request) = (outgoing.id.clone(), outgoing.permit.attempt());
        let posted = tokio::select! {
            posted = link.post(outgoing) => posted,
            () = sleep(CALL_TIMEOUT) => Err(Reason::PeerUnreachable.error("the peer did not answer in time")),
            cause = self.ended() => Err(cause),
        };
        match posted.and_then(|wire| self.check_response(&link.peer, &id, &wire)) {
            Ok((response, body)) => Ok((self.actions.admit(response).await?, body)),
            Err(cause) => {
                Err(self.actions.refuse(failed_half(&cause, request, &link.peer, &id), cause).await)
            }
        }
    }

    fn check_response(&self, peer: &Peer, id: &MessageId, wire: &[u8]) -> Result<(PeerReceive, Payload)> {
        let envelope = Envelope::open(wire)?;
        if envelope.from != peer.did {
            return Err(Reason::UnknownPeer.error(format!("the response is signed by {}", envelope.from)));
        }
        let response = self.addressed_here(peer, &envelope)?;
        if envelope.in_reply_to.as_ref() != Some(id) {
            return Err(Reason::Replay.error("the response does not answer this call"));
        }
        Ok((response, envelope.body))
    }
}

impl Link {
    /// A redirect is a refusal like any other: only the declared endpoint is ever dialled.
    async fn post(&self, Outgoing { wire, .. }: Outgoing) -> Result<Bytes> {
        let base = self.peer.endpoint.uri.path_and_query().map_or("", |path| path.as_str());
        let request = Request::post(format!("{}{CALL_PATH}", base.trim_end_matches('/')))
            .header(CONTENT_TYPE, JSON)
            .body(wire.into())
            .because(Reason::PeerUnreachable, "cannot call this endpoint")?;
        let response = self.upstream.send(request).await;
        let response = response.map_err(|failure| Reason::PeerUnreachable.error(failure.error.message))?;
        if response.status() != StatusCode::OK {
            let status = response.status().as_u16();
            return Err(Reason::PeerHttpError.error(format!("the peer refused the call (HTTP {status})")));
        }
        let wire = read_bounded(response.into_body(), MAX_BYTES).await;
        wire.because(Reason::PeerHttpError, "cannot read the peer's response")
    }
}

/// A call that got no response at all is recorded against its request, as in Constle.
fn failed_half(cause: &Error, request: Attempt, peer: &Peer, id: &MessageId) -> Attempt {
    match cause.reason {
        Reason::PeerUnreachable => request,
        _ => PeerAttempt::response(&peer.name, id).into(),
    }
}
