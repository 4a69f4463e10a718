//! One row for each side of a task that is ours.

use std::sync::{Arc, OnceLock};

use jiff::Timestamp;
use proxenos_proto::bytes::{Id, Secret};
use proxenos_proto::identity::AgentId;
use proxenos_proto::merkle::Hash;
use proxenos_proto::name::RunId;
use proxenos_proto::wire::{Day, ExpandedKey, OpeningKey, Role};
use proxenos_proto::{Reason, Result};
use proxenos_store::rusqlite::{self, Connection, Params, Row, params};
use proxenos_store::{Purpose, Tx, parsed};

use super::{all, expiry, from_json, one, to_json, wrapping};
use crate::machine::{Caller, Load, Phase, Task};
use crate::{Agent, Filter, random};

const SELECT: &str = "SELECT number, id, role, peer, skill, wrapping, created, is_stranger, approval, secret, machine, run FROM tasks";

/// An agent is shown no request that a skill answers, or that was never approved: any stranger can write those.
pub const FOR_AGENTS: &str =
    "(role = 'requester' OR skill IS NULL AND machine ->> '$.side.provider.turns' > 0)";

/// What never changes about a task.
#[derive(Debug, Clone)]
pub struct Head {
    /// Its row. It is 0 until the task is stored.
    pub number: i64,
    pub id: Id,
    pub role: Role,
    pub peer: AgentId,
    /// For the provider, the skill that answers. For the requester, the one that it named.
    pub skill: Option<String>,
    pub context: String,
    pub created: Timestamp,
    /// Whether it counts against the limits on strangers.
    pub is_stranger: bool,
    /// The question that holds it.
    pub approval: Option<String>,
    /// The run that sent it.
    pub run: Option<RunId>,
    /// Its content is stored under this, and our key for its letters comes from it.
    pub secret: Secret,
    expanded_key: OnceLock<ExpandedKey>,
}

/// A task as it was at one moment.
#[derive(Debug, Clone)]
pub struct Snapshot {
    pub head: Arc<Head>,
    pub task: Task,
}

impl Head {
    /// A task with no skill, in a conversation of its own unless `context` names one.
    pub fn new(
        id: Id,
        role: Role,
        peer: AgentId,
        context: Option<String>,
        created: Timestamp,
    ) -> Result<Head> {
        let (context, secret) = (context.unwrap_or_else(|| id.to_string()), random()?.into());
        Ok(Head {
            number: 0,
            id,
            role,
            peer,
            skill: None,
            context,
            created,
            is_stranger: false,
            approval: None,
            run: None,
            secret,
            expanded_key: OnceLock::new(),
        })
    }

    /// Our key for its letters.
    pub fn key(&self) -> &ExpandedKey {
        self.expanded_key.get_or_init(|| self.opening_key().expand())
    }

    /// What envelopes call that key.
    pub fn key_id(&self) -> Id {
        self.opening_key().id()
    }

    fn opening_key(&self) -> OpeningKey {
        OpeningKey(self.secret.derive("task-key", &[]))
    }

    /// Encrypts something of the task's that is stored, so that it lasts no longer than the task's secret.
    pub fn encrypt(&self, purpose: &str, context: &[u8], plain: &[u8]) -> Result<Vec<u8>> {
        Ok(self.secret.encrypt(purpose, context, random()?, plain))
    }

    pub fn decrypt(&self, purpose: &str, context: &[u8], sealed: &[u8]) -> Result<Vec<u8>> {
        let damaged = || Reason::StoreUnavailable.error(format!("task {} is damaged", self.id));
        self.secret.decrypt(purpose, context, sealed).ok_or_else(damaged)
    }
}

pub fn insert(
    tx: &Tx,
    agent: &Agent,
    mut head: Head,
    task: Task,
    request_key: Option<Hash>,
) -> Result<Snapshot> {
    let key = wrapping::key_for(tx, agent, Day::of(head.created))?;
    let wrapped =
        wrapping::wrap(agent, key, head.id, &[&head.secret.0[..], head.context.as_bytes()].concat())?;
    tx.execute(
        "INSERT INTO tasks VALUES (NULL, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, NULL, ?, ?, ?, ?, ?, NULL, NULL)",
        params![
            agent.name(),
            head.id.to_string(),
            head.role.as_str(),
            head.peer.to_string(),
            head.skill,
            blind(agent, &head.context)?,
            head.created.as_microsecond(),
            head.is_stranger,
            head.approval,
            request_key.map(|key| key.0),
            head.key_id().0,
            wrapped,
            head.run.map(|run| run.to_string()),
            task.state().as_str(),
            task.updated.as_microsecond(),
            stage(&head, &task),
            to_json(&task)?,
            key,
        ],
    )?;
    head.number = tx.sql().last_insert_rowid();
    Ok(Snapshot { head: head.into(), task })
}

pub fn save(tx: &Tx, Snapshot { head, task }: &Snapshot) -> Result<()> {
    let update = "UPDATE tasks SET state = ?, updated = ?, stage = ?, machine = ? WHERE number = ?";
    tx.execute(
        update,
        (
            task.state().as_str(),
            task.updated.as_microsecond(),
            stage(head, task),
            to_json(task)?,
            head.number,
        ),
    )
    .map(drop)
}

/// The task as it is now.
pub fn reload(sql: &Connection, head: Arc<Head>) -> Result<Snapshot> {
    let json =
        one(sql, "SELECT machine FROM tasks WHERE number = ?", [head.number], |row| row.get::<_, String>(0))?;
    Ok(Snapshot { head, task: from_json(json.ok_or(Reason::TaskNotFound)?)? })
}

pub fn by_id(sql: &Connection, agent: &Agent, id: Id, role: Role) -> Result<Option<Snapshot>> {
    let key = (agent.name(), id.to_string(), role.as_str());
    Ok(select(sql, agent, "WHERE identity = ? AND id = ? AND role = ?", key)?.pop())
}

pub fn by_key_id(sql: &Connection, agent: &Agent, key: Id) -> Result<Option<Snapshot>> {
    Ok(select(sql, agent, "WHERE key_id = ? AND +identity = ?", (key.0, agent.name()))?.pop())
}

pub fn by_request_key(sql: &Connection, agent: &Agent, key: Hash) -> Result<Option<Snapshot>> {
    let tail = "WHERE number IN (SELECT number FROM tasks WHERE identity = ?1 AND request_key = ?2
        UNION ALL SELECT task FROM joined_keys WHERE identity = ?1 AND key = ?2)";
    Ok(select(sql, agent, tail, (agent.name(), key.0))?.pop())
}

/// Makes `key` name this task too.
pub fn add_request_key(tx: &Tx, agent: &Agent, head: &Head, key: Hash) -> Result<()> {
    tx.execute("INSERT INTO joined_keys VALUES (?, ?, ?)", (agent.name(), key.0, head.number)).map(drop)
}

/// The one task whose id starts with `prefix`, or for `last` the newest. Of a task that an agent sent
/// to itself, this is the requester's side.
pub fn find(sql: &Connection, agent: &Agent, prefix: &str) -> Result<Snapshot> {
    let found = match prefix.to_ascii_lowercase().as_str() {
        "" => Vec::new(),
        "last" => match newest(sql, agent, i64::MAX, 1)?.first() {
            Some(last) => return find(sql, agent, &last.head.id.to_string()),
            None => Vec::new(),
        },
        // `g` sorts after every hex digit.
        prefix => select(
            sql,
            agent,
            "WHERE identity = ?1 AND id >= ?2 AND id < ?2 || 'g' ORDER BY id DESC, role DESC LIMIT 3",
            (agent.name(), prefix),
        )?,
    };
    let how_many = match found.first() {
        Some(first) if found.iter().all(|other| other.head.id == first.head.id) => return Ok(first.clone()),
        Some(_) => "more than one",
        None if prefix.is_empty() => "no",
        None => expiry::by_prefix(sql, agent, &prefix.to_ascii_lowercase())?.map_or(Ok("no"), Err)?,
    };
    Err(Reason::TaskNotFound.error(format!("{how_many} task of `{}` matches `{prefix}`", agent.name())))
}

/// The id of the task that waits for this approval, of itself or of its price.
pub fn held_by(sql: &Connection, agent: &Agent, approval: &str) -> Result<Option<String>> {
    let select = "SELECT id FROM tasks INDEXED BY active_tasks
        WHERE identity = ?1 AND (stage = 'held' AND approval = ?2 OR stage = 'unpaid' AND machine ->> '$.side.requester.purchase.asked[1]' = ?2)";
    one(sql, select, [agent.name(), approval], |row| row.get(0))
}

/// Up to `limit` tasks with a number below `before`, the newest first.
pub fn newest(sql: &Connection, agent: &Agent, before: i64, limit: u32) -> Result<Vec<Snapshot>> {
    let tail = "INDEXED BY tasks_in_order WHERE identity = ? AND number < ? ORDER BY number DESC LIMIT ?";
    select(sql, agent, tail, (agent.name(), before, limit))
}

/// The tasks whose request has this digest, and whose caller has had no answer.
pub fn unanswered(sql: &Connection, agent: &Agent, digest: Id) -> Result<Vec<Snapshot>> {
    select(
        sql,
        agent,
        "WHERE unanswered = ? AND +identity = ? ORDER BY number DESC LIMIT 64",
        (digest.0, agent.name()),
    )
}

pub fn set_unanswered(tx: &Tx, number: i64, digest: Option<Id>) -> Result<()> {
    tx.execute("UPDATE tasks SET unanswered = ? WHERE number = ?", (digest.map(|digest| digest.0), number))
        .map(drop)
}

/// The latest `limit` tasks of the same peer, side and conversation that came before `head`, the oldest first.
pub fn conversation(sql: &Connection, agent: &Agent, head: &Head, limit: u32) -> Result<Vec<Snapshot>> {
    let tail = "WHERE number IN (SELECT number FROM tasks WHERE context = ?2 AND context != id
            UNION ALL SELECT number FROM tasks WHERE identity = ?1 AND id = ?2 AND context = id)
        AND +identity = ?1 AND peer = ?3 AND role = ?4 AND skill IS ?7 AND number < ?5
        ORDER BY number DESC LIMIT ?6";
    let key = (
        agent.name(),
        blind(agent, &head.context)?,
        head.peer.to_string(),
        head.role.as_str(),
        head.number,
        limit,
        &head.skill,
    );
    Ok(select(sql, agent, tail, key)?.into_iter().rev().collect())
}

/// A page of the tasks that match, where the next one starts, and how many match in all.
pub fn filtered(
    sql: &Connection,
    agent: &Agent,
    run: Option<RunId>,
    filter: &Filter,
) -> Result<(Vec<Snapshot>, Option<String>, u64)> {
    let matching = format!(
        "WHERE +identity = ?1 AND {FOR_AGENTS} AND {} AND (?3 IS NULL OR role = ?3) AND (?4 IS NULL OR peer = ?4)
            AND (?5 IS NULL OR context = ?5) AND (?6 IS NULL OR state = ?6) AND updated >= ?7",
        if run.is_some() { "run = ?2" } else { "?2 IS NULL" }
    );
    let read_cursor = |cursor: &str| {
        cursor.split_once('.').and_then(|(time, number)| time.parse().ok().zip(number.parse().ok()))
    };
    let (time, number): (i64, i64) = match &filter.cursor {
        None => (i64::MAX, i64::MAX),
        Some(cursor) => {
            read_cursor(cursor).ok_or_else(|| Reason::RequestMalformed.error("that is not a page's token"))?
        }
    };
    let Filter { role, peer, context, state, updated_since, limit, .. } = filter;
    let values = params![
        agent.name(),
        run.map(|run| run.to_string()),
        role.map(Role::as_str),
        peer.map(|peer| peer.to_string()),
        context.as_ref().map(|context| blind(agent, context)).transpose()?,
        state.map(|state| state.as_str()),
        updated_since.map_or(i64::MIN, Timestamp::as_microsecond),
        time,
        number,
        u64::from(*limit) + 1,
    ];
    let total = one(sql, &format!("SELECT count(*) FROM tasks {matching}"), &values[..7], |row| row.get(0))?;
    let tail =
        format!("{matching} AND (updated, number) < (?8, ?9) ORDER BY updated DESC, number DESC LIMIT ?10");
    let mut page = select(sql, agent, &tail, values)?;
    let has_more = page.len() > *limit as usize;
    page.truncate(*limit as usize);
    let next = page
        .last()
        .filter(|_| has_more)
        .map(|last| format!("{}.{}", last.task.updated.as_microsecond(), last.head.number));
    Ok((page, next, total.unwrap_or_default()))
}

pub fn is_for_agents(sql: &Connection, head: &Head) -> Result<bool> {
    let select = format!("SELECT 1 FROM tasks WHERE number = ? AND {FOR_AGENTS}");
    Ok(one(sql, &select, [head.number], |_| Ok(()))?.is_some())
}

/// How many of a run's tasks are not at rest.
pub fn count_of_run(sql: &Connection, agent: &Agent, run: RunId) -> Result<u32> {
    let select = "SELECT count(*) FROM tasks INDEXED BY active_tasks
        WHERE identity = ? AND role = 'requester' AND stage NOT NULL AND run = ?";
    Ok(one(sql, select, (agent.name(), run.to_string()), |row| row.get(0))?.unwrap_or_default())
}

/// The tasks that are not at rest.
pub fn active(sql: &Connection, agent: &Agent) -> Result<Vec<Snapshot>> {
    select(sql, agent, "INDEXED BY active_tasks WHERE identity = ? AND stage NOT NULL", [agent.name()])
}

/// What the open tasks add to the figures that a new one of `peer`, for `skill`, is judged by.
pub fn count_open(
    sql: &Connection,
    agent: &Agent,
    peer: AgentId,
    skill: Option<&str>,
) -> Result<(Caller, Load)> {
    let query =
        "SELECT count(*) FILTER (WHERE peer = ?2), count(*) FILTER (WHERE peer = ?2 AND stage IN ('held', 'shunned')),
            count(*) FILTER (WHERE skill = ?3 AND stage = 'busy'), count(*) FILTER (WHERE stage = 'held'),
            count(*) FILTER (WHERE is_stranger)
        FROM tasks INDEXED BY active_tasks WHERE identity = ?1 AND role = 'provider' AND stage NOT NULL";
    let read = |row: &Row| {
        let caller = Caller { open: row.get(0)?, held: row.get(1)?, ..Caller::default() };
        Ok((
            caller,
            Load {
                in_flight: row.get(2)?,
                held: row.get(3)?,
                strangers_open: row.get(4)?,
                ..Load::default()
            },
        ))
    };
    Ok(one(sql, query, (agent.name(), peer.to_string(), skill), read)?.unwrap_or_default())
}

fn stage(head: &Head, task: &Task) -> Option<&'static str> {
    Some(match task.provider().map(|provider| provider.phase) {
        _ if task.is_at_rest() => return None,
        _ if task.facts.state.is_final() => "ending",
        _ if task.unpaid().is_some() => "unpaid",
        Some(Phase::Held(_)) if head.approval.is_none() => "shunned",
        Some(Phase::Held(_)) => "held",
        Some(Phase::Ready | Phase::Running) => "busy",
        Some(Phase::Idle) | None => "idle",
    })
}

/// What a conversation is looked up by. Its name is content, unless it is an id.
fn blind(agent: &Agent, context: &str) -> Result<String> {
    if context.parse::<Id>().is_ok() {
        return Ok(context.into());
    }
    Ok(format!("#{}", agent.vault.ensure(Purpose::Index, 0..=0)?[0].name("context", context.as_bytes())))
}

fn select(sql: &Connection, agent: &Agent, tail: &str, params: impl Params) -> Result<Vec<Snapshot>> {
    let unwrap = |(mut head, key, wrapped, machine): (Head, u32, Vec<u8>, String)| {
        let plain = wrapping::unwrap(agent, key, head.id, &wrapped)?;
        let (secret, context) = plain.split_first_chunk().ok_or(Reason::KeyUnusable)?;
        (head.secret, head.context) = ((*secret).into(), String::from_utf8_lossy(context).into());
        Ok(Snapshot { head: head.into(), task: from_json(machine)? })
    };
    all(sql, &format!("{SELECT} {tail}"), params, read)?.into_iter().map(unwrap).collect()
}

fn read(row: &Row) -> rusqlite::Result<(Head, u32, Vec<u8>, String)> {
    let head = Head {
        number: row.get(0)?,
        id: parsed(row, 1)?,
        role: parsed(row, 2)?,
        peer: parsed(row, 3)?,
        skill: row.get(4)?,
        context: String::new(),
        created: Timestamp::from_microsecond(row.get(6)?).unwrap_or_default(),
        is_stranger: row.get(7)?,
        approval: row.get(8)?,
        run: row.get_ref(11)?.as_str_or_null()?.map(|_| parsed(row, 11)).transpose()?,
        secret: Secret::default(),
        expanded_key: OnceLock::new(),
    };
    Ok((head, row.get(5)?, row.get(9)?, row.get(10)?))
}
