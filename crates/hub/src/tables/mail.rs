//! Mailboxes. Each has two lanes, so that strangers can neither fill nor delay that of known peers.

use std::collections::HashMap;

use bytes::Bytes;
use jiff::Timestamp;
use proxenos_proto::hub::{Batch, MAX_BATCH_MAIL};
use proxenos_proto::identity::AgentId;
use proxenos_proto::wire::{Header, MAX_ENVELOPE};
use proxenos_proto::{Reason, Result};

use super::agents::{self, Standing};
use super::histories;
use super::quota::Quota;
use super::totals::{self, Capacity, Priority, STORED};
use crate::db::Tx;
use crate::limits::DEFAULT_QUOTA;

/// The account under which a lane's sum is kept.
const EVERYONE: &[u8] = &[];

/// In the order in which they are delivered.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Lane {
    Known = 0,
    Stranger = 1,
}

/// Whom a request counts against: a member's id, or the key of a pass's holder.
pub type Account = [u8; 32];

/// What waits for one agent.
pub struct Queue {
    pub recipient: AgentId,
    pub name: String,
    pub envelopes: u64,
    pub from_strangers: u64,
    pub bytes: u64,
}

/// An envelope from a sender who may write to its recipient.
#[derive(Clone)]
pub struct Delivery {
    pub header: Header,
    pub lane: Lane,
    pub account: Account,
    pub envelope: Bytes,
}

/// All that decides whether a [`Delivery`] is taken. The amounts are of envelopes, and of their bytes.
struct Mailbox {
    /// The number and expiry of an envelope with the same sender and id.
    twin: Option<(u64, Timestamp)>,
    quota: (u64, u64),
    /// What waits from this sender, in this lane.
    share: (u64, u64),
    lane: (u64, u64),
    /// The bytes in the whole hub.
    stored: u64,
}

pub fn deliver(tx: &mut Tx, capacity: Capacity, delivery: &Delivery, now: Timestamp) -> Result<()> {
    let Delivery { header: Header { to, id, expires, .. }, envelope, .. } = delivery;
    let (lane, account) = (delivery.lane as u32, &delivery.account[..]);
    let mailbox = Mailbox::before(tx, delivery)?.ok_or_else(|| agents::peer_unknown(*to))?;
    if mailbox.twin.is_some_and(|(_, expires)| expires > now) {
        return Ok(());
    }
    mailbox.check_room(capacity, delivery)?;

    if let Some((expired, _)) = mailbox.twin {
        delete(tx, *to, &[expired])?;
    }
    tx.execute(
        "INSERT INTO mail (recipient, lane, account, id, expires, size, envelope) VALUES ($1, $2, $3, $4, $5, $6, $7)",
        &[to, &lane, &account, id, expires, &envelope.len(), &&envelope[..]],
    )?;
    tx.wake(*to);
    count(tx, *to, lane, account, (1, envelope.len() as i64))
}

/// The mail that `agent` is to get next.
pub fn next_batch(tx: &mut Tx, agent: AgentId, now: Timestamp) -> Result<Batch<Vec<u8>>> {
    let waiting = first_waiting(tx, agent, now)?;
    let numbers = within_one_batch(&waiting);
    let sql = "SELECT number, envelope FROM mail WHERE number IN (...)";
    let mut envelopes: HashMap<u64, Vec<u8>> = tx.all_among(sql, &[], &numbers)?.into_iter().collect();
    // What another request has deleted in the meantime is left out.
    let mail = numbers.iter().filter_map(|number| envelopes.remove_entry(number)).collect();
    // Read last, so that it counts every change that came before any of this mail.
    let key_changes = histories::changes(tx)?;
    Ok(Batch { mail, more: numbers.len() < waiting.len(), key_changes })
}

/// Deletes those of `numbers` that are `recipient`'s.
pub fn delete(tx: &mut Tx, recipient: AgentId, numbers: &[u64]) -> Result<()> {
    // Written so that no planner walks the whole mailbox by its index on the recipient.
    let sql =
        "DELETE FROM mail WHERE number IN (...) AND substr(recipient, 1) = $1 RETURNING lane, account, size";
    let mut freed: HashMap<(u32, Vec<u8>), (i64, i64)> = HashMap::new();
    for (lane, account, size) in tx.all_among::<(_, _, u32)>(sql, &[&recipient], numbers)? {
        let (envelopes, bytes) = freed.entry((lane, account)).or_default();
        (*envelopes, *bytes) = (*envelopes - 1, *bytes - i64::from(size));
    }
    freed.into_iter().try_for_each(|((lane, account), change)| {
        count(tx, recipient, lane, &account, change)?;
        tx.execute(
            "DELETE FROM waiting WHERE recipient = $1 AND lane = $2 AND account IN ($3, $4) AND envelopes = 0",
            &[&recipient, &lane, &account, &EVERYONE],
        )
    })
}

/// Deletes a batch of `agent`'s mail, and says whether there was any.
pub fn delete_some_for(tx: &mut Tx, agent: AgentId) -> Result<bool> {
    let numbers = within_one_batch(&first_waiting(tx, agent, Timestamp::UNIX_EPOCH)?);
    delete(tx, agent, &numbers).map(|()| !numbers.is_empty())
}

/// Deletes a batch of expired mail, and says whether there was any.
pub fn delete_some_expired(tx: &mut Tx, now: Timestamp) -> Result<bool> {
    let sql = "SELECT number, size, recipient FROM mail WHERE expires <= $1 ORDER BY expires LIMIT $2";
    let expired: Vec<(u64, u32, AgentId)> = tx.all(sql, &[&now, &MAX_BATCH_MAIL])?;
    let sizes: Vec<_> = expired.iter().map(|&(number, size, _)| (number, size)).collect();
    let mut mailboxes: HashMap<AgentId, Vec<u64>> = HashMap::new();
    for (number, (.., recipient)) in within_one_batch(&sizes).into_iter().zip(&expired) {
        mailboxes.entry(*recipient).or_default().push(number);
    }
    mailboxes.into_iter().try_for_each(|(recipient, numbers)| delete(tx, recipient, &numbers))?;
    Ok(!expired.is_empty())
}

impl Mailbox {
    /// That of a member. It is one statement, since all writers wait for each round trip.
    fn before(tx: &mut Tx, delivery: &Delivery) -> Result<Option<Mailbox>> {
        let Delivery { header: Header { to, id, .. }, lane, account, .. } = delivery;
        let sql = format!(
            "SELECT twin.number, twin.expires, coalesce(max_envelopes, $7), coalesce(max_mail_bytes, $8),
             coalesce(share.envelopes, 0), coalesce(share.bytes, 0),
             coalesce(whole.envelopes, 0), coalesce(whole.bytes, 0), ({STORED})
             FROM agents
             LEFT JOIN mail AS twin ON twin.recipient = $1 AND twin.account = $3 AND twin.id = $5
             LEFT JOIN waiting AS share ON share.recipient = $1 AND share.lane = $2 AND share.account = $3
             LEFT JOIN waiting AS whole ON whole.recipient = $1 AND whole.lane = $2 AND whole.account = $4
             WHERE agents.id = $1 AND standing = $6"
        );
        let Quota { envelopes, mail_bytes, .. } = DEFAULT_QUOTA;
        let row: Option<(Option<_>, _, _, _, _, _, _, _, _)> = tx.first(
            &sql,
            &[to, &(*lane as u32), &&account[..], &EVERYONE, id, &Standing::Member, &envelopes, &mail_bytes],
        )?;
        Ok(row.map(|row| Mailbox {
            twin: row.0.zip(row.1),
            quota: (row.2, row.3),
            share: (row.4, row.5),
            lane: (row.6, row.7),
            stored: row.8,
        }))
    }

    fn check_room(&self, capacity: Capacity, delivery: &Delivery) -> Result<()> {
        // The parts of the recipient's quota that the lane, and one sender in it, may fill.
        let (lane_part, sender_part, priority) = match delivery.lane {
            Lane::Known => (1, 4, Priority::KnownMail),
            Lane::Stranger => (4, 32, Priority::StrangerMail),
        };
        let size = delivery.envelope.len() as u64;
        for ((envelopes, bytes), part, what) in
            [(self.share, sender_part, "this sender's share"), (self.lane, lane_part, "this lane")]
        {
            let (max_envelopes, max_bytes) = (self.quota.0 / part, self.quota.1 / part);
            if envelopes >= max_envelopes || bytes + size > max_bytes {
                let message = format!(
                    "{what} of the mailbox holds at most {max_envelopes} envelopes and {max_bytes} bytes"
                );
                return Err(Reason::MailboxFull.error(message));
            }
        }
        capacity.check_beside(self.stored, priority, size)
    }
}

fn count(
    tx: &mut Tx,
    recipient: AgentId,
    lane: u32,
    account: &[u8],
    (envelopes, bytes): (i64, i64),
) -> Result<()> {
    tx.execute(
        "INSERT INTO waiting (recipient, lane, account, envelopes, bytes) VALUES ($1, $2, $3, $5, $6), ($1, $2, $4, $5, $6)
         ON CONFLICT (recipient, lane, account) DO UPDATE SET envelopes = waiting.envelopes + $5, bytes = waiting.bytes + $6",
        &[&recipient, &lane, &account, &EVERYONE, &envelopes, &bytes],
    )?;
    totals::count_mail(tx, envelopes, bytes)
}

/// The mailboxes with the most envelopes. It reads a row for each mailbox that has any.
pub fn longest_queues(tx: &mut Tx, most: usize) -> Result<Vec<Queue>> {
    let rows: Vec<(_, Option<String>, _, _, _)> = tx.all(
        "SELECT recipient, (SELECT name FROM agents WHERE id = recipient), total, from_strangers, size FROM (
             SELECT recipient, CAST(sum(envelopes) AS BIGINT) AS total, CAST(sum(bytes) AS BIGINT) AS size,
                 CAST(sum(CASE WHEN lane = $1 THEN envelopes ELSE 0 END) AS BIGINT) AS from_strangers
             FROM waiting WHERE length(account) = 0 GROUP BY recipient ORDER BY 2 DESC LIMIT $2
         ) AS longest ORDER BY total DESC",
        &[&(Lane::Stranger as u32), &most],
    )?;
    let queue = |(recipient, name, envelopes, from_strangers, bytes): (_, Option<_>, _, _, _)| Queue {
        recipient,
        name: name.unwrap_or_default(),
        envelopes,
        from_strangers,
        bytes,
    };
    Ok(rows.into_iter().map(queue).collect())
}

/// The numbers and sizes of the first envelopes: one more than a batch holds, if there are that many.
fn first_waiting(tx: &mut Tx, agent: AgentId, now: Timestamp) -> Result<Vec<(u64, u32)>> {
    tx.all(
        "SELECT number, size FROM mail WHERE recipient = $1 AND expires > $2 ORDER BY lane, number LIMIT $3",
        &[&agent, &now, &(MAX_BATCH_MAIL + 1)],
    )
}

fn within_one_batch(waiting: &[(u64, u32)]) -> Vec<u64> {
    let fitting = waiting.iter().take(MAX_BATCH_MAIL).scan(0, |sum, &(number, size)| {
        *sum += size as usize;
        (*sum <= MAX_ENVELOPE).then_some(number)
    });
    fitting.collect()
}
