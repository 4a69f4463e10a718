//! A task's news in order, and streams of it as server-sent events.

use std::time::Duration;

use bytes::Bytes;
use hyper::Response;
use hyper::header::{CACHE_CONTROL, HeaderValue};
use proxenos_a2a::Event;
use proxenos_net::body::{self, Body, Sender};
use proxenos_node::{Dossier, Followed};
use proxenos_proto::Result;
use proxenos_proto::wire::State;
use tokio::time::timeout;

use super::dialect::response;
use super::operations::Endpoint;
use super::refusal::Refusal;
use super::render::{Extent, Piece};
use super::room::Loaded;
use super::x402;

const KEEP_ALIVE: Duration = Duration::from_secs(15);

/// How much of a task a listener has been told.
#[derive(Debug, Clone, Copy)]
pub struct Cursor {
    /// How many of the provider's entries.
    pub told: usize,
    /// Whether it knows that a price waits.
    pub has_price: bool,
    /// Whether it knows that the task has ended.
    pub is_over: bool,
}

/// When a stream ends.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Until {
    /// With the task, or when that waits for the client.
    Settled,
    Ended,
}

impl Cursor {
    /// The events of the next entry whose files are here, of a price that waits, or of the task's end.
    /// `None` if there is no news.
    pub fn next(&mut self, dossier: &Dossier) -> Option<Vec<Piece>> {
        let (index, state) = (self.told, dossier.outline().state);
        if self.is_over {
            return None;
        }
        let Some(entry) = dossier.answers().get(index) else {
            self.is_over = state.is_final();
            let is_price_new = !self.has_price && dossier.decider().is_some();
            self.has_price |= is_price_new;
            return (self.is_over || is_price_new).then(|| vec![Piece::Present]);
        };
        self.told += 1;
        let mut pieces: Vec<_> =
            (0..entry.body.artifacts.len()).map(|place| Piece::Artifact(index, place)).collect();
        // The end is told last, as we know it: we may have ended the task before the provider did.
        if x402::is_status(entry) && !entry.body.state.is_some_and(State::is_final) {
            pieces.push(Piece::Status(index));
        }
        Some(pieces)
    }
}

impl Until {
    fn is_reached(self, dossier: &Dossier) -> bool {
        dossier.is_settled() && (self == Until::Settled || dossier.outline().state.is_final())
    }
}

impl Endpoint {
    /// Answers with the task as it is, and then with all that follows.
    pub fn stream(self, task: Followed, loaded: Loaded, extent: Extent, until: Until) -> Response<Body> {
        let (sender, body) = body::channel();
        tokio::spawn(async move {
            let relayed = tokio::select! {
                relayed = self.relay(&sender, &task, loaded, extent, until) => relayed,
                () = sender.closed() => return,
            };
            if let Err(error) = relayed {
                let json = Refusal::from(error).json(&self.dialect);
                sender.send([b"event: error\n", &frame(json)[..]].concat().into()).await;
            }
            sender.finish().await;
        });
        let mut response = response("text/event-stream", body);
        response.headers_mut().insert(CACHE_CONTROL, HeaderValue::from_static("no-store"));
        response
    }

    async fn relay(
        &self,
        sender: &Sender,
        task: &Followed,
        mut loaded: Loaded,
        extent: Extent,
        until: Until,
    ) -> Result<()> {
        let (room, dialect) = (self.room(), self.dialect.clone());
        let whole = room
            .show(&loaded.dossier, move |shown| frame(dialect.event(Event::Task(shown.task(extent)), false)));
        sender.send(whole.await?).await;
        let mut cursor = Cursor {
            told: loaded.dossier.answers().len(),
            has_price: loaded.dossier.decider().is_some(),
            is_over: loaded.dossier.outline().state.is_final(),
        };
        while !until.is_reached(&loaded.dossier) {
            let Ok(advanced) = timeout(KEEP_ALIVE, task.advance(&mut loaded.dossier)).await else {
                sender.send(Bytes::from_static(b":\n\n")).await;
                continue;
            };
            advanced?;
            room.fit(&mut loaded)?;
            let mut pieces = std::iter::from_fn(|| cursor.next(&loaded.dossier)).flatten().peekable();
            while let Some(piece) = pieces.next() {
                let (dialect, is_last) =
                    (self.dialect.clone(), pieces.peek().is_none() && until.is_reached(&loaded.dossier));
                sender
                    .send(
                        room.tell(&loaded.dossier, piece, move |event| frame(dialect.event(event, is_last)))
                            .await?,
                    )
                    .await;
            }
        }
        Ok(())
    }
}

/// One event. A line break in a peer's JSON is white space to JSON, but would start a new event here.
fn frame(mut json: Vec<u8>) -> Vec<u8> {
    json.iter_mut().filter(|byte| matches!(byte, b'\n' | b'\r')).for_each(|byte| *byte = b' ');
    json.splice(..0, *b"data: ");
    json.extend(b"\n\n");
    json
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_peers_white_space_cannot_break_an_event() {
        assert_eq!(frame(b"{\"a\":\r\n\n\"b\\n\"}".into()), b"data: {\"a\":   \"b\\n\"}\n\n");
    }
}
