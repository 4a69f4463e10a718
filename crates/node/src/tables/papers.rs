//! What a task gathers besides its entries, encrypted under its secret.

use std::collections::HashMap;

use proxenos_proto::Result;
use proxenos_proto::identity::AgentId;
use proxenos_proto::merkle::Hash;
use proxenos_proto::payment::Settlement;
use proxenos_proto::signed::Signed;
use proxenos_proto::wire::{Precedence, Receipt, Sandboxed, SealingKey};
use proxenos_store::Tx;
use proxenos_store::rusqlite::Connection;
use serde::{Deserialize, Serialize};

use super::tasks::Head;
use super::{from_json, one, to_json};
use crate::Purse;

const PURPOSE: &str = "stored-papers";

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct Papers {
    /// The hub or listener through which the peer was last heard, or written to.
    pub hub: Option<AgentId>,
    /// How often its files were sent again.
    pub restocks: u32,
    /// The peer's key for this task.
    pub peer_key: Option<SealingKey>,
    pub receipt: Option<Signed<Receipt>>,
    /// That the receipt is older than a change of the provider's key.
    pub proof: Option<Precedence>,
    /// The latest run that worked on it.
    pub sandbox: Option<Sandboxed>,
    /// Why the work failed, for our operator alone.
    pub trouble: Option<String>,
    pub remote: Option<Remote>,
    /// The limits of whoever sent it.
    pub purse: Option<Purse>,
    /// The hub's last word on its payment.
    pub settlement: Option<Settlement>,
}

/// The task that a skill's A2A agent has made of ours.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct Remote {
    /// The agent's name for it.
    pub task: String,
    /// The agent's name for its conversation.
    pub context: String,
    /// Whether it may still work, or wait.
    pub is_open: bool,
    /// The requester's latest message that the agent has answered by asking for more.
    pub answered: u32,
    /// The artifacts that were passed on, by id, each with its hash unless it came in chunks.
    pub artifacts: HashMap<String, Option<Hash>>,
    /// The size of what was passed on: its files, and the rest.
    pub file_bytes: u64,
    pub log_bytes: u64,
}

pub fn read(sql: &Connection, head: &Head) -> Result<Papers> {
    let select = "SELECT sealed FROM task_papers WHERE task = ?";
    let Some(sealed) = one(sql, select, [head.number], |row| row.get::<_, Vec<u8>>(0))? else {
        return Ok(Papers::default());
    };
    from_json(head.decrypt(PURPOSE, &[], &sealed)?)
}

pub fn write(tx: &Tx, head: &Head, papers: &Papers) -> Result<()> {
    let sealed = head.encrypt(PURPOSE, &[], to_json(papers)?.as_bytes())?;
    tx.execute("INSERT OR REPLACE INTO task_papers VALUES (?, ?)", (head.number, sealed)).map(drop)
}

pub fn amend(tx: &Tx, head: &Head, change: impl FnOnce(&mut Papers)) -> Result<()> {
    let mut papers = read(tx.sql(), head)?;
    change(&mut papers);
    write(tx, head, &papers)
}
