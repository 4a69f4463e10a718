//! One side's signed word on a task: what it has seen, and the entries that the other side may lack.

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::{Entry, Grant, Kind, LIFETIME, Precedence, Receipt, Role, SKEW, SealingKey, is_default};
use crate::bytes::Id;
use crate::history::{History, SignedEvent};
use crate::identity::AgentId;
use crate::signed::{Signable, Signed};
use crate::version::V1;
use crate::{Reason, Result};

/// What an envelope holds. A letter is signed anew each time it is sent; its entries never change.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Letter {
    /// The format.
    pub v: V1,
    /// The sender's key history. It names the sender, so opening a letter needs no look-up.
    pub from: Vec<SignedEvent>,
    /// The recipient.
    pub to: AgentId,
    /// The task, as its requester named it.
    pub task: Id,
    /// The sender's side.
    pub role: Role,
    /// When it was signed.
    pub sent: Timestamp,
    /// When it stops being good.
    pub expires: Timestamp,
    /// How many of the recipient's entries the sender has stored.
    pub seen: u32,
    /// Asks for an answer now, with every entry after `seen`.
    #[serde(default, skip_serializing_if = "is_default")]
    pub ask: bool,
    /// Asks for the files of the entries after `seen` again, at the hub through which this letter comes.
    #[serde(default, skip_serializing_if = "is_default")]
    pub lacks: bool,
    /// How to answer. It is sent until the recipient has shown that it has it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub reply: Option<ReplyTo>,
    /// Entries of the sender's log, with no gap between them.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub entries: Vec<Entry>,
    /// Comes with the provider's last entry.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub receipt: Option<Signed<Receipt>>,
    /// Asks the provider for the proof of its receipt, and for nothing else.
    #[serde(default, skip_serializing_if = "is_default")]
    pub prove: bool,
    /// Comes with a receipt whose key has been replaced, or when it is asked for.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub proof: Option<Precedence>,
}

/// How to write to the sender of a letter.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct ReplyTo {
    /// Its key for this task.
    pub key: SealingKey,
    /// What to show a hub.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub pass: Option<Grant>,
}

/// A letter that is well formed, current, meant for us, and signed by the newest key of its history.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct Opened {
    /// Who sent it. Whether this is that identity's latest history is for the recipient to judge.
    pub sender: History,
    /// What it says.
    pub letter: Letter,
}

impl Signable for Letter {
    const KIND: &str = "letter";
}

impl Opened {
    pub(super) fn check(signed: &Signed<Letter>, recipient: AgentId, now: Timestamp) -> Result<Opened> {
        let mut letter = signed.claimed()?;
        let sender = History::verify(std::mem::take(&mut letter.from))?;
        signed.check(sender.key())?;
        if letter.to != recipient {
            return Err(Reason::EnvelopeAltered.error(format!("the letter was written to {}", letter.to)));
        }
        if letter.expires <= now || letter.sent.duration_until(now) > LIFETIME {
            return Err(Reason::TaskExpired.error(format!("the letter of {} has expired", letter.sent)));
        }
        let mut times = letter.entries.iter().map(|entry| entry.time).chain([letter.sent]);
        if let Some(time) = times.find(|&time| now.duration_until(time) > SKEW) {
            return Err(Reason::ClockSkew.error(format!("the letter is dated {time}, and it is {now} here")));
        }
        let is_senders = |entry: &Entry| match entry.body.kind {
            Kind::Message | Kind::Cancel => letter.role == Role::Requester,
            Kind::Status | Kind::Artifact => letter.role == Role::Provider,
            Kind::Payment | Kind::Unknown => true,
        };
        let is_run = letter.entries.windows(2).all(|pair| pair[0].seq.checked_add(1) == Some(pair[1].seq));
        if !is_run || !letter.entries.iter().all(is_senders) {
            return Err(
                Reason::MessageMalformed.error("the letter's entries are not a run of its sender's log")
            );
        }
        Ok(Opened { sender, letter })
    }
}
