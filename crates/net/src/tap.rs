//! Tells for certain whether a byte of a request was written, which decides whether it can have had an effect.

use std::io::{self, IoSlice};
use std::pin::Pin;
use std::sync::{Arc, Mutex};
use std::task::{Context, Poll};

use proxenos_proto::locked;
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};

/// Watches the writes to one stream, and can end them.
#[derive(Debug, Clone, Default)]
pub struct Tap(Arc<Mutex<Flow>>);

/// A stream with a [`Tap`] on it.
#[derive(Debug)]
pub struct Tapped<S> {
    stream: S,
    tap: Tap,
}

#[derive(Debug, Default)]
struct Flow {
    has_written: bool,
    is_shut: bool,
}

impl Tap {
    /// Starts to watch `stream`.
    pub fn on<S>(stream: S) -> (Tapped<S>, Tap) {
        let tap = Tap::default();
        (Tapped { stream, tap: tap.clone() }, tap)
    }

    /// Forgets what was written so far.
    pub fn reset(&self) {
        locked(&self.0).has_written = false;
    }

    /// Whether anything was written since the last reset. Nothing more can be, so the answer stays true.
    pub fn shut(&self) -> bool {
        let mut flow = locked(&self.0);
        flow.is_shut = true;
        flow.has_written
    }

    fn pass(&self, write: impl FnOnce() -> Poll<io::Result<usize>>) -> Poll<io::Result<usize>> {
        let mut flow = locked(&self.0);
        if flow.is_shut {
            return Poll::Ready(Err(io::ErrorKind::BrokenPipe.into()));
        }
        let written = write();
        flow.has_written |= matches!(written, Poll::Ready(Ok(1..)));
        written
    }
}

impl<S: AsyncRead + Unpin> AsyncRead for Tapped<S> {
    fn poll_read(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        into: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_read(context, into)
    }
}

impl<S: AsyncWrite + Unpin> AsyncWrite for Tapped<S> {
    fn poll_write(self: Pin<&mut Self>, context: &mut Context<'_>, bytes: &[u8]) -> Poll<io::Result<usize>> {
        let Tapped { stream, tap } = self.get_mut();
        tap.pass(|| Pin::new(stream).poll_write(context, bytes))
    }

    fn poll_write_vectored(
        self: Pin<&mut Self>,
        context: &mut Context<'_>,
        slices: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        let Tapped { stream, tap } = self.get_mut();
        tap.pass(|| Pin::new(stream).poll_write_vectored(context, slices))
    }

    fn is_write_vectored(&self) -> bool {
        self.stream.is_write_vectored()
    }

    fn poll_flush(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_flush(context)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_shutdown(context)
    }
}

#[cfg(test)]
mod tests {
    use tokio::io::{AsyncWriteExt, duplex};

    use super::*;

    #[tokio::test]
    async fn only_a_write_that_succeeds_after_the_reset_counts() {
        let (ours, theirs) = duplex(8);
        let (mut stream, tap) = Tap::on(ours);
        stream.write_all(b"a").await.unwrap();
        tap.reset();
        drop(theirs);
        stream.write_all(b"b").await.unwrap_err();
        assert!(!tap.shut());
    }

    #[tokio::test]
    async fn nothing_is_written_once_the_answer_is_given() {
        let (ours, _theirs) = duplex(8);
        let (mut stream, tap) = Tap::on(ours);
        stream.write_all(b"a").await.unwrap();
        assert!(tap.shut());
        stream.write_all(b"b").await.unwrap_err();
    }
}
