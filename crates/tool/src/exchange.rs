//! One admitted request, from sending it to the end of its answer and of its bill.

use std::future::pending;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use bytes::Bytes;
use hyper::header::{CACHE_CONTROL, ETAG, HeaderValue};
use hyper::{HeaderMap, Method, Response, StatusCode};
use proxenos_action::{Permit, ToolCall};
use proxenos_gate::front;
use proxenos_net::body::{self, Sender};
use proxenos_net::heading::is_lost;
use proxenos_net::{Body, sse};
use proxenos_proto::money::Usd;
use proxenos_proto::{Error, Reason, Result};
use tokio::sync::oneshot;
use tokio::time::sleep;

use crate::answer::{Passed, event_of};
use crate::open::Ticket;
use crate::refusal::Refusal;
use crate::reply::{Cleared, Content, Events, Failure, Reply};
use crate::request::Screened;
use crate::{ToolGate, bill};

/// How long a priced call's answer is waited for once the agent's stream has ended.
const READ_ON: Duration = Duration::from_secs(600);
/// How long an answer that crossed with its cancellation has to arrive.
const CROSSING: Duration = Duration::from_secs(2);

pub struct Exchange {
    gate: Arc<ToolGate>,
    request: Screened,
    /// Both are given up with the answer.
    ticket: Option<Ticket>,
    permit: Option<Permit<ToolCall>>,
    status: Option<StatusCode>,
    /// Whether the server has given an event id, so that the answer may come on another stream.
    is_resumable: bool,
    /// The gate's count of interruptions when this began.
    interruptions: u64,
}

impl Exchange {
    pub fn new(
        gate: Arc<ToolGate>,
        request: Screened,
        mut ticket: Ticket,
        permit: Option<Permit<ToolCall>>,
    ) -> Exchange {
        ticket.is_outstanding = true;
        let interruptions = gate.interruptions.load(Ordering::Relaxed);
        Exchange {
            gate,
            request,
            ticket: Some(ticket),
            permit,
            status: None,
            is_resumable: false,
            interruptions,
        }
    }

    pub async fn run(mut self, mut agent: oneshot::Sender<Response<Body>>) {
        // Its cancellation may already be on the way, and a server ignores one that comes first.
        if agent.is_closed() || self.ticket.as_ref().is_some_and(Ticket::is_cancelled) {
            self.mark_answered();
            let _ = self.book(Ok(Some(Usd::ZERO))).await;
            return;
        }
        let reply = tokio::select! {
            reply = self.send() => reply,
            () = self.patience(agent.closed()) => {
                let _ = self.book(Ok(None)).await;
                return;
            }
        };
        // Nothing reads it again, and a stream can last for hours.
        if let Some(message) = &mut self.request.message {
            message.bytes = Bytes::new();
        }
        let response = match reply {
            Ok(Reply { status, headers, content: Content::Events(events) }) => {
                let (sender, body) = body::channel();
                let _ = agent.send(self.response(status, headers, body));
                return self.stream(events, sender).await;
            }
            Ok(Reply { status, headers, content: Content::Whole(bytes) }) => {
                self.whole(status, headers, bytes).await
            }
            Err(failure) => Err(self.fail(failure).await),
        };
        let _ = agent.send(response.unwrap_or_else(|refusal| refusal.response(self.request.id())));
    }

    async fn send(&self) -> Result<Reply, Failure> {
        let cleared = Cleared::new(&self.request, self.permit.as_ref());
        self.gate
            .server
            .send(cleared.ok_or_else(|| Failure::unsent(Error::from(Reason::ToolNotAllowed)))?)
            .await
    }

    /// Returns when the answer is no longer worth waiting for.
    fn patience<F: Future<Output = ()>>(&self, hang_up: F) -> impl Future<Output = ()> + use<F> {
        let (is_priced, is_unbounded) = (self.is_priced(), self.gate.is_unbounded());
        // Where hanging up is the way to cancel, it is passed on, provided that a hold covers the call.
        let reads_on = is_priced && (is_unbounded || !self.request.is_stateless());
        let cancelled = self.ticket.as_ref().filter(|_| is_priced && !is_unbounded).map(Ticket::cancelled);
        async move {
            let gone = async {
                hang_up.await;
                if reads_on {
                    sleep(READ_ON).await;
                }
            };
            // A server does not answer what was cancelled, and the hold must not stay open for ever.
            let cancelled = async {
                let Some(cancelled) = cancelled else { return pending().await };
                cancelled.await;
                sleep(CROSSING).await;
            };
            tokio::select! { () = gone => {}, () = cancelled => {} }
        }
    }

    async fn whole(
        &mut self,
        status: StatusCode,
        mut headers: HeaderMap,
        bytes: Bytes,
    ) -> Result<Response<Body>, Refusal> {
        self.status = Some(status);
        let expects_message = self.request.id().is_some() || self.request.method == Method::GET;
        let Passed { bytes, answer } =
            match self.gate.pass_whole(bytes, expects_message && status.is_success()) {
                Ok(passed) => passed,
                Err(cause) => return Err(self.fail(Failure::sent(cause)).await),
            };
        if answer.as_ref().is_some_and(|answer| answer.lists_tools) && self.gate.catalog.is_filtered() {
            headers.insert(CACHE_CONTROL, HeaderValue::from_static("private, no-cache"));
            headers.remove(ETAG);
        }
        let answer = answer.filter(|_| status.is_success());
        if answer.is_some() || (status.is_client_error() && !is_lost(status)) {
            self.mark_answered();
        }
        let cost = answer.map_or_else(|| Ok(bill::cost_of_status(status)), |answer| answer.cost);
        self.book(cost).await.map_err(Refusal::of_call)?;
        Ok(self.response(status, headers, body::full(bytes)))
    }

    async fn stream(mut self, mut events: Events, agent: Sender) {
        self.status = Some(StatusCode::OK);
        let relayed = loop {
            let patience = self.patience(agent.closed());
            tokio::select! {
                relayed = self.relay(&mut events, &agent) => match relayed {
                    Ok(true) => {}
                    ended => break ended.map(drop),
                },
                () = patience => {
                    self.is_resumable = false;
                    break Ok(());
                }
            }
        };
        drop(events);
        match relayed {
            Ok(()) => agent.finish().await,
            Err(cause) => self.break_off(cause, agent).await,
        }
        let cost = self.replayed().await;
        let _ = self.book(cost).await;
    }

    /// Passes events on, and returns whether it stopped at the answer rather than at the end.
    async fn relay(&mut self, events: &mut Events, agent: &Sender) -> Result<bool> {
        while let Some(event) = events.next().await? {
            self.is_resumable |= sse::Event(&event).fields().any(|(name, _)| name == b"id");
            let Passed { bytes, answer } = self.gate.pass_event(event)?;
            let own = self.request.id().filter(|_| self.ticket.is_some());
            match answer.and_then(|answer| answer.id.zip(Some(answer.cost))) {
                Some((id, cost)) if own.is_some_and(|own| own.key == id.key) => {
                    self.mark_answered();
                    self.book(cost).await?;
                    agent.send(bytes).await;
                    return Ok(true);
                }
                Some((id, cost)) => self.gate.open.replay(self.request.session(), &id, cost),
                None => {}
            }
            agent.send(bytes).await;
        }
        Ok(false)
    }

    /// Says why, unless the client can still get the answer by resuming, and breaks the connection.
    async fn break_off(&mut self, cause: Error, agent: Sender) {
        self.is_resumable &= cause.reason == Reason::UpstreamUnreachable;
        let cause = match cause.reason {
            Reason::MeteringFailed => cause,
            _ => self.gate.actions.refuse(self.gate.attempt(None), cause).await,
        };
        if let Some(id) = self.request.id().filter(|_| !self.is_resumable) {
            agent.send(event_of(&Refusal::from(cause).message(Some(id))).into()).await;
        }
    }

    /// The cost of a call whose stream ended before its answer, if the client fetches that later.
    async fn replayed(&self) -> Result<Option<Usd>> {
        let ticket = self.ticket.as_ref().filter(|_| self.is_resumable && self.is_priced());
        let Some(ticket) = ticket else { return Ok(None) };
        let mut is_finishing = self.gate.is_finishing.subscribe();
        tokio::select! {
            biased;
            cost = ticket.replayed() => cost,
            _ = is_finishing.wait_for(|&is_finishing| is_finishing) => Ok(None),
            () = sleep(READ_ON) => Ok(None),
            () = self.patience(pending()) => Ok(None),
        }
    }

    async fn fail(&mut self, Failure { refusal, was_sent }: Failure) -> Refusal {
        if !was_sent {
            self.mark_answered();
        }
        self.gate.actions.refuse(self.gate.attempt(None), refusal.error.clone()).await;
        let _ = self.book(Ok((!was_sent).then_some(Usd::ZERO))).await;
        refusal
    }

    async fn book(&mut self, cost: Result<Option<Usd>>) -> Result<()> {
        self.ticket = None;
        let Some(permit) = self.permit.take() else { return Ok(()) };
        // Servers answer a call that was cut short with an error, however much of it has run. Which call
        // a server takes to be meant is not ours to know, so any interruption counts.
        let was_interrupted =
            self.status.is_some() && self.gate.interruptions.load(Ordering::Relaxed) != self.interruptions;
        let is_in_doubt = |cost: &Usd| *cost == Usd::ZERO && was_interrupted && self.gate.pricing.is_some();
        self.gate.settle(permit, self.status, cost.map(|cost| cost.filter(|cost| !is_in_doubt(cost)))).await
    }

    fn mark_answered(&mut self) {
        if let Some(ticket) = &mut self.ticket {
            ticket.is_outstanding = false;
        }
    }

    fn is_priced(&self) -> bool {
        self.permit.is_some() && self.gate.pricing.is_some()
    }

    fn response(&self, status: StatusCode, mut headers: HeaderMap, body: Body) -> Response<Body> {
        if let Some(redactor) = &self.gate.redactor {
            redactor.headers(&mut headers);
        }
        front::response(status, headers, body)
    }
}
