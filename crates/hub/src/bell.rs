//! Wakes the requests that wait for a mailbox to change.

use std::collections::HashMap;
use std::sync::Mutex;

use proxenos_proto::identity::AgentId;
use proxenos_proto::{Reason, Result, locked};
use tokio::sync::watch;

use crate::limits::MAX_WAITS_PER_MEMBER;

#[derive(Default)]
pub struct Bell(Mutex<HashMap<AgentId, watch::Sender<()>>>);

/// Remembers every ring since it was made. Make it before looking in the mailbox, and none is lost.
pub struct Ear<'a> {
    bell: &'a Bell,
    agent: AgentId,
    rings: watch::Receiver<()>,
}

impl Bell {
    pub fn listen(&self, agent: AgentId) -> Result<Ear<'_>> {
        let mut waiting = locked(&self.0);
        let sender = waiting.entry(agent).or_default();
        if sender.receiver_count() >= MAX_WAITS_PER_MEMBER {
            let message = format!("{MAX_WAITS_PER_MEMBER} requests already wait for this mailbox");
            return Err(Reason::RateLimited.error(message));
        }
        Ok(Ear { bell: self, agent, rings: sender.subscribe() })
    }

    pub fn ring(&self, agent: AgentId) {
        if let Some(sender) = locked(&self.0).get(&agent) {
            sender.send_replace(());
        }
    }

    /// For when rings may have been missed.
    pub fn ring_all(&self) {
        locked(&self.0).values().for_each(|sender| sender.send_replace(()));
    }

    /// The number of agents that wait.
    pub fn listeners(&self) -> usize {
        locked(&self.0).len()
    }
}

impl Ear<'_> {
    pub async fn rung(&mut self) {
        // The sender lives as long as any of its receivers.
        let _ = self.rings.changed().await;
    }
}

impl Drop for Ear<'_> {
    fn drop(&mut self) {
        let mut waiting = locked(&self.bell.0);
        // Let go under the lock, so that of two who leave at once, one is the last.
        self.rings = watch::channel(()).1;
        if waiting.get(&self.agent).is_some_and(watch::Sender::is_closed) {
            waiting.remove(&self.agent);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn an_early_ring_is_heard_and_nothing_is_left_behind() {
        let (bell, agent) = (Bell::default(), AgentId::from_bytes([1; 32]));
        let mut ears: Vec<_> = (0..MAX_WAITS_PER_MEMBER).map(|_| bell.listen(agent).unwrap()).collect();
        assert_eq!(bell.listen(agent).err().unwrap().reason, Reason::RateLimited);
        ears.pop();
        bell.ring(agent);
        ears[0].rung().await;
        drop(ears);
        assert!(locked(&bell.0).is_empty());
    }
}
