//! The server over Streamable HTTP. Each answer is one JSON body.

use std::sync::Arc;

use hyper::body::Incoming;
use hyper::header::{ALLOW, HeaderValue};
use hyper::{Request, Response, StatusCode};
use proxenos_gate::front;
use proxenos_net::Body;
use proxenos_proto::Reason;
use serde_json::Value;

use super::{Answer, Asked, Call, Offer, Step, revisions};
use crate::memory::Memory;
use crate::mirror::{self, VERSION};
use crate::open::OpenRequests;
use crate::refusal::Refusal;
use crate::request::{SESSION, Screened, new_session_id};

/// The requests of callers who share their bounds, and may cancel one another's calls.
pub struct HttpEndpoint {
    offer: &'static Offer,
    memory: Memory,
    open: Arc<OpenRequests>,
}

impl HttpEndpoint {
    /// It holds nothing between requests.
    pub fn new(offer: &'static Offer) -> HttpEndpoint {
        HttpEndpoint { offer, memory: Memory::new(), open: OpenRequests::new(false) }
    }

    /// Answers one request. `run` gives a call's result, and is dropped if the client cancels or hangs up.
    pub async fn handle<F: Future<Output = Value>>(
        &self,
        request: Request<Incoming>,
        run: impl FnOnce(Call) -> F,
    ) -> Response<Body> {
        let (head, body) = request.into_parts();
        let request = match Screened::read(head, body, &self.memory).await {
            Ok(request) => request,
            Err(refusal) => return refusal.response(None),
        };
        let Some(message) = &request.message else {
            let mut response = front::empty(StatusCode::METHOD_NOT_ALLOWED);
            response.headers_mut().insert(ALLOW, HeaderValue::from_static("POST"));
            return response;
        };
        let Some(id) = &message.id else {
            message.cancels.iter().for_each(|id| self.open.cancel(request.session(), id));
            return front::empty(StatusCode::ACCEPTED);
        };
        let asked = Asked { message, id, is_stateless: request.is_stateless() };
        let Answer { status, text } = match self.answer(&request, &asked, run).await {
            Ok(answer) => answer,
            Err(refusal) => return refusal.response(Some(id)),
        };
        let mut response = front::json(status, text);
        if let Some(name) = message.is("initialize").then(client_name).flatten() {
            response.headers_mut().insert(SESSION, name);
        }
        response
    }

    async fn answer<F: Future<Output = Value>>(
        &self,
        request: &Screened,
        asked: &Asked<'_>,
        run: impl FnOnce(Call) -> F,
    ) -> Result<Answer, Refusal> {
        mirror::check(&request.headers, asked.message, &[], asked.is_stateless)
            .map_err(Refusal::of_headers)?;
        let version = request.headers.get(VERSION).and_then(|version| version.to_str().ok());
        if let Some(version) =
            version.filter(|it| !revisions().contains(it) && !asked.message.is("initialize"))
        {
            return Ok(asked.unsupported(version));
        }
        let call = match self.offer.consider(asked) {
            Step::Answer(answer) => return Ok(answer),
            Step::Call(call) => call,
        };
        let ticket = self.open.enter(request.session(), Some(asked.id))?;
        tokio::select! {
            biased;
            () = ticket.cancelled() => {
                Err(Refusal::of_call(Reason::CallCanceled.error("the client cancelled the call")))
            }
            result = run(call) => Ok(asked.answered(result)),
        }
    }
}

/// A session id that is kept nowhere. It only tells whose request a cancellation means.
fn client_name() -> Option<HeaderValue> {
    new_session_id().ok()?.try_into().ok()
}
