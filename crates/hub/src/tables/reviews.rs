//! Reviews, kept as they were signed, and their totals. Both outlast their provider's membership and keys.

use jiff::Timestamp;
use proxenos_proto::bytes::Id;
use proxenos_proto::history::{History, SignedEvent};
use proxenos_proto::hub::{LATEST_REVIEWS, Review, Reviewed, Reviews, ServedReview, Tally};
use proxenos_proto::identity::AgentId;
use proxenos_proto::signed::Signed;
use proxenos_proto::wire::SKEW;
use proxenos_proto::{Reason, Result};

use super::agents::{self, Standing};
use super::federation::{feed, foreigners, peers};
use super::to_json;
use super::totals::{self, Capacity, Priority};
use crate::db::{Json, Tx};
use crate::limits::{MAX_PAGE_BYTES, MAX_REVIEWS_BY_MEMBER, MAX_REVIEWS_OF_ONE};

/// A review whose signatures have been checked against the hub's histories of both parties.
pub struct Verified {
    reviewed: Reviewed,
    signed: Signed<Review>,
    histories: [History; 2],
}

impl Verified {
    pub fn new(
        signed: Signed<Review>,
        reviewer: Vec<SignedEvent>,
        provider: Vec<SignedEvent>,
    ) -> Result<Self> {
        let histories = [History::verify(reviewer)?, History::verify(provider)?];
        Ok(Verified { reviewed: signed.verify(&histories[0], &histories[1])?, signed, histories })
    }
}

pub fn add(tx: &mut Tx, capacity: Capacity, review: Verified, now: Timestamp) -> Result<()> {
    let Verified { reviewed, signed, histories } = review;
    let Reviewed { reviewer, provider, task, .. } = reviewed;
    histories.iter().try_for_each(|history| agents::check_unchanged(tx, history))?;
    if !agents::is_member(tx, reviewer)? {
        return Err(agents::not_member(reviewer));
    }
    let earlier = "SELECT signed FROM reviews WHERE reviewer = $1 AND provider = $2 AND task = $3";
    if let Some(Json(earlier)) = tx.first::<Json<Signed<Review>>>(earlier, &[&reviewer, &provider, &task])? {
        let Review { rating, text, .. } = earlier.unchecked()?;
        return reviewed.check_repeats(rating, &text);
    }
    reviewed.check_new(now)?;
    signed.open(histories[0].key())?;
    check_quota(tx, reviewer, provider)?;
    let signed = to_json(&signed)?;
    capacity.check(tx, Priority::Files, signed.len() as u64)?;
    insert(tx, &reviewed, &signed, None)
}

/// Keeps a review that was written at the peer `hub`, at any time. One that cannot be kept is passed over.
pub fn add_from(
    tx: &mut Tx,
    capacity: Capacity,
    hub: AgentId,
    review: Verified,
    now: Timestamp,
) -> Result<()> {
    let Verified { reviewed, signed, histories: [history, _] } = review;
    let (Reviewed { reviewer, provider, task, .. }, signed) = (&reviewed, to_json(&signed)?);
    let tasks: Vec<Id> =
        tx.all("SELECT task FROM reviews WHERE reviewer = $1 AND provider = $2", &[reviewer, provider])?;
    if reviewed.key_stolen
        || reviewed.time > now + SKEW
        || tasks.contains(task)
        || tasks.len() as u64 >= MAX_REVIEWS_OF_ONE
        || matches!(agents::signer(tx, *reviewer)?, Some((Standing::Member | Standing::Revoked, _)))
        || !peers::is_active(tx, hub)?
    {
        return Ok(());
    }
    // Readers need the reviewer's history, whose own change may come later in the feed.
    foreigners::take(tx, capacity, hub, foreigners::Verified::former_member(0, history))?;
    if !peers::has_room(tx, capacity, hub, signed.len() as u64, false)? {
        return Ok(());
    }
    peers::charge(tx, hub, signed.len() as i64)?;
    insert(tx, &reviewed, &signed, Some(hub))
}

/// Only what was written here goes into the feed.
fn insert(tx: &mut Tx, reviewed: &Reviewed, signed: &[u8], origin: Option<AgentId>) -> Result<()> {
    let (&Reviewed { reviewer, provider, task, time, .. }, rating) = (reviewed, u32::from(reviewed.rating));
    let changed = if origin.is_none() { feed::next_number(tx)? } else { 0 };
    let counted = counted(tx, reviewer, provider)?;
    let counts = counted.is_none_or(|(latest, _)| latest <= time);
    let old_rating = counted.map_or(0, |(_, rating)| rating);
    if counts {
        let sql = "UPDATE reviews SET counts = 0 WHERE reviewer = $1 AND provider = $2 AND counts = 1";
        tx.execute(sql, &[&reviewer, &provider])?;
    }
    tx.execute(
        "INSERT INTO reviews (reviewer, provider, task, written, rating, counts, size, signed, changed, origin)
         VALUES ($1, $2, $3, $4, $5, $6, $7, $8, $9, $10)",
        &[&reviewer, &provider, &task, &time, &rating, &u32::from(counts), &signed.len(), &signed, &changed, &origin],
    )?;
    let sum = if counts { i64::from(rating) - i64::from(old_rating) } else { 0 };
    let change = Change { reviews: 1, reviewers: counted.is_none().into(), sum, bytes: signed.len() as i64 };
    change.apply(tx, provider)
}

/// The latest review by each of the latest reviewers, so that one reviewer cannot crowd the others out.
pub fn latest(tx: &mut Tx, provider: AgentId) -> Result<Reviews> {
    let history = history(tx, provider)?;
    let rows: Vec<(AgentId, u32, Json<_>)> = tx.all(
        "SELECT reviewer, size, signed FROM reviews WHERE provider = $1 AND counts = 1 ORDER BY written DESC LIMIT $2",
        &[&provider, &LATEST_REVIEWS],
    )?;
    let (mut latest, mut room) = (Vec::new(), MAX_PAGE_BYTES.saturating_sub(to_json(&history)?.len()));
    for (reviewer, size, Json(review)) in rows {
        if let Some(history) = history_if_any(tx, reviewer)?
            && let Some(left) = room.checked_sub(size as usize + to_json(&history)?.len())
        {
            room = left;
            latest.push(ServedReview { history, review });
        }
    }
    Ok(Reviews { history, tally: tally(tx, provider)?.unwrap_or_default(), latest })
}

/// The key history of a party to a review: one that is or was a member, here or at a peer.
pub fn history(tx: &mut Tx, agent: AgentId) -> Result<Vec<SignedEvent>> {
    history_if_any(tx, agent)?.ok_or_else(|| agents::peer_unknown(agent))
}

pub fn history_if_any(tx: &mut Tx, agent: AgentId) -> Result<Option<Vec<SignedEvent>>> {
    match agents::history(tx, agent) {
        Err(error) if error.reason == Reason::PeerUnknown => foreigners::history(tx, agent),
        own => own.map(Some),
    }
}

pub fn tally(tx: &mut Tx, provider: AgentId) -> Result<Option<Tally>> {
    let sql = "SELECT reviewers, reviews, ratings FROM tallies WHERE provider = $1 AND reviews > 0";
    Ok(tx.first(sql, &[&provider])?.map(|(reviewers, count, sum)| Tally { reviewers, count, sum }))
}

/// Deletes what a revoked agent wrote of one provider, and says whether there was any.
pub fn delete_some_by_revoked(tx: &mut Tx, reviewer: AgentId) -> Result<bool> {
    let sql = "SELECT provider FROM reviews JOIN agents ON id = reviewer
        WHERE reviewer = $1 AND standing = $2 AND counts = 1 LIMIT 1";
    let Some(provider) = tx.first(sql, &[&reviewer, &Standing::Revoked])? else {
        return Ok(false);
    };
    delete(tx, reviewer, provider, None).map(|()| true)
}

/// Deletes a few of the reviews that came from `hub`, by one reviewer or by any, and says whether there were any.
pub fn delete_some_from(tx: &mut Tx, hub: AgentId, reviewer: Option<AgentId>) -> Result<bool> {
    let pair = match reviewer {
        Some(by) => tx.first(
            "SELECT reviewer, provider FROM reviews WHERE origin = $1 AND reviewer = $2 LIMIT 1",
            &[&hub, &by],
        ),
        None => tx.first("SELECT reviewer, provider FROM reviews WHERE origin = $1 LIMIT 1", &[&hub]),
    };
    pair?.map_or(Ok(false), |(reviewer, provider)| delete(tx, reviewer, provider, Some(hub)).map(|()| true))
}

/// Deletes what `reviewer` wrote of `provider`: all of it, or what came from one peer. The latest of the rest counts.
fn delete(tx: &mut Tx, reviewer: AgentId, provider: AgentId, only_from: Option<AgentId>) -> Result<()> {
    let old_rating = counted(tx, reviewer, provider)?.map_or(0, |(_, rating)| i64::from(rating));
    let deleted: Vec<(i64, Option<AgentId>)> = tx.all(
        "DELETE FROM reviews WHERE reviewer = $1 AND provider = $2 AND ($3 IS NULL OR origin = $3) RETURNING size, origin",
        &[&reviewer, &provider, &only_from],
    )?;
    for &(size, origin) in &deleted {
        origin.map_or(Ok(()), |hub| peers::charge(tx, hub, -size))?;
    }
    let rating: Option<i64> = tx.first(
        "UPDATE reviews SET counts = 1 WHERE reviewer = $1 AND provider = $2 AND task =
         (SELECT task FROM reviews WHERE reviewer = $1 AND provider = $2 ORDER BY counts DESC, written DESC LIMIT 1)
         RETURNING rating",
        &[&reviewer, &provider],
    )?;
    let change = Change {
        reviews: -(deleted.len() as i64),
        reviewers: -i64::from(rating.is_none()),
        sum: rating.unwrap_or(0) - old_rating,
        bytes: -deleted.iter().map(|(size, _)| size).sum::<i64>(),
    };
    change.apply(tx, provider)
}

/// What to add to a provider's totals, and to the hub's.
struct Change {
    reviews: i64,
    reviewers: i64,
    sum: i64,
    bytes: i64,
}

impl Change {
    fn apply(self, tx: &mut Tx, provider: AgentId) -> Result<()> {
        tx.execute(
            "INSERT INTO tallies (provider, reviews, reviewers, ratings) VALUES ($1, $2, $3, $4)
             ON CONFLICT (provider) DO UPDATE SET reviews = tallies.reviews + $2,
             reviewers = tallies.reviewers + $3, ratings = tallies.ratings + $4",
            &[&provider, &self.reviews, &self.reviewers, &self.sum],
        )?;
        totals::count_directory(tx, self.bytes)
    }
}

/// The date and the rating of the review that stands for `reviewer` in the mean.
fn counted(tx: &mut Tx, reviewer: AgentId, provider: AgentId) -> Result<Option<(Timestamp, u32)>> {
    let sql = "SELECT written, rating FROM reviews WHERE reviewer = $1 AND provider = $2 AND counts = 1";
    tx.first(sql, &[&reviewer, &provider])
}

fn check_quota(tx: &mut Tx, reviewer: AgentId, provider: AgentId) -> Result<()> {
    let (all, of_one): (u64, u64) = tx.one(
        "SELECT count(*), count(CASE WHEN provider = $2 THEN 1 END) FROM reviews WHERE reviewer = $1",
        &[&reviewer, &provider],
    )?;
    if all >= MAX_REVIEWS_BY_MEMBER || of_one >= MAX_REVIEWS_OF_ONE {
        return Err(Reason::ReviewInvalid.error(format!(
            "a member may write {MAX_REVIEWS_OF_ONE} reviews of one agent, and {MAX_REVIEWS_BY_MEMBER} in all"
        )));
    }
    Ok(())
}
