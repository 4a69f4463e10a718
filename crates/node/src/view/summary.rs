//! A task as commands, pages and tools show it.

use std::io::Write;

use jiff::Timestamp;
use proxenos_proto::Result;
use proxenos_proto::bytes::Id;
use proxenos_proto::identity::AgentId;
use proxenos_proto::merkle::Hash;
use proxenos_proto::money::Usd;
use proxenos_proto::name::{Name, RunId};
use proxenos_proto::wire::{Code, Effect, Entry, FileRef, Part, Role, State};
use serde::Serialize;

use super::Dossier;
use crate::machine::{Delivery, ReceiptCheck, Side};
use crate::tables::tasks::Snapshot;

/// A task, as commands print it.
#[derive(Debug, Clone, Serialize)]
pub struct TaskView {
    /// Its id, the same on both sides.
    pub id: Id,
    /// Our side.
    pub role: Role,
    /// The other side.
    pub peer: AgentId,
    /// What the operator calls it.
    pub peer_name: Option<Name>,
    /// The skill that was asked for.
    pub skill: Option<String>,
    /// The conversation that it belongs to.
    pub context_id: String,
    /// Where it is.
    pub state: State,
    /// What came of it, once it has ended.
    pub effect: Option<Effect>,
    /// Whether that is proven.
    pub receipt: ReceiptCheck,
    /// How far our latest message has come.
    pub delivery: Delivery,
    /// Why it is in that state.
    pub reason: Option<Code>,
    /// The text of the request.
    pub request: Option<String>,
    /// What the peer said last, if it waits for our answer.
    pub message: Option<String>,
    /// The text of the result.
    pub result: Option<String>,
    /// The files that the peer sent.
    pub files: Vec<FileView>,
    /// What the provider asks for it.
    pub price_usd: Option<Usd>,
    /// The approval that its price waits for.
    pub approval: Option<String>,
    /// What was paid for it.
    pub paid_usd: Usd,
    /// The numbers of our messages that the provider's receipt does not cover.
    pub unseen: Vec<u32>,
    /// Whether we have asked the provider to stop.
    pub cancel_requested: bool,
    /// The run that did the work, on the provider's side.
    pub run: Option<RunId>,
    /// Why that failed. The requester is not told.
    pub trouble: Option<String>,
    /// Whether the content is left out, for its size.
    pub truncated: bool,
    /// When it began.
    pub created: Timestamp,
    /// When something was last said.
    pub updated: Timestamp,
}

/// A file of a task.
#[derive(Debug, Clone, Serialize)]
pub struct FileView {
    /// What its sender calls it.
    pub name: String,
    /// Its length.
    pub size: u64,
    /// Its hash.
    pub sha256: Hash,
    /// Where a command has saved it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub path: Option<String>,
    #[serde(skip)]
    pub(super) file: FileRef,
}

impl Dossier {
    /// Its summary.
    pub fn view(&self) -> TaskView {
        let Snapshot { head, task } = &self.snapshot;
        let requester = if let Side::Requester(requester) = &task.side { Some(requester) } else { None };
        let theirs = if requester.is_some() { &self.answered } else { &self.asked };
        let said = |entry: &Entry| text(entry.body.message.iter().flat_map(|message| &message.parts));
        let is_asked = task.is_settled() && !task.facts.state.is_final();
        let last_word = self.answered.last().filter(|entry| entry.body.state.is_some_and(State::is_final));
        let covered =
            requester.filter(|_| task.facts.receipt == ReceiptCheck::Verified).map(|side| side.covered);
        TaskView {
            id: head.id,
            role: head.role,
            peer: head.peer,
            peer_name: self.peer_name.clone(),
            skill: head.skill.clone(),
            context_id: head.context.clone(),
            state: task.state(),
            effect: task.facts.effect.filter(|_| task.state().is_final()),
            receipt: task.facts.receipt,
            delivery: task.delivery(),
            reason: task.facts.reason.clone(),
            request: self.asked.first().and_then(said),
            message: theirs
                .iter()
                .rev()
                .find(|entry| entry.body.message.is_some())
                .filter(|_| is_asked)
                .and_then(said),
            result: text(self.assemble(continue_text).iter().flat_map(|artifact| &artifact.parts))
                .or_else(|| said(last_word?)),
            files: theirs.iter().flat_map(|entry| entry.body.parts()).filter_map(FileView::of).collect(),
            price_usd: task.bill().map(|(price, _)| price),
            approval: task.unpaid().map(|(_, approval)| approval.into()),
            paid_usd: task.bill().map_or(Usd::ZERO, |(_, paid)| paid),
            unseen: covered.into_iter().flat_map(|covered| covered + 1..=task.exchange.written).collect(),
            cancel_requested: requester.is_some_and(|side| side.has_canceled),
            run: self.papers.sandbox.map(|sandbox| sandbox.run),
            trouble: self.papers.trouble.clone(),
            truncated: self.asked.is_empty(),
            created: head.created,
            updated: task.updated,
        }
    }

    /// Decrypts one of its files into `out`. After an error, what was written must not be used.
    pub fn copy_file(&self, file: &FileView, out: impl Write, progress: impl FnMut(u64)) -> Result<()> {
        self.agent.files.blob(&self.snapshot.head, &file.file).copy_to(out, progress)
    }
}

impl FileView {
    fn of(part: &Part) -> Option<FileView> {
        let (file, name) = (part.file.clone()?, part.filename.clone().unwrap_or_default());
        Some(FileView { name, size: file.size, sha256: file.sha256, path: None, file })
    }
}

/// Appends `chunk` for a reader: streamed text goes on where it left off, which may be within a word.
fn continue_text(parts: &mut Vec<Part>, chunk: &[Part]) {
    match (parts.last_mut().and_then(|last| last.text.as_mut()), chunk) {
        (Some(text), [Part { text: Some(more), .. }, rest @ ..]) => {
            text.push_str(more);
            parts.extend_from_slice(rest);
        }
        _ => parts.extend_from_slice(chunk),
    }
}

/// The text of `parts`, with a line break between two that have none.
pub(crate) fn text<'a>(parts: impl Iterator<Item = &'a Part>) -> Option<String> {
    parts.filter_map(Part::as_text).fold(None, |text: Option<String>, piece| match text {
        Some(text) if text.is_empty() || text.ends_with('\n') => Some(text + piece),
        Some(text) => Some(text + "\n" + piece),
        None => Some(piece.into()),
    })
}
