//! Whether a new task is taken, held for approval, or refused.

use proxenos_policy::{InboundPolicy, Policy, Skill};
use proxenos_proto::wire::{Entry, Kind, Letter, MAX_FILE};
use proxenos_proto::{Reason, words};

use super::Handler;

const DEFAULT_PER_MINUTE: u32 = 60;
const STRANGERS_PER_MINUTE: u32 = 1200;
/// What all strangers together may have stored in one UTC day, files included.
const STRANGERS_BYTES_PER_DAY: u64 = 16 << 30;
/// Open tasks: of each allowed peer, of all strangers together, and of each stranger.
const MAX_OPEN: u32 = 1024;
const MAX_OPEN_OF_STRANGER: u32 = 256;
/// Tasks that wait for approval: in all, and of one peer.
const MAX_HELD: u32 = 200;
const MAX_HELD_OF_PEER: u32 = 16;

words! {
    /// What the operator has said of a peer.
    #[derive(Default)]
    pub enum Standing {
        /// Nothing.
        #[default]
        Stranger = "stranger",
        /// It may use every skill, and write to the operator.
        Allowed = "allowed",
        /// It may do nothing.
        Denied = "denied",
    }
}

/// What a letter means for a task that we have never heard of.
#[derive(Debug, Clone, Copy)]
pub enum FirstLetter<'a> {
    /// It asks for the task.
    Request(&'a Entry),
    /// Its cancel has overtaken the request, which must now never run.
    Cancel(&'a Entry),
    /// Nothing. Its sender will repeat the request.
    Stray,
}

/// Who asks, and how much they have asked for lately.
#[derive(Debug, Clone, Copy, Default)]
pub struct Caller {
    /// What the operator has said of them.
    pub standing: Standing,
    /// Their tasks for this skill in the last minute.
    pub recent: u32,
    /// Their open tasks.
    pub open: u32,
    /// Those that wait for approval.
    pub held: u32,
}

/// How much the node has taken on.
#[derive(Debug, Clone, Copy, Default)]
pub struct Load {
    /// The tasks of this skill that run, or wait to.
    pub in_flight: u32,
    /// The tasks that wait for approval.
    pub held: u32,
    /// Strangers' open tasks.
    pub strangers_open: u32,
    /// Strangers' tasks in the last minute.
    pub strangers_recent: u32,
    /// What strangers have had stored today.
    pub strangers_bytes: u64,
}

/// A task that is not refused.
#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Verdict {
    /// Who will do it.
    pub handler: Handler,
    /// Whether it needs approval first. A denied peer's task waits too, but nobody is asked.
    pub is_held: bool,
    /// How many bytes of files may come with it.
    pub max_file_bytes: u64,
}

impl<'a> FirstLetter<'a> {
    /// Reads a requester's letter.
    pub fn of(letter: &'a Letter) -> Self {
        let request =
            letter.entries.first().filter(|entry| entry.seq == 1 && entry.body.kind == Kind::Message);
        let cancel =
            || letter.entries.iter().find(|entry| entry.body.kind == Kind::Cancel).map(FirstLetter::Cancel);
        request.map(FirstLetter::Request).or_else(cancel).unwrap_or(FirstLetter::Stray)
    }
}

impl Load {
    /// Whether strangers may have `bytes` more stored today.
    pub fn has_room(&self, bytes: u64) -> bool {
        self.strangers_bytes.saturating_add(bytes) <= STRANGERS_BYTES_PER_DAY
    }
}

/// Decides on `request`. Under `closed`, a stranger learns nothing of the skills that are not public.
pub fn admit(policy: &Policy, request: &Entry, caller: Caller, load: Load) -> Result<Verdict, Reason> {
    let skill = policy.skill_for(request.body.skill.as_deref());
    let is_held = match (caller.standing, policy.inbound) {
        (Standing::Allowed, _) => false,
        (Standing::Stranger, _) if skill.is_some_and(|skill| skill.is_public) => false,
        (Standing::Stranger, InboundPolicy::Open) => false,
        (_, InboundPolicy::Approve) => true,
        _ => return Err(Reason::NotAccepting),
    };
    if skill.is_none() && request.body.skill.is_some() {
        return Err(Reason::SkillNotFound);
    }
    let max_file_bytes = skill.map_or(MAX_FILE, |skill| skill.quota.max_file_bytes);
    let file_bytes = request.body.file_bytes();
    let is_stranger = caller.standing != Standing::Allowed;
    let per_minute = skill.and_then(|skill| skill.quota.per_caller_per_minute);
    let is_full = |skill: &Skill| load.in_flight >= skill.quota.max_in_flight;
    let refusals = [
        (Reason::FilesTooLarge, file_bytes > max_file_bytes),
        (
            Reason::QuotaExceeded,
            per_minute
                .or(is_stranger.then_some(DEFAULT_PER_MINUTE))
                .is_some_and(|most| caller.recent >= most),
        ),
        (Reason::ProviderBusy, caller.open >= if is_stranger { MAX_OPEN_OF_STRANGER } else { MAX_OPEN }),
        (Reason::ProviderBusy, is_held && (load.held >= MAX_HELD || caller.held >= MAX_HELD_OF_PEER)),
        // An allowed peer's task waits for a place instead, and so gets the next one.
        (Reason::ProviderBusy, is_stranger && !is_held && skill.is_some_and(is_full)),
        (Reason::ProviderBusy, is_stranger && load.strangers_open >= MAX_OPEN),
        (Reason::ProviderBusy, is_stranger && load.strangers_recent >= STRANGERS_PER_MINUTE),
        (Reason::StorageFull, is_stranger && !load.has_room(file_bytes)),
    ];
    if let Some((reason, _)) = refusals.into_iter().find(|(_, applies)| *applies) {
        return Err(reason);
    }
    let handler = match skill {
        None => Handler::Operator,
        Some(skill) if skill.is_idempotent => Handler::IdempotentSkill,
        Some(_) => Handler::Skill,
    };
    Ok(Verdict { handler, is_held, max_file_bytes })
}
