//! What peer hubs owe, and the operator's record of settling that outside.

use proxenos_proto::identity::AgentId;
use proxenos_proto::money::{Total, Usd};
use proxenos_proto::payment::Reference;
use proxenos_proto::{Reason, Result, words};
use serde::Serialize;

use super::{Account, Kind, Transfer, claims};
use crate::db::Tx;
use crate::tables::federation::peers;

words! {
    /// Which way the money went outside.
    pub enum Direction {
        /// From the peer's operator to this hub's.
        Received = "received",
        /// From this hub's operator to the peer's.
        Paid = "paid",
    }
}

/// A payment between two hubs' operators.
#[derive(Debug, Clone, PartialEq, Eq, Serialize)]
pub struct Clearing {
    /// The peer.
    pub hub: AgentId,
    /// It is recorded once for each peer and key.
    pub key: Reference,
    /// Which way.
    pub direction: Direction,
    /// How much.
    pub amount_usd: Usd,
}

/// How a peer stands in the ledger.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize)]
pub struct Debt {
    /// What it owes this hub, or if negative is owed.
    pub owes_usd: Total,
    /// What it has been asked to hold for this hub's members.
    pub open_usd: Usd,
}

/// What came of a clearing.
#[derive(Debug, Clone, Copy, Serialize)]
pub struct Cleared {
    /// Whether it had been recorded before, so that nothing moved now.
    pub repeated: bool,
    /// The peer's debt now.
    #[serde(flatten)]
    pub debt: Debt,
}

/// It may be for more than is owed, since tasks go on while money is on its way.
pub fn make(tx: &mut Tx, Clearing { hub, key, direction, amount_usd: amount }: Clearing) -> Result<Cleared> {
    peers::known(tx, hub)?;
    let sql = "SELECT direction, amount FROM clearings WHERE hub = $1 AND key = $2";
    match tx.first::<(Direction, Usd)>(sql, &[&hub, &key])? {
        Some(made) if made == (direction, amount) => {
            return Ok(Cleared { repeated: true, debt: debt(tx, hub)? });
        }
        Some((direction, amount)) => {
            let error =
                Reason::AlreadyExists.error(format!("the key `{key}` is that of {amount} USD {direction}"));
            return Err(error.hint("Use another key."));
        }
        None => {}
    }
    let (outside, peer, now) = (Account(Kind::Cleared, None), Account(Kind::Peer, Some(hub)), tx.now()?);
    let (from, to) = if direction == Direction::Received { (outside, peer) } else { (peer, outside) };
    Transfer { from, to, amount, reference: Some(key.clone()), views: Vec::new() }.post(tx, now)?;
    tx.execute(
        "INSERT INTO clearings VALUES ($1, $2, $3, $4, $5)",
        &[&hub, &key, &direction, &amount, &now],
    )?;
    Ok(Cleared { repeated: false, debt: debt(tx, hub)? })
}

/// The oldest first.
pub fn all(tx: &mut Tx) -> Result<Vec<Clearing>> {
    let rows = tx.all("SELECT hub, key, direction, amount FROM clearings ORDER BY time", &[])?;
    Ok(rows
        .into_iter()
        .map(|(hub, key, direction, amount_usd)| Clearing { hub, key, direction, amount_usd })
        .collect())
}

pub fn debt(tx: &mut Tx, hub: AgentId) -> Result<Debt> {
    Ok(Debt { owes_usd: owed(tx, hub)?, open_usd: claims::open(tx, hub)?.all })
}

pub(super) fn owed(tx: &mut Tx, hub: AgentId) -> Result<Total> {
    Ok(Account(Kind::Peer, Some(hub)).balance(tx)?.saturating_neg().into())
}
