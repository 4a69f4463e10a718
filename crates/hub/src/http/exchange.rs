//! One request's body on its way in, and its answer on its way out, within their bounds.

use std::sync::{Arc, OnceLock};

use bytes::Bytes;
use http_body_util::BodyExt;
use hyper::Request;
use hyper::body::{Body, Incoming};
use hyper::http::request::Parts;
use proxenos_proto::hub::Proof;
use proxenos_proto::identity::AgentId;
use proxenos_proto::wire::MAX_ENVELOPE;
use proxenos_proto::{Because, Error, Reason, Result};
use serde::de::DeserializeOwned;
use tokio::sync::oneshot;
use tokio::time::timeout;

use super::connections::Client;
use super::room::{Lease, Room};
use crate::limits::{BODY_TIMEOUT, CROWDED_TIMEOUT};
use crate::tables::mail::Account;

/// How much of a refused body is read and thrown away.
const MAX_DISCARDED: usize = 4 * MAX_ENVELOPE;

pub struct Exchange {
    pub head: Parts,
    pub client: Arc<Client>,
    /// The agent or peer hub whose signature on it has been checked.
    pub caller: OnceLock<AgentId>,
    body: Incoming,
}

/// Whose memory a transfer takes.
#[derive(Clone, Copy)]
pub struct Tenant<'a>(pub &'a Room, pub Option<Account>);

impl Exchange {
    pub fn new(request: Request<Incoming>, client: Arc<Client>) -> Exchange {
        let (head, body) = request.into_parts();
        Exchange { head, client, caller: OnceLock::new(), body }
    }

    /// Reads the body that `proof` signs.
    pub async fn body(&mut self, proof: &Proof, limit: usize, tenant: Tenant<'_>) -> Result<Bytes> {
        let bytes = self.unsigned_body(limit, tenant).await?;
        proof.check_body(&bytes).map(|()| bytes)
    }

    /// Reads a body that must speak for itself.
    pub async fn unsigned_body(&mut self, limit: usize, Tenant(room, account): Tenant<'_>) -> Result<Bytes> {
        let size = self.body.size_hint().exact().map_or(limit, |size| size.try_into().unwrap_or(usize::MAX));
        if size > limit {
            return Err(too_large(limit));
        }
        let read = async {
            let lease = room.lease(account, size).await;
            let bytes = tokio::select! {
                bytes = read(&mut self.body, size) => bytes?,
                () = room.wanted_back(), if lease.takes_room() => return Err(too_slow()),
            };
            Ok(lease.hold(bytes, ()))
        };
        timeout(BODY_TIMEOUT, read).await.map_err(|_| too_slow())?
    }

    /// Loads an answer. If there is no room for it, lets it go, waits for room, and loads it again.
    pub async fn load<F: Future<Output = Result<Vec<u8>>>>(
        &self,
        Tenant(room, account): Tenant<'_>,
        load: impl Fn() -> F,
    ) -> Result<Bytes> {
        let mut lease = Lease::default();
        loop {
            let bytes = load().await?;
            let size = bytes.len();
            match Some(lease).filter(|lease| lease.covers(size)).or_else(|| room.try_lease(account, size)) {
                Some(lease) => return Ok(self.hand_over(room, lease, bytes)),
                None => drop(bytes),
            }
            lease = timeout(BODY_TIMEOUT, room.lease(account, size)).await.map_err(|_| too_slow())?;
        }
    }

    /// For a request that is going to wait. Its headers and URI are slices of the buffer that it was read
    /// into, and keep those 8 KiB alive beside the one in which hyper now watches for a hang-up.
    pub fn forget_head(&mut self) {
        (self.head.headers, self.head.uri) = Default::default();
    }

    /// Throws away what is left of the body. A client that is cut off while it writes never reads why.
    pub fn finish(self) {
        let mut body = self.body;
        if body.is_end_stream() {
            return;
        }
        tokio::spawn(timeout(CROWDED_TIMEOUT * 2, async move {
            let mut discarded = 0;
            while discarded < MAX_DISCARDED
                && let Some(Ok(frame)) = body.frame().await
            {
                discarded += frame.data_ref().map_or(0, Bytes::len);
            }
        }));
    }

    /// The only way to get room back from a client that does not read its answer is to hang up.
    fn hand_over(&self, room: &Room, lease: Lease, bytes: Vec<u8>) -> Bytes {
        if !lease.takes_room() {
            return bytes.into();
        }
        let (witness, sent) = oneshot::channel::<()>();
        let (client, wanted_back) = (self.client.clone(), room.wanted_back());
        tokio::spawn(async move {
            tokio::select! {
                _ = sent => {}
                () = wanted_back => client.hang_up(),
            }
        });
        lease.hold(bytes, witness)
    }
}

pub fn parse<T: DeserializeOwned>(body: &[u8]) -> Result<T> {
    serde_json::from_slice(body).because(Reason::RequestMalformed, "the request's JSON")
}

/// Into one allocation, so that it takes no more memory than was leased.
async fn read(body: &mut Incoming, size: usize) -> Result<Vec<u8>> {
    let mut bytes = Vec::with_capacity(size);
    while let Some(frame) = body.frame().await {
        let frame = frame.because(Reason::RequestMalformed, "the body could not be read")?;
        let data = frame.into_data().unwrap_or_default();
        if bytes.len() + data.len() > size {
            return Err(too_large(size));
        }
        bytes.extend_from_slice(&data);
    }
    Ok(bytes)
}

fn too_large(limit: usize) -> Error {
    Reason::RequestTooLarge.error(format!("the body is over {limit} bytes"))
}

fn too_slow() -> Error {
    Reason::HubUnreachable.error("the transfer took too long, or the hub is too busy for it")
}

#[cfg(test)]
mod tests {
    use std::convert::Infallible;
    use std::net::Ipv6Addr;

    use hyper::server::conn::http1;
    use hyper::service::service_fn;
    use hyper_util::rt::TokioIo;
    use tokio::io::AsyncWriteExt;

    use super::*;
    use crate::http::answer;

    #[tokio::test]
    async fn without_its_head_a_request_does_not_hold_the_buffer_that_it_came_in() {
        let (mut near, far) = tokio::io::duplex(1024);
        near.write_all(b"POST /v1/mailbox HTTP/1.1\r\nauthorization: x\r\ncontent-length: 2\r\n\r\n{}")
            .await
            .unwrap();
        let (report, mut reports) = tokio::sync::mpsc::unbounded_channel();
        let service = service_fn(async |request| {
            let mut exchange = Exchange::new(request, Client::at(Ipv6Addr::LOCALHOST.into()).into());
            // This is a slice of the same buffer.
            let body = exchange.body.frame().await.unwrap().unwrap().into_data().unwrap();
            let was_free = body.is_unique();
            exchange.forget_head();
            report.send((was_free, body.is_unique())).unwrap();
            Ok::<_, Infallible>(answer::success(answer::JSON, Bytes::new()))
        });
        tokio::select! {
            ended = http1::Builder::new().serve_connection(TokioIo::new(far), service) => panic!("{ended:?}"),
            freedom = reports.recv() => assert_eq!(freedom, Some((false, true))),
        }
    }
}
