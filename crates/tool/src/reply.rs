//! What the two kinds of server have in common: what they are sent, and what they give back.

use std::ops::Deref;

use bytes::Bytes;
use hyper::{HeaderMap, StatusCode};
use proxenos_action::{Permit, ToolCall};
use proxenos_proto::Result;

use crate::refusal::Refusal;
use crate::request::Screened;
use crate::{http, stdio};

/// A request that may go to the server: it calls no tool, or it has that call's permit.
pub struct Cleared<'a>(&'a Screened);

pub struct Reply {
    pub status: StatusCode,
    pub headers: HeaderMap,
    pub content: Content,
}

pub enum Content {
    Whole(Bytes),
    Events(Events),
}

/// Dropping it hangs up on the server.
pub enum Events {
    Http(http::Stream),
    Stdio(stdio::Stream),
}

/// Why there is no reply.
pub struct Failure {
    pub refusal: Refusal,
    /// Whether the server may have acted on the request.
    pub was_sent: bool,
}

impl<'a> Cleared<'a> {
    pub fn new(request: &'a Screened, permit: Option<&Permit<ToolCall>>) -> Option<Cleared<'a>> {
        (request.tool() == permit.map(|permit| permit.tool.as_str())).then_some(Cleared(request))
    }
}

impl Deref for Cleared<'_> {
    type Target = Screened;

    fn deref(&self) -> &Screened {
        self.0
    }
}

impl Reply {
    pub fn empty(status: StatusCode) -> Reply {
        Reply { status, headers: HeaderMap::new(), content: Content::Whole(Bytes::new()) }
    }
}

impl Events {
    pub async fn next(&mut self) -> Result<Option<Bytes>> {
        match self {
            Events::Http(stream) => stream.next().await,
            Events::Stdio(stream) => stream.next().await,
        }
    }
}

impl Failure {
    pub fn unsent(refusal: impl Into<Refusal>) -> Failure {
        Failure { refusal: refusal.into(), was_sent: false }
    }

    pub fn sent(refusal: impl Into<Refusal>) -> Failure {
        Failure { refusal: refusal.into(), was_sent: true }
    }
}
