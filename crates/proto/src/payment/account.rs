//! An agent's credit at a hub: its balance, its statement, and taking credit out.

use std::fmt;
use std::str::FromStr;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use crate::bytes::Id;
use crate::history::{History, SignedEvent};
use crate::identity::AgentId;
use crate::key::SigningKey;
use crate::money::Usd;
use crate::signed::{Signable, Signed};
use crate::text::Invalid;
use crate::version::V1;
use crate::{Reason, Result, serde_as_string, words};

/// The most lines on one page of a statement.
pub const STATEMENT_PAGE: usize = 500;
const MAX_REFERENCE: usize = 64;

/// What an agent has at one hub.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Balance {
    /// What it can spend.
    pub available_usd: Usd,
    /// What it has in escrow.
    pub held_usd: Usd,
}

words! {
    /// Why a balance changed.
    pub enum Movement {
        /// The operator gave credit.
        Grant = "grant",
        /// The operator took credit.
        Debit = "debit",
        /// It went into escrow.
        Hold = "hold",
        /// It came back from there.
        Release = "release",
        /// It went from there to the payee.
        Payment = "payment",
        /// It came from a payer's escrow.
        Earning = "earning",
        /// The agent gave it up, for the operator to pay out.
        Redemption = "redemption",
    }
}

/// What a movement is for: a task's id, or the key under which it can be asked for again harmlessly.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Reference(String);

serde_as_string!(Reference);

/// One change of a balance.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Line {
    /// Its place in the statement, from 1.
    pub number: u64,
    /// When.
    pub time: Timestamp,
    /// Why.
    pub movement: Movement,
    /// How much.
    pub amount_usd: Usd,
    /// The task or the key.
    pub reference: Option<Reference>,
    /// The task's other side.
    pub peer: Option<AgentId>,
    /// The balance afterwards.
    #[serde(flatten)]
    pub balance: Balance,
}

/// The body of `POST /v1/statement`.
#[derive(Debug, Clone, Copy, Serialize, Deserialize)]
pub struct PageAfter {
    /// The number of the last line that is not wanted.
    pub after: u64,
}

/// One page of an agent's statement.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Statement {
    /// The format.
    pub v: V1,
    /// Whose it is.
    pub agent: AgentId,
    /// When it was drawn up.
    pub time: Timestamp,
    /// The balance then.
    pub balance: Balance,
    /// The number of the last line then, on whichever page.
    pub last: u64,
    /// The page's lines.
    pub lines: Vec<Line>,
}

/// An agent's order to take credit out of the ledger.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Redemption {
    /// The format.
    pub v: V1,
    /// Whose credit, and who signs.
    pub agent: AgentId,
    /// The hub that has it.
    pub hub: AgentId,
    /// A hub decides once for each agent and key.
    pub key: Reference,
    /// How much.
    pub amount_usd: Usd,
}

/// A hub's decision on a redemption.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Redeemed {
    /// The format.
    pub v: V1,
    /// What the agent signed.
    pub redemption: Redemption,
    /// If not, the agent had too little, and nothing has moved.
    pub accepted: bool,
    /// When.
    pub time: Timestamp,
}

/// What a hub has signed, with its key history, so that anyone can check it offline.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(bound = "")]
pub struct Attested<T> {
    signed: Signed<T>,
    history: Vec<SignedEvent>,
}

impl Signable for Statement {
    const KIND: &str = "statement";
}

impl Signable for Redemption {
    const KIND: &str = "redemption";
}

impl Signable for Redeemed {
    const KIND: &str = "redemption-receipt";
}

impl Balance {
    /// The balance after `movement`, unless a part would be negative, or both together too large.
    pub fn after(self, movement: Movement, amount: Usd) -> Option<Balance> {
        let (available, held) = match movement {
            Movement::Grant | Movement::Earning => (1, 0),
            Movement::Debit | Movement::Redemption => (-1, 0),
            Movement::Hold => (-1, 1),
            Movement::Release => (1, -1),
            Movement::Payment => (0, -1),
        };
        let moved = |part: Usd, sign: i128| {
            u128::from(part.units()).checked_add_signed(sign * i128::from(amount.units()))
        };
        let (available, held) = (moved(self.available_usd, available)?, moved(self.held_usd, held)?);
        Usd::from_units(available + held)?;
        Some(Balance { available_usd: Usd::from_units(available)?, held_usd: Usd::from_units(held)? })
    }
}

impl<T: Signable> Attested<T> {
    /// Signs `object` with the newest key of the hub's `history`.
    pub fn new(object: &T, history: &History, key: &SigningKey) -> Self {
        Attested { signed: Signed::new(object, key), history: history.events().to_vec() }
    }

    /// The object, if `hub` signed it.
    pub fn open(&self, hub: AgentId) -> Result<T> {
        let history = History::verify(self.history.clone())?;
        if history.id() != hub {
            let message = format!("the {} is signed by {}, and not by {hub}", T::KIND, history.id());
            return Err(Reason::SignerMismatch.error(message));
        }
        self.signed.open(history.key())
    }
}

impl Reference {
    /// Its text.
    pub fn as_str(&self) -> &str {
        &self.0
    }
}

impl From<Id> for Reference {
    fn from(task: Id) -> Self {
        Reference(task.to_string())
    }
}

impl FromStr for Reference {
    type Err = Invalid;

    fn from_str(text: &str) -> Result<Self, Invalid> {
        let is_plain = text.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-_.:".contains(&byte));
        if !is_plain || !(1..=MAX_REFERENCE).contains(&text.len()) {
            return Err(Invalid(format!(
                "a key has 1 to {MAX_REFERENCE} letters, digits, `-`, `_`, `.` or `:`"
            )));
        }
        Ok(Reference(text.into()))
    }
}

impl fmt::Display for Reference {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&self.0)
    }
}
