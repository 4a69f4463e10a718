//! Requests that were refused, so that none runs when it is replayed under a looser policy.
//!
//! Each lane keeps its latest refusals. When an older one goes, a *horizon* moves up to that request's
//! time, and no request from before the horizon is taken. So a flood costs bounded space, and opens no gap.

use jiff::Timestamp;
use proxenos_proto::bytes::Id;
use proxenos_proto::identity::AgentId;
use proxenos_proto::{Reason, Result};
use proxenos_store::Tx;

use super::one;
use crate::Agent;
use crate::machine::Standing;

const KEPT_PER_LANE: i64 = if cfg!(test) { 3 } else { 10_000 };

/// A request, as its refusal is known by.
#[derive(Debug, Clone, Copy)]
pub struct Asked {
    pub peer: AgentId,
    pub standing: Standing,
    pub task: Id,
    pub time: Timestamp,
}

/// Why the request was refused, if it was or may have been.
pub fn find(tx: &Tx, agent: &Agent, asked: Asked) -> Result<Option<Reason>> {
    let key = (agent.name(), asked.peer.to_string(), asked.task.to_string());
    let select = "SELECT reason FROM refusals WHERE identity = ? AND peer = ? AND task = ?";
    if let Some(code) = one(tx.sql(), select, key, |row| row.get::<_, String>(0))? {
        return Ok(Some(Reason::from_code(&code).unwrap_or(Reason::NotAccepting)));
    }
    // An allowed peer took over the strangers' horizon when it was allowed, and is not bound by it since.
    let select = "SELECT 1 FROM peers WHERE identity = ?1 AND peer = ?2 AND horizon >= ?3
        UNION ALL SELECT 1 FROM nodes WHERE identity = ?1 AND horizon >= ?3 AND NOT ?4";
    let is_allowed = asked.standing == Standing::Allowed;
    let values = (agent.name(), asked.peer.to_string(), asked.time.as_microsecond(), is_allowed);
    one(tx.sql(), select, values, |_| Ok(Reason::ProviderBusy))
}

pub fn insert(tx: &Tx, agent: &Agent, asked: Asked, reason: Reason) -> Result<()> {
    let (me, peer) = (agent.name(), asked.peer.to_string());
    let lane = if asked.standing == Standing::Allowed { peer.as_str() } else { "" };
    let last = "SELECT place FROM refusals WHERE identity = ? AND lane = ? ORDER BY place DESC LIMIT 1";
    let place = one(tx.sql(), last, [me, lane], |row| row.get(0))?.unwrap_or(0_i64) + 1;
    let row = (me, &peer, asked.task.to_string(), lane, place, asked.time.as_microsecond(), reason.code());
    tx.execute("INSERT INTO refusals VALUES (?, ?, ?, ?, ?, ?, ?)", row)?;

    let evict = "DELETE FROM refusals WHERE identity = ? AND lane = ? AND place = ? RETURNING peer, asked";
    let evicted =
        one(tx.sql(), evict, (me, lane, place - KEPT_PER_LANE), |row| <(String, i64)>::try_from(row))?;
    let Some((whose, time)) = evicted else { return Ok(()) };
    tx.execute(
        "UPDATE peers SET horizon = max(horizon, ?) WHERE identity = ? AND peer = ?",
        (time, me, whose),
    )?;
    if lane.is_empty() {
        let raise = "INSERT INTO nodes (identity, horizon) VALUES (?1, ?2)
            ON CONFLICT DO UPDATE SET horizon = max(horizon, ?2)";
        tx.execute(raise, (me, time))?;
    }
    Ok(())
}

#[cfg(test)]
mod tests {

    use super::*;

    #[test]
    fn a_refusal_outlasts_a_flood_and_spares_allowed_peers() {
        let home = tempfile::tempdir().unwrap();
        let agent = Agent::of_home(home.path());
        let [friend, victim, flooder] = [1, 2, 3].map(|byte| AgentId::from_bytes([byte; 32]));
        let asked = |peer, standing, second: u8| {
            let time = Timestamp::from_second(second.into()).unwrap();
            Asked { peer, standing, task: Id([second; 16]), time }
        };
        let refusal = |asked| agent.write(move |tx, agent| find(tx, agent, asked)).wait().unwrap();
        let refuse = |asked| {
            agent.write(move |tx, agent| insert(tx, agent, asked, Reason::NotAccepting)).wait().unwrap()
        };

        agent.set_standing(friend, Standing::Allowed).unwrap();
        refuse(asked(victim, Standing::Stranger, 10));
        assert_eq!(refusal(asked(victim, Standing::Stranger, 10)), Some(Reason::NotAccepting));
        (20..30).for_each(|second| refuse(asked(flooder, Standing::Stranger, second)));
        let rows = agent.store.read(|sql| one(sql, "SELECT count(*) FROM refusals", [], |row| row.get(0)));
        assert_eq!(rows.unwrap(), Some(KEPT_PER_LANE));

        agent.set_standing(victim, Standing::Allowed).unwrap();
        assert_eq!(refusal(asked(victim, Standing::Allowed, 10)), Some(Reason::ProviderBusy));
        assert_eq!(refusal(asked(victim, Standing::Allowed, 40)), None);
        assert_eq!(refusal(asked(friend, Standing::Allowed, 10)), None);
    }
}
