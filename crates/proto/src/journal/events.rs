//! The records that a verifier reads: how a journal starts, and where its key changes.

use serde::{Deserialize, Serialize};

use super::{Event, Record};
use crate::history::{Anchor, Kind};
use crate::identity::AgentId;
use crate::key::DidKey;
use crate::name::Name;

/// The first record of an identity's first journal.
#[derive(Debug, Serialize)]
pub struct IdentityCreated<'a> {
    /// The id, which ties the records to their signer.
    pub id: AgentId,
    /// The local name.
    pub name: &'a Name,
    /// The first key.
    pub did_key: DidKey,
    /// Who answers for the agent, in the operator's words.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub owner: Option<&'a str>,
    /// Whether the first key was made elsewhere.
    pub imported: bool,
}

/// The first record of each later journal.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct EpochStarted {
    /// The id, which ties the records to their signer.
    pub id: AgentId,
    /// The journal that it starts.
    pub epoch: u32,
    /// Why the last one could not go on.
    pub cause: Cause,
    /// Where the last journal that this home has ends.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub previous: Option<Anchor>,
    /// The latest heads that witnesses held. Records between `previous` and these are lost.
    pub witnessed: Vec<Anchor>,
}

/// Why an identity began another journal.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Cause {
    /// Its home went back to an earlier state.
    Restore,
    /// It moved here from another home.
    Import,
    /// Its key was stolen or lost.
    Recovery,
}

/// The record that follows the head to which a change of key commits.
#[derive(Debug, Serialize)]
pub struct KeyRotated {
    /// Whether the old key is declared stolen.
    pub kind: Kind,
    /// The key that signs from now on.
    pub did_key: DidKey,
}

impl EpochStarted {
    const NAME: &str = "epoch_started";

    /// The details of `record`, if it is one of these.
    pub fn of(record: &Record) -> Option<EpochStarted> {
        serde_json::from_str(record.details.get()).ok().filter(|_| record.event == Self::NAME)
    }
}

impl KeyRotated {
    pub(super) const NAME: &str = "key_rotated";
}

impl Event for IdentityCreated<'_> {
    fn name(&self) -> &'static str {
        "identity_created"
    }
}

impl Event for EpochStarted {
    fn name(&self) -> &'static str {
        Self::NAME
    }
}

impl Event for KeyRotated {
    fn name(&self) -> &'static str {
        Self::NAME
    }
}
