//! Members' profiles and day keys, kept as they were signed.

use std::collections::BTreeMap;

use jiff::Timestamp;
use proxenos_proto::history::History;
use proxenos_proto::hub::{Listing, MAX_PROFILE, Profile, Publication};
use proxenos_proto::identity::AgentId;
use proxenos_proto::wire::{Day, SKEW};
use proxenos_proto::{Reason, Result};

use super::agents::{self, Agent, Standing};
use super::federation::foreigners;
use super::totals::{self, Capacity, Priority};
use super::{reviews, to_json};
use crate::db::{Json, Tx};
use crate::limits::{MAX_DAY_KEY, MAX_DAY_KEYS, MAX_NAME, MAX_QUERY, MAX_QUERY_WORDS};

/// How many listings one job of a search looks at.
const SEARCH_STEP: usize = 64;

/// A publication whose every signature has been checked, and that is within its bounds.
pub struct Verified {
    history: History,
    pub(super) profile: Profile,
    signed_profile: Vec<u8>,
    keys: BTreeMap<Day, Vec<u8>>,
    pub(super) terms: String,
}

/// What to search for.
pub struct Query {
    words: Vec<String>,
    include_uncarded: bool,
}

impl Verified {
    pub fn new(agent: AgentId, publication: Publication, now: Timestamp) -> Result<Verified> {
        let Publication { history, profile: signed, keys: signed_keys } = publication;
        if signed.text().len() > MAX_PROFILE {
            return Err(Reason::RequestTooLarge.error(format!("a profile has at most {MAX_PROFILE} bytes")));
        }
        if signed_keys.len() > MAX_DAY_KEYS || signed_keys.iter().any(|key| key.text().len() > MAX_DAY_KEY) {
            let message =
                format!("a publication has at most {MAX_DAY_KEYS} keys, of {MAX_DAY_KEY} bytes each");
            return Err(Reason::RequestTooLarge.error(message));
        }
        let own = |owner: AgentId, what: &str| match owner == agent {
            true => Ok(()),
            false => Err(Reason::SignerMismatch.error(format!("the {what} is not that of {agent}"))),
        };
        let history = History::verify(history)?;
        own(history.id(), "key history")?;
        let profile = signed.open(history.key())?;
        own(profile.agent, "profile")?;
        check_name(&profile.name)?;
        if profile.issued > now + SKEW {
            let message = format!("the profile is dated {}, and it is {now} at the hub", profile.issued);
            return Err(Reason::ClockSkew.error(message));
        }
        let mut keys = BTreeMap::new();
        for signed in &signed_keys {
            let key = signed.open(history.key())?;
            own(key.agent, "day key")?;
            if keys.insert(key.day, to_json(signed)?).is_some() {
                return Err(Reason::MessageMalformed.error(format!("there are two keys for {}", key.day)));
            }
        }
        Ok(Verified { terms: terms(&profile), signed_profile: to_json(&signed)?, history, profile, keys })
    }
}

impl Query {
    pub fn new(text: &str, include_uncarded: bool) -> Result<Query> {
        if text.len() > MAX_QUERY || text.split_whitespace().count() > MAX_QUERY_WORDS {
            let message = format!("a query has at most {MAX_QUERY_WORDS} words and {MAX_QUERY} bytes");
            return Err(Reason::RequestTooLarge.error(message));
        }
        Ok(Query { words: text.split_whitespace().map(fold).collect(), include_uncarded })
    }
}

pub fn check_name(name: &str) -> Result<()> {
    if name.len() > MAX_NAME {
        return Err(Reason::RequestTooLarge.error(format!("a name has at most {MAX_NAME} bytes")));
    }
    Ok(())
}

pub fn publish(tx: &mut Tx, capacity: Capacity, publication: Verified) -> Result<()> {
    let Verified { history, profile, signed_profile, keys, terms } = publication;
    let id = profile.agent;
    let agent = Agent::find(tx, id)?.filter(|agent| agent.standing == Standing::Member);
    let mut agent = agent.ok_or_else(|| agents::not_member(id))?;
    let has_new_key = agent.extend(tx, &history)?;
    let stored = tx.first("SELECT issued, size FROM listings WHERE agent = $1", &[&id])?;
    let (issued, old_size) = stored.unwrap_or((Timestamp::MIN, 0));
    if profile.issued < issued && !has_new_key {
        return Ok(());
    }
    let size = (signed_profile.len() + terms.len() + keys.values().map(Vec::len).sum::<usize>()) as u64;
    capacity.check(tx, Priority::Directory, (size + agent.growth()).saturating_sub(old_size))?;

    withdraw(tx, id)?;
    let has_card = u32::from(profile.card.is_some());
    tx.execute(
        "INSERT INTO listings (agent, issued, expires, has_card, size, terms, profile) VALUES ($1, $2, $3, $4, $5, $6, $7)",
        &[&id, &profile.issued, &profile.expires, &has_card, &size, &terms.as_bytes(), &signed_profile],
    )?;
    for (day, key) in keys {
        tx.execute("INSERT INTO day_keys (agent, day, signed) VALUES ($1, $2, $3)", &[&id, &day.0, &key])?;
    }
    totals::count_directory(tx, size as i64)?;
    agent.name = profile.name;
    agent.save(tx)
}

pub fn withdraw(tx: &mut Tx, agent: AgentId) -> Result<()> {
    if let Some(size) = tx.first::<i64>("DELETE FROM listings WHERE agent = $1 RETURNING size", &[&agent])? {
        tx.execute("DELETE FROM day_keys WHERE agent = $1", &[&agent])?;
        totals::count_directory(tx, -size)?;
    }
    Ok(())
}

/// The listing of `agent`, with its key for `day` if there is one. Only members have listings, here or at a peer.
pub fn look_up(tx: &mut Tx, agent: AgentId, day: Option<Day>) -> Result<Option<Listing>> {
    let row: Option<(_, _, Option<Json<_>>)> = tx.first(
        "SELECT history, profile, (SELECT day_keys.signed FROM day_keys WHERE day_keys.agent = $1 AND day = $2)
         FROM listings JOIN agents ON id = agent WHERE agent = $1",
        &[&agent, &day.map(|day| u64::from(day.0))],
    )?;
    let Some((Json(history), Json(profile), key)) = row else { return foreigners::look_up(tx, agent, day) };
    Ok(Some(Listing { history, profile, key: key.map(|key| key.0), tally: reviews::tally(tx, agent)? }))
}

/// Looks at the next few listings after `after`. Returns those that match, and where to go on, if anywhere.
pub fn search_some(
    tx: &mut Tx,
    query: &Query,
    after: Option<AgentId>,
    now: Timestamp,
) -> Result<(Vec<AgentId>, Option<AgentId>)> {
    let after: &[u8] = after.as_ref().map_or(&[], |id| id.as_bytes());
    let rows: Vec<(AgentId, String)> = tx.all(
        "SELECT agent, terms FROM listings WHERE agent > $1 AND expires > $2 AND has_card >= $3
         UNION ALL SELECT agent, terms FROM foreign_listings WHERE agent > $1 AND expires > $2 AND has_card >= $3
         ORDER BY agent LIMIT $4",
        &[&after, &now, &u32::from(!query.include_uncarded), &SEARCH_STEP],
    )?;
    let matching = rows.iter().filter(|(_, terms)| query.words.iter().all(|word| terms.contains(word)));
    Ok((matching.map(|row| row.0).collect(), rows.get(SEARCH_STEP - 1).map(|row| row.0)))
}

fn terms(profile: &Profile) -> String {
    let skills = profile.card.iter().flat_map(|card| &card.skills);
    let skills: String = skills.map(|skill| format!(" {} {}", skill.id, skill.description)).collect();
    fold(&format!("{} {}{skills}", profile.agent, profile.name))
}

/// By way of upper case, so that `ß` finds `SS`, and `ς` finds `σ`.
fn fold(text: &str) -> String {
    text.chars()
        .flat_map(char::to_lowercase)
        .flat_map(char::to_uppercase)
        .flat_map(char::to_lowercase)
        .collect()
}
