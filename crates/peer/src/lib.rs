//! The gate between an agent and the peers that its Agentfile declares, on Constle's wire.
//!
//! The agent speaks plain JSON to the gate, and only ever as a client. The gate holds the key: it signs
//! what leaves, and verifies what arrives before the agent sees a byte of it.

mod agent;
mod envelope;
mod inbound;
mod inbox;
mod listener;
mod outbound;
mod shared;

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use proxenos_action::{Actions, Leg, MessageId, PeerReceive, PeerSend, Permit};
use proxenos_net::{Body, Drain, Upstream};
use proxenos_policy::{Peer, Url};
use proxenos_proto::{Error, Reason, Result};
use tokio::sync::{Semaphore, watch};

use crate::envelope::{Envelope, Payload};
use crate::inbox::Inbox;
use crate::shared::SharedIds;

/// The one route between peers.
const CALL_PATH: &str = "/a2a/v1/call";
/// The agent's calls under way. More wait their turn, unread.
const MAX_CALLS_OUT: usize = 32;
/// The agent's replies being read. They have room of their own, since a call out may be waiting for one.
const MAX_REPLIES: usize = 8;
/// The calls of one peer that the agent has yet to collect.
const MAX_UNCOLLECTED: usize = 16;
/// The large requests being read from callers who have proved nothing yet.
const MAX_LARGE_UPLOADS: usize = 8;
/// How long the last answers have to leave, once the agent has ended.
const LAST_WORDS: Duration = Duration::from_millis(1500);

type Answer = hyper::Response<Body>;

/// One run's gate to its peers.
pub struct PeerGate {
    actions: Arc<Actions>,
    /// By the peer's name.
    links: HashMap<String, Arc<Link>>,
    inbox: Inbox,
    shared_ids: SharedIds,
    calls_out: Arc<Semaphore>,
    replies: Semaphore,
    large_uploads: Semaphore,
    /// The listener and each call, which go on when a client hangs up, so that their ends are recorded.
    tasks: Drain,
    has_ended: watch::Sender<bool>,
}

/// A peer, the way to it, and its share of the inbox.
struct Link {
    peer: Peer,
    upstream: Upstream,
    places: Arc<Semaphore>,
}

/// A signed envelope, with the proof that it may leave.
struct Outgoing {
    permit: Permit<PeerSend>,
    id: MessageId,
    wire: Vec<u8>,
}

impl PeerGate {
    /// Starts to listen on the host, if the policy says so. `upstream` gives the way to an endpoint.
    pub fn open(actions: Arc<Actions>, upstream: impl Fn(&Url) -> Upstream) -> Result<Arc<PeerGate>> {
        let a2a = &actions.policy().a2a;
        let socket = a2a.listen.as_ref().map(listener::bind).transpose()?;
        let link = |peer: &Peer| {
            let places = Semaphore::new(MAX_UNCOLLECTED).into();
            (
                peer.name.clone(),
                Link { peer: peer.clone(), upstream: upstream(&peer.endpoint), places }.into(),
            )
        };
        let gate = Arc::new(PeerGate {
            links: a2a.peers.iter().map(link).collect(),
            actions,
            inbox: Inbox::default(),
            shared_ids: SharedIds::default(),
            calls_out: Semaphore::new(MAX_CALLS_OUT).into(),
            replies: Semaphore::new(MAX_REPLIES),
            large_uploads: Semaphore::new(MAX_LARGE_UPLOADS),
            tasks: Drain::default(),
            has_ended: watch::Sender::new(false),
        });
        if let Some(socket) = socket {
            gate.tasks.spawn(listener::serve(gate.clone(), socket));
        }
        Ok(gate)
    }

    /// Stops listening, ends the calls that are under way, and lets the replies already given leave.
    pub async fn finish(&self) {
        self.has_ended.send_replace(true);
        self.tasks.finish(LAST_WORDS).await;
    }

    /// Waits for the end of the run, and gives it as the cause of a call's end.
    async fn ended(&self) -> Error {
        let _ = self.has_ended.subscribe().wait_for(|has_ended| *has_ended).await;
        Reason::RunNotActive.error("the run ended before the call did")
    }

    /// Records an envelope for `peer`, and only then signs it.
    async fn seal(&self, peer: &Peer, in_reply_to: Option<MessageId>, body: Payload) -> Result<Outgoing> {
        let id = MessageId::random()?;
        let leg = Leg::new(&peer.name, id.clone(), in_reply_to.clone());
        let permit = self.actions.admit(PeerSend { leg, to_did: peer.did }).await?;
        let identity = self.actions.identity();
        let envelope = Envelope {
            from: identity.info().did_key,
            to: permit.to_did,
            msg_id: id.clone(),
            in_reply_to,
            timestamp: jiff::Timestamp::now(),
            body,
        };
        Ok(Outgoing { wire: envelope.seal(identity.key())?, permit, id })
    }

    /// The action of taking `envelope` from `peer`, if it is addressed to this agent.
    fn addressed_here(&self, peer: &Peer, envelope: &Envelope) -> Result<PeerReceive> {
        let Envelope { from, to, msg_id, in_reply_to, timestamp, .. } = envelope;
        if *to != self.actions.identity().info().did_key {
            return Err(Reason::WrongRecipient.error(format!("the envelope is addressed to {to}")));
        }
        let leg = Leg::new(&peer.name, msg_id.clone(), in_reply_to.clone());
        Ok(PeerReceive { leg, from_did: *from, to_did: *to, sent: *timestamp })
    }
}
