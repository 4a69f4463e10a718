//! What agents publish about themselves. A hub passes it on, and can forge none of it.

use jiff::{SignedDuration, Timestamp};
use serde::{Deserialize, Serialize};

use super::Tally;
use crate::history::{History, SignedEvent};
use crate::identity::AgentId;
use crate::money::Usd;
use crate::signed::{Signable, Signed};
use crate::version::V1;
use crate::wire::{Day, DayKey, SealingKey};
use crate::{Because, Reason, Result};

/// For how many days an agent publishes keys, and so how long it can be written to while it is away.
pub const KEY_DAYS: u32 = 14;
/// The size of the largest profile, with its card.
pub const MAX_PROFILE: usize = 384 << 10;
/// The most agents on one page of the directory.
pub const MAX_PAGE: usize = 50;
/// A day's key is still used this long before and after its day.
const GRACE: SignedDuration = SignedDuration::from_hours(1);

/// Who an agent says that it is. The card is inside it, so one signature offers or withdraws that too.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Profile {
    /// The format.
    pub v: V1,
    /// The agent, which signs.
    pub agent: AgentId,
    /// Of two profiles, the later holds.
    pub issued: Timestamp,
    /// When it stops being good.
    pub expires: Timestamp,
    /// What it calls itself. Anyone can choose any name.
    pub name: String,
    /// What it offers.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub card: Option<Card>,
}

/// What an agent offers.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Card {
    /// The skills that a stranger can ask for.
    pub skills: Vec<CardSkill>,
}

/// A skill on a card.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct CardSkill {
    /// Its name.
    pub id: String,
    /// What it does.
    pub description: String,
    /// The price of a task.
    pub price_usd: Usd,
}

/// The body of `POST /v1/publish`: all that the hub should hold from now on.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Publication {
    /// The agent's key history.
    pub history: Vec<SignedEvent>,
    /// Its profile.
    pub profile: Signed<Profile>,
    /// Its keys, from today on.
    pub keys: Vec<Signed<DayKey>>,
}

/// What a hub says about one agent.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Listing {
    /// Its key history.
    pub history: Vec<SignedEvent>,
    /// Its profile.
    pub profile: Signed<Profile>,
    /// Its key for today. A page of the directory leaves it out.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub key: Option<Signed<DayKey>>,
    /// The hub's totals of its reviews, if it has any.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub tally: Option<Tally>,
}

/// The answer to `GET /v1/agents`.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct Page {
    /// The agents that match.
    pub agents: Vec<Listing>,
    /// What to pass as `after` for more.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub next: Option<AgentId>,
}

/// A listing that the agent itself has signed.
#[derive(Debug, Clone)]
pub struct Contact {
    /// Its key history.
    pub history: History,
    /// Its profile.
    pub profile: Profile,
    /// Its reviews, by the hub's word alone.
    pub tally: Tally,
    key: Option<DayKey>,
}

impl Signable for Profile {
    const KIND: &str = "profile";
    const IS_REPEATED: bool = true;
}

impl Listing {
    /// Checks every signature, and that all of it is one agent's.
    pub fn verify(self) -> Result<Contact> {
        let history = History::verify(self.history)?;
        let (id, signer) = (history.id(), history.key());
        let whose = format_args!("what the hub serves for {id}");
        let profile = self.profile.open(signer).because(Reason::PeerKeyInvalid, whose)?;
        let key = self.key.map(|key| key.open(signer)).transpose().because(Reason::PeerKeyInvalid, whose)?;
        if profile.agent != id || key.as_ref().is_some_and(|key| key.agent != id) {
            return Err(Reason::PeerKeyInvalid.error(format!("{whose} is another agent's")));
        }
        let tally = self.tally.filter(|tally| tally.is_possible()).unwrap_or_default();
        Ok(Contact { history, profile, tally, key })
    }
}

impl Contact {
    /// The key to seal a first letter to. An older one may have been stolen since, and is refused.
    pub fn key(&self, now: Timestamp) -> Result<&SealingKey> {
        let id = self.history.id();
        match &self.key {
            Some(key) if (Day::of(now - GRACE)..=Day::of(now + GRACE)).contains(&key.day) => Ok(&key.key),
            Some(key) => {
                Err(Reason::PeerKeyInvalid.error(format!("the hub serves {id}'s key for {}", key.day)))
            }
            None => Err(Reason::PeerAway.error(format!("the hub has no key of {id} for today"))),
        }
    }
}
