//! The actions of the gate to Constle's declared peers, and the check that takes each of their calls once.

use std::fmt;
use std::str::FromStr;

use jiff::{SignedDuration, Timestamp};
use proxenos_policy::Policy;
use proxenos_proto::bytes::Id;
use proxenos_proto::journal::Event;
use proxenos_proto::key::DidKey;
use proxenos_proto::text::Invalid;
use proxenos_proto::text::clip;
use proxenos_proto::{Error, Reason, Result, serde_as_string, words};
use proxenos_store::rusqlite::params;
use proxenos_store::settings::Database;
use proxenos_store::{Durability, Identity, Tx, query, random, sql_error};
use serde::Serialize;

use crate::attempt::MAX_NAME_BYTES;
use crate::{Action, Actions, Attempt};

const MAX_ID_BYTES: usize = 128;

/// The id of an envelope. Its sender chooses it, and it is safe in a header and in a path.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub struct MessageId(String);

serde_as_string!(MessageId);

words! {
    /// Which half of a call an envelope is.
    pub enum Direction {
        /// The first.
        Request = "request",
        /// The answer to it.
        Response = "response",
    }
}

/// One envelope of a call, as the journal names it.
#[derive(Debug, Clone, Serialize)]
pub struct Leg {
    direction: Direction,
    peer: String,
    msg_id: MessageId,
    #[serde(skip_serializing_if = "Option::is_none")]
    in_reply_to: Option<MessageId>,
}

/// Sending a peer an envelope that is signed in the agent's name.
#[derive(Debug, Serialize)]
pub struct PeerSend {
    /// Which envelope.
    #[serde(flatten)]
    pub leg: Leg,
    /// The peer's key.
    pub to_did: DidKey,
}

/// Handing the agent the body of an envelope whose signature has been checked.
#[derive(Debug, Serialize)]
pub struct PeerReceive {
    /// Which envelope.
    #[serde(flatten)]
    pub leg: Leg,
    /// The key that signed it.
    pub from_did: DidKey,
    /// The key that it is addressed to, which is the run's own.
    #[serde(skip)]
    pub to_did: DidKey,
    /// When it says that it was sent.
    #[serde(skip)]
    pub sent: Timestamp,
}

/// As much as is known of a call that did not go through.
///
/// Attempts are equal if their direction and peer are. So repeats are counted as one kind whatever
/// their ids, and a stranger with endless keys cannot use up the run's refusal records.
#[derive(Debug, Clone, Eq, Serialize)]
pub struct PeerAttempt {
    direction: Direction,
    #[serde(skip_serializing_if = "Option::is_none")]
    peer: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    claimed_did: Option<DidKey>,
    #[serde(skip_serializing_if = "Option::is_none")]
    msg_id: Option<MessageId>,
    #[serde(skip_serializing_if = "Option::is_none")]
    in_reply_to: Option<MessageId>,
}

impl Actions {
    /// Whom the run acts as.
    pub fn identity(&self) -> &Identity {
        &self.session.identity
    }

    /// Where the ids of calls are shared with other homes, if they are.
    pub fn replay_database(&self) -> Result<Option<Database>> {
        Ok(self.session.store.settings(&self.identity().info().name)?.replay_database)
    }

    /// Refuses `call` for `cause`, and spends its id all the same. Its sender will try again under a new
    /// one, and a copy of this one must not then get in too.
    pub async fn shed(&self, call: PeerReceive, cause: Error) -> Error {
        let attempt = call.attempt();
        let spent = self.session.write(PeerReceive::DURABILITY, move |tx, _| call.claim(tx)).await;
        self.refuse(attempt, spent.err().unwrap_or(cause)).await
    }
}

impl Action for PeerSend {
    const DURABILITY: Durability = Durability::Synced;

    fn attempt(&self) -> Attempt {
        self.leg.attempt(None)
    }

    fn decide(&self, policy: &Policy) -> Result<(), Reason> {
        self.leg.check_declared(self.to_did, policy)
    }
}

impl PeerReceive {
    /// How far a call's time may be from ours, either way.
    pub const WINDOW: SignedDuration = SignedDuration::from_mins(5);
    /// An id outlasts its call's window, so that a clock that is set back a little does not reopen it.
    pub const MEMORY: SignedDuration = SignedDuration::from_mins(10);
    /// For each peer: 100 calls a second, kept up.
    pub const MAX_REMEMBERED: u32 = 60_000;
}

impl Action for PeerReceive {
    const DURABILITY: Durability = Durability::Synced;

    fn attempt(&self) -> Attempt {
        self.leg.attempt(Some(self.from_did))
    }

    fn decide(&self, policy: &Policy) -> Result<(), Reason> {
        self.leg.check_declared(self.from_did, policy)
    }

    fn claim(&self, tx: &Tx) -> Result<()> {
        match self.leg.direction {
            Direction::Request => spend_id(tx, self, tx.now(), PeerReceive::MAX_REMEMBERED),
            // It is fresh, since it quotes the random id of the request that it came back on.
            Direction::Response => Ok(()),
        }
    }
}

/// The whole replay check. The window is judged here too, by the clock that forgets ids and under the
/// same lock, so that no call is still fresh once its id is gone.
fn spend_id(tx: &Tx, call: &PeerReceive, now: Timestamp, most: u32) -> Result<()> {
    let (id, sent) = (call.leg.msg_id.as_str(), call.sent);
    if now.duration_since(sent).abs() > PeerReceive::WINDOW {
        return Err(Reason::StaleTimestamp.error(format!("the call is dated {sent:.0}, and it is {now:.0}")));
    }
    let (recipient, sender) = (call.to_did.to_string(), call.from_did.to_string());
    // A restored home has lost the ids of the calls that it took, which were dated up to a window ahead.
    let select = "SELECT 1 FROM gaps JOIN identities ON name = identity WHERE did_key = ? AND ended >= ?";
    if query::one(tx.sql(), select, (&recipient, (sent - PeerReceive::WINDOW).as_microsecond()), |_| Ok(()))?
        .is_some()
    {
        let error = Reason::ReplayGuardUnavailable.error("the call may have come before a restore");
        return Err(error.hint("Call again five minutes after it."));
    }
    tx.execute("DELETE FROM peer_calls WHERE sent < ?", [now.as_second() - PeerReceive::MEMORY.as_secs()])?;
    let insert = "INSERT INTO peer_calls VALUES (?, ?, ?, ?) ON CONFLICT DO NOTHING";
    if tx.execute(insert, params![recipient, id, sender, sent.as_second()])? == 0 {
        return Err(Reason::Replay.error(format!("the call {id} has come before")));
    }
    let count = "SELECT count(*) FROM peer_calls WHERE recipient = ? AND sender = ?";
    let remembered: u32 =
        tx.sql().query_row(count, [recipient, sender], |row| row.get(0)).map_err(sql_error)?;
    if remembered > most { Err(Reason::ReplayGuardUnavailable.into()) } else { Ok(()) }
}

impl Leg {
    /// The envelope `msg_id`, to or from `peer`. It is a response if it is in reply to another.
    pub fn new(peer: &str, msg_id: MessageId, in_reply_to: Option<MessageId>) -> Leg {
        let direction = if in_reply_to.is_some() { Direction::Response } else { Direction::Request };
        Leg { direction, peer: peer.into(), msg_id, in_reply_to }
    }

    /// The envelope's id.
    pub fn id(&self) -> &MessageId {
        &self.msg_id
    }

    fn check_declared(&self, did: DidKey, policy: &Policy) -> Result<(), Reason> {
        policy.a2a.named(&self.peer).filter(|peer| peer.did == did).map(drop).ok_or(Reason::UnknownPeer)
    }

    fn attempt(&self, claimed_did: Option<DidKey>) -> Attempt {
        let Leg { direction, peer, msg_id, in_reply_to } = self.clone();
        PeerAttempt { direction, peer: Some(peer), claimed_did, msg_id: Some(msg_id), in_reply_to }.into()
    }
}

impl PeerAttempt {
    /// A request to or from `peer`, if it got as far as naming one.
    pub fn request(peer: Option<&str>) -> PeerAttempt {
        let peer = peer.map(|name| clip(name, MAX_NAME_BYTES).into());
        PeerAttempt {
            direction: Direction::Request,
            peer,
            claimed_did: None,
            msg_id: None,
            in_reply_to: None,
        }
    }

    /// The response to the request `id`.
    pub fn response(peer: &str, id: &MessageId) -> PeerAttempt {
        let in_reply_to = Some(id.clone());
        PeerAttempt { direction: Direction::Response, in_reply_to, ..PeerAttempt::request(Some(peer)) }
    }

    /// Adds the signer and the id of its envelope.
    #[must_use]
    pub fn signed(self, by: DidKey, id: &MessageId) -> PeerAttempt {
        PeerAttempt { claimed_did: Some(by), msg_id: Some(id.clone()), ..self }
    }
}

impl PartialEq for PeerAttempt {
    fn eq(&self, other: &Self) -> bool {
        (self.direction, &self.peer) == (other.direction, &other.peer)
    }
}

impl From<PeerAttempt> for Attempt {
    fn from(attempt: PeerAttempt) -> Attempt {
        Attempt::Peer(attempt.into())
    }
}

impl fmt::Display for PeerAttempt {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "a2a {}", self.direction)?;
        self.peer.iter().try_for_each(|peer| write!(f, " ({peer})"))
    }
}

impl Event for PeerSend {
    fn name(&self) -> &'static str {
        "a2a_call_sent"
    }
}

impl Event for PeerReceive {
    fn name(&self) -> &'static str {
        "a2a_call_received"
    }
}

impl MessageId {
    /// A new one, of 32 hex digits.
    pub fn random() -> Result<MessageId> {
        Ok(MessageId(Id(random()?).to_string()))
    }

    /// The id as text.
    pub fn as_str(&self) -> &str {
        &self.0
    }
}

impl FromStr for MessageId {
    type Err = Invalid;

    fn from_str(text: &str) -> Result<Self, Invalid> {
        let is_plain = text.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-_".contains(&byte));
        if !is_plain || !(1..=MAX_ID_BYTES).contains(&text.len()) {
            return Err(Invalid(format!("a message id is 1 to {MAX_ID_BYTES} letters, digits, `-` and `_`")));
        }
        Ok(MessageId(text.into()))
    }
}

impl fmt::Display for MessageId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

#[cfg(test)]
mod tests {
    use proxenos_proto::key::SigningKey;
    use proxenos_store::Store;

    use super::*;

    /// Offers the call `id` of the key `from`, in a store that remembers two calls of each peer.
    fn offer(store: &Store, from: u8, id: &str, sent: i64, now: i64) -> Result<(), Reason> {
        let key = |secret| SigningKey::from_bytes(&[secret; 32]).verifying_key().into();
        let [sent, now] = [sent, now].map(|second| Timestamp::from_second(second).unwrap());
        let leg = Leg::new("peer", id.parse().unwrap(), None);
        let call = PeerReceive { leg, from_did: key(from), to_did: key(0), sent };
        let spent = store.write(Durability::Committed, move |tx| spend_id(tx, &call, now, 2));
        spent.wait().map_err(|error| error.reason)
    }

    #[test]
    fn a_call_is_a_replay_for_as_long_as_it_is_fresh() {
        let home = tempfile::tempdir().unwrap();
        let store = Store::open(home.path()).unwrap();
        assert_eq!(offer(&store, 1, "a", 1000, 699), Err(Reason::StaleTimestamp));
        assert_eq!(offer(&store, 1, "a", 1000, 700), Ok(()));
        assert_eq!(offer(&store, 1, "a", 1000, 1301), Err(Reason::StaleTimestamp));
        // Another call prunes, and then the clock is set back by five minutes.
        assert_eq!(offer(&store, 1, "b", 1600, 1600), Ok(()));
        assert_eq!(offer(&store, 1, "a", 1000, 1300), Err(Reason::Replay));
    }

    #[test]
    fn a_peer_that_fills_its_share_waits_alone_and_nothing_is_forgotten_early() {
        let home = tempfile::tempdir().unwrap();
        let store = Store::open(home.path()).unwrap();
        assert_eq!(["a", "b"].map(|id| offer(&store, 1, id, 0, 0)), [Ok(()); 2]);
        assert_eq!(offer(&store, 1, "c", 0, 0), Err(Reason::ReplayGuardUnavailable));
        assert_eq!(offer(&store, 1, "a", 0, 0), Err(Reason::Replay));
        assert_eq!(offer(&store, 2, "d", 0, 0), Ok(()));
        assert_eq!(offer(&store, 1, "c", 601, 601), Ok(()));
    }
}
