//! The keys in the vault that tasks' secrets are stored under.
//!
//! A deleted row may live on in a copy or on the disk, so a task is gone only once its key is. That key is
//! *retired* with the row, its other tasks move to new keys, and then it is erased. A key's number is chosen
//! under the store's write lock and never used again, so no process can wrap under one that it only remembers.

use proxenos_proto::bytes::{Id, Secret};
use proxenos_proto::wire::Day;
use proxenos_proto::{Reason, Result};
use proxenos_store::rusqlite::Connection;
use proxenos_store::{Purpose, Tx, parsed};

use super::{all, one};
use crate::{Agent, random};

const PURPOSE: &str = "stored-secret";
const MOVED_AT_ONCE: u32 = 1024;

/// The key for the tasks that begin on `day`.
pub fn key_for(tx: &Tx, agent: &Agent, Day(day): Day) -> Result<u32> {
    let select = "SELECT current FROM task_keys WHERE identity = ? AND day = ?";
    if let Some(key) = one(tx.sql(), select, (agent.name(), day), |row| row.get(0))? {
        return Ok(key);
    }
    let key = new_key(tx, agent)?;
    tx.execute("UPDATE task_keys SET current = ?, day = ? WHERE identity = ?", (key, day, agent.name()))?;
    Ok(key)
}

pub fn wrap(agent: &Agent, key: u32, task: Id, plain: &[u8]) -> Result<Vec<u8>> {
    Ok(agent.vault.ensure(Purpose::Tasks, key..=key)?[0].encrypt(PURPOSE, &task.0, random()?, plain))
}

pub fn unwrap(agent: &Agent, key: u32, task: Id, wrapped: &[u8]) -> Result<Vec<u8>> {
    let open = |key: Secret| key.decrypt(PURPOSE, &task.0, wrapped);
    let lost = || Reason::KeyUnusable.error(format!("the key for task {task} is missing or damaged"));
    agent.vault.get(Purpose::Tasks, Day(key))?.and_then(open).ok_or_else(lost)
}

/// Has `key` erased soon. No task is wrapped under it from now on.
pub fn retire(tx: &Tx, agent: &Agent, key: u32) -> Result<()> {
    tx.execute("UPDATE task_keys SET day = NULL WHERE identity = ? AND current = ?", (agent.name(), key))?;
    tx.execute("INSERT OR IGNORE INTO retired_keys VALUES (?, ?)", (agent.name(), key)).map(drop)
}

pub fn retired(sql: &Connection, agent: &Agent) -> Result<Vec<u32>> {
    all(sql, "SELECT key FROM retired_keys WHERE identity = ?", [agent.name()], |row| row.get(0))
}

/// Moves some tasks off a retired key, and returns how many. They get a key of their own, since sharing
/// today's would have all of today's tasks move when the first of these expires.
pub fn vacate(tx: &Tx, agent: &Agent, old: u32) -> Result<usize> {
    let select = "SELECT number, id, secret FROM tasks WHERE identity = ? AND wrapping = ? LIMIT ?";
    let tasks: Vec<(i64, Id, Vec<u8>)> = all(tx.sql(), select, (agent.name(), old, MOVED_AT_ONCE), |row| {
        Ok((row.get(0)?, parsed(row, 1)?, row.get(2)?))
    })?;
    if tasks.is_empty() {
        return Ok(0);
    }
    let new = new_key(tx, agent)?;
    for (number, id, wrapped) in &tasks {
        let wrapped = wrap(agent, new, *id, &unwrap(agent, old, *id, wrapped)?)?;
        tx.execute("UPDATE tasks SET wrapping = ?, secret = ? WHERE number = ?", (new, wrapped, number))?;
    }
    Ok(tasks.len())
}

/// Notes that a retired key has been erased. False if that was known.
pub fn forget(tx: &Tx, agent: &Agent, key: u32) -> Result<bool> {
    Ok(tx.execute("DELETE FROM retired_keys WHERE identity = ? AND key = ?", (agent.name(), key))? > 0)
}

fn new_key(tx: &Tx, agent: &Agent) -> Result<u32> {
    let next = "INSERT INTO task_keys (identity, last) VALUES (?, 1)
        ON CONFLICT DO UPDATE SET last = last + 1 RETURNING last";
    Ok(one(tx.sql(), next, [agent.name()], |row| row.get(0))?.ok_or(Reason::StoreUnavailable)?)
}
