//! The agents that the hub knows, and how each stands with it.

use jiff::Timestamp;
use proxenos_proto::history::{History, SignedEvent};
use proxenos_proto::identity::AgentId;
use proxenos_proto::key::DidKey;
use proxenos_proto::{Because, Error, Reason, Result, words};
use serde::Serialize;

use super::federation::{feed, foreigners};
use super::{histories, to_json};
use crate::db::{Json, Tx};

words! {
    /// How an agent stands with a hub.
    pub enum Standing {
        /// It has asked to join, and waits for the operator.
        Pending = "pending",
        /// It may join: it has not yet, or it has left.
        Admitted = "admitted",
        /// It has joined.
        Member = "member",
        /// The operator has shut it out.
        Revoked = "revoked",
    }
}

/// An agent, as its hub's operator sees it.
#[derive(Debug, Clone, PartialEq, Eq, Serialize)]
pub struct AgentInfo {
    /// Its id.
    pub id: AgentId,
    /// What it calls itself. Anyone can choose any name.
    pub name: String,
    /// How it stands.
    pub standing: Standing,
    /// Since when.
    pub since: Timestamp,
    /// The envelopes that wait for it.
    pub envelopes: u64,
    /// Their size.
    pub mail_bytes: u64,
    /// The size of the files that it has uploaded.
    pub file_bytes: u64,
}

/// An agent's row, to change and save.
pub struct Agent {
    pub id: AgentId,
    pub standing: Standing,
    pub since: Timestamp,
    /// When it signed its latest join or leave. An earlier one is a replay.
    pub signed: Timestamp,
    pub name: String,
    key: Option<DidKey>,
    history: Option<Vec<u8>>,
    /// What the hub's totals count for it now.
    counted: (i64, i64),
    /// Whether its history is longer than the stored one.
    has_grown: bool,
}

impl Agent {
    pub fn find(tx: &mut Tx, id: AgentId) -> Result<Option<Agent>> {
        let sql = "SELECT standing, since, signed, name, signer, history FROM agents WHERE id = $1";
        Ok(tx.first(sql, &[&id])?.map(|(standing, since, signed, name, key, history)| {
            let agent =
                Agent { id, standing, since, signed, name, key, history, counted: (0, 0), has_grown: false };
            Agent { counted: agent.weight(), ..agent }
        }))
    }

    /// An agent that the hub does not know is pending, with no history.
    pub fn find_or_new(tx: &mut Tx, id: AgentId, now: Timestamp) -> Result<Agent> {
        Ok(Agent::find(tx, id)?.unwrap_or(Agent {
            id,
            standing: Standing::Pending,
            since: now,
            signed: Timestamp::UNIX_EPOCH,
            name: String::new(),
            key: None,
            history: None,
            counted: (0, 0),
            has_grown: false,
        }))
    }

    pub fn stand(&mut self, standing: Standing, now: Timestamp) {
        if self.standing != standing {
            (self.standing, self.since) = (standing, now);
        }
    }

    pub fn history_size(&self) -> usize {
        self.history.as_ref().map_or(0, Vec::len)
    }

    /// Takes `history` if it extends the stored one, and says whether that changes the key.
    ///
    /// It writes nothing, so its caller can still refuse.
    pub fn extend(&mut self, tx: &mut Tx, history: &History) -> Result<bool> {
        if let Some(stored) = &self.history {
            let stored: Vec<SignedEvent> =
                serde_json::from_slice(stored).because(Reason::StoreUnavailable, "a stored key history")?;
            if !history.events().starts_with(&stored) {
                let message =
                    format!("this key history does not extend the one that the hub has for {}", self.id);
                return Err(Reason::HistoryForked.error(message));
            }
        }
        foreigners::check_current(tx, history)?;
        let events = to_json(history)?;
        self.has_grown |= self.history.as_ref().is_some_and(|stored| *stored != events);
        self.history = Some(events);
        Ok(self.key.replace(history.key()).is_some_and(|old| old != history.key()))
    }

    /// How many bytes saving it adds to the hub's storage.
    pub fn growth(&self) -> u64 {
        (self.weight().1 - self.counted.1).try_into().unwrap_or(0)
    }

    pub fn save(self, tx: &mut Tx) -> Result<()> {
        let (Agent { id, standing, since, signed, name, key, history, counted, has_grown }, weight) =
            (&self, self.weight());
        tx.execute(
            "INSERT INTO agents (id, standing, since, signed, name, signer, history) VALUES ($1, $2, $3, $4, $5, $6, $7)
             ON CONFLICT (id) DO UPDATE SET standing = $2, since = $3, signed = $4, name = $5, signer = $6, history = $7",
            &[id, standing, since, signed, &name.as_bytes(), &key.map(|key| key.to_string()), history],
        )?;
        if *has_grown {
            histories::count_change(tx)?;
        }
        if *standing != Standing::Pending && history.is_some() {
            let number = feed::next_number(tx)?;
            tx.execute("UPDATE agents SET changed = $2 WHERE id = $1", &[id, &number])?;
        }
        tx.execute(
            "UPDATE hub SET members = members + $1, directory_bytes = directory_bytes + $2 WHERE id = 1",
            &[&(weight.0 - counted.0), &(weight.1 - counted.1)],
        )
    }

    /// Its part in the hub's members and bytes. Pending agents have a bound of their own.
    fn weight(&self) -> (i64, i64) {
        let bytes = if self.standing == Standing::Pending { 0 } else { self.history_size() as i64 };
        ((self.standing == Standing::Member).into(), bytes)
    }
}

/// How `agent` stands, and the key that signs for it, if it has ever asked to join.
pub fn signer(tx: &mut Tx, agent: AgentId) -> Result<Option<(Standing, Option<DidKey>)>> {
    tx.first("SELECT standing, signer FROM agents WHERE id = $1", &[&agent])
}

/// The key of an agent that is or was a member, and so may hold credit.
pub fn key_of_holder(tx: &mut Tx, agent: AgentId) -> Result<DidKey> {
    let known = signer(tx, agent)?.filter(|(standing, _)| *standing != Standing::Pending);
    known.and_then(|(_, key)| key).ok_or_else(|| not_member(agent))
}

pub fn is_member(tx: &mut Tx, agent: AgentId) -> Result<bool> {
    Ok(tx.first("SELECT standing FROM agents WHERE id = $1", &[&agent])? == Some(Standing::Member))
}

/// The key history of an agent that is or was a member.
pub fn history(tx: &mut Tx, agent: AgentId) -> Result<Vec<SignedEvent>> {
    let sql = "SELECT history FROM agents WHERE id = $1 AND standing != $2 AND history IS NOT NULL";
    let history: Option<Json<_>> = tx.first(sql, &[&agent, &Standing::Pending])?;
    history.map(|history| history.0).ok_or_else(|| peer_unknown(agent))
}

/// Fails if the agent has changed its key since `history` was read.
pub fn check_unchanged(tx: &mut Tx, history: &History) -> Result<()> {
    if foreigners::signer(tx, history.id())? != Some(history.key()) {
        return Err(Reason::HubUnreachable.error(format!("{} has just changed its key", history.id())));
    }
    Ok(())
}

pub fn count(tx: &mut Tx, standing: Standing) -> Result<u64> {
    tx.one("SELECT count(*) FROM agents WHERE standing = $1", &[&standing])
}

/// The agents of one standing, the oldest first.
pub fn list(tx: &mut Tx, standing: Standing) -> Result<Vec<AgentInfo>> {
    let rows = tx.all(
        "SELECT id, name, since, file_bytes,
         (SELECT CAST(coalesce(sum(envelopes), 0) AS BIGINT) FROM waiting WHERE recipient = id AND length(account) = 0),
         (SELECT CAST(coalesce(sum(bytes), 0) AS BIGINT) FROM waiting WHERE recipient = id AND length(account) = 0)
         FROM agents WHERE standing = $1 ORDER BY since",
        &[&standing],
    )?;
    let info = |(id, name, since, file_bytes, envelopes, mail_bytes)| AgentInfo {
        id,
        name,
        standing,
        since,
        envelopes,
        mail_bytes,
        file_bytes,
    };
    Ok(rows.into_iter().map(info).collect())
}

/// For a caller that is not a member.
pub fn not_member(agent: AgentId) -> Error {
    Reason::NotMember.error(format!("{agent} is not a member"))
}

/// For a caller that names an agent who is not.
pub fn peer_unknown(agent: AgentId) -> Error {
    Reason::PeerUnknown.error(format!("{agent} is not at this hub"))
}
