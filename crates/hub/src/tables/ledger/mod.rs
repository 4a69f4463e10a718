//! Credit, by double entry. All of it moves through [`Transfer::post`], so the accounts always sum to zero.

pub mod adjustments;
pub mod audit;
pub mod claims;
pub mod clearings;
pub mod escrows;
pub mod redemptions;
pub mod statements;

use jiff::Timestamp;
use proxenos_proto::identity::AgentId;
use proxenos_proto::money::Usd;
use proxenos_proto::payment::{Movement, Reference};
use proxenos_proto::{Error, Reason, Result, words};

use crate::db::Tx;

words! {
    /// What an account is for.
    pub enum Kind {
        /// What the operator has granted and not taken back, as a negative amount.
        Issued = "issued",
        /// What an agent can spend.
        Available = "available",
        /// What an agent has in escrow.
        Held = "held",
        /// What agents have given up, for the operator to pay out.
        Redeemed = "redeemed",
        /// What this hub owes another, or if negative is owed.
        Peer = "peer",
        /// What this hub's operator has paid to other hubs' outside, or if negative has received.
        Cleared = "cleared",
    }
}

/// A kind, and whose it is unless it is the hub's own.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub struct Account(pub Kind, pub Option<AgentId>);

/// An amount on its way from one account to another.
pub struct Transfer {
    pub from: Account,
    pub to: Account,
    pub amount: Usd,
    pub reference: Option<Reference>,
    /// What it looks like to each agent whose account it touches.
    pub views: Vec<View>,
}

/// One agent's side of a transfer.
#[derive(Clone, Copy)]
pub struct View {
    pub agent: AgentId,
    pub movement: Movement,
    pub peer: Option<AgentId>,
}

impl Kind {
    const ALL: &[Kind] =
        &[Kind::Issued, Kind::Available, Kind::Held, Kind::Redeemed, Kind::Peer, Kind::Cleared];

    fn may_be_negative(self) -> bool {
        matches!(self, Kind::Issued | Kind::Peer | Kind::Cleared)
    }
}

impl Account {
    pub fn available(agent: AgentId) -> Account {
        Account(Kind::Available, Some(agent))
    }

    pub fn held(agent: AgentId) -> Account {
        Account(Kind::Held, Some(agent))
    }

    fn balance(self, tx: &mut Tx) -> Result<i64> {
        let sql = "SELECT balance FROM accounts WHERE kind = $1 AND owner = $2";
        Ok(tx.first(sql, &[&self.0, &self.owner()])?.unwrap_or(0))
    }

    /// Its balance with `change`, if it can have that.
    fn changed(self, tx: &mut Tx, change: i64) -> Result<i64> {
        let balance = self.balance(tx)?.checked_add(change).filter(|&balance| balance > i64::MIN);
        match balance.ok_or_else(too_large)? {
            ..0 if !self.0.may_be_negative() => Err(Reason::InsufficientFunds.into()),
            balance => Ok(balance),
        }
    }

    fn owner(&self) -> &[u8] {
        self.1.as_ref().map_or(&[], |owner| owner.as_bytes())
    }
}

impl Transfer {
    /// Books it, or refuses before it has written anything.
    pub fn post(self, tx: &mut Tx, now: Timestamp) -> Result<()> {
        let Transfer { from, to, amount, reference, views } = self;
        let units = i64::try_from(amount.units()).ok().filter(|&units| units > 0);
        let units = units.ok_or_else(|| Reason::InvalidAmount.error("the amount is zero"))?;
        let postings = [(from, -units, from.changed(tx, -units)?), (to, units, to.changed(tx, units)?)];
        let lines = statements::draft(tx, &views, amount)?;

        let number: u64 = tx.one("SELECT coalesce(max(number), 0) + 1 FROM transfers", &[])?;
        let reference = reference.map(|reference| reference.to_string());
        tx.execute("INSERT INTO transfers VALUES ($1, $2, $3)", &[&number, &now, &reference])?;
        for (account, change, balance) in postings {
            let (kind, owner) = (&account.0, &account.owner());
            tx.execute("INSERT INTO postings VALUES ($1, $2, $3, $4)", &[&number, kind, owner, &change])?;
            tx.execute(
                "INSERT INTO accounts VALUES ($1, $2, $3) ON CONFLICT (kind, owner) DO UPDATE SET balance = $3",
                &[kind, owner, &balance],
            )?;
        }
        lines.iter().try_for_each(|line| line.save(tx, number, amount))
    }
}

fn charge(tx: &mut Tx, bytes: u64) -> Result<()> {
    tx.execute("UPDATE hub SET ledger_bytes = ledger_bytes + $1 WHERE id = 1", &[&bytes])
}

/// A decision that cannot be stored is not made, so that a duplicate of the request cannot contradict it.
fn no_room() -> Error {
    Reason::RateLimited.error("the hub has no room to record a decision now")
}

fn too_large() -> Error {
    Reason::InvalidAmount.error(format!("no account can hold more than {} USD", Usd::saturating(u128::MAX)))
}
