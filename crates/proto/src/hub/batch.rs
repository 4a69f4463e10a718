//! Mail, as a hub hands it over.

use crate::wire::MAX_ENVELOPE;
use crate::{Reason, Result};

/// The most envelopes in a batch, and so the most that one request acknowledges.
pub const MAX_BATCH_MAIL: usize = 256;
/// The size of the largest batch. The largest envelope fits alone.
pub const MAX_BATCH_BYTES: usize = MAX_ENVELOPE + (MAX_BATCH_MAIL + 1) * FRAME;
const FRAME: usize = 8 + 4;

/// The answer to `POST /v1/mailbox`.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Batch<B> {
    /// Each envelope with its number. Together they are at most as long as the largest envelope.
    pub mail: Vec<(u64, B)>,
    /// Whether the mailbox holds more.
    pub more: bool,
    /// How often a key has changed at this hub. While it stays the same, so do the histories that it has.
    pub key_changes: u64,
}

impl<B: AsRef<[u8]>> Batch<B> {
    /// Its bytes.
    pub fn encode(&self) -> Vec<u8> {
        let length: usize = self.mail.iter().map(|(_, envelope)| FRAME + envelope.as_ref().len()).sum();
        let mut bytes = Vec::with_capacity(1 + 8 + length);
        bytes.push(self.more.into());
        bytes.extend(self.key_changes.to_be_bytes());
        for (number, envelope) in &self.mail {
            bytes.extend(number.to_be_bytes());
            bytes.extend((envelope.as_ref().len() as u32).to_be_bytes());
            bytes.extend(envelope.as_ref());
        }
        bytes
    }
}

impl<'a> Batch<&'a [u8]> {
    /// Reads a batch.
    pub fn decode(bytes: &'a [u8]) -> Result<Self> {
        let read = || {
            let (more, rest) = bytes.split_first()?;
            let ((key_changes, mut rest), mut mail) = (rest.split_first_chunk()?, Vec::new());
            while !rest.is_empty() && mail.len() < MAX_BATCH_MAIL {
                let (number, after) = rest.split_first_chunk()?;
                let (length, after) = after.split_first_chunk()?;
                let (envelope, after) = after.split_at_checked(u32::from_be_bytes(*length) as usize)?;
                mail.push((u64::from_be_bytes(*number), envelope));
                rest = after;
            }
            rest.is_empty().then_some(Batch {
                mail,
                more: *more != 0,
                key_changes: u64::from_be_bytes(*key_changes),
            })
        };
        read().ok_or_else(|| Reason::HubFaulty.error("the hub's batch of mail is malformed"))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_batch_is_read_whole_or_not_at_all() {
        let batch = Batch { mail: vec![(7, &b"one"[..]), (u64::MAX, b"")], more: true, key_changes: 3 };
        let bytes = batch.encode();
        assert_eq!(Batch::decode(&bytes), Ok(batch));
        for cut in [0, 2, 15, bytes.len() - 1] {
            assert_eq!(Batch::decode(&bytes[..cut]).unwrap_err().reason, Reason::HubFaulty);
        }
        let long = Batch { mail: vec![(1, b""); MAX_BATCH_MAIL + 1], more: false, key_changes: 0 };
        assert!(Batch::decode(&long.encode()).is_err());
    }
}
