//! The verified calls that wait for the agent: first to be collected, and then to be answered.

use std::collections::{HashMap, VecDeque};
use std::sync::{Mutex, MutexGuard};

use proxenos_action::{MessageId, PeerReceive, Permit};
use proxenos_proto::{Result, locked};
use tokio::sync::{Notify, OwnedSemaphorePermit, oneshot};

use crate::envelope::Payload;

#[derive(Default)]
pub struct Inbox {
    calls: Mutex<Calls>,
    arrived: Notify,
}

/// What the agent collects.
pub struct Call {
    pub permit: Permit<PeerReceive>,
    pub peer: String,
    pub id: MessageId,
    pub body: Payload,
    /// Its place in its peer's share of the inbox.
    pub _place: OwnedSemaphorePermit,
}

/// What the agent answers, and where it hears whether that was sent.
pub struct Reply {
    pub body: Payload,
    pub outcome: oneshot::Sender<Result<()>>,
}

/// Ids are distinct, since the replay check remembers one for longer than its call can wait.
#[derive(Default)]
struct Calls {
    uncollected: VecDeque<(Call, oneshot::Sender<Reply>)>,
    unanswered: HashMap<MessageId, oneshot::Sender<Reply>>,
}

impl Inbox {
    /// Queues `call`, and returns where its reply will arrive.
    pub fn post(&self, call: Call) -> oneshot::Receiver<Reply> {
        let (reply, replied) = oneshot::channel();
        self.calls().uncollected.push_back((call, reply));
        self.arrived.notify_waiters();
        replied
    }

    /// Waits for the oldest call. Dropping the future loses none.
    pub async fn collect(&self) -> Call {
        loop {
            let arrived = self.arrived.notified();
            if let Some(call) = self.calls().collect() {
                return call;
            }
            arrived.await;
        }
    }

    /// Passes `reply` to the collected call `id`, or drops it if there is none.
    pub fn answer(&self, id: &MessageId, reply: Reply) {
        if let Some(caller) = self.calls().unanswered.remove(id) {
            let _ = caller.send(reply);
        }
    }

    /// Forgets a call for which nobody waits any more, so that the agent does not act on it.
    pub fn withdraw(&self, id: &MessageId) {
        let mut calls = self.calls();
        calls.uncollected.retain(|(call, _)| call.id != *id);
        calls.unanswered.remove(id);
    }

    fn calls(&self) -> MutexGuard<'_, Calls> {
        locked(&self.calls)
    }
}

impl Calls {
    fn collect(&mut self) -> Option<Call> {
        let (call, reply) = self.uncollected.pop_front()?;
        self.unanswered.insert(call.id.clone(), reply);
        Some(call)
    }
}
