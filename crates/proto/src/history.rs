//! A key history with pre-rotation: each event names a key, and commits to the hash of the next.

use data_encoding::BASE64;
use ed25519_dalek::Signer;
use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use crate::identity::{AgentId, Did};
use crate::key::{DidKey, SigningKey};
use crate::merkle::Hash;
use crate::{Because, Reason, Result, version};

/// The most events that a history may have.
pub const MAX_EVENTS: usize = 1000;
/// The size of the largest event.
pub const MAX_EVENT_BYTES: usize = 1024;
const EVENT_LABEL: &[u8] = b"proxenos/key-event/v1\n";
const NEXT_LABEL: &[u8] = b"proxenos/next-key/v1\n";

/// A history that has been verified. It has at least one event.
#[derive(Debug, Clone, PartialEq, Eq, Serialize)]
#[serde(transparent)]
pub struct History {
    signed: Vec<SignedEvent>,
    #[serde(skip)]
    events: Vec<KeyEvent>,
}

/// An event as it is kept and sent: its exact text, and its own key's signature.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct SignedEvent {
    event: String,
    sig: String,
}

/// One step of a history.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct KeyEvent {
    pub v: u32,
    pub index: usize,
    pub kind: Kind,
    pub time: Timestamp,
    pub key: DidKey,
    pub next: Hash,
    pub prev: Hash,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub head: Option<Anchor>,
}

/// Why a key came into use.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Kind {
    /// It is the first.
    Inception,
    /// The old key was replaced by plan.
    Rotation,
    /// A rotation that also declares the old key stolen.
    Recovery,
}

/// A journal as it once stood. A key that was replaced at an anchor vouches for nothing later.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct Anchor {
    /// Which of the identity's journals.
    pub epoch: u32,
    /// The number of records.
    pub size: u64,
    /// The root of the tree over them.
    pub root: Hash,
}

/// Where a key stands in a history.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Tenure {
    /// The number of the event that brought it into use.
    pub index: usize,
    /// Whether a recovery came after it. Nobody knows how long before that the thief had come.
    pub is_stolen: bool,
}

/// The end of a key's use.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Retirement {
    /// When it was replaced.
    pub time: Timestamp,
    /// The journal as it stood then.
    pub anchor: Anchor,
    /// As in [`Tenure`].
    pub is_stolen: bool,
}

impl History {
    /// Starts an identity that signs with `key`, which only `next` can replace.
    pub fn begin(key: &SigningKey, next: DidKey, time: Timestamp) -> History {
        let event = KeyEvent {
            v: version::CURRENT,
            index: 0,
            kind: Kind::Inception,
            time,
            key: key.verifying_key().into(),
            next: commitment(next),
            prev: Hash::ZERO,
            head: None,
        };
        History { signed: vec![event.sign(key)], events: vec![event] }
    }

    /// The history in which `key` takes over at `head`, and which only `next` can continue.
    pub fn continued(
        &self,
        kind: Kind,
        key: &SigningKey,
        next: DidKey,
        head: Anchor,
        time: Timestamp,
    ) -> Result<History> {
        let event = KeyEvent {
            v: version::CURRENT,
            index: self.events.len(),
            kind,
            time,
            key: key.verifying_key().into(),
            next: commitment(next),
            prev: self.signed[self.signed.len() - 1].hash(),
            head: Some(head),
        };
        History::verify([&self.signed[..], &[event.sign(key)]].concat())
    }

    /// Checks every signature and every link.
    pub fn verify(signed: Vec<SignedEvent>) -> Result<History> {
        if !(1..=MAX_EVENTS).contains(&signed.len()) {
            return Err(Reason::HistoryInvalid.error(format!("a key history has 1 to {MAX_EVENTS} events")));
        }
        let mut history = History { signed: Vec::new(), events: Vec::new() };
        for next in signed {
            let place = format!("key event {}", history.events.len());
            version::refuse_newer(next.event.as_bytes(), &place)?;
            let event = serde_json::from_str(&next.event).because(Reason::HistoryInvalid, &place)?;
            history.admits(&event, &next).because(Reason::HistoryInvalid, &place)?;
            history.signed.push(next);
            history.events.push(event);
        }
        Ok(history)
    }

    /// The identity's id.
    pub fn id(&self) -> AgentId {
        AgentId(self.signed[0].hash())
    }

    /// The events, as they are kept and sent.
    pub fn events(&self) -> &[SignedEvent] {
        &self.signed
    }

    /// The key that signs now.
    pub fn key(&self) -> DidKey {
        self.events[self.events.len() - 1].key
    }

    /// Its keys, the oldest first.
    pub fn keys(&self) -> impl DoubleEndedIterator<Item = DidKey> {
        self.events.iter().map(|event| event.key)
    }

    /// Whether `key` is the one that can take over.
    pub fn is_continued_by(&self, key: DidKey) -> bool {
        self.events[self.events.len() - 1].next == commitment(key)
    }

    /// The history as it was while the newest key that passes `test` signed.
    pub fn until_key(&self, test: impl Fn(DidKey) -> bool) -> Option<History> {
        let end = self.events.iter().rposition(|event| test(event.key))?;
        Some(History { signed: self.signed[..=end].to_vec(), events: self.events[..=end].to_vec() })
    }

    /// Whether `did` is the id, or a present or past key.
    pub fn is_named_by(&self, did: Did) -> bool {
        match did {
            Did::Agent(id) => id == self.id(),
            Did::Key(key) => self.events.iter().any(|event| event.key == key),
        }
    }

    /// Where `key` stands, if it is a present or past key.
    pub fn tenure(&self, key: DidKey) -> Option<Tenure> {
        let index = self.events.iter().rposition(|event| event.key == key)?;
        let is_stolen = self.events[index + 1..].iter().any(|event| event.kind == Kind::Recovery);
        Some(Tenure { index, is_stolen })
    }

    /// Whether this is `earlier`, or `earlier` with more events.
    pub fn extends(&self, earlier: &History) -> bool {
        self.signed.starts_with(&earlier.signed)
    }

    /// Whether the two have parted ways, which takes two holders of the seed.
    pub fn forks_from(&self, other: &History) -> bool {
        !self.extends(other) && !other.extends(self)
    }

    /// Names this history and no other, so that two people can compare theirs.
    pub fn fingerprint(&self) -> Hash {
        self.signed[self.signed.len() - 1].hash()
    }

    /// When the key that signs now took over, unless it is the first.
    pub fn changed(&self) -> Option<Timestamp> {
        self.events[1..].last().map(|event| event.time)
    }

    /// What became of `key`, if it is one that has been replaced.
    pub fn retirement(&self, key: DidKey) -> Option<Retirement> {
        let Tenure { index, is_stolen } = self.tenure(key)?;
        let successor = self.events.get(index + 1)?;
        Some(Retirement { time: successor.time, anchor: successor.head?, is_stolen })
    }

    /// The journal's head at each change of key, oldest first.
    pub fn anchors(&self) -> impl DoubleEndedIterator<Item = Anchor> {
        self.events.iter().filter_map(|event| event.head)
    }

    fn admits(&self, event: &KeyEvent, signed: &SignedEvent) -> Result<(), &'static str> {
        let require = |holds: bool, fault| if holds { Ok(()) } else { Err(fault) };
        require(signed.event.len() <= MAX_EVENT_BYTES, "it is too long")?;
        let signature = BASE64.decode(signed.sig.as_bytes()).ok().and_then(|bytes| bytes.try_into().ok());
        let is_signed = |signature| event.key.verifies_often(&labelled(&signed.event), &signature);
        require(signature.is_some_and(is_signed), "its signature is wrong")?;
        require(event.v == version::CURRENT, "its version is unknown")?;
        let prev = self.signed.last().map_or(Hash::ZERO, SignedEvent::hash);
        require(event.index == self.events.len() && event.prev == prev, "it is out of place")?;
        let Some(before) = self.events.last() else {
            return require(event.kind == Kind::Inception && event.head.is_none(), "it is not an inception");
        };
        require(event.kind != Kind::Inception, "it is a second inception")?;
        require(commitment(event.key) == before.next, "its key is not the one that was committed to")?;
        let place = |head: Option<Anchor>| head.map(|head| (head.epoch, head.size));
        require(place(event.head) > place(before.head), "it does not commit to a later head of the journal")
    }
}

impl KeyEvent {
    fn sign(&self, key: &SigningKey) -> SignedEvent {
        let event = serde_json::to_string(self).expect("an event is strings and numbers");
        SignedEvent { sig: BASE64.encode(&key.sign(&labelled(&event)).to_bytes()), event }
    }
}

impl SignedEvent {
    fn hash(&self) -> Hash {
        Hash::of(&[self.event.as_bytes()])
    }
}

fn labelled(event: &str) -> Vec<u8> {
    [EVENT_LABEL, event.as_bytes()].concat()
}

fn commitment(key: DidKey) -> Hash {
    Hash::of(&[NEXT_LABEL, key.as_bytes()])
}

#[cfg(test)]
pub(crate) mod tests {
    use super::*;

    pub fn key(n: usize) -> SigningKey {
        SigningKey::from_bytes(&[n as u8; 32])
    }

    pub fn did_key(n: usize) -> DidKey {
        key(n).verifying_key().into()
    }

    pub fn begun() -> History {
        History::begin(&key(0), did_key(1), Timestamp::UNIX_EPOCH)
    }

    pub fn rotated(history: &History, size: u64, root: Hash) -> History {
        rotated_with(history, history.events.len(), |event| {
            event.head = Some(Anchor { epoch: 1, size, root })
        })
        .unwrap()
    }

    fn rotated_with(history: &History, signer: usize, change: impl Fn(&mut KeyEvent)) -> Result<History> {
        let index = history.events.len();
        let mut event = KeyEvent {
            index,
            kind: Kind::Rotation,
            key: did_key(index),
            next: commitment(did_key(index + 1)),
            prev: history.signed[index - 1].hash(),
            head: Some(Anchor { epoch: 1, size: 9, root: Hash::ZERO }),
            ..history.events[0].clone()
        };
        change(&mut event);
        History::verify([&history.signed[..], &[event.sign(&key(signer))]].concat())
    }

    #[test]
    fn the_id_outlasts_rotation_and_recovery() {
        let once = rotated(&begun(), 3, Hash::ZERO);
        let twice = rotated_with(&once, 2, |event| event.kind = Kind::Recovery).unwrap();
        assert_eq!((twice.id(), twice.key()), (begun().id(), did_key(2)));
        assert!(twice.is_named_by(Did::Key(did_key(0))) && !twice.is_named_by(Did::Key(did_key(3))));
        assert!(twice.extends(&once) && !once.extends(&twice));
        assert!(!twice.extends(&rotated(&begun(), 4, Hash::ZERO)));
    }

    #[test]
    fn a_recovery_covers_every_key_before_it() {
        let once = rotated(&begun(), 3, Hash::ZERO);
        let twice = rotated_with(&once, 2, |event| event.kind = Kind::Recovery).unwrap();
        let thrice = rotated(&twice, 12, Hash::ZERO);
        let fate =
            |history: &History, n| history.retirement(did_key(n)).map(|end| (end.anchor.size, end.is_stolen));
        assert_eq!(fate(&once, 0), Some((3, false)));
        let fates = [0, 1, 2, 3, 4].map(|n| fate(&thrice, n));
        assert_eq!(fates, [Some((3, true)), Some((9, true)), Some((12, false)), None, None]);
    }

    #[test]
    fn an_event_cannot_be_padded_out() {
        let padded = |spaces| {
            let event = begun().signed[0].event.clone() + &" ".repeat(spaces);
            let sig = BASE64.encode(&key(0).sign(&labelled(&event)).to_bytes());
            History::verify(vec![SignedEvent { event, sig }]).map(drop).map_err(|error| error.reason)
        };
        assert_eq!([1, MAX_EVENT_BYTES].map(padded), [Ok(()), Err(Reason::HistoryInvalid)]);
    }

    #[test]
    fn only_the_committed_key_can_rotate() {
        for attempt in [
            rotated_with(&begun(), 0, |_| ()),
            rotated_with(&begun(), 0, |event| event.key = did_key(0)),
            rotated_with(&begun(), 7, |event| event.key = did_key(7)),
        ] {
            assert_eq!(attempt.unwrap_err().reason, Reason::HistoryInvalid);
        }
    }

    #[test]
    fn an_event_must_follow_the_last_and_commit_to_a_later_head() {
        for attempt in [
            History::verify(Vec::new()),
            History::verify(rotated(&begun(), 3, Hash::ZERO).signed[1..].to_vec()),
            rotated_with(&begun(), 1, |event| event.index = 2),
            rotated_with(&begun(), 1, |event| event.prev = Hash::ZERO),
            rotated_with(&begun(), 1, |event| event.kind = Kind::Inception),
            rotated_with(&begun(), 1, |event| event.head = None),
            rotated_with(&rotated(&begun(), 10, Hash::ZERO), 2, |_| ()),
        ] {
            assert_eq!(attempt.unwrap_err().reason, Reason::HistoryInvalid);
        }
        assert_eq!(rotated_with(&begun(), 1, |event| event.v = 2).unwrap_err().reason, Reason::FormatTooNew);
    }
}
