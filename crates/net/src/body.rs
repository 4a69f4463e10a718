//! HTTP bodies: whole ones with a bound, and streams that cannot end cleanly by accident.

use std::io;
use std::pin::{Pin, pin};
use std::task::{Context, Poll, ready};

use bytes::Bytes;
use http_body_util::BodyExt;
use hyper::body::{Frame, SizeHint};
use proxenos_proto::{Because, Reason, Result};
use tokio::sync::mpsc;

/// How far a stream's writer may be ahead of its reader.
const CHUNKS_IN_FLIGHT: usize = 4;

/// The body of a gate's response.
pub struct Body {
    /// What to yield first.
    whole: Bytes,
    /// What follows. An empty chunk marks the proper end.
    stream: Option<mpsc::Receiver<Bytes>>,
    has_flushed: bool,
}

/// Writes a streamed [`Body`]. Dropped without [`Sender::finish`], it breaks the reader's connection.
pub struct Sender(mpsc::Sender<Bytes>);

/// A body that is all there.
pub fn full(bytes: impl Into<Bytes>) -> Body {
    Body { whole: bytes.into(), stream: None, has_flushed: false }
}

/// A body that is yet to be written.
pub fn channel() -> (Sender, Body) {
    let (sender, receiver) = mpsc::channel(CHUNKS_IN_FLIGHT);
    (Sender(sender), Body { stream: Some(receiver), ..full(Bytes::new()) })
}

/// Reads all of `body`. It fails with `RequestTooLarge` past `limit`, and `RequestMalformed` if it breaks off.
pub async fn read_bounded<B>(body: B, limit: usize) -> Result<Bytes>
where
    B: hyper::body::Body<Data = Bytes, Error: std::fmt::Display>,
{
    // Copied as it comes: a frame of one byte can keep a whole read buffer alive.
    let (mut body, mut whole) = (pin!(body), Vec::new());
    while let Some(frame) = body.frame().await {
        let chunk = frame
            .because(Reason::RequestMalformed, "the body could not be read")?
            .into_data()
            .unwrap_or_default();
        if whole.len() + chunk.len() > limit {
            return Err(Reason::RequestTooLarge.error(format!("the body is over {limit} bytes")));
        }
        whole.extend_from_slice(&chunk);
    }
    Ok(whole.into())
}

impl Sender {
    /// Waits for room, and says whether the reader is still there.
    pub async fn send(&self, chunk: Bytes) -> bool {
        if chunk.is_empty() { !self.0.is_closed() } else { self.0.send(chunk).await.is_ok() }
    }

    /// Ends the body properly.
    pub async fn finish(self) {
        let _ = self.0.send(Bytes::new()).await;
    }

    /// Returns once the reader has gone.
    pub async fn closed(&self) {
        self.0.closed().await;
    }
}

impl hyper::body::Body for Body {
    type Data = Bytes;
    type Error = io::Error;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
    ) -> Poll<Option<io::Result<Frame<Bytes>>>> {
        let chunk = match &mut self.stream {
            None => Some(std::mem::take(&mut self.whole)),
            Some(stream) => ready!(stream.poll_recv(context)),
        };
        match chunk {
            Some(chunk) if chunk.is_empty() => {
                self.stream = None;
                Poll::Ready(None)
            }
            Some(chunk) => Poll::Ready(Some(Ok(Frame::data(chunk)))),
            // On an error hyper drops what it has buffered, so it gets one turn to write that out.
            None if !std::mem::replace(&mut self.has_flushed, true) => {
                context.waker().wake_by_ref();
                Poll::Pending
            }
            None => Poll::Ready(Some(Err(io::ErrorKind::UnexpectedEof.into()))),
        }
    }

    fn is_end_stream(&self) -> bool {
        self.stream.is_none() && self.whole.is_empty()
    }

    fn size_hint(&self) -> SizeHint {
        if self.stream.is_some() {
            SizeHint::default()
        } else {
            SizeHint::with_exact(self.whole.len() as u64)
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn a_stream_ends_cleanly_only_if_it_is_finished() {
        let (sender, body) = channel();
        assert!(
            sender.send("a".into()).await && sender.send("".into()).await && sender.send("b".into()).await
        );
        sender.finish().await;
        assert_eq!(read_bounded(body, 2).await.unwrap(), "ab");

        let (sender, body) = channel();
        assert!(sender.send("a".into()).await);
        drop(sender);
        assert_eq!(read_bounded(body, 2).await.unwrap_err().reason, Reason::RequestMalformed);
    }

    #[tokio::test]
    async fn a_frame_is_let_go_before_the_body_ends() {
        let (buffer, (sender, body)) = (Bytes::from(vec![0; 4096]), channel());
        let reader = tokio::spawn(read_bounded(body, 100));
        assert!(sender.send(buffer.slice(..1)).await);
        for _ in 0..=CHUNKS_IN_FLIGHT {
            assert!(sender.send("x".into()).await);
        }
        assert!(buffer.is_unique());
        sender.finish().await;
        assert_eq!(reader.await.unwrap().unwrap().len(), CHUNKS_IN_FLIGHT + 2);
    }

    #[tokio::test]
    async fn one_byte_over_the_limit_is_refused() {
        assert_eq!(read_bounded(full("abc"), 2).await.unwrap_err().reason, Reason::RequestTooLarge);
    }
}
