//! Takes secrets out of a response as it streams: out of its head, its body and its trailers.

use std::pin::Pin;
use std::task::{Context, Poll, ready};

use bytes::Bytes;
use hyper::body::{Body, Frame, Incoming};
use hyper::ext::ReasonPhrase;
use hyper::header::{
    ACCEPT_ENCODING, AsHeaderName, CONTENT_ENCODING, CONTENT_LENGTH, CONTENT_TYPE, HeaderValue, RANGE,
    SEC_WEBSOCKET_EXTENSIONS, TRANSFER_ENCODING,
};
use hyper::{HeaderMap, Request, Response};
use proxenos_net::Redactor;
use proxenos_proto::{Reason, Result};

use crate::decode::Decoder;

/// A flag for compression, and a length.
const GRPC_PREFIX_BYTES: usize = 5;

type Failure = Box<dyn std::error::Error + Send + Sync>;

/// What the response to one request must pass through.
pub struct Scrubber(Redactor);

/// A body without the secrets.
pub struct Scrubbed {
    source: Incoming,
    redactor: Redactor,
    decoder: Option<Decoder>,
    /// What has arrived, and is yet to be decoded.
    input: Bytes,
    has_begun: bool,
    has_ended: bool,
    trailers: Option<HeaderMap>,
    messages: Option<GrpcMessages>,
}

/// Follows where gRPC's messages end. A caller may wait for the whole of one before it sends the next, so
/// nothing can be held back there.
#[derive(Default)]
struct GrpcMessages {
    prefix: Vec<u8>,
    left: usize,
}

impl Scrubber {
    /// Also has `request` ask only for encodings that can be searched.
    pub(crate) fn new<B>(redactor: Redactor, request: &mut Request<B>) -> Scrubber {
        let headers = request.headers_mut();
        // A range of compressed data cannot be decoded.
        let takes_gzip =
            words(headers, ACCEPT_ENCODING).iter().any(|word| word == "gzip") && !headers.contains_key(RANGE);
        headers
            .insert(ACCEPT_ENCODING, HeaderValue::from_static(if takes_gzip { "gzip" } else { "identity" }));
        headers.remove(SEC_WEBSOCKET_EXTENSIONS);
        headers.remove("grpc-accept-encoding");
        Scrubber(redactor)
    }

    /// For what follows a switch to WebSocket.
    pub fn redactor(&self) -> Redactor {
        self.0.clone()
    }

    /// A compressed body comes out decoded. One that cannot be decoded is refused.
    pub fn scrub(self, response: Response<Incoming>) -> Result<Response<Scrubbed>> {
        let (Scrubber(redactor), (mut head, source)) = (self, response.into_parts());
        redactor.headers(&mut head.headers);
        head.extensions.remove::<ReasonPhrase>();
        let decoder = match decoder_for(&head.headers) {
            Err(_) if source.is_end_stream() => None,
            decoder => decoder?,
        };
        // Also with no body, as after `HEAD`: the compressed length tells how much of a guess is in the secret.
        if !words(&head.headers, CONTENT_ENCODING).iter().all(|coding| coding == "identity") {
            head.headers.remove(CONTENT_ENCODING);
            head.headers.remove(CONTENT_LENGTH);
        }
        let is_grpc =
            words(&head.headers, CONTENT_TYPE).iter().any(|kind| kind.starts_with("application/grpc"));
        let body = Scrubbed {
            has_ended: source.is_end_stream(),
            source,
            redactor,
            decoder,
            input: Bytes::new(),
            has_begun: false,
            trailers: None,
            messages: is_grpc.then(GrpcMessages::default),
        };
        Ok(Response::from_parts(head, body))
    }
}

fn decoder_for(headers: &HeaderMap) -> Result<Option<Decoder>> {
    let codings = |name| {
        let words = words(headers, name).into_iter();
        Vec::from_iter(words.filter(|word| !["identity", "chunked"].contains(&word.as_str())))
    };
    let is_plain_otherwise =
        codings(TRANSFER_ENCODING.as_str()).is_empty() && codings("grpc-encoding").is_empty();
    let decoder = match &codings(CONTENT_ENCODING.as_str())[..] {
        [] if is_plain_otherwise => return Ok(None),
        [only] if is_plain_otherwise => Decoder::of(only),
        _ => None,
    };
    decoder.map(Some).ok_or_else(|| Reason::ResponseUnreadable.into())
}

/// The entries of a header that is a list, in lower case.
fn words(headers: &HeaderMap, name: impl AsHeaderName) -> Vec<String> {
    let words =
        headers.get_all(name).into_iter().flat_map(|value| value.as_bytes().split(|&byte| byte == b','));
    let words = words.map(|word| String::from_utf8_lossy(word).trim().to_lowercase());
    words.filter(|word| !word.is_empty()).collect()
}

impl Scrubbed {
    /// Redacts some of the input.
    fn step(&mut self) -> Result<Bytes, Failure> {
        self.has_begun = true;
        let plain = match &mut self.decoder {
            Some(decoder) => decoder.step(&mut self.input)?,
            None => std::mem::take(&mut self.input),
        };
        let ends_message = self.messages.as_mut().is_some_and(|messages| messages.end_with(&plain));
        Ok(if ends_message { self.flush(plain) } else { self.redactor.push(plain) })
    }

    /// What is left once the source has ended.
    fn end(&mut self) -> Result<Bytes, Failure> {
        self.has_ended = true;
        let rest = self.decoder.take().filter(|_| self.has_begun).map(Decoder::finish).transpose()?;
        Ok(self.flush(rest.unwrap_or_default()))
    }

    fn flush(&mut self, last: Bytes) -> Bytes {
        [self.redactor.push(last), self.redactor.finish()].concat().into()
    }
}

impl Body for Scrubbed {
    type Data = Bytes;
    type Error = Failure;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, Failure>>> {
        while !self.has_ended {
            let output = if self.input.is_empty() {
                match ready!(Pin::new(&mut self.source).poll_frame(context))
                    .transpose()?
                    .map(Frame::into_data)
                {
                    Some(Ok(data)) => {
                        self.input = data;
                        continue;
                    }
                    Some(Err(frame)) => self.trailers = frame.into_trailers().ok(),
                    None => {}
                }
                self.end()?
            } else {
                self.step()?
            };
            if !output.is_empty() {
                return Poll::Ready(Some(Ok(Frame::data(output))));
            }
        }
        Poll::Ready(self.trailers.take().map(|mut trailers| {
            self.redactor.headers(&mut trailers);
            Ok(Frame::trailers(trailers))
        }))
    }

    fn is_end_stream(&self) -> bool {
        self.has_ended && self.trailers.is_none()
    }
}

impl GrpcMessages {
    /// Takes the next bytes, and says whether a message ends where they do.
    fn end_with(&mut self, mut bytes: &[u8]) -> bool {
        loop {
            let skipped = self.left.min(bytes.len());
            self.left -= skipped;
            let Some((&byte, rest)) = bytes[skipped..].split_first() else {
                return self.left == 0 && self.prefix.is_empty();
            };
            bytes = rest;
            self.prefix.push(byte);
            if let Ok([_, length @ ..]) = <[u8; GRPC_PREFIX_BYTES]>::try_from(&self.prefix[..]) {
                self.left = u32::from_be_bytes(length) as usize;
                self.prefix.clear();
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn grpc_messages_end_only_at_their_ends() {
        let mut messages = GrpcMessages::default();
        let chunks: [&[u8]; 5] = [b"\0\0\0", b"\0\x03ab", b"c", b"\0\0\0\0\0\0\0\0\0\x01", b"d"];
        assert_eq!(chunks.map(|chunk| messages.end_with(chunk)), [false, false, true, false, true]);
    }
}
