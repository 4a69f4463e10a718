//! Values that the machine's tests share.

use jiff::Timestamp;
use proxenos_policy::{Backend, InboundPolicy, Policy, Quota, Skill};
use proxenos_proto::bytes::Id;
use proxenos_proto::identity::AgentId;
use proxenos_proto::merkle::Hash;
use proxenos_proto::version::V1;
use proxenos_proto::wire::{Body, Entry, FileRef, Kind, LIFETIME, Letter, Message, Part, Role};

pub const START: Timestamp = Timestamp::constant(1_800_000_000, 0);
/// The bytes of files that each skill takes.
pub const FILE_ROOM: u64 = 100;

/// A policy with the skills `public`, `private` and `idempotent`. A task that names none is the operator's.
pub fn policy(inbound: InboundPolicy) -> Policy {
    let skill = |id: &str| Skill {
        id: id.into(),
        description: String::new(),
        is_default: false,
        is_public: id == "public",
        is_idempotent: id == "idempotent",
        price: None,
        quota: Quota { per_caller_per_minute: None, max_in_flight: 16, max_file_bytes: FILE_ROOM },
        backend: Backend::Run(Default::default()),
    };
    let mut policy = Policy::default();
    (policy.inbound, policy.skills) = (inbound, ["public", "private", "idempotent"].map(skill).into());
    policy
}

pub fn text(text: &str) -> Body {
    Body::message(Message::of(vec![Part::text(text)]))
}

pub fn file(size: u64) -> Body {
    let file = FileRef { secret: Default::default(), size, sha256: Hash([0; 32]) };
    Body::message(Message::of(vec![Part::file("file".into(), file)]))
}

pub fn bare(kind: Kind) -> Body {
    Body { kind, ..Body::default() }
}

pub fn entry(seq: u32, time: Timestamp, body: Body) -> Entry {
    Entry::new(seq, time, Id([0; 16]), body).unwrap()
}

pub fn letter(role: Role, sent: Timestamp, seen: u32, entries: Vec<Entry>) -> Letter {
    Letter {
        v: V1,
        from: Vec::new(),
        to: AgentId::from_bytes([0; 32]),
        task: Id([0; 16]),
        role,
        sent,
        expires: sent + LIFETIME,
        seen,
        ask: false,
        lacks: false,
        reply: None,
        entries,
        receipt: None,
        prove: false,
        proof: None,
    }
}
