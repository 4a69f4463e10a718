//! What the node writes in the journal: names, states and salted hashes, never content.

use jiff::Timestamp;
use proxenos_proto::Reason;
use proxenos_proto::bytes::Id;
use proxenos_proto::identity::AgentId;
use proxenos_proto::journal::Event;
use proxenos_proto::merkle::Hash;
use proxenos_proto::name::{Name, RunId};
use proxenos_proto::url::Url;
use proxenos_proto::wire::{Kind, Role};
use serde::Serialize;

use crate::machine::{Facts, Standing};

#[derive(Serialize)]
#[serde(untagged)]
pub enum Record<'a> {
    TaskSent {
        task: Id,
        peer: AgentId,
        skill: Option<&'a str>,
    },
    TaskReceived {
        task: Id,
        peer: AgentId,
        skill: Option<&'a str>,
    },
    TaskRefused {
        task: Id,
        peer: AgentId,
        reason: Reason,
    },
    DelegationBlocked {
        peer: AgentId,
        reason: Reason,
    },
    TaskEntry {
        task: Id,
        by: Role,
        seq: u32,
        kind: Kind,
        hash: Hash,
    },
    TaskState {
        task: Id,
        role: Role,
        #[serde(flatten)]
        facts: &'a Facts,
    },
    ReceiptIssued {
        task: Id,
        sha256: Hash,
        skill_run: Option<RunId>,
    },
    TasksExpired {
        count: usize,
    },
    KeysErased {
        count: usize,
    },
    ClockVouchedFor {},
    ReviewSigned {
        task: Id,
        peer: AgentId,
        rating: u8,
        sha256: Hash,
    },
    EndorsementsSigned {
        agents: usize,
        expires: Timestamp,
        sha256: Hash,
    },
    MailDropped {
        hub: AgentId,
        reason: Reason,
    },
    RefusalsCounted {
        count: u64,
    },
    HubJoined {
        hub: AgentId,
        url: &'a Url,
    },
    HubLeft {
        hub: AgentId,
        url: &'a Url,
    },
    PeerChanged {
        peer: AgentId,
        name: Option<&'a Name>,
        standing: Standing,
        #[serde(skip_serializing_if = "Option::is_none")]
        address: Option<&'a Url>,
    },
    PeerKeyChanged {
        peer: AgentId,
        history: Hash,
        recovered: bool,
    },
    HistoryForked {
        peer: AgentId,
        pinned: Hash,
        rival: Hash,
    },
    ForkSettled {
        peer: AgentId,
        pinned: Hash,
    },
    NodeConfigured {
        policy: Option<Hash>,
    },
}

impl Event for Record<'_> {
    fn name(&self) -> &'static str {
        match self {
            Record::TaskSent { .. } => "task_sent",
            Record::TaskReceived { .. } => "task_received",
            Record::TaskRefused { .. } => "task_refused",
            Record::DelegationBlocked { .. } => "delegation_blocked",
            Record::TaskEntry { .. } => "task_entry",
            Record::TaskState { .. } => "task_state",
            Record::ReceiptIssued { .. } => "receipt_issued",
            Record::TasksExpired { .. } => "tasks_expired",
            Record::KeysErased { .. } => "task_keys_erased",
            Record::ClockVouchedFor {} => "clock_vouched_for",
            Record::ReviewSigned { .. } => "review_signed",
            Record::EndorsementsSigned { .. } => "endorsements_signed",
            Record::MailDropped { .. } => "mail_dropped",
            Record::RefusalsCounted { .. } => "refusals_counted",
            Record::HubJoined { .. } => "hub_joined",
            Record::HubLeft { .. } => "hub_left",
            Record::PeerChanged { .. } => "peer_changed",
            Record::PeerKeyChanged { .. } => "peer_key_changed",
            Record::HistoryForked { .. } => "history_forked",
            Record::ForkSettled { .. } => "fork_settled",
            Record::NodeConfigured { .. } => "node_configured",
        }
    }
}
