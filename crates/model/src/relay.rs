//! Sends an admitted call, passes its answer on, reads that to its end whatever the agent does, and settles the call.

use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use http_body_util::BodyExt;
use hyper::body::{Body as _, Incoming};
use hyper::header::{CONTENT_LENGTH, TRANSFER_ENCODING};
use hyper::{Request, Response, StatusCode};
use proxenos_action::{Action, Actions, ModelCall, Permit, Settlement};
use proxenos_gate::front;
use proxenos_net::body::{self, Sender};
use proxenos_net::{Body, Redactor, Unanswered, Upstream, heading};
use proxenos_proto::money::Usd;
use proxenos_proto::{Error, Reason, Result};
use tokio::sync::{OwnedSemaphorePermit, oneshot};
use tokio::time::timeout;

use crate::prices::Tariff;
use crate::request::Demand;
use crate::route::Endpoint;
use crate::usage::{Meter, Reading};

/// How long a call is still read once the agent has gone.
const AFTER_HANG_UP: Duration = Duration::from_secs(300);
/// An agent that takes nothing for this long counts as gone.
const STALL: Duration = Duration::from_secs(120);
/// An answer of a known length up to this is passed on in one piece.
const MAX_WHOLE_BYTES: usize = 256 << 10;

type Reply = oneshot::Sender<Result<Response<Body>>>;

/// An admitted call. Dropped before it is settled, it costs its hold.
pub(crate) struct Call {
    pub actions: Arc<Actions>,
    pub permit: Permit<ModelCall>,
    pub endpoint: Endpoint,
    pub demand: Demand,
    pub tariff: Option<Tariff>,
    pub redactor: Redactor,
    pub upstream: Upstream,
}

impl Call {
    /// Sends `request`, whose bytes take up `room`, and gives the answer to `reply` if anyone is still there.
    pub async fn relay(self, request: Request<Bytes>, room: OwnedSemaphorePermit, mut reply: Reply) {
        let sent = outlasting(reply.closed(), self.upstream.send(request)).await;
        drop(room);
        let response = match sent {
            Some(Ok(response)) => response,
            Some(Err(Unanswered { error, was_sent })) => return self.fail(error, was_sent, reply).await,
            None => return,
        };
        let (mut head, incoming) = response.into_parts();
        let is_framed =
            [CONTENT_LENGTH, TRANSFER_ENCODING].iter().any(|name| head.headers.contains_key(name));
        if let Err(error) = heading::screen(&mut head.headers) {
            return self.fail(error, true, reply).await;
        }
        self.redactor.headers(&mut head.headers);
        let (status, is_event_stream) = (head.status, heading::is_event_stream(&head.headers));
        let respond = |body| Ok(front::response(status, head.headers, body));

        let mut meter = Meter::new(self.endpoint, &self.demand, is_event_stream);
        let is_small = incoming.size_hint().exact().is_some_and(|length| length <= MAX_WHOLE_BYTES as u64);
        if is_event_stream || !is_small {
            let (sender, body) = body::channel();
            drop(reply.send(respond(body)));
            return self.stream(status, incoming, meter, sender, is_event_stream && !is_framed).await;
        }
        match outlasting(reply.closed(), body::read_bounded(incoming, MAX_WHOLE_BYTES)).await {
            Some(Ok(whole)) => {
                let whole = self.redactor.whole(meter.feed(whole));
                self.settle(status, meter.reading(true));
                drop(reply.send(respond(body::full(whole))));
            }
            _ => {
                self.fail(Reason::UpstreamUnreachable.error("the server's answer broke off"), true, reply)
                    .await
            }
        }
    }

    /// With `needs_last_event`, only the events themselves can tell an end from a server's death.
    async fn stream(
        mut self,
        status: StatusCode,
        mut incoming: Incoming,
        mut meter: Meter,
        sender: Sender,
        needs_last_event: bool,
    ) {
        let ended = loop {
            let next = tokio::select! {
                biased;
                next = next_chunk(&mut incoming) => next,
                () = sender.closed() => break None,
            };
            let chunk = match next {
                Ok(chunk) => self.redactor.push(meter.feed(chunk)),
                Err(end) => break Some(end),
            };
            if !deliver(&sender, chunk).await {
                break None;
            }
        };
        let Some(end) = ended else {
            drop(sender);
            let read_on = async {
                loop {
                    match next_chunk(&mut incoming).await {
                        Ok(chunk) => drop(meter.feed(chunk)),
                        Err(end) => return end,
                    }
                }
            };
            let is_whole = timeout(AFTER_HANG_UP, read_on).await == Ok(End::Proper);
            return self.settle(status, meter.reading(is_whole));
        };
        let rest = [self.redactor.push(meter.rest()), self.redactor.finish()].concat();
        // Settled first, so that the agent's next call finds the money free.
        let (has_said_done, reading) = (meter.has_said_done(), meter.reading(end == End::Proper));
        let has_died = needs_last_event && !has_said_done && reading == Reading::Unknown;
        self.settle(status, reading);
        if end == End::Proper && !has_died && deliver(&sender, rest.into()).await {
            let _ = timeout(STALL, sender.finish()).await;
        }
    }

    fn settle(self, status: StatusCode, reading: Reading) {
        let mut settlement = Settlement { http_status: Some(status.as_u16()), ..Settlement::default() };
        settlement.cost = match reading {
            _ if self.endpoint.is_free() => Some(Usd::ZERO),
            Reading::Used(usage) => {
                settlement.usage = usage.recorded();
                self.tariff.and_then(|tariff| tariff.cost(&usage)).map(|cost| cost.round_up())
            }
            // Only Anthropic's streams say when the model starts, so that an error can be seen to come first.
            Reading::Error if status.is_success() => {
                (self.endpoint == Endpoint::Messages).then_some(Usd::ZERO)
            }
            _ => is_unbilled(status, reading == Reading::Error).then_some(Usd::ZERO),
        };
        self.permit.settle(settlement);
    }

    async fn fail(self, error: Error, was_sent: bool, reply: Reply) {
        let attempt = self.permit.attempt();
        self.permit.settle(Settlement { cost: (!was_sent).then_some(Usd::ZERO), ..Settlement::default() });
        drop(reply.send(Err(self.actions.refuse(attempt, error).await)));
    }
}

#[derive(PartialEq, Eq)]
enum End {
    Proper,
    Broken,
}

async fn next_chunk(incoming: &mut Incoming) -> Result<Bytes, End> {
    let frame = incoming.frame().await.ok_or(End::Proper)?.or(Err(End::Broken))?;
    Ok(frame.into_data().unwrap_or_default())
}

/// Says whether the agent is still reading.
async fn deliver(sender: &Sender, chunk: Bytes) -> bool {
    timeout(STALL, sender.send(chunk)).await.unwrap_or(false)
}

/// Does `work`, for as long as it takes until `hang_up` and for a bounded time after that.
async fn outlasting<T>(hang_up: impl Future<Output = ()>, work: impl Future<Output = T>) -> Option<T> {
    let mut work = pin!(work);
    tokio::select! {
        biased;
        done = &mut work => Some(done),
        () = hang_up => timeout(AFTER_HANG_UP, work).await.ok(),
    }
}

/// Whether an answer with no usage proves that nothing was billed.
fn is_unbilled(status: StatusCode, is_api_error: bool) -> bool {
    !heading::is_lost(status) && (is_api_error || matches!(status.as_u16(), 300..=499 | 503 | 529))
}
