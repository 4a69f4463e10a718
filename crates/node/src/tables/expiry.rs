//! When tasks ended, and the stubs that those which have expired leave for a while.

use jiff::{SignedDuration, Timestamp};
use proxenos_proto::bytes::Id;
use proxenos_proto::identity::AgentId;
use proxenos_proto::merkle::Hash;
use proxenos_proto::name::RunId;
use proxenos_proto::wire::{Day, SKEW};
use proxenos_proto::{Error, Reason, Result};
use proxenos_store::rusqlite::{Connection, Params};
use proxenos_store::{Purpose, Tx};

use super::tasks::{FOR_AGENTS, Head};
use super::{all, clock, entries, one, wrapping};
use crate::Agent;
use crate::retention::Stamp;

/// What one transaction takes on.
const ROWS_AT_ONCE: u32 = 256;
const BYTES_AT_ONCE: u64 = 8 << 20;

/// Notes that a task has ended. Nothing that a peer says later moves this.
pub fn note_end(tx: &Tx, agent: &Agent, head: &Head) -> Result<()> {
    let (is_dated, ended) = columns(clock::stamp(tx, agent)?);
    let update = "UPDATE tasks SET is_dated = ?, ended = ? WHERE number = ? AND ended IS NULL";
    tx.execute(update, (is_dated, ended, head.number)).map(drop)
}

pub fn end_of(sql: &Connection, task: i64) -> Result<Option<Stamp>> {
    one(sql, "SELECT is_dated, ended FROM tasks WHERE number = ? AND ended NOT NULL", [task], |row| {
        Ok(match row.try_into()? {
            (true, time) => Stamp::Dated(Timestamp::from_microsecond(time).unwrap_or(Timestamp::MAX)),
            (false, passed) => Stamp::Counted(SignedDuration::from_micros(passed)),
        })
    })
}

/// If the clock is believed now, dates some of the tasks that ended while it was not. Returns how many.
pub fn date(tx: &Tx, agent: &Agent) -> Result<usize> {
    let clock = clock::peek(tx.sql(), agent)?;
    if clock.doubt.is_some() {
        return Ok(0);
    }
    let origin = clock.date(Stamp::Counted(SignedDuration::ZERO)).as_microsecond();
    let update = "UPDATE tasks SET is_dated = 1, ended = ended + ? WHERE number IN
        (SELECT number FROM tasks WHERE identity = ? AND is_dated = 0 AND ended NOT NULL LIMIT ?)";
    tx.execute(update, (origin, agent.name(), ROWS_AT_ONCE))
}

/// Replaces some of the tasks that ended before `limit` with stubs, and retires their keys. Returns how many.
pub fn expire(tx: &Tx, agent: &Agent, limit: Stamp) -> Result<usize> {
    let (is_dated, ended) = columns(limit);
    let select = "SELECT number, wrapping, iif(role = 'provider', created, NULL) FROM tasks
        WHERE identity = ? AND is_dated = ? AND ended < ? AND stage IS NULL LIMIT ?";
    let due: Vec<(i64, u32, Option<i64>)> =
        all(tx.sql(), select, (agent.name(), is_dated, ended, ROWS_AT_ONCE), |row| row.try_into())?;
    // Their requests open with the mail keys of their days, which a clock in doubt has not yet let go.
    let received = due.iter().filter_map(|(.., created)| Timestamp::from_microsecond((*created)?).ok()).max();
    if let Some(last) = received {
        agent.vault.erase_before(Purpose::Mail, Day::of(Day::of(last + SKEW).end().min(tx.now())))?;
    }
    let stub = format!(
        "INSERT OR REPLACE INTO expired_tasks SELECT identity, id, role, peer, state, run, {FOR_AGENTS},
            request_key, max(?2, updated), key_id FROM tasks WHERE number = ?1"
    );
    let (mut count, mut bytes) = (0, 0);
    for (task, key, _) in due {
        tx.execute(&stub, (task, tx.now().as_microsecond()))?;
        let webhooks = "DELETE FROM a2a_webhooks
            WHERE (identity, task) = (SELECT identity, id FROM tasks WHERE number = ?)";
        tx.execute(webhooks, [task])?;
        tx.execute("DELETE FROM joined_keys WHERE task = ?", [task])?;
        tx.execute("DELETE FROM task_papers WHERE task = ?", [task])?;
        tx.execute("DELETE FROM tasks WHERE number = ?", [task])?;
        wrapping::retire(tx, agent, key)?;
        (count, bytes) = (count + 1, bytes + entries::delete(tx, task)?);
        if bytes > BYTES_AT_ONCE {
            break;
        }
    }
    Ok(count)
}

/// Some of the directories of files that expired tasks may have left.
pub fn directories(sql: &Connection, agent: &Agent) -> Result<Vec<Id>> {
    let select = "SELECT files FROM expired_tasks WHERE identity = ? AND files NOT NULL LIMIT ?";
    all(sql, select, (agent.name(), ROWS_AT_ONCE), |row| row.get(0).map(Id))
}

pub fn note_removed(tx: &Tx, agent: &Agent, directory: Id) -> Result<()> {
    let update = "UPDATE expired_tasks SET files = NULL WHERE identity = ? AND files = ?";
    tx.execute(update, (agent.name(), directory.0)).map(drop)
}

/// Deletes some of the stubs from before `limit`, and returns how many.
pub fn forget(tx: &Tx, agent: &Agent, limit: Timestamp) -> Result<usize> {
    let delete = "DELETE FROM expired_tasks WHERE rowid IN
        (SELECT rowid FROM expired_tasks WHERE identity = ? AND expired < ? AND files IS NULL LIMIT ?)";
    tx.execute(delete, (agent.name(), limit.as_microsecond(), ROWS_AT_ONCE))
}

/// Whether `peer` has sent us this task before.
pub fn was_taken(sql: &Connection, agent: &Agent, id: Id, peer: AgentId) -> Result<bool> {
    let key = (agent.name(), id.to_string(), peer.to_string());
    Ok(explain(sql, "id = ?2 AND role = 'provider' AND peer = ?3", key)?.is_some())
}

/// The error for an expired task whose id starts with `prefix`.
pub fn by_prefix(sql: &Connection, agent: &Agent, prefix: &str) -> Result<Option<Error>> {
    explain(sql, "id >= ?2 AND id < ?2 || 'g'", (agent.name(), prefix))
}

/// The same for one that a session could see.
pub fn for_session(sql: &Connection, agent: &Agent, id: Id, run: Option<RunId>) -> Result<Option<Error>> {
    let key = (agent.name(), id.to_string(), run.map(|run| run.to_string()));
    explain(sql, "id = ?2 AND is_for_agents AND (?3 IS NULL OR run = ?3)", key)
}

/// The same for one that was sent with `key`.
pub fn by_request_key(sql: &Connection, agent: &Agent, key: Hash) -> Result<Option<Error>> {
    explain(sql, "request_key = ?2", (agent.name(), key.0))
}

fn explain(sql: &Connection, condition: &str, params: impl Params) -> Result<Option<Error>> {
    let select = format!("SELECT id, state FROM expired_tasks WHERE identity = ?1 AND {condition}");
    one(sql, &select, params, |row| {
        let (id, state): (String, String) = row.try_into()?;
        Ok(Reason::ContentExpired.error(format!("task {id} ended as {state}, and its content has expired")))
    })
}

fn columns(stamp: Stamp) -> (bool, i64) {
    match stamp {
        Stamp::Dated(time) => (true, time.as_microsecond()),
        Stamp::Counted(passed) => (false, passed.as_micros().try_into().unwrap_or(i64::MAX)),
    }
}
