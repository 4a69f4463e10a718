//! What one member may keep at the hub.

use proxenos_proto::identity::AgentId;
use proxenos_proto::{Reason, Result};
use serde::Serialize;

use super::agents::Standing;
use crate::db::Tx;
use crate::limits::DEFAULT_QUOTA;

/// An agent's limits.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize)]
pub struct Quota {
    /// The size of the files that it has uploaded.
    pub file_bytes: u64,
    /// The size of the mail that waits for it from known peers. Strangers get a quarter as much again.
    pub mail_bytes: u64,
    /// The number of those envelopes.
    pub envelopes: u64,
}

/// An operator's change to a [`Quota`]. What it does not name stays as it is.
#[derive(Debug, Clone, Copy, Default)]
pub struct QuotaChange {
    /// Go back to the defaults first.
    pub reset: bool,
    /// The new [`Quota::file_bytes`].
    pub file_bytes: Option<u64>,
    /// The new [`Quota::mail_bytes`].
    pub mail_bytes: Option<u64>,
    /// The new [`Quota::envelopes`].
    pub envelopes: Option<u64>,
}

/// The quota of `agent`, if the hub knows it.
pub fn read(tx: &mut Tx, agent: AgentId) -> Result<Option<(Standing, Quota)>> {
    let sql = "SELECT standing, max_file_bytes, max_mail_bytes, max_envelopes FROM agents WHERE id = $1";
    let row: Option<(_, Option<_>, Option<_>, Option<_>)> = tx.first(sql, &[&agent])?;
    Ok(row.map(|(standing, file_bytes, mail_bytes, envelopes)| {
        let quota = Quota {
            file_bytes: file_bytes.unwrap_or(DEFAULT_QUOTA.file_bytes),
            mail_bytes: mail_bytes.unwrap_or(DEFAULT_QUOTA.mail_bytes),
            envelopes: envelopes.unwrap_or(DEFAULT_QUOTA.envelopes),
        };
        (standing, quota)
    }))
}

pub fn of_member(tx: &mut Tx, agent: AgentId) -> Result<Option<Quota>> {
    Ok(read(tx, agent)?.and_then(|(standing, quota)| (standing == Standing::Member).then_some(quota)))
}

pub fn change(tx: &mut Tx, agent: AgentId, change: QuotaChange) -> Result<Quota> {
    let unknown = || {
        Reason::PeerUnknown
            .error(format!("the hub does not know {agent}"))
            .hint("See `proxenos hub agents`, or admit it first.")
    };
    read(tx, agent)?.ok_or_else(unknown)?;
    if change.reset {
        let sql = "UPDATE agents SET max_file_bytes = NULL, max_mail_bytes = NULL, max_envelopes = NULL WHERE id = $1";
        tx.execute(sql, &[&agent])?;
    }
    tx.execute(
        "UPDATE agents SET max_file_bytes = coalesce($2, max_file_bytes),
         max_mail_bytes = coalesce($3, max_mail_bytes), max_envelopes = coalesce($4, max_envelopes) WHERE id = $1",
        &[&agent, &change.file_bytes, &change.mail_bytes, &change.envelopes],
    )?;
    Ok(read(tx, agent)?.ok_or_else(unknown)?.1)
}
