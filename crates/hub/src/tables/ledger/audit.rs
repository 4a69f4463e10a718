//! The whole ledger for its operator, checked from the postings up.

use std::collections::{BTreeMap, HashMap};
use std::fmt;

use proxenos_proto::Result;
use proxenos_proto::identity::AgentId;
use proxenos_proto::money::Total;
use proxenos_proto::payment::Authorization;
use serde::Serialize;

use super::clearings::{self, Clearing};
use super::redemptions::{self, Payout};
use super::{Account, Kind, statements};
use crate::db::{Json, Tx};
use crate::tables::federation::peers::{self, PeerInfo};

/// How many postings are in memory at once.
const PAGE: u32 = 10_000;

/// A hub's ledger at one moment.
#[derive(Debug, Clone, Serialize)]
pub struct Ledger {
    /// The sum of the accounts of each kind.
    pub totals_usd: BTreeMap<Kind, Total>,
    /// The sum of those.
    pub sum_usd: Total,
    /// What is held now, the first to expire first.
    pub escrows: Vec<Authorization>,
    /// What the operator is to pay out, or has.
    pub redemptions: Vec<Payout>,
    /// The peer hubs, with what each owes.
    pub peers: Vec<PeerInfo>,
    /// What has been settled with them outside.
    pub clearings: Vec<Clearing>,
    /// Whatever does not agree. A sound ledger has none.
    pub faults: Vec<String>,
}

type Balances = HashMap<Account, Total>;

/// It needs a snapshot.
pub fn read(tx: &mut Tx) -> Result<Ledger> {
    let rows: Vec<(_, _, i64)> = tx.all("SELECT kind, owner, balance FROM accounts", &[])?;
    let stored = add_up(rows.into_iter().map(|(kind, owner, balance)| (account(kind, owner), balance)));
    let escrows = tx.all("SELECT terms FROM escrows WHERE state = 'held' ORDER BY expires", &[])?;
    let escrows: Vec<Authorization> = escrows.into_iter().map(|Json(terms)| terms).collect();
    let redemptions = redemptions::payouts(tx)?;

    let mut faults = Vec::new();
    let posted = replay(tx, &mut faults)?;
    let in_escrow = add_up(escrows.iter().map(|terms| (Account::held(terms.payer), terms.amount_usd)));
    let redeemed = add_up(redemptions.iter().map(|paid| (Account(Kind::Redeemed, None), paid.amount_usd)));
    faults.extend(differences(&stored, &posted, Kind::ALL, "its postings"));
    faults.extend(differences(&stored, &in_escrow, &[Kind::Held], "its open escrows"));
    faults.extend(differences(&stored, &redeemed, &[Kind::Redeemed], "the redemptions"));
    faults.extend(differences(
        &stored,
        &stated(tx, &stored)?,
        &[Kind::Available, Kind::Held],
        "its statement",
    ));

    let mut totals_usd: BTreeMap<_, _> = Kind::ALL.iter().map(|&kind| (kind, Total::default())).collect();
    for (account, &balance) in &stored {
        *totals_usd.entry(account.0).or_default() += balance;
        if balance < Total::default() && !account.0.may_be_negative() {
            faults.push(format!("{account} is overdrawn, at {balance}"));
        }
    }
    let sum_usd = totals_usd.values().copied().sum();
    if sum_usd != Total::default() {
        faults.push(format!("the accounts sum to {sum_usd}, and not to zero"));
    }
    faults.sort();
    let (peers, clearings) = (peers::list(tx)?, clearings::all(tx)?);
    Ok(Ledger { totals_usd, sum_usd, escrows, redemptions, peers, clearings, faults })
}

/// Every balance, worked out anew.
fn replay(tx: &mut Tx, faults: &mut Vec<String>) -> Result<Balances> {
    let (mut balances, mut after) = (Balances::new(), i64::MIN);
    let end = "SELECT max(transfer) FROM (SELECT transfer FROM postings WHERE transfer > $1 ORDER BY transfer LIMIT $2) AS page";
    while let Some(last) = tx.one::<Option<i64>>(end, &[&after, &PAGE])? {
        let sql = "SELECT transfer, kind, owner, amount FROM postings WHERE transfer > $1 AND transfer <= $2";
        let mut transfers = BTreeMap::<i64, Total>::new();
        for (transfer, kind, owner, amount) in tx.all::<(_, _, _, i64)>(sql, &[&after, &last])? {
            *transfers.entry(transfer).or_default() += amount;
            *balances.entry(account(kind, owner)).or_default() += amount;
        }
        let uneven = transfers.into_iter().filter(|(_, sum)| *sum != Total::default());
        faults.extend(uneven.map(|(number, sum)| format!("the postings of transfer {number} sum to {sum}")));
        after = last;
    }
    Ok(balances)
}

/// The balances on the last line of each agent's statement.
fn stated(tx: &mut Tx, stored: &Balances) -> Result<Balances> {
    let mut balances = Balances::new();
    for agent in stored.keys().filter(|account| account.0 == Kind::Available).filter_map(|account| account.1)
    {
        let (_, balance) = statements::last(tx, agent)?;
        balances.insert(Account::available(agent), balance.available_usd.into());
        balances.insert(Account::held(agent), balance.held_usd.into());
    }
    Ok(balances)
}

fn differences(stored: &Balances, found: &Balances, kinds: &[Kind], source: &str) -> Vec<String> {
    let accounts = stored.keys().chain(found.keys().filter(|account| !stored.contains_key(account)));
    let differs = |account| {
        let [has, should] =
            [stored, found].map(|balances| balances.get(account).copied().unwrap_or_default());
        (has != should).then(|| format!("{account} has {has}, but {should} by {source}"))
    };
    accounts.filter(|account| kinds.contains(&account.0)).filter_map(differs).collect()
}

fn add_up(amounts: impl Iterator<Item = (Account, impl Into<Total>)>) -> Balances {
    let mut balances = Balances::new();
    amounts.for_each(|(account, amount)| *balances.entry(account).or_default() += amount);
    balances
}

fn account(kind: Kind, owner: Vec<u8>) -> Account {
    Account(kind, owner.try_into().ok().map(AgentId::from_bytes))
}

impl fmt::Display for Account {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "the `{}` account", self.0)?;
        self.1.map_or(Ok(()), |owner| write!(f, " of {owner}"))
    }
}
