//! Each agent's own view of the ledger.

use proxenos_proto::Result;
use proxenos_proto::identity::AgentId;
use proxenos_proto::money::Usd;
use proxenos_proto::payment::{Balance, Line, STATEMENT_PAGE, Statement};
use proxenos_proto::version::V1;

use super::{View, too_large};
use crate::db::Tx;

/// A line that is yet to be saved.
pub(super) struct Draft {
    view: View,
    number: u64,
    balance: Balance,
}

/// In one query, so that money on its way between the two accounts is counted once.
pub fn balance(tx: &mut Tx, agent: AgentId) -> Result<Balance> {
    let (available_usd, held_usd) = tx.one(
        "SELECT coalesce((SELECT balance FROM accounts WHERE kind = 'available' AND owner = $1), 0),
                coalesce((SELECT balance FROM accounts WHERE kind = 'held' AND owner = $1), 0)",
        &[&agent],
    )?;
    Ok(Balance { available_usd, held_usd })
}

/// The page that follows line `after`. It needs a snapshot.
pub fn page(tx: &mut Tx, agent: AgentId, after: u64) -> Result<Statement> {
    let rows = tx.all(
        "SELECT lines.number, time, movement, amount, reference, peer, available, held
         FROM lines JOIN transfers ON transfers.number = transfer
         WHERE agent = $1 AND lines.number > $2 ORDER BY lines.number LIMIT $3",
        &[&agent, &after, &STATEMENT_PAGE],
    )?;
    let line = |(number, time, movement, amount_usd, reference, peer, available_usd, held_usd)| {
        let balance = Balance { available_usd, held_usd };
        Line { number, time, movement, amount_usd, reference, peer, balance }
    };
    let (time, balance, (last, _)) = (tx.now()?, balance(tx, agent)?, last(tx, agent)?);
    Ok(Statement { v: V1, agent, time, balance, last, lines: rows.into_iter().map(line).collect() })
}

/// The number of the agent's last line, and the balance on it.
pub(super) fn last(tx: &mut Tx, agent: AgentId) -> Result<(u64, Balance)> {
    let sql = "SELECT number, available, held FROM lines WHERE agent = $1 ORDER BY number DESC LIMIT 1";
    let (number, available_usd, held_usd) = tx.first(sql, &[&agent])?.unwrap_or_default();
    Ok((number, Balance { available_usd, held_usd }))
}

pub(super) fn draft(tx: &mut Tx, views: &[View], amount: Usd) -> Result<Vec<Draft>> {
    let mut drafts: Vec<Draft> = Vec::new();
    for &view in views {
        // An agent that pays itself has both sides.
        let (number, before) = match drafts.last().filter(|draft| draft.view.agent == view.agent) {
            Some(draft) => (draft.number, draft.balance),
            None => last(tx, view.agent)?,
        };
        let balance = before.after(view.movement, amount).ok_or_else(too_large)?;
        drafts.push(Draft { view, number: number + 1, balance });
    }
    Ok(drafts)
}

impl Draft {
    pub fn save(&self, tx: &mut Tx, transfer: u64, amount: Usd) -> Result<()> {
        let Draft { view: View { agent, movement, peer }, number, balance } = self;
        tx.execute(
            "INSERT INTO lines VALUES ($1, $2, $3, $4, $5, $6, $7, $8)",
            &[agent, number, &transfer, movement, &amount, peer, &balance.available_usd, &balance.held_usd],
        )
    }
}
