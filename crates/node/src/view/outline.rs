//! What can be said of a task without reading through its content.

use jiff::Timestamp;
use proxenos_proto::Result;
use proxenos_proto::bytes::Id;
use proxenos_proto::identity::AgentId;
use proxenos_proto::money::Usd;
use proxenos_proto::wire::{Code, Effect, Entry, Role, State};

use super::Dossier;
use crate::machine::{Delivery, ReceiptCheck, Side};

const NOTE: &str = "stored-note";

/// How a task stands.
#[derive(Debug, Clone)]
pub struct Outline<'a> {
    /// Its id.
    pub id: Id,
    /// The other side.
    pub peer: AgentId,
    /// The skill that was asked for.
    pub skill: Option<&'a str>,
    /// Its conversation.
    pub context: &'a str,
    /// Where it is. It has neither ended nor asked anything until that answer is whole: its files, and its cost.
    pub state: State,
    /// What came of it, once it has ended.
    pub effect: Option<Effect>,
    /// Whether that is proven.
    pub receipt: ReceiptCheck,
    /// How far our latest message has come.
    pub delivery: Delivery,
    /// Why it is in that state.
    pub reason: Option<&'a Code>,
    /// Whether we have asked the provider to stop.
    pub cancel_requested: bool,
    /// Its price, if one has been named, and how much of that was paid.
    pub bill: Option<(Usd, Usd)>,
    /// When something was last said.
    pub updated: Timestamp,
}

impl Dossier {
    /// How it stands.
    pub fn outline(&self) -> Outline<'_> {
        let (head, task) = (&self.snapshot.head, &self.snapshot.task);
        let is_incomplete = head.role == Role::Requester && !task.is_whole();
        let state = if is_incomplete { State::Working } else { task.facts.state };
        Outline {
            id: head.id,
            peer: head.peer,
            skill: head.skill.as_deref(),
            context: &head.context,
            state,
            effect: task.facts.effect.filter(|_| state.is_final()),
            receipt: task.facts.receipt,
            delivery: task.delivery(),
            reason: task.facts.reason.as_ref(),
            cancel_requested: matches!(&task.side, Side::Requester(requester) if requester.has_canceled),
            bill: task.bill(),
            updated: task.updated,
        }
    }

    /// The provider's entries, up to the first whose files are still on their way to us.
    pub fn answers(&self) -> &[Entry] {
        match self.snapshot.head.role {
            Role::Requester => self.answered.get(..self.entries_with_files() as usize).unwrap_or_default(),
            Role::Provider => &self.answered,
        }
    }

    /// Encrypts something that is stored elsewhere, and that should last no longer than the task's content.
    pub fn seal(&self, note: &[u8]) -> Result<Vec<u8>> {
        self.snapshot.head.encrypt(NOTE, &[], note)
    }

    /// What [`Dossier::seal`] encrypted.
    pub fn unseal(&self, sealed: &[u8]) -> Result<Vec<u8>> {
        self.snapshot.head.decrypt(NOTE, &[], sealed)
    }
}
