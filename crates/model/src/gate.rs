//! One provider's gate: takes a request, has it admitted, and sends it on with the real key.

use std::fmt::Display;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use http_body_util::BodyExt;
use hyper::body::Incoming;
use hyper::header::{HeaderName, HeaderValue};
use hyper::http::request::Parts;
use hyper::{Method, Request, Response, StatusCode};
use proxenos_action::{Actions, Attempt, Estimate, ModelCall, Settlement};
use proxenos_gate::front;
use proxenos_net::{Body, Drain, Redactor, Upstream, body};
use proxenos_policy::Model;
use proxenos_proto::money::Usd;
use proxenos_proto::{Error, Reason, Result};
use tokio::sync::{OwnedSemaphorePermit, Semaphore, oneshot};
use tokio::time::timeout;

use crate::prices::Tariff;
use crate::relay::Call;
use crate::request::Demand;
use crate::route::Route;
use crate::{provider, refusal};

const MAX_REQUEST_BYTES: usize = 32 << 20;
/// For all requests that have not been answered yet. More of them wait, unread.
const MAX_BUFFERED_BYTES: usize = 128 << 20;
/// Calls outlive their connections, so a limit on those does not bound them.
const MAX_CALLS: usize = 1024;
/// How long the end of a run waits for the usage of calls that are under way.
const FINISH_PATIENCE: Duration = Duration::from_secs(30);
const DISCARD_PATIENCE: Duration = Duration::from_secs(5);

/// The gate to one model API, for one run.
pub struct ModelGate {
    actions: Arc<Actions>,
    pub(crate) api: Model,
    credential: Option<(HeaderName, HeaderValue)>,
    redactor: Redactor,
    upstream: Upstream,
    buffer: Arc<Semaphore>,
    slots: Arc<Semaphore>,
    calls: Drain,
}

/// A request that has been read whole.
struct Received {
    route: Route,
    body: Bytes,
    room: OwnedSemaphorePermit,
    demand: Demand,
}

impl ModelGate {
    /// A gate to `model`'s server at `upstream`. A local server may need no `key`.
    pub fn new(
        actions: Arc<Actions>,
        model: &Model,
        key: Option<String>,
        upstream: Upstream,
    ) -> Result<ModelGate> {
        let key = key.as_deref();
        Ok(ModelGate {
            actions,
            api: model.clone(),
            credential: key.map(|key| provider::credential(model.provider, key)).transpose()?,
            redactor: Redactor::new(key),
            upstream,
            buffer: Semaphore::new(MAX_BUFFERED_BYTES).into(),
            slots: Semaphore::new(MAX_CALLS).into(),
            calls: Drain::default(),
        })
    }

    /// Answers one request. If the future is dropped, a call that was already sent is still read to its end.
    pub async fn handle(self: Arc<Self>, request: Request<Incoming>) -> Response<Body> {
        // Claude Code warms its connection up with this.
        if request.method() == Method::HEAD && matches!(request.uri().path(), "/" | "/api/hello") {
            return front::empty(StatusCode::OK);
        }
        self.pass(request).await.unwrap_or_else(|error| refusal::response(self.api.provider, &error))
    }

    /// Waits for the calls that are still being read. Those that take too long cost their holds.
    pub async fn finish(&self) {
        self.slots.close();
        self.calls.finish(FINISH_PATIENCE).await;
    }

    /// The path of each request, whether it is the agent's or the host's own.
    pub(crate) async fn pass<B>(&self, request: Request<B>) -> Result<Response<Body>>
    where
        B: hyper::body::Body<Data = Bytes, Error: Display> + Unpin,
    {
        let (head, mut incoming) = request.into_parts();
        let error = match self.receive(&head, &mut incoming).await {
            Ok(received) => return self.forward(received).await,
            Err(error) => error,
        };
        // A client that is still writing would see a broken pipe, and not the reason.
        let discard = async { while let Some(Ok(_)) = incoming.frame().await {} };
        let _ = timeout(DISCARD_PATIENCE, discard).await;
        Err(self.refuse(None, error).await)
    }

    async fn receive<B>(&self, head: &Parts, incoming: &mut B) -> Result<Received>
    where
        B: hyper::body::Body<Data = Bytes, Error: Display> + Unpin,
    {
        front::check_origin(&head.headers)?;
        let route = Route::of(&self.api, head)?;
        let length = incoming.size_hint().exact().unwrap_or(MAX_REQUEST_BYTES as u64);
        let length = u32::try_from(length).ok().filter(|&length| length as usize <= MAX_REQUEST_BYTES);
        let length = length.ok_or_else(|| {
            Reason::RequestTooLarge.error(format!("the body is over {MAX_REQUEST_BYTES} bytes"))
        })?;
        // All at once, since requests that each held a part could wait for one another forever.
        let mut room = self.buffer.clone().acquire_many_owned(length).await.or(Err(Reason::GateFull))?;
        let body = body::read_bounded(incoming, MAX_REQUEST_BYTES).await?;
        drop(room.split(room.num_permits().saturating_sub(body.len())));
        let demand = Demand::read(&route, &body)?;
        Ok(Received { route, body, room, demand })
    }

    async fn forward(&self, Received { route, body, room, demand }: Received) -> Result<Response<Body>> {
        let Route { endpoint, mut head, .. } = route;
        let slot = self.slots.clone().acquire_owned().await.or(Err(Reason::RunNotActive))?;
        let tariff = Tariff::of(&self.api, demand.model.as_deref().unwrap_or_default());
        let estimate = match &tariff {
            _ if endpoint.is_free() => Ok(Estimate::default()),
            Ok(tariff) => demand.estimate(tariff),
            Err(error) => Err(error.clone()),
        };
        let asked = estimate.as_ref().ok().map(|estimate| estimate.tokens);
        let (provider, model) = (self.api.provider, demand.model.clone());
        let permit =
            self.actions.admit(ModelCall { provider, model, endpoint: endpoint.name(), estimate }).await?;

        let limit = permit.output_limit().or(asked).filter(|_| self.actions.policy().spending.is_capped());
        let body = match demand.rewrite(body, limit) {
            Ok(body) => body,
            Err(error) => {
                permit.settle(Settlement { cost: Some(Usd::ZERO), ..Settlement::default() });
                return Err(self.refuse(demand.model, error).await);
            }
        };
        head.headers_mut().extend(self.credential.clone());
        let call = Call {
            actions: self.actions.clone(),
            permit,
            endpoint,
            demand,
            tariff: tariff.ok(),
            redactor: self.redactor.clone(),
            upstream: self.upstream.clone(),
        };
        let (reply, answer) = oneshot::channel();
        self.calls.spawn(async move {
            call.relay(head.map(|()| body), room, reply).await;
            drop(slot);
        });
        answer.await.unwrap_or(Err(Reason::RunNotActive.into()))
    }

    async fn refuse(&self, model: Option<String>, error: Error) -> Error {
        self.actions.refuse(Attempt::Model { provider: self.api.provider, model }, error).await
    }
}
