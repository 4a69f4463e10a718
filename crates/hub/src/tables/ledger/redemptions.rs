//! Credit that agents give up, for the operator to pay out.

use jiff::Timestamp;
use proxenos_proto::identity::AgentId;
use proxenos_proto::money::Usd;
use proxenos_proto::payment::{Attested, Movement, Redeemed, Redemption, Reference};
use proxenos_proto::signed::Signed;
use proxenos_proto::version::V1;
use proxenos_proto::{Reason, Result};
use serde::Serialize;

use super::{Account, Kind, Transfer, View, charge, no_room, statements};
use crate::db::{Json, Tx};
use crate::limits::{MAX_REFUSED_REDEMPTIONS, REDEMPTION_CHARGE, REFUSAL_KEPT};
use crate::tables::to_json;
use crate::tables::totals::{Capacity, Priority};

/// An accepted redemption, as the operator sees it.
#[derive(Debug, Clone, Serialize)]
pub struct Payout {
    /// Who gave the credit up.
    pub agent: AgentId,
    /// The agent's name for it.
    pub key: Reference,
    /// How much.
    pub amount_usd: Usd,
    /// When.
    pub time: Timestamp,
    /// What the agent signed.
    pub request: Signed<Redemption>,
    /// What the hub signed.
    pub receipt: Attested<Redeemed>,
}

/// Decides on what the agent has signed as `request`, once for each key.
pub fn decide(
    tx: &mut Tx,
    capacity: Capacity,
    redemption: Redemption,
    request: &Signed<Redemption>,
    attest: impl FnOnce(&Redeemed) -> Attested<Redeemed>,
) -> Result<Attested<Redeemed>> {
    let (agent, key, amount) = (redemption.agent, redemption.key.clone(), redemption.amount_usd);
    let sql = "SELECT amount, receipt FROM redemptions WHERE agent = $1 AND key = $2";
    match tx.first::<(Usd, _)>(sql, &[&agent, &key])? {
        Some((earlier, Json(receipt))) if earlier == amount => return Ok(receipt),
        Some((earlier, _)) => {
            return Err(Reason::AlreadyExists
                .error(format!("the key `{key}` is that of a redemption of {earlier} USD")));
        }
        None => {}
    }
    let (time, accepted) = (tx.now()?, statements::balance(tx, agent)?.available_usd >= amount);
    if !accepted {
        make_room_for_refusal(tx, capacity, agent, time)?;
    } else if capacity.has_room(tx, Priority::StrangerMail, REDEMPTION_CHARGE)? {
        let (from, to) = (Account::available(agent), Account(Kind::Redeemed, None));
        let views = vec![View { agent, movement: Movement::Redemption, peer: None }];
        Transfer { from, to, amount, reference: Some(key.clone()), views }.post(tx, time)?;
        charge(tx, REDEMPTION_CHARGE)?;
    } else {
        return Err(no_room());
    }
    let receipt = attest(&Redeemed { v: V1, redemption, accepted, time });
    tx.execute(
        "INSERT INTO redemptions VALUES ($1, $2, $3, $4, $5, $6, $7)",
        &[&agent, &key, &amount, &u32::from(accepted), &time, &to_json(request)?, &to_json(&receipt)?],
    )?;
    Ok(receipt)
}

/// All that were accepted, the oldest first.
pub fn payouts(tx: &mut Tx) -> Result<Vec<Payout>> {
    let sql =
        "SELECT agent, key, amount, time, request, receipt FROM redemptions WHERE accepted = 1 ORDER BY time";
    let payout = |(agent, key, amount_usd, time, Json(request), Json(receipt))| Payout {
        agent,
        key,
        amount_usd,
        time,
        request,
        receipt,
    };
    Ok(tx.all(sql, &[])?.into_iter().map(payout).collect())
}

/// A refusal is stored, so that a duplicate of the request cannot succeed later. An old one can make room.
fn make_room_for_refusal(tx: &mut Tx, capacity: Capacity, agent: AgentId, now: Timestamp) -> Result<()> {
    let kept: u64 =
        tx.one("SELECT count(*) FROM redemptions WHERE agent = $1 AND accepted = 0", &[&agent])?;
    if kept < MAX_REFUSED_REDEMPTIONS && capacity.has_room(tx, Priority::Files, REDEMPTION_CHARGE)? {
        return charge(tx, REDEMPTION_CHARGE);
    }
    let oldest =
        "SELECT key FROM redemptions WHERE agent = $1 AND accepted = 0 AND time < $2 ORDER BY time LIMIT 1";
    let key: Reference = tx.first(oldest, &[&agent, &(now - REFUSAL_KEPT)])?.ok_or_else(no_room)?;
    tx.execute("DELETE FROM redemptions WHERE agent = $1 AND key = $2", &[&agent, &key])
}
