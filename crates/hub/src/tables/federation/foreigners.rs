//! The agents of peer hubs. Each peer's word is kept apart, so none can withdraw or hide another's member.
//!
//! A key history that this hub holds of its own is never behind the ones here.

use jiff::Timestamp;
use proxenos_proto::history::{History, SignedEvent};
use proxenos_proto::hub::{Listing, Publication};
use proxenos_proto::identity::AgentId;
use proxenos_proto::key::DidKey;
use proxenos_proto::wire::Day;
use proxenos_proto::{Reason, Result};

use super::feed::Published;
use super::peers;
use crate::db::{Json, Tx};
use crate::limits::FOREIGNER_CHARGE;
use crate::tables::incidents;
use crate::tables::totals::{self, Capacity};
use crate::tables::{agents, directory, histories, reviews, to_json};

/// How many agents one job deletes.
const DELETE_STEP: u32 = 64;

/// A peer's word on one agent, with every signature checked.
pub struct Verified {
    number: u64,
    history: History,
    is_member: bool,
    listed: Option<Listed>,
}

#[derive(Default)]
struct Listed {
    issued: Timestamp,
    expires: Timestamp,
    has_card: bool,
    terms: String,
    published: Vec<u8>,
}

impl Verified {
    /// A publication that does not verify counts as none.
    pub fn member(number: u64, history: History, published: Option<Published>, now: Timestamp) -> Verified {
        let listed = published.and_then(|published| Listed::new(&history, published, now).ok());
        Verified { number, history, is_member: true, listed }
    }

    pub fn former_member(number: u64, history: History) -> Verified {
        Verified { number, history, is_member: false, listed: None }
    }
}

impl Listed {
    fn new(history: &History, published: Published, now: Timestamp) -> Result<Listed> {
        let (bytes, Published { profile, keys }) = (to_json(&published)?, published);
        let publication = Publication { history: history.events().to_vec(), profile, keys };
        let directory::Verified { profile, terms, .. } =
            directory::Verified::new(history.id(), publication, now)?;
        let has_card = profile.card.is_some();
        Ok(Listed { issued: profile.issued, expires: profile.expires, has_card, terms, published: bytes })
    }
}

/// Keeps what `hub` says, unless that is older than what is known. A withdrawal needs no room.
pub fn take(tx: &mut Tx, capacity: Capacity, hub: AgentId, word: Verified) -> Result<()> {
    let Verified { number, history, is_member, mut listed } = word;
    let (id, events) = (history.id(), history.events());
    let sql = "SELECT changed, events, issued, size FROM foreigners WHERE agent = $1 AND hub = $2";
    let (changed, old_events, issued, old_size): (u64, u64, Timestamp, u64) =
        tx.first(sql, &[&id, &hub])?.unwrap_or_default();
    if number < changed || !peers::is_active(tx, hub)? {
        return Ok(());
    }
    let known = histories::find(tx, id)?.unwrap_or_default();
    if !events.starts_with(&known) {
        incidents::note_if_forked(tx, &history)?;
        return withdraw(tx, hub, id, number);
    }
    // A thief may have dated its last profile ahead.
    let issued = if old_events == events.len() as u64 { issued } else { Timestamp::UNIX_EPOCH };
    if listed.as_ref().is_some_and(|listed| listed.issued < issued) {
        return Ok(());
    }

    let (stored, is_new_key) = (to_json(&history)?, known.len() < events.len() && events.len() > 1);
    let bare = FOREIGNER_CHARGE + stored.len() as u64;
    let mut size =
        bare + listed.as_ref().map_or(0, |listed| (listed.terms.len() + listed.published.len()) as u64);
    if !peers::has_room(tx, capacity, hub, size.saturating_sub(old_size), false)? {
        (listed, size) = (None, bare);
        if !peers::has_room(
            tx,
            capacity,
            hub,
            size.saturating_sub(old_size),
            is_new_key && !known.is_empty(),
        )? {
            return withdraw(tx, hub, id, number);
        }
    }
    if is_new_key {
        change_key(tx, capacity, &history)?;
    }
    let is_listed = u32::from(listed.is_some());
    let Listed { issued, expires, has_card, terms, published } =
        listed.unwrap_or(Listed { issued, ..Listed::default() });
    tx.execute("DELETE FROM foreigners WHERE agent = $1 AND hub = $2", &[&id, &hub])?;
    tx.execute(
        "INSERT INTO foreigners VALUES ($1, $2, $3, $4, $5, $6, $7, $8, $9, $10, $11, $12, $13, $14)",
        &[
            &id,
            &hub,
            &number,
            &u32::from(is_member),
            &is_listed,
            &events.len(),
            &Some(history.key().to_string()),
            &issued,
            &expires,
            &u32::from(has_card),
            &size,
            &terms.as_bytes(),
            &stored,
            &published,
        ],
    )?;
    count(tx, hub, size as i64 - old_size as i64)
}

/// The latest listing of `agent`, unless its key has been replaced since.
pub fn look_up(tx: &mut Tx, agent: AgentId, day: Option<Day>) -> Result<Option<Listing>> {
    let sql = "SELECT signer, history, listing FROM foreign_listings WHERE agent = $1";
    let Some((key, Json(history), Json(Published { profile, keys }))) = tx.first(sql, &[&agent])? else {
        return Ok(None);
    };
    if signer(tx, agent)? != Some(key) {
        return Ok(None);
    }
    let key =
        day.and_then(|day| keys.into_iter().find(|key| key.unchecked().is_ok_and(|key| key.day == day)));
    Ok(Some(Listing { history, profile, key, tally: reviews::tally(tx, agent)? }))
}

/// The peers that have `agent` as a member.
pub fn hubs_of(tx: &mut Tx, agent: AgentId) -> Result<Vec<AgentId>> {
    tx.all("SELECT hub FROM foreign_members WHERE agent = $1", &[&agent])
}

/// The latest key of any agent, whether this hub knows it by itself or through a peer.
pub fn signer(tx: &mut Tx, agent: AgentId) -> Result<Option<DidKey>> {
    match agents::signer(tx, agent)? {
        Some((_, Some(key))) => Ok(Some(key)),
        _ => {
            tx.first("SELECT signer FROM foreigners WHERE agent = $1 ORDER BY events DESC LIMIT 1", &[&agent])
        }
    }
}

/// The longest that any peer has shown.
pub fn history(tx: &mut Tx, agent: AgentId) -> Result<Option<Vec<SignedEvent>>> {
    let sql = "SELECT history FROM foreigners WHERE agent = $1 ORDER BY events DESC LIMIT 1";
    Ok(tx.first(sql, &[&agent])?.map(|Json(events)| events))
}

/// Keeps a thief from joining here with a key that was replaced at a peer.
pub fn check_current(tx: &mut Tx, shown: &History) -> Result<()> {
    let is_later = |known: Vec<_>| known.len() > shown.events().len() && known.starts_with(shown.events());
    if history(tx, shown.id())?.is_some_and(is_later) {
        return Err(Reason::KeyReplaced.error(format!("{} has replaced this key", shown.id())));
    }
    Ok(())
}

/// Deletes a few of a peer's agents, and says whether there were any.
pub fn delete_some_of(tx: &mut Tx, hub: AgentId) -> Result<bool> {
    let sizes: Vec<i64> = tx.all(
        "DELETE FROM foreigners WHERE hub = $1 AND agent IN (SELECT agent FROM foreigners WHERE hub = $1 LIMIT $2)
         RETURNING size",
        &[&hub, &DELETE_STEP],
    )?;
    count(tx, hub, -sizes.iter().sum::<i64>()).map(|()| !sizes.is_empty())
}

/// Makes members ask again for the histories that they rely on. Anyone could have shown this one here.
fn change_key(tx: &mut Tx, capacity: Capacity, history: &History) -> Result<()> {
    if agents::signer(tx, history.id())?.is_some_and(|(_, key)| key.is_some()) {
        match histories::extend(tx, capacity, history) {
            Err(error) if error.reason == Reason::StoreUnavailable => return Err(error),
            // One that only asked to join here must not hold up its peer's feed.
            _ => {}
        }
    }
    histories::count_change(tx)
}

fn withdraw(tx: &mut Tx, hub: AgentId, agent: AgentId, number: u64) -> Result<()> {
    let sql =
        "UPDATE foreigners SET changed = $3, is_member = 0, is_listed = 0 WHERE agent = $1 AND hub = $2";
    tx.execute(sql, &[&agent, &hub, &number])
}

fn count(tx: &mut Tx, hub: AgentId, bytes: i64) -> Result<()> {
    peers::charge(tx, hub, bytes)?;
    totals::count_directory(tx, bytes)
}
