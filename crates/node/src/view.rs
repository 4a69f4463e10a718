//! Reading tasks. It needs no node, since both sides keep all that was said.

mod attached;
mod bill;
mod browse;
mod outline;
mod page;

use std::io::Write;

use jiff::Timestamp;
use proxenos_proto::bytes::Id;
use proxenos_proto::identity::AgentId;
use proxenos_proto::merkle::Hash;
use proxenos_proto::money::Usd;
use proxenos_proto::name::{Name, RunId};
use proxenos_proto::signed::Signed;
use proxenos_proto::wire::{Artifact, Code, Effect, Entry, Export, FileRef, Part, Receipt, Role, State};
use proxenos_proto::{Reason, Result};
use proxenos_store::rusqlite::Connection;
use serde::Serialize;

pub use self::bill::Decider;
pub use self::outline::Outline;
use crate::machine::{Delivery, Errand, ReceiptCheck, Side, Task};
use crate::tables::papers::{self, Papers};
use crate::tables::tasks::{self, Head, Snapshot};
use crate::tables::{entries, one};
use crate::{Agent, peers, pins};

/// A list leaves out the content of a task that is larger than this.
const LISTED_BYTES: u64 = 64 << 10;
const PAGE: u32 = 64;

/// All that is stored of one task.
#[derive(Clone)]
pub struct Dossier {
    /// The requester's entries.
    pub asked: Vec<Entry>,
    /// The provider's.
    pub answered: Vec<Entry>,
    snapshot: Snapshot,
    papers: Papers,
    peer_name: Option<Name>,
    agent: Agent,
}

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
    file: FileRef,
}

impl Agent {
    /// The one task whose id starts with `prefix`, or for `last` the newest.
    pub fn task(&self, prefix: &str) -> Result<Dossier> {
        self.store.read(|sql| Dossier::whole(sql, self, tasks::find(sql, self, prefix)?))
    }

    /// The task that the approval `id` is about, without its content if that is over `most_bytes`.
    pub fn task_held_by(&self, id: &str, most_bytes: u64) -> Result<Option<Dossier>> {
        let select = "SELECT id FROM tasks INDEXED BY active_tasks
            WHERE identity = ?1 AND (stage = 'held' AND approval = ?2 OR stage = 'unpaid' AND machine ->> '$.side.requester.purchase.asked[1]' = ?2)";
        let task: Option<String> =
            self.store.read(|sql| one(sql, select, [self.name(), id], |row| row.get(0)))?;
        task.map(|task| self.task_within(&task, None, most_bytes)).transpose()
    }

    /// The latest `limit` tasks that came before `head` in its conversation, the oldest first. A conversation
    /// belongs to one peer and one skill, whatever another calls its own.
    pub(crate) fn conversation(&self, head: &Head, limit: u32) -> Result<Vec<Dossier>> {
        self.store.read(|sql| {
            tasks::conversation(sql, self, head, limit)?
                .into_iter()
                .map(|task| Dossier::brief(sql, self, task))
                .collect()
        })
    }

    /// Shows `visit` the newest tasks, at most `limit`. Returns whether there are more.
    pub fn list_tasks(&self, limit: u64, mut visit: impl FnMut(TaskView) -> Result<()>) -> Result<bool> {
        let (mut before, mut left) = (i64::MAX, limit);
        loop {
            let page = self.store.read(|sql| tasks::newest(sql, self, before, PAGE))?;
            if page.is_empty() {
                return Ok(false);
            }
            for snapshot in page {
                let Some(fewer) = left.checked_sub(1) else { return Ok(true) };
                (before, left) = (snapshot.head.number, fewer);
                visit(self.store.read(|sql| Dossier::brief(sql, self, snapshot))?.view())?;
            }
        }
    }
}

impl Dossier {
    pub(crate) fn whole(sql: &Connection, agent: &Agent, snapshot: Snapshot) -> Result<Dossier> {
        let task = snapshot.task.clone();
        let mut dossier = Dossier::without_content(sql, agent, snapshot)?;
        dossier.read_entries(sql, &task).map(|()| dossier)
    }

    /// Without its content, if that is large.
    pub(crate) fn brief(sql: &Connection, agent: &Agent, snapshot: Snapshot) -> Result<Dossier> {
        Dossier::within(sql, agent, snapshot, LISTED_BYTES)
    }

    fn within(sql: &Connection, agent: &Agent, snapshot: Snapshot, most_bytes: u64) -> Result<Dossier> {
        let read = if entries::bytes(sql, &snapshot.head)? <= most_bytes {
            Dossier::whole
        } else {
            Dossier::without_content
        };
        read(sql, agent, snapshot)
    }

    pub(crate) fn receipt(&self) -> Option<&Signed<Receipt>> {
        self.papers.receipt.as_ref()
    }

    pub(crate) fn version(&self) -> u64 {
        self.snapshot.task.version
    }

    pub(crate) fn advance(&mut self, sql: &Connection, task: Task) -> Result<()> {
        self.read_entries(sql, &task)?;
        if task.bill().is_some() && task.facts.state.is_final() {
            self.papers = papers::read(sql, &self.snapshot.head)?;
        }
        self.snapshot.task = task;
        Ok(())
    }

    fn without_content(sql: &Connection, agent: &Agent, snapshot: Snapshot) -> Result<Dossier> {
        Ok(Dossier {
            asked: Vec::new(),
            answered: Vec::new(),
            papers: papers::read(sql, &snapshot.head)?,
            peer_name: peers::get(sql, agent, snapshot.head.peer)?.name,
            agent: agent.clone(),
            snapshot,
        })
    }

    fn read_entries(&mut self, sql: &Connection, task: &Task) -> Result<()> {
        let head = &self.snapshot.head;
        for (by, log) in [(Role::Requester, &mut self.asked), (Role::Provider, &mut self.answered)] {
            let count = if by == head.role { task.exchange.written } else { task.exchange.read };
            for entry in entries::read(sql, head, by, log.len() as u32 + 1..=count) {
                log.push(entry?);
            }
        }
        Ok(())
    }

    /// How many of the peer's entries have all of their files here.
    pub fn entries_with_files(&self) -> u32 {
        let exchange = &self.snapshot.task.exchange;
        exchange.to_fetch().map_or(exchange.read, |waiting| waiting.start() - 1)
    }

    /// Decrypts a file that one of its entries names. Ours of more than a chunk are gone once it is over.
    pub fn copy(&self, file: &FileRef, out: impl Write) -> Result<()> {
        self.agent.files.blob(&self.snapshot.head, file).copy_to(out, |_| {})
    }

    /// Whether it has ended or waits for us, with all of its files here.
    pub fn is_settled(&self) -> bool {
        self.snapshot.task.is_settled()
    }

    /// Until when its price may be in escrow, while that is not known to be over.
    pub fn escrow_ends(&self) -> Option<Timestamp> {
        if let Some(Errand::Inquire(payment)) = self.snapshot.task.errand() {
            Some(payment.terms.expires)
        } else {
            None
        }
    }

    /// Whether files that the peer sent could not be had.
    pub fn has_lost_files(&self) -> bool {
        matches!(&self.snapshot.task.side, Side::Requester(requester) if requester.has_lost_files)
    }

    /// The result: each artifact as its latest entries left it.
    pub fn artifacts(&self) -> Vec<Artifact> {
        self.assemble(Vec::extend_from_slice)
    }

    fn assemble(&self, append: fn(&mut Vec<Part>, &[Part])) -> Vec<Artifact> {
        let mut artifacts: Vec<Artifact> = Vec::new();
        let mut places = std::collections::HashMap::new();
        for body in self.answers().iter().map(|entry| &entry.body) {
            for new in &body.artifacts {
                let place = *places.entry(&new.artifact_id).or_insert(artifacts.len());
                match artifacts.get_mut(place) {
                    Some(old) if body.append => {
                        append(&mut old.parts, &new.parts);
                        if new.metadata.is_some() {
                            old.metadata = proxenos_a2a::metadata::merged([&old.metadata, &new.metadata]);
                        }
                    }
                    Some(old) => *old = new.clone(),
                    None => artifacts.push(new.clone()),
                }
            }
        }
        artifacts
    }

    /// When its content will be erased, if it has ended.
    pub fn expires(&self) -> Result<Option<Timestamp>> {
        self.agent.store.read(|sql| self.agent.expiry(sql, self.snapshot.head.number))
    }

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

    /// Its receipt, for anyone to check. Without the content, that proves all but what was said.
    pub fn export(&self, with_content: bool) -> Result<Export> {
        let (agent, Snapshot { head, task }) = (&self.agent, &self.snapshot);
        let missing = || {
            let error = Reason::ReceiptInvalid.error(format!(
                "task {} is {}, and has no receipt",
                head.id,
                task.state()
            ));
            error.hint("A receipt comes when a task that the provider took has ended.")
        };
        let provider = match head.role {
            Role::Requester => {
                agent.store.read(|sql| pins::history(sql, agent, head.peer))?.ok_or_else(missing)?
            }
            Role::Provider => agent.history()?,
        };
        let (asked, answered) =
            if with_content { (&self.asked[..], &self.answered[..]) } else { Default::default() };
        let receipt = self.papers.receipt.clone().ok_or_else(missing)?;
        let proof =
            if head.role == Role::Provider { agent.prove(&receipt) } else { self.papers.proof.clone() };
        Ok(Export::new(receipt, &provider, asked, answered)?
            .with_proof(proof)
            .settled(self.papers.settlement.clone()))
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
