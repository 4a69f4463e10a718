//! The memory that large requests and answers share, and the threads on which they are worked on.

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use http_body_util::BodyExt;
use hyper::body::{Body, Incoming};
use proxenos_net::off_thread;
use proxenos_node::{Dossier, Followed};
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

pub struct Room {
    /// For requests and answers.
    bodies: Arc<Semaphore>,
    /// For the tasks that are being shown. It is apart, since an answer waits for room while it has its task.
    logs: Arc<Semaphore>,
}

/// A task in memory, with the room that it takes.
pub struct Loaded {
    pub dossier: Dossier,
    share: Share,
}

/// Room that is taken until this is dropped.
#[derive(Default)]
pub struct Share(Vec<OwnedSemaphorePermit>);

/// An answer keeps its room until the client has read it.
struct Answer(Vec<u8>, #[expect(dead_code)] OwnedSemaphorePermit);

impl Room {
    pub fn new() -> Room {
        Room { bodies: Semaphore::new(TOTAL).into(), logs: Semaphore::new(TOTAL).into() }
    }

    /// Reads a task. Only one is read at a time, so it can be measured afterwards.
    pub fn load(&self, task: &Followed) -> Result<Loaded> {
        let mut loaded = Loaded { dossier: task.dossier()?, share: Share::default() };
        self.fit(&mut loaded).map(|()| loaded)
    }

    /// Takes room for what a task has grown to.
    pub fn fit(&self, Loaded { dossier, share }: &mut Loaded) -> Result<()> {
        share.grow(
            &self.logs,
            dossier.asked.iter().chain(&dossier.answered).map(|entry| entry.text().len()).sum(),
        )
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
                share.grow(&self.bodies, whole.len())?;
            }
            Ok(())
        };
        timeout(PATIENCE, read).await.because(Reason::RequestMalformed, "the body did not arrive")??;
        Ok((whole, share))
    }

    /// Writes a large answer, of about `size` bytes.
    pub async fn write(&self, size: u64, write: impl FnOnce() -> Vec<u8> + Send + 'static) -> Result<Bytes> {
        let room = self.bodies.clone().acquire_many_owned(size.min(TOTAL as u64) as u32);
        let room = timeout(PATIENCE, room).await.ok().and_then(Result::ok).ok_or_else(full)?;
        off_thread(move || Ok(Bytes::from_owner(Answer(write(), room)))).await
    }
}

impl Share {
    fn grow(&mut self, room: &Arc<Semaphore>, size: usize) -> Result<()> {
        while size > (self.0.len() + 1) * SMALL {
            self.0.push(room.clone().try_acquire_many_owned(SMALL as u32).map_err(|_| full())?);
        }
        Ok(())
    }
}

/// Does `work` on another thread, if it `is_slow`.
pub async fn aside<T: Send + 'static>(is_slow: bool, work: impl FnOnce() -> T + Send + 'static) -> Result<T> {
    if is_slow { off_thread(|| Ok(work())).await } else { Ok(work()) }
}

fn full() -> Error {
    Reason::GateFull.error("too many large requests and answers are under way").hint("Try again in a moment.")
}

impl AsRef<[u8]> for Answer {
    fn as_ref(&self) -> &[u8] {
        &self.0
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_what_is_large_needs_room_and_gives_it_back() {
        let (room, mut first) = (Room::new(), Share::default());
        assert!(first.grow(&room.logs, TOTAL + SMALL).is_ok());
        let take = |size| Share::default().grow(&room.logs, size).map_err(|error| error.reason);
        assert_eq!((take(SMALL), take(SMALL + 1)), (Ok(()), Err(Reason::GateFull)));
        drop(first);
        assert_eq!(take(TOTAL), Ok(()));
    }
}
