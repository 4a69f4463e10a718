//! The hubs that the operator has named, and their pinned key histories.

use proxenos_proto::history::{History, SignedEvent};
use proxenos_proto::identity::AgentId;
use proxenos_proto::key::DidKey;
use proxenos_proto::money::Usd;
use proxenos_proto::url::Url;
use proxenos_proto::{Error, Reason, Result};
use serde::Serialize;

use super::{foreigners, parcels};
use crate::db::{Json, Tx};
use crate::identity;
use crate::limits::{COURIER_TURN, PEER_DIRECTORY_BYTES};
use crate::tables::ledger::clearings::{self, Debt};
use crate::tables::totals::{Capacity, Priority};
use crate::tables::{reviews, to_json};

/// A hub that is or was a peer.
#[derive(Debug, Clone, PartialEq, Eq, Serialize)]
pub struct Peer {
    /// Its id.
    pub id: AgentId,
    /// Where it is.
    pub url: Url,
    /// If not, it has been removed, and only its open escrows go on.
    #[serde(rename = "active")]
    pub is_active: bool,
    /// The most that it may owe this hub, with its open escrows.
    pub credit_limit_usd: Usd,
}

/// A peer, as the operator sees it.
#[derive(Debug, Clone, Serialize)]
pub struct PeerInfo {
    /// What the operator said of it.
    #[serde(flatten)]
    pub peer: Peer,
    /// What it owes.
    #[serde(flatten)]
    pub debt: Debt,
    /// What it held for work that this hub's members completed, and then did not pay.
    pub unpaid_usd: Usd,
    /// Its members that this hub knows.
    pub agents: u64,
    /// The envelopes that wait to go there.
    pub envelopes: u64,
    /// Why its directory cannot be followed just now.
    pub trouble: Option<String>,
}

/// Adds a peer, or changes its URL and limit.
pub fn add(tx: &mut Tx, id: AgentId, url: &Url, credit_limit: Usd) -> Result<PeerInfo> {
    if identity::stored(tx)?.is_some_and(|own| own.id() == id) {
        let error = Reason::Usage.error(format!("{id} is this hub"));
        return Err(error.hint("Give the id that `proxenos hub status` shows at the other hub."));
    }
    tx.execute(
        "INSERT INTO peers (id, is_active, credit_limit, url, trouble) VALUES ($1, 1, $2, $3, $4)
         ON CONFLICT (id) DO UPDATE SET is_active = 1, credit_limit = $2, url = $3",
        &[&id, &credit_limit, &url.to_string().into_bytes(), &&b"it has not answered yet"[..]],
    )?;
    info(tx, Peer { id, url: url.clone(), is_active: true, credit_limit_usd: credit_limit })
}

/// [`forget_some`] deletes what is left.
pub fn remove(tx: &mut Tx, id: AgentId) -> Result<()> {
    known(tx, id)?;
    tx.execute("UPDATE peers SET is_active = 0, followed = 0 WHERE id = $1", &[&id])
}

/// Deletes a little of a removed peer's mail, reviews or agents, and says whether there was any.
pub fn forget_some(tx: &mut Tx, id: AgentId) -> Result<bool> {
    Ok(!is_active(tx, id)?
        && (parcels::delete_some_for(tx, id)?
            || reviews::delete_some_from(tx, id, None)?
            || foreigners::delete_some_of(tx, id)?))
}

pub fn all(tx: &mut Tx) -> Result<Vec<Peer>> {
    Ok(tx
        .all("SELECT id, url, is_active, credit_limit FROM peers ORDER BY id", &[])?
        .into_iter()
        .map(peer)
        .collect())
}

pub fn active(tx: &mut Tx) -> Result<Vec<Peer>> {
    Ok(all(tx)?.into_iter().filter(|peer| peer.is_active).collect())
}

pub fn find(tx: &mut Tx, id: AgentId) -> Result<Option<Peer>> {
    Ok(tx.first("SELECT id, url, is_active, credit_limit FROM peers WHERE id = $1", &[&id])?.map(peer))
}

/// For an operator who names a peer.
pub fn known(tx: &mut Tx, id: AgentId) -> Result<Peer> {
    let unknown = || Reason::PeerUnknown.error(format!("{id} is not a peer of this hub"));
    find(tx, id)?.ok_or_else(|| unknown().hint("See `proxenos hub peer list`."))
}

pub fn is_active(tx: &mut Tx, id: AgentId) -> Result<bool> {
    Ok(find(tx, id)?.is_some_and(|peer| peer.is_active))
}

/// The peers, with the removed ones whose books are still open.
pub fn list(tx: &mut Tx) -> Result<Vec<PeerInfo>> {
    let mut listed = all(tx)?.into_iter().map(|peer| info(tx, peer)).collect::<Result<Vec<_>>>()?;
    listed.retain(|info| info.peer.is_active || info.debt != Debt::default());
    Ok(listed)
}

pub fn info(tx: &mut Tx, peer: Peer) -> Result<PeerInfo> {
    let (agents, unpaid_usd, trouble): (_, _, Option<_>) = tx.one(
        "SELECT (SELECT count(*) FROM foreigners WHERE hub = $1 AND is_member = 1), unpaid, trouble FROM peers WHERE id = $1",
        &[&peer.id],
    )?;
    let (debt, envelopes) = (clearings::debt(tx, peer.id)?, parcels::count_for(tx, peer.id)?);
    Ok(PeerInfo { trouble: trouble.filter(|_| peer.is_active), peer, debt, unpaid_usd, agents, envelopes })
}

/// There is none until the peer has shown its history.
pub fn key(tx: &mut Tx, id: AgentId) -> Result<Option<DidKey>> {
    Ok(tx.first::<Option<DidKey>>("SELECT signer FROM peers WHERE id = $1", &[&id])?.flatten())
}

/// What is pinned for `id`, if it is a peer. That is empty until the peer has shown its history.
pub fn history(tx: &mut Tx, id: AgentId) -> Result<Option<Vec<SignedEvent>>> {
    let pinned = tx.first::<Option<Json<_>>>("SELECT history FROM peers WHERE id = $1", &[&id])?;
    Ok(pinned.map(|pinned| pinned.map_or_else(Vec::new, |Json(events)| events)))
}

/// Takes a peer's history unless a later or another one is pinned. Says whether it is a peer's.
pub fn pin(tx: &mut Tx, history: &History) -> Result<bool> {
    let id = history.id();
    let Some(pinned) = self::history(tx, id)? else { return Ok(false) };
    if !history.events().starts_with(&pinned) {
        return Err(match pinned.starts_with(history.events()) {
            true => Reason::KeyReplaced.error(format!("the hub {id} has replaced this key")),
            false => Reason::HistoryForked.error(format!("another key history is pinned for the hub {id}")),
        });
    }
    if pinned != history.events() {
        let key = Some(history.key().to_string());
        tx.execute(
            "UPDATE peers SET history = $2, signer = $3 WHERE id = $1",
            &[&id, &to_json(history)?, &key],
        )?;
    }
    Ok(true)
}

/// The number of the last change that has been taken from its feed, and whether trouble is on record.
pub fn followed(tx: &mut Tx, id: AgentId) -> Result<(u64, bool)> {
    let (number, trouble): (_, Option<String>) =
        tx.one("SELECT followed, trouble FROM peers WHERE id = $1", &[&id])?;
    Ok((number, trouble.is_some()))
}

/// Does nothing if another replica has gone ahead, or the peer has been removed meanwhile.
pub fn advance(tx: &mut Tx, id: AgentId, from: u64, to: u64) -> Result<()> {
    let sql =
        "UPDATE peers SET followed = $3, trouble = NULL WHERE id = $1 AND followed = $2 AND is_active = 1";
    tx.execute(sql, &[&id, &from, &to])
}

pub fn note_trouble(tx: &mut Tx, id: AgentId, trouble: &Error) -> Result<()> {
    tx.execute("UPDATE peers SET trouble = $2 WHERE id = $1", &[&id, &trouble.message.as_bytes()])
}

/// Whether `replica` is the one to forward mail for now. If two ever are, some mail arrives twice.
pub fn take_turn(tx: &mut Tx, id: AgentId, replica: u32) -> Result<bool> {
    let now = tx.now()?;
    let taken: Option<u32> = tx.first(
        "UPDATE peers SET courier = $2, courier_until = $4
         WHERE id = $1 AND (courier = $2 OR courier_until <= $3 OR courier_until > $4) RETURNING courier",
        &[&id, &replica, &now, &(now + COURIER_TURN)],
    )?;
    Ok(taken.is_some())
}

/// Whether `more` bytes of the peer's directory can be kept. A change of key has a reserve of its own.
pub fn has_room(tx: &mut Tx, capacity: Capacity, id: AgentId, more: u64, is_new_key: bool) -> Result<bool> {
    let (bound, priority) = match is_new_key {
        true => (2 * PEER_DIRECTORY_BYTES, Priority::Directory),
        false => (PEER_DIRECTORY_BYTES, Priority::Files),
    };
    let kept: u64 = tx.one("SELECT directory_bytes FROM peers WHERE id = $1", &[&id])?;
    Ok(capacity.has_room(tx, priority, more)? && (more == 0 || kept + more <= bound))
}

/// Counts against the peer's bound. The hub's total is the caller's to change.
pub fn charge(tx: &mut Tx, id: AgentId, bytes: i64) -> Result<()> {
    tx.execute("UPDATE peers SET directory_bytes = directory_bytes + $2 WHERE id = $1", &[&id, &bytes])
}

fn peer((id, url, is_active, credit_limit_usd): (AgentId, Url, u32, Usd)) -> Peer {
    Peer { id, url, is_active: is_active == 1, credit_limit_usd }
}
