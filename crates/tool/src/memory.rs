//! One bound on all the bytes that a gate holds at a time.

use std::sync::Arc;

use bytes::Bytes;
use proxenos_proto::{Reason, Result};
use tokio::sync::{OwnedSemaphorePermit, Semaphore};

const TOTAL_BYTES: usize = 128 << 20;
/// Charged for each buffer, so that tiny messages cannot queue up without end.
const OVERHEAD_BYTES: usize = 512;
pub const MAX_REQUEST_BYTES: usize = 10 << 20;
pub const MAX_ANSWER_BYTES: usize = 32 << 20;

/// A part of the bound, which is free again when this is dropped.
pub type Share = OwnedSemaphorePermit;

#[derive(Clone)]
pub struct Memory(Arc<Semaphore>);

/// Bytes that count against the bound until their last reader lets go of them.
pub struct Buffer {
    memory: Memory,
    bytes: Vec<u8>,
    share: Option<Share>,
}

impl Memory {
    pub fn new() -> Memory {
        Memory(Arc::new(Semaphore::new(TOTAL_BYTES)))
    }

    pub fn buffer(&self) -> Buffer {
        Buffer { memory: self.clone(), bytes: Vec::new(), share: None }
    }

    pub fn keep(&self, bytes: impl Into<Vec<u8>>) -> Result<Bytes> {
        let bytes = bytes.into();
        let share = Some(self.claim(bytes.len() + OVERHEAD_BYTES)?);
        Ok(Bytes::from_owner(Buffer { memory: self.clone(), bytes, share }))
    }

    /// It never waits: readers that each hold a part could wait for one another for ever.
    pub fn claim(&self, bytes: usize) -> Result<Share> {
        let share = u32::try_from(bytes).ok().and_then(|it| self.0.clone().try_acquire_many_owned(it).ok());
        share.ok_or_else(|| {
            let full = Reason::GateFull.error("the tool gate holds too many bytes of messages");
            full.hint("Make fewer large calls at once, and read their answers.")
        })
    }
}

impl Buffer {
    pub fn len(&self) -> usize {
        self.bytes.len()
    }

    pub fn push(&mut self, more: &[u8]) -> Result<()> {
        match &mut self.share {
            Some(share) => share.merge(self.memory.claim(more.len())?),
            None => self.share = Some(self.memory.claim(more.len() + OVERHEAD_BYTES)?),
        }
        self.bytes.extend_from_slice(more);
        Ok(())
    }

    /// Hands out what has been gathered, and starts again.
    pub fn take(&mut self) -> Bytes {
        let empty = self.memory.buffer();
        Bytes::from_owner(std::mem::replace(self, empty))
    }
}

impl AsRef<[u8]> for Buffer {
    fn as_ref(&self) -> &[u8] {
        &self.bytes
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn bytes_count_until_their_last_copy_is_gone() {
        let memory = Memory::new();
        let part = memory.keep(vec![0; TOTAL_BYTES - OVERHEAD_BYTES]).unwrap().slice(..1);
        assert_eq!(memory.buffer().push(b"x").unwrap_err().reason, Reason::GateFull);
        drop(part);
        memory.buffer().push(b"x").unwrap();
    }
}
