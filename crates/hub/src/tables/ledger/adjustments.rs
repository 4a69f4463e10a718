//! The operator's grants, which are where all credit comes from, and debits.

use proxenos_proto::identity::AgentId;
use proxenos_proto::money::Usd;
use proxenos_proto::payment::{Balance, Movement, Reference};
use proxenos_proto::{Reason, Result};
use serde::Serialize;

use super::{Account, Kind, Transfer, View, statements};
use crate::db::Tx;
use crate::tables::agents::{self, Standing};

/// The terms of a grant or a debit.
#[derive(Debug, Clone)]
pub struct Adjustment {
    /// Whose credit.
    pub agent: AgentId,
    /// How much.
    pub amount: Usd,
    /// With a key, it is made once, however often it is asked for.
    pub key: Option<Reference>,
}

/// What came of one.
#[derive(Debug, Clone, Copy, Serialize)]
pub struct Adjusted {
    /// Whether it had been made before, so that nothing moved now.
    pub repeated: bool,
    /// The agent's balance now.
    #[serde(flatten)]
    pub balance: Balance,
}

/// `movement` is a grant or a debit.
pub fn make(
    tx: &mut Tx,
    movement: Movement,
    Adjustment { agent, amount, key }: Adjustment,
) -> Result<Adjusted> {
    if let Some(key) = &key
        && let Some(made) =
            tx.first("SELECT movement, agent, amount FROM adjustments WHERE key = $1", &[key])?
    {
        if made != (movement, agent, amount) {
            let (movement, agent, amount) = made;
            return Err(Reason::AlreadyExists
                .error(format!("the key `{key}` is that of a {movement} of {amount} USD for {agent}"))
                .hint("Use another key."));
        }
        return Ok(Adjusted { repeated: true, balance: statements::balance(tx, agent)? });
    }
    if agents::signer(tx, agent)?.is_none_or(|(standing, _)| standing == Standing::Pending) {
        return Err(agents::peer_unknown(agent).hint("See `proxenos hub agents`, or admit it first."));
    }
    let (issued, own) = (Account(Kind::Issued, None), Account::available(agent));
    let (from, to) = if movement == Movement::Grant { (issued, own) } else { (own, issued) };
    let (views, now) = (vec![View { agent, movement, peer: None }], tx.now()?);
    match (Transfer { from, to, amount, reference: key.clone(), views }).post(tx, now) {
        Err(error) if error.reason == Reason::InsufficientFunds => {
            let available = statements::balance(tx, agent)?.available_usd;
            return Err(Reason::InsufficientFunds
                .error(format!("{agent} has only {available} USD that is not in escrow"))
                .hint("Debit no more than that."));
        }
        posted => posted?,
    }
    if let Some(key) = &key {
        tx.execute("INSERT INTO adjustments VALUES ($1, $2, $3, $4)", &[key, &movement, &agent, &amount])?;
    }
    Ok(Adjusted { repeated: false, balance: statements::balance(tx, agent)? })
}
