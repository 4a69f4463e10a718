//! What an agent and a hub say to each other, over HTTP. `docs/protocol.md` has the routes.

mod batch;
mod directory;
mod endorsement;
mod proof;
mod review;
mod witness;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

pub use self::batch::{Batch, MAX_BATCH_BYTES, MAX_BATCH_MAIL};
pub use self::directory::{
    Card, CardSkill, Contact, KEY_DAYS, Listing, MAX_PAGE, MAX_PROFILE, Page, Profile, Publication,
};
pub use self::endorsement::{Edition, Endorsed, Endorsements, MAX_LIST_DAYS, ServedList};
pub use self::proof::{Call, PASS_HEADER, Proof};
pub use self::review::{LATEST_REVIEWS, MAX_REVIEW, Review, Reviewed, Reviews, ServedReview, Tally};
pub use self::witness::{AddHead, Conflict, Cosigned, ServedHeads, Testimony, Witnessed};
use crate::history::SignedEvent;
use crate::identity::AgentId;
use crate::merkle::Hash;
use crate::version::V1;
use crate::wire::Code;

/// The size of the largest JSON request.
pub const MAX_REQUEST: usize = 1 << 20;
/// The longest that a hub holds a request for mail open.
pub const MAX_WAIT_SECONDS: u32 = 25;

/// The answer to `GET /v1/hub`.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct About {
    /// The format.
    pub v: V1,
    /// The hub's id, which every signed request names.
    pub id: AgentId,
    /// Its key history.
    pub history: Vec<SignedEvent>,
    /// Whether anyone may join.
    pub open: bool,
    /// Its clock.
    pub time: Timestamp,
}

/// The body of `POST /v1/join`.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Join {
    /// The agent's key history.
    pub history: Vec<SignedEvent>,
    /// What it calls itself, for the operator who decides.
    pub name: String,
}

/// The body of `POST /v1/histories`, and the answer to `GET /v1/histories/ID`.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Lineage {
    /// An agent's key history.
    pub history: Vec<SignedEvent>,
}

/// The body of `POST /v1/mailbox`.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Collect {
    /// The numbers of the mail that may be deleted first.
    pub done: Vec<u64>,
    /// How long to wait if the mailbox is then empty.
    pub wait_seconds: u32,
}

/// The answer to `GET /v1/files/BLOB`.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct Stored {
    /// The chunks that the hub has.
    pub chunks: Vec<u32>,
}

/// The body of every answer that is not a success.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Refusal {
    /// Why.
    pub error: Cause,
}

/// Why a hub refused.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Cause {
    /// The code.
    pub reason: Code,
    /// The hub's own words.
    pub message: String,
}

/// What stands for a hub's id at the listener of `host`. No key history has it, so no hub can claim it, and
/// no request that was signed for a listener is good at a hub.
pub fn listener_id(host: AgentId) -> AgentId {
    AgentId::from_bytes(Hash::of(&[b"proxenos/listener/v1\n", host.as_bytes()]).0)
}

impl From<crate::Error> for Refusal {
    fn from(error: crate::Error) -> Self {
        Refusal { error: Cause { reason: error.reason.into(), message: error.message } }
    }
}
