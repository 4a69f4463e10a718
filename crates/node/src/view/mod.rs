//! Reading tasks. It needs no node, since both sides keep all that was said.

mod attached;
mod bill;
mod browse;
mod outline;
mod page;
mod summary;

use std::collections::HashMap;
use std::io::Write;

use jiff::Timestamp;
use proxenos_proto::name::Name;
use proxenos_proto::signed::Signed;
use proxenos_proto::wire::{Artifact, Entry, Export, FileRef, Part, Receipt, Role};
use proxenos_proto::{Reason, Result};
use proxenos_store::rusqlite::Connection;

pub use self::bill::Decider;
pub use self::outline::Outline;
pub(crate) use self::summary::text;
pub use self::summary::{FileView, TaskView};
use crate::machine::{Errand, Side, Task};
use crate::tables::entries;
use crate::tables::papers::{self, Papers};
use crate::tables::tasks::Snapshot;
use crate::{Agent, peers, pins};

/// A list leaves out the content of a task that is larger than this.
const LISTED_BYTES: u64 = 64 << 10;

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
        let mut places = HashMap::new();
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
