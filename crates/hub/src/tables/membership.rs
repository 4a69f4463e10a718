//! Joining and leaving, and the operator's say in both.

use jiff::Timestamp;
use proxenos_proto::history::History;
use proxenos_proto::identity::AgentId;
use proxenos_proto::{Reason, Result};

use super::agents::{self, Agent, Standing};
use super::totals::{self, Capacity, Priority};
use super::{directory, endorsements, files, mail, reviews};
use crate::db::Tx;
use crate::limits::{MAX_PENDING, MAX_PENDING_HISTORY};

/// Who may join without the operator's word.
#[derive(Debug, Clone, Copy)]
pub struct Door {
    pub is_open: bool,
    pub max_members: u64,
    pub capacity: Capacity,
}

/// A request to join, signed by the history's key.
pub struct Application {
    pub history: History,
    pub name: String,
    pub signed: Timestamp,
}

/// Returns how the applicant stands afterwards.
pub fn join(tx: &mut Tx, door: Door, application: Application, now: Timestamp) -> Result<Standing> {
    let Application { history, name, signed } = application;
    let mut agent = Agent::find_or_new(tx, history.id(), now)?;
    let has_new_key = agent.extend(tx, &history)?;
    let is_replayed = signed < agent.signed && !has_new_key;
    let standing = match agent.standing {
        Standing::Revoked => return Ok(Standing::Revoked),
        Standing::Admitted if is_replayed => {
            return Err(Reason::NotMember.error("this request to join was signed before the agent left"));
        }
        standing if is_replayed => return Ok(standing),
        Standing::Pending if !door.is_open || totals::read(tx)?.members >= door.max_members => {
            Standing::Pending
        }
        _ => Standing::Member,
    };
    if standing == Standing::Pending && agent.history_size() > MAX_PENDING_HISTORY {
        return Ok(standing);
    }
    agent.stand(standing, now);
    (agent.name, agent.signed) = (name, signed);
    // A member must be able to replace a stolen key, even when the directory is full.
    door.capacity.check(
        tx,
        if has_new_key { Priority::KnownMail } else { Priority::Directory },
        agent.growth(),
    )?;
    if has_new_key {
        directory::withdraw(tx, agent.id)?;
        tx.wake(agent.id);
    }
    agent.save(tx)?;
    if standing == Standing::Pending {
        let excess = agents::count(tx, standing)?.saturating_sub(MAX_PENDING);
        tx.execute(
            "DELETE FROM agents WHERE id IN (SELECT id FROM agents WHERE standing = $1 ORDER BY since LIMIT $2)",
            &[&standing, &excess],
        )?;
    }
    Ok(standing)
}

/// Ends a membership, or takes a request back. [`forget_some`] deletes what is left.
pub fn leave(tx: &mut Tx, id: AgentId, signed: Timestamp, now: Timestamp) -> Result<()> {
    let Some(mut agent) = Agent::find(tx, id)?.filter(|agent| agent.signed <= signed) else { return Ok(()) };
    match agent.standing {
        Standing::Pending => tx.execute("DELETE FROM agents WHERE id = $1", &[&id]),
        Standing::Revoked => Ok(()),
        Standing::Member | Standing::Admitted => {
            (agent.name, agent.signed) = (String::new(), signed);
            dismiss(tx, agent, Standing::Admitted, now)
        }
    }
}

/// An agent that has asked becomes a member; any other may join from now on.
pub fn admit(tx: &mut Tx, id: AgentId, now: Timestamp) -> Result<Standing> {
    let mut agent = Agent::find_or_new(tx, id, now)?;
    let standing = match agent.standing {
        Standing::Pending if agent.history_size() > 0 => Standing::Member,
        Standing::Member => Standing::Member,
        _ => Standing::Admitted,
    };
    agent.stand(standing, now);
    agent.save(tx).map(|()| standing)
}

pub fn revoke(tx: &mut Tx, id: AgentId, now: Timestamp) -> Result<()> {
    let agent = Agent::find_or_new(tx, id, now)?;
    dismiss(tx, agent, Standing::Revoked, now)
}

/// Deletes a little of a former member's mail or files, or of a revoked one's reviews, and says whether there was any.
pub fn forget_some(tx: &mut Tx, id: AgentId) -> Result<bool> {
    Ok(!agents::is_member(tx, id)?
        && (mail::delete_some_for(tx, id)?
            || files::delete_some_of(tx, id)?
            || reviews::delete_some_by_revoked(tx, id)?))
}

/// Takes a step in forgetting an agent other than `kept` that last joined `before`, and says whether there was one.
pub fn forget_idle(tx: &mut Tx, kept: AgentId, before: Timestamp) -> Result<bool> {
    let idle = tx.first("SELECT id FROM agents WHERE signed < $1 AND id != $2 LIMIT 1", &[&before, &kept])?;
    let Some(agent) = idle.map(|id| Agent::find(tx, id)).transpose()?.flatten() else { return Ok(false) };
    let id = agent.id;
    // A pending agent counts for nothing in the totals.
    dismiss(tx, agent, Standing::Pending, before)?;
    if !forget_some(tx, id)? {
        tx.execute("DELETE FROM agents WHERE id = $1", &[&id])?;
    }
    Ok(true)
}

fn dismiss(tx: &mut Tx, mut agent: Agent, standing: Standing, now: Timestamp) -> Result<()> {
    agent.stand(standing, now);
    tx.wake(agent.id);
    directory::withdraw(tx, agent.id)?;
    endorsements::withdraw(tx, agent.id)?;
    agent.save(tx)
}
