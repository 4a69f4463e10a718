//! A publisher's signed list of the agents that it vouches for. It is a label, and grants nothing.

use std::collections::HashSet;

use jiff::{SignedDuration, Timestamp};
use serde::{Deserialize, Serialize};

use crate::history::{History, SignedEvent, Tenure};
use crate::identity::AgentId;
use crate::key::DidKey;
use crate::signed::{Signable, Signed};
use crate::version::V1;
use crate::wire::SKEW;
use crate::{Reason, Result};

/// For how many days a list can be good.
pub const MAX_LIST_DAYS: u32 = 366;
const MAX_ENDORSED: usize = 1000;
const MAX_LABEL_BYTES: usize = 64;
const MAX_LIST_BYTES: usize = 256 << 10;

/// What a publisher signs.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Endorsements {
    /// The format.
    pub v: V1,
    /// Who vouches.
    pub publisher: AgentId,
    /// Which of its keys signs.
    pub key: DidKey,
    /// Of two lists by one key, the later holds.
    pub issued: Timestamp,
    /// From then on it says nothing.
    pub expires: Timestamp,
    /// For whom it vouches.
    pub agents: Vec<Endorsed>,
}

/// One agent on a list.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Endorsed {
    /// Its id.
    pub id: AgentId,
    /// What the publisher says of it.
    pub label: String,
}

/// The answer to `GET /v1/agents/ID/endorsements`.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct ServedList {
    /// The publisher's key history.
    pub history: Vec<SignedEvent>,
    /// Its latest list, if it has one here.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub list: Option<Signed<Endorsements>>,
}

/// A list that a key of its publisher has signed.
#[derive(Debug, Clone)]
pub struct Edition {
    /// What it says.
    pub list: Endorsements,
    /// The key's place in the publisher's history.
    pub key: Tenure,
}

impl Signable for Endorsements {
    const KIND: &str = "endorsements";
    const IS_REPEATED: bool = true;
}

impl Signed<Endorsements> {
    /// Checks the signature and the bounds. The list may have expired, or its key have been stolen.
    pub fn verify(&self, publisher: &History) -> Result<Edition> {
        let require = |holds: bool, fault: String| match holds {
            true => Ok(()),
            false => Err(Reason::EndorsementsInvalid.error(fault)),
        };
        require(self.text().len() <= MAX_LIST_BYTES, format!("a list has at most {MAX_LIST_BYTES} bytes"))?;
        let (list, id) = (self.claimed()?, publisher.id());
        self.check(list.key)?;
        let key = publisher.tenure(list.key).filter(|_| list.publisher == id);
        let key = key.ok_or_else(|| Reason::SignerMismatch.error(format!("{id} did not sign the list")))?;
        let longest = SignedDuration::from_hours(24) * MAX_LIST_DAYS.cast_signed();
        require(list.lifetime() <= longest, format!("a list is good for at most {MAX_LIST_DAYS} days"))?;
        require(list.agents.len() <= MAX_ENDORSED, format!("a list has at most {MAX_ENDORSED} agents"))?;
        let mut seen = HashSet::new();
        for Endorsed { id, label } in &list.agents {
            require(seen.insert(id), format!("{id} is on the list twice"))?;
            let fits = (1..=MAX_LABEL_BYTES).contains(&label.len());
            require(fits, format!("the label of {id} must have 1 to {MAX_LABEL_BYTES} bytes"))?;
        }
        Ok(Edition { list, key })
    }
}

impl Endorsements {
    /// For how long it is good.
    pub fn lifetime(&self) -> SignedDuration {
        self.expires.duration_since(self.issued)
    }
}

impl Edition {
    /// Checks what must also hold of a list that is new at `now`. One from the future would shut others out.
    pub fn check_new(&self, now: Timestamp) -> Result<()> {
        if self.key.is_stolen {
            return Err(Reason::EndorsementsInvalid.error("the list's key has been declared stolen"));
        }
        if self.list.issued.duration_since(now) > SKEW {
            return Err(Reason::ClockSkew.error(format!("the list is dated {}, at {now}", self.list.issued)));
        }
        Ok(())
    }

    /// Whether it takes the place of `other`. A later key wins, whatever date an earlier one wrote.
    pub fn replaces(&self, other: &Edition) -> bool {
        (self.key.index, self.list.issued) > (other.key.index, other.list.issued)
    }

    /// Whether its labels are shown.
    pub fn is_in_force(&self, now: Timestamp) -> bool {
        !self.key.is_stolen && now < self.list.expires
    }
}
