//! The queue of mail for each peer hub. It has a mailbox's two lanes, and no sender or recipient can fill one.

use std::collections::HashMap;

use jiff::Timestamp;
use proxenos_proto::hub::{Batch, MAX_BATCH_MAIL};
use proxenos_proto::identity::AgentId;
use proxenos_proto::wire::{Header, MAX_ENVELOPE};
use proxenos_proto::{Reason, Result};

use super::foreigners;
use crate::db::Tx;
use crate::limits::{MAX_POSTPONEMENT, MIN_POSTPONEMENT, PEER_QUEUE_BYTES, PEER_QUEUE_ENVELOPES};
use crate::tables::agents;
use crate::tables::mail::Delivery;
use crate::tables::totals::{self, Capacity, Priority};

/// How many parcels one job deletes.
const DELETE_STEP: u32 = 16;

/// A part of a lane: its key in `parcel_sums`, what the lane is divided by for it, and its name.
type Share = (Vec<u8>, u64, &'static str);

/// Queues `parcel` for every peer that has the recipient, so that none can swallow its mail by claiming it.
pub fn queue(tx: &mut Tx, capacity: Capacity, delivery: &Delivery, parcel: &[u8]) -> Result<()> {
    let mut outcome = Err(agents::peer_unknown(delivery.header.to));
    for hub in foreigners::hubs_of(tx, delivery.header.to)? {
        match queue_for(tx, capacity, hub, delivery, parcel) {
            Err(error) if error.reason == Reason::StoreUnavailable => return Err(error),
            queued => outcome = outcome.or(queued),
        }
    }
    outcome
}

/// The numbers of the parcels that are to go to `hub` next.
pub fn due(tx: &mut Tx, hub: AgentId) -> Result<Vec<u64>> {
    let now = tx.now()?;
    let rows: Vec<(u64, u64)> = tx.all(
        "SELECT number, size FROM parcels WHERE hub = $1 AND due <= $2 AND expires > $2 ORDER BY lane, due, number LIMIT $3",
        &[&hub, &now, &MAX_BATCH_MAIL],
    )?;
    let fitting = rows.into_iter().scan(0, |sum, (number, size)| {
        // With its waybill, the largest envelope is over the bound, and goes alone.
        let fits = *sum == 0 || *sum + size <= MAX_ENVELOPE as u64;
        *sum += size;
        fits.then_some(number)
    });
    Ok(fitting.collect())
}

pub fn batch(tx: &mut Tx, numbers: &[u64]) -> Result<Vec<u8>> {
    let sql = "SELECT number, parcel FROM parcels WHERE number IN (...)";
    let mut parcels: HashMap<u64, Vec<u8>> = tx.all_among(sql, &[], numbers)?.into_iter().collect();
    let mail = numbers.iter().filter_map(|number| parcels.remove_entry(number)).collect();
    Ok(Batch { mail, ..Batch::default() }.encode())
}

/// Sends parcels to the back of the queue, each for as long again as it has waited.
pub fn postpone(tx: &mut Tx, numbers: &[u64]) -> Result<()> {
    let now = tx.now()?;
    let sql = "SELECT number, queued FROM parcels WHERE number IN (...)";
    for (number, queued) in tx.all_among::<(u64, Timestamp)>(sql, &[], numbers)? {
        let due = now + now.duration_since(queued).unsigned_abs().clamp(MIN_POSTPONEMENT, MAX_POSTPONEMENT);
        tx.execute("UPDATE parcels SET due = $2 WHERE number = $1", &[&number, &due])?;
    }
    Ok(())
}

pub fn delete(tx: &mut Tx, numbers: &[u64]) -> Result<()> {
    let sql = "DELETE FROM parcels WHERE number IN (...) RETURNING hub, lane, account, recipient, size";
    let mut freed: HashMap<_, (i64, i64)> = HashMap::new();
    for (hub, lane, account, recipient, size) in tx.all_among::<(_, _, Vec<u8>, _, i64)>(sql, &[], numbers)? {
        let (envelopes, bytes) = freed.entry((hub, lane, account, recipient)).or_default();
        (*envelopes, *bytes) = (*envelopes - 1, *bytes - size);
    }
    for ((hub, lane, account, recipient), change) in freed {
        let shares @ [(whole, ..), (from, ..), (to, ..)] = &shares(&account, recipient);
        count(tx, hub, lane, shares, change)?;
        tx.execute(
            "DELETE FROM parcel_sums WHERE hub = $1 AND lane = $2 AND share IN ($3, $4, $5) AND envelopes = 0",
            &[&hub, &lane, whole, from, to],
        )?;
    }
    Ok(())
}

/// Deletes a few of the parcels for `hub`, and says whether there were any.
pub fn delete_some_for(tx: &mut Tx, hub: AgentId) -> Result<bool> {
    let numbers = tx.all("SELECT number FROM parcels WHERE hub = $1 LIMIT $2", &[&hub, &DELETE_STEP])?;
    delete(tx, &numbers).map(|()| !numbers.is_empty())
}

/// Deletes a few expired parcels, and says whether there were any.
pub fn delete_some_expired(tx: &mut Tx, now: Timestamp) -> Result<bool> {
    let numbers = tx.all("SELECT number FROM parcels WHERE expires <= $1 LIMIT $2", &[&now, &DELETE_STEP])?;
    delete(tx, &numbers).map(|()| !numbers.is_empty())
}

pub fn count_for(tx: &mut Tx, hub: AgentId) -> Result<u64> {
    let sql = "SELECT envelopes FROM parcel_sums WHERE hub = $1 AND length(share) = 0";
    Ok(tx.all::<u64>(sql, &[&hub])?.into_iter().sum())
}

fn queue_for(
    tx: &mut Tx,
    capacity: Capacity,
    hub: AgentId,
    delivery: &Delivery,
    parcel: &[u8],
) -> Result<()> {
    let Header { to, id, expires, .. } = &delivery.header;
    let (lane, account, size, now) =
        (delivery.lane as u32, &delivery.account[..], parcel.len() as u64, tx.now()?);
    let sql =
        "SELECT number, expires FROM parcels WHERE hub = $1 AND recipient = $2 AND account = $3 AND id = $4";
    let twin: Option<(u64, Timestamp)> = tx.first(sql, &[&hub, to, &account, id])?;
    if twin.is_some_and(|(_, expires)| expires > now) {
        return Ok(());
    }
    let shares = shares(account, *to);
    for (share, part, what) in &shares {
        let sql = "SELECT envelopes, bytes FROM parcel_sums WHERE hub = $1 AND lane = $2 AND share = $3";
        let (envelopes, bytes): (u64, u64) = tx.first(sql, &[&hub, &lane, share])?.unwrap_or_default();
        let (max_envelopes, max_bytes) = (PEER_QUEUE_ENVELOPES / part, PEER_QUEUE_BYTES / part);
        if envelopes >= max_envelopes || bytes + size > max_bytes {
            return Err(Reason::MailboxFull.error(format!(
                "{what} of the queue for the hub {hub} holds at most {max_envelopes} envelopes and {max_bytes} bytes"
            )));
        }
    }
    // A foreigner's pass is no claim on the room that is kept for the members' own peers.
    capacity.check(tx, Priority::StrangerMail, size)?;

    delete(tx, twin.map(|(expired, _)| expired).as_slice())?;
    tx.execute(
        "INSERT INTO parcels (hub, recipient, lane, account, id, queued, due, expires, size, parcel)
         VALUES ($1, $2, $3, $4, $5, $6, $6, $7, $8, $9)",
        &[&hub, to, &lane, &account, id, &now, expires, &size, &parcel],
    )?;
    tx.wake(hub);
    count(tx, hub, lane, &shares, (1, size as i64))
}

fn shares(account: &[u8], recipient: AgentId) -> [Share; 3] {
    [
        (Vec::new(), 1, "this lane"),
        ([&b"from"[..], account].concat(), 16, "this sender's share"),
        ([&b"to"[..], recipient.as_bytes()].concat(), 64, "this recipient's share"),
    ]
}

fn count(
    tx: &mut Tx,
    hub: AgentId,
    lane: u32,
    shares: &[Share; 3],
    (envelopes, bytes): (i64, i64),
) -> Result<()> {
    tx.execute(
        "INSERT INTO parcel_sums VALUES ($1, $2, $3, $6, $7), ($1, $2, $4, $6, $7), ($1, $2, $5, $6, $7)
         ON CONFLICT (hub, lane, share) DO UPDATE SET envelopes = parcel_sums.envelopes + $6, bytes = parcel_sums.bytes + $7",
        &[&hub, &lane, &shares[0].0, &shares[1].0, &shares[2].0, &envelopes, &bytes],
    )?;
    totals::count_mail(tx, envelopes, bytes)
}
