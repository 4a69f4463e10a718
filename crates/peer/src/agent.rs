//! The agent's side: the three routes below `CONSTLE_A2A_URL`.

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use hyper::body::Incoming;
use hyper::{Method, Request, StatusCode};
use proxenos_action::PeerAttempt;
use proxenos_gate::front;
use proxenos_net::body::read_bounded;
use proxenos_proto::{Error, Reason, Result};
use tokio::sync::{OwnedSemaphorePermit, oneshot};
use tokio::time::timeout;

use crate::envelope::{MAX_BYTES, Payload};
use crate::inbox::{Call, Reply};
use crate::{Answer, PeerGate};

const POLL: Duration = Duration::from_secs(25);
const FROM: &str = "x-constle-a2a-from";
const PEER: &str = "x-constle-a2a-peer";
const MSG_ID: &str = "x-constle-a2a-msg-id";

/// A peer's response, which counts as a call under way until the agent has read it.
struct Unread {
    body: Bytes,
    _turn: OwnedSemaphorePermit,
}

impl PeerGate {
    /// Answers one request of the agent.
    pub async fn handle(self: Arc<Self>, request: Request<Incoming>) -> Answer {
        let (head, body) = request.into_parts();
        if let Err(foreign) = front::check_origin(&head.headers) {
            let foreign = self.actions.refuse(PeerAttempt::request(None).into(), foreign).await;
            return front::line(StatusCode::FORBIDDEN, &foreign);
        }
        let outcome = match (head.method, &head.uri.path().splitn(3, '/').collect::<Vec<_>>()[..]) {
            (Method::POST, ["", "send", peer]) => self.send(peer, body).await,
            (Method::GET, ["", "inbox"]) => Ok(self.poll().await),
            (Method::POST, ["", "reply", id]) => self.reply(id, body).await,
            _ => Err(Reason::PathNotAllowed.into()),
        };
        outcome.unwrap_or_else(|error| front::line(status(error.reason), &error))
    }

    async fn send(self: Arc<Self>, name: &str, body: Incoming) -> Result<Answer> {
        let ready = async {
            let turn = self.calls_out.clone().acquire_owned().await.or(Err(Reason::RunNotActive))?;
            let body = read_bounded(body, MAX_BYTES).await?;
            let undeclared = || Reason::UnknownPeer.error("the Agentfile declares no such peer");
            Ok::<_, Error>((turn, self.links.get(name).ok_or_else(undeclared)?.clone(), Payload::new(&body)?))
        };
        let (turn, link, body) = match ready.await {
            Ok(ready) => ready,
            Err(cause) => {
                return Err(self.actions.refuse(PeerAttempt::request(Some(name)).into(), cause).await);
            }
        };
        let (gate, (finish, finished)) = (self.clone(), oneshot::channel());
        self.tasks.spawn(async move {
            let answer = gate.call(&link, body).await.map(|(permit, body)| {
                let unread = Bytes::from_owner(Unread { body: body.into(), _turn: turn });
                delivery(unread, &[(FROM, &permit.from_did.to_string())])
            });
            let _ = finish.send(answer);
        });
        let outcome = finished.await.or(Err(Reason::RunNotActive))?;
        Ok(outcome.unwrap_or_else(|error| front::line(StatusCode::BAD_GATEWAY, &discreet(error))))
    }

    async fn poll(&self) -> Answer {
        let Ok(Call { permit, peer, id, body, .. }) = timeout(POLL, self.inbox.collect()).await else {
            return front::empty(StatusCode::NO_CONTENT);
        };
        delivery(body, &[(FROM, &permit.from_did.to_string()), (PEER, &peer), (MSG_ID, id.as_str())])
    }

    async fn reply(&self, id: &str, body: Incoming) -> Result<Answer> {
        let _turn = self.replies.acquire().await;
        let body = Payload::new(&read_bounded(body, MAX_BYTES).await?)?;
        let (outcome, sent) = oneshot::channel();
        self.inbox.answer(&id.parse().or(Err(Reason::CallNotFound))?, Reply { body, outcome });
        sent.await.or(Err(Reason::CallNotFound))?.map_err(discreet)?;
        Ok(front::empty(StatusCode::NO_CONTENT))
    }
}

/// A peer's JSON. The values of `headers` are names, keys and ids, all of which a header can hold.
fn delivery(content: impl Into<Bytes>, headers: &[(&'static str, &str)]) -> Answer {
    let mut answer = front::json(StatusCode::OK, content);
    for &(name, value) in headers {
        if let Ok(value) = value.try_into() {
            answer.headers_mut().insert(name, value);
        }
    }
    answer
}

/// Most causes name a peer's address, or quote bytes that nobody has vouched for. The agent gets neither.
fn discreet(error: Error) -> Error {
    if error.reason == Reason::PeerHttpError { error } else { error.reason.into() }
}

fn status(reason: Reason) -> StatusCode {
    match reason {
        Reason::RequestMalformed => StatusCode::BAD_REQUEST,
        Reason::UnknownPeer => StatusCode::FORBIDDEN,
        Reason::PathNotAllowed | Reason::CallNotFound => StatusCode::NOT_FOUND,
        Reason::RequestTooLarge => StatusCode::PAYLOAD_TOO_LARGE,
        _ => StatusCode::SERVICE_UNAVAILABLE,
    }
}

impl AsRef<[u8]> for Unread {
    fn as_ref(&self) -> &[u8] {
        &self.body
    }
}
