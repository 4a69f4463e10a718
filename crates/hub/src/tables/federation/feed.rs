//! What this hub tells its peers: the present state of its own agents, and the reviews that they wrote.
//!
//! Each has the number of its latest change, so a peer that asks for all after a number misses nothing.

use jiff::Timestamp;
use proxenos_proto::Result;
use proxenos_proto::history::SignedEvent;
use proxenos_proto::hub::{Profile, Review};
use proxenos_proto::identity::AgentId;
use proxenos_proto::signed::Signed;
use proxenos_proto::wire::DayKey;
use serde::{Deserialize, Serialize};

use super::peers;
use crate::db::{Json, Tx};
use crate::limits::{FEED_PAGE, FEED_PAGE_BYTES};
use crate::tables::agents::{self, Standing};
use crate::tables::{reviews, to_json};

#[derive(Serialize, Deserialize)]
pub struct Change {
    pub number: u64,
    /// Of the agent, or of the reviewer.
    pub history: Vec<SignedEvent>,
    pub news: News,
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum News {
    Member(Option<Published>),
    Left,
    Revoked,
    Review { review: Signed<Review>, provider: Vec<SignedEvent> },
}

#[derive(Serialize, Deserialize)]
pub struct Published {
    pub profile: Signed<Profile>,
    pub keys: Vec<Signed<DayKey>>,
}

/// Changes in the order of their numbers.
#[derive(Serialize, Deserialize)]
pub struct Changes {
    pub changes: Vec<Change>,
    /// The number to go on after.
    pub next: u64,
}

/// The number of a new change. It follows the clock, so that it rises even after a restore from a backup.
pub fn next_number(tx: &mut Tx) -> Result<u64> {
    for peer in peers::active(tx)? {
        tx.wake(peer.id);
    }
    tx.one(
        "UPDATE hub SET last_change = CASE WHEN last_change < $1 THEN $1 ELSE last_change + 1 END
         WHERE id = 1 RETURNING last_change",
        &[&Timestamp::now()],
    )
}

pub fn last_number(tx: &mut Tx) -> Result<u64> {
    tx.one("SELECT last_change FROM hub WHERE id = 1", &[])
}

/// It needs a snapshot.
pub fn page(tx: &mut Tx, after: u64) -> Result<Changes> {
    let rows: Vec<(u64, AgentId, u32)> = tx.all(
        "SELECT changed, id, CAST(0 AS BIGINT) FROM agents WHERE changed > $1
         UNION ALL SELECT changed, reviewer, CAST(1 AS BIGINT) FROM reviews WHERE changed > $1 ORDER BY 1 LIMIT $2",
        &[&after, &FEED_PAGE],
    )?;
    // The latest change may have been to a review that has been deleted since.
    let next = if rows.is_empty() { last_number(tx)?.max(after) } else { after };
    let (mut page, mut size) = (Changes { changes: Vec::new(), next }, 0);
    for (number, agent, is_review) in rows {
        let change = if is_review == 1 { review(tx, number, agent)? } else { of_agent(tx, agent)? };
        size += to_json(&change)?.len();
        page.changes.extend(change);
        page.next = number;
        if size > FEED_PAGE_BYTES {
            break;
        }
    }
    Ok(page)
}

/// The state of an agent that is or was a member. It needs a snapshot.
pub fn of_agent(tx: &mut Tx, agent: AgentId) -> Result<Option<Change>> {
    let sql = "SELECT changed, standing, history FROM agents WHERE id = $1 AND changed > 0";
    let Some((number, standing, Json(history))) = tx.first(sql, &[&agent])? else { return Ok(None) };
    let news = match standing {
        Standing::Member => News::Member(published(tx, agent)?),
        Standing::Revoked => News::Revoked,
        Standing::Admitted | Standing::Pending => News::Left,
    };
    Ok(Some(Change { number, history, news }))
}

fn published(tx: &mut Tx, agent: AgentId) -> Result<Option<Published>> {
    let keys = tx.all("SELECT signed FROM day_keys WHERE agent = $1 ORDER BY day", &[&agent])?;
    let keys = keys.into_iter().map(|Json(key)| key).collect();
    let profile = tx.first("SELECT profile FROM listings WHERE agent = $1", &[&agent])?;
    Ok(profile.map(|Json(profile)| Published { profile, keys }))
}

/// There is none if its provider was known only through a peer that has been removed.
fn review(tx: &mut Tx, number: u64, reviewer: AgentId) -> Result<Option<Change>> {
    let (provider, Json(review)) =
        tx.one("SELECT provider, signed FROM reviews WHERE changed = $1", &[&number])?;
    let (history, provider) = (agents::history(tx, reviewer)?, reviews::history_if_any(tx, provider)?);
    Ok(provider.map(|provider| Change { number, history, news: News::Review { review, provider } }))
}
