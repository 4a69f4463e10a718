//! The memory that large requests and answers share, and the threads on which they are worked on.

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use http_body_util::BodyExt;
use hyper::body::{Body, Incoming};
use proxenos_proto::{Because, Error, Reason, Result};
use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use tokio::time::timeout;

/// The most bytes of files in one answer.
pub const MAX_INLINE: u64 = 64 << 20;
/// As much in base64, and a message of the largest size.
const MAX_REQUEST: usize = 96 << 20;
const TOTAL: usize = 256 << 20;
/// Anything up to this size needs no room, and is quick enough for the node's own thread.
pub const SMALL: usize = 64 << 10;
/// How long a request's body may take, and how long an answer waits for room.
const PATIENCE: Duration = Duration::from_secs(60);

pub struct Room(Arc<Semaphore>);

/// Room that is taken until this is dropped.
#[derive(Default)]
pub struct Share(Vec<OwnedSemaphorePermit>);

/// An answer keeps its room until the client has read it.
struct Answer(Vec<u8>, #[expect(dead_code)] OwnedSemaphorePermit);

impl Room {
    pub fn new() -> Room {
        Room(Semaphore::new(TOTAL).into())
    }

    /// Reads a request's body. Room is taken as bytes come, and never waited for: two that waited, each with
    /// half of it, would wait for ever.
    pub async fn read(&self, mut body: Incoming) -> Result<(Vec<u8>, Share)> {
        let too_large =
            || Reason::RequestTooLarge.error(format!("a request has at most {} MiB", MAX_REQUEST >> 20));
        if body.size_hint().lower() > MAX_REQUEST as u64 {
            return Err(too_large());
        }
        let (mut whole, mut share) = (Vec::new(), Share::default());
        let read = async {
            while let Some(frame) = body.frame().await {
                let frame = frame.because(Reason::RequestMalformed, "the body could not be read")?;
                whole.extend_from_slice(&frame.into_data().unwrap_or_default());
                if whole.len() > MAX_REQUEST {
                    return Err(too_large());
                }
                while whole.len() > (share.0.len() + 1) * SMALL {
                    share.0.push(self.0.clone().try_acquire_many_owned(SMALL as u32).map_err(|_| full())?);
                }
            }
            Ok(())
        };
        timeout(PATIENCE, read).await.because(Reason::RequestMalformed, "the body did not arrive")??;
        Ok((whole, share))
    }

    /// Writes a large answer, of about `size` bytes.
    pub async fn write(&self, size: u64, write: impl FnOnce() -> Vec<u8> + Send + 'static) -> Result<Bytes> {
        let room = self.0.clone().acquire_many_owned(size.min(TOTAL as u64) as u32);
        let room = timeout(PATIENCE, room).await.ok().and_then(Result::ok).ok_or_else(full)?;
        off_thread(move || Bytes::from_owner(Answer(write(), room))).await
    }
}

/// Does `work` on another thread, if it `is_slow`.
pub async fn aside<T: Send + 'static>(is_slow: bool, work: impl FnOnce() -> T + Send + 'static) -> Result<T> {
    if is_slow { off_thread(work).await } else { Ok(work()) }
}

async fn off_thread<T: Send + 'static>(work: impl FnOnce() -> T + Send + 'static) -> Result<T> {
    tokio::task::spawn_blocking(work).await.because(Reason::NodeUnavailable, "the node is ending")
}

fn full() -> Error {
    Reason::GateFull.error("too many large requests and answers are under way").hint("Try again in a moment.")
}

impl AsRef<[u8]> for Answer {
    fn as_ref(&self) -> &[u8] {
        &self.0
    }
}
