//! Bounds the memory that bodies and answers hold, across all connections.
//!
//! A slow transfer may keep its room for as long as nobody else wants it. Once somebody does, it has
//! [`CROWDED_TIMEOUT`] from its start.

use std::hash::{BuildHasher, RandomState};
use std::sync::Arc;

use bytes::Bytes;
use tokio::sync::{OwnedSemaphorePermit, Semaphore, watch};

use crate::limits::{CROWDED_TIMEOUT, ROOM, ROOM_PER_ACCOUNT, SMALL_BODY};
use crate::tables::mail::Account;

/// Accounts are spread over this many shares by a keyed hash, so nothing is kept for each.
const SHARES: usize = 1024;

pub struct Room {
    whole: Arc<Semaphore>,
    shares: Vec<Arc<Semaphore>>,
    hasher: RandomState,
    /// How many wait for a part of the whole.
    queue: watch::Sender<usize>,
}

/// The right to hold some bytes.
#[derive(Default)]
pub struct Lease {
    whole: Option<OwnedSemaphorePermit>,
    _share: Option<OwnedSemaphorePermit>,
}

struct Leased<T> {
    bytes: Vec<u8>,
    _lease: Lease,
    _witness: T,
}

struct InQueue<'a>(&'a watch::Sender<usize>);

impl Default for Room {
    fn default() -> Room {
        let shares = (0..SHARES).map(|_| Arc::new(Semaphore::new(ROOM_PER_ACCOUNT))).collect();
        Room {
            whole: Arc::new(Semaphore::new(ROOM)),
            shares,
            hasher: RandomState::new(),
            queue: watch::Sender::new(0),
        }
    }
}

impl Room {
    /// Waits in turn. An account first waits for its own share, so it cannot fill the common queue.
    pub async fn lease(&self, account: Option<Account>, size: usize) -> Lease {
        if let Some(lease) = self.try_lease(account, size) {
            return lease;
        }
        let share = match account {
            Some(account) => self.share(account).acquire_many_owned(permits(size)).await.ok(),
            None => None,
        };
        let whole = match self.whole.clone().try_acquire_many_owned(permits(size)) {
            Ok(permit) => Some(permit),
            Err(_) => {
                let _in_queue = InQueue::enter(&self.queue);
                self.whole.clone().acquire_many_owned(permits(size)).await.ok()
            }
        };
        Lease { whole, _share: share }
    }

    pub fn try_lease(&self, account: Option<Account>, size: usize) -> Option<Lease> {
        if size <= SMALL_BODY {
            return Some(Lease::default());
        }
        let share = account.map(|account| self.share(account).try_acquire_many_owned(permits(size)));
        let share = share.transpose().ok()?;
        Some(Lease {
            whole: Some(self.whole.clone().try_acquire_many_owned(permits(size)).ok()?),
            _share: share,
        })
    }

    /// Is ready when a transfer that starts now must give its room up.
    pub fn wanted_back(&self) -> impl Future<Output = ()> + use<> {
        let mut queue = self.queue.subscribe();
        async move {
            tokio::time::sleep(CROWDED_TIMEOUT).await;
            let _ = queue.wait_for(|&waiting| waiting > 0).await;
        }
    }

    fn share(&self, account: Account) -> Arc<Semaphore> {
        self.shares[self.hasher.hash_one(account) as usize % SHARES].clone()
    }
}

impl Lease {
    /// Whether it takes any room that another could use.
    pub fn takes_room(&self) -> bool {
        self.whole.is_some()
    }

    pub fn covers(&self, size: usize) -> bool {
        size <= self.whole.as_ref().map_or(SMALL_BODY, OwnedSemaphorePermit::num_permits)
    }

    /// The lease ends, and `witness` is dropped, when the last copy of the bytes is.
    pub fn hold(self, bytes: Vec<u8>, witness: impl Send + 'static) -> Bytes {
        Bytes::from_owner(Leased { bytes, _lease: self, _witness: witness })
    }
}

impl<T> AsRef<[u8]> for Leased<T> {
    fn as_ref(&self) -> &[u8] {
        &self.bytes
    }
}

impl<'a> InQueue<'a> {
    fn enter(queue: &'a watch::Sender<usize>) -> Self {
        queue.send_modify(|waiting| *waiting += 1);
        InQueue(queue)
    }
}

impl Drop for InQueue<'_> {
    fn drop(&mut self) {
        self.0.send_modify(|waiting| *waiting -= 1);
    }
}

/// No route's bound is anywhere near the limit of the type.
fn permits(size: usize) -> u32 {
    size.try_into().unwrap_or(u32::MAX)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_account_has_only_its_share_until_its_bytes_are_dropped() {
        let (room, account) = (Room::default(), Some([1; 32]));
        let bytes = room.try_lease(account, ROOM_PER_ACCOUNT).unwrap().hold(Vec::new(), ());
        assert!(room.try_lease(account, SMALL_BODY + 1).is_none());
        assert!(room.try_lease(account, SMALL_BODY).is_some() && room.try_lease(None, ROOM / 2).is_some());
        drop(bytes);
        assert!(room.try_lease(account, ROOM_PER_ACCOUNT).is_some());
    }

    #[tokio::test(start_paused = true)]
    async fn room_is_wanted_back_only_when_somebody_waits() {
        let room = Room::default();
        let slow = room.lease(None, ROOM).await;
        assert!(tokio::time::timeout(CROWDED_TIMEOUT * 10, room.wanted_back()).await.is_err());
        let give_up = async {
            room.wanted_back().await;
            drop(slow);
        };
        assert!(tokio::join!(room.lease(None, ROOM), give_up).0.covers(ROOM));
    }
}
