//! A call in: verified, recorded, queued for the agent, and answered on the connection that it came by.

use std::sync::Arc;
use std::time::Duration;

use hyper::body::{Body as _, Incoming};
use hyper::{Method, Request, StatusCode};
use proxenos_action::{MessageId, PeerAttempt, PeerReceive};
use proxenos_gate::front;
use proxenos_net::body::read_bounded;
use proxenos_policy::Peer;
use proxenos_proto::{Error, Reason, Result};
use tokio::sync::oneshot;
use tokio::time::{sleep, timeout};

use crate::envelope::{Envelope, MAX_BYTES};
use crate::inbox::{Call, Reply};
use crate::{Answer, CALL_PATH, Link, Outgoing, PeerGate};

pub(crate) const BODY_TIMEOUT: Duration = Duration::from_secs(30);
pub(crate) const REPLY_TIMEOUT: Duration = Duration::from_secs(90);
/// A request up to this size does not queue behind large ones.
const SMALL_BYTES: u64 = 64 << 10;

/// Where a caller waits. It closes if the caller hangs up.
type Caller = oneshot::Sender<Answer>;

impl PeerGate {
    /// Answers one request to `a2a.listen`, from anyone.
    pub(crate) async fn receive(self: Arc<Self>, request: Request<Incoming>) -> Answer {
        if request.method() != Method::POST || request.uri().path() != CALL_PATH {
            return front::line(StatusCode::NOT_FOUND, &Reason::PathNotAllowed.into());
        }
        let too_slow = |_| Err(Reason::MalformedEnvelope.error("the envelope did not arrive in time"));
        let envelope =
            match timeout(BODY_TIMEOUT, self.read(request.into_body())).await.unwrap_or_else(too_slow) {
                Ok(envelope) => envelope,
                Err(cause) => return self.turn_away(cause).await,
            };
        let (gate, (mut caller, answered)) = (self.clone(), oneshot::channel());
        self.tasks.spawn(async move {
            let answer = gate.attend(envelope, &mut caller).await;
            let _ = caller.send(answer.unwrap_or_else(|cause| refusal(cause.reason)));
        });
        answered.await.unwrap_or_else(|_| refusal(Reason::RunNotActive))
    }

    async fn read(&self, body: Incoming) -> Result<Envelope> {
        let is_small = body.size_hint().upper().is_some_and(|size| size <= SMALL_BYTES);
        let _turn = if is_small { None } else { Some(self.large_uploads.acquire().await) };
        Envelope::open(&read_bounded(body, MAX_BYTES).await?)
    }

    /// Refuses a request that no key vouches for.
    async fn turn_away(&self, cause: Error) -> Answer {
        let answer = refusal(cause.reason);
        let cause = match cause.reason {
            Reason::RequestTooLarge | Reason::RequestMalformed => {
                Reason::MalformedEnvelope.error(cause.message)
            }
            _ => cause,
        };
        self.actions.refuse(PeerAttempt::request(None).into(), cause).await;
        answer
    }

    /// Sees a signed call through. Each way in which it can end is recorded.
    async fn attend(&self, envelope: Envelope, caller: &mut Caller) -> Result<Answer> {
        let link = self.links.values().find(|link| link.peer.did == envelope.from);
        let (link, request) = match self.check_request(link, &envelope).await {
            Ok(checked) => checked,
            Err(cause) => {
                let attempt = PeerAttempt::request(link.map(|link| link.peer.name.as_str()));
                return Err(self
                    .actions
                    .refuse(attempt.signed(envelope.from, &envelope.msg_id).into(), cause)
                    .await);
            }
        };
        let Ok(place) = link.places.clone().try_acquire_owned() else {
            return Err(self.actions.shed(request, Reason::InboxFull.into()).await);
        };
        let permit = self.actions.admit(request).await?;
        let (peer, id) = (&link.peer, envelope.msg_id);
        let call =
            Call { permit, peer: peer.name.clone(), id: id.clone(), body: envelope.body, _place: place };
        let replied = tokio::select! {
            biased;
            Ok(reply) = self.inbox.post(call) => Ok(reply),
            () = caller.closed() => Err(Reason::PeerDisconnected.into()),
            () = sleep(REPLY_TIMEOUT) => Err(Reason::ReplyTimeout.into()),
            cause = self.ended() => Err(cause),
        };
        match replied {
            Ok(reply) => self.respond(peer, id, reply).await,
            Err(cause) => {
                self.inbox.withdraw(&id);
                Err(self.actions.refuse(PeerAttempt::response(&peer.name, &id).into(), cause).await)
            }
        }
    }

    async fn check_request<'a>(
        &self,
        link: Option<&'a Arc<Link>>,
        envelope: &Envelope,
    ) -> Result<(&'a Link, PeerReceive)> {
        let undeclared = || Reason::UnknownPeer.error(format!("{} is not a declared peer", envelope.from));
        let link = link.ok_or_else(undeclared)?;
        let request = self.addressed_here(&link.peer, envelope)?;
        // Or a response that the peer once gave could be played back as a call of its own.
        if envelope.in_reply_to.is_some() {
            return Err(Reason::MalformedEnvelope.error("the envelope is a response, and not a call"));
        }
        if let Some(database) = self.actions.replay_database()? {
            self.shared_ids.spend(&database, &request).await?;
        }
        Ok((link, request))
    }

    async fn respond(&self, peer: &Peer, id: MessageId, Reply { body, outcome }: Reply) -> Result<Answer> {
        let sealed = self.seal(peer, Some(id), body).await;
        let _ = outcome.send(sealed.as_ref().map(drop).map_err(Error::clone));
        sealed.map(|Outgoing { wire, .. }| front::json(StatusCode::OK, wire))
    }
}

/// A caller hears the reason, and nothing of this machine.
fn refusal(reason: Reason) -> Answer {
    let status = match reason {
        Reason::RequestTooLarge => StatusCode::PAYLOAD_TOO_LARGE,
        Reason::RequestMalformed
        | Reason::MalformedEnvelope
        | Reason::BadSignature
        | Reason::UnknownPeer
        | Reason::WrongRecipient
        | Reason::StaleTimestamp
        | Reason::Replay => StatusCode::FORBIDDEN,
        Reason::ReplyTimeout => StatusCode::GATEWAY_TIMEOUT,
        _ => StatusCode::SERVICE_UNAVAILABLE,
    };
    front::line(status, &reason.into())
}
