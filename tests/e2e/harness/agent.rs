//! An agent that speaks to a hub through the real client, with no node. The hub's crate tests with it too.

use std::sync::Arc;

use bytes::Bytes;
use jiff::{SignedDuration, Timestamp};
use proxenos_net::{Dialer, HubClient, Member};
use proxenos_proto::history::History;
use proxenos_proto::hub::{Batch, Collect, Join};
use proxenos_proto::identity::{AgentId, Seed};
use proxenos_proto::key::SigningKey;
use proxenos_proto::url::Url;
use proxenos_proto::wire::Grant;
use proxenos_proto::{Reason, Result};

/// The size of a small envelope.
pub const SMALL: usize = 1500;
/// The mark that tells envelopes apart begins the id in their header.
const MARK: usize = 1 + 32 + 16;

#[derive(Clone)]
pub struct Agent {
    pub id: AgentId,
    pub history: History,
    pub key: SigningKey,
    pub hub: HubClient,
}

/// An envelope that was collected.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Mail {
    pub number: u64,
    pub mark: u32,
}

impl Agent {
    /// The same `number` gives the same identity.
    pub async fn at(url: &Url, number: u32) -> Agent {
        let (seed, dialer) = (Agent::seed(number), Arc::new(Dialer::new(|_| None)));
        let key = seed.key(0);
        let history = History::begin(&key, seed.key(1).verifying_key().into(), Timestamp::UNIX_EPOCH);
        let (id, about) = (history.id(), HubClient::about(dialer.clone(), url).await.unwrap());
        let hub =
            HubClient::new(dialer, url, about.id, Arc::new(Member::fixed(history.clone(), key.clone())));
        Agent { id, history, key, hub }
    }

    pub async fn joined(url: &Url, number: u32) -> Agent {
        let agent = Agent::at(url, number).await;
        agent.join("agent").await.unwrap();
        agent
    }

    pub fn seed(number: u32) -> Seed {
        Seed(std::array::from_fn(|index| number.to_be_bytes()[index % 4]).into())
    }

    pub async fn join(&self, name: &str) -> Result<()> {
        self.hub.join(&Join { history: self.history.events().to_vec(), name: name.into() }).await
    }

    /// A pass to this agent's mailbox, for a known peer.
    pub fn pass_for(&self, peer: &Agent) -> Grant {
        Grant::issue(&self.key, self.id, peer.id, true, Timestamp::now())
    }

    /// Sends a small envelope.
    pub async fn send(&self, to: &Agent, mark: u32, pass: Option<&Grant>) -> Result<()> {
        self.hub.send(envelope(to.id, mark, SMALL), pass).await
    }

    pub async fn collect(&self, done: &[Mail], wait_seconds: u32) -> Result<Batch<Vec<u8>>> {
        let done = done.iter().map(|mail| mail.number).collect();
        let bytes = self.hub.collect(&Collect { done, wait_seconds }).await?;
        let Batch { mail, more, key_changes } = Batch::decode(&bytes)?;
        Ok(Batch {
            mail: mail.into_iter().map(|(number, bytes)| (number, bytes.into())).collect(),
            more,
            key_changes,
        })
    }

    /// Empties the mailbox, and returns the marks in the order of delivery.
    pub async fn drain(&self) -> Vec<u32> {
        let (mut marks, mut done) = (Vec::new(), Vec::new());
        loop {
            done = Mail::of(&self.collect(&done, 0).await.unwrap());
            if done.is_empty() {
                return marks;
            }
            marks.extend(done.iter().map(|mail| mail.mark));
        }
    }
}

impl Mail {
    pub fn of(batch: &Batch<Vec<u8>>) -> Vec<Mail> {
        let mark = |bytes: &[u8]| u32::from_be_bytes(*bytes[MARK..].first_chunk().unwrap());
        batch.mail.iter().map(|(number, bytes)| Mail { number: *number, mark: mark(bytes) }).collect()
    }
}

/// A hub reads only the header, so the rest need not be sealed.
pub fn envelope(to: AgentId, mark: u32, size: usize) -> Bytes {
    envelope_until(to, mark, size, Timestamp::now() + SignedDuration::from_hours(1))
}

pub fn envelope_until(to: AgentId, mark: u32, size: usize, expires: Timestamp) -> Bytes {
    let expires = expires.as_second().to_be_bytes();
    let header = [&[1][..], to.as_bytes(), &[0; 16], &mark.to_be_bytes(), &[0; 12], &expires].concat();
    let filler = vec![mark as u8; size - header.len()];
    [header, filler].concat().into()
}

#[track_caller]
pub fn refusal<T>(outcome: Result<T>) -> Reason {
    outcome.err().expect("this should have been refused").reason
}
