//! A task's two logs and its facts, as A2A shows them.

use bytes::Bytes;
use proxenos_a2a::metadata::{self, Metadata};
use proxenos_a2a::{Artifact, ArtifactUpdate, Event, Message, Part, Role, Status, StatusUpdate, Task};
use proxenos_node::{Dossier, Outline};
use proxenos_proto::wire::{self, Entry, FileRef, Kind};
use proxenos_proto::{Reason, Result};
use serde_json::json;
use serde_json::value::to_raw_value;

use super::room::{MAX_INLINE, Room, SMALL};
use super::x402;

/// How much of a task to show.
#[derive(Debug, Clone, Copy)]
pub struct Extent {
    /// The most messages, counted from the latest.
    pub history: Option<usize>,
    pub has_artifacts: bool,
}

/// One event that a task's log gives rise to.
#[derive(Debug, Clone, Copy)]
pub enum Piece {
    /// An entry of the provider's, and one of its artifacts.
    Artifact(usize, usize),
    /// Such an entry's status.
    Status(usize),
    /// The task has ended or its price waits, and no entry that is still to be told says so.
    Present,
}

/// Shows one task.
pub struct Renderer<'a> {
    dossier: &'a Dossier,
    outline: Outline<'a>,
    /// How many more bytes of files the answer takes.
    allowance: &'a mut u64,
}

impl Room {
    /// Has `write` make an answer that shows all of the task.
    pub async fn show(
        &self,
        dossier: &Dossier,
        write: impl FnOnce(Renderer) -> Vec<u8> + Send + 'static,
    ) -> Result<Bytes> {
        self.render(dossier, size(dossier.asked.iter().chain(dossier.answers())), write).await
    }

    /// Has `write` make an answer of one event.
    pub async fn tell(
        &self,
        dossier: &Dossier,
        piece: Piece,
        write: impl FnOnce(Event) -> Vec<u8> + Send + 'static,
    ) -> Result<Bytes> {
        let entry = match piece {
            Piece::Artifact(index, _) | Piece::Status(index) => dossier.answers().get(index),
            Piece::Present => dossier.answers().last(),
        };
        self.render(dossier, size(entry), move |renderer| write(renderer.event(piece))).await
    }

    async fn render(
        &self,
        dossier: &Dossier,
        size: u64,
        write: impl FnOnce(Renderer) -> Vec<u8> + Send + 'static,
    ) -> Result<Bytes> {
        let write = |dossier: &Dossier| write(Renderer::new(dossier, &mut { MAX_INLINE }));
        if size <= SMALL as u64 {
            return Ok(write(dossier).into());
        }
        let dossier = dossier.clone();
        self.write(size, move || write(&dossier)).await
    }
}

/// About how large an answer is that shows `entries`.
pub fn size<'a>(entries: impl IntoIterator<Item = &'a Entry>) -> u64 {
    let (text, files) = entries.into_iter().fold((0, 0), |(text, files), entry| {
        (text + entry.text().len() as u64, files + entry.body.file_bytes())
    });
    text + files.min(MAX_INLINE) * 4 / 3
}

impl<'a> Renderer<'a> {
    pub fn new(dossier: &'a Dossier, allowance: &'a mut u64) -> Renderer<'a> {
        Renderer { dossier, outline: dossier.outline(), allowance }
    }

    pub fn task(mut self, extent: Extent) -> Task {
        let dossier = self.dossier;
        // First, since the result has the best claim to the allowance.
        let artifacts = if extent.has_artifacts { dossier.artifacts() } else { Vec::new() };
        let artifacts = artifacts.iter().map(|artifact| self.artifact(artifact)).collect();
        let current = self.current();
        let status = self.present();
        let past = conversation(dossier, current);
        let skipped = extent.history.map_or(0, |length| past.len().saturating_sub(length));
        let history = past[skipped..].iter().filter_map(|&(entry, role)| self.message(entry, role)).collect();
        let statuses = dossier.answers().iter().filter(|entry| entry.body.kind == Kind::Status);
        let theirs = metadata::merged(statuses.map(|entry| &entry.body.metadata));
        let (id, context_id) = self.names();
        Task { id, context_id, status, artifacts, history, metadata: self.with_facts(&theirs) }
    }

    fn event(mut self, piece: Piece) -> Event {
        let ((task_id, context_id), answers) = (self.names(), self.dossier.answers());
        let (entry, status) = match piece {
            Piece::Artifact(index, place) => {
                let body = &answers[index].body;
                return Event::ArtifactUpdate(ArtifactUpdate {
                    task_id,
                    context_id,
                    artifact: self.artifact(&body.artifacts[place]),
                    append: body.append,
                    // What comes with a status is whole.
                    last_chunk: body.last_chunk || body.kind == Kind::Status,
                    metadata: metadata::foreign(&body.metadata).filter(|_| body.kind == Kind::Artifact),
                });
            }
            Piece::Status(index) => (Some(&answers[index]), self.status(Some(&answers[index]))),
            Piece::Present => (self.current(), self.present()),
        };
        let theirs = entry.and_then(|entry| entry.body.metadata.clone());
        // The facts are of the present, and would be false beside an earlier status.
        let is_present = entry.map(|entry| entry.seq) == self.current().map(|entry| entry.seq);
        let metadata =
            if is_present || entry.is_none() { self.with_facts(&theirs) } else { metadata::foreign(&theirs) };
        Event::StatusUpdate(StatusUpdate { task_id, context_id, status, metadata })
    }

    /// The provider's latest status, unless the task has moved on since without a word from it.
    fn current(&self) -> Option<&'a Entry> {
        let latest = self.dossier.answers().iter().rev().find(|entry| x402::is_status(entry));
        latest
            .filter(|entry| entry.body.state == Some(self.outline.state) && self.dossier.decider().is_none())
    }

    /// The status as it is now, with our own word on the payment.
    fn present(&mut self) -> Status {
        let mut status = self.status(self.current());
        if let Some((note, (price, _))) = self.dossier.payment().zip(self.outline.bill) {
            let words =
                || self.remark(note.status.as_str(), x402::words(note.status, price, self.dossier.decider()));
            let message = status.message.get_or_insert_with(words);
            message.metadata = metadata::merged([&message.metadata, &x402::metadata_of(&note)]);
        }
        status
    }

    fn status(&mut self, entry: Option<&Entry>) -> Status {
        let state = entry.and_then(|entry| entry.body.state).unwrap_or(self.outline.state);
        let said = entry.and_then(|entry| self.message(entry, Role::Agent));
        let message = said.or_else(|| self.explanation().filter(|_| state.is_final()));
        Status { state, message, timestamp: Some(self.outline.updated) }
    }

    /// The reason in words, for a client that knows nothing of our metadata.
    fn explanation(&self) -> Option<Message> {
        let reason = self.outline.reason?.known()?;
        let text = format!("{} {} [{reason}]", reason.sentence(), reason.requesters_next_step());
        Some(self.remark("reason", text))
    }

    /// A message of our own.
    fn remark(&self, name: &str, text: String) -> Message {
        let (task, context) = self.names();
        Message {
            message_id: format!("{task}-{name}"),
            context_id: Some(context),
            task_id: Some(task),
            role: Role::Agent,
            parts: vec![Part { text: Some(text), ..Part::default() }],
            ..Message::default()
        }
    }

    fn with_facts(&self, theirs: &Metadata) -> Metadata {
        let Outline { state, effect, receipt, delivery, reason, peer, skill, cancel_requested, .. } =
            self.outline;
        // What is not known is `null`, so that it replaces what a client has merged from earlier updates.
        let mut facts = json!({
            "proxenos.state": state,
            "proxenos.effect": effect,
            "proxenos.receipt": receipt,
            "proxenos.delivery": delivery,
            "proxenos.reason": reason,
            "proxenos.peer": peer,
            "proxenos.skill": skill,
            "proxenos.cancel_requested": cancel_requested,
        });
        if let Some((price, paid)) = self.outline.bill {
            (facts["proxenos.price_usd"], facts["proxenos.paid_usd"]) = (json!(price), json!(paid));
        }
        if self.dossier.asked.is_empty() {
            facts["proxenos.truncated"] = true.into();
        }
        let facts = to_raw_value(&facts).ok();
        if theirs.is_none() { facts } else { metadata::merged([&metadata::foreign(theirs), &facts]) }
    }

    fn message(&mut self, entry: &Entry, role: Role) -> Option<Message> {
        let (stored, (task, context)) = (entry.body.message.as_ref()?, self.names());
        let mut message = Message::from_wire(stored, role, &mut no_bytes).ok()?;
        self.load_files(&stored.parts, &mut message.parts);
        if message.message_id.is_empty() {
            message.message_id =
                format!("{task}-{}{}", if role == Role::User { "q" } else { "a" }, entry.seq);
        }
        if role == Role::User {
            message.metadata.clone_from(&stored.metadata);
        }
        Some(Message { task_id: Some(task), context_id: Some(context), ..message })
    }

    fn artifact(&mut self, stored: &wire::Artifact) -> Artifact {
        let mut artifact = Artifact::from_wire(stored, &mut no_bytes).unwrap_or_default();
        self.load_files(&stored.parts, &mut artifact.parts);
        artifact
    }

    /// A file that cannot be shown becomes a text part that says why, so that the rest can still be read.
    fn load_files(&mut self, stored: &[wire::Part], shown: &mut [Part]) {
        for (file, part) in
            stored.iter().zip(shown).filter_map(|(stored, part)| Some((stored.file.as_ref()?, part)))
        {
            match self.load(file) {
                Ok(bytes) => part.raw = Some(bytes),
                Err(reason) => {
                    let about = json!({ "proxenos.omitted": { "reason": reason, "size": file.size, "sha256": file.sha256 } });
                    *part = Part {
                        text: Some(format!("[a file of {} bytes is left out: {reason}]", file.size)),
                        filename: part.filename.take(),
                        metadata: metadata::merged([&part.metadata, &to_raw_value(&about).ok()]),
                        ..Part::default()
                    };
                }
            }
        }
    }

    fn load(&mut self, file: &FileRef) -> Result<Vec<u8>, Reason> {
        *self.allowance = self.allowance.checked_sub(file.size).ok_or(Reason::FilesTooLarge)?;
        let mut bytes = Vec::with_capacity(file.size as usize);
        self.dossier.copy(file, &mut bytes).map(|()| bytes).map_err(|error| error.reason)
    }

    fn names(&self) -> (String, String) {
        (self.outline.id.to_string(), self.outline.context.into())
    }
}

/// The messages of both sides in the order of their clocks, but for that of the `current` status.
fn conversation<'a>(dossier: &'a Dossier, current: Option<&Entry>) -> Vec<(&'a Entry, Role)> {
    let is_past = |entry: &&Entry| current.is_none_or(|current| current.seq != entry.seq);
    let mut theirs = dossier.answers().iter().filter(is_past).peekable();
    let mut all = Vec::new();
    for ours in &dossier.asked {
        while let Some(earlier) = theirs.next_if(|entry| ours.seq > 1 && entry.time <= ours.time) {
            all.push((earlier, Role::Agent));
        }
        all.push((ours, Role::User));
    }
    all.extend(theirs.map(|entry| (entry, Role::Agent)));
    all.retain(|(entry, _)| entry.body.message.is_some());
    all
}

fn no_bytes(_: &FileRef) -> Result<Vec<u8>> {
    Ok(Vec::new())
}
